"""`kubewright verify` on a local cluster: healthy, and with one fault at a time."""

import contextlib
import json
import signal
import subprocess

import pytest

from kubewright import ClusterStack, Component
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config
from tests.harness.waiting import wait_until

pytestmark = [pytest.mark.e2e, pytest.mark.cluster]

CORE_CHECKS = ("nodes", "pods", "logs", "exec", "pod-network", "mtu", "service", "dns", "cleanup")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    config = build_local_config(1, batch=1)
    config["kubernetes"]["podSecurity"] = "restricted"
    config["pools"]["batch"]["taints"] = ["workload=batch:NoExecute"]
    with LiveCluster(tmp_path_factory.mktemp("verify"), config) as live:
        live.up()
        yield live


def start_verify(live, *arguments):
    return subprocess.Popen(
        ["kubewright", "verify", *arguments],
        cwd=live.directory,
        env=live.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_verify(live, *arguments):
    """Return the exit status, and the checks by name."""
    process = start_verify(live, "--json", *arguments)
    stdout, stderr = process.communicate()
    assert stdout, stderr
    print(stdout)  # pytest shows it if an assertion fails
    assert list_namespaces(live) == []
    return process.returncode, {check["name"]: check for check in json.loads(stdout)["checks"]}


def list_namespaces(live):
    return live.kubectl("get", "namespaces", "-l", "kubewright.io/verify", "-oname").split()


def get_failures(checks):
    return {name: check["component"] for name, check in checks.items() if check["component"]}


@contextlib.contextmanager
def drop_forwarded_packets(live, match):
    """Silently drop the packets between pods that leave the worker and satisfy `match`."""
    (machine,) = map(live.get_machine, live.get_nodes("batch"))
    rule = f"oifname eth0 ip saddr 10.244.0.0/16 ip daddr 10.244.0.0/16 {match} drop"
    chain = f"chain forward {{\ntype filter hook forward priority -10\n{rule}\n}}"
    machine.run("nft", "-f-", stdin=f"table ip fault {{\n{chain}\n}}\n")
    try:
        yield machine.name
    finally:
        machine.run("nft", "delete", "table", "ip", "fault")


def test_a_healthy_cluster_passes_and_absent_cloud_features_are_skipped(live):
    exit_status, checks = run_verify(live, "--cloud-resources")
    passed = tuple(name for name, check in checks.items() if check["status"] == "passed")
    assert (exit_status, passed) == (0, CORE_CHECKS)
    assert "2 transfers" in checks["mtu"]["message"]
    assert "no cloud controller manager" in checks["load-balancer"]["message"]
    assert "no CSI driver" in checks["volume"]["message"]
    assert "no pool is autoscaled" in checks["scale-up"]["message"]


def test_a_black_hole_for_large_packets_is_attributed_to_the_mtu(live):
    with drop_forwarded_packets(live, "meta length gt 1400") as worker:
        exit_status, checks = run_verify(live)
    assert (exit_status, get_failures(checks)) == (1, {"mtu": "MTU"})
    assert "1 of 2 transfers" in checks["mtu"]["message"]
    assert f"to {worker}" in checks["mtu"]["message"]
    assert "MTU is 1500" in checks["mtu"]["advice"]


def test_a_broken_pod_network_is_attributed_to_the_cni_plugin_alone(live):
    with drop_forwarded_packets(live, ""):
        exit_status, checks = run_verify(live)
    assert (exit_status, get_failures(checks)) == (1, {"pod-network": "CNI plugin"})
    assert {checks[name]["status"] for name in ("mtu", "service", "dns")} == {"skipped"}


def test_dropped_udp_between_nodes_is_not_attributed_to_coredns(live):
    with drop_forwarded_packets(live, "meta l4proto udp"):
        exit_status, checks = run_verify(live)
    assert (exit_status, get_failures(checks)) == (1, {"dns": "CNI plugin"})


def test_sigterm_deletes_the_namespace(live):
    process = start_verify(live)
    wait_until(lambda: list_namespaces(live), interval=0.1)
    process.terminate()
    _, stderr = process.communicate()
    assert process.returncode == -signal.SIGTERM, stderr
    assert list_namespaces(live) == []


def test_coredns_scaled_to_zero_is_named_and_a_killed_run_is_cleaned_up(live):
    process = start_verify(live)
    wait_until(lambda: list_namespaces(live), interval=0.1)
    process.kill()
    process.communicate()
    live.kubectl("-n", "kube-system", "scale", "deployment/coredns", "--replicas=0")
    try:
        # The pods answer for 5 s after they are deleted.
        wait_until(lambda: "coredns" not in live.kubectl("-n", "kube-system", "get", "pods"))
        output = live.kubewright("verify", check=False)
    finally:
        live.kubectl("-n", "kube-system", "scale", "deployment/coredns", "--replicas=2")
    assert "CoreDNS (dns): no CoreDNS pod is ready" in output
    assert "8 passed, 1 failed, 4 skipped" in output
    assert "1 namespace of killed runs" in output
    assert list_namespaces(live) == []


def test_python_reports_a_missing_kube_proxy_on_one_node(live):
    patch = {"spec": {"template": {"spec": {"nodeSelector": {"kubewright.io/pool": "cp"}}}}}
    live.kubectl("-n", "kube-system", "patch", "daemonset/kube-proxy", "-p", json.dumps(patch))
    stack = ClusterStack.from_stack_file(live.file, backend=live.env["PULUMI_BACKEND_URL"])
    wait_until(lambda: len(live.get("pods", "-A", "-l", "k8s-app=kube-proxy")["items"]) == 1)
    stack.get_status()  # its SSH connections must not be reused by the next event loop
    report = stack.verify()
    [failure] = report.failures
    (worker,) = live.get_nodes("batch")
    assert (failure.name, failure.component) == ("service", Component.KUBE_PROXY)
    assert f"{worker} to 10.96." in failure.message
