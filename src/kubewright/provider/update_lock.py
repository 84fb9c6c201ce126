"""Locks each cluster that an update or a destroy reaches, until the plugin exits."""

import random
from collections.abc import Callable

from kubewright.core.errors import ClusterLockedError
from kubewright.core.logger import ResourceLogger
from kubewright.lifecycle.inputs import InstallationInputs, SshInputs
from kubewright.lifecycle.lock_hosts import select_lock_hosts
lazy from kubewright.core.retry import wait_until
lazy from kubewright.lifecycle.cluster_lock import ClusterLock, LockHolder
lazy from kubewright.lifecycle.ssh import SshExecutor

# The plugin of a killed update holds the lock until it has cancelled its steps.
_CONFLICT_TIMEOUT_SECONDS = 5


class UpdateLock:
    """`cancel_requests` is called if another operation takes the lock over."""

    def __init__(self, cancel_requests: Callable[[], None]) -> None:
        self._cancel_requests = cancel_requests
        self._holder: LockHolder | None = None
        self._lock_by_cluster: dict[str, ClusterLock] = {}
        self.error: ClusterLockedError | None = None
        # A Diff request does not say whether it is part of a preview, so the program does.
        self.is_update = False

    async def acquire(self, new: object, old: object, logger: ResourceLogger) -> None:
        """Lock the hosts in a resource's inputs. `new` is None for a Delete, `old` for a Create."""
        if self.error:
            raise self.error
        inputs, hosts = new or old, select_lock_hosts(old)
        # An Installation's new machines may still be booting.
        if not isinstance(new, InstallationInputs):
            hosts = [*hosts, *select_lock_hosts(new)]
        if not (hosts and isinstance(inputs, SshInputs)):
            return
        self._holder = self._holder or LockHolder.for_operation("pulumi up or destroy")
        lock = self._lock_by_cluster.setdefault(
            inputs.secrets.ssh_seed, ClusterLock(self._holder, self._stop_update)
        )
        await wait_until(
            lambda: lock.acquire(SshExecutor(inputs, logger), hosts),
            timeout_seconds=_CONFLICT_TIMEOUT_SECONDS,
            interval=lambda _: random.uniform(0.2, 1),
            is_transient=lambda error: isinstance(error, ClusterLockedError),
        )

    def _stop_update(self, error: ClusterLockedError) -> None:
        self.error = error
        self._cancel_requests()
