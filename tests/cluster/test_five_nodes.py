"""One highly available cluster from `up` to `destroy`. The tests run in order."""

import base64
import json
import re
import subprocess
import sys
from datetime import timedelta

import pytest

from kubewright import ClusterStack
from kubewright.core import x509
from kubewright.lifecycle.nodes import is_ready
from kubewright.local_runtime.machine import Machine
from tests.cluster.clients import ApiClient, ConfigMapWriter
from tests.cluster.live import BUSYBOX, LiveCluster, etcdctl
from tests.configs import build_local_config
from tests.harness.waiting import wait_until
from tests.local.orphans import list_host_resources, reboot_host
from tests.local.support import can_connect

pytestmark = pytest.mark.cluster

# Both are assigned to the test network's gateway. No test connects to the real metadata address.
FAKE_METADATA_ADDRESS, ALLOWED_ADDRESS = "192.0.2.10", "192.0.2.11"
METACHARACTER_TEXT = (
    'it\'s "$(touch /tmp/ran)" `touch /tmp/ran` $(HOME) $$ {{ x }} \\n é\u2028😀: #'
)
METACHARACTER_LINES = f"{METACHARACTER_TEXT}\n---\nEND\n{METACHARACTER_TEXT}"
# Flags by config key. tests/config/test_free_text.py shows that nodes get no other free text.
OIDC_FLAGS = {
    "clientId": "client-id",
    "usernameClaim": "username-claim",
    "usernamePrefix": "username-prefix",
    "groupsClaim": "groups-claim",
    "groupsPrefix": "groups-prefix",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    config = build_local_config(general=2)
    config["access"] = {"blockedFromPods": [f"{FAKE_METADATA_ADDRESS}/32"]}
    config["pools"]["general"] |= {"labels": {"tier": "web"}, "kubelet": {"maxPods": 50}}
    config["kubernetes"] |= {
        "apiNames": ["api.example.com"],
        "apiServerArgs": {"authentication-token-webhook-version": METACHARACTER_LINES},
        "oidc": {
            "issuerUrl": "https://127.0.0.1:1",
            **dict.fromkeys(OIDC_FLAGS, METACHARACTER_TEXT),
        },
    }
    with LiveCluster(tmp_path_factory.mktemp("five"), config) as live:
        live.up()
        yield live


@pytest.fixture(scope="module")
def pods(cluster):
    return cluster.deploy_web()


def exec_in_pod(cluster, pod, *command, check=True):
    return cluster.kubectl("exec", pod["metadata"]["name"], "--", *command, check=check)


def test_every_node_is_ready_when_up_returns(cluster):
    nodes = cluster.get_nodes()
    assert len(nodes) == 5
    assert all(map(is_ready, nodes.values()))
    for worker in cluster.get_nodes("general").values():
        assert worker["metadata"]["labels"]["tier"] == "web"
        assert worker["status"]["capacity"]["pods"] == "50"


def test_a_pod_reaches_one_on_another_node_by_service_name(cluster, pods):
    client_pod, server_pod = pods
    assert client_pod["spec"]["nodeName"] != server_pod["spec"]["nodeName"]
    wait_until(
        lambda: (
            server_pod["metadata"]["name"]
            in exec_in_pod(cluster, client_pod, "wget", "-qO-", "web")
        )
    )
    assert "serving" in cluster.kubectl("logs", client_pod["metadata"]["name"])


def test_a_second_up_changes_nothing(cluster):
    cluster.up("--expect-no-changes", "--refresh")


def test_status_and_ssh(cluster):
    control_plane_names = sorted(cluster.get_nodes("cp"))
    assert cluster.get_voting_members() == control_plane_names
    assert cluster.kubewright("ssh", "t-cp-2", "--", "hostname").strip() == control_plane_names[1]


def test_the_automation_api_gives_the_same_health_as_the_command(cluster):
    report = ClusterStack.from_stack_file(cluster.file, env=cluster.env).get_status()
    cli_report = json.loads(cluster.kubewright("status", "--json"))
    assert (report.conditions, cli_report["conditions"]) == ([], [])
    assert report.healthy is cli_report["healthy"] is True
    assert [node.name for node in report.nodes] == [node["name"] for node in cli_report["nodes"]]
    assert len(report.nodes) == 5


def test_settings_reach_the_api_server_verbatim(cluster):
    machine = cluster.get_machine(min(cluster.get_nodes("cp")))
    flags = machine.run("sh", "-c", "cat /proc/$(pidof kube-apiserver)/cmdline").split("\0")
    assert {f"--oidc-{flag}={METACHARACTER_TEXT}" for flag in OIDC_FLAGS.values()} <= set(flags)
    assert f"--authentication-token-webhook-version={METACHARACTER_LINES}" in flags
    assert "ran" not in machine.run("ls", "/tmp").split()
    cluster.kubectl("--tls-server-name=api.example.com", "get", "--raw=/readyz")
    assert '"user":{"username":"kubewright-admin"' in machine.run(
        "cat", "/var/log/kubernetes/audit.log"
    )


def test_the_administrator_is_not_in_system_masters(cluster):
    groups = json.loads(cluster.kubectl("auth", "whoami", "-ojson"))["status"]["userInfo"]["groups"]
    assert groups == ["kubeadm:cluster-admins", "system:authenticated"]


def test_a_worker_renews_the_certificate_that_it_joined_with(cluster):
    name, pki = min(cluster.get_nodes("general")), "/var/lib/kubelet/pki"
    run_on_control_plane = cluster.get_machine(min(cluster.get_nodes("cp"))).run
    files = (
        run_on_control_plane("cat", f"/etc/kubernetes/pki/ca.{part}") for part in ("crt", "key")
    )
    expiring_pair = x509.issue_certificate(
        x509.KeyPair(*files), f"system:node:{name}", timedelta(minutes=5), groups=["system:nodes"]
    )
    worker, current = cluster.get_machine(name), f"{pki}/kubelet-client-current.pem"
    assert "first" in worker.run("readlink", current)
    assert not worker.run("find", "/var/lib/kubewright", "-name", "kubelet.pem")
    worker.run("tee", current, stdin=expiring_pair.certificate + expiring_pair.key)
    worker.run("systemctl", "restart", "kubelet")
    wait_until(lambda: "first" not in worker.run("readlink", current))


def test_secrets_are_encrypted_at_rest(cluster):
    cluster.kubectl("create", "secret", "generic", "s", "--from-literal=key=plain-marker")
    machine = cluster.get_machine(min(cluster.get_nodes("cp")))
    stored = json.loads(etcdctl(machine, "get", "/registry/secrets/default/s", "-wjson"))
    value = base64.b64decode(stored["kvs"][0]["value"])
    assert value.startswith(b"k8s:enc:secretbox:")
    assert b"plain-marker" not in value


def test_host_network_pods_are_rejected(cluster):
    overrides = '--overrides={"spec": {"hostNetwork": true}}'
    assert "baseline" in cluster.kubectl("run", "x", f"--image={BUSYBOX}", overrides, check=False)


def test_pods_cannot_reach_the_metadata_service(cluster, pods, tmp_path):
    network = cluster.network
    for address in (FAKE_METADATA_ADDRESS, ALLOWED_ADDRESS):
        network.run_command("ip", "address", "add", address, "dev", "lo")
    nsenter_command = ["nsenter", f"--net={network.require_gateway().network_namespace}"]
    with subprocess.Popen(
        [*nsenter_command, sys.executable, "-m", "http.server", "80"], cwd=tmp_path
    ) as server:
        try:
            wait_until(lambda: exec_in_pod(cluster, pods[0], "wget", "-qO-", ALLOWED_ADDRESS))
            exec_in_pod(cluster, pods[0], "wget", "-T2", "-qO-", FAKE_METADATA_ADDRESS, check=False)
            node = Machine(network, pods[0]["spec"]["nodeName"])
            assert node.run("curl", "-fs", FAKE_METADATA_ADDRESS)
        finally:
            server.terminate()
    assert "169.254.169.254" in node.run("nft", "list", "set", "inet", "kubewright", "blocked")


def test_only_control_plane_nodes_reach_etcd(cluster, pods):
    first, second, _ = map(cluster.get_machine, sorted(cluster.get_nodes("cp")))
    worker = cluster.get_machine(min(cluster.get_nodes("general")))
    assert can_connect(worker, first.address, 6443)
    for port in (2379, 2380):
        assert can_connect(second, first.address, port)
        assert not can_connect(worker, first.address, port)


def test_no_key_or_token_is_in_plaintext_state_output_or_user_data(cluster):
    pki = next(r for r in cluster.get_resources("--show-secrets") if r["type"].endswith(":Pki"))
    secrets = [json.loads(v["plaintext"]) for v in pki["outputs"].values() if isinstance(v, dict)]
    assert len(secrets) >= 6
    fragments = [secret.splitlines()[1] if "\n" in secret else secret for secret in secrets]
    for text in (
        cluster.read_state_text(),
        json.dumps(cluster.get_resources()),
        cluster.transcript,
    ):
        assert not re.search(r"PRIVATE KEY|client-key-data|\b[a-z0-9]{6}\.[a-z0-9]{16}\b", text)
        assert not [fragment for fragment in fragments if fragment in text]
    for machine in map(cluster.get_machine, cluster.get_nodes()):
        user_data = machine.run("cat", "/var/lib/cloud/instance/user-data.txt")
        assert not [fragment for fragment in fragments if fragment in user_data]
        assert (
            machine.run("cut", "-d", " ", "-f2", "/etc/ssh/ssh_host_ed25519_key.pub").strip()
            not in user_data
        )


def test_writes_continue_without_the_etcd_leader(cluster):
    rows = [line.split() for line in cluster.kubewright("status").splitlines()]
    leader = cluster.get_machine(next(row[0] for row in rows if "leader" in row))
    client = ApiClient(cluster.kubeconfig, timeout=1)
    with ConfigMapWriter(cluster.kubeconfig, timeout=1) as writer:
        wait_until(lambda: writer.acknowledged)
        leader.stop()
        write_count = len(writer.acknowledged)
        # The load balancer has not marked the leader down yet, so round robin still selects it.
        for _ in range(12):
            client.complete_tls_handshake()
        wait_until(lambda: len(writer.acknowledged) > write_count + 30)
    writer.assert_no_writes_lost()
    assert "no SSH" in cluster.kubewright("status", check=False)


def test_up_restarts_the_same_cluster_after_a_host_reboot(cluster, pods):
    original_uids = cluster.get_node_uids()
    reboot_host(cluster.network.uid)
    cluster.up_and_verify()
    assert cluster.get_node_uids() == original_uids
    wait_until(lambda: "web-" in exec_in_pod(cluster, pods[0], "wget", "-T2", "-qO-", "web"))


def test_destroy_deletes_all_host_resources(cluster):
    uid = cluster.network.uid
    assert list_host_resources(uid)
    cluster.destroy()
    assert list_host_resources(uid) == []
