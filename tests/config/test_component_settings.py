"""Control plane and kube-proxy settings: their validation, and kubeadm's output."""

import json

import pytest
import yaml

from kubewright import parse_config
from kubewright.core.errors import OperationError
from kubewright.kubeadm import bundles
from kubewright.provider.pki import Pki, PkiInputs
from tests.config.kubeadm import run_kubeadm_phase
from tests.config.samples import build_local_config, build_static_config
from tests.configs import get_error_texts
from tests.lifecycle.support import build_control_plane_inputs, build_pool_inputs

SPECIAL_TEXT = "a\"b'c $(NAME) `d` {{e}}\\f; g"
AUTHENTICATION = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n"
AUTHENTICATION_FILE = "apiServerFiles.authentication-config"
OIDC = {"issuerUrl": "https://id.example.com", "clientId": "k"}


def build_config(settings):
    return build_local_config({f"kubernetes.{key}": value for key, value in settings.items()})


def build_bundle(config):
    inputs = build_control_plane_inputs(config)
    return bundles.build_control_plane_bundle(
        inputs.cluster, inputs.node, inputs.secrets, inputs.machines[0]
    )


def read_container(directory, name):
    [manifest] = [f for f in directory.rglob(f"{name}.yaml") if f.parent.name != "patches"]
    return yaml.safe_load(manifest.read_text())["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("controllerManagerArgs.cluster-signing-key-file", "/a", "depends on this flag"),
        ("controllerManagerArgs.cluster-cidr", "10.0.0.0/8", "kubernetes.podCidr"),
        ("controllerManagerArgs.bind-address", "0.0.0.0", "kubernetes.exposeMetrics"),
        ("controllerManagerArgs.node-monitor-grace-period", 30, "with a unit"),
        ("controllerManagerArgs.controllers", ["deployment"], "must include *"),
        ("controllerManagerArgs.controllers", "*,-csrsigning", "requires csrsigning"),
        ("controllerManagerArgs.authorization-always-allow-paths", "/metrics", "/healthz"),
        ("schedulerArgs.leader-elect", False, "depends on this flag"),
        ("schedulerArgs.config", "/a", "kubernetes.schedulerConfig"),
        ("schedulerArgs.help", True, "exit"),
        ("schedulerArgs.feature-gates", [], "empty list"),
        ("schedulerConfig.clientConnection.kubeconfig", "/a", "Kubewright sets"),
        ("schedulerConfig.profiles", [{"schedulerName": "batch"}], "default-scheduler"),
        ("etcdArgs.force-new-cluster", True, "depends on this flag"),
        ("etcdArgs.listen-client-urls", "http://0.0.0.0:2379", "depends on this flag"),
        ("etcdArgs.client-cert-auth", False, "depends on this flag"),
        ("etcdArgs.listen-metrics-urls", "http://0.0.0.0:2381", "kubernetes.exposeMetrics"),
        ("etcdArgs.quota-backend-bytes", "8Gi", "no unit"),
        ("etcdArgs", {"heartbeat-interval": 250}, "at least 5 times"),
        ("clusterDomain", "prod.internal.", "no trailing dot"),
        ("kubeProxy.mode", "none", "bridge does not"),
        ("kubeProxy.mode", "ipvs", "nftables"),
        ("apiServerFiles.authentication-conf", {"content": "a"}, "write authentication-config"),
        ("apiServerFiles.tls-cert-file", {"content": "a"}, "use one of"),
        (AUTHENTICATION_FILE, {}, "exactly one"),
        (AUTHENTICATION_FILE, {"content": "a: ["}, "valid YAML"),
        (AUTHENTICATION_FILE, {"content": "kind: Policy"}, "not an AuthenticationConfiguration"),
        (AUTHENTICATION_FILE, {"content": AUTHENTICATION + "anonymous: {enabled: no}"}, "/readyz"),
    ],
)
def test_an_invalid_setting_is_rejected_by_name(key, value, expected):
    [(path, message)] = get_error_texts(build_config({key: value})).items()
    assert path == f"kubernetes.{key}"
    assert expected in message


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"oidc": OIDC}, "mutually exclusive with kubernetes.oidc"),
        ({"apiServerArgs.oidc-signing-algs": "ES256"}, "exclusive with authentication-config"),
        ({"apiServerArgs.authentication-config": "/a"}, "also set"),
        ({"version": "1.33.6"}, "requires Kubernetes 1.34"),
    ],
)
def test_authentication_config_conflicts(settings, expected):
    settings = settings | {AUTHENTICATION_FILE: {"content": AUTHENTICATION}}
    config = build_static_config({f"kubernetes.{key}": value for key, value in settings.items()})
    [message] = get_error_texts(config).values()
    assert expected in message


def test_a_file_satisfies_the_webhook_authorizer():
    settings = {
        "apiServerArgs.authorization-mode": "Node,RBAC,Webhook",
        "apiServerFiles.authorization-webhook-config-file": {"contentSecret": "webhook"},
    }
    parse_config(build_config(settings))


