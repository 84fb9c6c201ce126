"""The resource type that revokes earlier admin kubeconfigs."""

from kubewright.core.errors import OperationError
from kubewright.lifecycle.inputs import AdminAccessInputs, HealthOutputs
from kubewright.provider.resource import Resource, State
lazy from kubewright.lifecycle import admin_access, api, ssh
lazy from kubewright.lifecycle.health.gate import report_refresh

AdminAccessState = State[AdminAccessInputs, HealthOutputs]


class AdminAccess(Resource[AdminAccessInputs, HealthOutputs]):
    inputs, outputs = AdminAccessInputs, HealthOutputs
    diff_ignored_inputs = ("ssh_options", "secrets", "api")

    def check(self, new: AdminAccessInputs, old: AdminAccessInputs | None) -> None:
        if old and new.generation < old.generation:
            raise OperationError(
                f"rotation.adminKubeconfig: cannot be lowered from {old.generation} to"
                f" {new.generation}, which would make a revoked kubeconfig valid again."
                f" Fix: write {old.generation} or more."
            )

    def describe_changes(self, new: AdminAccessInputs, old: AdminAccessInputs | None) -> list[str]:
        if new.generation > (old.generation if old else 0):
            return [
                "Issue a new kubeconfig and revoke all earlier ones. Fetch it again afterwards."
            ]
        return []

    def get_drift_reason(self, state: AdminAccessState) -> str | None:
        return state.outputs.drift_reason or None

    async def create(self, new: AdminAccessInputs) -> HealthOutputs:
        """Generation 0 is bound once, when the control plane is created."""
        return await self._bind_generation(new) if new.generation else HealthOutputs()

    async def update(self, new: AdminAccessInputs, state: AdminAccessState) -> HealthOutputs:
        return await self._bind_generation(new)

    async def _bind_generation(self, inputs: AdminAccessInputs) -> HealthOutputs:
        async with api.open_client(ssh.SshExecutor(inputs, self.logger), inputs.api) as client:
            await admin_access.bind_generation(client, inputs.generation)
        return HealthOutputs()

    async def read(self, state: AdminAccessState) -> HealthOutputs:
        inputs = state.inputs
        try:
            async with api.open_client(
                ssh.SshExecutor(inputs, self.logger), inputs.api, timeout_seconds=ssh.NO_RETRY
            ) as client:
                conditions = await admin_access.evaluate_admin_access(client, inputs.generation)
        except OperationError:
            return state.outputs  # `ControlPlane` reports an unavailable API.
        return HealthOutputs(drift_reason=report_refresh(conditions, self.logger))
