"""Changes that must preserve data, availability and access. The tests run in order."""

import json
import re
import shutil
import subprocess
import threading

import pytest

from tests.cluster.live import BUSYBOX, LiveCluster, build_web_manifests, tag_image
from tests.configs import build_local_config
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.e2e

COREDNS = "registry.k8s.io/coredns/coredns"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with LiveCluster(
        tmp_path_factory.mktemp("workloads"), build_local_config(1, "1.33.4", a=1, b=1)
    ) as live:
        live.up()
        yield live


def test_forwarding_and_the_host_firewall_survive_a_reload(live):
    (machine,) = map(live.get_machine, live.get_nodes("cp"))
    # Google's images have such a file. `sysctl --system` would also write host-wide keys.
    machine.run("tee", "/etc/sysctl.d/60-gce.conf", stdin="net.ipv4.ip_forward=0\n")
    machine.run("sh", "-c", "grep -h '^net.ipv4.ip_forward' /etc/sysctl.d/*.conf | sysctl -p -")
    assert machine.run("sysctl", "-n", "net.ipv4.ip_forward") == "1\n"
    for action in ("start", "reload", "stop"):
        machine.run("systemctl", action, "nftables")
        tables = machine.run("nft", "list", "tables").split()
        assert {"kubewright", "kubewright_etcd"} <= set(tables)

    machine.run("nft", "delete", "table", "inet", "kubewright")
    assert "nftables rules" in live.get_conditions()["Drift", machine.name]
    live.up_and_verify("--refresh")


def test_an_unavailable_webhook_does_not_fail_an_unrelated_change(live):
    rule = {
        "apiGroups": ["", "apps", "policy"],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["configmaps", "deployments", "daemonsets", "poddisruptionbudgets"],
    }
    webhook = {
        "name": "policy.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 1,
        "clientConfig": {"service": {"name": "gone", "namespace": "default"}},
        "rules": [rule],
    }
    type_meta = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    live.apply(type_meta | {"metadata": {"name": "policy"}, "webhooks": [webhook]})
    try:
        wait_until(lambda: live.kubectl("create", "cm", "x", "--dry-run=server", check=False))
        live.cluster["controlPlane"]["labels"] = {"team": "a"}
        live.up()
    finally:
        live.kubectl("delete", "validatingwebhookconfiguration", "policy")
    assert all(node["metadata"]["labels"]["team"] == "a" for node in live.get_nodes("cp").values())


def test_an_upgrade_of_two_pools_keeps_a_replica_ready_without_a_pdb(live):
    deployment = build_web_manifests()[0]
    # Slow to become ready, so that overlapping drains would leave no ready replica.
    deployment["spec"]["template"]["spec"]["containers"][0]["readinessProbe"][
        "initialDelaySeconds"
    ] = 4
    live.apply(deployment)
    live.kubectl("rollout", "status", "deployment/web", "--timeout=120s")
    assert len({pod["spec"]["nodeName"] for pod in live.get("pods")["items"]}) == 2

    ready_counts, done = [], threading.Event()
    command = ["kubectl", "--kubeconfig", live.kubeconfig, "get", "deploy/web", "-ojson"]

    def sample_ready_replicas():
        while not done.wait(0.5):
            if output := subprocess.run(command, capture_output=True).stdout:
                ready_counts.append(json.loads(output)["status"].get("readyReplicas", 0))

    live.cluster["kubernetes"]["version"] = "1.34.3"
    sampler = threading.Thread(target=sample_ready_replicas)
    sampler.start()
    try:
        up_output = live.up()
    finally:
        done.set()
        sampler.join()
    assert min(ready_counts) == 1
    drain_messages = re.findall(r"\S+: draining, .* is still stopping", up_output)
    assert drain_messages
    assert len(drain_messages) == len(set(drain_messages))
    live.kubectl("delete", "deployment", "web")


def test_a_corefile_that_cannot_be_migrated_gives_a_warning(live):
    """kubeadm has no migration from a version of CoreDNS that it does not know."""
    for name in live.get_nodes():
        for tag in ("v0.0.1", "v0.0.2"):
            tag_image(live.get_machine(name), f"{COREDNS}:v1.8.4", f"{COREDNS}:{tag}")
    live.kubectl("-n", "kube-system", "set", "image", "deploy/coredns", f"*={COREDNS}:v0.0.1")
    live.cluster["kubernetes"]["imageTags"] = {"coredns": "v0.0.2"}
    assert "CoreDNS was not upgraded" in live.up()

    # Later tests add nodes, which have neither of these tags.
    live.kubectl("-n", "kube-system", "set", "image", "deploy/coredns", f"*={COREDNS}:v1.8.4")
    del live.cluster["kubernetes"]["imageTags"]
    assert "CoreDNS was not upgraded" not in live.up()
    live.kubectl("-n", "kube-system", "rollout", "status", "deploy/coredns", "--timeout=90s")


