"""HAProxy on a network's gateway address, in front of the control plane nodes that are ready."""

from kubewright.config.kubernetes import API_PORT
from kubewright.core.cache import ProgressCallback, print_to_stderr
from kubewright.local_runtime import addresses, image
from kubewright.local_runtime.container import ContainerSpec
from kubewright.local_runtime.files import write_tree
from kubewright.local_runtime.network import Network

_CONTAINER_ROLE = "balancer"

# A health check sends no secret, so it needs no CA. Clients verify the certificate themselves.
# A powered-off server stays in rotation for three checks, and each connection sent to it waits for
# `timeout connect` before it is redispatched. That must be well below any client's timeout. The
# kernel completes the TCP handshake, so a busy API server does not exceed it.
# A check's connect timeout also covers the TLS handshake, which a busy API server delays. The
# checks therefore have their own backend, with the longest timeout that `inter` allows.
# An unready server keeps its connections, so that an API server that shuts down completes its
# requests. Keepalives close those to an unreachable server. `on-marked-down shutdown-sessions`
# would close both, and in HAProxy 3.0.11 it can leave a client's connection open and unserved.
_CONFIG = """\
global
  maxconn 2000
  nbthread 1
defaults
  mode tcp
  timeout connect 200ms
  timeout check 5s
  timeout client 4h
  timeout server 4h
  retries 3
  option redispatch 1
listen api
  bind {address}:{port}
  option srvtcpka
  srvtcpka-idle 1s
  srvtcpka-intvl 1s
  srvtcpka-cnt 2
{tracking_servers}
backend checks
  timeout connect 1s
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 1s fastinter 500ms downinter 250ms fall 3 rise 1
{checked_servers}
"""
# No keepalive is sent while data is unacknowledged, so this closes such a connection after 3 s.
# Unlike `tcp-ut`, it keeps one whose server is only slow to read. It affects only the gateway.
_SYSCTLS = {"net.ipv4.tcp_retries2": "3"}


def start(network: Network, progress: ProgressCallback = print_to_stderr) -> None:
    if is_running(network):
        return
    container = network.get_infrastructure_container(_CONTAINER_ROLE)
    gateway, subnet = network.require_gateway(), network.subnet
    servers = {
        index: f"  server machine{index} {subnet[index]}:{API_PORT}"
        for index in addresses.CONTROL_PLANE_INDEXES
    }
    config = _CONFIG.format(
        address=network.gateway_address,
        port=API_PORT,
        tracking_servers="\n".join(
            f"{server} track checks/machine{index}" for index, server in servers.items()
        ),
        checked_servers="\n".join(servers.values()),
    )
    write_tree(container.disk, {"/haproxy.cfg": config})
    container.start(
        ContainerSpec(
            ["haproxy", "-db", "-f", "/haproxy.cfg"],
            [image.ensure_image(progress).infrastructure_root],
            network_namespace=gateway.network_namespace,
            sysctls=_SYSCTLS,
            label=gateway.started_at,
        )
    )
    container.wait_until_ready(
        lambda: bool(network.run_command("ss", "-Hlt", f"sport = {API_PORT}"))
    )


def is_running(network: Network) -> bool:
    return network.is_connected(network.get_infrastructure_container(_CONTAINER_ROLE))


def stop(network: Network) -> None:
    network.get_infrastructure_container(_CONTAINER_ROLE).remove()
