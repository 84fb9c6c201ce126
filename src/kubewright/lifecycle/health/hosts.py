"""Evaluates the probe result of one host. No I/O."""

from collections.abc import Iterator

from kubewright.lifecycle.health.conditions import RUN_REFRESH, Condition, ConditionType
from kubewright.lifecycle.probe import HostStatus

_DISK_USAGE_LIMIT_PERCENT = 90
_REPLACE_ADVICE = "list it under `retire` (or remove it from `hosts`) and run `pulumi up`"


def evaluate_host(name: str, host_status: HostStatus, desired_digest: str) -> Iterator[Condition]:
    if host_status.error:
        advice = f"Start it or restore SSH access. If it is dead, {_REPLACE_ADVICE}."
        cause = host_status.error.removeprefix(f"{name}: ")
        yield Condition(ConditionType.MACHINE_UNREACHABLE, name, cause, advice)
        return
    if not host_status.is_managed:
        cause = (
            "it belongs to another cluster"
            if host_status.belongs_to_other_cluster
            else "it has not joined the cluster"
        )
        yield Condition(ConditionType.DRIFT, name, cause, RUN_REFRESH)
        return
    if host_status.disk_usage_percent >= _DISK_USAGE_LIMIT_PERCENT:
        path, usage_percent = host_status.fullest_path, host_status.disk_usage_percent
        cause = f"the file system of {path} is {usage_percent}% full"
        yield Condition(
            ConditionType.DISK_SPACE_LOW, name, cause, f"Free space, or {_REPLACE_ADVICE}."
        )
    if host_status.kubelet_error:
        advice = (
            "Correct its `kubelet` settings if they are the cause, and run `pulumi up --refresh`."
        )
        yield Condition(ConditionType.KUBELET_DOWN, name, host_status.kubelet_error, advice)
    if host_status.drift or host_status.digest != desired_digest:
        cause = host_status.drift or "its settings or node scripts differ from the stack's"
        yield Condition(ConditionType.DRIFT, name, cause, RUN_REFRESH)


def evaluate_control_plane_host(
    name: str, host_status: HostStatus, certificate_lifetime_seconds: float
) -> Iterator[Condition]:
    if not host_status.has_data:
        return
    # If the local etcd member is down, that is the root cause, and only it is reported.
    if not host_status.serving and not host_status.etcd_error:
        cause = f"/readyz fails. {host_status.api_error}"
        yield Condition(ConditionType.API_SERVER_DOWN, name, cause, RUN_REFRESH)
    # The node renews with a quarter of the lifetime left, so an eighth means that renewal failed.
    if host_status.expires and (remaining_seconds := host_status.expires - host_status.now) < (
        certificate_lifetime_seconds / 8
    ):
        expiry = (
            f"expires in {format_duration(remaining_seconds)}"
            if remaining_seconds > 0
            else "has expired"
        )
        yield Condition(
            ConditionType.CERTIFICATE_EXPIRING, name, f"a certificate {expiry}", RUN_REFRESH
        )


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} seconds"
