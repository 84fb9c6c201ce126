"""Applies a tenant's objects, through the same API endpoint that its workers use."""

from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.core.manifests import Manifest, get_object_path
from kubewright.core.retry import wait_until
from kubewright.lifecycle import api, nodes
from kubewright.lifecycle.admin_access import INITIAL_BINDING
from kubewright.lifecycle.health.kubernetes import SYSTEM_PODS_PATH
from kubewright.lifecycle.ssh import NO_RETRY, SshExecutor, UnreachableError, gather_results
from kubewright.provider.hosted import agents, joining, objects, services
from kubewright.provider.hosted.agents import NODE_PORT_AGENT
from kubewright.provider.hosted.inputs import TenantInputs, TenantOutputs

_DATA_LOSS_MESSAGE = (
    "None of the tenant's role bindings exists, so etcd has probably lost its data. The tenant was"
    " not reinitialized as an empty cluster. Restore etcd's volumes, or destroy the stack."
)
_AGENT_TIMEOUT_SECONDS = 300


async def reconcile_tenant(
    new: TenantInputs, old: TenantInputs | None, logger: ResourceLogger
) -> TenantOutputs:
    executor, desired_manifests = SshExecutor(new, logger), objects.build_manifests_by_path(new)
    logger.progress(f"waiting for {new.api.endpoint.url}")
    try:
        async with api.open_client(executor, new.api) as client:
            if old is None:
                await client.create_if_missing(INITIAL_BINDING)
            elif not await _has_rbac_objects(client):
                raise OperationError(_DATA_LOSS_MESSAGE)
            if old and new.has_node_port_agent and not old.has_node_port_agent:
                await _start_node_port_agents(client, new)
            for manifest in desired_manifests.values():
                if merged_manifest := await _merge_live_settings(client, manifest):
                    await _apply_server_side(client, merged_manifest)
            removed_paths = (
                objects.build_manifests_by_path(old).keys() - desired_manifests.keys()
                if old
                else ()
            )
            await gather_results(
                client.request_ignoring_status(404, "DELETE", path) for path in removed_paths
            )
    except UnreachableError as error:
        target = (
            "the management cluster's `tunnelingProxy`"
            if new.tunnel
            else "the API server's Service"
        )
        raise OperationError(
            f"{error}\nCheck that {new.api.endpoint.host_port} routes to {target}, and that no"
            " firewall blocks that port for this machine or for the workers."
        ) from error
    return TenantOutputs(digest=objects.compute_manifests_digest(new))


async def has_all_objects(tenant: TenantInputs, logger: ResourceLogger) -> bool:
    try:
        async with api.open_client(
            SshExecutor(tenant, logger), tenant.api, timeout_seconds=NO_RETRY
        ) as client:
            return all(
                await gather_results(map(client.get, objects.build_manifests_by_path(tenant)))
            )
    except OperationError:
        return False


async def _merge_live_settings(client: api.ApiClient, manifest: Manifest) -> Manifest | None:
    """What to apply for `manifest`, or None to leave its object unchanged."""
    path = get_object_path(manifest)
    # As with kubeadm, an existing Corefile is never overwritten.
    if path == services.COREFILE_PATH and await client.get(path):
        return None
    if path == services.KUBE_PROXY_CONFIG_PATH and (live := await client.get(path)):
        return services.merge_kube_proxy_config(manifest, live)
    return manifest


async def _start_node_port_agents(client: api.ApiClient, tenant: TenantInputs) -> None:
    """Running pods would lose the API if its Service routed to an agent that has not started."""

    async def list_nodes_without_agent() -> list[str]:
        pods = await client.list_items(
            f"{SYSTEM_PODS_PATH}?labelSelector=k8s-app%3D{NODE_PORT_AGENT}"
        )
        ready_nodes = filter(nodes.is_ready, await client.list_items(nodes.NODES_PATH))
        return sorted(
            {node["metadata"]["name"] for node in ready_nodes}
            - {pod["spec"].get("nodeName") for pod in pods if nodes.is_ready(pod)}
        )

    for manifest in agents.build_node_port_agent(tenant.in_cluster, tenant.api.endpoint):
        await _apply_server_side(client, manifest)
    client.logger.progress(f"waiting for the DaemonSet {NODE_PORT_AGENT}")
    if names := await wait_until(list_nodes_without_agent, timeout_seconds=_AGENT_TIMEOUT_SECONDS):
        raise OperationError(
            f"No {NODE_PORT_AGENT} pod is ready on {', '.join(names[:5])} after"
            f" {_AGENT_TIMEOUT_SECONDS} s, so the `kubernetes` Service keeps its endpoint. Fix: see"
            f" `kubectl describe pods -n kube-system -l k8s-app={NODE_PORT_AGENT}`, and run"
            " `pulumi up` again."
        )


async def _has_rbac_objects(client: api.ApiClient) -> bool:
    paths = map(get_object_path, joining.build_rbac_manifests())
    return any(await gather_results(map(client.get, paths)))


async def _apply_server_side(client: api.ApiClient, manifest: Manifest) -> None:
    """Server-side apply keeps the fields that controllers add, such as cluster-info signatures."""
    apply_path = f"{get_object_path(manifest)}?fieldManager=kubewright&force=true"
    await client.request("PATCH", apply_path, manifest, "apply-patch+yaml")
