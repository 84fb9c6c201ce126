"""The API load balancer, in front of servers that are unready, slow or unreachable."""

import contextlib
import http.client
import ssl
import time

import pytest

from kubewright.local_runtime import load_balancer
from tests.harness.waiting import wait_until
from tests.local.http_servers import boot_http_servers
from tests.local.support import create_temporary_network

pytestmark = pytest.mark.cluster

HOSTNAMES = {b"one", b"two"}


@pytest.fixture(scope="module")
def network():
    with create_temporary_network() as network:
        yield network


@pytest.fixture(scope="module")
def machines(network):
    machines = boot_http_servers(network)
    load_balancer.start(network)
    return machines


@pytest.fixture
def connections(network, machines):
    """One idle connection to each machine, through the load balancer."""
    wait_for_hostnames(network, HOSTNAMES)
    with open_connection(network) as first, open_connection(network) as second:
        yield first, second


@contextlib.contextmanager
def open_connection(network):
    connection = http.client.HTTPSConnection(
        str(network.gateway_address), 6443, timeout=30, context=ssl._create_unverified_context()
    )
    with contextlib.closing(connection):
        connection.connect()
        yield connection


@contextlib.contextmanager
def run_with_undo(machines, command, undo_command):
    with contextlib.ExitStack() as cleanup:
        for machine in machines:
            machine.run(*command.split())
            cleanup.callback(machine.run, *undo_command.split())
        yield


def get_hostname(connection):
    connection.request("GET", "/")
    return connection.getresponse().read()


def wait_for_hostnames(network, expected):
    def request_hostname():
        """A closed connection is transient. A timeout, from a frozen one, fails the test."""
        with (
            contextlib.suppress(ConnectionError, ssl.SSLError),
            open_connection(network) as connection,
        ):
            return get_hostname(connection)

    def assert_hostnames():
        assert {request_hostname() for _ in range(4)} == expected
        return True

    wait_until(assert_hostnames, 60)


def test_an_unready_server_gets_no_new_connection_and_keeps_its_open_ones(
    network, machines, connections
):
    with run_with_undo(machines[:1], "touch /run/unready", "rm /run/unready"):
        wait_for_hostnames(network, {b"two"})
        assert set(map(get_hostname, connections)) == HOSTNAMES
    wait_for_hostnames(network, HOSTNAMES)


def test_a_server_with_slow_tls_handshakes_stays_in_rotation(network, machines, connections):
    with run_with_undo(machines, "touch /run/slow", "rm /run/slow"):
        time.sleep(3.5)  # three health checks
        with open_connection(network) as connection:
            assert get_hostname(connection) in HOSTNAMES


def test_an_upload_survives_a_server_that_stops_reading(connections):
    connection, _ = connections
    connection.request("POST", "/7", bytes(64 * 2**20))  # more than all buffers hold
    assert connection.getresponse().read() in HOSTNAMES


def test_idle_and_active_connections_to_an_unreachable_server_are_closed(machines, connections):
    idle, active = connections
    with run_with_undo(machines, "ip link set eth0 down", "ip link set eth0 up"):
        with pytest.raises(ConnectionError):
            get_hostname(active)
        assert idle.sock.recv(1) == b""


def test_a_stopped_load_balancer_refuses_connections_until_it_is_started(network, machines):
    load_balancer.stop(network)
    with pytest.raises(ConnectionRefusedError), open_connection(network):
        pass
    load_balancer.start(network)
    wait_for_hostnames(network, HOSTNAMES)
