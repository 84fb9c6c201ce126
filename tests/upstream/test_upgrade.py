"""Upgrades in which each Kubernetes version has its own etcd and CoreDNS."""

import pytest

from tests.cluster.clients import ConfigMapWriter
from tests.configs import build_local_config
from tests.upstream import checks, images

pytestmark = pytest.mark.cluster

KUBELET_FLAGS_FILE = "/var/lib/kubelet/kubeadm-flags.env"


def get_instance_ids(live):
    return {name: live.get_machine(name).instance_id for name in live.get_nodes()}


def test_two_upgrades_and_a_failed_one_lose_no_write(mirror, create_cluster):
    mirror.add_kubernetes("1.35.8", "1.36.3")
    live = create_cluster(build_local_config(3, "1.34.3", general=1))
    kubernetes = live.cluster["kubernetes"]
    live.up()
    checks.assert_component_versions(live, "1.34.3")
    node_uids = live.get_node_uids()
    (worker,) = map(live.get_machine, live.get_nodes("general"))
    original_flags = worker.run("cat", KUBELET_FLAGS_FILE)
    assert "--pod-infra-container-image" in original_flags

    with ConfigMapWriter(live.kubeconfig) as writer:
        kubernetes["version"] = "1.35.8"
        live.up()
        checks.assert_component_versions(live, "1.35.8")

        kubernetes |= {"version": "1.36.3", "apiServerArgs": {"no-such-flag": "1"}}
        output = live.up_expecting_failure()
        assert "unknown flag: --no-such-flag" in output
        assert "rolled back" in output
        checks.assert_component_versions(live, "1.35.8")

        # A worker that missed the upgrade to 1.35 has the flags file of kubeadm 1.34.
        worker.run("tee", KUBELET_FLAGS_FILE, stdin=original_flags)
        del kubernetes["apiServerArgs"]
        live.up_and_verify()
        checks.assert_component_versions(live, "1.36.3")
    writer.assert_no_writes_lost()
    assert live.get_node_uids() == node_uids

    checks.assert_restore_reverts_changes(live)
    assert len(live.get_voting_members()) == 3
    writer.assert_no_writes_lost()
    live.deploy_web()
    checks.assert_web_service_responds(live)
    assert writer.failures == []


def test_a_preloaded_cluster_upgrades_on_the_same_machines(mirror, create_cluster):
    mirror.add_kubernetes("1.35.8")
    mirror.add_image(images.build_etcd_image("3.5.32-0"))
    config = build_local_config(1, "1.34.3", general=1)
    live = create_cluster(config)
    del config["cloud"]["preloaded"]
    live.up()
    live.kubectl("create", "configmap", "before-upgrade")
    instance_ids = get_instance_ids(live)
    for node in live.get_nodes().values():
        assert node["status"]["nodeInfo"]["containerRuntimeVersion"].startswith("containerd://1.7")

    config["kubernetes"]["version"] = "1.35.8"
    assert "upgrading etcd to registry.k8s.io/etcd:3.5.32-0 first" in live.up_and_verify()
    assert get_instance_ids(live) == instance_ids
    checks.assert_component_versions(live, "1.35.8")
    live.kubectl("get", "configmap", "before-upgrade")
    live.deploy_web()
    checks.assert_web_service_responds(live)
