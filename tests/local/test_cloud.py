"""The local cloud under the real Pulumi engine, with no Kubernetes on its machines."""

import secrets
import shutil
import socket

import pytest

from kubewright.local_runtime import firewall, load_balancer
from kubewright.local_runtime.machine import list_machines
from kubewright.local_runtime.network import Network
from tests.harness.stack import Stack
from tests.local.orphans import list_host_resources, reboot_host
from tests.local.support import wait_until_booted

pytestmark = pytest.mark.cluster

PROGRAM = """
import os
import pulumi
from kubewright.components.cloud import ClusterIdentity
from kubewright.components.clouds.local import CLOUD
from kubewright.config.cluster import ClusterConfig
from kubewright.config.machines import build_machine_specs

config = ClusterConfig.model_validate(pulumi.Config("kubewright").require_object("cluster"))
user_data = pulumi.Output.secret("#cloud-config\\nusers: []\\n")
identity = ClusterIdentity(os.environ["CLUSTER_UID"], "", lambda name: user_data)
cloud = CLOUD("test", config, identity, None, pulumi.ComponentResource("test:index:Root", "test"))
[machine] = cloud.declare_machines("cp", build_machine_specs(config, "cp"))
pulumi.export("endpoint", cloud.declare_endpoint([machine]).host)
for name in ("id", "address", "boot_id"):
    pulumi.export(name, getattr(machine, name))
"""


@pytest.fixture
def network():
    network = Network(secrets.token_hex(6))
    yield network
    network.destroy()


@pytest.fixture
def stack(tmp_path, network):
    cluster = {
        "name": "test",
        "kubernetes": {"version": "1.34.3"},
        "cloud": {"kind": "local"},
        "controlPlane": {"count": 1},
    }
    return Stack(tmp_path, cluster, PROGRAM, {"CLUSTER_UID": network.uid})


def test_up_restores_everything_after_a_host_reboot_and_destroy_leaves_nothing(stack, network):
    stack.up()
    before, rules = stack.get_outputs(), firewall.read_rules(network)
    [machine] = list_machines(network)
    machine.run("touch", "/root/kept")
    kinds = {item.split()[0] for item in list_host_resources(network.uid)}
    assert kinds == {"process", "namespace", "cgroup", "interface", "file"}
    assert stack.preview_changes() == []

    reboot_host(network.uid)
    stack.up()

    after = stack.get_outputs()
    assert after.pop("boot_id") != before.pop("boot_id")
    assert after == before
    assert firewall.read_rules(network) == rules
    assert load_balancer.is_running(network)
    wait_until_booted(machine)
    machine.run("test", "-e", "/root/kept")
    with socket.create_connection(
        (after["address"], 22), 30, (str(network.host_address), 0)
    ) as ssh:
        assert ssh.recv(4) == b"SSH-"

    stack.destroy()
    assert list_host_resources(network.uid) == []


@pytest.mark.e2e
def test_manually_deleted_machine_is_recreated_after_a_refresh(stack, network):
    stack.up()
    [machine] = list_machines(network)
    original_id = machine.instance_id
    machine.stop()
    shutil.rmtree(machine.directory)

    assert "pulumi refresh" in stack.up_expecting_failure()
    stack.up("--refresh")

    assert machine.is_running()
    assert machine.instance_id != original_id
