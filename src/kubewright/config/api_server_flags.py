"""The syntax of kube-apiserver's flags, and how `apiServerArgs` merges with required values."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, TypeAdapter, WithJsonSchema, WrapValidator

from kubewright.config.model import FieldError, Model
from kubewright.config.scalars import String, create_pattern_validator

type FlagValue = str | tuple[str, ...]

ISSUER_FLAG = "service-account-issuer"
DEFAULT_CLUSTER_DOMAIN = "cluster.local"
_ISSUER_PREFIX = "https://kubernetes.default.svc."
DEFAULT_ISSUER = _ISSUER_PREFIX + DEFAULT_CLUSTER_DOMAIN

# kube-apiserver reads each of these as one comma-separated list.
COMMA_SEPARATED_FLAGS = frozenset(
    {
        "api-audiences",
        "authorization-mode",
        "cors-allowed-origins",
        "disable-admission-plugins",
        "disabled-metrics",
        "enable-admission-plugins",
        "feature-gates",
        "kubelet-preferred-address-types",
        "oidc-signing-algs",
        "requestheader-allowed-names",
        "requestheader-extra-headers-prefix",
        "requestheader-group-headers",
        "requestheader-uid-headers",
        "requestheader-username-headers",
        "runtime-config",
        "strict-transport-security-directives",
        "tls-cipher-suites",
        "watch-cache-sizes",
    }
)
# A scalar value of these is valid with spaces after its commas, and is passed unchanged.
_WHITESPACE_TOLERANT_FLAGS = ("cors-allowed-origins", "feature-gates", "runtime-config")

_STRING_ADAPTER = TypeAdapter[str](String, config=Model.model_config)
_STRING_LIST_ADAPTER = TypeAdapter[tuple[str, ...]](tuple[String, ...], config=Model.model_config)
_SCALAR_TYPES = ["string", "integer", "boolean"]


def _validate_flag_value(value: Any, _handler: Any) -> FlagValue:
    """Selects the union's member by type, so that an invalid value gives one error, not two."""
    return (
        _STRING_LIST_ADAPTER if isinstance(value, list | tuple) else _STRING_ADAPTER
    ).validate_python(value)


FlagName = Annotated[
    String,
    create_pattern_validator(
        r"(--)?[a-z][-a-z0-9]*", "must be a flag name", "write it like event-ttl"
    ),
    AfterValidator(lambda name: name.removeprefix("--")),
]
FlagValueField = Annotated[
    String | tuple[String, ...],
    WrapValidator(_validate_flag_value),
    WithJsonSchema({"type": [*_SCALAR_TYPES, "array"], "items": {"type": _SCALAR_TYPES}}),
]


def create_flag_error(flag: str, rule: str, fix: str) -> FieldError:
    return FieldError(f"kubernetes.apiServerArgs.{flag}", rule, fix)


def split_flag_value(value: FlagValue) -> list[str]:
    """The items of a flag that takes a comma-separated list."""
    values = [value] if isinstance(value, str) else value
    return [item.strip() for text in values for item in text.split(",") if item.strip()]


def get_flag_values(flags: Mapping[str, FlagValue], name: str) -> list[str]:
    """The values of the flag `name` in order, with comma-separated lists split."""
    value = flags.get(name, ())
    if name in COMMA_SEPARATED_FLAGS:
        return split_flag_value(value)
    return [text.strip() for text in ([value] if isinstance(value, str) else value)]


def get_default_issuer(cluster_domain: str) -> str:
    """The issuer that kubeadm configures."""
    return _ISSUER_PREFIX + cluster_domain


def get_issuers(
    flags: Mapping[str, FlagValue], cluster_domain: str = DEFAULT_CLUSTER_DOMAIN
) -> list[str]:
    """The accepted service account issuers. New tokens carry the first."""
    default_issuer = get_default_issuer(cluster_domain)
    return list(dict.fromkeys([*get_flag_values(flags, ISSUER_FLAG), default_issuer]))


def merge_required_values(
    flags: Mapping[str, FlagValue], pki_directory: str, cluster_domain: str
) -> dict[str, FlagValue]:
    """`flags`, with the values that the cluster requires appended to each list flag in it.

    A tuple in the result is passed as a repeated flag. `pki_directory` contains sa.pub.
    """
    issuers = get_issuers(flags, cluster_domain)
    required_values = {
        ISSUER_FLAG: issuers,
        # Without this flag the issuers are the audiences, so existing tokens are bound to them.
        "api-audiences": issuers,
        "enable-admission-plugins": ["NodeRestriction"],
        "requestheader-allowed-names": ["front-proxy-client"],
        "requestheader-extra-headers-prefix": ["X-Remote-Extra-"],
        "requestheader-group-headers": ["X-Remote-Group"],
        "requestheader-username-headers": ["X-Remote-User"],
        "service-account-key-file": [f"{pki_directory}/sa.pub"],
    }
    merged = dict(flags)
    for name, value in flags.items():
        values = get_flag_values(flags, name)
        values += [item for item in required_values.get(name, ()) if item not in values]
        if name in COMMA_SEPARATED_FLAGS:
            is_verbatim = name in _WHITESPACE_TOLERANT_FLAGS and isinstance(value, str)
            merged[name] = value if is_verbatim else ",".join(values)
        else:
            merged[name] = values[0] if len(values) == 1 else tuple(values)
    return merged


def parse_port_range(text: str) -> range:
    """Parses PORT, FIRST-LAST or FIRST+OFFSET. The result is empty if `text` is invalid."""
    match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5})|\+([0-9]{1,5}))?", text)
    if not match:
        return range(0)
    first = int(match[1])
    last = int(match[2]) if match[2] else first + int(match[3] or 0)
    return range(first, last + 1) if first >= 1 and last <= 65535 else range(0)
