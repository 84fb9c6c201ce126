"""The value formats of the kube-apiserver flags that are checked offline."""

import re
from collections.abc import Callable

from kubewright.config.api_server_flags import (
    ISSUER_FLAG,
    parse_port_range,
)
from kubewright.config.scalars import parse_duration

# The spellings of Go's strconv.ParseBool and time.ParseDuration.
FALSE_PATTERN = "0|f|F|false|False|FALSE"
_BOOLEAN = f"1|t|T|true|True|TRUE|{FALSE_PATTERN}"
DURATION_PATTERN = r"0|((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+"


def _create_matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.ASCII).fullmatch


def _is_token_expiration(value: str) -> bool:
    return bool(re.fullmatch(DURATION_PATTERN, value)) and (
        parse_duration(value) == 0 or 3600 <= parse_duration(value) <= 2**32
    )


def _is_goaway_chance(value: str) -> bool:
    return bool(re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE]-?\d+)?", value)) and float(value) <= 0.02


# A pattern of flag names, a predicate on each value, the value's description, and an example.
VALUE_FORMATS: tuple[tuple[str, Callable[[str], object], str, str], ...] = (
    (
        "(contention-)?profiling|allow-privileged|watch-cache|disable-http2-serving"
        "|enable-(aggregator-routing|bootstrap-token-auth|garbage-collector|priority-and-fairness)"
        "|service-account-(lookup|extend-token-expiration)|shutdown-send-retry-after"
        "|audit-log-(compress|truncate-enabled)|encryption-provider-config-automatic-reload",
        _create_matcher(_BOOLEAN),
        "true or false",
        "true",
    ),
    (
        "event-ttl|(kubelet|request|storage-initialization)-timeout|shutdown-delay-duration"
        "|(livez|shutdown-watch-termination)-grace-period|etcd-.*-(interval|period|timeout)"
        "|auth(entication-token|orization)-webhook-cache-.*ttl|audit-.*-(max-wait|initial-backoff)",
        _create_matcher(DURATION_PATTERN),
        "a non-negative duration with a unit (ms, s, m or h)",
        "90s",
    ),
    (
        "v|max-(mutating-)?requests-inflight|min-request-timeout|delete-collection-workers"
        "|default-(not-ready|unreachable)-toleration-seconds|http2-max-streams-per-connection"
        "|audit-log-maxsize|lease-reuse-duration-seconds|max-connection-bytes-per-sec",
        _create_matcher(r"\d+"),
        "a non-negative integer",
        "4",
    ),
    ("service-account-max-token-expiration", _is_token_expiration, "from 1h to 2^32 s", "24h"),
    ("goaway-chance", _is_goaway_chance, "from 0 to 0.02", "'0.001'"),
    (
        "service-node-port-range",
        parse_port_range,
        "an ascending port range within 1-65535",
        "30000-32767",
    ),
    (
        "bind-address",
        _create_matcher(r"0\.0\.0\.0|::"),
        "a wildcard address, since clients use both the loopback and the node address",
        "0.0.0.0",
    ),
    ("tls-min-version", _create_matcher("VersionTLS1[23]"), "TLS 1.2 or 1.3", "VersionTLS13"),
    ("audit-(log|webhook)-mode", _create_matcher("batch|blocking(-strict)?"), "a mode", "batch"),
    ("audit-log-format", _create_matcher("json|legacy"), "json or legacy", "json"),
    ("logging-format", _create_matcher("json|text"), "json or text", "json"),
    ("storage-backend", _create_matcher("etcd3"), "etcd3", "etcd3"),
    ("kubelet-certificate-authority", _create_matcher("/.+"), "an absolute path", "/etc/ca.crt"),
    (
        "service-account-jwks-uri",
        _create_matcher(r"https://\S+"),
        "an https URL",
        "https://oidc.example.com/keys",
    ),
    (ISSUER_FLAG, _create_matcher(r"[^\s,]+"), "one issuer, or a list", "https://oidc.example.com"),
    (
        "feature-gates",
        _create_matcher(rf"(\w+:)?[A-Z]\w* *= *({_BOOLEAN})"),
        "a list of Name=true or Name=false",
        "MutatingAdmissionPolicy=true",
    ),
    (
        "oidc-signing-algs",
        _create_matcher("(RS|ES|PS)(256|384|512)"),
        "a list of asymmetric JOSE algorithms",
        "RS256,ES256",
    ),
    ("oidc-required-claim", _create_matcher("[^=]+=.*"), "claim=value", "hd=example.com"),
    (
        "authorization-mode",
        _create_matcher("Node|RBAC|Webhook|ABAC|AlwaysAllow|AlwaysDeny"),
        "a list of Node, RBAC, Webhook and ABAC",
        "Node,RBAC",
    ),
)
