"""Real packets between two machines, their gateway, the host and an external server."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from kubewright.core.errors import OperationError
from kubewright.local_runtime import egress, firewall
from kubewright.local_runtime.network import run_ip_commands
from tests.local.http_servers import boot_http_servers
from tests.local.support import can_connect, create_temporary_network

pytestmark = pytest.mark.cluster

EXTERNAL_ADDRESS = "198.51.100.2"
# A DNS server that resolves every name to its own address, and a listening TCP port.
EXTERNAL_SERVER_SCRIPT = f"""
import socket
web = socket.create_server(("", 80))
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.bind(("", 53))
print(flush=True)
record = bytes.fromhex("c00c 0001 0001 00000001 0004") + socket.inet_aton("{EXTERNAL_ADDRESS}")
while True:
    query, client = dns.recvfrom(512)
    dns.sendto(query[:2] + bytes.fromhex("8180 0001 0001 0000 0000") + query[12:] + record, client)
"""


@pytest.fixture(scope="module")
def network():
    with create_temporary_network() as network:
        firewall.apply_rules(network, ["22", "6443", "30000-32767"], ["30000-32767"])
        yield network


@pytest.fixture(scope="module")
def machines(network):
    return boot_http_servers(network)


@pytest.fixture
def external_server(tmp_path, monkeypatch):
    """A server in its own network namespace, to which only the host has a route."""
    command = ["unshare", "--net", sys.executable, "-c", EXTERNAL_SERVER_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            run_ip_commands(
                f"link add outside type veth peer name eth0 netns {server.pid}",
                "address add 198.51.100.1/24 dev outside",
                "link set outside up",
            )
            run_ip_commands(
                f"address add {EXTERNAL_ADDRESS}/24 dev eth0",
                "link set eth0 up",
                namespace=Path(f"/proc/{server.pid}/ns/net"),
            )
            (tmp_path / "resolv.conf").write_text(f"nameserver {EXTERNAL_ADDRESS}\n")
            monkeypatch.setattr(egress, "RESOLV_CONF", tmp_path / "resolv.conf")
            yield
            run_ip_commands("link delete outside")
        finally:
            server.kill()


@pytest.fixture
def running_egress(network, external_server):
    egress.start(network)
    yield
    egress.stop(network)


def can_connect_from_host(network, address, port):
    try:
        socket.create_connection((str(address), port), 1, (str(network.host_address), 0)).close()
    except OSError:
        return False
    return True


def test_the_host_reaches_only_ssh_the_api_and_node_ports(network, machines):
    first, second = machines
    reached = {
        port
        for port in (22, 2379, 6443, 30080)
        if can_connect_from_host(network, first.address, port)
    }
    assert reached == {22, 6443, 30080}
    assert can_connect(second, first.address, 2379)


def test_machines_reach_a_server_on_the_host(network, machines):
    with socket.create_server((str(network.host_address), 0)) as server:
        assert can_connect(machines[0], *server.getsockname())


def test_the_host_does_not_route_packets_from_machines(network, machines, external_server):
    with socket.create_server(("198.51.100.1", 0)) as server:
        route = ("198.51.100.0/24", "via", str(network.host_address))
        machines[0].run("ip", "route", "add", *route)
        reached = can_connect(machines[0], *server.getsockname())
        machines[0].run("ip", "route", "delete", *route)
    assert not reached


def test_the_gateway_routes_the_pod_subnet_of_each_machine(network, machines):
    first, second = machines
    pod_address = network.acquire_lease(second.name).pod_subnet[5]
    assert str(pod_address) == "10.244.1.5"
    second.run("ip", "address", "add", f"{pod_address}/32", "dev", "lo")
    assert can_connect(first, pod_address, 2379)
    assert f"via {network.gateway_address} " in first.run("ip", "route", "get", str(pod_address))


def test_egress_can_be_enabled_and_disabled(network, machines, external_server):
    machine = machines[0]
    assert not can_connect(machine, EXTERNAL_ADDRESS, 80)
    egress.start(network)
    assert machine.run("getent", "ahostsv4", "registry.test").startswith(EXTERNAL_ADDRESS)
    assert can_connect(machine, EXTERNAL_ADDRESS, 80)
    egress.stop(network)
    assert not can_connect(machine, EXTERNAL_ADDRESS, 80)


def test_egress_reaches_neither_host_loopback_nor_another_cluster(machines, running_egress):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert not can_connect(machines[0], egress.EGRESS_CIDR[2], server.getsockname()[1])
    with (
        create_temporary_network() as other,
        socket.create_server((str(other.host_address), 0)) as server,
    ):
        assert not can_connect(machines[0], *server.getsockname())


def test_link_local_addresses_have_no_route_even_with_egress(network, running_egress):
    """Queries the routing table and sends no packet."""
    assert "uplink" in network.run_command("ip", "route", "get", EXTERNAL_ADDRESS)
    with pytest.raises(OperationError, match="No route to host"):
        network.run_command("ip", "route", "get", "169.254.0.1")
