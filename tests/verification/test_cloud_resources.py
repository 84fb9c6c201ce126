"""`verify` against a real API server, scheduler and controller manager, with test controllers."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kubewright import Component
from kubewright.core.manifests import build_manifest
from kubewright.kubeadm.settings import LabelsAndTaints
from kubewright.lifecycle.verification.options import Timeouts, VerificationOptions
from kubewright.stacks.terminal_logger import TerminalLogger
from kubewright.stacks.verification import verify_cluster
from tests.harness.api_server import run_api_server
from tests.harness.cluster_state import build_cluster_state
from tests.harness.waiting import wait_until
from tests.verification.controllers import DRIVER, ZONE, FakeCloud, build_node, run_control_plane

pytestmark = pytest.mark.e2e

ZONE_BY_NODE = {"a-1": "a", "b-1": "b", "b-2": "b"}
TIMEOUTS = Timeouts(pod_start=30, convergence=0, heartbeat=3, cleanup=60)
SHORT_TIMEOUTS = replace(TIMEOUTS, load_balancer=4, volume=8, scale_up=4, scale_down=0)
CLOUD_CHECKS = ("load-balancer", "volume", "scale-up", "scale-down")


def iter_cluster_objects():
    for name, zone in ZONE_BY_NODE.items():
        yield build_node(name, zone=zone, taints=[{"key": "dedicated", "effect": "NoExecute"}])
        driver = {"name": DRIVER, "nodeID": name, "topologyKeys": [ZONE]}
        csi_node = build_manifest("CSINode", name, None, spec={"drivers": [driver]})
        yield csi_node | {"apiVersion": "storage.k8s.io/v1"}
    yield build_manifest("CSIDriver", DRIVER, None, spec={})
    yield build_manifest(
        "StorageClass", "disks", None, provisioner=DRIVER, volumeBindingMode="WaitForFirstConsumer"
    )
    labels = {"kubewright.io/stop-on-destroy": "true"}
    flags = ["--scale-down-unneeded-time=1s", "--scale-down-delay-after-add=2s"]
    pod = {"containers": [{"name": "main", "image": "none", "command": ["./autoscaler", *flags]}]}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    yield build_manifest(
        "Deployment", "autoscaler", "kube-system", meta={"labels": labels}, spec=spec
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # No node lifecycle controller runs, which would remove that plugin's not-ready taint.
    flags = {"disable-admission-plugins": "TaintNodesByCondition"}
    with run_api_server(tmp_path_factory.mktemp("api"), flags) as server, run_control_plane(server):
        server.kubectl("create", "-f-", stdin="\n".join(map(json.dumps, iter_cluster_objects())))
        yield server


@pytest.fixture(scope="module")
def state(server):
    pool = LabelsAndTaints(pool="burst", taints=["workload=batch:NoSchedule"])
    return build_cluster_state(server, autoscaled_pools=[pool])


@pytest.fixture
def cloud(state, server, tmp_path):
    with FakeCloud(state, tmp_path) as cloud:
        yield cloud
        cloud.faults.clear()
        wait_until(lambda: not cloud.machines, 20)
    assert not cloud.load_balancers | cloud.disks
    assert list_namespaces(server) == []


def list_namespaces(server):
    return server.kubectl("get", "namespaces", "-l", "kubewright.io/verify", "-oname").split()


def verify(state, timeouts=TIMEOUTS, **options):
    options = VerificationOptions(**{"cloud_resources": True, **options}, timeouts=timeouts)
    return {check.name: check for check in verify_cluster(state, options, TerminalLogger()).checks}


def get_failures(checks):
    """Omits logs and exec, which always fail here."""
    return {
        name: check.component
        for name, check in checks.items()
        if check.component and name not in ("logs", "exec")
    }


def test_cloud_resources_pass_and_are_gone_when_the_command_returns(state, cloud):
    checks = verify(state, pool="burst")
    assert not cloud.load_balancers | cloud.disks | cloud.machines
    assert [checks[name].status for name in CLOUD_CHECKS] == ["passed"] * 4, checks
    assert {cloud.node_by_pod["writer"], cloud.node_by_pod["reader"]} == {"b-1", "b-2"}
    assert cloud.node_by_pod["scale-up"].startswith("burst-")

    assert checks["logs"].component == checks["exec"].component == Component.KONNECTIVITY
    assert "no preferred addresses" in checks["exec"].message
    assert (checks["pod-network"].status, get_failures(checks)) == ("skipped", {})


def test_nothing_is_billed_without_cloud_resources_and_a_full_node_is_no_failure(
    state, cloud, server
):
    node = build_node("full")
    node["status"]["capacity"]["pods"] = "0"
    server.kubectl("create", "-f-", stdin=json.dumps(node))
    try:
        checks = verify(state, cloud_resources=False)
    finally:
        server.kubectl("delete", "node", "full")
    assert {checks[name].message for name in CLOUD_CHECKS} == {"requires --cloud-resources"}
    assert sorted(cloud.node_by_pod.values()) == sorted(ZONE_BY_NODE)
    assert checks["pods"].status == "passed"
    assert checks["pods"].message.endswith("not tested: full")


def test_a_refused_request_is_attributed_to_its_controller_with_the_reason(state, cloud):
    cloud.faults = {"quota", "in backoff after failed scale-up"}
    checks = verify(state, SHORT_TIMEOUTS)
    assert get_failures(checks) == {
        "load-balancer": Component.CLOUD_CONTROLLER_MANAGER,
        "volume": Component.CSI_DRIVER,
        "scale-up": Component.AUTOSCALER,
    }
    assert "limit reached" in checks["load-balancer"].message
    assert "limit reached" in checks["volume"].message
    assert "backoff" in checks["scale-up"].message


@pytest.mark.parametrize(
    ("volume_fault", "expected_message"),
    [("data loss", "the reader failed"), ("no attachment", "volume is busy")],
)
def test_resources_that_exist_but_do_not_work_fail(state, cloud, volume_fault, expected_message):
    cloud.faults = {"no targets", volume_fault, "max node group size reached"}
    checks = verify(state, SHORT_TIMEOUTS)
    assert get_failures(checks) == {
        "load-balancer": Component.CLOUD_CONTROLLER_MANAGER,
        "volume": Component.CSI_DRIVER,
    }
    assert expected_message in checks["volume"].message
    assert checks["scale-up"].status == "skipped"
    assert "maximum size" in checks["scale-up"].message


def test_resources_that_remain_are_reported_and_the_next_run_waits_for_them(state, cloud):
    cloud.faults = {"no deletion"}
    checks = verify(state, replace(TIMEOUTS, cleanup=2, scale_down=0))
    assert get_failures(checks) == {
        "cleanup": Component.CLOUD_CONTROLLER_MANAGER,
        "scale-down": Component.AUTOSCALER,
    }
    assert all(disk in checks["cleanup"].message for disk in cloud.disks)
    assert len(cloud.disks) == len(cloud.load_balancers) == len(cloud.machines) == 1
    cloud.faults.clear()
    assert verify(state, cloud_resources=False)["cleanup"].status == "passed"
    assert not cloud.load_balancers | cloud.disks


@pytest.mark.parametrize(
    ("options", "fault", "expected"),
    [
        ({"image": "busybox:missing"}, "", Component.IMAGE),
        ({"timeouts": replace(TIMEOUTS, pod_start=3)}, "no sandbox", Component.CNI_PLUGIN),
    ],
)
def test_pods_that_cannot_start_fail_only_that_check(state, cloud, options, fault, expected):
    cloud.faults = {fault}
    checks = verify(state, **options)
    assert get_failures(checks) == {"pods": expected}
    assert {checks[name].status for name in ("logs", "exec", *CLOUD_CHECKS)} == {"skipped"}


def test_sigint_waits_for_billed_resources(state, cloud, capsys):
    def interrupt():
        wait_until(lambda: cloud.load_balancers and cloud.disks, 60, interval=0.1)
        os.kill(os.getpid(), signal.SIGINT)

    cloud.faults = {"no targets"}
    thread = threading.Thread(target=interrupt)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        verify(state)
    thread.join()
    assert not cloud.load_balancers | cloud.disks
    assert "billed until the autoscaler removes it" in capsys.readouterr().err


def test_a_concurrent_run_and_a_namespace_of_the_user_are_left_alone(state, cloud, server):
    metadata = {
        "labels": {"kubewright.io/verify": "true"},
        "annotations": {"kubewright.io/heartbeat": "2020-01-01T00:00:00+00:00"},
    }
    server.apply([build_manifest("Namespace", "kubewright-verify-mine", None, meta=metadata)])
    cloud.faults = {"no targets"}
    with ThreadPoolExecutor() as executor:
        first_run = executor.submit(verify, state, skip=["volume", "scale-up"])
        try:
            wait_until(lambda: cloud.load_balancers)
            second_checks = verify(state, cloud_resources=False)
        finally:
            cloud.faults.clear()
    server.kubectl("label", "namespace", "kubewright-verify-mine", "kubewright.io/verify-")
    assert server.get("namespace", "kubewright-verify-mine")["status"]["phase"] == "Active"
    assert "killed" not in second_checks["cleanup"].message
    assert first_run.result()["load-balancer"].status == "passed"
    assert first_run.result()["volume"].message == "excluded by --skip"
