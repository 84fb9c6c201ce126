"""Planned changes to a running cluster, under a continuously writing client."""

import json
import re

import pytest

from tests.cluster.clients import ConfigMapWriter, NodePortClient
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config

pytestmark = pytest.mark.e2e


def test_scaling_and_rolling_replacement_of_control_plane_nodes(tmp_path):
    with LiveCluster(tmp_path, build_local_config(1, general=1)) as live:
        live.up_and_verify()
        worker_uids = live.get_node_uids("general")
        with ConfigMapWriter(live.kubeconfig) as writer:
            for count in (3, 5, 3):
                live.cluster["controlPlane"]["count"] = count
                live.up_and_verify()
                assert live.get_voting_members() == sorted(live.get_nodes("cp"))
                assert len(live.get_nodes("cp")) == count
            old_names = set(live.get_nodes("cp"))
            live.cluster["controlPlane"]["generation"] = 1
            assert "Drain and remove t-cp-1" in live.pulumi("preview").stdout
            live.up_and_verify()
        assert live.get_voting_members() == sorted(live.get_nodes("cp"))
        assert not old_names & set(live.get_voting_members())
        assert not any(live.get_machine(name).exists() for name in old_names)
        assert live.get_node_uids("general") == worker_uids
        assert writer.failures == []
        writer.assert_no_writes_lost()


def test_pools_change_one_at_a_time(tmp_path):
    with LiveCluster(tmp_path, build_local_config(1, a=1, b=1, c=3)) as live:
        pools = live.cluster["pools"]
        pools["a"] |= {"labels": {"x": "1", "y": "1"}, "taints": ["old=1:PreferNoSchedule"]}
        live.up_and_verify()
        live.deploy_web()
        original_uids = live.get_node_uids()
        (a,), (b,), (_, c2, c3) = (sorted(live.get_nodes(pool)) for pool in "abc")
        with ConfigMapWriter(live.kubeconfig) as writer:
            del pools["b"]
            pools["c"] |= {"count": 2, "retire": [c2]}
            live.up_and_verify()
            assert live.get_node_uids() == {
                n: original_uids[n] for n in original_uids if n not in (b, c2)
            }

            pid_command = ("pidof", "kubelet")
            kubelet_pid = live.get_machine(a).run(*pid_command)
            live.kubectl("label", "node", a, "external=1")
            live.kubectl("taint", "node", a, "external=1:PreferNoSchedule")
            pools["a"] |= {"labels": {"x": "2", "node-role.kubernetes.io/z": ""}, "taints": []}
            live.up_and_verify()
            node = live.get_nodes()[a]
            labels = node["metadata"]["labels"]
            assert {
                "x": "2",
                "node-role.kubernetes.io/z": "",
                "external": "1",
            }.items() <= labels.items()
            assert "y" not in labels
            assert [taint["key"] for taint in node["spec"]["taints"]] == ["external"]
            assert live.get_machine(a).run(*pid_command) == kubelet_pid

            live.get_machine(c3).destroy()
            live.up_and_verify("--refresh")
            assert live.get_node_uids()[c3] != original_uids[c3]

            pools["c"]["generation"] = 1
            pools["a"] |= {"count": 2, "kubelet": {"maxPods": 40}}
            live.up_and_verify()
            assert not original_uids.keys() & live.get_nodes("c").keys()
            pod_capacities = [n["status"]["capacity"]["pods"] for n in live.get_nodes("a").values()]
            assert pod_capacities == ["40"] * 2
            live.kubectl("rollout", "status", "deployment/web", "--timeout=60s")
        assert writer.failures == []
        writer.assert_no_writes_lost()


def test_settings_update_in_place_and_invalid_ones_are_rejected_or_rolled_back(tmp_path):
    with LiveCluster(tmp_path, build_local_config(3, general=1)) as live:
        live.up_and_verify()
        kubernetes = live.cluster["kubernetes"]
        machines = list(map(live.get_machine, sorted(live.get_nodes())))
        with ConfigMapWriter(live.kubeconfig) as writer:
            kubernetes["serviceCidr"] = "10.97.0.0/16"
            assert "kubernetes.serviceCidr: cannot change" in live.run_expecting_failure("preview")
            del kubernetes["serviceCidr"]
            kubernetes["version"] = "1.33.4"
            assert "cannot be downgraded" in live.run_expecting_failure("preview")
            kubernetes["version"] = "1.34.3"

            kubernetes["apiServerArgs"] = {"no-such-flag": "1"}
            output = live.up_expecting_failure()
            assert "unknown flag: --no-such-flag" in output
            assert "rolled back" in output
            assert len(live.get_voting_members()) == 3

            kubernetes |= {
                "apiServerArgs": {"event-ttl": "2h"},
                "apiNames": ["api.example.com"],
                "oidc": {"issuerUrl": "https://127.0.0.1:1", "clientId": "kubernetes"},
                "mirrors": {"images": {"docker.io": "https://mirror.invalid"}},
            }
            assert {kind for _, kind, _ in live.preview_changes()} <= {
                f"kubewright:index:{kind}"
                for kind in ("Installation", "ControlPlane", "WorkerPool", "Readiness")
            }
            live.up_and_verify()
        for machine in machines:
            assert "mirror.invalid" in machine.run(
                "cat", "/etc/containerd/certs.d/docker.io/hosts.toml"
            )
        for machine in machines[:3]:
            flags = machine.run("pgrep", "-a", "kube-apiserver").split()
            assert {"--event-ttl=2h", "--oidc-client-id=kubernetes"} <= set(flags)
        live.kubectl("--tls-server-name=api.example.com", "get", "--raw=/readyz")
        assert writer.failures == []
        writer.assert_no_writes_lost()


def test_upgrade_stops_at_a_pod_disruption_budget_and_resumes(tmp_path):
    def get_kubelet_versions(pool):
        return {
            n["status"]["nodeInfo"]["kubeletVersion"][:7] for n in live.get_nodes(pool).values()
        }

    def allow_disruptions(count):
        patch = json.dumps({"spec": {"maxUnavailable": count}})
        live.kubectl("patch", "pdb", "web", "--type=merge", "-p", patch)

    with LiveCluster(tmp_path, build_local_config(3, "1.33.4", general=2)) as live:
        live.up_and_verify()
        live.deploy_web()
        original_uids = live.get_node_uids()
        addresses = [node["address"] for node in live.get_outputs()["nodes"].values()]
        with (
            ConfigMapWriter(live.kubeconfig) as writer,
            NodePortClient(addresses) as node_port_client,
        ):
            allow_disruptions(0)
            live.cluster["kubernetes"]["version"] = "1.34.3"
            live.cluster["pools"]["general"]["drainTimeout"] = "10s"
            output = live.up_expecting_failure()
            assert "did not drain within 10 s" in output
            assert re.search(r"pod default/web-\S+: The disruption budget web ", output)
            assert (get_kubelet_versions("cp"), get_kubelet_versions("general")) == (
                {"v1.34.3"},
                {"v1.33.4"},
            )
            assert not any(node["spec"].get("unschedulable") for node in live.get_nodes().values())

            allow_disruptions(1)
            del live.cluster["pools"]["general"]["drainTimeout"]
            live.up_and_verify()
        assert get_kubelet_versions(None) == {"v1.34.3"}
        images = live.kubectl("get", "pods", "-A", "-o", "jsonpath={..spec.containers[*].image}")
        assert "v1.33" not in images
        assert live.get_node_uids() == original_uids
        assert "before-change-" in live.kubewright("backup", "--list")
        assert (writer.failures, node_port_client.failures) == ([], [])
        writer.assert_no_writes_lost()
