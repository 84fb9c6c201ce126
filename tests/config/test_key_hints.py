"""The fix for an unknown key names a key only if the user probably meant it."""

import pytest

from tests.configs import copy_with_values, get_field_errors, read_example_config


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("pools.general.cloudInit", "use one of count, hosts"),
        ("pools.general.maxSurge", "use one of count, hosts"),
        ("controlPlane.sshKeys", "move it to access.sshKeys"),
        ("pools.general.maxPods", "move it to pools.general.kubelet.maxPods"),
        ("cloud.network.podCidr", "move it to kubernetes.podCidr"),
        ("apiServerArgs", "move it to kubernetes.apiServerArgs"),
        ("pools.general.machinetype", "write machineType"),
        ("pools.general.taint", "write taints"),
    ],
)
def test_the_hint_for_an_unknown_key(path, expected):
    [error] = get_field_errors(copy_with_values(read_example_config("hetzner"), {path: "x"}))
    assert error.path == path
    assert error.fix.startswith(expected)


@pytest.mark.parametrize("pool_name", ["kubelet", "autoscale", "hosts"])
def test_a_pool_named_like_a_field_gets_the_hints_of_a_pool(pool_name):
    pool = {"count": 1, "machineType": "cx33", "lables": {}}
    [error] = get_field_errors(
        copy_with_values(read_example_config("hetzner"), {f"pools.{pool_name}": pool})
    )
    assert (error.path, error.fix) == (f"pools.{pool_name}.lables", "write labels")
