"""Checks every variant with Google's Terraform provider, offline."""

import pytest

from kubewright.components.addons.helm import merge_values
from tests.clouds.gcp.plugin import SdkSchema
from tests.clouds.gcp.tofu import FakeProjectApi, Tofu
from tests.clouds.gcp.variants import VARIANTS, get_plan, get_single_inputs


@pytest.fixture(scope="module")
def tofu(tmp_path_factory):
    with FakeProjectApi() as api:
        yield Tofu(tmp_path_factory.mktemp("tofu"), api.url)


@pytest.fixture(scope="module")
def resources(tofu):
    """The merged resources of all variants, because the provider's startup dominates the time."""
    merged = {}
    for variant in VARIANTS:
        merged = merge_values(merged, tofu.convert_resources(get_plan(variant), variant))
    return merged


def test_every_variant_validates_with_no_warning(tofu, resources):
    passed, output = tofu.run_check("validate", resources, tofu.convert_provider(get_plan("tuned")))
    assert passed and "Warning" not in output, output


def test_every_variant_can_be_planned(tofu, resources):
    passed, output = tofu.run_check("plan", resources)
    assert passed, output[-3000:]
    gcp_resources = [
        r for name in VARIANTS for r in get_plan(name).resources if r.type.startswith("gcp:")
    ]
    assert f"Plan: {len(gcp_resources) + 1} to add" in output


def test_validate_rejects_invalid_inputs(tofu, resources):
    invalid_inputs = {
        "google_compute_backend_service": {"default_prod_apiserver": {"protocol": "NOPE"}},
        "google_compute_subnetwork": {"tuned_prod_subnet_nodes": {"ip_cidr_range": "10.0.0.0/33"}},
        "google_compute_network": {"default_prod_network": {"name": "Bad_Name"}},
        "google_compute_router_nat": {"default_prod_nat": {"min_ports": 64}},
    }
    passed, output = tofu.run_check("validate", merge_values(resources, invalid_inputs))
    assert not passed
    assert [word for word in ("NOPE", "/33", "Bad_Name", "min_ports") if word not in output] == []


def test_plan_rejects_a_firewall_rule_with_no_source(tofu, resources):
    rule = resources["google_compute_firewall"]["default_prod_allow_ssh"] | {"source_ranges": None}
    passed, output = tofu.run_check("plan", {"google_compute_firewall": {"open": rule}})
    assert not passed
    assert "source_ranges" in output


def test_fake_provider_rejects_inputs_that_violate_the_sdk_types():
    token, health_check = (
        "gcp:compute/healthCheck:HealthCheck",
        get_single_inputs("default", "HealthCheck"),
    )
    assert SdkSchema().validate_inputs(token, health_check) == []
    assert SdkSchema().validate_inputs(
        token, health_check | {"httpsHealthCheck": {"port": "1", "path": "/"}}
    ) == [
        "httpsHealthCheck.port must be of type integer",
        "httpsHealthCheck.path is not a property",
    ]
    assert "network is required" in SdkSchema().validate_inputs("gcp:compute/firewall:Firewall", {})
