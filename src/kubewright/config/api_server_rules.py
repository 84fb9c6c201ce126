"""Validation of `kubernetes.apiServerArgs`.

These rules are separate from the `Kubernetes` model, which also parses stored state. A flag that
is not listed here or in `api_server_formats` is passed to kube-apiserver unchecked.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from kubewright.config.admission_rules import validate_admission_plugins
from kubewright.config.api_server_files import validate_api_server_files
from kubewright.config.api_server_flags import (
    COMMA_SEPARATED_FLAGS,
    ISSUER_FLAG,
    create_flag_error,
    get_default_issuer,
    get_flag_values,
)
from kubewright.config.api_server_formats import FALSE_PATTERN, VALUE_FORMATS
from kubewright.config.kubernetes import Kubernetes
from kubewright.config.model import FieldError

# By flag, the config key that sets it.
_CONFIG_KEYS = {
    "admission-control-config-file": "kubernetes.podSecurity",
    "audit-log-maxage": "kubernetes.audit.maxAgeDays",
    "audit-log-maxbackup": "kubernetes.audit.maxFiles",
    "audit-policy-file": "kubernetes.audit.level",
    "oidc-ca-file": "kubernetes.oidc.ca",
    "oidc-client-id": "kubernetes.oidc.clientId",
    "oidc-groups-claim": "kubernetes.oidc.groupsClaim",
    "oidc-groups-prefix": "kubernetes.oidc.groupsPrefix",
    "oidc-issuer-url": "kubernetes.oidc.issuerUrl",
    "oidc-username-claim": "kubernetes.oidc.usernameClaim",
    "oidc-username-prefix": "kubernetes.oidc.usernamePrefix",
    "service-cluster-ip-range": "kubernetes.serviceCidr",
}
# Overriding one of these would disconnect the API server from its data, keys or nodes.
_MANAGED_FLAGS = re.compile(
    "advertise-address|anonymous-auth|audit-log-path|client-ca-file|encryption-provider-config"
    "|etcd-(cafile|certfile|keyfile|prefix|servers|servers-overrides)"
    "|kubelet-client-(certificate|key)|proxy-client-(cert|key)-file|requestheader-client-ca-file"
    "|secure-port|service-account-signing-(endpoint|key-file)|tls-(cert|private-key)-file"
)
# By flag, the rule and the fix.
_FORBIDDEN_FLAGS = {
    "admission-control": (
        "replaces the default admission plugins",
        "use enable-admission-plugins or disable-admission-plugins",
    ),
    "authorization-config": ("replaces the Node and RBAC authorizers", "use authorization-mode"),
    "help": ("makes kube-apiserver exit", "remove it"),
    "version": ("makes kube-apiserver exit", "remove it, and set kubernetes.version"),
}
# By flag, the consequence of the value false.
_REQUIRED_TRUE_FLAGS = {
    "allow-privileged": "kube-proxy and the CNI plugin could not run",
    "enable-bootstrap-token-auth": "workers could not join",
    "service-account-lookup": "deleted service account tokens would stay valid",
}

# By authorization mode, the flag that names its configuration file.
_AUTHORIZER_FILE_FLAGS = {
    "ABAC": "authorization-policy-file",
    "Webhook": "authorization-webhook-config-file",
}

_REPEATABLE_FLAGS = {ISSUER_FLAG, "oidc-required-claim", *COMMA_SEPARATED_FLAGS}


def validate_api_server_args(kubernetes: Kubernetes) -> Iterator[FieldError]:
    flags = kubernetes.api_server_args
    values_by_flag = {name: get_flag_values(flags, name) for name in flags}
    for name, values in values_by_flag.items():
        yield from list(_validate_name(kubernetes, name)) or _validate_values(name, values)
    yield from validate_admission_plugins(values_by_flag)
    yield from _validate_authorization(
        {name: [] for name in kubernetes.api_server_files} | values_by_flag
    )
    yield from validate_api_server_files(kubernetes)


def _validate_name(kubernetes: Kubernetes, name: str) -> Iterator[FieldError]:
    if name in _CONFIG_KEYS:
        yield create_flag_error(
            name, "Kubewright sets this flag", f"remove it, and set {_CONFIG_KEYS[name]}"
        )
    elif _MANAGED_FLAGS.fullmatch(name):
        yield create_flag_error(name, "Kubewright sets this flag", "remove it")
    elif name in _FORBIDDEN_FLAGS:
        yield create_flag_error(name, *_FORBIDDEN_FLAGS[name])
    elif name.startswith("oidc-") and "authentication-config" in {
        *kubernetes.api_server_args,
        *kubernetes.api_server_files,
    }:
        yield create_flag_error(
            name, "is mutually exclusive with authentication-config", "move it into that file"
        )
    elif name.startswith("oidc-") and not kubernetes.oidc:
        yield create_flag_error(
            name, "requires an OIDC issuer", "set kubernetes.oidc, or remove it"
        )
    elif name == "authentication-config" and kubernetes.oidc:
        yield create_flag_error(name, "is mutually exclusive with kubernetes.oidc", "remove one")
    elif name.startswith("audit-") and not kubernetes.audit.enabled:
        yield create_flag_error(
            name, "has no effect without an audit policy", "set kubernetes.audit.enabled: true"
        )
    elif kubernetes.api_server_args[name] == ():
        yield create_flag_error(name, "is an empty list", "add a value, or remove it")


def _validate_values(name: str, values: Sequence[str]) -> Iterator[FieldError]:
    for name_pattern, is_valid, description, example in VALUE_FORMATS:
        if not re.fullmatch(name_pattern, name):
            continue
        if len(values) > 1 and name not in _REPEATABLE_FLAGS:
            yield create_flag_error(name, f"takes one value, not {len(values)}", "keep one")
        elif not all(map(is_valid, values)):
            yield create_flag_error(name, f"must be {description}", f"write it like {example}")
    if name in _REQUIRED_TRUE_FLAGS and re.fullmatch(FALSE_PATTERN, values[-1]):
        rule = f"must not be false, since {_REQUIRED_TRUE_FLAGS[name]}"
        yield create_flag_error(name, rule, "remove it")
    if name in (ISSUER_FLAG, "authorization-mode"):
        for value, count in Counter(values).items():
            if count > 1:
                yield create_flag_error(name, f"lists {value} {count} times", "list it once")
    if name == "runtime-config":
        for value in values:
            if re.fullmatch(f"(api/)?(all|ga|v1|legacy) *= *({FALSE_PATTERN})", value):
                rule = f"{value} disables APIs that the cluster requires"
                yield create_flag_error(name, rule, "disable single API groups instead")


def _validate_authorization(values_by_flag: dict[str, list[str]]) -> Iterator[FieldError]:
    name = "authorization-mode"
    modes = values_by_flag.get(name, ["Node", "RBAC"])
    if not {"Node", "RBAC"} <= {*modes}:
        yield create_flag_error(name, "must include Node and RBAC", "start the list with Node,RBAC")
    if "AlwaysAllow" in modes:
        yield create_flag_error(name, "AlwaysAllow authorizes every request", "remove AlwaysAllow")
    for mode, file_flag in _AUTHORIZER_FILE_FLAGS.items():
        if mode in modes and file_flag not in values_by_flag:
            yield create_flag_error(
                name,
                f"{mode} requires {file_flag}",
                f"add {file_flag} to kubernetes.apiServerFiles",
            )
        elif mode not in modes and file_flag in values_by_flag:
            yield create_flag_error(file_flag, f"requires the mode {mode}", f"add {mode} to {name}")


def validate_issuer_change(previous: Sequence[str], desired: Sequence[str]) -> Iterator[FieldError]:
    """Rejects dropping the issuer of running pods' tokens. Both lists come from `get_issuers`."""
    if previous[0] not in desired:
        default_prefix = get_default_issuer("")
        other_issuers = [i for i in desired[1:] if not i.startswith(default_prefix)]
        issuers = [desired[0], previous[0], *other_issuers]
        yield create_flag_error(
            ISSUER_FLAG,
            f"must still list {previous[0]}, the issuer of existing service account tokens",
            f"set it to [{', '.join(issuers)}], and remove {previous[0]} in a later update,"
            " after its tokens have been replaced",
        )
