"""Holds a cluster's lock for the duration of a command."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from kubewright.core.errors import ClusterLockedError
from kubewright.core.logger import ResourceLogger
from kubewright.lifecycle.cluster_lock import ClusterLock, LockHolder
from kubewright.lifecycle.lock_hosts import select_lock_hosts
from kubewright.lifecycle.ssh import SshExecutor
from kubewright.stacks.cluster_state import ClusterState


@contextlib.asynccontextmanager
async def lock_cluster(
    state: ClusterState, operation: str, logger: ResourceLogger
) -> AsyncIterator[ClusterLock]:
    """Raises `ClusterLockedError` on entry, or from within the block if the lock is lost.

    The block must not block the event loop, which sends the heartbeats.
    """
    task, errors = asyncio.current_task(), list[ClusterLockedError]()
    assert task

    def cancel_block(error: ClusterLockedError) -> None:
        if not errors:
            errors.append(error)
            task.cancel()

    access = state.api_access
    hosts = [host for inputs in (access, *state.pools) for host in select_lock_hosts(inputs)]
    lock = ClusterLock(LockHolder.for_operation(operation), cancel_block)
    try:
        await lock.acquire(SshExecutor(access, logger), access.api.control_plane_hosts or hosts)
        yield lock
    except asyncio.CancelledError:
        if errors and not task.uncancel():
            raise errors[0] from None
        raise
    finally:
        await lock.release()
