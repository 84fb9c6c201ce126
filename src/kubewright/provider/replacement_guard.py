"""Makes `pulumi up --replace MACHINE` drain the node first, or fail.

Before Pulumi deletes a machine in order to replace it, it calls Diff on each dependent resource
with the inputs from that machine unknown, and first deletes those that must be replaced too.
The guard has one input per machine, so that Diff request identifies the machine, and the guard's
Delete removes its node from the cluster.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from kubewright.core.errors import OperationError
from kubewright.core.properties import EmptyOutputs
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.inputs import ReplacementGuardInputs
from kubewright.provider.resource import Resource, State
lazy from kubewright.lifecycle import api, backups, etcd_status, nodes, removal, ssh, volumes

GuardState = State[ReplacementGuardInputs, EmptyOutputs]

# The names of the machines that this update is about to replace, by the guard's id.
_pending_replacements: defaultdict[str, set[str]] = defaultdict(set)


def _require_one_machine(names: set[str]) -> None:
    if len(names) > 1:
        raise OperationError(
            f"{', '.join(sorted(names))} would be deleted at once, which can lose etcd's quorum or"
            " a workload. Fix: replace one machine in each `pulumi up`, or raise `generation` for a"
            " rolling replacement of all."
        )


class ReplacementGuard(Resource[ReplacementGuardInputs, EmptyOutputs]):
    inputs, outputs = ReplacementGuardInputs, EmptyOutputs

    def is_diff_ignored(self, input_name: str) -> bool:
        return True

    def is_replaced_with(self, input_names: Sequence[str], state: GuardState) -> bool:
        machines = state.inputs.get_machines()
        names = {machines[name].name for name in input_names if name in machines}
        if not names:
            return False
        if state.inputs.control_plane and len(machines) == 1:
            raise OperationError(
                f"{names.pop()} holds the only copy of etcd's data. Fix: raise"
                " `controlPlane.generation`, which joins the new machine before this one leaves."
            )
        _pending_replacements[state.id] |= names
        _require_one_machine(_pending_replacements[state.id])
        return True

    async def create(self, new: ReplacementGuardInputs) -> EmptyOutputs:
        return EmptyOutputs()

    async def delete(self, state: GuardState) -> None:
        if not _pending_replacements[state.id]:
            return
        # Without a preview, the engine calls Diff for further machines while this deletion runs.
        await asyncio.sleep(2)
        _require_one_machine(_pending_replacements[state.id])
        machines = {host.name: host for host in state.inputs.get_machines().values()}
        (name,) = _pending_replacements[state.id]
        host = machines.pop(name)
        if state.inputs.control_plane:
            await self._remove_member(state.inputs, host, list(machines.values()))
        else:
            await self._remove_worker(state.inputs, host)

    async def _remove_worker(self, inputs: ReplacementGuardInputs, host: SshHost) -> None:
        executor = ssh.SshExecutor(inputs, self.logger)
        async with api.open_client(executor, inputs.api) as client:
            removed_nodes = await nodes.get_existing_nodes(client, [host.name])
            await removal.remove_workers(executor, client, removed_nodes, {host.name: host}, inputs)

    async def _remove_member(
        self, inputs: ReplacementGuardInputs, host: SshHost, peers: list[SshHost]
    ) -> None:
        executor = ssh.SshExecutor(inputs, self.logger)
        status = await etcd_status.get_etcd_status(executor, peers)
        healthy_names = {member.name for member in status.members if member.is_healthy}
        if unhealthy_names := [peer.name for peer in peers if peer.name not in healthy_names]:
            raise OperationError(
                f"{host.name} was not replaced, because etcd is not healthy on"
                f" {', '.join(unhealthy_names)}. Fix: run `pulumi up --refresh` first."
            )
        access = inputs.api.model_copy(update={"control_plane_hosts": peers})
        async with api.open_client(executor, access) as client:
            removed_nodes = await nodes.get_existing_nodes(client, [host.name])
            lost_volumes = await removal.check_local_volumes(
                executor, client, removed_nodes, {host.name: host}, inputs
            )
            volumes.warn_of_data_loss(client, lost_volumes)
            await backups.run_on_any_host(executor, peers, "snapshot_before_change")
            for member in status.members:
                if member.name == host.name:
                    await removal.remove_control_plane_node(
                        executor, client, status, member, host, inputs.drain_seconds
                    )
