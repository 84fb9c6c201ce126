"""Removes worker nodes, and control plane nodes with their etcd member."""

import contextlib
from collections.abc import Mapping

from kubewright.core.errors import OperationError
from kubewright.kubeadm.plan import Member
from kubewright.kubeadm.settings import RemovalSettings, SshHost
from kubewright.lifecycle import drain, etcd, nodes, volumes, workloads
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.etcd_status import EtcdStatus
from kubewright.lifecycle.ssh import NO_RETRY, SshExecutor, UnreachableError


async def check_local_volumes(
    executor: SshExecutor,
    client: ApiClient,
    removed_nodes: Mapping[str, KubernetesObject],
    host_by_name: Mapping[str, SshHost],
    settings: RemovalSettings,
) -> dict[str, str]:
    """Reject removing nodes with local volumes. Returns, by node, the volumes that may be lost."""

    async def is_node_lost(name: str) -> bool:
        if name not in host_by_name:
            lease = await client.get(f"{nodes.LEASES_PATH}/{name}")
            return nodes.is_stale(
                nodes.get_heartbeat_time(removed_nodes[name], lease), client.server_time
            )
        # An unreachable host may only be rebooting, unless it is retired or no longer in `hosts`.
        if not (host_by_name[name].host_key or settings.is_retired(name)):
            return False
        try:
            await executor.connect(host_by_name[name], NO_RETRY)
        except UnreachableError:
            return True
        return nodes.is_dead(removed_nodes[name])

    volumes_by_node = await volumes.describe_local_volumes(client, removed_nodes.values())
    blockers = [
        f"{name}: {description}"
        for name, description in sorted(volumes_by_node.items())
        if not settings.delete_local_volumes and not await is_node_lost(name)
    ]
    if blockers:
        raise OperationError(
            "Removing these nodes would lose the data of their local PersistentVolumes, so none"
            f" was drained:\n    {'\n    '.join(blockers)}\nFix: move the data and delete those"
            " volumes, or set `deleteLocalVolumes: true` on the pool or the control plane. A pool"
            " needs one `pulumi up` with that setting before it is removed. List a dead machine"
            " under `retire`."
        )
    return volumes_by_node


async def delete_stale_node(client: ApiClient, name: str) -> None:
    """A rebuilt machine must not inherit the Node object of its predecessor."""
    stale_nodes = await nodes.get_existing_nodes(client, [name])
    volumes.warn_of_data_loss(
        client, await volumes.describe_local_volumes(client, stale_nodes.values())
    )
    await nodes.delete_node(client, name)


async def remove_workers(
    executor: SshExecutor,
    client: ApiClient,
    removed_nodes: Mapping[str, KubernetesObject],
    host_by_name: Mapping[str, SshHost],
    settings: RemovalSettings,
    max_unavailable: int = 1,
) -> None:
    async def stop_kubelet(name: str) -> None:
        if name in host_by_name:
            with contextlib.suppress(UnreachableError):
                await executor.connect(host_by_name[name], NO_RETRY)
                await executor.run_step(host_by_name[name], "stop_kubelet")

    volumes.warn_of_data_loss(
        client, await check_local_volumes(executor, client, removed_nodes, host_by_name, settings)
    )
    await drain.remove_nodes(
        client, removed_nodes, settings.drain_seconds, max_unavailable, stop_kubelet
    )


async def remove_control_plane_node(
    executor: SshExecutor,
    client: ApiClient,
    etcd_status: EtcdStatus,
    member: Member,
    host: SshHost | None,
    drain_seconds: float,
) -> None:
    """`host` is None if it is unreachable. A failed step on it does not stop the removal."""
    assert etcd_status.etcdctl_host
    if host and not member.is_healthy:
        try:
            await executor.connect(host, NO_RETRY)
        except UnreachableError:
            host = None
    if member.is_healthy and not member.is_learner:
        async with workloads.limit_disruption(client, member.name):
            await drain.drain_node(client, member.name, drain_seconds)
        await drain.wait_until_volumes_detached(client, member.name)

    async def run_step_best_effort(step: str) -> None:
        try:
            if host:
                await executor.run_step(host, step)
        except OperationError as error:
            executor.logger.warn(f"{error}\nContinuing with the removal of the node.")

    # The load balancer must stop using an API server before its etcd member is removed.
    await run_step_best_effort("stop_api")
    await etcd.remove_member(executor, etcd_status.etcdctl_host, member, etcd_status.members)
    await run_step_best_effort("reset_node")
    if member.name:
        await nodes.delete_node(client, member.name)
