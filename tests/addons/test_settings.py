"""The effects and the validation of add-on settings."""

import re
from ipaddress import IPv4Address, IPv4Network, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubewright import parse_config
from kubewright.components.addons import approver, cni, secret
from kubewright.components.addons.autoscaler import CloudPart, ClusterAutoscaler, ScalingGroup
from kubewright.components.addons.helm import merge_values
from kubewright.config import charts, versions
from kubewright.config.autoscaler import Autoscaler
from kubewright.stacks.plan import plan_program
from tests.addons.support import RELEASE_TOKEN, build_static_config, plan_releases
from tests.configs import get_error_paths, read_example_config

VALUES = {"values": {"a": 1}}
DISABLED = {"enabled": False}


def build_cni_settings(**settings):
    return {"addons": {"cni": settings}}


@pytest.mark.parametrize(
    ("path", "overrides"),
    [
        ("autoscaler.scaleDownUnreadyTime", {"autoscaler": {"scaleDownUnreadyTime": "5m"}}),
        ("addons.controller.values", {"addons": {"controller": VALUES}}),
        ("addons.csi.version", {"addons": {"csi": {"version": "1.2.3"}}}),
        ("addons.cni.values", build_cni_settings(**VALUES, **DISABLED)),
        ("addons.cni.values", build_cni_settings(**VALUES) | {"kubernetes": {"cni": "none"}}),
        ("addons.csrApprover.values", {"addons": {"cni": DISABLED, "csrApprover": VALUES}}),
        ("addons.cni.values", build_cni_settings(values={"a": {"b": [None]}})),
        ("addons.cni.version", build_cni_settings(version="^1.20")),
        ("addons.cni.repository", build_cni_settings(repository="https://me:pw@example.com")),
        (
            "addons.cni.values.bpf.hostLegacyRouting",
            build_cni_settings(values={"bpf": {"hostLegacyRouting": False}}),
        ),
    ],
)
def test_invalid_addon_setting_is_rejected(path, overrides):
    assert get_error_paths(build_static_config(**overrides)) == [path]


@pytest.mark.parametrize(
    ("path", "autoscaler"),
    [
        ("scaleDownUnneededTime", {"scaleDownUnneededTime": "-5m"}),
        ("scaleDownDelayAfterAdd", {"scaleDownDelayAfterAdd": "1d"}),
        ("scaleDownUnreadyTime", {"scaleDownUnreadyTime": 20}),
        ("serviceMonitorLabels", {"serviceMonitorLabels": {"team": "a"}}),
        ("namespace", {"namespace": "scaling", **DISABLED}),
        ("values.extraArgs.v", {"values": {"extraArgs": {"v": 5}}}),
    ],
)
def test_invalid_autoscaler_setting_is_rejected(path, autoscaler):
    cluster = read_example_config("equinix-metal") | {"autoscaler": autoscaler}
    assert get_error_paths(cluster) == [f"autoscaler.{path}"]


def test_autoscaler_with_host_network_requires_kube_system():
    cluster = read_example_config("gcp") | {"autoscaler": {"namespace": "scaling"}}
    assert get_error_paths(cluster) == ["autoscaler.namespace"]


def test_chart_on_the_local_cloud_requires_egress():
    cluster = merge_values(read_example_config("local"), {"kubernetes": {"cni": "flannel"}})
    assert get_error_paths(cluster) == ["kubernetes.cni"]
    assert "flannel" in plan_releases(merge_values(cluster, {"cloud": {"egress": True}}))


def test_controller_without_a_chart_rejects_values():
    cluster = read_example_config("stackit") | {"addons": {"controller": VALUES, "csi": DISABLED}}
    assert get_error_paths(cluster) == ["addons.controller.values"]


def test_values_version_and_repository_can_be_overridden():
    releases = plan_releases(
        build_static_config(
            addons={
                "cni": {
                    "values": {"operator": {"tolerations": [], "replicas": 3}},
                    "repository": "oci://registry.example.com/charts/",
                    "version": "1.20.1",
                },
                "csrApprover": {"repository": "https://charts.example.com"},
            }
        )
    )
    cilium, other = releases["cilium"], releases["kubelet-csr-approver"]
    assert (cilium["chart"], cilium["version"]) == (
        "oci://registry.example.com/charts/cilium",
        "1.20.1",
    )
    assert "repositoryOpts" not in cilium
    assert other["repositoryOpts"] == {"repo": "https://charts.example.com"}
    operator = cilium["values"]["operator"]
    assert (operator["tolerations"], operator["replicas"], operator["rollOutPods"]) == ([], 3, True)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"addons": {"csrApprover": DISABLED}}, ["cilium"]),
        ({"addons": {"cni": DISABLED}}, []),
        ({"kubernetes": {"cni": "flannel"}}, ["flannel", "kubelet-csr-approver"]),
    ],
)
def test_addon_can_be_disabled(overrides, expected):
    assert sorted(plan_releases(build_static_config(**overrides))) == expected


def test_flannel_selects_the_interface_of_the_node_address():
    host = {"address": "w1.example.com", "nodeAddress": "10.1.0.7"}
    cluster = build_static_config(
        kubernetes={"cni": "flannel"}, pools={"general": {"hosts": {"w1": host}}}
    )
    arguments = plan_releases(cluster)["flannel"]["values"]["flannel"]["args"]
    assert arguments[:3] == ["--ip-masq", "--kube-subnet-mgr", "--iface-regex=^10[.]1[.]0[.]7$"]


