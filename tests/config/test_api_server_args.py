"""`apiServerArgs`: validation, and the flags rendered for machines and hosted control planes."""

import pytest

from kubewright import parse_config
from kubewright.components.hosted import api_server as hosted_api_server
from kubewright.config.hosted import Hosted
from kubewright.config.kubernetes import Kubernetes
from kubewright.kubeadm import documents
from tests.config.samples import build_local_config, build_static_config
from tests.configs import get_error_texts
from tests.lifecycle.support import build_control_plane_inputs

DEFAULT_ISSUER = "https://kubernetes.default.svc.cluster.local"
CUSTOM_ISSUER = "https://oidc.example.com"
OIDC = {"issuerUrl": "https://id.example.com", "clientId": "k8s", "groupsClaim": "groups"}


def render_machine_flags(changes):
    inputs = build_control_plane_inputs(build_static_config(changes))
    arguments = documents.build_cluster_configuration(inputs.cluster, inputs.node)["apiServer"][
        "extraArgs"
    ]
    return [(argument["name"], argument["value"]) for argument in arguments]


def render_hosted_flags(changes):
    kubernetes = parse_config(build_static_config(changes)).kubernetes
    deployment = hosted_api_server.build_deployment(
        "tenant", Hosted(), kubernetes, "files", konnectivity=False, verify_kubelets=False
    )
    command = deployment["spec"]["template"]["spec"]["containers"][0]["command"]
    return [tuple(argument.removeprefix("--").split("=", 1)) for argument in command[1:]]


@pytest.fixture(params=[render_machine_flags, render_hosted_flags], ids=["machines", "hosted"])
def render_flags(request):
    return request.param


@pytest.mark.parametrize(
    ("flag", "value", "expected"),
    [
        ("enable-admission-plugins", "AlwaysPullImages", ["AlwaysPullImages,NodeRestriction"]),
        ("enable-admission-plugins", "", ["NodeRestriction"]),
        ("enable-admission-plugins", "NodeRestriction, Priority", ["NodeRestriction,Priority"]),
        ("enable-admission-plugins", ["NodeRestriction", "Priority"], ["NodeRestriction,Priority"]),
        ("service-account-issuer", CUSTOM_ISSUER, [CUSTOM_ISSUER, DEFAULT_ISSUER]),
        ("service-account-issuer", DEFAULT_ISSUER, [DEFAULT_ISSUER]),
        (
            "service-account-issuer",
            [CUSTOM_ISSUER, DEFAULT_ISSUER],
            [CUSTOM_ISSUER, DEFAULT_ISSUER],
        ),
        (
            "service-account-issuer",
            [DEFAULT_ISSUER, CUSTOM_ISSUER],
            [DEFAULT_ISSUER, CUSTOM_ISSUER],
        ),
        ("api-audiences", "vault", [f"vault,{DEFAULT_ISSUER}"]),
        ("requestheader-allowed-names", "", ["front-proxy-client"]),
        ("requestheader-group-headers", "X-Group", ["X-Group,X-Remote-Group"]),
        ("authorization-mode", ["RBAC", "Node"], ["RBAC,Node"]),
        ("oidc-signing-algs", "ES256", ["ES256"]),
        ("oidc-required-claim", ["b=$(X)", "a=1"], ["b=$$(X)", "a=1"]),
        ("audit-log-format", "json", ["json"]),
        ("encryption-provider-config-automatic-reload", True, ["true"]),
    ],
)
def test_user_values_are_merged_with_required_values(render_flags, flag, value, expected):
    flags = render_flags({"kubernetes.oidc": OIDC, "kubernetes.apiServerArgs": {flag: value}})
    assert [value for name, value in flags if name == flag] == expected


def test_an_additional_key_file_keeps_the_cluster_key(render_flags):
    flags = render_flags({"kubernetes.apiServerArgs.service-account-key-file": "/etc/old.pub"})
    directory = "pki" if render_flags is render_machine_flags else "kubewright"
    assert [value for name, value in flags if name == "service-account-key-file"] == [
        "/etc/old.pub",
        f"/etc/kubernetes/{directory}/sa.pub",
    ]


def test_empty_oidc_prefixes_disable_prefixing(render_flags):
    flags = dict(
        render_flags({"kubernetes.oidc": OIDC | {"groupsPrefix": "", "usernamePrefix": ""}})
    )
    assert (flags["oidc-groups-prefix"], flags["oidc-username-prefix"]) == ("", "-")


def test_unrelated_flags_are_rendered_unchanged():
    """Any difference from this rendering restarts the API servers of existing clusters."""
    flags = {"event-ttl": "2h", "feature-gates": "A=true, B=false", "no-such-flag": "1"}
    inputs = build_control_plane_inputs(
        build_local_config({"kubernetes.apiServerArgs": flags, "kubernetes.audit.enabled": False})
    )
    api_server = documents.build_cluster_configuration(inputs.cluster, inputs.node)["apiServer"]
    assert list(api_server) == ["certSANs", "extraArgs", "extraVolumes"]
    assert ["{name}={value}".format(**argument) for argument in api_server["extraArgs"]] == [
        "admission-control-config-file=/etc/kubernetes/kubewright/admission.yaml",
        "encryption-provider-config=/etc/kubernetes/kubewright/encryption.yaml",
        "event-ttl=2h",
        "feature-gates=A=true, B=false",
        "no-such-flag=1",
        "profiling=false",
        f"shutdown-delay-duration={inputs.cluster.failover_seconds}s",
        "shutdown-send-retry-after=true",
    ]


