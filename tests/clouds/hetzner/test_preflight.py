"""Validation against the Hetzner API before any billable resource is created."""

import pytest

from kubewright.core.errors import OperationError
from kubewright.provider.clouds.hetzner.api import ApiAccess
from kubewright.provider.clouds.hetzner.preflight import (
    ExistingNetwork,
    MachineTypeRequirement,
    Preflight,
)
from tests.clouds.hetzner import spec
from tests.clouds.hetzner.project import TOKEN
from tests.clouds.hetzner.support import ResourceDriver


def build_requirement(**fields):
    defaults = {
        "server_type": "cx23",
        "image": "ubuntu-24.04",
        "location": "fsn1",
        "machine_names": ["a"],
    }
    return MachineTypeRequirement(config_path="pools.general", **defaults | fields)


def build_deprecation(year):
    return {"announced": "2000-01-01T00:00:00Z", "unavailable_after": f"{year}-01-01T00:00:00Z"}


@pytest.fixture
def driver(api):
    return ResourceDriver(Preflight, api)


@pytest.fixture
def run_preflight(driver):
    return lambda *requirements, **inputs: driver.up(
        **{"network_zone": "eu-central", "machine_type_requirements": list(requirements)} | inputs
    )


def test_a_hundred_servers_on_two_architectures_cost_three_requests(run_preflight, api):
    names = [f"server-{n}" for n in range(17)]
    combinations = [
        (server_type, location)
        for server_type in ("cx23", "cax21")
        for location in ("fsn1", "nbg1", "hel1")
    ]
    run_preflight(
        *(
            build_requirement(server_type=server_type, location=location, machine_names=names)
            for server_type, location in combinations
        )
    )
    assert api.calls == ["GET /server_types", "GET /images", "GET /images"]


@pytest.mark.parametrize(
    ("token", "expected"),
    [("b" * 64, "rejected by the Hetzner API"), (f"{TOKEN}\n", "has 65 characters")],
)
def test_invalid_token_is_reported_without_its_value(run_preflight, api, token, expected):
    with pytest.raises(OperationError, match=f"hcloud:token: {expected}") as caught:
        run_preflight(access=ApiAccess(token=token, endpoint=api.url))
    assert token.strip() not in str(caught.value)


def test_unreachable_api_is_reported_with_its_url(run_preflight, api):
    with type(api)(api.project).serve() as stopped_api:
        pass
    with pytest.raises(
        OperationError, match=f"Cannot connect to the Hetzner API at {stopped_api.url}"
    ):
        run_preflight(access=ApiAccess(token=TOKEN, endpoint=stopped_api.url))


def test_rate_limit_is_retried_beyond_the_sdk_retries(run_preflight, api):
    api.rate_limited_request_count = 20
    assert "waiting for Hetzner" in run_preflight(build_requirement()).log
    assert len(api.calls) == 22


def test_rate_limit_error_is_reported_after_the_retry_timeout(run_preflight, api, monkeypatch):
    monkeypatch.setattr("kubewright.provider.clouds.hetzner.api._RETRY_TIMEOUT_SECONDS", 0)
    api.rate_limited_request_count = 1000
    with pytest.raises(OperationError, match=r"GET /server_types .*rate_limit_exceeded") as caught:
        run_preflight()
    assert caught.value.__cause__.code == "rate_limit_exceeded"


def test_all_errors_are_reported_together(run_preflight, project):
    project.get_offer("cx33", "hel1")["available"] = False
    project.get_offer("cpx32", "fsn1")["deprecation"] = build_deprecation(2001)
    project.add_resource("image", "rocky-10", architecture="x86", os_flavor="rocky")
    snapshot = project.add_resource(
        "image", None, architecture="x86", os_flavor="ubuntu", disk_size=80
    )
    with pytest.raises(OperationError) as caught:
        run_preflight(
            build_requirement(server_type="cx22"),
            build_requirement(server_type="cx33", location="hel1"),
            build_requirement(server_type="cpx32"),
            build_requirement(image="rocky-10"),
            build_requirement(image=str(snapshot["id"])),
            build_requirement(image=str(snapshot["id"]), server_type="cax21"),
        )
    expected = [
        "machineType: Hetzner does not offer cx22 in fsn1. Fix: choose from cx23, cx33, cax21,",
        "machineType: cx33 is sold out in hel1",
        "machineType: Hetzner does not offer cpx32 in fsn1",
        "image: rocky-10 has the unsupported OS flavor rocky",
        f"image: {snapshot['id']} needs a disk of 80 GB",
        f"image: Hetzner has no image {snapshot['id']} for cax21 (arm)",
    ]
    for line, prefix in zip(str(caught.value).splitlines(), expected, strict=True):
        assert line.startswith(f"pools.general.{prefix}")