def test_flannel_finds_an_interface_on_a_static_host_that_is_being_removed():
    values = plan_releases(build_static_config(kubernetes={"cni": "flannel"}))["flannel"]["values"]
    assert values["flannel"]["args"][-1] == "--iface-can-reach=192.0.2.1"


def test_flannel_has_no_fallback_to_the_public_interface_of_a_cloud_machine():
    cluster = merge_values(read_example_config("hetzner"), {"kubernetes": {"cni": "flannel"}})
    arguments = plan_releases(cluster)["flannel"]["values"]["flannel"]["args"]
    assert [argument.partition("=")[0] for argument in arguments[2:]] == ["--iface-regex"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.ip_addresses(v=4), st.integers(8, 32), st.integers(0, 31))
def test_address_pattern_matches_exactly_its_cidr(address, length, bit):
    network = IPv4Network((address, length), strict=False)
    pattern = cni.build_address_pattern(str(network))
    for other in (address, IPv4Address(int(address) ^ 1 << bit)):
        assert bool(re.search(pattern, str(other))) == (other in network)


def test_approver_allows_only_the_names_and_addresses_of_cluster_nodes():
    hosts = approver.build_node_name_pattern(parse_config(build_static_config()), "0123456789ab")
    assert [n for n in ("w1", "w10", "a", "prod-x") if re.search(hosts, n)] == ["w1", "a"]
    machines = approver.build_node_name_pattern(
        parse_config(read_example_config("stackit")), "0123456789ab"
    )
    node_names = ["prod-cp-1-ab12f", "0123456789ab-burst-5f"]
    rejected = ["preprod-cp-1-ab12f", "kubernetes", "prod-api.default.svc"]
    assert [name for name in node_names + rejected if re.search(machines, name)] == node_names
    allowed = plan_releases(build_static_config())["kubelet-csr-approver"]["values"][
        "providerIpPrefixes"
    ]
    assert sorted(allowed) == [f"192.0.2.{last}/32" for last in (1, 11, 2, 3)]


def test_approver_allows_public_addresses_but_no_address_of_the_api():
    config = parse_config(build_static_config(kubernetes={"serviceCidr": "100.64.0.0/16"}))
    allowed_cidrs = approver.build_allowed_cidrs(
        config, ["10.0.0.0/8"], api_host="10.1.0.2", allow_public=True
    )
    cidrs = list(map(ip_network, allowed_cidrs))
    public = ["203.0.113.9", "10.1.0.1", "100.65.0.1", "2001:db8::1"]
    rejected = [
        "100.64.0.1",
        "10.1.0.2",
        "10.244.0.5",
        "192.168.1.1",
        "127.0.0.1",
        "169.254.169.254",
        "fd00::1",
    ]
    allowed = [a for a in public + rejected if any(ip_network(a)[0] in cidr for cidr in cidrs)]
    assert allowed == public


@pytest.mark.parametrize("api_host", ["192.0.2.1", "api.example.com"])
def test_approver_allows_a_static_host_that_is_the_api_endpoint(api_host):
    config, cidrs = parse_config(build_static_config()), ["192.0.2.1/32", "192.0.2.2/32"]
    allowed = approver.build_allowed_cidrs(config, cidrs, api_host=api_host, allow_public=False)
    assert allowed == cidrs


def test_digest_depends_on_the_key_and_the_data():
    pairs = [("key", "hunter2"), ("key", "hunter3"), ("other", "hunter2")]
    assert (
        len({secret.compute_keyed_digest(key, {"password": password}) for key, password in pairs})
        == 3
    )


def plan_autoscaler(config=None, version="1.35.4", **cloud_arguments):
    cloud = CloudPart(
        **{"provider": "civo", "groups": [ScalingGroup("no", 0, 4)], **cloud_arguments}
    )
    plan = plan_program(
        lambda: ClusterAutoscaler(
            "a", config or Autoscaler(), cloud=cloud, kubernetes_version=version, digest_key="key"
        )
    )
    return [release.inputs for release in plan.of_type(RELEASE_TOKEN)]


def test_autoscaler_default_values():
    (release,) = plan_autoscaler()
    values = release["values"]
    assert (release["namespace"], values["serviceMonitor"]["enabled"]) == ("kube-system", False)
    assert values["autoscalingGroups"] == [{"name": "no", "minSize": 0, "maxSize": 4}]
    assert values["nodeSelector"] == {"node-role.kubernetes.io/control-plane": ""}
    expected = {
        "scale-down-unneeded-time": "10m",
        "scale-down-delay-after-add": "10m",
        "scale-down-unready-time": "20m",
        "enforce-node-group-min-size": "true",
    }
    assert merge_values(values["extraArgs"], expected) == values["extraArgs"]


@pytest.mark.parametrize("minor", versions.END_OF_LIFE)
def test_autoscaler_image_matches_the_kubernetes_minor_version(minor):
    (release,) = plan_autoscaler(version=f"1.{minor}.1")
    assert release["values"]["image"]["tag"].startswith(f"v1.{minor}.")
    assert release["version"] == charts.CLUSTER_AUTOSCALER.version


def test_invalid_autoscaler_arguments_are_rejected():
    with pytest.raises(ValueError, match="at least one group"):
        plan_autoscaler(groups=[])
    with pytest.raises(ValueError, match="min <= max"):
        ScalingGroup("a", 2, 1)
    with pytest.raises(ValueError, match=r"Kubernetes 1\.20"):
        plan_autoscaler(version="1.20.0")
    with pytest.raises(Exception, match=r"autoscaler\.namespace"):
        plan_autoscaler(Autoscaler(namespace="scaling"), host_network=True)
    assert plan_autoscaler(Autoscaler(enabled=False), secrets={"TOKEN": "unused"}) == []
