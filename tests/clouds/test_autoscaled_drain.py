"""Autoscaled nodes are drained before their group is deleted.

The engine, `AutoscaledNodes` and the API server are real. Nodes and pods exist only as objects.
"""

import base64
import contextlib
import json
import ssl
from datetime import UTC, datetime

import pytest

from kubewright.config.labels import POOL_LABEL
from kubewright.kubeadm.settings import OWNER_LABEL, Endpoint
from kubewright.lifecycle import api, drain
from kubewright.lifecycle.inputs import ApiAccess
from tests.clouds.fixture import create_cloud_fixture
from tests.harness.call_log import is_sequential

NAMESPACE = "autoscaled-drain"
ZONES = {"hetzner": ("fsn1", "nbg1", "hel1"), "gcp": tuple(f"europe-west3-{z}" for z in "abc")}
GROUP_KINDS = {"hetzner": "NodeGroup", "gcp": "InstanceGroupManager", "equinix_metal": "Sweep"}


class AutoscaledCluster:
    def __init__(self, cloud, stack, harness, api_server):
        self.cloud, self.stack, self.call_log, self.api = cloud, stack, harness.call_log, api_server
        self.pool = stack.cluster["pools"]["burst"]

    def add_node(self, zone, suffix="x7k2"):
        """Register a node with one pod, under the name that the cloud gives a group's machine."""
        (group,) = self.call_log.find("create", GROUP_KINDS[self.cloud], zone)
        name = f"{group.inputs.get('baseInstanceName') or group.inputs['group']}-{suffix}"
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {POOL_LABEL: "burst", OWNER_LABEL: "autoscaler"}},
            "status": {
                "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now}]
            },
        }
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": NAMESPACE, "labels": {"zone": zone}},
            "spec": {
                "nodeName": name,
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "app", "image": "app"}],
            },
        }
        for item in (node, pod):
            self.api.kubectl("create", "-f-", stdin=json.dumps(item))
        # The eviction API ignores PodDisruptionBudgets for a Pending pod.
        patch = json.dumps({"status": {"phase": "Running"}})
        self.api.kubectl(
            "patch", f"pod/{name}", f"-n{NAMESPACE}", "--subresource=status", "-p", patch
        )
        return name

    def block_eviction(self, zone):
        selector = f"--selector=zone={zone}"
        self.api.kubectl("create", "pdb", zone, f"-n{NAMESPACE}", selector, "--min-available=1")

    def assert_only_nodes(self, *expected_names):
        """Only these nodes and their pods remain, and none is cordoned."""
        nodes, pods = (self.api.get(kind, f"-n{NAMESPACE}")["items"] for kind in ("nodes", "pods"))
        for items in (nodes, pods):
            assert {item["metadata"]["name"] for item in items} == {*expected_names}
        assert not any(node["spec"].get("unschedulable") for node in nodes)

    def assert_drained_before_group_deletion(self, zone):
        assert is_sequential(
            self.call_log.find("update", "Release", "autoscaler")[-1:],
            self.call_log.find("update", "AutoscaledNodes")[-1:],
            self.call_log.find("delete", GROUP_KINDS[self.cloud], zone),
        )


def redirect_api_client(monkeypatch, api_server, directory):
    kubeconfig = json.loads(api_server.kubectl("config", "view", "--raw", "-ojson"))
    port = int(kubeconfig["clusters"][0]["cluster"]["server"].rpartition(":")[2])
    user = kubeconfig["users"][0]["user"]
    credentials = directory / "admin.pem"
    credentials.write_bytes(
        b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
    )
    context = ssl.create_default_context(cafile=api_server.kubeconfig_file.parent / "ca.crt")
    context.load_cert_chain(credentials)
    endpoint, open_client = Endpoint(host="127.0.0.1", port=port), api.open_client
    access = ApiAccess(endpoint=endpoint, direct=endpoint, ca_certificate="")
    monkeypatch.setattr(api, "_create_tls_context", lambda *_: context)
    monkeypatch.setattr(api, "open_client", lambda executor, _: open_client(executor, access))


