"""The kubelet's configuration, its defaults, and the host files that they require."""

import math
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from kubewright.config.digest import compute_digest
from kubewright.config.json_values import restore_integers
from kubewright.config.kubelet_values import parse_quantity
from kubewright.config.scalars import parse_duration
from kubewright.kubeadm import hardening, text

# A group's `kubelet` settings, by KubeletConfiguration field name.
type Settings = Mapping[str, Any]

_TYPE_META = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
# Small, because the autoscaler's template of an empty Hetzner pool has no reservations.
_DEFAULT_RESERVATIONS = {
    "kubeReserved": {"cpu": "50m", "memory": "256Mi"},
    "systemReserved": {"cpu": "50m", "memory": "128Mi"},
}
_DEFAULT_SHUTDOWN_PERIOD = "30s"
_MAX_CRITICAL_PODS_SECONDS = 10

# kubeadm and the bundle write these files with mode 0644.
_RESTRICT_FILE_MODES = """\
for path in /var/lib/kubelet/config.yaml /etc/systemd/system/kubelet.service; do
  [ ! -e $path ] || chmod 600 $path
done
"""


def _get_shutdown_periods(settings: Settings) -> dict[str, str]:
    """The periods to add to `settings`, which the kubelet rejects in some combinations."""
    gates = settings.get("featureGates", {})
    is_enabled = gates.get("GracefulNodeShutdown", gates.get("AllBeta", True))
    if not is_enabled or settings.get("shutdownGracePeriodByPodPriority"):
        return {}
    period = settings.get("shutdownGracePeriod", _DEFAULT_SHUTDOWN_PERIOD)
    critical_seconds = min(_MAX_CRITICAL_PODS_SECONDS, int(parse_duration(period) / 3))
    return {
        "shutdownGracePeriod": period,
        "shutdownGracePeriodCriticalPods": f"{critical_seconds}s",
    }


def build_configuration(settings: Settings) -> dict[str, Any]:
    """A drop-in that overrides kubeadm's KubeletConfiguration for one group."""
    return {
        **_TYPE_META,
        "failSwapOn": False,  # pods still get no swap, and the host's swap stays enabled
        "mergeDefaultEvictionSettings": True,
        "tlsCipherSuites": hardening.TLS_CIPHER_SUITES,
        "tlsMinVersion": hardening.TLS_MIN_VERSION,
        **_get_shutdown_periods(settings),
        **restore_integers(dict(settings)),
    }


def get_default_reservations(settings: Settings) -> dict[str, dict[str, str]]:
    """The defaults for each resource that neither kubeReserved nor systemReserved names."""
    explicit = {resource for key in _DEFAULT_RESERVATIONS for resource in settings.get(key, {})}
    return {
        key: {resource: amount for resource, amount in amounts.items() if resource not in explicit}
        for key, amounts in _DEFAULT_RESERVATIONS.items()
    }


def get_total_reservations(settings: Settings) -> dict[str, str]:
    """By resource, the sum of kubeReserved and systemReserved on a new node."""
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    for key, defaults in get_default_reservations(settings).items():
        for resource, amount in (defaults | settings.get(key, {})).items():
            totals[resource] += parse_quantity(amount)
    return {
        resource: f"{math.ceil(total * 1000)}m" if resource == "cpu" else str(math.ceil(total))
        for resource, total in sorted(totals.items())
    }


def compute_checkpoint_digest(settings: Settings) -> str:
    """Of the settings on which the CPU and memory managers' checkpoints depend. "" by default."""
    values: list[Any] = []
    if settings.get("cpuManagerPolicy") == "static":
        values += [settings.get(key) for key in ("cpuManagerPolicyOptions", "reservedSystemCPUs")]
        values += [settings.get(key, {}).get("cpu") for key in _DEFAULT_RESERVATIONS]
    if settings.get("memoryManagerPolicy") == "Static":
        values.append(settings.get("reservedMemory"))
    return compute_digest(restore_integers(values)) if values else ""


def _get_shutdown_seconds(configuration: Settings) -> int:
    by_priority = configuration.get("shutdownGracePeriodByPodPriority", [])
    return math.ceil(
        sum(entry["shutdownGracePeriodSeconds"] for entry in by_priority)
        + parse_duration(configuration.get("shutdownGracePeriod", "0s"))
    )


def render_host_files(settings: Settings) -> dict[str, str]:
    """By absolute path."""
    configuration = build_configuration(settings)
    files = {
        "/etc/kubewright/kubelet.d/50-pool.conf": text.render_yaml(configuration),
        "/etc/kubewright/boot.d/50-file-modes.sh": _RESTRICT_FILE_MODES,
    }
    if seconds := _get_shutdown_seconds(configuration):
        # The kubelet's own 99-kubelet.conf sorts before unattended-upgrades' limit of 30 s.
        path = "/etc/systemd/logind.conf.d/zz-kubewright.conf"
        files[path] = f"[Login]\nInhibitDelayMaxSec={seconds}\n"
    return files


def render_bundle_files(settings: Settings) -> dict[str, str]:
    """The files that kubelet.sh reads."""
    return {
        "reservations.conf": text.render_yaml(_TYPE_META | get_default_reservations(settings)),
        "checkpoint.digest": compute_checkpoint_digest(settings),
    }
