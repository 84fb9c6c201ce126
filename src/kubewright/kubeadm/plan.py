"""Plans the next reconciliation step of the control plane from the status of its hosts.

The caller probes, executes the step, and probes again, so an interrupted run needs no saved state.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubewright.config.versions import get_minor_version, parse_version


@dataclass(frozen=True)
class Host:
    """The observed state of a desired control plane node."""

    name: str
    address: str
    is_reachable: bool = True
    belongs_to_other_cluster: bool = False  # or is a different node of this cluster
    has_data: bool = False
    initial_cluster: str = ""  # etcd's --initial-cluster, if a bootstrap never finished
    version: str = ""
    finalized_version: str = ""  # the last version that all control plane nodes reached
    is_up_to_date: bool = False
    is_serving: bool = False  # its API server and kubelet are healthy, and certificates valid


@dataclass(frozen=True)
class Member:
    """An entry in etcd's member list."""

    id: int
    name: str  # empty until it first starts
    address: str
    is_healthy: bool = True
    is_learner: bool = False
    is_leader: bool = False


@dataclass(frozen=True)
class Bootstrap:
    """Initialise a new cluster on all hosts in parallel."""


@dataclass(frozen=True)
class JoinMember:
    """Add `host` as an etcd learner, unless it is one, then start and promote it."""

    host: Host


@dataclass(frozen=True)
class RemoveUnhealthyMember:
    """Remove a learner or an unhealthy member, which does not contribute to the quorum."""

    member: Member


@dataclass(frozen=True)
class DrainAndRemoveMember:
    """Drain and remove a healthy member."""

    member: Member


@dataclass(frozen=True)
class ResetHost:
    """Reset a host that is no longer an etcd member, and archive its etcd data."""

    host: Host


@dataclass(frozen=True)
class ConfigureHost:
    """Apply the desired bundle to a healthy member, which may restart it."""

    host: Host


@dataclass(frozen=True)
class RepairHosts:
    """Restart unhealthy members. If that was already attempted, fail with `failure_message`."""

    hosts: tuple[Host, ...]
    failure_message: str


@dataclass(frozen=True)
class Abort:
    reason: str


Step = (
    Bootstrap
    | JoinMember
    | RemoveUnhealthyMember
    | DrainAndRemoveMember
    | ResetHost
    | ConfigureHost
    | RepairHosts
    | Abort
)

NO_QUORUM_MESSAGE = "No etcd member reports a quorum, so the etcd membership was not changed."


def format_initial_cluster(addresses: Mapping[str, str]) -> str:
    """Return the value of etcd's --initial-cluster. `addresses` is keyed by member name."""
    return ",".join(f"{name}=https://{address}:2380" for name, address in sorted(addresses.items()))


def get_downgrade_error(running: str, desired: str) -> str | None:
    if parse_version(desired) < parse_version(running):
        return (
            f"kubernetes.version: {running} cannot be downgraded to {desired}."
            f" Fix: set it to {running} or later."
        )
    return None


def get_version_change_error(running: str, desired: str) -> str | None:
    if get_minor_version(desired) > get_minor_version(running) + 1:
        return (
            f"kubernetes.version: {running} to {desired} skips a minor version."
            f" Fix: upgrade to 1.{get_minor_version(running) + 1} first."
        )
    return get_downgrade_error(running, desired)


def describe_unreachable_hosts(names: Sequence[str]) -> str:
    return (
        f"No SSH connection to {', '.join(names)}. If the machine has failed permanently, list it"
        " under `retire` (or remove it from `hosts`), or delete it and run `pulumi up --refresh`."
    )


def describe_conflicting_hosts(names: Sequence[str]) -> str:
    return (
        f"{', '.join(names)} already holds another cluster or node, and was not modified."
        " Check the address. If it is the intended host, remove it from that cluster first:"
        " `kubeadm reset` on it does so, and permanently deletes its etcd data and keys."
    )


