"""An unknown key fails in a program's inputs, and is ignored in stored state."""

import copy

import grpc
import pytest
from pulumi.runtime.proto import provider_pb2 as pb

from kubewright.provider import wire
from tests.plugin.process import build_urn, start_plugin

URN = build_urn("index:Installation")
INPUTS = {
    "secrets": {},
    "route": {"jump": {"name": "bastion", "sshAddress": "192.0.2.1"}},
    "machines": [{"name": "worker", "sshAddress": "192.0.2.2"}],
}
PATHS = [(), ("secrets",), ("route", "jump"), ("machines", 0)]


@pytest.fixture(scope="module")
def stub():
    with start_plugin() as plugin:
        yield plugin.stub


def add_unknown_key(path):
    inputs = parent = copy.deepcopy(INPUTS)
    for key in path:
        parent = parent[key]
    parent["misspelt"] = "confidential"
    return wire.pack_struct(inputs, secret=["secrets"])


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_an_unknown_input_fails_with_its_path(stub, path):
    with pytest.raises(grpc.RpcError) as raised:
        stub.Check(pb.CheckRequest(urn=URN, news=add_unknown_key(path)))
    expected_path = ".".join(map(str, (*path, "misspelt")))
    assert raised.value.details() == (
        f"{expected_path}: unknown input of Installation. Fix: correct its spelling or remove it."
    )


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_stored_state_with_an_unknown_key_opens_unchanged(stub, path):
    old_inputs, news = add_unknown_key(path), wire.pack_struct(INPUTS | {"__internal": {}})
    outputs = wire.pack_struct({"stateFormat": 1, "removedOutput": 1, "__meta": "{}"})
    stub.Check(pb.CheckRequest(urn=URN, olds=old_inputs, news=news))
    response = stub.Diff(pb.DiffRequest(urn=URN, old_inputs=old_inputs, olds=outputs, news=news))
    assert response.changes == pb.DiffResponse.DIFF_NONE


def test_a_model_that_allows_extra_keys_diffs_them(stub):
    request = pb.DiffRequest(
        urn=build_urn("test:Open"),
        olds=wire.pack_struct({"stateFormat": 1}),
        old_inputs=wire.pack_struct({"name": "a", "same": 1, "changed": 1, "removed": 1}),
        news=wire.pack_struct({"name": "a", "same": 1, "changed": 2, "added": 1, "__internal": {}}),
    )
    assert sorted(stub.Diff(request).diffs) == ["added", "changed", "removed"]
