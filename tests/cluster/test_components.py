"""Component flags, exposed metrics, kube-proxy's mode and kubelet settings on a running cluster."""

import base64
import json
import re

import pytest

from kubewright.config.kubernetes import METRICS_PORTS
from kubewright.core import x509
from kubewright.local_runtime import load_balancer
from tests.cluster import cis, hosts
from tests.cluster.live import BUSYBOX, LiveCluster, run_step
from tests.harness.waiting import wait_until
from tests.local.support import create_temporary_network

pytestmark = pytest.mark.e2e

AUTHENTICATION_CONFIG = """\
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
anonymous:
  enabled: true
  conditions: [{path: /livez}, {path: /readyz}]
"""
SECOND_PUBLIC_KEY = x509.create_signing_key().certificate
# By component, a metric that only it serves.
METRIC_NAMES = {
    "etcd": "etcd_server_has_leader",
    "kube-proxy": "kubeproxy_sync_proxy_rules_duration_seconds",
    "kube-controller-manager": 'leader_election_master_status{name="kube-controller-manager"}',
    "kube-scheduler": "scheduler_pending_pods",
}
CURL_REFUSED, CURL_TIMED_OUT = "curl exited with 7", "curl exited with 28"


@pytest.fixture(scope="module")
def network():
    with create_temporary_network() as network:
        load_balancer.start(network)
        yield network


@pytest.fixture(scope="module")
def control_plane(network):
    return hosts.boot_host(network, "cp1", control_plane=True, pod_network=True)


@pytest.fixture(scope="module")
def worker(network):
    machine = hosts.boot_host(network, "w1", pod_network=True)
    # Local machines mask logind, which a server runs.
    wait_until(
        lambda: machine.run("sh", "-c", "systemctl is-active basic.target || true") == "active\n"
    )
    machine.run("sh", "-c", "systemctl unmask systemd-logind && systemctl start systemd-logind")
    return machine


@pytest.fixture(scope="module")
def live(tmp_path_factory, network, control_plane, worker):
    """Own hosts on one network with no firewall between its machines."""
    config = {
        "name": "t",
        "protect": False,
        "kubernetes": {
            "version": "1.34.3",
            "cni": "none",
            "imageTags": {"etcd": "3.5.16-0", "coredns": "v1.8.4"},
            "kubeProxy": {"tuneKernel": False},
            "clusterDomain": "prod.internal",
            "apiServerFiles": {
                "authentication-config": {"content": AUTHENTICATION_CONFIG},
                "service-account-key-file": {"contentSecret": "secondKey"},
            },
            "controllerManagerArgs": {"node-monitor-grace-period": "33s"},
            "schedulerArgs": {"v": 2},
            "schedulerConfig": {"percentageOfNodesToScore": 37},
            "etcdArgs": {"quota-backend-bytes": 8589934592},
        },
        "cloud": {"kind": "static", "endpoint": str(network.gateway_address), "failoverTime": "1s"},
        "controlPlane": {"hosts": {"cp1": hosts.build_host_entry(control_plane)}},
        "pools": {
            "own": {
                "hosts": {"w1": hosts.build_host_entry(worker)},
                "maxUnavailable": "25%",
                "kubelet": {"shutdownGracePeriod": "60s", "registryPullQPS": 7},
            }
        },
    }
    with LiveCluster(tmp_path_factory.mktemp("components"), config) as live:
        live.set_secret("kubewright:sshPrivateKey", hosts.PRIVATE_KEY)
        live.set_secret("kubewright:secondKey", SECOND_PUBLIC_KEY)
        live.up()
        urls = "--non-resource-url=/metrics,/configz"
        live.kubectl("create", "clusterrole", "scraper", "--verb=get", urls)
        subject = "--serviceaccount=default:default"
        live.kubectl("create", "clusterrolebinding", "scraper", "--clusterrole=scraper", subject)
        live.kubectl(
            "create", "deployment", "scraper", f"--image={BUSYBOX}", "--", "sh", "-c",
            "trap exit TERM; sleep 7777 & wait",
        )  # fmt: skip
        live.kubectl("rollout", "status", "deployment/scraper", "--timeout=120s")
        yield live


@pytest.fixture(scope="module")
def token(live):
    return live.kubectl("create", "token", "default").strip()


