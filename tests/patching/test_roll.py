"""The order, batches and failure handling of `patch`, with fake hosts and a fake API."""

import asyncio
import contextlib
import copy
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from kubewright import Condition, ConditionType, KubewrightError, PackageUpdate, PatchError
from kubewright.cli import app
from kubewright.kubeadm.settings import Endpoint, Secrets, SshHost
from kubewright.lifecycle import api, drain
from kubewright.lifecycle.inputs import ApiAccess, InstallationInputs, SshOptions
from kubewright.lifecycle.nodes import NODES_PATH
from kubewright.lifecycle.patching.hosts import PendingUpdates
from kubewright.lifecycle.patching.report import PatchOptions
from kubewright.lifecycle.patching.roll import PatchGroup, PatchRoll
from kubewright.stacks.cluster_state import ClusterState
from kubewright.stacks.patching import list_groups
from tests.configs import build_local_config
from tests.lifecycle.conftest import fake_clock  # noqa: F401 (a fixture)
from tests.lifecycle.fake_api import apply_merge_patch
from tests.lifecycle.support import build_control_plane_inputs, build_pool_inputs

pytestmark = pytest.mark.usefixtures("fake_clock")

READY = [{"type": "Ready", "status": "True"}]
POOLS = {"cp": ["c1", "c2", "c3"], "web": ["w1", "w2", "w3", "w4"]}


def build_pod(name, node_name, owner_kind):
    owner = {"apiVersion": "apps/v1", "kind": owner_kind, "name": "a", "uid": "1"}
    metadata = {"name": name, "namespace": "default", "uid": name}
    return {
        "metadata": metadata | {"ownerReferences": [owner | {"controller": True}]},
        "spec": {"nodeName": node_name},
        "status": {"conditions": READY, "containerStatuses": [{"containerID": "old"}]},
    }


class FakeCluster(api.ApiClient):
    def __init__(self):
        super().__init__(Mock(), None, [], "", 0)
        self.server_time = datetime.now(UTC)
        self.nodes = {
            name: {
                "metadata": {"name": name},
                "spec": {},
                "status": {"conditions": READY, "nodeInfo": {"bootID": "old"}},
            }
            for names in POOLS.values()
            for name in names
        }
        self.pods = [build_pod(f"proxy-{name}", name, "DaemonSet") for name in self.nodes]
        self.machines = {name: FakeMachine(self, name) for name in self.nodes}
        self.conditions, self.batches, self.evicted_names = [], [[]], []

    async def request(self, method, url, body=None):
        path, _, query = url.partition("?")
        if path == NODES_PATH:
            return {"items": list(self.nodes.values())}
        if path.endswith("/pods"):
            node_name = query.partition("nodeName%3D")[2]
            pods = [pod for pod in self.pods if node_name in ("", pod["spec"]["nodeName"])]
            return {"items": copy.deepcopy(pods)}
        if path.endswith("/eviction"):
            self.evicted_names.append(name := body["metadata"]["name"])
            self.pods = [pod for pod in self.pods if pod["metadata"]["name"] != name]
            return {}
        if "/replicasets/" in path:
            return {"spec": {"replicas": 2}}
        node = self.nodes[path.removeprefix(f"{NODES_PATH}/")]
        apply_merge_patch(node, body or {})
        return copy.deepcopy(node)

    async def evaluate_health(self):
        self.batches.append([])
        return self.conditions

    def list_cordoned(self):
        return [name for name, node in self.nodes.items() if node["spec"].get("unschedulable")]

    def patch(self, **options):
        groups = [
            PatchGroup(pool, [self.machines[name] for name in names], len(names) - 2, 600)
            for pool, names in POOLS.items()
        ]
        access = ApiAccess(endpoint=Endpoint(host="api", port=1), ca_certificate="")
        roll = PatchRoll(Mock(), access, self.evaluate_health, PatchOptions(**options))
        return asyncio.run(roll.run(groups, []))

    def list_reboots(self):
        """The machines that rebooted between two health checks."""
        return [sorted(batch) for batch in self.batches if batch]


