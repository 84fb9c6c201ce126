"""The Equinix Metal resource types."""

from pydantic import Field

from kubewright.core.properties import EmptyOutputs, PropertyModel
from kubewright.provider.resource import Resource, State
lazy from kubewright.provider.clouds.equinix_metal.api import (
    assign_address_if_unassigned,
    delete_devices,
)


class AssignmentInputs(PropertyModel):
    token: str
    reservation_id: str
    device_id: str


class OrphanCleanupInputs(PropertyModel):
    token: str
    project_id: str
    tags: list[str] = Field(min_length=1)


class Assignment(Resource[AssignmentInputs, EmptyOutputs]):
    """Assigns the API address to its first device. The cloud controller manager then reassigns it.

    After a reassignment, a refresh would drop an `IpAttachment` from state, and the next update
    would create it again.
    """

    inputs, outputs = AssignmentInputs, EmptyOutputs
    diff_ignored_inputs = ("token",)

    async def create(self, new: AssignmentInputs) -> EmptyOutputs:
        await assign_address_if_unassigned(new.token, new.reservation_id, new.device_id)
        return EmptyOutputs()


class OrphanCleanup(Resource[OrphanCleanupInputs, EmptyOutputs]):
    """Deleting it deletes the devices that the cluster autoscaler created for one pool."""

    inputs, outputs = OrphanCleanupInputs, EmptyOutputs

    async def create(self, new: OrphanCleanupInputs) -> EmptyOutputs:
        return EmptyOutputs()

    async def delete(self, state: State[OrphanCleanupInputs, EmptyOutputs]) -> None:
        inputs = state.inputs
        await delete_devices(inputs.token, inputs.project_id, inputs.tags, self.logger)
