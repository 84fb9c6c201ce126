"""A static host on cgroup v1 stops an upgrade to Kubernetes 1.35 before any node changes."""

from pathlib import Path

import pytest

from tests.cluster import hosts, mirror
from tests.cluster.live import LiveCluster
from tests.local.support import create_temporary_network

pytestmark = [
    pytest.mark.e2e,
    pytest.mark.skipif(
        Path("/sys/fs/cgroup/cgroup.controllers").exists(), reason="this host uses cgroup v2"
    ),
]


def test_a_worker_on_cgroup_v1_stops_the_upgrade_of_the_control_plane(tmp_path):
    with (
        create_temporary_network() as network,
        mirror.serve_mirror(network.host_address, {}) as url,
    ):
        control_plane, worker = (
            hosts.boot_host(network, name, pod_network=True) for name in ("cp1", "w1")
        )
        # Without this setting, a local machine is treated as a real host.
        worker.run("sed", "-i", "/failCgroupV1/d", "/etc/kubewright/kubelet.d/10-machine.conf")
        config = {
            "name": "t",
            "kubernetes": {
                "version": "1.34.3",
                "cni": "none",
                "imageTags": {"etcd": "3.5.16-0", "coredns": "v1.8.4"},
                "kubeProxy": {"tuneKernel": False},
                "mirrors": {"files": url, "images": {"registry.k8s.io": url}},
            },
            "cloud": {"kind": "static", "endpoint": str(control_plane.address)},
            "controlPlane": {"hosts": {"cp1": hosts.build_host_entry(control_plane)}},
            "pools": {"own": {"hosts": {"w1": hosts.build_host_entry(worker)}}},
        }
        with LiveCluster(tmp_path, config) as live:
            live.set_secret("kubewright:sshPrivateKey", hosts.PRIVATE_KEY)
            live.up()
            config["kubernetes"]["version"] = "1.35.8"
            output = live.up_expecting_failure()
            assert "w1: the step `install_software` failed" in output
            assert "This host uses cgroup v1" in output
            assert "1.35.8" not in worker.run("ls", "/opt/kubewright")
            assert '"v1.34.3"' in live.kubectl("get", "--raw=/version")
            # The control plane downloads in parallel, so only this dependency ensures the order.
            resource = next(r for r in live.get_resources() if r["type"].endswith(":ControlPlane"))
            assert any(urn.endswith(":Installation::t-own") for urn in resource["dependencies"])

            config["kubernetes"]["version"] = "1.34.3"
            live.up()
            assert live.get_voting_members() == ["cp1"]
