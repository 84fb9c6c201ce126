"""The pure functions that prevent data loss: revisions, etcd versions and local volumes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubewright.kubeadm import etcd_versions
from kubewright.lifecycle.restore import get_revision_bump
from kubewright.lifecycle.volumes import is_pinned_to


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(60, 10**7), st.booleans()), max_size=8))
def test_every_restore_starts_above_every_revision_seen(restores):
    revision, now, snapshots = 1, 1_800_000_000 * 10**6, [1]
    for snapshot_index, elapsed_seconds, is_data_lost in restores:
        now += elapsed_seconds * 10**6
        revision += elapsed_seconds * 50_000
        snapshots.append(revision)
        snapshot = snapshots[snapshot_index % len(snapshots)]
        restored_revision = snapshot + get_revision_bump(
            snapshot, 0 if is_data_lost else revision, now
        )
        assert revision < restored_revision < 2**53
        revision = restored_revision


@pytest.mark.parametrize(
    ("running", "desired", "expected"),
    [
        ("3.5.21-0", "3.6.5-0", "etcd:3.5.32-0"),
        ("3.6.8-0", "3.7.0-0", "etcd:3.6.11-0"),
        ("3.6.11-0", "3.7.0-0", None),
        ("3.6.5-0", "3.6.8-0", None),
        ("3.6.8-0", "3.5.24-0", None),
    ],
)
def test_an_etcd_minor_upgrade_is_preceded_by_the_required_patch_release(
    running, desired, expected
):
    assert etcd_versions.get_intermediate_image(f"etcd:{running}", f"etcd:{desired}") == expected


@pytest.mark.parametrize(
    ("source", "key", "value", "expected"),
    [
        ("local", "kubernetes.io/hostname", "host", True),
        ("local", "kubernetes.io/hostname", "other", False),
        ("hostPath", "disk", "ssd", True),
        ("csi", "topology.topolvm.io/node", "node", True),
        ("csi", "topology.kubernetes.io/zone", "zone", False),
    ],
)
def test_a_volume_is_local_if_it_is_pinned_to_the_node_and_not_to_its_zone(
    source, key, value, expected
):
    labels = {
        "kubernetes.io/hostname": "host",
        "disk": "ssd",
        "topology.topolvm.io/node": "node",
        "topology.kubernetes.io/zone": "zone",
    }
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    volume = {"spec": {source: {}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}
    assert is_pinned_to(volume, {"metadata": {"name": "node", "labels": labels}}) == expected
