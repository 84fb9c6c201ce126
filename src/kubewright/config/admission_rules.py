"""Validation of the admission plugin lists in `kubernetes.apiServerArgs`."""

from collections.abc import Iterator

from kubewright.config.api_server_flags import (
    create_flag_error,
)
from kubewright.config.model import FieldError
from kubewright.config.spelling import suggest_spelling

_REQUIRED_PLUGINS = {
    "CertificateApproval",
    "CertificateSigning",
    "CertificateSubjectRestriction",
    "ClusterTrustBundleAttest",
    "NamespaceLifecycle",
    "NodeRestriction",
    "PodSecurity",
    "Priority",
    "ServiceAccount",
    "StorageObjectInUseProtection",
    "TaintNodesByCondition",
}
# The plugins that at least one supported Kubernetes version registers.
_KNOWN_PLUGINS = _REQUIRED_PLUGINS | {
    "AlwaysAdmit",
    "AlwaysDeny",
    "AlwaysPullImages",
    "DefaultIngressClass",
    "DefaultStorageClass",
    "DefaultTolerationSeconds",
    "DenyServiceExternalIPs",
    "EventRateLimit",
    "ExtendedResourceToleration",
    "ImagePolicyWebhook",
    "JobValidation",
    "LimitPodHardAntiAffinityTopology",
    "LimitRanger",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionWebhook",
    "NamespaceAutoProvision",
    "NamespaceExists",
    "NodeDeclaredFeatureValidator",
    "OwnerReferencesPermissionEnforcement",
    "PersistentVolumeClaimResize",
    "PodGroupProtection",
    "PodGroupWorkloadExists",
    "PodNodeSelector",
    "PodResizeValidator",
    "PodTolerationRestriction",
    "PodTopologyLabels",
    "ResourceQuota",
    "RuntimeClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionWebhook",
}


def validate_admission_plugins(values_by_flag: dict[str, list[str]]) -> Iterator[FieldError]:
    enable_flag, disable_flag = "enable-admission-plugins", "disable-admission-plugins"
    enabled, disabled = (values_by_flag.get(name, []) for name in (enable_flag, disable_flag))
    for name, plugins in ((enable_flag, enabled), (disable_flag, disabled)):
        for plugin in plugins:
            if plugin not in _KNOWN_PLUGINS:
                spelling = suggest_spelling(plugin, _KNOWN_PLUGINS, cutoff=0.85)
                fix = f"write {spelling}" if spelling else "remove it from the list"
                yield create_flag_error(name, f"{plugin!r} is not an admission plugin", fix)
    for plugin in enabled:
        if plugin == "AlwaysDeny":
            yield create_flag_error(
                enable_flag, "AlwaysDeny rejects every write", "remove AlwaysDeny"
            )
        elif plugin in ("EventRateLimit", "ImagePolicyWebhook"):
            rule = f"{plugin} requires an entry in the admission configuration, which is managed"
            yield create_flag_error(enable_flag, rule, f"remove {plugin}")
    for plugin in disabled:
        if plugin in _REQUIRED_PLUGINS:
            alternative = ", and set kubernetes.podSecurity" if plugin == "PodSecurity" else ""
            rule = f"{plugin} protects the cluster and cannot be disabled"
            yield create_flag_error(disable_flag, rule, f"remove {plugin}{alternative}")
        elif plugin in enabled:
            rule = f"{plugin} is also in {enable_flag}"
            yield create_flag_error(disable_flag, rule, "remove it from one list")
