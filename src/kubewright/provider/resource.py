"""The base class of the plugin's resource types."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from kubewright.core.logger import ResourceLogger
from kubewright.core.properties import PropertyModel


@dataclass(frozen=True)
class State[Inputs: PropertyModel, Outputs: PropertyModel]:
    """A resource as of its last successful step."""

    id: str
    inputs: Inputs
    outputs: Outputs


class Resource[Inputs: PropertyModel, Outputs: PropertyModel]:
    """One instance serves one request, on the plugin's event loop: blocking work needs a thread.

    Ctrl-C cancels the running request. A failed `create` records nothing and a failed `update`
    keeps the old state, so both must be idempotent.

    In a preview, a string input that is not known yet equals `properties.UNKNOWN`. `check`,
    `describe_changes` and `get_drift_reason` must be fast and must not use the network.
    """

    inputs: type[Inputs]
    outputs: type[Outputs]
    # Field names. The other outputs keep their values in the preview of an update.
    computed_outputs: ClassVar[tuple[str, ...]] = ()
    secret_outputs: ClassVar[tuple[str, ...]] = ()
    # Connection settings and credentials. A change is stored but causes no update.
    diff_ignored_inputs: ClassVar[tuple[str, ...]] = ()
    # Changing one of these inputs creates a new resource, and then deletes the old one.
    replace_on: ClassVar[tuple[str, ...]] = ()

    def __init__(self, logger: ResourceLogger) -> None:
        self.logger = logger

    def check(self, new: Inputs, old: Inputs | None) -> None:
        """Raise `OperationError` to reject `new`, or the change from `old`."""

    def describe_changes(self, new: Inputs, old: Inputs | None) -> list[str]:
        """The lines that a preview shows for this step."""
        return []

    def list_computed_outputs(self, new: Inputs, old: Inputs) -> tuple[str, ...]:
        """The outputs that are unknown in the preview of this update."""
        return self.computed_outputs

    def get_drift_reason(self, state: State[Inputs, Outputs]) -> str | None:
        """A reason to update although no input has changed."""
        return None

    def is_diff_ignored(self, input_name: str) -> bool:
        return input_name in self.diff_ignored_inputs

    def is_replaced_with(self, input_names: Sequence[str], state: State[Inputs, Outputs]) -> bool:
        """Whether to delete it before the resource that these camelCase inputs come from."""
        return False

    def create_id(self, outputs: Outputs) -> str:
        """The id of a resource that was just created."""
        return secrets.token_hex(8)

    async def create(self, new: Inputs) -> Outputs:
        raise NotImplementedError

    async def update(self, new: Inputs, state: State[Inputs, Outputs]) -> Outputs:
        return await self.create(new)

    async def read(self, state: State[Inputs, Outputs]) -> Outputs | None:
        """The current outputs for a refresh, or None if the resource no longer exists."""
        return state.outputs

    async def delete(self, state: State[Inputs, Outputs]) -> None:
        pass
