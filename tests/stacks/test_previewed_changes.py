"""Which steps of a preview count as an edit that `kubewright repair` must not apply."""

import pytest
from pulumi import automation

from kubewright.core.properties import UNKNOWN
from kubewright.stacks.previewed_changes import PreviewedChanges

POOL, SECRET = "kubewright:index:WorkerPool", "kubernetes:core/v1:Secret"
HIDDEN = {"4dabf18193072939515e22adb298388d": "secret", "ciphertext": "[secret]"}


@pytest.mark.parametrize(
    ("operation", "token", "old", "new", "expected_keys"),
    [
        ("same", POOL, None, None, []),
        ("update", POOL, None, None, []),
        ("update", SECRET, None, None, [""]),
        ("update", POOL, "a", "b", ["key"]),
        ("update", POOL, "a", UNKNOWN, []),
        ("update", POOL, [{"id": "a"}], [{"id": UNKNOWN}], []),
        ("update", POOL, ["a"], [UNKNOWN, "b"], ["key"]),
        ("update", POOL, {"id": "a", "size": 1}, {"id": UNKNOWN, "size": 2}, ["key"]),
        ("update", SECRET, HIDDEN, HIDDEN, ["key"]),
        ("create", SECRET, None, None, [""]),
        ("delete", POOL, None, None, [""]),
        ("replace", POOL, None, None, [""]),
    ],
)
def test_edits_are_told_from_drift(operation, token, old, new, expected_keys):
    step = {
        "op": operation,
        "type": token,
        "old": {"inputs": {"key": old}},
        "new": {"inputs": {"key": new}},
        "diffs": ["key"] if old else None,
    }
    assert list_edited_keys(step) == expected_keys


def test_removing_protection_is_an_edit():
    step = {"op": "same", "old": {"protect": True}, "new": {"id": "a"}}
    assert list_edited_keys(step) == ["protect"]


def list_edited_keys(step):
    changes = PreviewedChanges()
    changes(automation.EngineEvent.from_json({"resourcePreEvent": {"metadata": step}}))
    return [key for _, key in changes.edits]
