"""The hosts of a control plane, and their status and etcd's."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.kubeadm import bundles, plan
from kubewright.kubeadm.key_history import (
    KeyStage,
    RotationGoal,
    StagedKeys,
    parse_history,
    plan_stage,
)
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.etcd_status import EtcdStatus, get_etcd_status
from kubewright.lifecycle.inputs import ApiAccess, ControlPlaneInputs, parse_hosts
from kubewright.lifecycle.probe import HostStatus, probe_host
from kubewright.lifecycle.ssh import CONNECT_TIMEOUT_SECONDS, NO_RETRY, SshExecutor, gather_results


@dataclass(frozen=True)
class ControlPlaneStatus:
    host_statuses: dict[SshHost, HostStatus]
    hosts: list[plan.Host]
    etcd: EtcdStatus

    @property
    def serving_hosts(self) -> list[SshHost]:
        return [host for host, host_status in self.host_statuses.items() if host_status.serving]

    @property
    def healthy_member_hosts(self) -> list[SshHost]:
        """The hosts of etcd's healthy members."""
        names = {member.name for member in self.etcd.members if member.is_healthy}
        return [
            host
            for host, host_status in self.host_statuses.items()
            if host.name in names and host_status.has_data
        ]

    @property
    def certificates_expire(self) -> str | None:
        expiry_times = [
            host_status.expires
            for host_status in self.host_statuses.values()
            if host_status.expires
        ]
        return datetime.fromtimestamp(min(expiry_times), UTC).isoformat() if expiry_times else None


