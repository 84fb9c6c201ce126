"""`api_address`, against Kubermatic's test cases and the edge cases that they do not cover."""

import json
import socket

import pytest

from kubewright.components.hosted import AddressError, Ingress, ServicePort, api_address
from kubewright.provider.hosted.address import choose_ip
from tests import environment

# Cases in which Kubermatic returns a malformed URL, or also returns an error.
REJECTED_CASES = {
    "api-service-without-ports": "has no port",
    "lb-pending": "still pending",
    "node-port-unallocated": "has no node port",
    "tunneling-no-records": "does not resolve",
}


@pytest.fixture(scope="module")
def reference():
    return json.loads(environment.get_shared_file("data/kubermatic/address-cases.json").read_text())


def compute_reference_address(reference, case_input):
    common, dns = reference["common"], reference["dns"] | case_input.get("extra_dns", {})
    service = case_input["api_service"]
    return api_address(
        case_input["strategy"],
        cluster_name=case_input["cluster_name"],
        namespace=common["namespace"],
        management_name=common["management_cluster_name"],
        dns_overwrite=case_input["dns_overwrite"],
        base_domain=common["base_domain"],
        ports=[ServicePort("", p["node_port"], p["target_port"]) for p in service["ports"]],
        ingress=[Ingress(**entry) for entry in case_input["front_lb"]["ingress"]],
        requested_ip=case_input["front_lb"]["requested_ip"],
        service_ingress=[Ingress(**entry) for entry in service["ingress"]],
        current_ip=case_input.get("current_ip", ""),
        resolve=lambda name: dns.get(name, []),
    )


def test_every_reference_case_matches_or_is_rejected(reference):
    cases = {case["id"]: case for case in reference["cases"] + reference["derived_cases"]}
    for name, message in REJECTED_CASES.items():
        with pytest.raises(AddressError, match=message):
            compute_reference_address(reference, cases.pop(name)["input"])
    assert len(cases) == 21
    for name, case in cases.items():
        actual = compute_reference_address(reference, case["input"])
        expected = case.get("expected") or case["upstream_result"]
        assert (
            actual.external_name,
            actual.ip,
            actual.port,
            actual.url,
            actual.service_url,
        ) == tuple(map(expected.get, ("external_name", "ip", "port", "url", "api_service_url"))), (
            name
        )
        assert actual.internal_name == reference["common"]["expected_internal_name"]


def test_reference_lookups_match(reference):
    assert reference["lookup_cases"]
    for case in reference["lookup_cases"]:
        actual = choose_ip(case["hostname"], reference["dns"].get, case["current_ip"])
        assert actual == case["expected_ip"]


def compute_address(strategy="NodePort", **overrides):
    arguments = {
        "cluster_name": "a",
        "namespace": "hosted-a",
        "management_name": "eu1",
        "base_domain": "example.com",
        "ports": [ServicePort("secure", 30443, 6443)],
        "resolve": lambda _: ["192.0.2.1"],
    }
    return api_address(strategy, **arguments | overrides)


def test_in_cluster_endpoint_is_the_agent_only_with_tunneling():
    assert compute_address().in_cluster.host_port == "192.0.2.1:30443"
    tunneled = compute_address("Tunneling", agent_ip="100.64.0.7")
    assert (tunneled.ip, tunneled.in_cluster.host_port) == ("192.0.2.1", "100.64.0.7:6443")


def test_the_port_is_chosen_by_name():
    ports = [ServicePort("konnectivity", 30444), ServicePort("secure", 30443)]
    assert compute_address(ports=ports).port == 30443


def test_the_management_cluster_may_have_another_domain():
    actual = compute_address(cluster_domain="corp.internal").internal_name
    assert actual == "apiserver-external.hosted-a.svc.corp.internal."


def test_a_documentation_address_counts_as_public():
    ingress = [Ingress(ip="10.0.0.1"), Ingress(ip="203.0.113.7")]
    assert compute_address("LoadBalancer", ingress=ingress).ip == "203.0.113.7"


def test_ingress_host_name_takes_precedence_over_the_requested_ip():
    actual = compute_address(
        "LoadBalancer", ingress=[Ingress(hostname="lb.test")], requested_ip="10.0.0.1"
    )
    assert actual.url == "https://lb.test:30443"


def test_an_ipv6_service_url_has_brackets():
    assert (
        compute_address(service_ingress=[Ingress(ip="2001:db8::1")]).service_url
        == "https://[2001:db8::1]"
    )


def raise_resolution_error(_):
    raise socket.gaierror("Name or service not known")


@pytest.mark.parametrize(
    ("strategy", "overrides", "message"),
    [
        (
            "NodePort",
            {"resolve": raise_resolution_error},
            "a.eu1.example.com does not resolve: Name or service",
        ),
        ("NodePort", {"base_domain": ""}, "base domain"),
        ("Tunneling", {"ports": [ServicePort("secure", 0, "https")]}, "numeric target port"),
        ("Tunneling", {"agent_ip": ""}, "IP address for its agents"),
        ("Ingress", {}, "not one of NodePort, LoadBalancer, Tunneling"),
    ],
)
def test_invalid_arguments_raise_address_error(strategy, overrides, message):
    with pytest.raises(AddressError, match=message):
        compute_address(strategy, **overrides)
