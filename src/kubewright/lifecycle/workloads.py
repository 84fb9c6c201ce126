"""Keeps one replica of each workload ready, whether or not it has a PodDisruptionBudget.

Pools are separate resources and update concurrently. One plugin process serves them all, so they
coordinate through this module's state.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from kubewright.core.retry import wait_until
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import ApiClient, KubernetesObject

_RECOVERY_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Workload:
    """A pod's controller, such as a ReplicaSet or a StatefulSet."""

    namespace: str
    uid: str
    path: str
    pod_selector: str  # a label selector that narrows the pod list; may be empty


@dataclass
class _Disruptions:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # guards `by_node`
    eviction_locks: dict[Workload, asyncio.Lock] = field(default_factory=dict)
    by_node: dict[str, set[Workload]] = field(default_factory=dict)  # the nodes being changed
    replicated: set[Workload] = field(default_factory=set)  # seen ready on two nodes
    # For a workload seen with all its replicas on one node: until when the last one is kept.
    colocated: dict[Workload, float] = field(default_factory=dict)


# By event loop and cluster, because a lock works in only one loop.
_disruptions: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, _Disruptions]] = (
    WeakKeyDictionary()
)


def _get_disruptions(client: ApiClient) -> _Disruptions:
    by_cluster = _disruptions.setdefault(asyncio.get_running_loop(), {})
    return by_cluster.setdefault(client.cluster_key, _Disruptions())


def _get_workload(pod: KubernetesObject) -> Workload | None:
    metadata = pod["metadata"]
    for owner in metadata.get("ownerReferences", []):
        if owner.get("controller") and owner["kind"] not in ("DaemonSet", "Job", "Node"):
            api_root = "/api/v1" if owner["apiVersion"] == "v1" else f"/apis/{owner['apiVersion']}"
            namespace, plural = metadata["namespace"], f"{owner['kind'].lower()}s"
            template_hash = metadata.get("labels", {}).get("pod-template-hash")
            return Workload(
                namespace,
                owner["uid"],
                f"{api_root}/namespaces/{namespace}/{plural}/{owner['name']}",
                f"pod-template-hash%3D{template_hash}" if template_hash else "",
            )
    return None


def _is_serving(pod: KubernetesObject) -> bool:
    return nodes.is_ready(pod) and "deletionTimestamp" not in pod["metadata"]


async def list_pods(client: ApiClient, node_name: str) -> list[KubernetesObject]:
    return await client.list_items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node_name}")


async def _list_replicas(client: ApiClient, workload: Workload) -> list[KubernetesObject]:
    path = f"/api/v1/namespaces/{workload.namespace}/pods?labelSelector={workload.pod_selector}"
    return [pod for pod in await client.list_items(path) if _get_workload(pod) == workload]


async def _locate_ready_replicas(client: ApiClient, workload: Workload) -> dict[str, str]:
    """Maps the name of each ready pod of `workload` to its node's name."""
    pods = filter(_is_serving, await _list_replicas(client, workload))
    return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}


async def _is_last_replica_needed(client: ApiClient, workload: Workload) -> bool:
    """Replicas that shared one node may be unable to run elsewhere, so that wait is limited."""
    disruptions = _get_disruptions(client)
    if workload in disruptions.replicated:
        return True
    return time.monotonic() < disruptions.colocated.get(workload, 0) and not any(
        nodes.get_condition(pod, "PodScheduled").get("reason") == "Unschedulable"
        for pod in await _list_replicas(client, workload)
    )


@contextlib.asynccontextmanager
async def check_eviction(client: ApiClient, pod: KubernetesObject) -> AsyncIterator[bool]:
    """Yields whether `pod` may be evicted. Its workload's other pods wait for the block's end."""
    disruptions, workload = _get_disruptions(client), _get_workload(pod)
    if workload is None or not _is_serving(pod):
        yield True
        return
    async with disruptions.eviction_locks.setdefault(workload, asyncio.Lock()):
        replicas = await _locate_ready_replicas(client, workload)
        if len(set(replicas.values())) > 1:
            disruptions.replicated.add(workload)
        elif len(replicas) > 1:
            disruptions.colocated[workload] = time.monotonic() + _RECOVERY_TIMEOUT_SECONDS
        has_other_replica = replicas.keys() - {pod["metadata"]["name"]}
        if has_other_replica or not await _is_last_replica_needed(client, workload):
            yield True
        else:
            owner = await client.get(workload.path)
            yield owner is None or owner.get("spec", {}).get("replicas", 2) < 2


async def _is_blocked(client: ApiClient, name: str, node_workloads: set[Workload]) -> bool:
    """Whether changing this node too would leave a workload with no replica on a stable node."""
    in_progress = _get_disruptions(client).by_node
    for workload in node_workloads & set().union(*in_progress.values()):
        if set((await _locate_ready_replicas(client, workload)).values()) <= {name, *in_progress}:
            return True
    return False


@contextlib.asynccontextmanager
async def limit_disruption(client: ApiClient, name: str) -> AsyncIterator[None]:
    """Wraps a drain or a kubelet restart, which makes pods with a readiness probe unready."""
    disruptions = _get_disruptions(client)
    while True:
        pods = [pod for pod in await list_pods(client, name) if _is_serving(pod)]
        node_workloads = {workload for pod in pods if (workload := _get_workload(pod))}
        async with disruptions.lock:
            if not await _is_blocked(client, name, node_workloads):
                disruptions.by_node[name] = node_workloads
                break
        await asyncio.sleep(1)
    serving_pod_uids = {pod["metadata"]["uid"] for pod in pods if _get_workload(pod)}

    async def get_unready_pods() -> str:
        current_pods = await list_pods(client, name) if serving_pod_uids else []
        return ", ".join(
            pod["metadata"]["name"]
            for pod in current_pods
            if pod["metadata"]["uid"] in serving_pod_uids
            and "deletionTimestamp" not in pod["metadata"]
            and not nodes.is_ready(pod)
        )

    try:
        yield
        if unready_names := await wait_until(
            get_unready_pods, timeout_seconds=_RECOVERY_TIMEOUT_SECONDS
        ):
            client.logger.warn(f"{name}: these pods have not become ready again: {unready_names}")
    finally:
        del disruptions.by_node[name]
