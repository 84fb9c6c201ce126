"""Validation of the settings of the controller manager, the scheduler, etcd and kube-proxy.

A flag that is not listed here is passed on unchecked. If its component then fails to start, the
node is rolled back.
"""

import re
from collections.abc import Iterator, Mapping

from kubewright.config.api_server_flags import FlagValue, split_flag_value
from kubewright.config.api_server_formats import DURATION_PATTERN
from kubewright.config.cluster_base import BaseClusterConfig
from kubewright.config.kubernetes import Kubernetes
from kubewright.config.model import FieldError

_SERVER_FLAGS = (
    "(authentication-|authorization-)?kubeconfig|master|cert-dir|(requestheader-)?client-ca-file"
    "|secure-port|tls-(cert|private-key)-file|leader-elect|write-config-to"
)
# By config key: a pattern of the flags that Kubewright depends on.
_MANAGED_FLAGS = {
    "controllerManagerArgs": (
        f"{_SERVER_FLAGS}|allocate-node-cidrs|node-cidr-mask-size(-ipv[46])?|cidr-allocator-type"
        "|cluster-signing-(.*-)?(cert|key)-file|root-ca-file|service-account-private-key-file"
        "|use-service-account-credentials"
    ),
    "schedulerArgs": _SERVER_FLAGS,
    "etcdArgs": (
        "name|(data|wal)-dir|config-file|force-new-cluster|(discovery|proxy)(-.*)?"
        "|initial-cluster(-state|-token)?|(initial-)?advertise-.*-urls|listen-.*-urls"
        "|(peer-)?(auto-tls|client-cert-auth|(client-)?(cert|key)-file|trusted-ca-file)"
        "|(client|peer)-cert-allowed-.*|strict-reconfig-check"
    ),
}
# By config key and flag, the config key that sets the flag.
_CONFIG_KEYS = {
    ("controllerManagerArgs", "bind-address"): "kubernetes.exposeMetrics",
    ("controllerManagerArgs", "cluster-cidr"): "kubernetes.podCidr",
    ("controllerManagerArgs", "cluster-name"): "name",
    ("controllerManagerArgs", "service-cluster-ip-range"): "kubernetes.serviceCidr",
    ("schedulerArgs", "bind-address"): "kubernetes.exposeMetrics",
    ("schedulerArgs", "config"): "kubernetes.schedulerConfig",
    ("etcdArgs", "listen-metrics-urls"): "kubernetes.exposeMetrics",
}
# Joining, draining and the add-ons need these. Each matches the short and the canonical name.
_REQUIRED_CONTROLLERS = re.compile(
    "(bootstrap-?signer|token-?cleaner|(csr|certificatesigningrequest-)(approving|signing)"
    "|daemonset|deployment|replicaset|disruption|endpointslice|garbage-?collector|namespace"
    "|node-?(ipam|lifecycle)|serviceaccount(-token)?|root-ca-cert(ificate)?-publisher)"
    "(-controller)?"
)
_DURATION = (DURATION_PATTERN, "a duration with a unit (ms, s, m or h)", "30s")
_INTEGER = (r"\d+", "a non-negative integer with no unit", "100")
# A pattern of flag names, then a pattern of values, their description, and an example.
_VALUE_FORMATS = (
    (
        "heartbeat-interval|election-timeout|v|.*-(bytes|count|burst|gc-threshold)"
        "|concurrent-.*-syncs",
        _INTEGER,
    ),
    (".*-(period|duration|deadline)|.*-progress-notify-interval", _DURATION),
    ("tls-min-version", (r"VersionTLS1[23]|TLS1\.[23]", "TLS 1.2 or 1.3", "the default")),
)


