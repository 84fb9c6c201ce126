"""Which nodes `verify` tests, and how it validates its options."""

from datetime import UTC, datetime, timedelta

import pytest

from kubewright import Component, KubewrightError
from kubewright.cli.app import build_app
from kubewright.lifecycle.verification import sampling
from kubewright.lifecycle.verification.options import ClusterProfile, VerificationOptions
from tests.verification.controllers import ZONE, build_node

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def get_label_values(nodes, key):
    return {node["metadata"]["labels"][key] for node in nodes}


@pytest.mark.parametrize(("pool_count", "expected_sizes"), [(3, {10}), (25, {26, 27})])
def test_a_sample_of_500_nodes_covers_every_pool_and_zone(pool_count, expected_sizes):
    nodes = [build_node(f"large-{index}", "large", "ab"[index % 2]) for index in range(500)]
    nodes += [build_node(f"small-{index}", f"pool-{index}") for index in range(pool_count)]
    nodes[-1]["metadata"]["labels"][ZONE] = "c"
    sample = sampling.sample_nodes(nodes, 10)
    for key in ("kubewright.io/pool", ZONE):
        assert get_label_values(sample, key) == get_label_values(nodes, key)
    # The greedy choice may take the large pool's node from zone a, and then needs one from b.
    assert len(set(map(sampling.get_name, sample))) in expected_sizes


@pytest.mark.parametrize(
    ("fields", "age_minutes", "expected"),
    [
        ({}, 0, True),
        ({"ready": "False"}, 1, True),
        ({"ready": "False", "owner": "autoscaler"}, 1, False),
        ({"ready": "False", "owner": "autoscaler"}, 6, True),
        ({"taints": [{"key": "ToBeDeletedByClusterAutoscaler"}]}, 60, False),
    ],
)
def test_only_joining_and_leaving_nodes_are_ignored(fields, age_minutes, expected):
    node = build_node("node", **fields)
    node["metadata"]["creationTimestamp"] = (NOW - timedelta(minutes=age_minutes)).isoformat()
    assert sampling.is_in_service(node, NOW) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"ready": "Unknown"}, Component.KUBELET),
        ({"ready": "False", "message": "reason:NetworkPluginNotReady"}, Component.CNI_PLUGIN),
        (
            {"taints": [{"key": "node.cloudprovider.kubernetes.io/uninitialized"}]},
            Component.CLOUD_CONTROLLER_MANAGER,
        ),
    ],
)
def test_an_unusable_node_is_attributed_to_a_component(fields, expected):
    assert sampling.diagnose_node(build_node("node", **fields)).component == expected


def test_the_preloaded_image_is_used_only_if_every_node_has_it():
    preloaded, bare = build_node("preloaded"), build_node("bare")
    preloaded["status"]["images"] = [{"names": None}, {"names": [sampling.PRELOADED_IMAGE]}]
    assert sampling.select_image([preloaded]) == sampling.PRELOADED_IMAGE
    assert sampling.select_image([preloaded, bare]) == sampling.DEFAULT_IMAGE


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sample_size": 1}, "--sample-size: 1"),
        ({"image": ""}, "--image"),
        ({"skip": "volume"}, "--skip"),
        ({"pool": "burst"}, "add --cloud-resources"),
        ({"pool": "fixed", "cloud_resources": True}, "choose from burst"),
    ],
)
def test_an_invalid_option_is_rejected_with_a_fix(options, expected):
    with pytest.raises(KubewrightError, match=expected):
        VerificationOptions(**options).validate(ClusterProfile(False, {"burst": []}))


def test_skip_is_repeatable():
    _, arguments, _ = build_app().parse_args(["verify", "--skip=volume", "--skip", "scale-up"])
    assert arguments.kwargs == {"skip": ("volume", "scale-up")}
