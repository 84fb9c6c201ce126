"""The changes that a preview describes, and those that it rejects."""

import pytest

from kubewright.core.errors import OperationError
from kubewright.kubeadm.settings import Endpoint, LabelsAndTaints
from kubewright.lifecycle import changes, nodes
from tests.configs import build_local_config
from tests.lifecycle.support import build_control_plane_inputs


def copy_with_version(inputs, version):
    software = inputs.node.software.model_copy(update={"version": version})
    return inputs.model_copy(update={"node": inputs.node.model_copy(update={"software": software})})


@pytest.mark.parametrize(
    ("version", "count", "expected_message"),
    [
        ("1.34.2", 3, "cannot be downgraded"),
        ("1.33.9", 3, "cannot be downgraded"),
        ("1.36.0", 3, "upgrade to 1.35 first"),
        ("1.35.0", 5, "cannot change together"),
    ],
)
def test_unsafe_version_changes_are_rejected(version, count, expected_message):
    with pytest.raises(OperationError, match=expected_message):
        changes.validate_control_plane_change(
            copy_with_version(build_control_plane_inputs(build_local_config(count)), version),
            build_control_plane_inputs(),
        )


def test_one_dead_member_can_be_replaced_during_an_upgrade():
    config = build_local_config()
    config["controlPlane"]["retire"] = ["t-cp-3"]
    old, new = (
        build_control_plane_inputs(),
        copy_with_version(build_control_plane_inputs(config), "1.35.0"),
    )
    changes.validate_control_plane_change(new, old)
    assert changes.describe_control_plane_changes(new, old) == [
        "Join t-cp-4-961c7 at 1.35.0.",
        "Drain and upgrade t-cp-1-961c7, t-cp-2-961c7 in turn, from 1.34.3 to 1.35.0.",
        "Drain and remove t-cp-3-961c7.",
    ]


def test_the_endpoint_and_node_addresses_are_immutable():
    old = build_control_plane_inputs()
    changed_node = old.node.model_copy(update={"endpoint": Endpoint(host="10.0.0.98", port=6443)})
    with pytest.raises(OperationError, match="endpoint cannot change"):
        changes.validate_control_plane_change(old.model_copy(update={"node": changed_node}), old)
    with pytest.raises(OperationError, match="address cannot change"):
        changes.validate_addresses(
            [old.machines[0].model_copy(update={"address": "x"})], old.machines
        )


def test_a_preview_lists_a_restart_only_for_changes_that_need_one():
    config = build_local_config()
    config["controlPlane"]["labels"] = {"a": "b"}
    (line,) = changes.describe_control_plane_changes(
        build_control_plane_inputs(config), build_control_plane_inputs()
    )
    assert line.startswith("Change the labels and taints of t-cp-1")
    config["kubernetes"]["apiNames"] = ["api.example.com"]
    lines = changes.describe_control_plane_changes(
        build_control_plane_inputs(config), build_control_plane_inputs()
    )
    assert lines == [line, "Restart the API servers in turn, with new settings."]


@pytest.mark.parametrize("count", [1, 3])
def test_a_preview_reports_an_outage_if_the_only_api_server_restarts(count):
    old = build_control_plane_inputs(build_local_config(count))
    lines = changes.describe_control_plane_changes(copy_with_version(old, "1.34.4"), old)
    assert any("the API is down" in line for line in lines) == (count == 1)


def test_only_labels_and_taints_from_the_config_are_removed():
    def apply_patch(settings):
        patch = nodes.build_node_patch(node, settings, "pulumi")
        labels = node["metadata"]["labels"] | patch["metadata"]["labels"]
        node["metadata"] |= patch["metadata"]
        node["metadata"]["labels"] = {
            key: value for key, value in labels.items() if value is not None
        }
        node["spec"] = patch["spec"]
        assert nodes.build_node_patch(node, settings, "pulumi") is None

    unmanaged_taint = {"key": "unmanaged", "effect": "NoExecute"}
    node = {
        "metadata": {"resourceVersion": "1", "labels": {"t": "1"}},
        "spec": {"taints": [unmanaged_taint]},
    }
    apply_patch(LabelsAndTaints(pool="a", labels={"x": "1", "y": "1"}, taints=["k=v:NoSchedule"]))
    assert len(node["spec"]["taints"]) == 2
    apply_patch(LabelsAndTaints(pool="a", labels={"x": "2"}))
    assert node["spec"]["taints"] == [unmanaged_taint]
    assert {key: value for key, value in node["metadata"]["labels"].items() if "/" not in key} == {
        "t": "1",
        "x": "2",
    }
