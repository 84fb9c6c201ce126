"""Which etcd image runs through a failed upgrade, its revert and a restore.

Local machines have one build of etcd, which is tagged here as several releases. That tests the
image selection at each step, but no data migration.
"""

import pytest

from tests.cluster.live import LiveCluster, tag_image
from tests.configs import build_local_config

pytestmark = pytest.mark.e2e

ETCD = "registry.k8s.io/etcd"
MANIFEST = "/etc/kubernetes/manifests/etcd.yaml"


def test_etcd_takes_the_required_patch_first_and_never_downgrades_a_minor_version(tmp_path):
    with LiveCluster(tmp_path, build_local_config(1, "1.33.4")) as live:
        live.up()
        (machine,) = map(live.get_machine, live.get_nodes())
        for tag in ("3.5.32-0", "3.6.4-0", "3.6.11-0"):
            tag_image(machine, f"{ETCD}:3.5.16-0", f"{ETCD}:{tag}")
        original = live.cluster["kubernetes"]
        live.cluster["kubernetes"] = original | {
            "imageTags": {"etcd": "3.6.4-0"},
            "apiServerArgs": {"no-such-flag": "1"},
        }
        output = live.up_expecting_failure()
        assert "rolled back" in output
        assert f"image: {ETCD}:3.6.4-0" in machine.run("cat", MANIFEST)
        assert f"upgrading etcd to {ETCD}:3.5.32-0 first" in output

        live.cluster["kubernetes"] = original | {"apiServerArgs": {"event-ttl": "2h"}}
        assert f"keeps {ETCD}:3.6.4-0" in live.up_and_verify()
        assert f"image: {ETCD}:3.6.4-0" in machine.run("cat", MANIFEST)

        # The published image of this release has no etcdutl.
        name = live.kubewright("backup").strip()
        machine.run("rm", "/opt/kubewright/etcd-3.6.4-0/etcdutl")
        live.kubewright("restore", name, "--yes")
        assert "etcdutl" in machine.run("ls", "/opt/kubewright/etcd-3.6.11-0")


def test_an_upgrade_that_fails_on_the_second_member_can_be_reverted(tmp_path):
    def get_versions():
        return sorted(
            n["status"]["nodeInfo"]["kubeletVersion"][:7] for n in live.get_nodes().values()
        )

    with LiveCluster(tmp_path, build_local_config(3, "1.33.4")) as live:
        live.up()
        rows = [line.split() for line in live.kubewright("status").splitlines()]
        second = [row[0] for row in rows if "follower" in row][1]
        kubelet = "/opt/kubewright/kubernetes-1.34.3/kubelet"
        live.get_machine(second).run("mount", "--bind", "/bin/false", kubelet)
        live.cluster["kubernetes"]["version"] = "1.34.3"
        assert "rolled back" in live.up_expecting_failure()
        assert get_versions() == ["v1.33.4", "v1.33.4", "v1.34.3"]
        live.cluster["kubernetes"]["version"] = "1.33.4"
        live.up_and_verify()
        assert get_versions() == ["v1.33.4"] * 3
