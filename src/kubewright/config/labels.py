"""Parsing and validation of node labels and taints, by Kubernetes' rules."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator

from kubewright.config.scalars import DNS_NAME, String, create_field_error, create_pattern_validator

POOL_LABEL = "kubewright.io/pool"
CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_NAME_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends"
_EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}
# The labels in the kubernetes.io domain that NodeRestriction lets a kubelet set.
_KUBELET_LABELS = {
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
}


def _validate_label_key(key: str) -> str:
    prefix, slash, name = key.rpartition("/")
    if not re.fullmatch(_NAME, name) or (slash and not re.fullmatch(DNS_NAME, prefix)):
        raise create_field_error(
            f"a key must be an optional lower-case DNS name and '/', then {_NAME_RULE}",
            "write it like example.com/team",
        )
    if prefix == "kubewright.io":
        raise create_field_error("the prefix kubewright.io is reserved", "use a prefix of your own")
    return key


def split_taint(taint: str) -> dict[str, str]:
    """Splits `key[=value]:Effect` into the fields of a Kubernetes Taint."""
    pair, _, effect = taint.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key.strip(), "value": value.strip(), "effect": effect.strip()}


def format_taints(taints: Iterable[str]) -> str:
    """Formats `taints` for the kubelet's --register-with-taints flag."""
    return ",".join("{key}={value}:{effect}".format(**split_taint(taint)) for taint in taints)


def _normalize_taint(taint: str) -> str:
    key, value, effect = split_taint(taint).values()
    if effect.lower() not in _EFFECTS or not re.fullmatch(f"({_NAME})?", value):
        raise create_field_error(
            f"must be key[=value]:Effect, where the value is {_NAME_RULE},"
            f" and the effect is one of {', '.join(_EFFECTS.values())}",
            "write it like workload=batch:NoSchedule",
        )
    return f"{_validate_label_key(key)}{'=' if value else ''}{value}:{_EFFECTS[effect.lower()]}"


def is_kubelet_allowed_label(key: str) -> bool:
    """Whether a kubelet may register its Node with the label `key`. Others require an API call."""
    prefix = "." + key.rpartition("/")[0]
    return (
        not prefix.endswith((".kubernetes.io", ".k8s.io"))
        or prefix.endswith((".node.kubernetes.io", ".kubelet.kubernetes.io"))
        or key in _KUBELET_LABELS
    )


LabelKey = Annotated[String, AfterValidator(_validate_label_key)]
LabelValue = Annotated[
    String,
    create_pattern_validator(
        f"({_NAME})?", f"a label value must be {_NAME_RULE}", "write it like web-1"
    ),
]
Taint = Annotated[String, AfterValidator(_normalize_taint)]