def test_sold_out_autoscaled_type_and_deprecated_type_only_warn(run_preflight, project):
    project.get_offer("cx33", "fsn1")["available"] = False
    project.get_offer("cx23", "fsn1")["deprecation"] = build_deprecation(2999)
    log = run_preflight(
        build_requirement(server_type="cx33", machine_names=[]), build_requirement()
    ).log
    assert "cx33 is sold out in fsn1" in log
    assert "until 2999" in log


def test_discontinued_server_type_blocks_only_new_servers(run_preflight, project):
    run_preflight(build_requirement(machine_names=["a", "b"]))
    project.get_offer("cx23", "fsn1")["deprecation"] = build_deprecation(2001)
    run_preflight(
        build_requirement(machine_names=["a"]),
        build_requirement(server_type="cx33", machine_names=["c"]),
    )
    with pytest.raises(OperationError, match="does not offer cx23"):
        run_preflight(build_requirement(machine_names=["a", "d"]))


@pytest.mark.parametrize("operation", ["refresh", "update"])
def test_discontinued_server_types_in_use_give_a_warning(run_preflight, project, operation):
    requirements = [
        build_requirement(),
        build_requirement(server_type="cx33", machine_names=[]),
        build_requirement(server_type="cpx32"),
        build_requirement(server_type="cax21"),
    ]
    driver = run_preflight(*requirements)
    assert driver.refresh().log == ""
    project.get_offer("cx23", "fsn1")["deprecation"] = build_deprecation(2001)
    project.remove_resource("server_type", project.get_by_name("server_type", "cx33")["id"])
    project.get_offer("cpx32", "fsn1")["deprecation"] = build_deprecation(2999)
    project.get_offer("cax21", "fsn1")["available"] = False
    driver = driver.refresh() if operation == "refresh" else run_preflight(*requirements)
    expected = [
        "Hetzner no longer offers cx23 in fsn1, so no server can be added or replaced",
        "Hetzner no longer offers cx33 in fsn1, so the autoscaler cannot add a server",
        "cpx32 is deprecated in fsn1, and is available until 2999",
    ]
    for line, prefix in zip(driver.log.splitlines(), expected, strict=True):
        assert line.startswith(f"pools.general.machineType: {prefix}")


def test_refresh_with_a_revoked_token_only_warns(run_preflight, project):
    driver = run_preflight(build_requirement())
    project.tokens.clear()
    assert "not checked: hcloud:token: rejected" in driver.refresh().log


def test_a_cluster_cannot_move_to_another_network_zone(run_preflight):
    run_preflight()
    with pytest.raises(OperationError, match=r"cloud\.locations: .* eu-central to us-east"):
        run_preflight(network_zone="us-east")


@pytest.fixture
def existing_network(project):
    subnet = spec.build_sample(
        "subnet_with_gateway", ip_range="10.0.0.0/24", network_zone="eu-central"
    )
    default_route = {"destination": "0.0.0.0/0", "gateway": "10.0.0.2"}
    return project.add_resource(
        "network", "shared", ip_range="10.0.0.0/16", subnets=[subnet], routes=[default_route]
    )


def build_network(**fields):
    defaults = {"name_or_id": "shared", "cidr": "10.0.0.0/16", "node_cidr": "10.0.4.0/22"}
    return ExistingNetwork(**defaults | fields)


@pytest.mark.parametrize(("key", "call"), [("name", "GET /networks"), ("id", "GET /networks/{}")])
def test_an_existing_network_is_found(run_preflight, api, existing_network, key, call):
    run_preflight(network=build_network(name_or_id=str(existing_network[key])))
    assert api.calls[1:] == [call.format(existing_network["id"])]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (
            {"network": build_network(name_or_id="12")},
            "existing: the token's project has no network 12",
        ),
        (
            {"network": build_network(cidr="10.0.0.0/8")},
            "cidr: the existing network has the CIDR 10.0.0.0/16",
        ),
        ({"network": build_network(node_cidr="10.0.0.0/22")}, "nodeCidr: overlaps 10.0.0.0/24"),
        ({"network": build_network(), "network_zone": "us-east"}, "locations: .* is in eu-central"),
    ],
)
def test_incompatible_existing_network_is_rejected(
    run_preflight, existing_network, inputs, expected
):
    with pytest.raises(OperationError, match=expected):
        run_preflight(**inputs)


def test_spec_validation_detects_an_invalid_request_and_response():
    assert spec.validate_exchange(
        "GET", "/servers", {"selector": "a"}, None, 200, {"servers": [{}]}
    )[:2] == [
        "/servers has no parameter selector",
        "$.servers[0]: 'backup_window' is a required property",
    ]
