"""The MTU that each cloud passes to each CNI plugin: the node network's, with no overhead."""

import pytest

from kubewright import parse_config
from kubewright.components.addons.helm import merge_values
from tests import environment
from tests.addons.support import build_static_config, plan_releases, validate_values
from tests.configs import get_error_paths, read_example_config

WIREGUARD_VALUES = {
    "cilium": {"encryption": {"enabled": True, "type": "wireguard"}},
    "flannel": {"flannel": {"backend": "wireguard"}},
}
EXISTING_NETWORK = {"name": "corp", "existing": True, "subnets": {"nodes": {"cidr": "10.0.0.0/20"}}}


def build_gcp_config(**network):
    config = read_example_config("gcp")
    return config | {"cloud": config["cloud"] | {"network": network}}


def plan_cni_values(config, cni):
    return plan_releases(merge_values(config, {"kubernetes": {"cni": cni}}))[cni]["values"]


def get_mtu_value(values):
    return values["flannel"].get("mtu") if "flannel" in values else values.get("MTU")


@pytest.mark.parametrize(
    ("config", "expected_mtu"),
    [
        (read_example_config("hetzner"), 1450),
        (build_gcp_config(), 1460),
        (build_gcp_config(mtu=8896), 8896),
        (build_gcp_config(**EXISTING_NETWORK), None),
        (build_gcp_config(**EXISTING_NETWORK, mtu=1500), 1500),
        (read_example_config("stackit"), None),
        (read_example_config("equinix-metal"), None),
        (build_static_config(), None),
    ],
)
def test_cloud_reports_its_mtu_only_if_it_is_known(config, expected_mtu):
    assert parse_config(config).cloud.get_mtu() == expected_mtu


@pytest.mark.parametrize("cni", WIREGUARD_VALUES)
def test_wireguard_overhead_is_not_subtracted_twice(cni):
    addons = {"cni": {"values": WIREGUARD_VALUES[cni]}}
    values = plan_cni_values(build_static_config(cloud={"mtu": 1400}, addons=addons), cni)
    assert get_mtu_value(values) == 1400
    assert validate_values(environment.get_shared_file(f"data/{cni}"), values) == []


@pytest.mark.parametrize("cni", WIREGUARD_VALUES)
def test_unknown_mtu_is_left_to_detection(cni):
    assert get_mtu_value(plan_cni_values(build_static_config(), cni)) is None


def test_cilium_updates_the_mtu_of_running_pods_despite_chaining():
    values = plan_cni_values(build_static_config(), "cilium")
    assert values["cni"] == {"chainingMode": "portmap", "enableRouteMTUForCNIChaining": True}


@pytest.mark.parametrize(
    "overrides",
    [
        {"cloud": {"mtu": 1279}},
        {"cloud": {"mtu": 9217}},
        {"cloud": {"mtu": "jumbo"}},
        {"cloud": {"mtu": 1400}, "kubernetes": {"cni": "none"}},
        {"cloud": {"mtu": 1400}, "addons": {"cni": {"enabled": False}}},
    ],
)
def test_invalid_or_ineffective_mtu_is_rejected(overrides):
    assert get_error_paths(build_static_config(**overrides)) == ["cloud.mtu"]