def plan_next_step(
    hosts: Sequence[Host], members: Sequence[Member] | None, version: str, allow_bootstrap: bool
) -> Step | None:
    """`members` is None without a quorum. Return None if the control plane is reconciled."""
    if conflicting_names := [host.name for host in hosts if host.belongs_to_other_cluster]:
        return Abort(describe_conflicting_hosts(conflicting_names))
    for host in hosts:
        # An upgrade that has not finished can be reverted: Kubernetes supports that skew.
        running = host.finalized_version or host.version
        if running and (error := get_version_change_error(running, version)):
            return Abort(error)
    if members is None:
        return _plan_without_quorum(hosts, allow_bootstrap)
    if unreachable_names := [host.name for host in hosts if not host.is_reachable]:
        return Abort(describe_unreachable_hosts(unreachable_names))
    member_by_host = {
        host: member for host in hosts for member in members if _is_same_member(host, member)
    }
    return _plan_repair(hosts, members, member_by_host) or _plan_change(
        hosts, members, member_by_host
    )


def _plan_without_quorum(hosts: Sequence[Host], allow_bootstrap: bool) -> Step:
    unreachable_names = [host.name for host in hosts if not host.is_reachable]
    initial_cluster = format_initial_cluster({host.name: host.address for host in hosts})
    if allow_bootstrap and unreachable_names:
        return Abort(describe_unreachable_hosts(unreachable_names))
    if allow_bootstrap and all(
        host.initial_cluster == initial_cluster for host in hosts if host.has_data
    ):
        return Bootstrap()
    return RepairHosts(tuple(host for host in hosts if host.has_data), NO_QUORUM_MESSAGE)


def _is_same_member(host: Host, member: Member) -> bool:
    """A rebuilt host has the address of the old member, but not its data, so it does not match."""
    if member.address != host.address:
        return False
    return (member.name == host.name and host.has_data) or (member.is_learner and not member.name)


def _plan_repair(
    hosts: Sequence[Host], members: Sequence[Member], member_by_host: Mapping[Host, Member]
) -> Step | None:
    """Plan a step that stops no healthy member."""
    for member in members:
        if member not in member_by_host.values() and (member.is_learner or not member.is_healthy):
            return RemoveUnhealthyMember(member)
    unhealthy_hosts = [
        h
        for h, m in member_by_host.items()
        if not m.is_learner and not (m.is_healthy and h.is_serving)
    ]
    if unhealthy_hosts:
        # A repair may restart a member, so hosts whose etcd is already down come first.
        unhealthy_hosts.sort(key=lambda host: member_by_host[host].is_healthy)
        names = ", ".join(host.name for host in unhealthy_hosts)
        return RepairHosts(
            tuple(unhealthy_hosts),
            f"{names} is not healthy, so no other control plane node was changed. Inspect it with"
            " `kubewright ssh`, or list it under `retire` to replace it.",
        )
    for host, member in member_by_host.items():
        if member.is_learner:
            return JoinMember(host)
    return next(
        (ResetHost(host) for host in hosts if host.has_data and host not in member_by_host), None
    )


def _plan_change(
    hosts: Sequence[Host], members: Sequence[Member], member_by_host: Mapping[Host, Member]
) -> Step | None:
    """Every member is a healthy voter here, so one may be added, removed or restarted."""
    new_hosts = [host for host in hosts if host not in member_by_host]
    # The leader is removed last, so that leadership moves only once.
    obsolete_members = sorted(
        (m for m in members if m not in member_by_host.values()), key=lambda m: m.is_leader
    )
    # A rolling replacement alternates between adding and removing, and adds a member first.
    is_removal_due = (
        obsolete_members and member_by_host and len(members) > len(hosts) and len(members) % 2 == 0
    )
    if new_hosts and not is_removal_due:
        return JoinMember(new_hosts[0])
    if obsolete_members:
        return DrainAndRemoveMember(obsolete_members[0])
    outdated_hosts = sorted(
        (h for h in hosts if not h.is_up_to_date), key=lambda h: member_by_host[h].is_leader
    )
    return ConfigureHost(outdated_hosts[0]) if outdated_hosts else None
