"""Validates the manifests with a real API server and kubeadm."""

import subprocess
from ipaddress import IPv4Address, IPv4Network

import pytest

from kubewright import parse_config
from kubewright.provider.hosted import objects
from kubewright.provider.hosted.inputs import TenantInputs
from kubewright.provider.hosted.tunnel import PROXY_NAMESPACE
from kubewright.stacks.plan import SECRET, UNKNOWN, plan_cluster
from tests.configs import build_host_entry, build_local_config, get_error_paths
from tests.hosted.configs import DOMAIN, build_tenant_config


def replace_placeholders(value):
    if isinstance(value, dict):
        return {key: replace_placeholders(item) for key, item in value.items() if item != SECRET}
    if isinstance(value, list):
        return [replace_placeholders(item) for item in value]
    return "placeholder" if value == UNKNOWN else value


def plan_manifests(data):
    plan = plan_cluster(parse_config(data))
    return plan, [
        replace_placeholders(r.inputs) for r in plan.resources if r.type.startswith("kubernetes:")
    ]


def assert_accepted(api_server, items):
    """The `warn` label makes the dry run report workloads that violate the `restricted` level."""
    [namespace] = [item for item in items if item["kind"] == "Namespace"]
    labels = namespace["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    labels["pod-security.kubernetes.io/warn"] = "restricted"
    api_server.apply([namespace], "--field-manager=labels")
    api_server.dry_run(item for item in items if item is not namespace)


@pytest.mark.parametrize(
    ("expose", "endpoint"),
    [
        ("NodePort", f"https://a.{DOMAIN}:30443"),
        ("Tunneling", f"https://a.{DOMAIN}:30443"),
        ("LoadBalancer", UNKNOWN),
    ],
)
def test_api_server_accepts_the_control_plane_manifests(api_server, expose, endpoint):
    requests = {"apiServer": {"memory": "1Gi"}}
    hosted = {"nodePort": 30443, "replicas": 3, "konnectivity": True, "requests": requests}
    plan, items = plan_manifests(build_tenant_config(expose=expose, **hosted))
    assert plan.outputs["endpoint"] == endpoint
    assert_accepted(api_server, items)

    by_name = {(item["kind"], item["metadata"]["name"]): item for item in items}
    pod = by_name["Deployment", "apiserver"]["spec"]["template"]["spec"]
    server, konnectivity = pod["containers"]
    assert server["resources"]["requests"] == {"cpu": "100m", "memory": "1Gi"}
    assert "--server-count=3" in konnectivity["command"]
    assert (("Service", "tunnel") in by_name) == (expose == "Tunneling")
    assert [r.inputs["data"] for r in plan.of_type("kubernetes:core/v1:Secret")] == [SECRET] * 3


def is_egress_allowed(policies, address):
    """Whether an `ipBlock` of any declared NetworkPolicy admits traffic to `address`."""
    blocks = [
        peer["ipBlock"]
        for policy in policies
        for rule in policy["spec"]["egress"]
        for peer in rule.get("to", ())
        if "ipBlock" in peer
    ]
    ip = IPv4Address(address)
    return any(
        ip in IPv4Network(block["cidr"])
        and not any(ip in IPv4Network(cidr) for cidr in block.get("except", ()))
        for block in blocks
    )


@pytest.mark.parametrize(
    ("settings", "expected_private_addresses"),
    [
        ({}, []),
        ({"allowedEgress": ["172.16.5.0/24"]}, ["172.16.5.1"]),
        ({"konnectivity": False}, ["10.244.1.1", "192.168.1.11"]),
    ],
)
def test_api_server_egress_to_private_cidrs_is_denied_by_default(
    api_server, settings, expected_private_addresses
):
    config = build_tenant_config(nodePort=30443, **settings) | {
        "cloud": {"kind": "static"},
        "pools": {
            "general": {"hosts": {"w1": build_host_entry(11) | {"nodeAddress": "192.168.1.11"}}}
        },
    }
    _, items = plan_manifests(config)
    policies = [item for item in items if item.get("kind") == "NetworkPolicy"]
    api_server.dry_run(policies)
    private_addresses = ["10.0.0.2", "10.244.1.1", "100.64.0.1", "169.254.169.254", "172.16.5.1"]
    private_addresses += ["172.16.6.1", "192.168.1.11", "192.168.1.12"]
    allowed = [address for address in private_addresses if is_egress_allowed(policies, address)]
    assert allowed == expected_private_addresses
    assert is_egress_allowed(policies, "203.0.113.1")


def get_memory_limits(**settings):
    _, items = plan_manifests(build_tenant_config(nodePort=30443, konnectivity=True, **settings))
    return {
        container["name"]: container["resources"]["limits"]["memory"]
        for item in items
        if item["kind"] in ("Deployment", "StatefulSet")
        for container in item["spec"]["template"]["spec"]["containers"]
    }


def test_every_tenant_container_has_a_memory_limit():
    assert get_memory_limits() == {
        "etcd": "2Gi",
        "kube-apiserver": "4Gi",
        "konnectivity-server": "1Gi",
        "kube-controller-manager": "1Gi",
        "kube-scheduler": "1Gi",
    }


def test_a_memory_limit_is_configurable_and_follows_a_large_request():
    limits = get_memory_limits(
        requests={"apiServer": {"memory": "6000M"}}, limits={"etcd": {"memory": "512Mi"}}
    )
    assert (limits["kube-apiserver"], limits["etcd"]) == ("12000M", "512Mi")


def test_a_memory_limit_below_the_request_is_rejected():
    config = build_tenant_config(
        nodePort=30443, requests={"etcd": {"memory": "1Gi"}}, limits={"etcd": {"memory": "1G"}}
    )
    assert [*get_error_paths(config)] == ["controlPlane.hosted.limits.etcd.memory"]


def test_api_server_accepts_the_tunneling_proxy_manifests(api_server):
    _, items = plan_manifests(build_local_config() | {"tunnelingProxy": {"nodePort": 31443}})
    assert {i["metadata"].get("namespace") for i in items} == {PROXY_NAMESPACE, None}
    assert_accepted(api_server, items)


@pytest.fixture(scope="module")
def tenant_manifests():
    endpoint = {"host": f"a.{DOMAIN}", "port": 6443}
    direct = endpoint | {"host": "192.0.2.1"}
    tenant = TenantInputs(
        secrets={},
        api={"endpoint": endpoint, "caCertificate": "a certificate", "direct": direct},
        name="a",
        kubernetes={"version": "1.34.3"},
        in_cluster={"host": "100.64.30.10", "port": 6443},
        tunnel=endpoint,
        konnectivity=endpoint,
        has_node_port_agent=True,
    )
    return objects.build_manifests_by_path(tenant)


def test_api_server_accepts_the_tenant_manifests(api_server, tenant_manifests):
    # The Endpoints kind causes a deprecation warning, but every cluster still has this object.
    api_server.dry_run(item for item in tenant_manifests.values() if item["kind"] != "Endpoints")


@pytest.mark.parametrize(
    ("hosted", "expected_endpoint", "has_agent"),
    [
        ({}, {"host": "192.0.0.8", "port": 6443}, True),
        ({"address": "192.0.2.1"}, {"host": UNKNOWN, "port": 30443}, False),
        ({"expose": "LoadBalancer"}, {"host": UNKNOWN, "port": 30443}, False),
    ],
)
def test_only_a_node_port_tenant_with_dns_has_the_agent(hosted, expected_endpoint, has_agent):
    plan, _ = plan_manifests(build_tenant_config(nodePort=30443, **hosted))
    [tenant] = plan.of_type("kubewright:hosted:Tenant")
    assert tenant.inputs["inCluster"] == expected_endpoint
    assert tenant.inputs["hasNodePortAgent"] == has_agent


def test_connected_konnectivity_agents_do_not_poll(tenant_manifests):
    """With `sync-forever`, every agent causes a connection and a TokenReview per interval."""
    path = "/apis/apps/v1/namespaces/kube-system/daemonsets/konnectivity-agent"
    [container] = tenant_manifests[path]["spec"]["template"]["spec"]["containers"]
    assert not [flag for flag in container["command"] if flag.startswith("--sync-forever")]
    assert "--keepalive-time=30s" in container["command"]


def test_kubeadm_accepts_the_config_maps_that_workers_read(tenant_manifests):
    config_maps = "/api/v1/namespaces/kube-system/configmaps"
    documents = [
        tenant_manifests[f"{config_maps}/{name}"]["data"][key]
        for name, key in (
            ("kubeadm-config", "ClusterConfiguration"),
            ("kubelet-config", "kubelet"),
            ("kube-proxy", "config.conf"),
        )
    ]
    init = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n"
    init += "localAPIEndpoint: {advertiseAddress: 192.0.2.1}\n"
    result = subprocess.run(
        ["kubeadm", "config", "validate", "--config=/dev/stdin"],
        input="---\n".join([init, *documents]),
        text=True,
        capture_output=True,
    )
    assert result.returncode == 0, result.stderr
    assert "unknown field" not in result.stderr
