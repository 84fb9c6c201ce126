"""The shared proxy and the agent, run by the real HAProxy on loopback."""

import contextlib
import socket
import ssl
import subprocess
import threading

import pytest

from kubewright.kubeadm.settings import Endpoint
from kubewright.local_runtime import image
from kubewright.provider.hosted import tunnel
from tests.harness.waiting import wait_until
from tests.hosted.dns import DnsFixture

pytestmark = pytest.mark.cluster

PROXY, AGENT = Endpoint(host="127.0.1.1", port=6443), Endpoint(host="127.0.1.2", port=6443)
TENANTS = {"a": "127.0.2.1", "b": "127.0.2.2"}
MANAGEMENT_NODES = ["127.0.3.1", "127.0.3.2", "127.0.3.3"]


@contextlib.contextmanager
def run_haproxy(config, endpoint):
    """Changes only the bind address, since the network namespace is shared, and the nameserver."""
    config = config.replace("bind :6443", f"bind {PROXY.host_port}")
    config = config.replace("parse-resolv-conf", "nameserver test 127.0.0.1:53")
    root = image.ensure_image().infrastructure_root
    loader, libraries = next(root.glob("lib64/ld-*")), next(root.glob("usr/lib/*-linux-gnu"))
    command = [loader, "--library-path", libraries, root / "usr/local/bin/haproxy"]
    with subprocess.Popen([*command, "-db", "-f", "/dev/stdin"], stdin=subprocess.PIPE) as process:
        try:
            process.stdin.write(config.encode())
            process.stdin.close()
            wait_until(lambda: process.poll() is not None or is_open(endpoint), 30)
            assert process.poll() is None
            yield
        finally:
            process.kill()


def is_open(endpoint):
    with socket.socket() as probe:
        return probe.connect_ex((endpoint.host, endpoint.port)) == 0


def serve_echo(server, label):
    """Reply with `label` followed by the received bytes."""
    with contextlib.suppress(OSError):
        while True:
            # HAProxy may reset the connection of a port probe, which must not stop the server.
            with server.accept()[0] as client, contextlib.suppress(ConnectionError):
                client.sendall(label + client.recv(65536))


@contextlib.contextmanager
def run_echo_server(address, label):
    with socket.create_server(address) as server:
        threading.Thread(target=serve_echo, args=(server, label.encode()), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def drop_connections(address):
    """With its accept queue full, a listener ignores SYN packets, as a powered-off node does."""
    with socket.create_server(address, backlog=0), socket.create_connection(address):
        yield


@pytest.fixture(scope="module", autouse=True)
def proxy(isolated_session, tmp_path_factory):
    names = {f"tunnel.hosted-{name}.svc.management.test": ip for name, ip in TENANTS.items()}
    names |= {"nodes.test": MANAGEMENT_NODES, "proxies.test": [MANAGEMENT_NODES[0], PROXY.host]}
    with contextlib.ExitStack() as stack:
        for name, ip in TENANTS.items():
            for port in (6443, 8132):
                stack.enter_context(run_echo_server((ip, port), f"{name}:{port}"))
        stack.enter_context(DnsFixture(tmp_path_factory.mktemp("proxy") / "dns", names).serve_dns())
        stack.enter_context(run_haproxy(tunnel.render_proxy_config("management.test"), PROXY))
        yield


def get_backend_label(endpoint, server_name):
    """The label of the backend that receives a TLS ClientHello, which must arrive unmodified."""
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=server_name).do_handshake()
    client_hello = outgoing.read()
    with socket.create_connection((endpoint.host, endpoint.port), 30) as connection:
        connection.sendall(client_hello)
        try:
            return connection.makefile("rb").read().removesuffix(client_hello).decode()
        except ConnectionResetError:
            return ""


@pytest.mark.parametrize(
    ("server_name", "expected"),
    [
        ("a.eu1.example.com", "a:6443"),
        ("B.eu1.example.com", "b:6443"),
        ("konnectivity-server.a.eu1.example.com", "a:8132"),
        ("nobody.eu1.example.com", ""),
        (None, ""),
    ],
)
def test_proxy_routes_by_sni(server_name, expected):
    assert get_backend_label(PROXY, server_name) == expected


@pytest.mark.parametrize(("tenant", "expected"), [("b", "b:6443"), ("nobody", "")])
def test_agent_routes_to_its_tenant_regardless_of_sni(tenant, expected):
    with run_haproxy(tunnel.render_agent_config(tenant, AGENT, PROXY), AGENT):
        assert get_backend_label(AGENT, None) == expected
        assert get_backend_label(AGENT, "a.eu1.example.com") == expected


def test_tunneling_agent_skips_a_proxy_address_that_is_down():
    config = tunnel.render_agent_config("b", AGENT, Endpoint(host="proxies.test", port=6443))
    with run_haproxy(config, AGENT):
        wait_until(lambda: get_backend_label(AGENT, None))
        assert [get_backend_label(AGENT, None) for _ in range(4)] == ["b:6443"] * 4


def test_node_port_agent_fails_no_connection_when_a_management_node_is_lost():
    def get_backend_labels():
        return {get_backend_label(AGENT, None) for _ in MANAGEMENT_NODES}

    lost_node, *other_nodes = MANAGEMENT_NODES
    config = tunnel.render_node_port_agent_config(AGENT, Endpoint(host="nodes.test", port=30443))
    with run_haproxy(config, AGENT), contextlib.ExitStack() as servers:
        for ip in other_nodes:
            servers.enter_context(run_echo_server((ip, 30443), ip))
        with run_echo_server((lost_node, 30443), lost_node):
            wait_until(lambda: get_backend_labels() == set(MANAGEMENT_NODES))
        with drop_connections((lost_node, 30443)):
            assert get_backend_labels() == set(other_nodes)
        with run_echo_server((lost_node, 30443), lost_node):
            assert get_backend_labels() == set(MANAGEMENT_NODES)
