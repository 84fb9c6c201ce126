"""Validated types for kubelet settings. The kubelet exits at startup on a value they reject."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from kubewright.config.scalars import Integer, String, create_field_error, create_pattern_validator

_NUMBER = r"\d+\.?\d*|\.\d+"
_QUANTITY = re.compile(rf"\+?({_NUMBER})([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?", re.ASCII)

_SYSCTL_PATTERN = r"([a-z0-9]([-_a-z0-9]*[a-z0-9])?[./])*([a-z0-9][-_a-z0-9]*)?[a-z0-9*]"
# These match a sysctl's name or the prefix before its `*`.
_NAMESPACED_SYSCTLS = re.compile(
    r"(net|fs\.mqueue)\..*|kernel\.(sem|shm(all|max|mni|_rmid_forced)?|msg(max|mnb|mni)?)"
)
_NAMESPACED_SYSCTLS_SINCE_1_37 = re.compile(r"user\..*|kernel\.domainname")


def _convert_float(value: Any) -> Any:
    """Unlike other strings, `0.50` and `0.5` are the same quantity."""
    return str(value) if isinstance(value, float) else value


def _validate_quantity(value: str) -> str:
    if value.endswith("%"):
        raise create_field_error(
            "must be a quantity, not a percentage", "write it like 500m for cpu or 1Gi"
        )
    if not _QUANTITY.fullmatch(value):
        raise create_field_error(
            "must be a non-negative quantity", "write it like 500m for cpu or 1Gi"
        )
    return value


def parse_quantity(quantity: str) -> Decimal:
    """The value of a `Quantity`, in CPUs or bytes."""
    match = _QUANTITY.fullmatch(quantity)
    assert match, quantity
    number, suffix = Decimal(match[1]), match[2] or "e0"
    if suffix.endswith("i"):
        return number * Decimal(1024) ** ("KMGTPE".index(suffix[0]) + 1)
    return number.scaleb(int(suffix[1:]) if suffix[1:] else 3 * ("num kMGTPE".index(suffix) - 3))


def _validate_eviction_threshold(value: str) -> str:
    percentage = re.fullmatch(f"({_NUMBER})%", value, re.ASCII)
    quantity = _QUANTITY.fullmatch(value)
    if not ((percentage and float(percentage[1]) <= 100) or (quantity and float(quantity[1]) > 0)):
        raise create_field_error(
            "must be a positive quantity, or a percentage from 0% to 100%",
            "write it like 200Mi or 10%; 0% disables the threshold",
        )
    return value


def _validate_pids_limit(limit: int) -> int:
    if limit != -1 and limit < 100:
        raise create_field_error("must be at least 100, or -1 for no limit", "write it like 4096")
    return limit


def is_namespaced_sysctl(pattern: str, minor_version: int) -> bool:
    """Whether the kubelet of Kubernetes 1.`minor_version` accepts `pattern` as namespaced."""
    if re.match(r"[^./]*/", pattern):  # in the slash notation, the separators are swapped
        pattern = pattern.translate(str.maketrans("./", "/."))
    prefix = pattern.removesuffix("*")
    return bool(
        _NAMESPACED_SYSCTLS.fullmatch(prefix)
        or (minor_version >= 37 and _NAMESPACED_SYSCTLS_SINCE_1_37.fullmatch(prefix))
    )


EvictionSignal = Literal[
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
]
CpuSet = Annotated[
    String,
    create_pattern_validator(
        r"\d+(-\d+)?(,\d+(-\d+)?)*", "must be a list of CPU numbers", "write it like 0-1,8"
    ),
]
Quantity = Annotated[String, BeforeValidator(_convert_float), AfterValidator(_validate_quantity)]
EvictionThreshold = Annotated[String, AfterValidator(_validate_eviction_threshold)]
# The kubelet requires an int64 representation, which a fraction with a binary suffix lacks.
LogSize = Annotated[
    String,
    create_pattern_validator(
        r"(?=[0.]*[1-9])(\d{1,5}[KMG]i|\d{1,9}((\.\d{1,3})?[kMG]|[eE]\d)|\d{1,18})",
        "must be a positive size in bytes, with no fraction before Ki, Mi or Gi",
        "write it like 50Mi",
    ),
]
PidsLimit = Annotated[Integer, AfterValidator(_validate_pids_limit)]
Sysctl = Annotated[
    String,
    create_pattern_validator(
        rf"(?=.{{1,253}}$){_SYSCTL_PATTERN}",
        "must be a sysctl name, or a prefix that ends in *",
        "write it like net.core.somaxconn",
    ),
]
FeatureGate = Annotated[
    String,
    create_pattern_validator(
        r"[A-Z][A-Za-z0-9]*", "must be a feature gate name", "write it like NodeSwap"
    ),
]