def fetch(machine, url, token="", *, from_pod=False):
    """The response body, or curl's exit status. `from_pod` uses the scraper's network namespace."""
    prefix = 'nsenter -n -t "$(pgrep -of "^sh -c trap exit")"' if from_pod else ""
    script = f'{prefix} curl -sk --connect-timeout 2 -H @- "$1" || printf "curl exited with $?"'
    header = f"Authorization: Bearer {token}" if token else ""
    return machine.run("sh", "-c", script, "sh", url, stdin=header)


def get_metrics_url(machine, component):
    scheme = "http" if component in ("etcd", "kube-proxy") else "https"
    return f"{scheme}://{machine.address}:{METRICS_PORTS[component]}/metrics"


def resolve_in_pod(live, name):
    script = f"nslookup -type=a {name} || true"
    return live.kubectl("exec", "deployment/scraper", "--", "sh", "-c", script)


def test_each_setting_is_read_back_from_its_component(live, control_plane, worker, token):
    metrics = fetch(control_plane, "http://127.0.0.1:2381/metrics")
    assert "etcd_server_quota_backend_bytes 8.589934592e+09" in metrics
    manager_config = fetch(control_plane, "https://127.0.0.1:10257/configz", token)
    assert '"nodemonitorgraceperiod":"33s"' in manager_config.lower()
    scheduler_config = fetch(control_plane, "https://127.0.0.1:10259/configz", token)
    assert '"percentageofnodestoscore":37' in scheduler_config.lower()
    assert 'FLAG: --v="2"' in live.kubectl("logs", "-n", "kube-system", "kube-scheduler-cp1")
    assert cis.get_kubelet_config(live, "w1")["registryPullQPS"] == 7

    assert fetch(control_plane, "https://127.0.0.1:6443/readyz") == "ok"
    assert json.loads(fetch(control_plane, "https://127.0.0.1:6443/version"))["code"] == 401
    assert len(json.loads(live.kubectl("get", "--raw", "/openid/v1/jwks"))["keys"]) == 2
    assert SECOND_PUBLIC_KEY.splitlines()[1] not in live.read_state_text() + live.transcript

    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    assert claims["iss"] == "https://kubernetes.default.svc.prod.internal"
    wait_until(
        lambda: "10.96.0.1\n" in resolve_in_pod(live, "kubernetes.default.svc.prod.internal")
    )
    assert "svc.prod.internal" in live.kubectl(
        "exec", "deployment/scraper", "--", "cat", "/etc/resolv.conf"
    )
    run_step(control_plane, "check_cluster_dns", "10.96.0.10", "prod.internal")
    assert live.preview_changes("--refresh") == []


def test_the_cis_controls_are_met_except_the_documented_ones(live, control_plane, worker):
    results = [*cis.evaluate_control_plane(control_plane)]
    for machine in (control_plane, worker):
        results += cis.evaluate_node(live, machine)
    evaluated = {control for control, _ in results}
    failed = {control for control, is_met in results if not is_met}
    assert failed == cis.read_documented_exceptions() & evaluated

    for port in (6443, 10250, 10257, 10259):
        handshake = f"openssl s_client -tls1_2 -connect 127.0.0.1:{port} -cipher $1 2>&1 || true"
        for cipher, is_accepted in (("AES128-GCM-SHA256", True), ("AES128-SHA", False)):
            output = control_plane.run("sh", "-c", handshake, "sh", f"ECDHE-ECDSA-{cipher}")
            assert (f"Cipher is ECDHE-ECDSA-{cipher}\n" in output) == is_accepted, output


def test_a_new_node_reserves_resources_and_delays_its_shutdown(live, worker):
    status = live.get_nodes()["w1"]["status"]
    capacity, allocatable = status["capacity"], status["allocatable"]
    assert allocatable["cpu"] == f"{int(capacity['cpu']) * 1000 - 100}m"
    kibibytes = [int(amounts["memory"].removesuffix("Ki")) for amounts in (capacity, allocatable)]
    assert kibibytes[0] - kibibytes[1] >= 384 * 1024
    assert re.search(r"kubelet +shutdown .* delay", worker.run("systemd-inhibit", "--no-pager"))
    manager = (
        "org.freedesktop.login1",
        "/org/freedesktop/login1",
        "org.freedesktop.login1.Manager",
    )
    assert worker.run("busctl", "get-property", *manager, "InhibitDelayMaxUSec") == "t 60000000\n"


