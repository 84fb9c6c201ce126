"""Drains a node, reboots it, and waits until it runs its pods again."""

import contextlib

from kubewright.core.errors import OperationError
from kubewright.core.retry import wait_until
from kubewright.lifecycle import drain, nodes, workloads
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.patching.hosts import PatchHost
from kubewright.lifecycle.ssh import UnreachableError


async def reboot_node(
    client: ApiClient, target: PatchHost, drain_seconds: float, timeout_seconds: float
) -> None:
    """The node is uncordoned in any case, unless an operator had cordoned it."""
    name = target.host.name
    async with workloads.limit_disruption(client, name):
        try:
            await drain.drain_node(client, name, drain_seconds)
            node = await client.get(f"{nodes.NODES_PATH}/{name}") or {}
            if node.get("spec", {}).get("unschedulable"):  # the only node is not drained
                await drain.wait_until_volumes_detached(client, name)
            old_pods = await workloads.list_pods(client, name)
            client.logger.progress(f"{name}: rebooting")
            boot_id = await target.reboot(timeout_seconds)
            client.logger.progress(f"{name}: waiting for its pods")
            if problem := await wait_until(
                lambda: _find_problem(client, node, boot_id, old_pods),
                timeout_seconds=timeout_seconds,
                is_transient=lambda error: isinstance(error, OperationError),
            ):
                raise OperationError(
                    f"{name} is not healthy {timeout_seconds:g} s after its reboot: {problem}."
                    f" See `kubewright ssh {name} -- journalctl -b -u kubelet`."
                )
        finally:
            # An unreachable API must not mask the original error. The next run uncordons the node.
            with contextlib.suppress(UnreachableError):
                await drain.uncordon_node(client, name)


def _get_container_ids(pod: KubernetesObject) -> set[str]:
    return {status.get("containerID", "") for status in pod["status"].get("containerStatuses", [])}


async def _find_problem(
    client: ApiClient, old_node: KubernetesObject, boot_id: str, old_pods: list[KubernetesObject]
) -> str | None:
    """A short reboot leaves stale Ready conditions in the API, so IDs are compared too."""
    name = old_node["metadata"]["name"]
    node = await client.get(f"{nodes.NODES_PATH}/{name}")
    if node is None or node["status"]["nodeInfo"]["bootID"] != boot_id:
        return "its kubelet has not reported to the API"
    if nodes.is_ready(old_node) and not nodes.is_ready(node):
        return f"it is not Ready: {nodes.get_condition(node).get('message')}"
    pods = await workloads.list_pods(client, name)
    pending_names = [
        f"{old_pod['metadata']['namespace']}/{old_pod['metadata']['name']}"
        for old_pod in filter(nodes.is_ready, old_pods)
        if not _has_recovered(old_pod, pods)
    ]
    return f"these pods are not ready again: {', '.join(pending_names)}" if pending_names else None


def _get_daemon_set_uid(pod: KubernetesObject) -> str | None:
    owners = pod["metadata"].get("ownerReferences", [])
    return next((owner["uid"] for owner in owners if owner["kind"] == "DaemonSet"), None)


def _has_recovered(old_pod: KubernetesObject, pods: list[KubernetesObject]) -> bool:
    """A graceful node shutdown ends pods. Only a DaemonSet's successor must run on this node."""
    if daemon_set_uid := _get_daemon_set_uid(old_pod):
        successors = [pod for pod in pods if _get_daemon_set_uid(pod) == daemon_set_uid]
    else:
        successors = [
            pod
            for pod in pods
            if all(
                pod["metadata"][key] == old_pod["metadata"][key] for key in ("namespace", "name")
            )
            and pod["status"].get("phase") not in ("Succeeded", "Failed")
        ]
    return not (successors or daemon_set_uid) or any(
        nodes.is_ready(pod) and _get_container_ids(pod).isdisjoint(_get_container_ids(old_pod))
        for pod in successors
    )