class FakeMachine:
    """A `PatchHost` with a kernel update."""

    def __init__(self, cluster, name):
        self.cluster, self.host = cluster, SshHost(name=name, ssh_address=name)
        self.updates, self.reboot_reason = [PackageUpdate("kernel", "1", "2")], None
        self.after_reboot = self.start_pods

    async def list_updates(self):
        return PendingUpdates(self.updates)

    async def install_updates(self):
        self.updates, self.reboot_reason = [], "kernel"

    async def get_reboot_reason(self):
        return self.reboot_reason

    async def get_boot_id(self, _):
        return "old"

    async def reboot(self, _):
        assert self.host.name in self.cluster.list_cordoned()
        self.cluster.batches[-1].append(self.host.name)
        self.reboot_reason = None
        self.after_reboot()
        return "new"

    def start_kubelet(self):
        self.cluster.nodes[self.host.name]["status"]["nodeInfo"]["bootID"] = "new"

    def start_pods(self):
        self.start_kubelet()
        for pod in self.cluster.pods:
            if pod["spec"]["nodeName"] == self.host.name:
                pod["status"]["containerStatuses"] = [{"containerID": "new"}]


@pytest.fixture
def cluster(monkeypatch):
    cluster = FakeCluster()
    monkeypatch.setattr(api, "open_client", lambda *_, **__: contextlib.nullcontext(cluster))
    return cluster


def test_control_plane_nodes_reboot_singly_and_workers_in_batches_after_the_first(cluster):
    cluster.patch()
    assert cluster.list_reboots() == [["c1"], ["c2"], ["c3"], ["w1"], ["w2", "w3"], ["w4"]]
    assert cluster.list_cordoned() == []
    assert not any(machine.rebooted or machine.installed for machine in cluster.patch().machines)


@pytest.mark.parametrize(
    ("has_kubelet", "cause"), [(False, "its kubelet has not reported"), (True, "default/proxy-c2")]
)
def test_the_ready_conditions_of_the_previous_boot_do_not_count(cluster, has_kubelet, cause):
    machine = cluster.machines["c2"]
    machine.after_reboot = machine.start_kubelet if has_kubelet else Mock()
    with pytest.raises(PatchError, match=cause) as raised:
        cluster.patch(timeout_seconds=30)
    assert [each.name for each in raised.value.report.machines if each.installed] == ["c1", "c2"]
    assert cluster.list_cordoned() == []


@pytest.mark.parametrize("successor", ["missing", "unready", "ready"])
def test_the_successor_of_a_daemon_set_pod_is_awaited(cluster, successor):
    """The kubelet's graceful shutdown ends the pod, and its DaemonSet creates another."""

    def replace_pod():
        cluster.machines["c1"].start_pods()
        pod = cluster.pods[0]
        pod["metadata"] |= {"name": "successor", "uid": "successor"}
        pod["status"]["conditions"] = READY if successor == "ready" else []
        if successor == "missing":
            cluster.pods.remove(pod)

    cluster.machines["c1"].after_reboot = replace_pod
    if successor == "ready":
        assert all(machine.rebooted for machine in cluster.patch().machines)
    else:
        with pytest.raises(PatchError, match="default/proxy-c1"):
            cluster.patch(timeout_seconds=30)


def test_a_condition_stops_the_roll_and_the_next_run_but_a_warning_does_not(cluster):
    def break_etcd():
        cluster.machines["c1"].start_pods()
        cluster.conditions.append(Condition(ConditionType.ETCD_MEMBER_UNHEALTHY, "c1", "a", "b"))

    cluster.conditions.append(Condition(ConditionType.BACKUP_FAILING, "c1", "a", "b"))
    cluster.machines["c1"].after_reboot = break_etcd
    with pytest.raises(PatchError, match="EtcdMemberUnhealthy c1"):
        cluster.patch(timeout_seconds=30)
    with pytest.raises(KubewrightError, match="No machine was patched"):
        cluster.patch()
    assert [name for name, each in cluster.machines.items() if not each.updates] == ["c1"]


