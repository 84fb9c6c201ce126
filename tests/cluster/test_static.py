"""A cluster on static hosts."""

import pytest

from kubewright.lifecycle.nodes import is_ready
from kubewright.local_runtime import load_balancer
from tests.cluster import hosts
from tests.cluster.clients import ConfigMapWriter
from tests.cluster.live import LiveCluster
from tests.configs import HOST_KEY
from tests.harness.waiting import wait_until
from tests.local.support import create_temporary_network

pytestmark = pytest.mark.e2e


def redirect_endpoint_to_self(machine, endpoint):
    """As behind a passthrough load balancer, `machine` itself serves its requests to `endpoint`."""
    rule = f"ip daddr {endpoint} tcp dport 6443 redirect"
    machine.run(
        "nft", f"table ip loop {{ chain out {{ type nat hook output priority -150; {rule}; }}; }}"
    )


def test_static_hosts_behind_a_jump_host_and_an_endpoint_that_loops_back(tmp_path):
    with create_temporary_network() as network:
        load_balancer.start(network)
        endpoint = str(network.gateway_address)
        jump_host = hosts.boot_host(network, "jump", bare=True)
        control_plane_machines = [
            hosts.boot_host(network, f"cp{n}", control_plane=True, pod_network=True) for n in "123"
        ]
        retained_worker, removed_worker = (
            hosts.boot_host(network, name, pod_network=True) for name in ("w1", "w2")
        )
        jump_host_only_rule = (
            f"type filter hook input priority 0; tcp dport 22 ip saddr != {jump_host.address} drop"
        )
        for machine in (*control_plane_machines, retained_worker, removed_worker):
            machine.run(
                "nft",
                f"table ip ssh {{ chain i {{ {jump_host_only_rule}; }}; }}",
            )
        for machine in control_plane_machines:
            redirect_endpoint_to_self(machine, endpoint)
        config = {
            "name": "t",
            "protect": False,
            "kubernetes": {
                "version": "1.34.3",
                "cni": "none",
                "imageTags": {"etcd": "3.5.16-0", "coredns": "v1.8.4"},
                "kubeProxy": {"tuneKernel": False},
            },
            "cloud": {"kind": "static", "endpoint": endpoint, "failoverTime": "3s"},
            "access": {"jumpHost": hosts.build_host_entry(jump_host), "sshKeys": {"a": HOST_KEY}},
            "node": {"files": {"/etc/issue": {"content": "managed"}}},
            "controlPlane": {"hosts": {"cp1": hosts.build_host_entry(control_plane_machines[0])}},
            "pools": {
                "own": {
                    "hosts": {
                        "w1": hosts.build_host_entry(retained_worker),
                        "renamed": hosts.build_host_entry(removed_worker),
                    }
                }
            },
        }
        with LiveCluster(tmp_path, config) as live:
            assert "kubewright:sshPrivateKey" in live.run_expecting_failure("preview")
            live.set_secret("kubewright:sshPrivateKey", hosts.PRIVATE_KEY)

            removed_worker.run(
                "install", "-D", "/dev/stdin", "/etc/kubernetes/kubelet.conf", stdin="existing"
            )
            wrong_host_key = hosts.build_host_entry(removed_worker)["hostKey"]
            config["pools"]["own"]["hosts"]["w1"]["hostKey"] = wrong_host_key
            output = live.up_expecting_failure()
            assert "renamed already holds another cluster" in output
            assert "another host key than the pinned one" in output
            assert removed_worker.run("cat", "/etc/kubernetes/kubelet.conf") == "existing"
            removed_worker.run("rm", "/etc/kubernetes/kubelet.conf")
            config["pools"]["own"]["hosts"]["w1"] = hosts.build_host_entry(retained_worker)

            read_files = ("cat", "/etc/issue", "/home/kubewright/.ssh/authorized_keys")
            original_files = removed_worker.run(*read_files)
            live.up()
            assert removed_worker.run(*read_files).startswith("managed")
            assert HOST_KEY in removed_worker.run(*read_files)
            wait_until(lambda: all(map(is_ready, live.get_nodes().values())))
            with ConfigMapWriter(live.kubeconfig) as writer:
                config["controlPlane"]["hosts"] = {
                    m.name: hosts.build_host_entry(m) for m in control_plane_machines
                }
                del config["pools"]["own"]["hosts"]["renamed"]
                live.up_and_verify()
            assert live.get_voting_members() == ["cp1", "cp2", "cp3"]
            assert live.kubewright("ssh", "w1", "--", "hostname") == "w1\n"
            assert "kubernetes" not in removed_worker.run("ls", "/etc").split()
            assert removed_worker.run(*read_files) == original_files
            assert "kube" not in removed_worker.run("ps", "-eo", "comm")
            assert writer.failures == []
            writer.assert_no_writes_lost()

            control_plane_machines[1].stop()
            control_plane_machines[1].start()
            redirect_endpoint_to_self(control_plane_machines[1], endpoint)
            wait_until(lambda: len(live.get_voting_members()) == 3)

            live.destroy()
            for machine in (*control_plane_machines, retained_worker):
                key_files = machine.run(
                    "sh",
                    "-c",
                    "grep -rls 'PRIVATE KEY' /etc/kube* /var/lib/kube* /var/lib/etcd* || true",
                )
                assert key_files == ""
