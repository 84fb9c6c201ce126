"""Validates each example's add-ons against the charts' files and a real API server."""

import functools

import pytest

from kubewright import parse_config
from kubewright.components.addons.helm import merge_values
from kubewright.config import charts
from kubewright.stacks.plan import SECRET, UNKNOWN, plan_cluster
from tests import environment
from tests.addons import support
from tests.configs import read_example_config

EXAMPLES = sorted(
    file.name.split(".")[1]
    for file in environment.ROOT.glob("Pulumi.*.yaml")
    if file.name not in ("Pulumi.local.yaml", "Pulumi.hosted.yaml")
)


@functools.cache
def plan_example(name):
    return plan_cluster(parse_config(read_example_config(name)))


def validate_releases(releases):
    # The reference data lacks the approver's chart. Rendering the charts covers it.
    return {
        release["chart"]: support.validate_values(
            environment.get_shared_file(f"data/{release['chart']}"), release["values"]
        )
        for release in releases
        if release["chart"] != charts.CSR_APPROVER.name
    }


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_value_is_defined_by_its_chart(name):
    errors = validate_releases(r.inputs for r in plan_example(name).of_type(support.RELEASE_TOKEN))
    assert "cilium" in errors
    assert errors == {chart: [] for chart in errors}


@pytest.mark.parametrize("cni", ["cilium", "flannel"])
def test_native_routing_disables_the_overlay(cni):
    settings = {"podCidr": "10.0.128.0/17", "routing": "native", "cni": cni}
    releases = support.plan_releases(
        merge_values(read_example_config("hetzner"), {"kubernetes": settings})
    )
    assert validate_releases(releases.values()) == {
        name: [] for name in releases if "approver" not in name
    }
    values = releases[cni]["values"]
    if cni == "cilium":
        assert values["routingMode"] == "native"
        assert values["ipv4NativeRoutingCIDR"] == "10.0.128.0/17"
    else:
        assert (values["flannel"]["backend"], values["podCidr"]) == ("alloc", "10.0.128.0/17")


def test_validation_reports_an_unknown_key_and_a_wrong_type():
    cilium = environment.get_shared_file("data/cilium")
    assert support.validate_values(cilium, {"bpf": {"hostLegacyRoutng": True}}) == [
        "bpf.hostLegacyRoutng is not a value"
    ]
    assert "not of type" in support.validate_values(cilium, {"operator": {"replicas": "2"}})[0]


def _replace_placeholders(value):
    if isinstance(value, dict):
        replaced = {key: _replace_placeholders(item) for key, item in value.items()}
        if value.get("expression") == UNKNOWN:  # CEL, which the API server compiles
            replaced["expression"] = "true"
        return replaced | ({"stringData": {"key": "value"}} if "stringData" in value else {})
    if isinstance(value, list):
        return [_replace_placeholders(item) for item in value]
    return "placeholder" if value in (SECRET, UNKNOWN) else value


@pytest.mark.parametrize("name", EXAMPLES)
def test_api_server_accepts_every_plain_manifest(name, api_server):
    api_server.dry_run(
        _replace_placeholders(resource.inputs)
        for resource in plan_example(name).resources
        if resource.type.startswith("kubernetes:") and resource.type != support.RELEASE_TOKEN
    )