def test_an_interrupt_uncordons_the_node(cluster):
    cluster.machines["c1"].after_reboot = Mock(side_effect=asyncio.CancelledError)
    with pytest.raises(asyncio.CancelledError):
        cluster.patch()
    assert cluster.list_cordoned() == []


def test_the_cordon_of_a_killed_run_is_removed_and_an_operators_is_kept(cluster):
    asyncio.run(drain.cordon_node(cluster, cluster.nodes["c2"]))
    cluster.nodes["w2"]["spec"]["unschedulable"] = True
    cluster.patch(dry_run=True)
    assert (cluster.list_cordoned(), cluster.list_reboots()) == (["c2", "w2"], [])
    cluster.patch(pools=["web"])
    assert cluster.list_cordoned() == ["w2"]
    assert cluster.list_reboots() == [["w1"], ["w2", "w3"], ["w4"]]


@pytest.mark.parametrize("replacement", ["Ready", "Unschedulable", "never ready"])
def test_replicas_on_one_node_are_evicted_in_turn_but_never_block(cluster, replacement):
    """A roll leaves them so: the node that reboots last has none."""
    new_pod = build_pod("new", "w2", "ReplicaSet")
    new_pod["status"]["conditions"] = []
    cluster.pods += [new_pod, *(build_pod(name, "w1", "ReplicaSet") for name in "ab")]
    unschedulable = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]

    async def run_several_polls():
        for _ in range(30):
            await asyncio.sleep(0)

    async def drain_with_replacement():
        task = asyncio.create_task(drain.drain_node(cluster, "w1", 600))
        await run_several_polls()
        assert cluster.evicted_names == ["a"]
        conditions = {"Ready": READY, "Unschedulable": unschedulable}.get(replacement, [])
        new_pod["status"]["conditions"] = conditions
        await run_several_polls()
        assert ("b" in cluster.evicted_names) == bool(conditions)
        await task

    asyncio.run(drain_with_replacement())
    assert cluster.evicted_names == ["a", "b"]


@pytest.mark.parametrize("is_hosted", [False, True])
def test_the_bastion_is_last_and_a_hosted_control_plane_is_skipped(is_hosted):
    control_plane = build_control_plane_inputs()
    config = build_local_config(web=2)
    config["pools"]["web"] |= {"maxUnavailable": 2, "drainTimeout": "1m"}
    bastion = SshHost(name="bastion", ssh_address="192.0.2.1")
    pool = build_pool_inputs(config)
    installations = [
        InstallationInputs(secrets=Secrets(), machines=[bastion]),
        InstallationInputs(
            ssh_options=SshOptions(jump_host=bastion),
            secrets=Secrets(),
            machines=control_plane.machines,
            software=control_plane.node.software,
            control_plane=True,
        ),
    ]
    state = ClusterState(installations, None if is_hosted else control_plane, [pool], pool, 0)
    groups = list_groups(state, Mock())
    assert [(g.pool, len(g.targets), g.max_unavailable, g.drain_seconds) for g in groups] == [
        *([] if is_hosted else [("cp", 3, 1, 600)]),
        ("web", 2, 2, 60),
        ("bastion", 1, 1, None),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pools": ["wbe"]}, "no pool 'wbe'. Fix: choose from cp, web"),
        ({"pools": ["burst"]}, "burst is autoscaled"),
        ({"pools": "web"}, "must be a list"),
        ({"timeout_seconds": 0}, "must be positive"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(KubewrightError, match=message):
        PatchOptions(**options).validate(list(POOLS), ["burst"])


def test_a_timeout_without_a_unit_is_a_usage_error(capsys):
    assert app.main(["patch", "--timeout", "15"]) == 2
    assert "like 90s, 15m or 1h" in capsys.readouterr().err
