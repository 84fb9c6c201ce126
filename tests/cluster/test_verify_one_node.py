"""`kubewright verify` and `kubewright kubeconfig` on one node with a custom cluster domain."""

import pytest

from tests.cluster.live import LiveCluster
from tests.cluster.test_verify import get_failures, run_verify
from tests.configs import build_local_config

pytestmark = [pytest.mark.e2e, pytest.mark.cluster]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    config = build_local_config(1)
    config["kubernetes"]["clusterDomain"] = "corp.internal"
    with LiveCluster(tmp_path_factory.mktemp("verify-one-node"), config) as live:
        live.up()
        yield live


def test_only_the_check_between_nodes_is_skipped(live):
    exit_status, checks = run_verify(live)
    assert (exit_status, checks["mtu"]["status"]) == (0, "skipped")
    assert checks["pod-network"]["message"] == "2 requests between pods on 1 node"
    assert ".svc.corp.internal resolved" in checks["dns"]["message"]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("127.0.0.1:1/busybox:1", "cannot pull"),  # a closed port of the node itself
        ("registry.k8s.io/pause:3.10.1", "executable file not found"),
    ],
)
def test_an_unusable_image_is_named(live, image, expected):
    exit_status, checks = run_verify(live, "--image", image)
    assert (exit_status, get_failures(checks)) == (1, {"pods": "image"})
    assert expected in checks["pods"]["message"]


def test_a_rotation_revokes_a_certificate_in_the_admin_group(live, tmp_path):
    option = f"--kubeconfig={tmp_path}/config"
    write_command = ("kubeconfig", f"--output={tmp_path}/config")
    live.kubewright(*write_command, "--user=alice", "--group=kubeadm:cluster-admins")
    live.kubectl(option, "get", "nodes")
    live.cluster["rotation"] = {"adminKubeconfig": 1}
    live.up()
    live.kubewright(*write_command)
    assert "Forbidden" in live.kubectl(option, "get", "nodes", check=False)
    live.kubectl(option, "--context=t", "get", "nodes")
