"""Manual edits of managed files are reported by node and file, and `up --refresh` reverts them."""

import json

import pytest

from tests.cluster.live import LiveCluster
from tests.configs import HOST_KEY, build_local_config
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.e2e

MANIFEST_DIRECTORY = "/etc/kubernetes/manifests"
KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
AUTHORIZED_KEYS = "/home/kubewright/.ssh/authorized_keys"


def get_kube_proxy_config(live):
    return live.get("-nkube-system", "configmap", "kube-proxy")["data"]["config.conf"]


def get_kube_proxy_pods(live):
    return set(
        live.kubectl("get", "-nkube-system", "pods", "-lk8s-app=kube-proxy", "-oname").split()
    )


def test_edits_are_named_by_a_refresh_and_reverted(tmp_path):
    config = build_local_config(1, general=1) | {
        "node": {"files": {"/etc/example": {"content": "a\n"}}},
        "access": {"sshKeys": {"on-call": HOST_KEY}},
    }
    with LiveCluster(tmp_path, config) as live:
        live.up()
        live.pulumi("preview", "--refresh", "--expect-no-changes")
        control_plane, worker = map(live.get_machine, sorted(live.get_nodes()))
        add_flag = r"s/^    - \(etcd\|kube-[a-z]*\)$/&\n    - %s/"
        edits = [
            (control_plane, f"{MANIFEST_DIRECTORY}/etcd.yaml", add_flag % "--log-level=warn"),
            (control_plane, f"{MANIFEST_DIRECTORY}/kube-apiserver.yaml", add_flag % "--v=1"),
            (control_plane, f"{MANIFEST_DIRECTORY}/kube-scheduler.yaml", add_flag % "--v=1"),
            (control_plane, KUBELET_CONFIG, "$a maxPods: 50"),
            (worker, KUBELET_CONFIG, "$a maxPods: 50"),
            (worker, "/etc/example", "s/a/b/"),
            (worker, AUTHORIZED_KEYS, "/on-call/d"),
        ]
        expected_contents = [
            machine.run("cat", path).replace("cluster-state=new", "cluster-state=existing")
            for machine, path, _ in edits
        ]
        original_proxy_config = get_kube_proxy_config(live)
        proxy_pods = get_kube_proxy_pods(live)

        edited = original_proxy_config.replace("masqueradeAll: false", "masqueradeAll: true")
        patch = json.dumps({"data": {"config.conf": edited}})
        live.kubectl("patch", "-nkube-system", "configmap", "kube-proxy", "-p", patch)
        output = live.run_expecting_failure("preview", "--refresh", "--expect-no-changes")
        assert "Drift kube-proxy: the ConfigMap kube-system/kube-proxy" in output
        live.up_and_verify("--refresh")
        assert get_kube_proxy_config(live) == original_proxy_config
        wait_until(lambda: not get_kube_proxy_pods(live) & proxy_pods)

        for machine, path, script in edits:
            machine.run("sed", "-i", script, path)
        lines = live.run_expecting_failure(
            "preview", "--refresh", "--expect-no-changes"
        ).splitlines()
        for machine, path, _ in edits:
            assert any(f"Drift {machine.name}:" in line and path in line for line in lines), path
        live.up_and_verify("--refresh")
        assert [machine.run("cat", path) for machine, path, _ in edits] == expected_contents
        commands = control_plane.run("ps", "-eo", "args")
        assert "--v=1" not in commands
        assert "--log-level=warn" not in commands
