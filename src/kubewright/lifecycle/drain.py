"""Cordons and drains nodes, subject to PodDisruptionBudgets and a timeout."""

from collections.abc import Awaitable, Callable, Mapping

from kubewright.core.errors import OperationError
from kubewright.core.retry import wait_until
from kubewright.lifecycle import nodes, workloads
from kubewright.lifecycle.api import ApiClient, ApiError, KubernetesObject
from kubewright.lifecycle.ssh import gather_results, run_in_batches

# Identifies Kubewright's cordon, so that a later run removes it but keeps an operator's.
_CORDON_ANNOTATION = "kubewright.io/cordoned"
_LAST_REPLICA_REASON = "it is the last ready replica of its workload, and no other has become ready"


async def _patch_cordon(
    client: ApiClient, name: str, annotation: str | None, spec: KubernetesObject
) -> None:
    patch = {"metadata": {"annotations": {_CORDON_ANNOTATION: annotation}}, "spec": spec}
    await client.request_ignoring_status(
        404, "PATCH", f"{nodes.NODES_PATH}/{name}?fieldManager=kubewright", patch
    )


async def cordon_node(client: ApiClient, node: KubernetesObject) -> None:
    if not node["spec"].get("unschedulable"):
        # Field ownership changes only with a new value, and an old annotation may still exist.
        timestamp = client.server_time.isoformat()
        await _patch_cordon(client, node["metadata"]["name"], timestamp, {"unschedulable": True})


def has_cordon_annotation(node: KubernetesObject) -> bool:
    return _CORDON_ANNOTATION in node["metadata"].get("annotations", {})


def is_cordoned_by_kubewright(node: KubernetesObject) -> bool:
    """The annotation survives `kubectl uncordon`, so one field manager must own both fields."""
    field_sets = (entry.get("fieldsV1", {}) for entry in node["metadata"].get("managedFields", []))
    has_other_manager = any(
        "f:unschedulable" in fields.get("f:spec", {})
        and f"f:{_CORDON_ANNOTATION}" not in fields.get("f:metadata", {}).get("f:annotations", {})
        for fields in field_sets
    )
    return has_cordon_annotation(node) and "unschedulable" in node["spec"] and not has_other_manager


async def uncordon_node(client: ApiClient, name: str) -> None:
    node = await client.get(f"{nodes.NODES_PATH}/{name}")
    if node and has_cordon_annotation(node):
        spec = {"unschedulable": None} if is_cordoned_by_kubewright(node) else {}
        await _patch_cordon(client, name, None, spec)


def _needs_eviction(pod: KubernetesObject, node: KubernetesObject) -> bool:
    owner_kinds = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])}
    is_finished = pod["status"].get("phase") in ("Succeeded", "Failed")
    # A NotReady node may never confirm that an evicted pod has stopped.
    is_stuck_terminating = "deletionTimestamp" in pod["metadata"] and not nodes.is_ready(node)
    return not (is_finished or is_stuck_terminating or owner_kinds & {"DaemonSet", "Node"})


async def _evict_pod(client: ApiClient, pod: KubernetesObject) -> str:
    """Returns the reason why `pod` is still on its node."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    if "deletionTimestamp" not in pod["metadata"]:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
        async with workloads.check_eviction(client, pod) as is_allowed:
            if not is_allowed:
                return f"pod {namespace}/{name}: {_LAST_REPLICA_REASON}"
            try:
                await client.request_ignoring_status(404, "POST", path, eviction)
            except ApiError as error:
                causes = error.body.get("details", {}).get("causes") or [error.body]
                return f"pod {namespace}/{name}: {causes[0].get('message')}"
    return f"pod {namespace}/{name} is still stopping"


async def drain_node(client: ApiClient, name: str, timeout_seconds: float) -> None:
    """Leaves the node cordoned, unless the drain exceeds `timeout_seconds`."""
    # In a single-node cluster, evicted pods could not be rescheduled.
    if len(await client.list_items(f"{nodes.NODES_PATH}?limit=2")) == 1:
        return
    logged_states: set[str] = set()

    async def evict_pods() -> str | None:
        node = await client.get(f"{nodes.NODES_PATH}/{name}")
        # A dead node's pods never confirm that they stopped.
        if not node or nodes.is_dead(node):
            return None
        await cordon_node(client, node)
        pods = await workloads.list_pods(client, name)
        blockers = await gather_results(
            _evict_pod(client, pod) for pod in pods if _needs_eviction(pod, node)
        )
        if (state := blockers[0] if blockers else "done") not in logged_states:
            logged_states.add(state)
            client.logger.progress(f"{name}: draining, {state}")
        return "\n    ".join(blockers)

    if blockers := await wait_until(evict_pods, timeout_seconds=timeout_seconds):
        await uncordon_node(client, name)
        raise OperationError(
            f"{name} did not drain within {timeout_seconds:g} s, so it was uncordoned and no"
            f" further node was changed:\n    {blockers}\nMake these pods evictable or increase"
            " drainTimeout, and run the command again."
        )


async def wait_until_volumes_detached(client: ApiClient, name: str) -> None:
    """A volume that is attached when its machine is deleted can stay locked for minutes."""

    async def get_attached_volumes() -> str | None:
        node = await client.get(f"{nodes.NODES_PATH}/{name}")
        attached_volumes = (
            node["status"].get("volumesAttached", []) if node and nodes.is_ready(node) else []
        )
        return ", ".join(volume["name"] for volume in attached_volumes)

    if attached_volumes := await wait_until(get_attached_volumes, timeout_seconds=120):
        client.logger.warn(
            f"{name} is being stopped with volumes still attached: {attached_volumes}"
        )


async def remove_nodes(
    client: ApiClient,
    removed_nodes: Mapping[str, KubernetesObject],
    timeout_seconds: float,
    batch_size: int,
    on_drained: Callable[[str], Awaitable[None]] | None = None,
) -> None:
    """Drain `removed_nodes` in batches of `batch_size`, and delete their Node objects."""

    async def remove_node(name: str) -> None:
        async with workloads.limit_disruption(client, name):
            await drain_node(client, name, timeout_seconds)
        await wait_until_volumes_detached(client, name)
        if on_drained:
            await on_drained(name)
        await nodes.delete_node(client, name)

    # Cordon all first, so that no pod is rescheduled to another node that is being removed.
    await gather_results(cordon_node(client, node) for node in removed_nodes.values())
    try:
        await run_in_batches(sorted(removed_nodes), batch_size, remove_node)
    except OperationError:
        await gather_results(uncordon_node(client, name) for name in removed_nodes)
        raise