class ControlPlaneHosts:
    """The `desired` hosts, and the `obsolete` ones: those of `previous_hosts` to be removed."""

    def __init__(
        self,
        inputs: ControlPlaneInputs,
        logger: ResourceLogger,
        previous_hosts: Sequence[SshHost] = (),
        read_only: bool = False,
        goal: RotationGoal = RotationGoal.HOLD,
    ) -> None:
        self.inputs, self.logger, self.is_read_only, self.goal = inputs, logger, read_only, goal
        self.executor = SshExecutor(inputs, logger, read_only)
        self.desired = {host.name: host for host in inputs.machines}
        self.obsolete = {
            host.name: host for host in previous_hosts if host.name not in self.desired
        }
        self.member_count = len(previous_hosts or inputs.machines)  # as of the last finished update
        self._previous_names = {host.name for host in previous_hosts}
        self._unreachable: dict[SshHost, HostStatus] = {}
        self._unrecorded_hosts = parse_hosts(inputs.previous_machines)
        self._key_history = parse_history(inputs.secrets.key_history)
        self._select_stage(plan_stage(self._key_history, [], goal))

    def _select_stage(self, stage: KeyStage) -> None:
        """Sets `keys`, which is None without a key history, and `bundles`."""
        inputs = self.inputs
        self.keys = StagedKeys(self._key_history, stage) if self._key_history else None
        self.bundles = {
            name: bundles.build_control_plane_bundle(
                inputs.cluster, inputs.node, inputs.secrets, host, self.keys
            )
            for name, host in self.desired.items()
        }
        if self.keys:
            ca_key = self.keys.issuer.ca_key
            self.executor.secrets = inputs.secrets.model_copy(update={"ca_key": ca_key})

    def _list_reported_stages(
        self, host_statuses: dict[SshHost, HostStatus], etcd: EtcdStatus
    ) -> list[KeyStage | None]:
        """Without a quorum the members are unknown, which None represents."""
        stages = {
            host.name: KeyStage.parse(host_status.key_stage)
            for host, host_status in host_statuses.items()
            if host_status.digest
        }
        if etcd.etcdctl_host is None:
            return [*stages.values(), None]
        return [stages.get(name) for name in {*self.desired, *(m.name for m in etcd.members)}]

    def is_issuing_newest_keys(self, status: ControlPlaneStatus) -> bool:
        stages = self._list_reported_stages(status.host_statuses, status.etcd)
        return all(stage and stage.issuer == len(self._key_history) - 1 for stage in stages)

    @property
    def ca_certificates(self) -> list[str]:
        """Every CA that the cluster has had."""
        history = [key_set.ca_certificate for key_set in self._key_history]
        return history or [self.inputs.node.ca_certificate]

    @property
    def initial_cluster(self) -> str:
        return plan.format_initial_cluster(
            {name: host.address for name, host in self.desired.items()}
        )

    def get_digest(self, name: str) -> str:
        return self.bundles[name]["digest"]

    def get_desired_host_statuses(self, status: ControlPlaneStatus) -> dict[str, HostStatus]:
        return {name: status.host_statuses[host] for name, host in self.desired.items()}

    def get_member_host_statuses(self, status: ControlPlaneStatus) -> dict[str, HostStatus]:
        """The hosts that have or may have etcd data: unreachable ones count, unless retired."""
        return {
            host.name: host_status
            for host, host_status in status.host_statuses.items()
            if host_status.has_data
            or host.name in self.desired
            or (
                host.name in self._previous_names
                and not (host.host_key or self.inputs.node.is_retired(host.name))
            )
        }

    async def run_step(self, host: SshHost, step: str, *arguments: str) -> str:
        """Run `step` with the host's desired bundle. An obsolete host gets only the scripts."""
        return await self.executor.run_step(
            host, step, *arguments, bundle=self.bundles.get(host.name)
        )

    async def allow_peers(
        self, hosts: Iterable[SshHost], extra_addresses: Iterable[str] = ()
    ) -> None:
        """Open etcd's ports on `hosts` to the desired hosts and to `extra_addresses`."""
        peers = sorted({*extra_addresses, *(host.address for host in self.inputs.machines)})

        async def allow_on_host(host: SshHost) -> None:
            # An obsolete host loads the nftables rules even if it cannot save them.
            with contextlib.suppress(*(() if host.name in self.desired else (OperationError,))):
                await self.executor.run_step(host, "allow_peers", *peers)

        await gather_results(map(allow_on_host, hosts))

    def get_api_access(self, tunnel_hosts: Sequence[SshHost] | None = None) -> ApiAccess:
        return ApiAccess(
            endpoint=self.inputs.node.endpoint,
            ca_certificate=self.keys.concatenate_accepted("ca_certificate")
            if self.keys
            else self.inputs.node.ca_certificate,
            control_plane_hosts=list(tunnel_hosts or self.desired.values()),
        )

    async def get_status(
        self, timeout_seconds: float = CONNECT_TIMEOUT_SECONDS
    ) -> ControlPlaneStatus:
        """Also selects the stage of a rotation that `bundles` are for."""
        # An unreachable obsolete host is probed only once, to save a timeout at each step.
        obsolete_hosts = [host for host in self.obsolete.values() if host not in self._unreachable]
        hosts = [*self.desired.values(), *obsolete_hosts]
        ca_certificate = self.inputs.node.ca_certificate
        probe_results = await gather_results(
            probe_host(
                self.executor,
                host,
                ca_certificate,
                timeout_seconds if host.name in self.desired else NO_RETRY,
            )
            for host in hosts
        )
        host_statuses = dict(zip(hosts, probe_results, strict=True)) | self._unreachable
        self._unreachable |= {
            host: host_statuses[host] for host in obsolete_hosts if host_statuses[host].error
        }
        data_hosts = [host for host in hosts if host_statuses[host].has_data]
        data_hosts.sort(key=lambda host: bool(host_statuses[host].etcd_error))
        etcd = await get_etcd_status(self.executor, data_hosts)
        known_names = {host.name for host in host_statuses}
        if self._unrecorded_hosts and (
            not etcd.etcdctl_host or any(member.name not in known_names for member in etcd.members)
        ):
            # An unfinished update may have added members that are not in Pulumi state.
            self.obsolete |= {
                host.name: host
                for host in reversed(self._unrecorded_hosts)
                if host.name not in known_names
            }
            self._unrecorded_hosts = []
            return await self.get_status(NO_RETRY)
        if self.keys:
            reported_stages = self._list_reported_stages(host_statuses, etcd)
            stage = plan_stage(self._key_history, reported_stages, self.goal)
            if stage != self.keys.stage:
                self._select_stage(stage)
        planner_hosts = [
            self._build_planner_host(host, host_statuses[host]) for host in self.desired.values()
        ]
        return ControlPlaneStatus(host_statuses, planner_hosts, etcd)

    def _build_planner_host(self, host: SshHost, host_status: HostStatus) -> plan.Host:
        return plan.Host(
            name=host.name,
            address=host.address,
            is_reachable=not host_status.error,
            belongs_to_other_cluster=host_status.belongs_to_other_cluster,
            has_data=host_status.has_data,
            initial_cluster=host_status.initial_cluster,
            version=host_status.version,
            finalized_version=host_status.finalized_version,
            is_up_to_date=host_status.is_up_to_date(self.get_digest(host.name)),
            is_serving=host_status.serving and host_status.is_healthy,
        )
