"""Deletes the objects of this run and of killed runs, and waits until they are gone."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Collection
from datetime import datetime

from kubewright.core.errors import OperationError
from kubewright.core.retry import wait_until
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.verification.report import (
    CheckFailedError,
    Component,
    format_count,
    raise_failures,
)
from kubewright.lifecycle.verification.sampling import get_name
from kubewright.lifecycle.verification.volume import CLAIM_NAME
from kubewright.lifecycle.verification.workspace import (
    HEARTBEAT_ANNOTATION,
    NAMESPACE_LABEL,
    NAMESPACE_PREFIX,
    Workspace,
)

_NAMESPACES_PATH = "/api/v1/namespaces"
_VOLUMES_PATH = "/api/v1/persistentvolumes"
_NAMESPACE_PATTERN = re.compile(NAMESPACE_PREFIX + "[0-9a-f]{8}")
_HEARTBEATS_PER_TIMEOUT = 6


@contextlib.asynccontextmanager
async def send_heartbeats(workspace: Workspace) -> AsyncGenerator[None]:
    """Other runs delete a namespace whose heartbeat has stopped."""

    async def send_periodically() -> None:
        while True:
            await asyncio.sleep(workspace.timeouts.heartbeat / _HEARTBEATS_PER_TIMEOUT)
            with contextlib.suppress(OperationError):
                patch = {"metadata": workspace.build_heartbeat()}
                await workspace.client.request("PATCH", workspace.path, patch)

    task = asyncio.create_task(send_periodically())
    try:
        yield
    finally:
        task.cancel()


async def _get_heartbeats(client: ApiClient) -> dict[str, datetime]:
    namespaces = await client.list_items(f"{_NAMESPACES_PATH}?labelSelector={NAMESPACE_LABEL}")
    return {
        name: datetime.fromisoformat(heartbeat)
        for name, item in nodes.index_by_name(namespaces).items()
        if _NAMESPACE_PATTERN.fullmatch(name)
        and (heartbeat := item["metadata"].get("annotations", {}).get(HEARTBEAT_ANNOTATION))
    }


async def _find_abandoned_namespaces(workspace: Workspace) -> set[str]:
    """Wait until each other run's heartbeat has either advanced or expired."""
    client, timeout_seconds = workspace.client, workspace.timeouts.heartbeat
    undecided = await _get_heartbeats(client)
    undecided.pop(workspace.namespace, None)
    abandoned = set()

    async def classify_namespaces() -> dict[str, datetime]:
        heartbeats = await _get_heartbeats(client)
        for name, heartbeat in list(undecided.items()):
            if heartbeats.get(name) != heartbeat:
                del undecided[name]
            elif (client.server_time - heartbeat).total_seconds() > timeout_seconds:
                abandoned.add(name)
                del undecided[name]
        return undecided

    await wait_until(classify_namespaces, timeout_seconds=2 * timeout_seconds)
    return abandoned


async def _delete_namespace(client: ApiClient, name: str) -> None:
    await client.request_ignoring_status(404, "DELETE", f"{_NAMESPACES_PATH}/{name}")
    # The namespace controller deletes pods first, so one on a dead node would keep a load balancer.
    for kind in ("services", "persistentvolumeclaims", "pods"):
        await client.request_ignoring_status(404, "DELETE", f"{_NAMESPACES_PATH}/{name}/{kind}")


async def _release_volumes(client: ApiClient, namespaces: Collection[str]) -> list[str]:
    """Have the volumes of `namespaces` and of deleted namespaces deleted, and return them."""
    names = []
    for volume in await client.list_items(_VOLUMES_PATH):
        claim = volume["spec"].get("claimRef", {})
        namespace = claim.get("namespace", "")
        if claim.get("name") != CLAIM_NAME or not _NAMESPACE_PATTERN.fullmatch(namespace):
            continue
        if namespace not in namespaces and await client.get(f"{_NAMESPACES_PATH}/{namespace}"):
            continue
        if volume["spec"]["persistentVolumeReclaimPolicy"] != "Delete":
            # A claim can also bind to an existing volume, which its owner wants retained.
            if "pv.kubernetes.io/provisioned-by" not in volume["metadata"].get("annotations", {}):
                continue
            patch = {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}
            path = f"{_VOLUMES_PATH}/{get_name(volume)}"
            await client.request_ignoring_status(404, "PATCH", path, patch)
        names.append(get_name(volume))
    return names


async def _diagnose_namespace(client: ApiClient, namespace: KubernetesObject) -> CheckFailedError:
    name = get_name(namespace)
    for service in await client.list_items(f"{_NAMESPACES_PATH}/{name}/services"):
        if service["spec"]["type"] == "LoadBalancer":
            return CheckFailedError(
                Component.CLOUD_CONTROLLER_MANAGER,
                f"the load balancer of {name}/{get_name(service)} still exists, and is billed",
                "Read the cloud controller manager's log.",
            )
    for pod in await client.list_items(f"{_NAMESPACES_PATH}/{name}/pods"):
        message = f"{pod['spec'].get('nodeName')} has not stopped the pod {name}/{get_name(pod)}"
        return CheckFailedError(Component.KUBELET, message, "Run `kubewright status`.")
    conditions = namespace["status"].get("conditions", [])
    reasons = [condition["message"] for condition in conditions if condition["status"] == "True"]
    return CheckFailedError(
        Component.CONTROLLER_MANAGER,
        ": ".join([f"the namespace {name} is still terminating", *reasons]),
        "Run `kubewright status`, and look for an unavailable entry in `kubectl get apiservices`.",
    )


async def clean_up(workspace: Workspace) -> str:
    """A Service or PersistentVolume disappears only after its cloud resource, by its finalizer."""
    client = workspace.client
    await _delete_namespace(client, workspace.namespace)
    await _release_volumes(client, [workspace.namespace])
    abandoned = await _find_abandoned_namespaces(workspace)
    for name in abandoned:
        await _delete_namespace(client, name)
    names = [workspace.namespace, *sorted(abandoned)]

    async def find_remaining_objects() -> list[CheckFailedError]:
        namespaces = [await client.get(f"{_NAMESPACES_PATH}/{name}") for name in names]
        errors = [await _diagnose_namespace(client, item) for item in namespaces if item]
        return errors + [
            CheckFailedError(
                Component.CSI_DRIVER,
                f"the PersistentVolume {name} still exists, and is billed",
                "Read the log of the CSI driver's controller.",
            )
            for name in await _release_volumes(client, names)
        ]

    timeout_seconds = workspace.timeouts.cleanup
    raise_failures(await wait_until(find_remaining_objects, timeout_seconds=timeout_seconds))
    note = f", and {format_count(len(abandoned), 'namespace')} of killed runs" if abandoned else ""
    return f"deleted the namespace {workspace.namespace}{note}"
