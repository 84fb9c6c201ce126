"""The KubeletConfiguration keys that `kubelet` accepts in addition to its model fields.

The kubelet ignores an unknown key in a drop-in file, so only this table detects a misspelling.
"""

import functools
from typing import Annotated, Any, Literal, TypedDict

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from kubewright.config.kubelet_values import (
    CpuSet,
    EvictionSignal,
    EvictionThreshold,
    Quantity,
    Sysctl,
)
from kubewright.config.model import Model
from kubewright.config.scalars import Duration, Integer, String, create_field_error
from kubewright.config.spelling import suggest_spelling

_Count = Annotated[Integer, Field(ge=0, le=2**31 - 1)]
_Strings = list[String]
_Options = dict[String, String]


class _PriorityGracePeriod(TypedDict):
    priority: Integer
    shutdownGracePeriodSeconds: _Count


class _MemoryReservation(TypedDict):
    numaNode: _Count
    limits: dict[String, Quantity]


class _MemorySwap(TypedDict):
    swapBehavior: Literal["NoSwap", "LimitedSwap"]


class _CrashLoopBackOff(TypedDict):
    maxContainerRestartPeriod: Duration


class _UserNamespaces(TypedDict):
    idsPerPod: Integer


class _Tracing(TypedDict, total=False):
    endpoint: String
    samplingRatePerMillion: _Count


class _Logging(TypedDict, total=False):
    format: Literal["text", "json"]
    flushFrequency: Duration
    verbosity: _Count


_KEYS_BY_TYPE: tuple[tuple[Any, str], ...] = (
    (
        bool,
        "cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler"
        " enableDebuggingHandlers enableProfilingHandler enableSystemLogHandler"
        " enableSystemLogQuery failCgroupV1 failSwapOn kernelMemcgNotification"
        " localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings"
        " protectKernelDefaults seccompDefault singleProcessOOMKill",
    ),
    (
        Duration,
        "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod"
        " evictionPressureTransitionPeriod fileCheckFrequency imageMaximumGCAge imageMinimumGCAge"
        " nodeStatusReportFrequency nodeStatusUpdateFrequency runtimeRequestTimeout"
        " shutdownGracePeriod shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout"
        " syncFrequency volumeStatsAggPeriod",
    ),
    (
        _Count,
        "containerLogMaxWorkers eventBurst eventRecordQPS kubeAPIBurst kubeAPIQPS maxOpenFiles"
        " maxParallelImagePulls podsPerCore readOnlyPort registryBurst registryPullQPS",
    ),
    (Integer, "evictionMaxPodGracePeriod nodeStatusMaxImages oomScoreAdj"),
    (
        Annotated[Integer, Field(ge=0, le=100)],
        "imageGCHighThresholdPercent imageGCLowThresholdPercent",
    ),
    (Annotated[float, Field(gt=0, le=1)], "memoryThrottlingFactor"),
    (
        String,
        "contentType kubeReservedCgroup kubeletCgroups resolvConf showHiddenMetricsForVersion"
        " systemReservedCgroup volumePluginDir",
    ),
    (
        _Strings,
        "clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites",
    ),
    (list[_Count], "tlsCurvePreferences"),
    (_Options, "cpuManagerPolicyOptions qosReserved topologyManagerPolicyOptions"),
    (dict[Sysctl, String], "defaultPodSysctls"),
    (dict[EvictionSignal, EvictionThreshold], "evictionSoft"),
    (dict[EvictionSignal, String], "evictionMinimumReclaim"),
    (dict[EvictionSignal, Duration], "evictionSoftGracePeriod"),
    (CpuSet, "reservedSystemCPUs"),
    (Literal["none", "static"], "cpuManagerPolicy"),
    (Literal["None", "Static"], "memoryManagerPolicy"),
    (Literal["None", "TieredReservation"], "memoryReservationPolicy"),
    (Literal["none", "best-effort", "restricted", "single-numa-node"], "topologyManagerPolicy"),
    (Literal["container", "pod"], "topologyManagerScope"),
    (Literal["promiscuous-bridge", "hairpin-veth", "none"], "hairpinMode"),
    (Literal["Get", "Cache", "Watch"], "configMapAndSecretChangeDetectionStrategy"),
    (Literal["VersionTLS12", "VersionTLS13"], "tlsMinVersion"),
    (
        Literal[
            "NeverVerify",
            "NeverVerifyPreloadedImages",
            "NeverVerifyAllowlistedImages",
            "AlwaysVerify",
        ],
        "imagePullCredentialsVerificationPolicy",
    ),
    (list[_PriorityGracePeriod], "shutdownGracePeriodByPodPriority"),
    (list[_MemoryReservation], "reservedMemory"),
    (_MemorySwap, "memorySwap"),
    (_CrashLoopBackOff, "crashLoopBackOff"),
    (_UserNamespaces, "userNamespaces"),
    (_Tracing, "tracing"),
    (_Logging, "logging"),
)
VALUE_TYPES: dict[str, Any] = {
    key: value_type for value_type, keys in _KEYS_BY_TYPE for key in keys.split()
}

