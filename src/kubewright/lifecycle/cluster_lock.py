"""Mutual exclusion between the operations that change a cluster, from any client machine.

The lock is a flock in /run on each of several hosts, held by an SSH session. It needs neither the
Kubernetes API nor a quorum, and it ends with the session: there is no stale lock to remove.
"""

import asyncio
import contextlib
import getpass
import os
import secrets
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

import asyncssh

from kubewright.core.errors import ClusterLockedError
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.ssh import NO_RETRY, SshExecutor, UnreachableError, build_root_command

TOKEN_VARIABLE = "KUBEWRIGHT_LOCK_TOKEN"
LOCK_FILE = "/run/kubewright-cluster.lock"
# A host releases the lock if the client sends no heartbeat, as after a power loss.
EXPIRY_SECONDS = 60
_HEARTBEAT_SECONDS = 10
_RETRY_SECONDS = 1
_RESPONSE_TIMEOUT_SECONDS = 20
# Once one host is locked, the others get this long, so that a dead one costs no connect timeout.
_GRACE_SECONDS = 2

# Sessions with the same token share the lock. The guard makes reading the token and converting the
# exclusive flock to a shared one atomic.
_HOLD_SCRIPT = """\
set -e; umask 077; file=$1 token=$2 description=$3 expiry=$4
exec 8>>"$file.guard" 9>>"$file"; flock 8
if flock -n 9; then printf '%s\\n%s\\n' "$token" "$description" >"$file"
elif [ "$(head -n 1 "$file")" != "$token" ]; then echo "held $(tail -n 1 "$file")"; exit; fi
flock -s 9; exec 8>&-; echo acquired
while read -rt "$expiry"; do :; done"""


@dataclass(frozen=True)
class LockHolder:
    token: str  # identifies the holder, and is not a secret
    description: str

    @classmethod
    def for_operation(cls, operation: str) -> Self:
        """This process. It shares the lock of a parent that passed `ClusterLock.environment`."""
        try:
            user = getpass.getuser()
        except OSError:  # as in a container whose uid has no name
            user = str(os.getuid())
        return cls(
            os.environ.get(TOKEN_VARIABLE) or secrets.token_hex(8),
            f"`{operation}`, started by {user}@{socket.gethostname()} (pid {os.getpid()})"
            f" at {datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z",
        )


@dataclass
class _HostLock:
    executor: SshExecutor
    # Resolved by the first attempt, with the description of another holder or "".
    first_result: asyncio.Future[str] = field(default_factory=asyncio.Future)
    task: asyncio.Task[None] | None = None
    is_held: bool = False


class ClusterLock:
    """`on_lost` is called if no host is locked any more, and another holder has locked one."""

    def __init__(self, holder: LockHolder, on_lost: Callable[[ClusterLockedError], None]) -> None:
        self._holder, self._on_lost = holder, on_lost
        self._host_locks: dict[SshHost, _HostLock] = {}
        self._acquire_lock = asyncio.Lock()

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which a child `pulumi up` shares this lock."""
        return {TOKEN_VARIABLE: self._holder.token}

    @property
    def _is_held(self) -> bool:
        return any(host_lock.is_held for host_lock in self._host_locks.values())

    async def acquire(self, executor: SshExecutor, hosts: Iterable[SshHost]) -> None:
        """Add `hosts` to the lock, or raise `ClusterLockedError`. Unreachable ones are skipped."""
        async with self._acquire_lock:
            new_locks = {}
            for host in hosts:
                if host not in self._host_locks:
                    new_locks[host] = self._host_locks[host] = host_lock = _HostLock(executor)
                    host_lock.task = asyncio.create_task(self._keep_locked(host, host_lock))
                self._host_locks[host].executor = executor
            pending = {host_lock.first_result for host_lock in new_locks.values()}
            while pending:
                done, pending = await asyncio.wait(
                    pending,
                    timeout=_GRACE_SECONDS if self._is_held else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if other_holder := max((result.result() for result in done), default=""):
                    await self._release_hosts(new_locks)
                    raise ClusterLockedError(
                        f"The cluster is locked by {other_holder}. Fix: try again when that has"
                        f" ended. The lock ends with its process, or {EXPIRY_SECONDS} s after its"
                        " machine goes offline."
                    )
                if not done:
                    break

    async def release(self) -> None:
        await self._release_hosts(self._host_locks)

    async def _release_hosts(self, hosts: Iterable[SshHost]) -> None:
        tasks = [task for host in list(hosts) if (task := self._host_locks.pop(host).task)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_locked(self, host: SshHost, host_lock: _HostLock) -> None:
        """Locks `host` again after a reboot. A dead host is retried only if no other is locked."""
        was_held = False
        while True:
            other_holder = ""
            try:
                other_holder = await self._hold_session(host, host_lock)
            except OSError, asyncssh.Error, UnreachableError:
                pass
            except Exception as error:
                if host_lock.first_result.done():
                    raise
                host_lock.first_result.set_exception(error)
                return
            was_held, host_lock.is_held = was_held or host_lock.is_held, False
            if not host_lock.first_result.done():
                host_lock.first_result.set_result(other_holder)
            elif other_holder and not self._is_held:
                self._on_lost(
                    ClusterLockedError(
                        f"Stopped, because {other_holder} locked the cluster while this process"
                        " had no connection to it. Fix: try again when that has ended."
                    )
                )
                return
            await asyncio.sleep(_RETRY_SECONDS)
            while self._is_held and not (was_held or other_holder):
                await asyncio.sleep(_RETRY_SECONDS)

    async def _hold_session(self, host: SshHost, host_lock: _HostLock) -> str:
        """Returns the description of another holder at once, or "" when the session has ended."""
        arguments = (LOCK_FILE, self._holder.token, self._holder.description, str(EXPIRY_SECONDS))
        command = build_root_command(host, "bash", "-c", _HOLD_SCRIPT, "bash", *arguments)
        connection = await host_lock.executor.connect(host, NO_RETRY)
        async with asyncio.timeout(_RESPONSE_TIMEOUT_SECONDS):
            process: asyncssh.SSHClientProcess[str] = await connection.create_process(command)
        try:
            async with asyncio.timeout(_RESPONSE_TIMEOUT_SECONDS):
                # A shell's startup files may print lines of their own.
                while (line := await process.stdout.readline()) != "acquired\n":
                    if not line or line.startswith("held "):
                        return line.removeprefix("held ").strip()
            host_lock.is_held = True
            if not host_lock.first_result.done():
                host_lock.first_result.set_result("")
            while not await _wait_until_closed(process, _HEARTBEAT_SECONDS):
                process.stdin.write("\n")
            return ""
        finally:
            with contextlib.suppress(OSError):
                process.stdin.write_eof()
                await _wait_until_closed(process, _GRACE_SECONDS)
            process.close()


async def _wait_until_closed(process: asyncssh.SSHClientProcess[str], seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait_closed(), seconds)
        return True
    return False
