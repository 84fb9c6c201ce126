"""Runs the checks in order. A check whose prerequisite did not pass is skipped."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from kubewright.core.errors import OperationError
from kubewright.core.redaction import redact_secrets
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import ApiClient, ApiError, KubernetesObject
from kubewright.lifecycle.verification import cleanup, sampling
from kubewright.lifecycle.verification.autoscaling import AutoscalingChecks
from kubewright.lifecycle.verification.load_balancer import check_load_balancer
from kubewright.lifecycle.verification.network import NetworkChecks
from kubewright.lifecycle.verification.options import (
    CloudCheck,
    ClusterProfile,
    VerificationOptions,
)
from kubewright.lifecycle.verification.report import (
    CheckFailedError,
    CheckResult,
    CheckSkippedError,
    CheckStatus,
    Component,
    VerificationReport,
    format_count,
    raise_failures,
)
from kubewright.lifecycle.verification.servers import ServerPods
from kubewright.lifecycle.verification.volume import check_volume
from kubewright.lifecycle.verification.workspace import NAMESPACE_LABEL, Workspace

# Returns what it observed, or raises `CheckFailedError` or `CheckSkippedError`.
type Check = Callable[[], Awaitable[str]]

CHECK_NAMES = (
    *("nodes", "pods", "logs", "exec", "pod-network", "mtu", "service", "dns"),
    *("load-balancer", "volume", "scale-up", "cleanup", "scale-down"),
)


def _diagnose_api_error(error: OperationError) -> CheckFailedError:
    # This client bypasses authorization, so only admission control can refuse its requests.
    if isinstance(error, ApiError) and (error.status in (400, 403, 422) or "webhook" in str(error)):
        advice = f"Repair that policy or webhook, or exempt namespaces labelled {NAMESPACE_LABEL}."
        return CheckFailedError(Component.ADMISSION, str(error), advice)
    return CheckFailedError(Component.API_SERVER, str(error), "Run `kubewright status`.")


class Verification:
    def __init__(
        self, client: ApiClient, profile: ClusterProfile, options: VerificationOptions
    ) -> None:
        options.validate(profile)
        self._client, self._options = client, options
        self._workspace = Workspace(client, profile, options.timeouts)
        self._pods = ServerPods(self._workspace)
        self._network = NetworkChecks(self._pods)
        self._autoscaling = AutoscalingChecks(self._workspace, options.pool)
        self._usable_nodes: list[KubernetesObject] = []
        self._sample: list[str] = []
        self._results: dict[str, CheckResult] = {}

    async def run(self) -> VerificationReport:
        """The first cancellation waits for the cleanup. A second one abandons it."""
        try:
            await self._run_check("nodes", self._check_nodes)
            async with cleanup.send_heartbeats(self._workspace):
                try:
                    await self._run_workload_checks()
                finally:
                    await self._clean_up_despite_cancellation()
            await self._run_cloud_check(
                "scale-down", self._autoscaling.check_scale_down, self._require("scale-up")
            )
        finally:
            if self._autoscaling.may_have_added_node:
                self._client.logger.warn(
                    "A machine that the scale-up added is billed until the autoscaler removes it."
                )
        checks = [self._results[name] for name in CHECK_NAMES]
        return VerificationReport(checks, self._sample, self._workspace.image)

    async def _run_workload_checks(self) -> None:
        """If only some nodes, pods or kubelets fail, the later checks use the others."""
        pods, network, workspace = self._pods, self._network, self._workspace
        await self._run_check("pods", self._check_pods, None if self._sample else "requires nodes")
        no_servers = None if pods.servers else "requires pods"
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._run_check("logs", pods.check_logs, no_servers))
            tasks.create_task(self._run_check("exec", pods.check_exec, no_servers))
        no_clients = no_servers or (None if pods.clients else "requires exec")
        await self._run_check("pod-network", network.check_pod_network, no_clients)
        await self._run_check("mtu", network.check_mtu, self._require("pod-network"))
        await self._run_check("service", network.check_service, self._require("pod-network"))
        await self._run_check("dns", network.check_dns, self._require("service"))
        # A load balancer needs both of these, but not the exec through which they are tested.
        no_backends = no_servers or next(
            (f"requires {name}" for name in ("pod-network", "service") if self._has_failed(name)),
            None,
        )
        usable_nodes = self._usable_nodes
        cloud_checks: dict[CloudCheck, tuple[Check, str | None]] = {
            "load-balancer": (partial(check_load_balancer, workspace, usable_nodes), no_backends),
            "volume": (partial(check_volume, workspace, usable_nodes), no_servers),
            "scale-up": (self._autoscaling.check_scale_up, no_servers),
        }
        async with asyncio.TaskGroup() as tasks:
            for name, (check, skip_reason) in cloud_checks.items():
                tasks.create_task(self._run_cloud_check(name, check, skip_reason))

    async def _check_nodes(self) -> str:
        all_nodes = await self._client.list_items(nodes.NODES_PATH)
        now = self._client.server_time
        active_nodes = [node for node in all_nodes if sampling.is_in_service(node, now)]
        self._usable_nodes = [node for node in active_nodes if not sampling.diagnose_node(node)]
        sample = sampling.sample_nodes(self._usable_nodes, self._options.sample_size)
        self._sample = list(map(sampling.get_name, sample))
        self._workspace.image = self._options.image or sampling.select_image(sample)
        raise_failures(filter(None, map(sampling.diagnose_node, active_nodes)))
        if not sample:
            raise CheckFailedError(
                Component.KUBELET,
                f"the cluster has {format_count(len(all_nodes), 'node')}, and none is schedulable",
                "Add a node, or uncordon one.",
            )
        excluded_count = len(all_nodes) - len(active_nodes)
        note = f", {excluded_count} cordoned, joining or leaving" if excluded_count else ""
        return f"{len(active_nodes)} Ready, {len(sample)} sampled{note}"

    async def _check_pods(self) -> str:
        await self._workspace.create_namespace()
        await self._network.create_service()
        return await self._pods.check_start(self._sample)

    async def _clean_up_despite_cancellation(self) -> None:
        skip_reason = None if self._sample else "nothing was created"
        cleanup_task = asyncio.create_task(
            self._run_check("cleanup", partial(cleanup.clean_up, self._workspace), skip_reason)
        )
        current_task = asyncio.current_task()
        assert current_task
        try:
            await asyncio.shield(cleanup_task)
        except asyncio.CancelledError:
            if current_task.cancelling() > 1:
                cleanup_task.cancel()
            await cleanup_task
            raise
        finally:
            if current_task.cancelling():  # no report will be returned
                result = self._results.get("cleanup")
                outcome = result.message if result else "abandoned. The next run completes it"
                self._client.logger.warn(f"Interrupted. Cleanup: {outcome}.")

    def _has_failed(self, name: str) -> bool:
        return self._results[name].status is CheckStatus.FAILED

    def _require(self, name: str) -> str | None:
        """The reason to skip a check whose prerequisite is `name`, if there is one."""
        return None if self._results[name].status is CheckStatus.PASSED else f"requires {name}"

    async def _run_cloud_check(
        self, name: CloudCheck, check: Check, skip_reason: str | None
    ) -> None:
        if not self._options.cloud_resources:
            skip_reason = "requires --cloud-resources"
        elif name in self._options.skip:
            skip_reason = "excluded by --skip"
        await self._run_check(name, check, skip_reason)

    async def _run_check(self, name: str, check: Check, skip_reason: str | None = None) -> None:
        if skip_reason:
            self._results[name] = CheckResult(name, CheckStatus.SKIPPED, skip_reason)
            return
        self._client.logger.progress(f"Running {name}")
        start_time, failure = time.monotonic(), None
        try:
            status, message = CheckStatus.PASSED, await check()
        except CheckSkippedError as error:
            status, message = CheckStatus.SKIPPED, str(error)
        except (CheckFailedError, OperationError) as error:
            failure = _diagnose_api_error(error) if isinstance(error, OperationError) else error
            status, message = CheckStatus.FAILED, str(failure)
        self._results[name] = CheckResult(
            name,
            status,
            redact_secrets(message),
            failure.component if failure else None,
            failure.advice if failure else None,
            round(time.monotonic() - start_time, 1),
        )
