"""Cilium's values with `kubernetes.kubeProxy.mode: none`."""

import pytest

from kubewright.components.addons.helm import merge_values
from tests import environment
from tests.addons.support import build_static_config, plan_releases, validate_values
from tests.configs import get_error_paths, read_example_config

WITHOUT_KUBE_PROXY = {"kubernetes": {"kubeProxy": {"mode": "none"}}}


def test_cilium_connects_to_the_endpoint_and_serves_the_configured_node_ports():
    config = build_static_config(
        cloud={"port": 8443},
        kubernetes={"apiServerArgs": {"service-node-port-range": "20000-22767"}},
    )
    values = plan_releases(merge_values(config, WITHOUT_KUBE_PROXY))["cilium"]["values"]
    assert validate_values(environment.get_shared_file("data/cilium"), values) == []
    assert values["kubeProxyReplacement"] is True
    assert (values["k8sServiceHost"], values["k8sServicePort"]) == ("api.example.com", "8443")
    assert values["nodePort"] == {"range": "20000,22767"}
    assert values["bpf"] == {"hostLegacyRouting": True}
    assert "cni" not in values


def test_cilium_leaves_services_to_kube_proxy_by_default():
    values = plan_releases(build_static_config())["cilium"]["values"]
    assert not values.keys() & {"kubeProxyReplacement", "k8sServiceHost", "nodePort"}


@pytest.mark.parametrize("value", [False, "false"])
def test_disabling_both_service_implementations_is_rejected(value):
    addons = {"cni": {"values": {"kubeProxyReplacement": value}}}
    config = build_static_config(addons=addons, **WITHOUT_KUBE_PROXY)
    assert get_error_paths(config) == ["addons.cni.values.kubeProxyReplacement"]


def test_a_cloud_with_only_a_host_firewall_requires_kube_proxy():
    config = merge_values(read_example_config("equinix-metal"), WITHOUT_KUBE_PROXY)
    assert get_error_paths(config) == ["kubernetes.kubeProxy.mode"]
