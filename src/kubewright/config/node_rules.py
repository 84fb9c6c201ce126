"""Rules for the labels, taints and kubelet settings of a node group that span several fields."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kubewright.config import kubelet_keys, versions
from kubewright.config.cluster_base import BaseClusterConfig
from kubewright.config.kubelet_values import is_namespaced_sysctl
from kubewright.config.labels import CONTROL_PLANE_ROLE, split_taint
from kubewright.config.model import FieldError
from kubewright.config.pools import ControlPlane, Kubelet, NodeGroup
from kubewright.config.scalars import parse_duration

# Kubernetes adds and removes these taints according to a node's state.
_SYSTEM_TAINT_KEYS = re.compile(
    r"node\.kubernetes\.io/(not-ready|unreachable|unschedulable|network-unavailable|out-of-service"
    r"|(memory|disk|pid)-pressure)|node\.cloudprovider\.kubernetes\.io/(uninitialized|shutdown)"
)
_HOSTNAME_LABEL = "kubernetes.io/hostname"

# A key below `kubelet`, the rule that it violates, and the fix.
type _Conflict = tuple[str, str, str]


def validate_node_group(
    config: BaseClusterConfig, path: str, group: NodeGroup
) -> Iterator[FieldError]:
    yield from _validate_taints(config, f"{path}.taints", group)
    yield from _validate_kubelet(config, f"{path}.kubelet", group.kubelet)
    if _HOSTNAME_LABEL in group.labels:
        yield FieldError(
            f"{path}.labels.{_HOSTNAME_LABEL}",
            "is set by the kubelet and must be unique per node",
            "remove it",
        )


def _validate_taints(
    config: BaseClusterConfig, path: str, group: NodeGroup
) -> Iterator[FieldError]:
    taints = [split_taint(taint) for taint in group.taints]
    for (key, effect), count in Counter((t["key"], t["effect"]) for t in taints).items():
        if count > 1:
            yield FieldError(path, f"{key} has the effect {effect} twice", "keep one")
    has_role_taint = isinstance(group, ControlPlane) and config.has_workers
    for index, taint in enumerate(taints):
        key, value, effect = taint.values()
        if _SYSTEM_TAINT_KEYS.fullmatch(key):
            yield FieldError(f"{path}[{index}]", f"Kubernetes manages {key}", "use another key")
        elif has_role_taint and value and (key, effect) == (CONTROL_PLANE_ROLE, "NoSchedule"):
            yield FieldError(
                f"{path}[{index}]",
                f"Kubewright sets {key}:NoSchedule, and a Node cannot have it twice",
                "remove this taint",
            )


def _validate_kubelet(
    config: BaseClusterConfig, path: str, kubelet: Kubelet
) -> Iterator[FieldError]:
    minor_version = versions.get_minor_version(config.kubernetes.version)
    for index, sysctl in enumerate(kubelet.allowed_unsafe_sysctls or ()):
        if not is_namespaced_sysctl(sysctl, minor_version):
            yield FieldError(
                f"{path}.allowedUnsafeSysctls[{index}]",
                f"{sysctl} is not a namespaced sysctl in Kubernetes 1.{minor_version},"
                " so the kubelet would not start",
                "remove it; pods may set net.*, fs.mqueue.*, kernel.msg*, kernel.shm*, kernel.sem",
            )
    settings = kubelet.model_dump(exclude_none=True)
    for key, first_minor_version in kubelet_keys.FIRST_MINOR_VERSIONS.items():
        if key in settings and minor_version < first_minor_version:
            rule = f"requires Kubernetes 1.{first_minor_version}"
            yield FieldError(f"{path}.{key}", rule, "remove it, or upgrade first")
    for find_conflicts in (_find_policy_conflicts, _find_shutdown_conflicts, _find_limit_conflicts):
        for key, rule, fix in find_conflicts(settings):
            yield FieldError(f"{path}.{key}", rule, fix)
    quantities = kubelet.model_dump(include={"kube_reserved", "system_reserved", "eviction_hard"})
    for key, by_resource in quantities.items():
        for resource, quantity in (by_resource or {}).items():
            if resource != "cpu" and quantity.endswith(("m", "u", "n")):
                yield FieldError(
                    f"{path}.{key}.{resource}",
                    f"the suffix of {quantity} denotes a fraction, which is valid only for cpu",
                    "use Mi for mebibytes, or no suffix for a count",
                )


def _find_policy_conflicts(settings: dict[str, Any]) -> Iterator[_Conflict]:
    """Reservations must be explicit, since not every node has the default ones."""
    reservations = [settings.get(key, {}) for key in ("kubeReserved", "systemReserved")]
    reserves_cpu = "reservedSystemCPUs" in settings or any(
        re.match(r"[+0.]*[1-9]", amounts.get("cpu", "")) for amounts in reservations
    )
    is_static = settings.get("cpuManagerPolicy") == "static"
    if is_static and not reserves_cpu:
        yield "cpuManagerPolicy", "static requires reserved CPU", "add `kubeReserved: {cpu: 500m}`"
    if settings.get("cpuManagerPolicyOptions") and not is_static:
        yield "cpuManagerPolicyOptions", "requires cpuManagerPolicy: static", "set it"
    reserves_memory = any("memory" in amounts for amounts in reservations)
    if settings.get("memoryManagerPolicy") == "Static" and not (
        reserves_memory and settings.get("reservedMemory")
    ):
        yield (
            "memoryManagerPolicy",
            "Static requires reservedMemory, and `memory` in kubeReserved or systemReserved",
            "make reservedMemory the sum of both reservations and the hard eviction threshold",
        )


def _find_shutdown_conflicts(settings: dict[str, Any]) -> Iterator[_Conflict]:
    total_key, critical_key = "shutdownGracePeriod", "shutdownGracePeriodCriticalPods"
    seconds = {key: parse_duration(settings.get(key, "0s")) for key in (total_key, critical_key)}
    for key in filter(seconds.get, seconds):
        if seconds[key] < 1:
            yield key, "must be 0s, or at least 1s", "write it like 30s"
        elif settings.get("shutdownGracePeriodByPodPriority"):
            yield key, "is mutually exclusive with shutdownGracePeriodByPodPriority", "keep one"
    if seconds[critical_key] > seconds[total_key]:
        yield critical_key, f"requires a {total_key} that is at least as long", f"set {total_key}"


def _find_limit_conflicts(settings: dict[str, Any]) -> Iterator[_Conflict]:
    for signal in settings.get("evictionSoft", {}):
        if signal not in settings.get("evictionSoftGracePeriod", {}):
            fix = f"add {signal} to evictionSoftGracePeriod"
            yield f"evictionSoft.{signal}", "requires a grace period", fix
    if settings.get("maxParallelImagePulls", 1) > 1 and settings.get("serializeImagePulls", True):
        yield "maxParallelImagePulls", "requires serializeImagePulls: false", "set it"
    low_key, high_key = "imageGCLowThresholdPercent", "imageGCHighThresholdPercent"
    low, high = settings.get(low_key, 80), settings.get(high_key, 85)
    if low >= high:
        key = low_key if low_key in settings else high_key
        yield key, f"{low_key} ({low}) must be below {high_key} ({high})", "set both"


def validate_dns_scheduling(config: BaseClusterConfig) -> Iterator[FieldError]:
    """With a hosted control plane, CoreDNS runs on workers and tolerates CriticalAddonsOnly."""
    taints_by_pool = [map(split_taint, pool.taints) for pool in config.pools.values() if pool.size]
    is_schedulable = any(
        all(t["effect"] == "PreferNoSchedule" or t["key"] == "CriticalAddonsOnly" for t in taints)
        for taints in taints_by_pool
    )
    if config.control_plane.hosted and taints_by_pool and not is_schedulable:
        yield FieldError(
            "pools",
            "with a hosted control plane CoreDNS runs on workers, and every pool is tainted",
            "remove the taints of one pool, or give it only CriticalAddonsOnly:NoSchedule",
        )
