"""The steps of a preview by input key, to tell an edit of the program or config from drift."""

import json
from dataclasses import dataclass, field
from typing import Any

from pulumi import automation

from kubewright.core.properties import UNKNOWN
from kubewright.provider.wire import parse_urn

# A URN and an input key. The key is empty for a creation, replacement or deletion.
type InputChange = tuple[str, str]


def _has_known_difference(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return any(_has_known_difference(old.get(key), new.get(key)) for key in old | new)
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return any(map(_has_known_difference, old, new, strict=True))
    return new not in (UNKNOWN, old)


def _is_derived_change(old: Any, new: Any) -> bool:
    """Whether `new` differs only by another step's outputs. Events hide the values of secrets."""
    return UNKNOWN in json.dumps(new) and not _has_known_difference(old, new)


@dataclass
class PreviewedChanges:
    """An `on_event` callback for a preview."""

    all_changes: set[InputChange] = field(default_factory=set)
    # Excludes the plugin's updates for drift or a renewal, and the changes derived from those.
    edits: set[InputChange] = field(default_factory=set)

    def __call__(self, event: automation.EngineEvent) -> None:
        if event.resource_pre_event is None:
            return
        step = event.resource_pre_event.metadata
        operation, old, new = automation.OpType(step.op).value, step.old, step.new
        changed_keys = set(step.diffs or ())
        edited_keys = set()
        if old and new and bool(old.protect) != bool(new.protect):
            edited_keys.add("protect")
        if operation == "update" and old and new:
            old_inputs, new_inputs = old.inputs or {}, new.inputs or {}
            edited_keys |= {
                key
                for key in changed_keys
                if not _is_derived_change(old_inputs.get(key), new_inputs.get(key))
            }
            if not changed_keys and not step.type.startswith("kubewright:"):
                edited_keys.add("")
        elif operation not in ("same", "read", "refresh", "discard"):
            edited_keys.add("")
        self.edits |= {(step.urn, key) for key in edited_keys}
        self.all_changes |= {(step.urn, key) for key in changed_keys | edited_keys}


def describe_changes(changes: set[InputChange]) -> str:
    resources = sorted({parse_urn(urn) for urn, _ in changes})
    return ", ".join(f"{token.rpartition(':')[2]} {name}" for token, name in resources)
