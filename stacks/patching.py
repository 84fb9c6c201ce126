"""Installs OS security updates on the machines of a deployed cluster."""

import contextlib

from kubewright.core.logger import ResourceLogger
from kubewright.core.signals import run_interruptibly
from kubewright.kubeadm.settings import NodeSettings, SshHost
from kubewright.lifecycle.health.conditions import Condition
from kubewright.lifecycle.patching.hosts import PatchHost
from kubewright.lifecycle.patching.report import PatchOptions, PatchReport
from kubewright.lifecycle.patching.roll import PatchGroup, PatchRoll
from kubewright.lifecycle.ssh import SshExecutor
from kubewright.stacks.cluster_state import ClusterState
from kubewright.stacks.health import inspect_cluster
from kubewright.stacks.locking import lock_cluster

BASTION = "bastion"


def list_groups(state: ClusterState, logger: ResourceLogger) -> list[PatchGroup]:
    """The control plane, each pool by name, and last the bastion, which every connection uses."""
    executor = SshExecutor(state.api_access, logger)

    def build_group(hosts: list[SshHost], node: NodeSettings, max_unavailable: int) -> PatchGroup:
        targets = [PatchHost(executor, host, node.software) for host in hosts]
        return PatchGroup(node.pool, targets, max_unavailable, node.drain_seconds)

    groups = []
    if state.last_control_plane:
        groups.append(build_group(state.control_plane.machines, state.control_plane.node, 1))
    for pool in sorted(state.pools, key=lambda pool: pool.node.pool):
        groups.append(build_group(pool.machines, pool.node, pool.max_unavailable))
    if bastions := [
        PatchHost(SshExecutor(inputs, logger), host)
        for host, inputs in state.machines.values()
        if inputs.software is None
    ]:
        groups.append(PatchGroup(BASTION, bastions))
    return groups


def patch_cluster(
    state: ClusterState, options: PatchOptions, logger: ResourceLogger
) -> PatchReport:
    """SIGINT and SIGTERM uncordon the nodes before they take effect."""
    access, groups = state.api_access, list_groups(state, logger)
    autoscaled_pools = sorted(pool.pool for pool in state.autoscaled_pools)
    options.validate([group.pool for group in groups], autoscaled_pools)

    async def evaluate_health() -> list[Condition]:
        return (await inspect_cluster(state, logger)).conditions

    async def run_roll() -> PatchReport:
        roll = PatchRoll(SshExecutor(access, logger), access.api, evaluate_health, options)
        async with (
            contextlib.nullcontext()
            if options.dry_run
            else lock_cluster(state, "kubewright patch", logger)
        ):
            return await roll.run(groups, [] if options.pools else autoscaled_pools)

    return run_interruptibly(run_roll)
