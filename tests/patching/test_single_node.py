"""`patch` on a cluster of one static host, behind a jump host."""

import pytest

from tests.cluster import hosts, proxy
from tests.cluster.live import LiveCluster
from tests.local.support import create_temporary_network
from tests.patching.repository import Repository, get_boot_id

pytestmark = pytest.mark.e2e


def test_the_only_node_is_rebooted_and_the_users_jump_host_is_not(tmp_path):
    repository = Repository(tmp_path / "packages")
    with (
        create_temporary_network() as network,
        proxy.serve_behind_proxy(tmp_path / "proxy", network.host_address, repository.files) as apt,
    ):
        jump_host = hosts.boot_host(network, "jump", bare=True)
        node = hosts.boot_host(network, "only", control_plane=True, pod_network=True)
        sources = Repository.render_sources(apt.authority)
        config = {
            "name": "t",
            "kubernetes": {
                "version": "1.34.3",
                "cni": "none",
                "imageTags": {"etcd": "3.5.16-0", "coredns": "v1.8.4"},
                "kubeProxy": {"tuneKernel": False},
            },
            "cloud": {"kind": "static", "endpoint": str(node.address), "failoverTime": "1s"},
            "access": {"jumpHost": hosts.build_host_entry(jump_host)},
            "node": {
                "files": {"/etc/apt/sources.list": {"content": sources}},
                "trustedCertificates": [proxy.CA.certificate],
                "proxy": {"httpsProxy": apt.proxy_url},
            },
            "controlPlane": {"hosts": {"only": hosts.build_host_entry(node)}},
        }
        with LiveCluster(tmp_path / "stack", config) as live:
            live.set_secret("kubewright:sshPrivateKey", hosts.PRIVATE_KEY)
            live.up()
            live.kubectl("rollout", "status", "-nkube-system", "deploy/coredns", "--timeout=60s")
            for machine in (node, jump_host):
                machine.run("touch", "/run/reboot-required")
            node_boot_id, jump_host_boot_id = get_boot_id(node), get_boot_id(jump_host)

            output = live.kubewright("patch", "--timeout=90s")
            assert "done: /run/reboot-required exists" in output
            assert "only is the only control plane node" in live.transcript
            assert get_boot_id(node) != node_boot_id
            assert get_boot_id(jump_host) == jump_host_boot_id
            assert live.get_nodes()["only"]["status"]["nodeInfo"]["bootID"] == get_boot_id(node)
            assert "The cluster is healthy." in live.kubewright("status")