def validate_components(config: BaseClusterConfig) -> Iterator[FieldError]:
    kubernetes = config.kubernetes
    for key, flags in (
        ("controllerManagerArgs", kubernetes.controller_manager_args),
        ("schedulerArgs", kubernetes.scheduler_args),
        ("etcdArgs", kubernetes.etcd_args),
    ):
        for name, value in flags.items():
            if problem := _find_flag_problem(key, name, value):
                yield FieldError(f"kubernetes.{key}.{name}", *problem)
    yield from _validate_controllers(kubernetes.controller_manager_args)
    yield from _validate_etcd_timeouts(kubernetes.etcd_args)
    yield from _validate_scheduler_config(kubernetes)
    if kubernetes.kube_proxy.mode == "none" and config.cni not in ("cilium", "none"):
        yield FieldError(
            "kubernetes.kubeProxy.mode",
            f"none requires a CNI plugin that implements Services, and {config.cni} does not",
            "use iptables or nftables, or set kubernetes.cni: cilium",
        )


def _find_flag_problem(key: str, name: str, value: FlagValue) -> tuple[str, str] | None:
    """The violated rule and its fix."""
    if config_key := _CONFIG_KEYS.get((key, name)):
        return "Kubewright sets this flag", f"remove it, and set {config_key}"
    if re.fullmatch(_MANAGED_FLAGS[key], name):
        return "Kubewright depends on this flag", "remove it"
    if name in ("help", "version"):
        return "makes the component exit", "remove it"
    if value == ():
        return "is an empty list", "add a value, or remove it"
    values = split_flag_value(value)
    if name == "authorization-always-allow-paths" and not {
        "/healthz",
        "/livez",
        "/readyz",
    } <= {*values}:
        return "must include the paths of the probes", "add /healthz, /livez and /readyz"
    for name_pattern, (value_pattern, description, example) in _VALUE_FORMATS:
        if re.fullmatch(name_pattern, name) and not re.fullmatch(
            value_pattern, ",".join(values), re.ASCII
        ):
            return f"must be {description}", f"write it like {example}"
    return None


def _validate_controllers(flags: Mapping[str, FlagValue]) -> Iterator[FieldError]:
    path = "kubernetes.controllerManagerArgs.controllers"
    controllers = split_flag_value(flags.get("controllers", "*"))
    if controllers and "*" not in controllers:
        yield FieldError(
            path, "must include *, the default controllers", "write it like ['*', -ttl-controller]"
        )
    for entry in controllers:
        if entry.startswith("-") and _REQUIRED_CONTROLLERS.fullmatch(entry[1:]):
            yield FieldError(path, f"the cluster requires {entry[1:]}", f"remove {entry}")


def _validate_etcd_timeouts(flags: Mapping[str, FlagValue]) -> Iterator[FieldError]:
    heartbeat = str(flags.get("heartbeat-interval", 100))
    election = str(flags.get("election-timeout", 1000))
    if not re.fullmatch(r"\d{1,9} \d{1,9}", f"{heartbeat} {election}", re.ASCII):
        return
    if not 0 < 5 * int(heartbeat) <= int(election) <= 50_000:
        yield FieldError(
            "kubernetes.etcdArgs",
            f"election-timeout ({election} ms) must be at least 5 times a positive"
            f" heartbeat-interval ({heartbeat} ms), and at most 50000 ms",
            "set both, like heartbeat-interval: 250 and election-timeout: 2500",
        )


def _validate_scheduler_config(kubernetes: Kubernetes) -> Iterator[FieldError]:
    path, config = "kubernetes.schedulerConfig", kubernetes.scheduler_config
    for key, managed_key in (("clientConnection", "kubeconfig"), ("leaderElection", "leaderElect")):
        section = config.get(key, {})
        if not isinstance(section, dict):
            yield FieldError(f"{path}.{key}", "must be a mapping", "write its keys below it")
        elif managed_key in section:
            yield FieldError(f"{path}.{key}.{managed_key}", "Kubewright sets this key", "remove it")
    profiles = config.get("profiles")
    if isinstance(profiles, list) and profiles:
        names = [item.get("schedulerName") for item in profiles if isinstance(item, dict)]
        if names != [None] and "default-scheduler" not in names:
            yield FieldError(
                f"{path}.profiles",
                "must include default-scheduler, which schedules the system's pods",
                "add `- schedulerName: default-scheduler`",
            )
