"""Flannel, its NetworkPolicy controller and the CSR approver, installed from their charts.

Cilium does not run on local machines: its agent writes sysctls of the host's kernel.
"""

import base64
import contextlib
import json
import subprocess
import sys
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from kubewright.config import charts
from tests.cluster.live import BUSYBOX
from tests.configs import build_local_config
from tests.harness.engine import EngineHarness
from tests.harness.kubernetes import LiveKubernetes
from tests.harness.waiting import wait_until
from tests.upstream import cni_images, programs

pytestmark = pytest.mark.cluster

SYSTEM = "--namespace=kube-system"
# Both are assigned to the test network's gateway.
BLOCKED_ADDRESS, ALLOWED_ADDRESS = "192.0.2.10", "192.0.2.11"
VXLAN_OVERHEAD = 50
SERVER_SCRIPT = (
    "hostname >/tmp/index.html; head -c 4000000 /dev/urandom >/tmp/large;"
    " exec httpd -f -p 8080 -h /tmp"
)


@pytest.fixture
def harness():
    provider = LiveKubernetes(charts=programs.get_directory() / "charts", max_release_timeout=150)
    with EngineHarness(provider) as engine_harness:
        yield engine_harness


def build_pod(name, node):
    container = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sh", "-c", f"echo started; {SERVER_SCRIPT}"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0},
    }


def run_in_pod(live, pod, script, *, check=True):
    return live.kubectl("exec", pod, "--", "sh", "-c", script, check=check).strip()


def fetch_url(live, pod, url, *, check=True):
    return run_in_pod(live, pod, f"timeout 4 wget -qO- {url}", check=check)


def get_pod_url(live, pod):
    return f"http://{live.get('pod', pod)['status']['podIP']}:8080"


def get_pod_mtu(live, pod):
    return int(run_in_pod(live, pod, "cat /sys/class/net/eth0/mtu"))


def assert_releases_are_deployed(live):
    secrets = live.get(SYSTEM, "secrets", "--selector=owner=helm,status=deployed")["items"]
    names = sorted(secret["metadata"]["labels"]["name"] for secret in secrets)
    assert names == [charts.FLANNEL.name, charts.CSR_APPROVER.name]


def assert_pods_connect_across_nodes(live):
    url = get_pod_url(live, "server")
    expected_digest = run_in_pod(live, "server", "sha256sum </tmp/large")
    download = f"timeout 20 wget -qO- {url}/large | sha256sum"
    assert run_in_pod(live, "client", download) == expected_digest
    wait_until(
        lambda: fetch_url(live, "client", "server.default.svc.cluster.local") == "server", 60
    )


def assert_network_policy_is_enforced(live):
    url = get_pod_url(live, "server")
    for pod in ("client", "neighbor", "peer"):
        assert fetch_url(live, pod, url) == "server"
    spec = {
        "podSelector": {"matchLabels": {"app": "server"}},
        "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "peer"}}}]}],
    }
    metadata = {"name": "only-peer"}
    live.apply(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": metadata,
            "spec": spec,
        }
    )
    for pod in ("client", "neighbor"):
        # 143 is the exit status of wget when `timeout` terminates it: its packets were dropped.
        wait_until(lambda pod=pod: "code 143" in fetch_url(live, pod, url, check=False), 30)
    assert fetch_url(live, "peer", url) == "server"
    live.kubectl("delete", "networkpolicy", "only-peer")
    wait_until(lambda: fetch_url(live, "client", url) == "server", 30)


@contextlib.contextmanager
def serve_on_gateway(network, directory, *addresses):
    for address in addresses:
        network.run_command("ip", "address", "add", address, "dev", "lo")
    nsenter = ["nsenter", f"--net={network.require_gateway().network_namespace}"]
    (directory / "index.html").write_text("gateway")
    command = [*nsenter, sys.executable, "-m", "http.server", "80"]
    with subprocess.Popen(command, cwd=directory) as server:
        try:
            yield
        finally:
            server.terminate()


def assert_blocked_address_is_rejected(live, node, directory):
    with serve_on_gateway(live.network, directory, BLOCKED_ADDRESS, ALLOWED_ADDRESS):
        wait_until(lambda: fetch_url(live, "server", ALLOWED_ADDRESS) == "gateway", 30)
        assert "Connection refused" in fetch_url(live, "server", BLOCKED_ADDRESS, check=False)
        assert live.get_machine(node).run("curl", "-fsm10", BLOCKED_ADDRESS) == "gateway"


def assert_kubelet_certificates_are_verified(live):
    requests = live.get("csr", "--field-selector=spec.signerName=kubernetes.io/kubelet-serving")
    approved_users = {
        request["spec"]["username"]
        for request in requests["items"]
        if request["status"].get("certificate")
        and request["status"]["conditions"][0]["reason"] == "kubelet-serving cert validated"
    }
    assert approved_users == {f"system:node:{name}" for name in live.get_nodes()}
    (api_server,) = live.get(SYSTEM, "pods", "--selector=component=kube-apiserver")["items"]
    command = api_server["spec"]["containers"][0]["command"]
    assert "--kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt" in command
    assert [live.kubectl("logs", pod) for pod in ("client", "server")] == ["started\n"] * 2