def test_a_deleted_admin_binding_stays_deleted_and_rotation_restores_access(live, tmp_path):
    leaked = shutil.copy(live.kubeconfig, tmp_path / "leaked")
    live.kubectl("delete", "clusterrolebinding", "kubeadm:cluster-admins")
    live.cluster["pools"]["a"]["labels"] = {"team": "a"}
    live.cluster["kubernetes"]["apiServerArgs"] = {"event-ttl": "2h"}
    live.up("--refresh")
    assert "Forbidden" in live.kubectl("get", "nodes", check=False)
    assert "rotation.adminKubeconfig" in live.get_conditions()["AdminAccessMissing", "kubeconfig"]

    for generation in (1, 2):
        previous = shutil.copy(live.kubeconfig, tmp_path / "previous")
        live.cluster["rotation"] = {"adminKubeconfig": generation}
        live.up()
        for revoked in (leaked, previous):
            assert "Forbidden" in live.kubectl(f"--kubeconfig={revoked}", "get", "no", check=False)
    # The API server's own client certificate is in the revoked group.
    live.kubectl("logs", "-n", "kube-system", "daemonset/kube-proxy")
    live.cluster["rotation"] = {"adminKubeconfig": 1}
    assert "cannot be lowered" in live.up_expecting_failure()
    live.cluster["rotation"] = {"adminKubeconfig": 2}
    live.up_and_verify()


def deploy_database(live, node):
    live.get_machine(node).run("mkdir", "-p", "/srv/db")
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    node_requirement = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    container = {
        "name": "db",
        "image": BUSYBOX,
        "command": ["sh", "-c", "echo row >/data/rows; sleep 1d"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    specs = {
        "PersistentVolume": {
            **storage,
            "capacity": {"storage": "1Gi"},
            "local": {"path": "/srv/db"},
            "nodeAffinity": {
                "required": {"nodeSelectorTerms": [{"matchExpressions": [node_requirement]}]}
            },
        },
        "PersistentVolumeClaim": {
            **storage,
            "volumeName": node,
            "resources": {"requests": {"storage": "1Gi"}},
        },
        "Pod": {
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": node}}],
        },
    }
    live.apply(
        *(
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": node}, "spec": spec}
            for kind, spec in specs.items()
        )
    )
    live.kubectl("wait", "--for=condition=Ready", f"pod/{node}", "--timeout=90s")


def test_local_volumes_are_lost_only_by_opting_in_or_removing_a_stopped_machine(live):
    pools = live.cluster["pools"]
    (first,), (second,) = live.get_nodes("a"), live.get_nodes("b")
    deploy_database(live, first)
    deploy_database(live, second)
    original = pools.pop("a")
    preview = live.pulumi("preview").stdout
    assert f"{first} (claim default/{first})" in live.up_expecting_failure()
    assert "Drain and remove every node of the pool a" in preview
    pools["a"] = original | {"count": 0}
    assert f"{first} (claim default/{first})" in live.up_expecting_failure()
    assert live.get_machine(first).run("cat", "/srv/db/rows") == "row\n"
    assert live.get("pod", first)["status"]["phase"] == "Running"
    assert not live.get_nodes()[first]["spec"].get("unschedulable")

    pools["b"]["retire"] = [second]
    pools["a"]["count"] = 1
    assert f"{second} (claim default/{second})" in live.up_expecting_failure()
    live.get_machine(second).stop()
    assert f"is lost: {second} (claim default/{second})" in live.up()

    pools["a"] |= {"count": 0, "deleteLocalVolumes": True}
    assert f"is lost: {first} (claim default/{first})" in live.up_and_verify()


def test_a_drain_ends_when_its_node_is_powered_off(live):
    (name,) = live.get_nodes("b")
    pod = {"spec": {"terminationGracePeriodSeconds": 3600, "nodeName": name}}
    live.kubectl(
        "run", "slow", f"--image={BUSYBOX}", f"--overrides={json.dumps(pod)}", "--", "sleep", "1d"
    )
    live.kubectl("wait", "--for=condition=Ready", "pod/slow", "--timeout=90s")

    def power_off_during_drain():
        wait_until(lambda: "deletionTimestamp" in live.get("pod", "slow")["metadata"])
        live.get_machine(name).stop()

    power_off_thread = threading.Thread(target=power_off_during_drain)
    power_off_thread.start()
    live.cluster["pools"]["b"] |= {"generation": 1, "drainTimeout": "2m"}
    live.up_and_verify()
    power_off_thread.join()
    assert name not in live.get_nodes()
