"""Validation of add-on settings. A setting that cannot take effect is an error."""

from collections.abc import Iterator

from kubewright.config.addons import Addon
from kubewright.config.cluster_base import BaseClusterConfig
from kubewright.config.custom_addon_rules import validate_custom_addons
from kubewright.config.model import FieldError

# The required Cilium values. With any other, pod traffic would bypass the node firewall.
_CILIUM_NETFILTER_VALUES = {"bpf.hostLegacyRouting": True, "installNoConntrackIptablesRules": False}


def validate_addons(config: BaseClusterConfig) -> Iterator[FieldError]:
    addons, cloud = config.addons, config.cloud
    has_chart = config.cni in ("cilium", "flannel")
    yield from _reject_unused_settings(
        "addons.cni", addons.cni, not has_chart and f"the CNI plugin is {config.cni}"
    )
    if config.cni == "bridge" and not addons.cni.enabled:
        yield FieldError(
            "addons.cni.enabled",
            "the bridge CNI plugin is installed with the node and cannot be disabled",
            "set `cni: none`",
        )
    can_pull_images = cloud.has_egress() or bool(config.kubernetes.mirrors.images)
    if has_chart and addons.cni.enabled and not can_pull_images:
        yield FieldError(
            "kubernetes.cni",
            f"the machines cannot pull {config.cni}'s images",
            "set `cloud.egress: true`, or use bridge",
        )
    for key, addon in (("controller", addons.controller), ("csi", addons.csi)):
        addon_format = cloud.addon_formats.get(key)
        limitation = (
            "does not have this add-on" if addon_format is None else "installs it without a chart"
        )
        yield from _reject_unused_settings(
            f"addons.{key}",
            addon,
            addon_format != "chart" and f"the {cloud.kind} cloud {limitation}",
        )
    installs_csr_approver = has_chart and addons.cni.enabled
    installs_csr_approver &= addons.controller.enabled or "controller" not in cloud.addon_formats
    yield from _reject_unused_settings(
        "addons.csrApprover",
        addons.csr_approver,
        not installs_csr_approver
        and "it requires Cilium or Flannel, and the cloud controller manager",
    )
    yield from _reject_unused_settings("addons.metricsServer", addons.metrics_server, False)
    if addons.metrics_server.enabled and not can_pull_images:
        yield FieldError(
            "addons.metricsServer.enabled",
            "the machines cannot pull its image",
            "set `cloud.egress: true`, or disable it",
        )
    yield from validate_custom_addons(addons)
    yield from _validate_autoscaler(config)
    is_replacement_disabled = addons.cni.get_value("kubeProxyReplacement") in (False, "false")
    if config.kubernetes.kube_proxy.mode == "none" and is_replacement_disabled:
        yield FieldError(
            "addons.cni.values.kubeProxyReplacement",
            "nothing would implement Services, since kubernetes.kubeProxy.mode is none",
            "remove it",
        )
    for path, required_value in _CILIUM_NETFILTER_VALUES.items():
        if config.cni == "cilium" and addons.cni.get_value(path) not in (None, required_value):
            yield FieldError(
                f"addons.cni.values.{path}",
                "would let pods bypass the firewall that blocks the metadata service",
                "remove it",
            )


def _reject_unused_settings(path: str, addon: Addon, reason: str | bool) -> Iterator[FieldError]:
    """Rejects each non-default setting of `addon` if `reason` is given or `addon` is disabled."""
    reason = reason or (not addon.enabled and "the add-on is disabled")
    if reason:
        for key in addon.model_dump(exclude_defaults=True, exclude={"enabled"}):
            yield FieldError(f"{path}.{key}", f"has no effect, since {reason}", "remove it")


def _validate_autoscaler(config: BaseClusterConfig) -> Iterator[FieldError]:
    autoscaler = config.autoscaler
    has_autoscaled_pool = any(pool.autoscale for pool in config.pools.values())
    yield from _reject_unused_settings(
        "autoscaler", autoscaler, not has_autoscaled_pool and "no pool has `autoscale`"
    )
    if autoscaler.service_monitor_labels and not autoscaler.service_monitor:
        yield FieldError(
            "autoscaler.serviceMonitorLabels",
            "has no effect without a ServiceMonitor",
            "set `serviceMonitor: true`",
        )
    verbosity = str(autoscaler.get_value("extraArgs.v"))
    if verbosity.isdecimal() and int(verbosity) > 4:
        yield FieldError(
            "autoscaler.values.extraArgs.v",
            "above 4 the log contains cloud API requests, which include the pools' join tokens",
            "use 4 or less",
        )
