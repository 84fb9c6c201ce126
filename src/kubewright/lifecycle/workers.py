"""Reconciles one worker pool: joins nodes, then updates them in batches, then removes nodes."""

import asyncio
from collections.abc import Sequence

from kubewright.core import x509
from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.core.renewal import DEFAULT_LIFETIME
from kubewright.kubeadm import bundles, plan, text
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle import api, drain, nodes, removal, rollout
from kubewright.lifecycle.health import hosts, kubernetes
from kubewright.lifecycle.health.conditions import Condition
from kubewright.lifecycle.health.gate import report_refresh, require_healthy
from kubewright.lifecycle.inputs import HealthOutputs, WorkerPoolInputs
from kubewright.lifecycle.probe import HostStatus, probe_host
from kubewright.lifecycle.ssh import (
    CONNECT_TIMEOUT_SECONDS,
    NO_RETRY,
    SshExecutor,
    gather_results,
    run_in_batches,
)

_HEALTH_TIMEOUT_SECONDS = 120


class WorkerPoolReconciler:
    def __init__(
        self, inputs: WorkerPoolInputs, logger: ResourceLogger, read_only: bool = False
    ) -> None:
        self.inputs, self.logger, self.node = inputs, logger, inputs.node
        self.executor = SshExecutor(inputs, logger, read_only)
        self.version = inputs.node.software.version

    async def _probe_hosts(self, timeout_seconds: float) -> dict[SshHost, HostStatus]:
        machines, ca = self.inputs.machines, self.node.ca_certificate
        host_statuses = await gather_results(
            probe_host(self.executor, host, ca, timeout_seconds) for host in machines
        )
        return dict(zip(machines, host_statuses, strict=True))

    def _get_digest(self, host: SshHost) -> str:
        return bundles.build_worker_bundle(self.node, host, "")["digest"]

    async def _evaluate_nodes(self) -> list[Condition]:
        names = [host.name for host in self.inputs.machines]
        try:
            async with api.open_client(
                self.executor, self.inputs.api, self.inputs.machines, NO_RETRY
            ) as client:
                pool_nodes = await nodes.list_pool_nodes(client, self.node.pool)
                return await kubernetes.evaluate_pool(client, pool_nodes, names, self.node)
        except OperationError as error:
            return [kubernetes.create_api_condition(error)]

    async def evaluate_health(self) -> list[Condition]:
        host_statuses, node_conditions = await asyncio.gather(
            self._probe_hosts(NO_RETRY), self._evaluate_nodes()
        )
        host_conditions = [
            condition
            for host, host_status in host_statuses.items()
            for condition in hosts.evaluate_host(host.name, host_status, self._get_digest(host))
        ]
        return host_conditions + node_conditions

    async def inspect_pool(self) -> HealthOutputs:
        """For a refresh: read-only, and sets `drift_reason` if an update is needed."""
        return HealthOutputs(drift_reason=report_refresh(await self.evaluate_health(), self.logger))

    async def reconcile_pool(self, old: WorkerPoolInputs | None) -> None:
        host_statuses = await self._probe_hosts(CONNECT_TIMEOUT_SECONDS)
        if conflicting_names := [
            host.name
            for host, host_status in host_statuses.items()
            if host_status.belongs_to_other_cluster
        ]:
            raise OperationError(plan.describe_conflicting_hosts(conflicting_names))
        previous_hosts = _index_by_name(old.machines if old else ())
        async with api.open_client(self.executor, self.inputs.api, self.inputs.machines) as client:
            initial_nodes = await nodes.list_pool_nodes(client, self.node.pool)
            removed_nodes = {
                name: initial_nodes[name]
                for name in initial_nodes.keys() - {host.name for host in host_statuses}
            }
            await removal.check_local_volumes(
                self.executor, client, removed_nodes, previous_hosts, self.node
            )
            # Old nodes are removed only once the new ones can run their pods.
            require_ready = any(map(nodes.is_ready, removed_nodes.values()))
            new_hosts = [
                host
                for host, host_status in host_statuses.items()
                if not (host_status.digest or host_status.error)
            ]
            await gather_results(
                self._join_node(client, host, host.name in initial_nodes, require_ready)
                for host in new_hosts
            )

            joined_hosts = {
                host: host_status
                for host, host_status in host_statuses.items()
                if host_status.digest
            }
            node_statuses = await kubernetes.get_node_statuses(client, initial_nodes)
            stale_heartbeat_names = {
                condition.subject
                for condition in node_statuses.evaluate_heartbeats(
                    host.name for host in joined_hosts
                )
            }
            unhealthy_hosts = {
                host: host_status
                for host, host_status in joined_hosts.items()
                if not host_status.is_healthy or host.name in stale_heartbeat_names
            }
            has_new_kubelet_settings = old is not None and old.node.kubelet != self.node.kubelet
            await self._update_nodes(
                client, unhealthy_hosts, len(unhealthy_hosts), has_new_kubelet_settings
            )
            pool_nodes = await nodes.list_pool_nodes(client, self.node.pool)
            remaining_nodes = [
                node for name, node in pool_nodes.items() if name not in removed_nodes
            ]
            await gather_results(
                nodes.apply_labels_and_taints(client, node, self.node) for node in remaining_nodes
            )

            if errors := {
                host.name: host_status.error
                for host, host_status in host_statuses.items()
                if host_status.error
            }:
                raise OperationError(
                    "\n".join([plan.describe_unreachable_hosts(list(errors)), *errors.values()])
                )
            outdated_hosts = {
                host: host_status
                for host, host_status in joined_hosts.items()
                if host not in unhealthy_hosts
                and not host_status.is_up_to_date(self._get_digest(host))
            }
            await self._update_nodes(
                client, outdated_hosts, self.inputs.max_unavailable, has_new_kubelet_settings
            )
            for node in filter(drain.has_cordon_annotation, remaining_nodes):
                await drain.uncordon_node(client, node["metadata"]["name"])
            await removal.remove_workers(
                self.executor,
                client,
                removed_nodes,
                previous_hosts,
                self.node,
                self.inputs.max_unavailable,
            )
        if old:
            await require_healthy(self.evaluate_health, _HEALTH_TIMEOUT_SECONDS, self.logger)

    async def delete_pool(self) -> None:
        async with api.open_client(self.executor, self.inputs.api, self.inputs.machines) as client:
            pool_nodes = await nodes.list_pool_nodes(client, self.node.pool)
            machines = _index_by_name(self.inputs.machines)
            await removal.remove_workers(
                self.executor, client, pool_nodes, machines, self.node, self.inputs.max_unavailable
            )

    def _build_bundle(self, host: SshHost) -> bundles.Bundle:
        """Has the node's own client certificate, since a join token would be valid for any node."""
        ca = x509.KeyPair(self.node.ca_certificate, self.inputs.secrets.ca_key)
        kubelet_pair = x509.issue_certificate(
            ca, f"system:node:{host.name}", DEFAULT_LIFETIME, groups=["system:nodes"]
        )
        discovery_kubeconfig = text.render_kubeconfig(
            "join",
            self.node.endpoint.url,
            ca.certificate,
            certificate=kubelet_pair.certificate,
            key=kubelet_pair.key,
        )
        kubelet_files = {"kubelet.pem": kubelet_pair.certificate + kubelet_pair.key}
        return bundles.build_worker_bundle(self.node, host, discovery_kubeconfig) | kubelet_files

    async def _join_node(
        self, client: api.ApiClient, host: SshHost, has_node: bool, require_ready: bool
    ) -> None:
        self.logger.progress(f"{host.name}: joining")
        if has_node:
            await removal.delete_stale_node(client, host.name)
        await self.executor.run_step(host, "join_cluster", bundle=self._build_bundle(host))
        await nodes.wait_until_registered(client, host.name, self.version, require_ready)

    async def _update_nodes(
        self,
        client: api.ApiClient,
        host_statuses: dict[SshHost, HostStatus],
        batch_size: int,
        has_new_kubelet_settings: bool,
    ) -> None:
        """Update one node first, and the others in batches only if it stays healthy."""

        async def update_node(host: SshHost, is_canary: bool = False) -> None:
            host_status = host_statuses[host]
            if error_message := plan.get_downgrade_error(host_status.version, self.version):
                raise OperationError(error_message)
            await rollout.update_node(
                self.executor,
                client,
                host,
                host_status,
                self.node,
                "configure_worker",
                self._build_bundle(host),
                is_canary=is_canary,
            )

        if host_statuses:
            first_host, *other_hosts = host_statuses
            await update_node(first_host, is_canary=has_new_kubelet_settings)
            await run_in_batches(other_hosts, batch_size, update_node)


def _index_by_name(hosts: Sequence[SshHost]) -> dict[str, SshHost]:
    return {host.name: host for host in hosts}
