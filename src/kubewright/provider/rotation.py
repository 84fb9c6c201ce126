"""The resource type that finishes a rotation."""

from kubewright.core.properties import EmptyOutputs
from kubewright.lifecycle.inputs import RotationInputs
from kubewright.provider.resource import Resource, State
lazy from kubewright.lifecycle import rotation


class Rotation(Resource[RotationInputs, EmptyOutputs]):
    """Depends on the whole cluster, so every other resource has stored the new keys by then."""

    inputs, outputs = RotationInputs, EmptyOutputs

    def is_diff_ignored(self, input_name: str) -> bool:
        return input_name != "generations"

    async def create(self, new: RotationInputs) -> EmptyOutputs:
        await rotation.finish_rotation(new, None, self.logger)
        return EmptyOutputs()

    async def update(
        self, new: RotationInputs, state: State[RotationInputs, EmptyOutputs]
    ) -> EmptyOutputs:
        await rotation.finish_rotation(new, state.inputs.generations, self.logger)
        return EmptyOutputs()
