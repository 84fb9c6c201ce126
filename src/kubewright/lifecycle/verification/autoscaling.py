"""The checks of the autoscaler: it adds a node for a pending pod, and removes it afterwards."""

from kubewright.config.labels import POOL_LABEL, split_taint
from kubewright.config.scalars import parse_duration
from kubewright.core.manifests import Manifest
from kubewright.core.retry import wait_until
from kubewright.kubeadm.settings import STOP_ON_DESTROY_LABEL
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import KubernetesObject
from kubewright.lifecycle.verification import pods
from kubewright.lifecycle.verification.report import CheckFailedError, CheckSkippedError, Component
from kubewright.lifecycle.verification.sampling import (
    diagnose_node,
    get_label,
    get_name,
    is_autoscaled,
)
from kubewright.lifecycle.verification.workspace import Workspace

_POD_NAME = "scale-up"
_HOSTNAME_LABEL = "kubernetes.io/hostname"
_DELAY_FLAGS = ("--scale-down-unneeded-time", "--scale-down-delay-after-add")
_DEFAULT_DELAY = "10m"
_MAX_DELAY_SECONDS = 20 * 60
_ADVICE = "Read the autoscaler's log, and the ConfigMap cluster-autoscaler-status."


class AutoscalingChecks:
    def __init__(self, workspace: Workspace, pool: str | None) -> None:
        self._workspace, self._client, self._pool = workspace, workspace.client, pool
        self._initial_nodes: dict[str, KubernetesObject] = {}
        self._flags: dict[str, str] = {}
        self._added_node = ""
        # Whether a machine may have been added, and has not been seen to be removed.
        self.may_have_added_node = False

    async def _list_nodes(self) -> dict[str, KubernetesObject]:
        return nodes.index_by_name(await self._client.list_items(nodes.NODES_PATH))

    async def _read_flags(self) -> dict[str, str]:
        deployments = await self._client.list_items(
            f"/apis/apps/v1/deployments?labelSelector={STOP_ON_DESTROY_LABEL}"
        )
        if not deployments:
            raise CheckSkippedError("the autoscaler is not installed")
        container = deployments[0]["spec"]["template"]["spec"]["containers"][0]
        arguments = [*container.get("command", []), *container.get("args", [])]
        return dict(argument.partition("=")[::2] for argument in arguments)

    def _build_pod(self) -> Manifest:
        """The pod fits no existing node, and tolerates none of a new node's startup taints."""
        taints_by_pool = self._workspace.profile.taints_by_autoscaled_pool
        hostnames = [
            get_label(node, _HOSTNAME_LABEL) or name for name, node in self._initial_nodes.items()
        ]
        expressions = [{"key": _HOSTNAME_LABEL, "operator": "NotIn", "values": hostnames}]
        if self._pool:
            expressions.append({"key": POOL_LABEL, "operator": "In", "values": [self._pool]})
        # An untainted pool is preferred: tainted ones often have expensive machines.
        taints = taints_by_pool[self._pool] if self._pool else min(taints_by_pool.values(), key=len)
        return self._workspace.build_pod(
            _POD_NAME,
            "true",
            [{"matchExpressions": expressions}],
            tolerations=list(map(split_taint, taints)),
        )

    async def _get_last_decision(self) -> KubernetesObject:
        """The autoscaler's last event for the pod."""
        events = await self._workspace.list_events(_POD_NAME)
        decisions = [event for event in events if "ScaleUp" in event.get("reason", "")]
        return decisions[-1] if decisions else {}

    async def _is_scheduled(self) -> bool:
        pod = await self._client.request("GET", f"{self._workspace.path}/pods/{_POD_NAME}")
        if pod["spec"].get("nodeName"):
            return True
        events = await self._workspace.list_events(_POD_NAME)
        message = (await self._get_last_decision()).get("message", "")
        is_triggered = any(event.get("reason") == "TriggeredScaleUp" for event in events)
        if "max node group size" in message and "backoff" not in message and not is_triggered:
            self.may_have_added_node = False
            raise CheckSkippedError(f"the pool is at its maximum size: {message}")
        return False

    async def check_scale_up(self) -> str:
        workspace = self._workspace
        if not workspace.profile.taints_by_autoscaled_pool:
            raise CheckSkippedError("no pool is autoscaled")
        self._flags, self._initial_nodes = await self._read_flags(), await self._list_nodes()
        await workspace.create(self._build_pod())
        self.may_have_added_node = True
        timeout_seconds = workspace.timeouts.scale_up
        if not await wait_until(self._is_scheduled, timeout_seconds=timeout_seconds, is_done=bool):
            raise await self._diagnose_pending_pod()
        [pod] = await pods.wait_for_pods(
            workspace, [_POD_NAME], pods.has_succeeded, workspace.timeouts.pod_start
        )
        if not pods.has_succeeded(pod):
            raise await pods.diagnose_pod(workspace, pod)
        self._added_node = pod["spec"]["nodeName"]
        return f"{self._added_node} joined and ran a pod"

    async def _diagnose_pending_pod(self) -> CheckFailedError:
        for name, node in (await self._list_nodes()).items():
            if name not in self._initial_nodes and (error := diagnose_node(node)):
                return error
        decision = await self._get_last_decision()
        is_triggered = decision.get("reason") == "TriggeredScaleUp"
        return CheckFailedError(
            Component.AUTOSCALER,
            f"no node joined within {self._workspace.timeouts.scale_up:g} s:"
            f" {decision.get('message', 'the autoscaler did not react to a pending pod')}",
            _ADVICE + (" If a machine exists, read its cloud-init log." if is_triggered else ""),
        )

    async def _is_scaled_down(self) -> bool:
        """The autoscaler may remove an older unneeded node instead of the added one."""
        current_nodes = await self._list_nodes()
        current_count, initial_count = (
            sum(map(is_autoscaled, items.values()))
            for items in (current_nodes, self._initial_nodes)
        )
        if self._added_node not in current_nodes or current_count <= initial_count:
            return True
        for pod in await self._client.list_items(
            f"/api/v1/pods?fieldSelector=spec.nodeName%3D{self._added_node},status.phase%3DRunning"
        ):
            owner_kinds = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])}
            if not owner_kinds & {"DaemonSet", "Node"}:
                raise CheckSkippedError(
                    f"{self._added_node} now runs {pod['metadata']['namespace']}/{get_name(pod)}"
                )
        return False

    async def check_scale_down(self) -> str:
        delay_seconds = max(
            parse_duration(self._flags.get(flag, _DEFAULT_DELAY)) for flag in _DELAY_FLAGS
        )
        if self._flags.get("--scale-down-enabled") == "false":
            raise CheckSkippedError("the autoscaler has --scale-down-enabled=false")
        if delay_seconds > _MAX_DELAY_SECONDS:
            raise CheckSkippedError(f"the autoscaler waits {delay_seconds:g} s to remove a node")
        self._client.logger.progress(
            f"The autoscaler removes {self._added_node} in about {delay_seconds:g} s."
        )
        timeout_seconds = delay_seconds + self._workspace.timeouts.scale_down
        if not await wait_until(
            self._is_scaled_down, timeout_seconds=timeout_seconds, is_done=bool
        ):
            message = f"{self._added_node} still exists after {timeout_seconds:g} s, and is billed"
            raise CheckFailedError(Component.AUTOSCALER, message, _ADVICE)
        self.may_have_added_node = False
        return "the autoscaler removed the additional node"
