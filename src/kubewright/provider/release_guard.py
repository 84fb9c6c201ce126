"""The resource type that keeps the removal of a chart from deleting data."""

from kubewright.core.errors import OperationError
from kubewright.core.properties import EmptyOutputs
from kubewright.lifecycle.inputs import KubernetesApiInputs
from kubewright.provider.resource import Resource, State
lazy from kubewright.lifecycle import api, releases, ssh


class ReleaseGuardInputs(KubernetesApiInputs):
    namespace: str
    release: str
    delete_data: bool = False


class ReleaseGuard(Resource[ReleaseGuardInputs, EmptyOutputs]):
    """Depends on a Helm release, so Pulumi deletes it first and keeps the release if that fails."""

    inputs, outputs = ReleaseGuardInputs, EmptyOutputs
    diff_ignored_inputs = ("ssh_options", "secrets", "api")

    async def create(self, new: ReleaseGuardInputs) -> EmptyOutputs:
        return EmptyOutputs()

    async def delete(self, state: State[ReleaseGuardInputs, EmptyOutputs]) -> None:
        inputs = state.inputs
        if inputs.delete_data:
            return
        path = f"addons.charts.{inputs.release}"
        try:
            async with api.open_client(ssh.SshExecutor(inputs, self.logger), inputs.api) as client:
                data = await releases.describe_release_data(
                    client, inputs.namespace, inputs.release
                )
        except OperationError as error:
            raise OperationError(
                f"{path}: could not check whether uninstalling it deletes data: {error}\n"
                "Fix: restore the entry, run `pulumi up`, and remove it again."
            ) from error
        if data:
            raise OperationError(
                f"{path}: uninstalling it from the namespace {inputs.namespace} would delete"
                f" {', '.join(data)}. Fix: delete these yourself; or restore the entry with"
                " `deleteData: true`, run `pulumi up`, and remove it again."
            )