@pytest.mark.parametrize(
    ("flag", "value", "expected"),
    [
        ("authorization-mode", "RBAC", "must include Node and RBAC"),
        ("authorization-mode", "Node,RBAC,AlwaysAllow", "remove AlwaysAllow"),
        ("authorization-mode", "Node,RBAC,RBAC", "list it once"),
        ("authorization-mode", "Node,RBAC,rbac", "write it like Node,RBAC"),
        ("authorization-mode", "Node,RBAC,Webhook", "add authorization-webhook-config-file"),
        ("authorization-policy-file", "/etc/policy", "add ABAC"),
        ("authorization-config", "/etc/authorization.yaml", "use authorization-mode"),
        ("admission-control", "LimitRanger", "use enable-admission-plugins"),
        ("disable-admission-plugins", "NodeRestriction", "cannot be disabled"),
        ("disable-admission-plugins", "LimitRanger, ServiceAccount", "remove ServiceAccount"),
        ("disable-admission-plugins", ["PodSecurity"], "kubernetes.podSecurity"),
        ("enable-admission-plugins", "AlwaysPullImage", "write AlwaysPullImages"),
        ("enable-admission-plugins", "AlwaysDeny", "rejects every write"),
        ("enable-admission-plugins", "EventRateLimit", "admission configuration"),
        ("service-account-lookup", False, "must not be false"),
        ("enable-bootstrap-token-auth", 0, "workers could not join"),
        ("service-account-signing-key-file", "/etc/other.key", "Kubewright sets"),
        ("service-account-issuer", "", "one issuer"),
        ("service-account-issuer", "https://a,https://b", "or a list"),
        ("service-account-issuer", ["a", "a"], "list it once"),
        ("service-account-issuer", [], "empty list"),
        ("service-account-max-token-expiration", "30m", "from 1h"),
        ("service-account-jwks-uri", "http://example.com", "https URL"),
        ("kubelet-certificate-authority", "", "absolute path"),
        ("tls-min-version", "VersionTLS10", "TLS 1.2"),
        ("bind-address", "127.0.0.1", "wildcard"),
        ("runtime-config", "api/all=false", "disables APIs"),
        ("service-node-port-range", "32767-30000", "ascending"),
        ("service-node-port-range", "30000-70000", "65535"),
        ("event-ttl", "1d", "duration"),
        ("event-ttl", ["1h", "2h"], "takes one value"),
        ("max-requests-inflight", -1, "non-negative integer"),
        ("goaway-chance", "0.5", "0.02"),
        ("profiling", "yes", "true or false"),
        ("feature-gates", "NodeSwap", "Name=true"),
        ("oidc-signing-algs", "ES256", "set kubernetes.oidc"),
        ("oidc-client-id", "k8s", "set kubernetes.oidc.clientId"),
        ("audit-log-maxage", 7, "set kubernetes.audit.maxAgeDays"),
        ("etcd-servers", "https://etcd", "Kubewright sets this flag. remove it. "),
    ],
)
def test_invalid_or_unsafe_flags_are_rejected(flag, value, expected):
    path = f"kubernetes.apiServerArgs.{flag}"
    errors = get_error_texts(build_local_config({path: value}))
    assert list(errors) == [path]
    assert expected in errors[path]


def test_a_plugin_cannot_be_enabled_and_disabled():
    flags = {"enable-admission-plugins": "LimitRanger", "disable-admission-plugins": "LimitRanger"}
    errors = get_error_texts(build_local_config({"kubernetes.apiServerArgs": flags}))
    assert list(errors) == ["kubernetes.apiServerArgs.disable-admission-plugins"]


def test_an_invalid_list_item_is_reported_by_index():
    errors = get_error_texts(
        build_local_config({"kubernetes.apiServerArgs.api-audiences": ["a", {}]})
    )
    assert list(errors) == ["kubernetes.apiServerArgs.api-audiences[1]"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("20000-22767", "20000-22767"), ("30000+100", "30000-30100"), (30000, "30000-30000")],
)
def test_every_port_range_notation_is_accepted(value, expected):
    config = parse_config(
        build_local_config({"kubernetes.apiServerArgs.service-node-port-range": value})
    )
    assert config.kubernetes.node_ports == expected


def test_stored_state_with_a_rejected_flag_can_be_parsed():
    flags = {"authorization-mode": "AlwaysAllow", "event-ttl": "1d"}
    stored = Kubernetes.model_validate({"version": "1.34.3", "apiServerArgs": flags})
    assert stored.api_server_args == flags
