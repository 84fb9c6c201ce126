"""Changes etcd's membership by running etcdctl on one healthy member."""

from collections.abc import Sequence

from kubewright.core.retry import wait_until
from kubewright.kubeadm.plan import Member
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.ssh import ConnectTimeoutError, SshExecutor, StepError

_TIMEOUT_SECONDS = 300
# etcd's errors shortly after a membership change, or while a learner catches up.
_TRANSIENT_ERRORS = (
    "unhealthy cluster",
    "in sync with leader",
    "leader changed",
    "timed out",
    "deadline exceeded",
    "not enough started members",
)
# etcd's errors for a repeated request that had succeeded, but whose response was lost.
_ALREADY_APPLIED_ERRORS = (
    "Peer URLs already exists",
    "member not found",
    "can only promote a learner member",
)


def _is_transient_error(error: Exception) -> bool:
    if isinstance(error, StepError):
        return error.is_timeout or any(text in error.stderr for text in _TRANSIENT_ERRORS)
    return isinstance(error, ConnectTimeoutError)


async def _change_membership(executor: SshExecutor, etcdctl_host: SshHost, *arguments: str) -> None:
    async def run_etcdctl() -> None:
        try:
            await executor.run_step(etcdctl_host, "etcdctl", *arguments)
        except StepError as error:
            is_applied = any(text in error.stderr for text in _ALREADY_APPLIED_ERRORS)
            if _is_transient_error(error) or not is_applied:
                raise

    await wait_until(
        run_etcdctl, timeout_seconds=_TIMEOUT_SECONDS, is_transient=_is_transient_error
    )


async def add_learner(executor: SshExecutor, etcdctl_host: SshHost, new_host: SshHost) -> None:
    peer_flag = f"--peer-urls=https://{new_host.address}:2380"
    await _change_membership(
        executor, etcdctl_host, "member", "add", new_host.name, "--learner", peer_flag
    )


async def promote_learner(executor: SshExecutor, etcdctl_host: SshHost, member: Member) -> None:
    await _change_membership(executor, etcdctl_host, "member", "promote", f"{member.id:x}")


async def remove_member(
    executor: SshExecutor, etcdctl_host: SshHost, member: Member, members: Sequence[Member]
) -> None:
    if member.is_leader and member.is_healthy:
        transferee = next(other for other in members if other.address == etcdctl_host.address)
        leader_flag = f"--endpoints=https://{member.address}:2379"
        await _change_membership(
            executor, etcdctl_host, leader_flag, "move-leader", f"{transferee.id:x}"
        )
    await _change_membership(executor, etcdctl_host, "member", "remove", f"{member.id:x}")