def test_kubeadm_renders_the_flags_unchanged(tmp_path):
    config = build_config(
        {
            "controllerManagerArgs": {"controllers": ["*", "-ttl"], "vmodule": SPECIAL_TEXT},
            "schedulerArgs": {"vmodule": SPECIAL_TEXT},
            "schedulerConfig": {"percentageOfNodesToScore": 5, "a": SPECIAL_TEXT},
            "etcdArgs": {"quota-backend-bytes": 2**33, "log-outputs": SPECIAL_TEXT},
            "apiServerFiles.tracing-config-file.content": SPECIAL_TEXT,
            "apiServerArgs.api-audiences": "vault",
            "clusterDomain": "prod.internal",
        }
    )
    run_kubeadm_phase(config, tmp_path, "control-plane", "all")
    escaped = SPECIAL_TEXT.replace("$", "$$")
    assert {"--controllers=*,-ttl,bootstrapsigner,tokencleaner", f"--vmodule={escaped}"} <= {
        *read_container(tmp_path, "kube-controller-manager")["command"]
    }
    directory, issuer = "/etc/kubernetes/kubewright", "https://kubernetes.default.svc.prod.internal"
    assert {
        f"--service-account-issuer={issuer}",
        f"--api-audiences=vault,{issuer}",
        f"--tracing-config-file={directory}/tracing-config-file",
    } <= {*read_container(tmp_path, "kube-apiserver")["command"]}
    assert (tmp_path / f"root{directory}/tracing-config-file").read_text() == f"{SPECIAL_TEXT}\n"

    scheduler = read_container(tmp_path, "kube-scheduler")
    assert f"--vmodule={escaped}" in scheduler["command"]
    assert directory not in [mount["mountPath"] for mount in scheduler["volumeMounts"]]
    scheduler_config = (tmp_path / f"root{directory}/scheduler.yaml").read_text()
    assert '"percentageOfNodesToScore": 5}' in scheduler_config
    assert json.loads(scheduler_config)["a"] == SPECIAL_TEXT

    run_kubeadm_phase(config, tmp_path, "etcd", "local")
    assert {"--quota-backend-bytes=8589934592", f"--log-outputs={escaped}"} <= {
        *read_container(tmp_path, "etcd")["command"]
    }


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kubeProxy.mode": "nftables"}, set()),
        ({"schedulerConfig.parallelism": 4}, {"API_DIGEST"}),
        ({"apiServerFiles.tracing-config-file.content": "a"}, {"API_DIGEST"}),
        ({"etcdArgs.snapshot-count": 5000}, {"API_DIGEST", "ETCD_DIGEST"}),
        ({"exposeMetrics": True}, {"API_DIGEST", "ETCD_DIGEST"}),
    ],
)
def test_a_setting_restarts_only_its_components(settings, expected):
    default, changed = (
        set(build_bundle(build_config(item))["control_plane.env"].splitlines())
        for item in ({}, settings)
    )
    assert {line.partition("=")[0] for line in changed - default} == expected


def test_an_explicit_flag_replaces_its_default(tmp_path):
    def get_tls_flags(name):
        command = read_container(tmp_path, name)["command"]
        return sorted(flag for flag in command if flag.startswith(("--tls-min", "--tls-cipher")))

    flags = {"tls-cipher-suites": "TLS_AES_128_GCM_SHA256", "tls-min-version": "VersionTLS13"}
    run_kubeadm_phase(build_config({"apiServerArgs": flags}), tmp_path, "control-plane", "all")
    assert get_tls_flags("kube-apiserver") == [f"--{name}={value}" for name, value in flags.items()]
    assert get_tls_flags("kube-scheduler")[1] == "--tls-min-version=VersionTLS12"


def test_metrics_on_own_hosts_are_open_to_the_pods_and_exactly_those_hosts():
    config = build_static_config({"kubernetes.exposeMetrics": True})
    groups = parse_config(config).groups.values()
    addresses = {host.address for group in groups for host in group.hosts.values()}
    sources = build_control_plane_inputs(config).node.metrics_sources
    assert set(sources) == {"10.244.0.0/16", *addresses}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"clusterDomain": "prod.internal"}, "clusterDomain: cannot change from cluster.local"),
        ({"kubeProxy.mode": "none"}, "mode: cannot change from iptables or nftables to none"),
    ],
)
@pytest.mark.parametrize("is_released_state", [False, True])
def test_an_immutable_setting_cannot_change(settings, expected, is_released_state):
    def build_inputs(changes):
        config = parse_config(
            build_static_config({f"kubernetes.{k}": v for k, v in changes.items()})
        )
        return PkiInputs(fixed_settings=config.get_immutable_fields())

    old = PkiInputs(fixed_settings={}) if is_released_state else build_inputs({})
    Pki(None).check(build_inputs({"kubeProxy.mode": "nftables"}), old)
    with pytest.raises(OperationError, match=expected):
        Pki(None).check(build_inputs(settings), old)


@pytest.mark.parametrize(
    ("count", "value", "expected"), [(4, "25%", 1), (11, "25%", 2), (2, "10%", 1), (4, "3", 3)]
)
def test_max_unavailable_rounds_down_to_at_least_one(count, value, expected):
    config = build_local_config({"pools.web": {"count": count, "maxUnavailable": value}})
    assert build_pool_inputs(config).max_unavailable == expected


@pytest.mark.parametrize("value", [0, "0%", "101%", "2.5%", "half", True])
def test_an_invalid_max_unavailable_is_rejected(value):
    errors = get_error_texts(build_local_config({"pools.web.maxUnavailable": value}))
    assert list(errors) == ["pools.web.maxUnavailable"]
