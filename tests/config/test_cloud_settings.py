"""Normalization and validation that depend on the cloud."""

import pytest

from kubewright import parse_config
from tests.configs import (
    build_example_config,
    build_host_entry,
    copy_with_values,
    get_error_texts,
    read_example_config,
)

HEALTH_CHECK = "cloud.controller.loadBalancers.healthCheck"


@pytest.mark.parametrize("cloud", ["hetzner", "gcp"])
def test_machine_types_and_zones_are_case_insensitive(cloud):
    zone = parse_config(read_example_config(cloud)).cloud.get_failure_domains()[0]
    machine_type = {"hetzner": "cx33", "gcp": "e2-standard-4"}[cloud]

    def parse_with_case(convert):
        group = {"count": 1, "machineType": convert(machine_type), "zones": [convert(zone)]}
        return parse_config(build_example_config(cloud, controlPlane=group, pools__extra=group))

    assert parse_with_case(str.upper) == parse_with_case(str.lower)


@pytest.mark.parametrize("cloud", ["hetzner", "gcp", "stackit"])
@pytest.mark.parametrize(
    "cidrs", [["0.0.0.0/0"], ["192.0.2.0/24", "0.0.0.0/0"], ["0.0.0.0/1", "128.0.0.0/1"]]
)
def test_an_api_list_of_all_addresses_equals_no_list(cloud, cidrs):
    actual, expected = (
        parse_config(build_example_config(cloud, access__api=api)) for api in (cidrs, None)
    )
    assert actual.access == expected.access


@pytest.mark.parametrize(
    ("cloud", "load_balancer"), [("hetzner", {"public": False}), ("gcp", {"type": "Internal"})]
)
def test_an_api_list_of_all_addresses_still_opens_a_private_endpoint(cloud, load_balancer):
    data = build_example_config(cloud, access__api=["0.0.0.0/0"], cloud__loadBalancer=load_balancer)
    assert list(map(str, parse_config(data).access.api)) == ["0.0.0.0/0"]


@pytest.mark.parametrize(
    "health_check", [{"interval": "5s"}, {"timeout": "20s"}, {"interval": "30s", "timeout": "1m"}]
)
def test_a_health_check_timeout_above_the_interval_is_rejected(health_check):
    errors = get_error_texts(
        copy_with_values(read_example_config("hetzner"), {HEALTH_CHECK: health_check})
    )
    assert list(errors) == [f"{HEALTH_CHECK}.timeout"]


def test_a_health_check_timeout_may_equal_the_interval():
    parse_config(
        copy_with_values(read_example_config("hetzner"), {HEALTH_CHECK: {"interval": "10s"}})
    )


def test_the_firewall_hint_names_the_configured_node_ports():
    path = "cloud.controller.loadBalancers.usePrivateIp"
    changes = {path: False, "kubernetes.apiServerArgs.service-node-port-range": "20000-22767"}
    assert (
        "open 20000-22767"
        in get_error_texts(copy_with_values(read_example_config("hetzner"), changes))[path]
    )


@pytest.mark.parametrize("cloud", ["hetzner", "stackit"])
def test_the_api_list_must_overlap_the_ssh_list(cloud):
    data = build_example_config(cloud, access={"ssh": ["198.51.100.9/32"], "api": ["192.0.2.0/24"]})
    assert "198.51.100.9/32" in get_error_texts(data)["access.api"]
    parse_config(copy_with_values(data, {"access.api": ["192.0.2.0/24", "198.51.100.0/24"]}))
    parse_config(copy_with_values(data, {"access.jumpHost": build_host_entry(1)}))
