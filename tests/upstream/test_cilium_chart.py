"""What Cilium's chart renders from Kubewright's values. The agent itself does not run."""

import pytest

from kubewright.config import charts
from tests.addons.render_charts import render_release
from tests.addons.support import build_static_config, plan_releases
from tests.upstream import programs


def render_cilium(tmp_path, **settings):
    """The rendered objects by (kind, name)."""
    chart = charts.CILIUM
    (tmp_path / chart.name).symlink_to(programs.find_chart(f"{chart.name}-{chart.version}"))
    release = plan_releases(build_static_config(**settings))[chart.name]
    objects = render_release(tmp_path, release, "1.36.3")
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def get_agent_config(objects):
    return objects["ConfigMap", "cilium-config"]["data"]


def test_wireguard_gets_the_network_mtu_and_the_mtu_updater(tmp_path):
    values = {"encryption": {"enabled": True, "type": "wireguard"}}
    objects = render_cilium(tmp_path, cloud={"mtu": 1450}, addons={"cni": {"values": values}})
    expected = {
        "mtu": "1450",
        "enable-wireguard": "true",
        "cni-chaining-mode": "portmap",
        "enable-route-mtu-for-cni-chaining": "true",
        "kube-proxy-replacement": "false",
    }
    assert {key: get_agent_config(objects).get(key) for key in expected} == expected


@pytest.mark.parametrize("endpoint", ["api.example.com", "192.0.2.100"])
def test_kube_proxy_replacement_does_not_need_the_kubernetes_service(tmp_path, endpoint):
    objects = render_cilium(
        tmp_path, cloud={"endpoint": endpoint}, kubernetes={"kubeProxy": {"mode": "none"}}
    )
    expected = {
        "kube-proxy-replacement": "true",
        "kube-proxy-replacement-healthz-bind-address": "0.0.0.0:10256",
        "node-port-range": "30000,32767",
        "enable-host-legacy-routing": "true",
        "cni-chaining-mode": None,
    }
    assert {key: get_agent_config(objects).get(key) for key in expected} == expected
    agent, operator = (
        objects[key]["spec"]["template"]["spec"]
        for key in (("DaemonSet", "cilium"), ("Deployment", "cilium-operator"))
    )
    config_container = next(c for c in agent["initContainers"] if c["name"] == "config")
    for container in (config_container, *agent["containers"], *operator["containers"]):
        environment = {item["name"]: item.get("value") for item in container["env"]}
        assert environment["KUBERNETES_SERVICE_HOST"] == endpoint
        assert environment["KUBERNETES_SERVICE_PORT"] == "6443"
    for pod in (agent, operator):
        assert pod["hostNetwork"]
        assert pod.get("dnsPolicy") != "ClusterFirstWithHostNet"  # cluster DNS is a Service too