# By key, the first minor version that has it. All others exist in every supported version.
FIRST_MINOR_VERSIONS = {
    "memoryReservationPolicy": 36,
    "tlsCurvePreferences": 36,
    "defaultPodSysctls": 37,
}

# Kubewright's scripts, its health checks or the API server depend on these.
_REQUIRED_KEYS = (
    "address apiVersion authentication authorization cgroupDriver cgroupRoot cgroupsPerQOS"
    " containerRuntimeEndpoint enableServer healthzBindAddress healthzPort imageServiceEndpoint"
    " kind nodeLeaseDurationSeconds podCIDR podLogsDir port providerID registerNode"
    " rotateCertificates staticPodPath systemCgroups tlsCertFile tlsPrivateKeyFile"
)
# By key, the fix.
MANAGED_KEYS = dict.fromkeys(_REQUIRED_KEYS.split(), "remove it") | {
    "clusterDomain": "remove it, and set kubernetes.clusterDomain",
    "registerWithTaints": "remove it, and set the group's `taints`",
    "serverTLSBootstrap": "remove it, and set addons.csrApprover.enabled",
}
# Deprecated keys, and keys that make the kubelet run pods from a URL.
UNSUPPORTED_KEYS = {
    "httpCheckFrequency",
    "iptablesDropBit",
    "iptablesMasqueradeBit",
    "runOnce",
    "staticPodURL",
    "staticPodURLHeader",
}


def _create_key_error(key: str, model_keys: list[str]) -> PydanticCustomError:
    if key in MANAGED_KEYS:
        return create_field_error("Kubewright depends on this setting", MANAGED_KEYS[key])
    if key in UNSUPPORTED_KEYS:
        return create_field_error("is not supported", "remove it")
    spelling = suggest_spelling(key, [*model_keys, *VALUE_TYPES])
    fix = f"write {spelling}" if spelling else "use a field name of KubeletConfiguration v1beta1"
    return create_field_error("unknown key", fix)


@functools.cache
def _get_adapter(key: str) -> TypeAdapter[dict[str, Any]]:
    """Validates `{key: value}`, so that an error's location starts with `key`."""
    mapping_type: Any = dict
    config = Model.model_config | {"alias_generator": None, "defer_build": False}
    return TypeAdapter(mapping_type[str, VALUE_TYPES[key]], config=config)


def parse_settings(settings: dict[str, Any], model_keys: list[str]) -> dict[str, Any]:
    """`settings` with normalized values and no nulls. Raises one `ValidationError` for all keys."""
    parsed: dict[str, Any] = {}
    details: list[InitErrorDetails] = []
    for key, value in settings.items():
        if key not in VALUE_TYPES:
            error = _create_key_error(key, model_keys)
            details.append({"type": error, "loc": (key,), "input": None})
        elif value is not None:
            try:
                parsed |= _get_adapter(key).validate_python({key: value})
            except ValidationError as value_error:
                details += [_copy_detail(detail) for detail in value_error.errors()]
    if details:
        raise ValidationError.from_exception_data("Kubelet", details, hide_input=True)
    return parsed


def _copy_detail(detail: Any) -> InitErrorDetails:
    error = PydanticCustomError(detail["type"], detail["msg"], detail.get("ctx"))
    if detail["type"] == "extra_forbidden":
        error = create_field_error("unknown key", "correct its spelling, or remove it")
    return {"type": error, "loc": detail["loc"], "input": None}
