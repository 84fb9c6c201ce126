"""Outbound connectivity for a network, through NAT in user space.

slirp4netns turns the gateway's packets into ordinary connections from the host. The host
therefore needs no forwarding and no firewall rule, and its own rules and VPNs apply.
"""

import threading
from pathlib import Path

from kubewright.core.cache import ProgressCallback, print_to_stderr
from kubewright.local_runtime import image
from kubewright.local_runtime.addresses import EGRESS_CIDR
from kubewright.local_runtime.container import ContainerSpec
from kubewright.local_runtime.network import Network

RESOLV_CONF = Path("/etc/resolv.conf")
_TABLE = "ip egress"
_RULES = """\
table ip egress {{
  chain names {{
    type nat hook prerouting priority dstnat
    ip daddr {gateway} meta l4proto {{ tcp, udp }} th dport 53 dnat to {resolver}
  }}
  chain outbound {{
    type nat hook postrouting priority srcnat
    oifname "uplink" masquerade
  }}
}}
"""


def start(network: Network, progress: ProgressCallback = print_to_stderr) -> None:
    if is_running(network):
        return
    container, gateway = network.get_infrastructure_container("egress"), network.require_gateway()
    # slirp4netns forwards DNS queries for the third address of its CIDR to the host's resolver.
    rules = _RULES.format(gateway=network.gateway_address, resolver=EGRESS_CIDR[3])
    network.replace_nft_table(_TABLE, rules)
    options = ["--configure", "--disable-host-loopback", f"--cidr={EGRESS_CIDR}"]
    container.start(
        ContainerSpec(
            ["slirp4netns", *options, "--netns-type=path", "/gateway", "uplink"],
            [image.ensure_image(progress).infrastructure_root],
            binds={"/gateway": gateway.network_namespace, "/dev/net/tun": Path("/dev/net/tun")},
            read_only_binds={"/etc/resolv.conf": RESOLV_CONF},
            capabilities=["NET_ADMIN", "SYS_ADMIN"],
            network_namespace=Path(f"/proc/{threading.get_native_id()}/ns/net"),
            label=gateway.started_at,
        )
    )
    container.wait_until_ready(lambda: bool(network.run_command("ip", "route", "show", "default")))


def is_running(network: Network) -> bool:
    return network.is_connected(network.get_infrastructure_container("egress"))


def stop(network: Network) -> None:
    """The kernel removes the uplink interface and its route when slirp4netns exits."""
    network.get_infrastructure_container("egress").remove()
    network.replace_nft_table(_TABLE, "")