def submit_serving_request(live, name, node, dns_name, address):
    """Create the CSR `name` as the kubelet of `node`."""
    user = f"system:node:{node}"
    subject = [
        x509.NameAttribute(NameOID.ORGANIZATION_NAME, "system:nodes"),
        x509.NameAttribute(NameOID.COMMON_NAME, user),
    ]
    alternative_names = [x509.DNSName(dns_name), x509.IPAddress(ip_address(address))]
    pem = (
        x509.CertificateSigningRequestBuilder()
        .subject_name(x509.Name(subject))
        .add_extension(x509.SubjectAlternativeName(alternative_names), critical=False)
        .sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    manifest = {
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": name},
        "spec": {
            "request": base64.b64encode(pem).decode(),
            "signerName": "kubernetes.io/kubelet-serving",
            "usages": ["digital signature", "server auth"],
        },
    }
    identity = (f"--as={user}", "--as-group=system:nodes", "--as-group=system:authenticated")
    live.kubectl("create", *identity, "--validate=false", "-f-", stdin=json.dumps(manifest))


def assert_approver_rejects_foreign_names(live, node, other_node):
    node_address, other_address = (str(live.get_machine(n).address) for n in (node, other_node))
    endpoint_address = live.get_outputs()["endpoint"].split("/")[2].partition(":")[0]
    # By CSR name: its DNS name, its address, and the approver's log message.
    cases = {
        "other-node-name": (other_node, node_address, "not prefixed by the node name"),
        "public-dns-name": (f"{node}.example.com", node_address, "not allowed by the Cloud"),
        "service-address": (node, "10.96.0.1", "IP whitelist check failed"),
        "endpoint-address": (node, endpoint_address, "IP whitelist check failed"),
        "foreign-address": (node, ALLOWED_ADDRESS, "IP whitelist check failed"),
        "own-identity": (node, node_address, "CSR approved"),
        # The limit that docs/addons.md states: the approver knows CIDRs, not each node's address.
        "other-node-address": (node, other_address, "CSR approved"),
    }
    for name, (dns_name, address, _) in cases.items():
        submit_serving_request(live, name, node, dns_name, address)

    def assert_all_are_logged():
        log = live.kubectl("logs", SYSTEM, f"deployment/{charts.CSR_APPROVER.name}")
        for name, (*_, message) in cases.items():
            assert any(name in line and message in line for line in log.splitlines()), (name, log)
        return True

    wait_until(assert_all_are_logged, 30)
    wait_until(lambda: live.get("csr", "other-node-address")["status"].get("certificate"), 30)
    handled = [name for name in cases if live.get("csr", name)["status"]]
    assert handled == ["own-identity", "other-node-address"]


def assert_new_mtu_applies_after_a_reboot(live, node):
    live.cluster["addons"]["cni"]["values"]["flannel"] = {"mtu": 1400}
    live.up()
    machine = live.get_machine(node)
    machine.stop()
    machine.start()
    wait_until(lambda: get_pod_mtu(live, "server") == 1400 - VXLAN_OVERHEAD, 90, interval=2)
    assert int(machine.run("cat", "/sys/class/net/flannel.1/mtu")) == 1400 - VXLAN_OVERHEAD
    wait_until(lambda: fetch_url(live, "client", get_pod_url(live, "server")) == "server", 60)
    assert_pods_connect_across_nodes(live)


def test_flannel_and_the_approver_run_from_their_charts(
    mirror, create_cluster, harness, subtests, tmp_path
):
    mirror.add_image(
        *cni_images.build_flannel_images(),
        cni_images.build_network_policy_image(),
        cni_images.build_approver_image(),
    )
    config = build_local_config(1, "1.36.3", general=1)
    config["kubernetes"]["cni"] = "flannel"
    config["access"] = {"blockedFromPods": [f"{BLOCKED_ADDRESS}/32"]}
    config["addons"] = {"cni": {"values": {"netpol": {"enabled": True}}}}
    live = create_cluster(config, env=harness.env)
    live.up_and_verify()
    (control_plane,), (worker,) = live.get_nodes("cp"), live.get_nodes("general")
    nodes = {"client": control_plane, "peer": control_plane, "server": worker, "neighbor": worker}
    live.apply(*(build_pod(name, node) for name, node in nodes.items()))
    live.kubectl("expose", "pod", "server", "--port=80", "--target-port=8080")
    live.kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=90s")

    with subtests.test("releases"):
        assert_releases_are_deployed(live)
    with subtests.test("kubelet certificates"):
        assert_kubelet_certificates_are_verified(live)
    with subtests.test("foreign names in a CSR"):
        assert_approver_rejects_foreign_names(live, worker, control_plane)
    with subtests.test("pod network"):
        assert get_pod_mtu(live, "server") == 1500 - VXLAN_OVERHEAD
        assert_pods_connect_across_nodes(live)
    with subtests.test("blockedFromPods"):
        assert_blocked_address_is_rejected(live, worker, tmp_path)
    with subtests.test("NetworkPolicy"):
        assert_network_policy_is_enforced(live)
    with subtests.test("MTU change"):
        assert_new_mtu_applies_after_a_reboot(live, worker)