def test_metrics_reach_only_the_cluster_and_nftables_replaces_iptables(
    live, network, control_plane, worker, token
):
    urls = {component: get_metrics_url(control_plane, component) for component in METRICS_PORTS}
    assert {fetch(worker, url, from_pod=True) for url in urls.values()} == {CURL_REFUSED}
    assert "KUBE-SVC-" in worker.run("iptables-save")

    live.cluster["kubernetes"]["exposeMetrics"] = True
    live.cluster["kubernetes"]["kubeProxy"]["mode"] = "nftables"
    live.up_and_verify()

    for component, url in urls.items():
        assert METRIC_NAMES[component] in fetch(worker, url, token, from_pod=True)
    worker_url = get_metrics_url(worker, "kube-proxy")
    assert METRIC_NAMES["kube-proxy"] in fetch(worker, worker_url, from_pod=True)
    assert METRIC_NAMES["etcd"] in fetch(worker, urls["etcd"])
    assert "Forbidden" in fetch(worker, urls["kube-scheduler"], from_pod=True)
    etcd_url = f"https://{control_plane.address}:2379/health"
    assert fetch(worker, etcd_url, from_pod=True) == CURL_TIMED_OUT

    for machine in (control_plane, worker):
        assert fetch(machine, "http://127.0.0.1:10249/proxyMode") == "nftables"
        assert not re.search("KUBE-(SVC|SEP|SERVICES)", machine.run("iptables-save"))
    assert "10.96.0.1\n" in resolve_in_pod(live, "kubernetes.default.svc.prod.internal")

    outsider = hosts.boot_host(network, "outsider", bare=True)
    wait_until(lambda: fetch(outsider, f"https://{control_plane.address}:6443/readyz") == "ok")
    for url in (*urls.values(), worker_url, etcd_url):
        assert fetch(outsider, url, token) == CURL_TIMED_OUT, url
    control_plane.run("nft", "delete table inet kubewright_metrics")
    for component, url in urls.items():
        assert METRIC_NAMES[component] in fetch(outsider, url, token)
    control_plane.run("systemctl", "restart", "nftables")
    assert fetch(outsider, urls["etcd"]) == CURL_TIMED_OUT
    outsider.destroy()


def test_a_new_cpu_policy_drains_the_node_and_iptables_replaces_nftables(live, worker):
    def get_scraper_uids():
        return {pod["metadata"]["uid"] for pod in live.get("pods", "-l", "app=scraper")["items"]}

    def get_checkpoint_policy():
        return json.loads(worker.run("cat", "/var/lib/kubelet/cpu_manager_state"))["policyName"]

    assert get_checkpoint_policy() == "none"
    pod_uids = get_scraper_uids()
    kubelet = live.cluster["pools"]["own"]["kubelet"]
    kubelet |= {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "500m"}}
    live.cluster["kubernetes"]["kubeProxy"]["mode"] = "iptables"
    live.up_and_verify()
    assert get_checkpoint_policy() == "static"
    assert not pod_uids & get_scraper_uids()
    assert "cpu" not in cis.get_kubelet_config(live, "w1")["systemReserved"]
    assert fetch(worker, "http://127.0.0.1:10249/proxyMode") == "iptables"
    assert "kube-proxy" not in worker.run("nft", "list", "tables")

    # The kubelet does not start with this reservation, and the rollback needs a new checkpoint too.
    kubelet["kubeReserved"]["cpu"] = "5000"
    assert "was rolled back" in live.up_expecting_failure()
    assert cis.get_kubelet_config(live, "w1")["kubeReserved"]["cpu"] == "500m"
    kubelet["kubeReserved"]["cpu"] = "500m"


def test_an_unknown_scheduler_flag_is_rolled_back(live, control_plane):
    live.cluster["kubernetes"]["schedulerArgs"]["no-such-flag"] = 1
    output = live.up_expecting_failure()
    assert "unknown flag: --no-such-flag" in output
    assert "was rolled back" in output
    assert "no-such-flag" not in cis.get_process_flags(control_plane, "kube-scheduler")
    del live.cluster["kubernetes"]["schedulerArgs"]["no-such-flag"]
    live.up_and_verify()
