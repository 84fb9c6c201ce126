"""Evaluates etcd's quorum, members, alarms, database size and consistency. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kubewright.kubeadm.plan import Member
from kubewright.lifecycle.health.conditions import RUN_REFRESH, Condition, ConditionType
from kubewright.lifecycle.probe import HostStatus

_QUOTA_USAGE_LIMIT = 0.8
_REPLACE_ADVICE = "list it under `retire` and run `pulumi up`"


def evaluate_missing_quorum(
    host_statuses: Mapping[str, HostStatus], member_count: int, query_error: str
) -> Condition:
    """The quorum is lost only if too few copies of the data can still exist."""
    unreachable_names = [name for name, host_status in host_statuses.items() if host_status.error]
    data_hosts = {
        name: host_status for name, host_status in host_statuses.items() if host_status.has_data
    }
    if 2 * (len(data_hosts) + len(unreachable_names)) <= member_count:
        cause = f"{len(data_hosts)} of its {member_count} members still have their data"
        advice = "Run `kubewright backup --list`, then `kubewright restore SNAPSHOT`."
        return Condition(ConditionType.ETCD_QUORUM_LOST, "etcd", cause, advice)
    errors = [
        f"{name}: {host_status.etcd_error}"
        for name, host_status in data_hosts.items()
        if host_status.etcd_error
    ]
    errors += [f"{name}: unreachable" for name in unreachable_names]
    advice = "Enough members have their data: correct the cause and run `pulumi up --refresh`."
    if 2 * len(data_hosts) <= member_count:
        advice = (
            f"Start {', '.join(unreachable_names)} or correct the SSH access, and run `pulumi up"
            " --refresh`. If they are lost, list them under `retire` first."
        )
    cause = "no member reports a quorum. " + ("; ".join(errors) or query_error)
    return Condition(ConditionType.ETCD_UNAVAILABLE, "etcd", cause, advice)


def evaluate_members(
    members: Sequence[Member], host_statuses: Mapping[str, HostStatus]
) -> Iterator[Condition]:
    member_by_name = {member.name or member.address: member for member in members}
    for name, member in member_by_name.items():
        host_status = host_statuses.get(name)
        if host_status is None:
            cause = "it is an etcd member, but not in the stack"
            yield Condition(ConditionType.DRIFT, name, cause, RUN_REFRESH)
        elif not member.is_healthy:
            cause = host_status.etcd_error or "it does not respond to the other members"
            advice = f"Run `pulumi up --refresh`. If it stays down, {_REPLACE_ADVICE}."
            yield Condition(ConditionType.ETCD_MEMBER_UNHEALTHY, name, cause, advice)
    for name in sorted(host_statuses.keys() - member_by_name.keys()):
        yield Condition(ConditionType.DRIFT, name, "it is not an etcd member", RUN_REFRESH)


def evaluate_storage(
    alarms: Sequence[str], host_statuses: Mapping[str, HostStatus]
) -> Iterator[Condition]:
    if "NOSPACE" in alarms:
        cause = "NOSPACE: the database has reached its quota, and etcd rejects writes"
        advice = "Run `pulumi up --refresh`, which compacts, defragments and clears the alarm."
        yield Condition(ConditionType.ETCD_ALARM, "etcd", cause, advice)
    for alarm in sorted(set(alarms) - {"NOSPACE"}):
        advice = f"`etcdctl alarm list` names the member: {_REPLACE_ADVICE}."
        yield Condition(ConditionType.ETCD_ALARM, "etcd", alarm, advice)
    for name, host_status in host_statuses.items():
        if host_status.etcd_size_in_use > _QUOTA_USAGE_LIMIT * host_status.etcd_quota:
            sizes = f"{host_status.etcd_size_in_use >> 20} of {host_status.etcd_quota >> 20} MiB"
            advice = "Delete objects from the cluster before etcd rejects writes."
            yield Condition(
                ConditionType.ETCD_DATABASE_LARGE, name, f"its data uses {sizes}", advice
            )


def find_diverged_members(hashes: Mapping[str, str]) -> list[str]:
    """The members whose hash differs from the majority's, or all if there is no majority."""
    hashes = {name: value for name, value in hashes.items() if value}
    for value, count in Counter(hashes.values()).most_common(1):
        if 2 * count > len(hashes):
            return sorted(name for name in hashes if hashes[name] != value)
    return sorted(hashes)


def evaluate_consistency(hashes: Mapping[str, str]) -> Iterator[Condition]:
    for name in (name for name, value in hashes.items() if not value):
        cause = "it did not respond to a hashkv request, so its data was not compared"
        yield Condition(ConditionType.ETCD_MEMBER_UNHEALTHY, name, cause, RUN_REFRESH)
    if not (diverged_names := find_diverged_members(hashes)):
        return
    advice = (
        f"List {', '.join(diverged_names)} under `retire` and run `pulumi up`: the replacement"
        " copies the majority's data."
    )
    if 2 * len(diverged_names) >= len(hashes):
        advice = (
            "No majority agrees. Run `kubewright backup`, then `kubewright restore` with the name"
            " that it prints: every member gets one member's data, and loses what only it had."
        )
    formatted_hashes = ", ".join(f"{name} {value}" for name, value in sorted(hashes.items()))
    cause = f"the members have different data at one revision (hashkv: {formatted_hashes})"
    yield Condition(ConditionType.ETCD_INCONSISTENT, "etcd", cause, advice)
