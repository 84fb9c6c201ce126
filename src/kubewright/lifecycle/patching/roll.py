"""Patches groups of machines in order, and checks the cluster's health after each batch."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from kubewright.core.errors import OperationError
from kubewright.lifecycle import api, drain, nodes
from kubewright.lifecycle.health.conditions import Condition, format_conditions
from kubewright.lifecycle.health.gate import require_healthy
from kubewright.lifecycle.inputs import ApiAccess
from kubewright.lifecycle.patching.hosts import PatchHost
from kubewright.lifecycle.patching.reboot import reboot_node
from kubewright.lifecycle.patching.report import (
    MachinePatch,
    PatchError,
    PatchOptions,
    PatchReport,
)
from kubewright.lifecycle.ssh import NO_RETRY, SshExecutor, UnreachableError, gather_results

# Covers a transient condition, such as a node that the autoscaler is adding.
_INITIAL_HEALTH_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class PatchGroup:
    pool: str
    targets: Sequence[PatchHost]
    max_unavailable: int = 1
    drain_seconds: float | None = None  # None if the machines are not nodes


class PatchRoll:
    """One run. It keeps no state: the next run derives what remains from the hosts and Nodes."""

    def __init__(
        self,
        executor: SshExecutor,
        access: ApiAccess,
        evaluate_health: Callable[[], Awaitable[Sequence[Condition]]],
        options: PatchOptions,
    ) -> None:
        self._executor, self._access, self._options = executor, access, options
        self._evaluate_health, self._logger = evaluate_health, executor.logger
        self._results: dict[str, MachinePatch] = {}
        self._needs_installation: set[str] = set()

    async def run(self, groups: Sequence[PatchGroup], skipped_pools: list[str]) -> PatchReport:
        """`groups` are all of the cluster's, including those that `options.pools` excludes."""
        if self._options.dry_run:
            await self._warn_if_unhealthy()
        else:
            await self._require_healthy_start(groups)
        groups = [g for g in groups if not self._options.pools or g.pool in self._options.pools]
        self._logger.progress("listing the security updates")
        results = await gather_results(
            self._inspect_machine(group, target) for group in groups for target in group.targets
        )
        self._results = {result.name: result for result in results}
        try:
            for group in () if self._options.dry_run else groups:
                await self._patch_group(group)
        except OperationError as error:
            report = PatchReport(list(self._results.values()), skipped_pools)
            raise PatchError(f"{error}\nNo further machine was patched.", report) from error
        return PatchReport(list(self._results.values()), skipped_pools)

    async def _warn_if_unhealthy(self) -> None:
        if blockers := [each for each in await self._evaluate_health() if not each.is_warning]:
            self._logger.warn(f"The cluster is not healthy:\n{format_conditions(blockers)}")

    async def _require_healthy_start(self, groups: Sequence[PatchGroup]) -> None:
        is_resumed = await self._uncordon_after_interruption(groups)
        timeout_seconds = (
            self._options.timeout_seconds if is_resumed else _INITIAL_HEALTH_TIMEOUT_SECONDS
        )
        try:
            await require_healthy(self._evaluate_health, timeout_seconds, self._logger)
        except OperationError as error:
            raise OperationError(f"{error}\nNo machine was patched.") from error

    async def _uncordon_after_interruption(self, groups: Sequence[PatchGroup]) -> bool:
        """Returns whether a killed run had left a node cordoned. That node may be rebooting."""
        targets = {target.host.name: target for group in groups for target in group.targets}
        try:
            async with self._open_client(NO_RETRY) as client:
                node_by_name = nodes.index_by_name(await client.list_items(nodes.NODES_PATH))
        except UnreachableError:
            return False  # the health check reports the cause
        names = [
            name
            for name, node in node_by_name.items()
            if name in targets and drain.is_cordoned_by_kubewright(node)
        ]
        async with self._open_client() as client:
            for name in names:
                self._logger.progress(f"{name}: resuming an interrupted run")
                try:
                    await targets[name].get_boot_id(self._options.timeout_seconds)
                finally:
                    await drain.uncordon_node(client, name)
        return bool(names)

    def _open_client(
        self, timeout_seconds: float = 120, excluded_name: str = ""
    ) -> contextlib.AbstractAsyncContextManager[api.ApiClient]:
        hosts = self._access.control_plane_hosts
        other_hosts = [host for host in hosts if host.name != excluded_name]
        access = self._access.model_copy(update={"control_plane_hosts": other_hosts or hosts})
        return api.open_client(self._executor, access, timeout_seconds=timeout_seconds)

    async def _inspect_machine(self, group: PatchGroup, target: PatchHost) -> MachinePatch:
        name, pending = target.host.name, await target.list_updates()
        if pending.updates or pending.is_interrupted:
            self._needs_installation.add(name)
        if pending.held_packages:
            self._logger.warn(
                f"{name}: apt keeps back updates of {', '.join(pending.held_packages)}."
                " They are on hold, or need a newer dependency from another archive."
            )
        return MachinePatch(
            name,
            group.pool,
            pending.updates,
            pending.held_packages,
            reboot_reason=await target.get_reboot_reason(),
        )

    async def _patch_group(self, group: PatchGroup) -> None:
        """The first machine is patched alone, so that a bad update breaks only one."""
        targets = [
            target
            for target in group.targets
            if target.host.name in self._needs_installation
            or (self._options.reboot and self._results[target.host.name].reboot_reason)
        ]
        if not targets:
            return
        for batch in [
            targets[:1],
            *itertools.batched(targets[1:], group.max_unavailable, strict=False),
        ]:
            await gather_results(self._patch_machine(group, target) for target in batch)
            await require_healthy(
                self._evaluate_health, self._options.timeout_seconds, self._logger
            )

    async def _patch_machine(self, group: PatchGroup, target: PatchHost) -> None:
        name, timeout_seconds = target.host.name, self._options.timeout_seconds
        if name in self._needs_installation:
            self._logger.progress(f"{name}: installing security updates")
            await target.install_updates()
            self._results[name] = replace(self._results[name], installed=True)
        reason = await target.get_reboot_reason()
        self._results[name] = replace(self._results[name], reboot_reason=reason)
        if not (reason and self._options.reboot):
            return
        self._logger.progress(f"{name}: needs a reboot: {reason}")
        if [host.name for host in self._access.control_plane_hosts] == [name]:
            self._logger.warn(f"{name} is the only control plane node: the API stops meanwhile.")
        if group.drain_seconds is None:
            await target.reboot(timeout_seconds)
        else:
            async with self._open_client(excluded_name=name) as client:
                await reboot_node(client, target, group.drain_seconds, timeout_seconds)
        self._results[name] = replace(self._results[name], rebooted=True)
