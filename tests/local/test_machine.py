import socket
import subprocess
import sys

import pytest

from kubewright.config.clouds.local import VERSIONS
from kubewright.local_runtime.machine import Machine
from tests.local.orphans import list_host_resources
from tests.local.support import (
    NO_USERS,
    boot_machine,
    can_connect,
    create_temporary_network,
    wait_until_booted,
)

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def network():
    with create_temporary_network() as network:
        yield network


@pytest.fixture(scope="module")
def node(network):
    return boot_machine(network, "node", NO_USERS + "runcmd: ['echo ran >>/root/marker']\n")


def run_console(*arguments):
    command = [sys.executable, "-m", "kubewright.local_runtime", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_a_node_boots_cleanly_and_runs_its_user_data(node):
    assert node.run("systemctl", "is-system-running", "--wait") == "running\n"
    assert node.run("cat", "/root/marker", "/etc/machine-id").split() == ["ran", node.instance_id]


def test_node_has_the_binaries_and_images_of_each_version(node):
    node.run("systemctl", "start", "containerd")
    images = node.run("ctr", "--namespace", "k8s.io", "images", "list", "--quiet").split()
    for version in VERSIONS:
        kubelet = node.run(f"/opt/kubewright/kubernetes-{version}/kubelet", "--version")
        assert kubelet == f"Kubernetes v{version}\n"
        assert f"registry.k8s.io/kube-apiserver:v{version}" in images


def test_host_sysctls_are_read_only_in_a_machine(node):
    def get_mount_options(path):
        return node.run("findmnt", "-no", "OPTIONS", "--target", path).splitlines()[-1].split(",")

    assert "ro" in get_mount_options("/proc/sys/vm/swappiness")
    assert "rw" in get_mount_options("/proc/sys/net/ipv4/ip_forward")


def test_repeated_create_keeps_the_disk_and_does_not_reboot(node):
    before = node.instance_id, node.address, node.get_start_time()
    node.create(NO_USERS)
    assert (node.instance_id, node.address, node.get_start_time()) == before


def test_bare_machine_can_attach_two_networks_after_boot(network):
    machine = boot_machine(network, "bare", bare=True, interface=None)
    list_programs_script = "for name in containerd runc kubeadm; do command -v $name; done; ls /opt"
    assert machine.run("sh", "-c", list_programs_script) == ""
    with create_temporary_network() as second_network:
        assert not second_network.subnet.overlaps(network.subnet)
        machine.attach_network(network, "eth0")
        machine.attach_network(second_network, "enp7s0")
        machine.stop()
        machine.start()
        for attached_network in (network, second_network):
            with socket.create_server((str(attached_network.host_address), 0)) as server:
                assert can_connect(machine, *server.getsockname())
        machine.destroy()


def test_destroyed_machine_leaves_nothing_and_its_replacement_has_a_new_id(network):
    machine = Machine(network, "recreated").create(NO_USERS, bare=True, pod_network=True)
    original_id, address = machine.instance_id, machine.address
    machine.destroy()
    assert not [item for item in list_host_resources(network.uid) if "recreated" in item]
    assert str(address) not in network.run_command("ip", "route")
    machine.create(NO_USERS, bare=True)
    assert machine.address == address
    assert machine.instance_id != original_id
    machine.destroy()


def test_the_console_runs_commands_and_powers_off(node):
    assert run_console("shell", node.address, "sh", "-c", "exit 7").returncode == 7
    run_console("power-off", node.address)
    assert f"node  {node.address}  off" in run_console("list").stdout
    node.start()
    wait_until_booted(node)
    assert node.run("cat", "/root/marker") == "ran\n"


def test_the_console_removes_only_a_network_that_exists():
    assert "no local network" in run_console("remove", "..").stderr
    with create_temporary_network() as network:
        run_console("remove", network.uid)
        assert list_host_resources(network.uid) == []
