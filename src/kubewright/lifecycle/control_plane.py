"""Executes the planner's steps until the control plane matches its inputs and is healthy."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

from kubewright.config.versions import get_minor_version
from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.kubeadm import etcd_versions, plan
from kubewright.kubeadm.key_history import KeyStage, RotationGoal
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle import (
    admin_access,
    api,
    backups,
    cluster_objects,
    drain,
    etcd,
    etcd_maintenance,
    nodes,
    removal,
    rollout,
    volumes,
)
from kubewright.lifecycle.control_plane_status import ControlPlaneHosts, ControlPlaneStatus
from kubewright.lifecycle.etcd_status import get_data_hashes, get_etcd_status
from kubewright.lifecycle.health import etcd as etcd_health
from kubewright.lifecycle.health import kube_proxy
from kubewright.lifecycle.health.conditions import Condition, format_conditions
from kubewright.lifecycle.health.control_plane import evaluate_control_plane, evaluate_status
from kubewright.lifecycle.health.gate import report_refresh, require_healthy
from kubewright.lifecycle.inputs import ControlPlaneInputs, ControlPlaneOutputs
from kubewright.lifecycle.ssh import NO_RETRY, gather_results

_MAX_STEPS = 60  # each host needs only a few
_HEALTH_TIMEOUT_SECONDS = 120


async def inspect_control_plane(
    inputs: ControlPlaneInputs, logger: ResourceLogger, stored_expiry: str
) -> ControlPlaneOutputs:
    """For a refresh: read-only, and sets `drift_reason` if an update is needed."""
    control_plane = ControlPlaneHosts(inputs, logger, read_only=True)
    status = await control_plane.get_status(NO_RETRY)
    return ControlPlaneOutputs(
        drift_reason=report_refresh(await evaluate_control_plane(control_plane, status), logger),
        certificates_expire=status.certificates_expire or stored_expiry,
    )


class ControlPlaneReconciler:
    """Performs one `create` (`old` is None) or `update` of the ControlPlane resource."""

    def __init__(
        self,
        new: ControlPlaneInputs,
        old: ControlPlaneInputs | None,
        logger: ResourceLogger,
        goal: RotationGoal = RotationGoal.ISSUE,
    ):
        self.new, self.old, self.logger = new, old, logger
        self.control_plane = ControlPlaneHosts(new, logger, old.machines if old else (), goal=goal)
        self.executor, self.version = self.control_plane.executor, new.node.software.version
        self._pending_parts = cluster_objects.list_changed_parts(new, old)
        self._is_prepared = self._has_configured_node = False
        self._diverged_members: list[str] | None = None
        self._attempted_repairs: set[str] = set()

    async def reconcile(self) -> ControlPlaneOutputs:
        for _ in range(_MAX_STEPS):
            status = await self.control_plane.get_status()
            members = await self._get_members(status)
            step = plan.plan_next_step(status.hosts, members, self.version, self.old is None)
            if step is None:
                break
            await self._execute_step(step, status)
        else:
            raise OperationError(
                f"Control plane reconciliation did not finish within {_MAX_STEPS} steps."
                f" Last step: {step}."
            )
        await self.finalize_cluster(status)
        if self.old:
            await backups.retry_failed_backups(self.control_plane, status)
            status = await self.wait_until_healthy()
        assert status.certificates_expire
        return ControlPlaneOutputs(certificates_expire=status.certificates_expire)

    async def wait_until_healthy(self) -> ControlPlaneStatus:
        statuses = []

        async def evaluate_health() -> list[Condition]:
            statuses.append(await self.control_plane.get_status(NO_RETRY))
            return await evaluate_control_plane(self.control_plane, statuses[-1])

        await require_healthy(evaluate_health, _HEALTH_TIMEOUT_SECONDS, self.logger)
        return statuses[-1]

    async def _get_members(self, status: ControlPlaneStatus) -> list[plan.Member] | None:
        """Also checks etcd's data hashes and alarms, since the planner models only membership."""
        if status.etcd.etcdctl_host is None:
            return None
        if self.old and self._diverged_members is None:
            hashes = await get_data_hashes(self.executor, status.etcd)
            self._diverged_members = etcd_health.find_diverged_members(hashes)
            if self.control_plane.desired.keys() & self._diverged_members:
                raise OperationError(format_conditions(etcd_health.evaluate_consistency(hashes)))
        if "NOSPACE" in status.etcd.alarms and "NOSPACE" not in self._attempted_repairs:
            self._attempted_repairs.add("NOSPACE")
            await etcd_maintenance.recover_from_nospace(self.control_plane, status)
        # A diverged member is removed first, so that no new member copies its data.
        return [
            replace(member, is_healthy=False)
            if member.name in (self._diverged_members or ())
            else member
            for member in status.etcd.members
        ]

    def _describe_error(self, reason: str, status: ControlPlaneStatus) -> str:
        conditions = evaluate_status(self.control_plane, status) if self.old else []
        causes = format_conditions(condition for condition in conditions if condition.is_cause)
        errors = (
            host_status.error
            for host_status in self.control_plane.get_desired_host_statuses(status).values()
        )
        return "\n".join(filter(None, [reason, causes] if causes else [reason, *errors]))

    async def _execute_step(self, step: plan.Step, status: ControlPlaneStatus) -> None:
        match step:
            case plan.Abort(reason):
                raise OperationError(self._describe_error(reason, status))
            case plan.Bootstrap():
                await self._bootstrap_cluster()
            case plan.RepairHosts():
                await self._repair_hosts(step, status)
            case plan.ResetHost(planner_host):
                await self.executor.run_step(
                    self.control_plane.desired[planner_host.name], "reset_node"
                )
            case plan.JoinMember(planner_host):
                await self._prepare_first_change(status)
                await self._join_member(self.control_plane.desired[planner_host.name], status)
            case plan.RemoveUnhealthyMember(member) | plan.DrainAndRemoveMember(member):
                await self._prepare_first_change(status)
                await self._remove_member(member, status)
            case plan.ConfigureHost(planner_host):
                await self._prepare_first_change(status)
                await self._configure_node(self.control_plane.desired[planner_host.name], status)

    @contextlib.asynccontextmanager
    async def _open_client(self, status: ControlPlaneStatus) -> AsyncIterator[api.ApiClient]:
        async with api.open_client(
            self.executor, self.control_plane.get_api_access(status.serving_hosts)
        ) as client:
            yield client

    async def _prepare_first_change(self, status: ControlPlaneStatus) -> None:
        """Runs once: validates the version skew and local volumes, then takes a snapshot."""
        if self._is_prepared or self.old is None:
            return
        async with self._open_client(status) as client:
            if get_minor_version(self.version) > get_minor_version(self.old.node.software.version):
                await nodes.validate_version_skew(client, self.version)
            member_names = {member.name for member in status.etcd.members}
            removed_names = member_names - {"", *self.control_plane.desired}
            removed_nodes = await nodes.get_existing_nodes(client, removed_names)
            lost_volumes = await removal.check_local_volumes(
                self.executor, client, removed_nodes, self.control_plane.obsolete, self.new.node
            )
            volumes.warn_of_data_loss(client, lost_volumes)
        self.logger.progress("taking a snapshot")
        await backups.run_on_any_host(
            self.executor, status.healthy_member_hosts, "snapshot_before_change"
        )
        self._is_prepared = True

    async def _bootstrap_cluster(self) -> None:
        async def start_node(host: SshHost) -> None:
            self.logger.progress(f"{host.name}: starting etcd")
            await self.control_plane.run_step(
                host, "start_etcd", self.control_plane.initial_cluster, "new"
            )
            self.logger.progress(f"{host.name}: starting the API server")
            await self.control_plane.run_step(host, "start_api")
            if host.name == min(self.control_plane.desired):
                await self._upload_cluster_config(host)

        await self.control_plane.allow_peers(self.new.machines)
        await gather_results(map(start_node, self.new.machines))

    async def _repair_hosts(self, step: plan.RepairHosts, status: ControlPlaneStatus) -> None:
        """With a quorum, one host at a time: a repair may restart its healthy components."""
        if status.etcd.etcdctl_host:
            node_step = "repair_control_plane"
            hosts = [self.control_plane.desired[step.hosts[0].name]]
        else:
            node_step = "restart_services"
            hosts = [
                host for host, host_status in status.host_statuses.items() if host_status.has_data
            ]
        attempts = {f"{node_step} {host.name}" for host in hosts}
        if attempts <= self._attempted_repairs:
            raise OperationError(self._describe_error(step.failure_message, status))
        self._attempted_repairs |= attempts
        self.logger.progress(f"{', '.join(sorted(host.name for host in hosts))}: repairing")
        try:
            await gather_results(self.control_plane.run_step(host, node_step) for host in hosts)
        except OperationError as error:
            if status.etcd.etcdctl_host:
                raise OperationError(
                    f"{self._describe_error(step.failure_message, status)}\n{error}"
                ) from error
            self.logger.warn(str(error))  # The other members may be enough for a quorum.

    async def _join_member(self, host: SshHost, status: ControlPlaneStatus) -> None:
        etcdctl_host, members = status.etcd.etcdctl_host, status.etcd.members
        assert etcdctl_host
        self.logger.progress(f"{host.name}: joining etcd")
        existing_hosts = [
            other
            for other, host_status in status.host_statuses.items()
            if host_status.has_data and other != host
        ]
        await self.control_plane.allow_peers(
            [*existing_hosts, host], (member.address for member in members)
        )
        if all(member.address != host.address for member in members):
            async with self._open_client(status) as client:
                await removal.delete_stale_node(client, host.name)
            await etcd.add_learner(self.executor, etcdctl_host, host)
        members = (await get_etcd_status(self.executor, existing_hosts)).members
        learner = next((member for member in members if member.address == host.address), None)
        if learner is None:
            return
        initial_cluster = plan.format_initial_cluster(
            {member.name or host.name: member.address for member in members}
        )
        image = etcd_versions.get_newest_image(
            status.host_statuses[other].etcd_image for other in existing_hosts
        )
        await self.control_plane.run_step(host, "start_etcd", initial_cluster, "existing", image)
        await etcd.promote_learner(self.executor, etcdctl_host, learner)
        self.logger.progress(f"{host.name}: starting the API server")
        await self.control_plane.run_step(host, "start_api")
        async with self._open_client(status) as client:
            await nodes.wait_until_registered(
                client, host.name, self.version, await _is_any_node_ready(client)
            )
            await self._apply_labels_and_taints(client)

    async def _remove_member(self, member: plan.Member, status: ControlPlaneStatus) -> None:
        self.logger.progress(f"{member.name or member.address}: leaving")
        removed_host = self.control_plane.obsolete.get(member.name)
        if removed_host and not status.host_statuses[removed_host].is_managed:
            removed_host = None
        remaining_hosts = [host for host in status.serving_hosts if host != removed_host]
        async with api.open_client(
            self.executor, self.control_plane.get_api_access(remaining_hosts)
        ) as client:
            await removal.remove_control_plane_node(
                self.executor,
                client,
                status.etcd,
                member,
                removed_host,
                self.new.node.drain_seconds,
            )
        if removed_host:
            del self.control_plane.obsolete[member.name]

    async def _configure_node(self, host: SshHost, status: ControlPlaneStatus) -> None:
        is_first, self._has_configured_node = not self._has_configured_node, True
        host_status = status.host_statuses[host]
        if is_first:
            await etcd_maintenance.prepare_upgrade(self.control_plane, status)
        if (keys := self.control_plane.keys) and KeyStage.parse(
            host_status.key_stage
        ) != keys.stage:
            self.logger.progress(f"{host.name}: {keys.describe_stage()}")
        if host_status.version != self.version:
            # Includes reverting an unfinished upgrade, which Pulumi state does not record.
            self._pending_parts = list(cluster_objects.ALL_PARTS)
        has_new_kubelet_settings = (
            self.old is not None and self.old.node.kubelet != self.new.node.kubelet
        )
        async with self._open_client(status) as client:
            await rollout.update_node(
                self.executor,
                client,
                host,
                host_status,
                self.new.node,
                "configure_control_plane",
                self.control_plane.bundles[host.name],
                is_canary=is_first and has_new_kubelet_settings,
            )

    async def _apply_labels_and_taints(
        self, client: api.ApiClient
    ) -> dict[str, api.KubernetesObject]:
        pool_nodes = await nodes.list_pool_nodes(client, self.new.node.pool)
        desired_nodes = [
            node for name, node in pool_nodes.items() if name in self.control_plane.desired
        ]
        await gather_results(
            nodes.apply_labels_and_taints(client, node, self.new.node) for node in desired_nodes
        )
        return pool_nodes

    async def _upload_cluster_config(self, host: SshHost) -> None:
        if self._pending_parts:
            self.logger.progress(f"writing cluster objects: {', '.join(self._pending_parts)}")
            if warning := await self.control_plane.run_step(
                host, "upload_cluster_config", *self._pending_parts
            ):
                self.logger.warn(f"CoreDNS was not upgraded: {warning.strip()}")
            self._pending_parts = []

    async def _reconcile_kube_proxy(self, host: SshHost, status: ControlPlaneStatus) -> None:
        async with self._open_client(status) as client:
            conditions = await kube_proxy.evaluate_config(self.control_plane, client, host)
        if conditions:
            self.logger.progress("reconfiguring kube-proxy")
            await self.control_plane.run_step(host, "reconfigure_kube_proxy")
            self._pending_parts = [part for part in self._pending_parts if part != "kube-proxy"]

    async def _register_node(self, client: api.ApiClient, host: SshHost) -> None:
        if self.old and not await client.get(f"{nodes.NODES_PATH}/{host.name}"):
            await self.executor.run_step(host, "restart_kubelet")
        await nodes.wait_until_registered(client, host.name, self.version, require_ready=False)

    async def finalize_cluster(
        self, status: ControlPlaneStatus, upload_all_parts: bool = False
    ) -> None:
        """Once the membership is final: reconcile the cluster-wide objects and the Nodes."""
        if upload_all_parts:
            self._pending_parts = list(cluster_objects.ALL_PARTS)
        machines = self.new.machines
        if self.old:
            await self._reconcile_kube_proxy(machines[0], status)
        await self._upload_cluster_config(machines[0])
        peers = [host.address for host in machines]
        await gather_results(
            self.control_plane.run_step(host, "finalize_member", *peers) for host in machines
        )
        is_bucket_changed = _get_bucket_settings(self.old) != _get_bucket_settings(self.new)
        if self.new.cluster.backup.s3 and is_bucket_changed:
            await self.control_plane.run_step(machines[0], "check_bucket")
        objects = [*cluster_objects.MANAGED_OBJECTS]
        if self.old is None:
            objects.append(admin_access.INITIAL_BINDING)
        async with self._open_client(status) as client:
            await gather_results(
                [
                    *map(client.create_if_missing, objects),
                    *(self._register_node(client, host) for host in machines),
                ]
            )
            for name, node in (await self._apply_labels_and_taints(client)).items():
                if name not in self.control_plane.desired:
                    await nodes.delete_node(client, name)
                elif drain.has_cordon_annotation(node):
                    await drain.uncordon_node(client, name)


async def _is_any_node_ready(client: api.ApiClient) -> bool:
    return any(map(nodes.is_ready, await client.list_items(nodes.NODES_PATH)))


def _get_bucket_settings(inputs: ControlPlaneInputs | None) -> object:
    """Only changed settings are validated: an unreachable bucket must not block a repair."""
    if inputs is None:
        return None
    return inputs.cluster.backup.s3, inputs.secrets.s3_access_key, inputs.secrets.s3_secret_key
