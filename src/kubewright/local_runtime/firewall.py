"""Filters traffic from the host into a network. Traffic between machines is not filtered."""

from collections.abc import Sequence

from kubewright.local_runtime.network import HOST_PORT, Network

_TABLE = "bridge firewall"
# Not every kernel has connection tracking on a bridge, so for TCP only the initial SYN is filtered.
_RULES = """\
table bridge firewall {{
  chain from_host {{
    type filter hook prerouting priority filter
    iifname != "{port}" accept
    ether type arp accept
    ip saddr != {host} drop
    ip protocol icmp accept
    ip protocol tcp tcp flags & (syn | ack) != syn accept
    ip protocol tcp tcp dport {{ {tcp} }} accept
    ip protocol udp udp dport {{ {udp} }} accept
    drop
  }}
}}
"""


def apply_rules(network: Network, tcp_ports: Sequence[str], udp_ports: Sequence[str]) -> None:
    """Allow only `tcp_ports` and `udp_ports`. Each is a number or a range, such as `80-89`."""
    rules = _RULES.format(
        port=HOST_PORT,
        host=network.host_address,
        tcp=", ".join(tcp_ports),
        udp=", ".join(udp_ports),
    )
    network.replace_nft_table(_TABLE, rules)


def read_rules(network: Network) -> str | None:
    """The active rules as `nft` prints them, or None if the table does not exist."""
    tables = network.run_command("nft", "list", "tables") if network.is_up() else ""
    if f"table {_TABLE}\n" not in tables:
        return None
    return network.run_command("nft", f"list table {_TABLE}")


def remove_rules(network: Network) -> None:
    if read_rules(network):
        network.replace_nft_table(_TABLE, "")
