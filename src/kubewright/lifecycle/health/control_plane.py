"""Collects the conditions of a control plane that runs on machines."""

import asyncio

from kubewright.config.scalars import parse_duration
from kubewright.core.errors import OperationError
from kubewright.lifecycle import api, nodes
from kubewright.lifecycle.control_plane_status import ControlPlaneHosts, ControlPlaneStatus
from kubewright.lifecycle.etcd_status import get_data_hashes
from kubewright.lifecycle.health import backups, etcd, hosts, kube_proxy, kubernetes
from kubewright.lifecycle.health.conditions import Condition, ConditionType
from kubewright.lifecycle.ssh import NO_RETRY


def evaluate_status(
    control_plane: ControlPlaneHosts, status: ControlPlaneStatus
) -> list[Condition]:
    """The conditions that can be derived from `status`, with no further request."""
    cluster, host_statuses = (
        control_plane.inputs.cluster,
        control_plane.get_desired_host_statuses(status),
    )
    lifetime_seconds = parse_duration(cluster.kubernetes.certificate_lifetime)
    conditions: list[Condition] = []
    if status.etcd.etcdctl_host:
        conditions += etcd.evaluate_members(status.etcd.members, host_statuses)
    else:
        member_statuses = control_plane.get_member_host_statuses(status)
        conditions.append(
            etcd.evaluate_missing_quorum(
                member_statuses, control_plane.member_count, status.etcd.error
            )
        )
    conditions += etcd.evaluate_storage(status.etcd.alarms, host_statuses)
    for name, host_status in host_statuses.items():
        conditions += hosts.evaluate_host(name, host_status, control_plane.get_digest(name))
        conditions += hosts.evaluate_control_plane_host(name, host_status, lifetime_seconds)
    return [*conditions, *backups.evaluate_backups(cluster.backup, host_statuses)]


async def evaluate_control_plane(
    control_plane: ControlPlaneHosts, status: ControlPlaneStatus
) -> list[Condition]:
    conditions = evaluate_status(control_plane, status)
    if control_plane.is_read_only and control_plane.keys and not control_plane.keys.is_final:
        cause = "it is not finished, so the old keys are still valid"
        conditions.append(Condition(ConditionType.DRIFT, "rotation", cause, "Run `pulumi up`."))
    hashes, api_conditions = await asyncio.gather(
        get_data_hashes(control_plane.executor, status.etcd),
        _evaluate_api_objects(control_plane, status),
    )
    return [*conditions, *etcd.evaluate_consistency(hashes), *api_conditions]


async def _evaluate_api_objects(
    control_plane: ControlPlaneHosts, status: ControlPlaneStatus
) -> list[Condition]:
    if not status.serving_hosts:
        return []
    access, node = control_plane.get_api_access(status.serving_hosts), control_plane.inputs.node
    conditions: list[Condition] = []
    try:
        async with api.open_client(
            control_plane.executor, access, timeout_seconds=NO_RETRY
        ) as client:
            pool_nodes = await nodes.list_pool_nodes(client, node.pool)
            conditions += await kubernetes.evaluate_pool(
                client, pool_nodes, control_plane.desired, node
            )
            if up_to_date_names := [host.name for host in status.hosts if host.is_up_to_date]:
                conditions += await kube_proxy.evaluate_config(
                    control_plane, client, control_plane.desired[up_to_date_names[0]]
                )
    except OperationError as error:
        conditions.append(kubernetes.create_api_condition(error))
    return conditions