@pytest.fixture(params=sorted(ZONES))
def cluster(request, api_server, tmp_path, monkeypatch):
    """A cluster whose pool `burst` has the first two of the cloud's `ZONES`."""
    cloud_fixture = create_cloud_fixture(request.param)
    config = cloud_fixture.build_config()
    config["controlPlane"]["count"] = 1
    settings = {"zones": list(ZONES[request.param][:2]), "drainTimeout": "2s"}
    config["pools"] = {"burst": config["pools"]["burst"] | settings}
    redirect_api_client(monkeypatch, api_server, tmp_path)
    account = {"name": "default", "namespace": NAMESPACE}
    api_server.apply(
        [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        ]
    )
    with contextlib.ExitStack() as resources:
        resources.callback(
            api_server.kubectl, "delete", "nodes,pods,pdb", "--all", f"-n{NAMESPACE}"
        )
        stack, harness = resources.enter_context(cloud_fixture.open_stack(tmp_path, config))
        del harness.plugins["kubewright"].simulated["AutoscaledNodes"]
        harness.call_log.delays["Release"] = 0.2
        stack.up()
        yield AutoscaledCluster(request.param, stack, harness, api_server)


def remove_zone_inputs_from_state(stack):
    """Version 0.1.0 stored neither a `Revision` nor the node name prefixes."""
    state = json.loads(stack.pulumi("stack", "export", "--show-secrets").stdout)
    resources = state["deployment"]["resources"]
    revisions = {r["urn"] for r in resources if r["urn"].endswith("::prod-burst-zones")}
    resources[:] = [resource for resource in resources if resource["urn"] not in revisions]
    for resource in resources:
        resource["dependencies"] = sorted({*resource.get("dependencies", ())} - revisions)
        if resource["type"].endswith(":AutoscaledNodes"):
            for key in ("nodeNamePrefixes", "revision"):
                resource["inputs"].pop(key, None)
                resource["propertyDependencies"].pop(key, None)
    (stack.directory / "edited.json").write_text(json.dumps(state))
    stack.pulumi("stack", "import", "--file", "edited.json")


def test_removing_a_zone_from_a_released_state_drains_only_that_zone(cluster):
    retained_zone, removed_zone, _ = ZONES[cluster.cloud]
    retained_node = cluster.add_node(retained_zone)
    cluster.add_node(removed_zone)
    remove_zone_inputs_from_state(cluster.stack)
    cluster.pool["zones"] = [retained_zone]
    cluster.stack.up()
    cluster.assert_only_nodes(retained_node)
    cluster.assert_drained_before_group_deletion(removed_zone)


def test_a_node_that_registers_during_the_drain_is_drained(cluster, monkeypatch):
    retained_zone, removed_zone, _ = ZONES[cluster.cloud]
    retained_node, first_node = map(cluster.add_node, (retained_zone, removed_zone))
    remove_nodes = drain.remove_nodes

    async def remove_while_a_node_registers(client, nodes, *arguments, **options):
        if first_node in nodes:
            cluster.add_node(removed_zone, "late")
        await remove_nodes(client, nodes, *arguments, **options)

    monkeypatch.setattr(drain, "remove_nodes", remove_while_a_node_registers)
    cluster.pool["zones"] = [retained_zone]
    assert first_node.removesuffix("x7k2") + "*" in cluster.stack.pulumi("preview").stdout
    cluster.stack.up()
    cluster.assert_only_nodes(retained_node)


def test_a_blocked_drain_keeps_the_group_and_a_revert_drains_the_added_zone(cluster):
    retained_zone, blocked_zone, added_zone = ZONES[cluster.cloud]
    original_nodes = [cluster.add_node(zone) for zone in (retained_zone, blocked_zone)]
    cluster.block_eviction(blocked_zone)
    cluster.pool["zones"] = [retained_zone, added_zone]
    assert original_nodes[1] in cluster.stack.up_expecting_failure()
    assert not cluster.call_log.find("delete", GROUP_KINDS[cluster.cloud])
    cluster.assert_only_nodes(*original_nodes)

    cluster.add_node(added_zone)
    cluster.pool["zones"] = [retained_zone, blocked_zone]
    cluster.stack.up()
    cluster.assert_only_nodes(*original_nodes)
    cluster.assert_drained_before_group_deletion(added_zone)


@pytest.mark.parametrize("cloud", sorted(GROUP_KINDS))
def test_removing_one_of_two_autoscaled_pools_drains_it_first(cloud, tmp_path):
    cloud_fixture = create_cloud_fixture(cloud)
    config = cloud_fixture.build_config()
    config["controlPlane"]["count"] = 1
    config["pools"] = dict.fromkeys(("burst", "spare"), config["pools"]["burst"])
    with cloud_fixture.open_stack(tmp_path, config) as (stack, harness):
        stack.up()
        del config["pools"]["spare"]
        harness.call_log.delays["AutoscaledNodes"] = 0.5
        stack.up()
        assert is_sequential(
            harness.call_log.find("update", "Release", "autoscaler"),
            harness.call_log.find("delete", "AutoscaledNodes"),
            harness.call_log.find("delete", GROUP_KINDS[cloud]),
        )
