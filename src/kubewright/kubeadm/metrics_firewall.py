"""The nftables rules that restrict the ports which `kubernetes.exposeMetrics` opens."""

from collections.abc import Sequence

from kubewright.config.kubernetes import METRICS_PORTS


def render_host_files(source_cidrs: Sequence[str]) -> dict[str, str]:
    """By absolute path. Empty if `source_cidrs` is.

    Removing the file leaves the table loaded until the next boot, which covers the time until
    kube-proxy is restarted.
    """
    if not source_cidrs:
        return {}
    rules = f"""\
table inet kubewright_metrics
delete table inet kubewright_metrics
table inet kubewright_metrics {{
  set sources {{
    type ipv4_addr; flags interval; auto-merge; elements = {{ {", ".join(source_cidrs)} }}
  }}
  chain input {{
    type filter hook input priority -10
    tcp dport != {{ {", ".join(map(str, METRICS_PORTS.values()))} }} accept
    iif lo accept
    ip saddr @sources accept
    ct direction reply accept
    meta l4proto tcp counter drop
  }}
}}
"""
    return {"/etc/kubewright/firewall.d/25-metrics.nft": rules}
