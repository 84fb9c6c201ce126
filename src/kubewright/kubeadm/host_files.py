"""The systemd units, firewall rules and configuration files of a node, by absolute path."""

from urllib.parse import urlsplit

from kubewright.config.kubernetes import Mirrors
from kubewright.kubeadm import kubelet, metrics_firewall
from kubewright.kubeadm.settings import NodeSettings

METADATA_SERVICE_CIDR = "169.254.169.254/32"
NODE_SCRIPT = "/var/lib/kubewright/current/node.sh"
LOCK_FILE = "/run/kubewright.lock"
STEP_TIMEOUT_SECONDS = 3600
# Sorts after the files of cloud images, some of which disable IP forwarding.
_SYSCTL_FILE = "/etc/sysctl.d/99-zz-kubewright.conf"
_LOAD_FIREWALL_SCRIPT = "/etc/kubewright/load-firewall.sh"

_KUBELET_UNIT = """\
[Unit]
Description=Kubernetes node agent
Wants=network-online.target containerd.service
After=network-online.target containerd.service nftables.service
StartLimitIntervalSec=0

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=/etc/kubewright/kubelet.env
ExecCondition=/usr/bin/test -f /var/lib/kubelet/config.yaml
ExecStartPre=/bin/bash /etc/kubewright/boot.sh
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml \\
  --config-dir=/etc/kubewright/kubelet.d --kubeconfig=/etc/kubernetes/kubelet.conf \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
  $KUBELET_KUBEADM_ARGS $KUBEWRIGHT_ARGS
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
"""

# The kubelet starts only if this succeeds, so no pod ever runs without the firewall.
_BOOT = f"""\
set -eu
shopt -s nullglob
grep -qw overlay /proc/filesystems || modprobe overlay
[ -d /proc/sys/net/bridge ] || modprobe br_netfilter
sysctl -qp {_SYSCTL_FILE}
bash {_LOAD_FIREWALL_SCRIPT}
for hook in /etc/kubewright/boot.d/*.sh; do bash "$hook"; done
"""

_LOAD_FIREWALL = """\
set -eu
for rules in /etc/kubewright/firewall.d/*.nft; do nft -f "$rules"; done
"""

# The distribution's nftables.service flushes every table when it starts, reloads or stops.
_NFTABLES_DROP_IN = f"""\
[Service]
ExecStartPost=-/bin/bash {_LOAD_FIREWALL_SCRIPT}
ExecReload=-/bin/bash {_LOAD_FIREWALL_SCRIPT}
ExecStopPost=-/bin/bash {_LOAD_FIREWALL_SCRIPT}
"""


def _render_firewall_rules(node: NodeSettings) -> str:
    blocked = ", ".join([METADATA_SERVICE_CIDR, *node.blocked_from_pods])
    return f"""\
table inet kubewright
delete table inet kubewright
table inet kubewright {{
  set blocked {{ type ipv4_addr; flags interval; auto-merge; elements = {{ {blocked} }} }}
  chain forward {{
    type filter hook forward priority -10
    # Some clouds serve DNS from the metadata address.
    ip daddr {METADATA_SERVICE_CIDR} meta l4proto {{ tcp, udp }} th dport 53 accept
    ct direction original ip daddr @blocked reject
    jump services
  }}
  chain output {{ type filter hook output priority 10; jump services; }}
  # A connection opened before kube-proxy has rules would hang for half a minute.
  chain services {{ ip daddr {node.service_cidr} meta l4proto tcp reject with tcp reset; }}
}}
"""


def render_common_files(node: NodeSettings) -> dict[str, str]:
    return {
        "/etc/systemd/system/kubelet.service": _KUBELET_UNIT,
        "/etc/systemd/system/nftables.service.d/kubewright.conf": _NFTABLES_DROP_IN,
        "/etc/kubewright/boot.sh": _BOOT,
        _LOAD_FIREWALL_SCRIPT: _LOAD_FIREWALL,
        _SYSCTL_FILE: "net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\n",
        "/etc/kubewright/firewall.d/10-pods.nft": _render_firewall_rules(node),
        **metrics_firewall.render_host_files(node.metrics_sources),
        **kubelet.render_host_files(node.kubelet),
        **node.files,
    }


def render_registry_hosts(mirrors: Mirrors) -> dict[str, str]:
    """By registry, containerd's hosts.toml. A URL with the path segment v2 is the API's root."""
    return {
        registry: f'[host."{url.rstrip("/")}"]\ncapabilities = ["pull", "resolve"]\n'
        + ("override_path = true\n" if "v2" in urlsplit(url).path.split("/") else "")
        for registry, url in mirrors.images.items()
    }


def render_timer_units(step: str, interval_seconds: float) -> dict[str, str]:
    """systemd units that run `step` every `interval_seconds`, and within 5 minutes of a boot."""
    unit = f"/etc/systemd/system/kubewright-{step}"
    return {
        f"{unit}.service": (
            f"[Service]\nType=oneshot\nExecStart=flock -o {LOCK_FILE} bash {NODE_SCRIPT} {step}\n"
            f"TimeoutStartSec={STEP_TIMEOUT_SECONDS}\n"
        ),
        f"{unit}.timer": (
            f"[Timer]\nOnActiveSec={min(interval_seconds, 300):.0f}\n"
            f"OnUnitActiveSec={interval_seconds:.0f}\n"
            "AccuracySec=1\n\n[Install]\nWantedBy=timers.target\n"
        ),
    }
