"""Assertions on a running cluster, made from outside Kubewright."""

import json

from kubewright.config import versions
from tests.cluster.live import etcdctl
from tests.harness.waiting import wait_until
from tests.upstream import images


def assert_component_versions(live, version):
    """Each component reports the version that kubeadm `version` or Kubewright pins."""
    tags = images.get_kubeadm_tags(version)
    assert json.loads(live.kubectl("get", "--raw=/version"))["gitVersion"] == f"v{version}"
    for node in live.get_nodes().values():
        node_info = node["status"]["nodeInfo"]
        assert node_info["kubeletVersion"] == f"v{version}"
        assert node_info["containerRuntimeVersion"] == f"containerd://{versions.CONTAINERD}"
    machine = live.get_machine(min(live.get_nodes("cp")))
    members = json.loads(etcdctl(machine, "endpoint", "status", "--cluster", "-w", "json"))
    assert {f"{member['Status']['version']}-0" for member in members} == {tags["etcd"]}

    system = "--namespace=kube-system"
    live.kubectl("rollout", "status", system, "deployment/coredns", "--timeout=120s")
    live.kubectl("rollout", "status", system, "daemonset/kube-proxy", "--timeout=120s")
    (kube_proxy,) = live.get(system, "daemonset/kube-proxy")["spec"]["template"]["spec"][
        "containers"
    ]
    assert kube_proxy["image"] == f"registry.k8s.io/kube-proxy:v{version}"
    coredns_banner = f"CoreDNS-{tags['coredns'].removeprefix('v')}"
    wait_until(lambda: coredns_banner in live.kubectl("logs", system, "deployment/coredns"), 30)


def assert_web_service_responds(live):
    """A pod of `deploy_web` resolves the name of its Service and fetches the page."""
    live.kubectl("rollout", "status", "deployment/web", "--timeout=120s")
    fetch = ("wget", "-qO-", "http://web.default.svc.cluster.local")
    command = ("exec", "deployment/web", "--", "timeout", "10", *fetch)
    wait_until(lambda: live.kubectl(*command).startswith("web-"), 60)


def get_leaders(live):
    """The identities of the leading scheduler and controller manager, unique to each process."""
    leases = live.get(
        "--namespace=kube-system", "lease", "kube-scheduler", "kube-controller-manager"
    )
    return {lease["spec"]["holderIdentity"] for lease in leases["items"]}


def assert_restore_reverts_changes(live):
    live.kubectl("create", "configmap", "before-snapshot")
    name = live.kubewright("backup").strip()
    live.kubectl("delete", "configmap", "before-snapshot")
    live.kubectl("create", "configmap", "after-snapshot")
    old_leaders = get_leaders(live)
    live.kubewright("restore", name, "--yes")
    assert get_leaders(live).isdisjoint(old_leaders)
    live.kubewright("status")
    live.kubectl("get", "configmap", "before-snapshot")
    assert "NotFound" in live.kubectl("get", "configmap", "after-snapshot", check=False)
