"""The check of a CSI volume: it is written on one node, and read on another."""

from collections import defaultdict
from collections.abc import Sequence

from kubewright.core.manifests import build_manifest
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.verification import pods
from kubewright.lifecycle.verification.report import CheckSkippedError, Component
from kubewright.lifecycle.verification.sampling import get_label, get_name
from kubewright.lifecycle.verification.workspace import Workspace, build_node_terms

CLAIM_NAME = "verify"
_SIZE = "10Gi"  # the smallest volume on Hetzner
_STORAGE_PATH = "/apis/storage.k8s.io/v1"
_DEFAULT_CLASS_ANNOTATION = "storageclass.kubernetes.io/is-default-class"


async def _select_storage_class(client: ApiClient) -> KubernetesObject:
    drivers = nodes.index_by_name(await client.list_items(f"{_STORAGE_PATH}/csidrivers"))
    classes = await client.list_items(f"{_STORAGE_PATH}/storageclasses")
    if not (csi_classes := [item for item in classes if item["provisioner"] in drivers]):
        raise CheckSkippedError("no CSI driver has a StorageClass")

    def is_default(item: KubernetesObject) -> bool:
        annotations = item["metadata"].get("annotations", {})
        return bool(annotations.get(_DEFAULT_CLASS_ANNOTATION) == "true")

    return max(csi_classes, key=is_default)


async def _group_nodes_by_topology(
    client: ApiClient, driver: str, usable_nodes: Sequence[KubernetesObject]
) -> list[list[str]]:
    """The nodes that run `driver`. A volume can move only within one group, such as a zone."""
    node_by_name = nodes.index_by_name(list(usable_nodes))
    groups = defaultdict(list)
    for csi_node in await client.list_items(f"{_STORAGE_PATH}/csinodes"):
        node = node_by_name.get(get_name(csi_node))
        for entry in csi_node["spec"].get("drivers") or ():
            if node and entry["name"] == driver:
                topology = tuple(get_label(node, key) for key in entry.get("topologyKeys") or ())
                groups[topology].append(get_name(node))
    return list(groups.values())


async def _run_pod(workspace: Workspace, name: str, script: str, node_names: Sequence[str]) -> str:
    """Run `script` with the volume on one of `node_names`, and return that node's name."""
    await workspace.create(
        workspace.build_pod(name, script, build_node_terms(*node_names), claim=CLAIM_NAME)
    )
    [pod] = await pods.wait_for_pods(
        workspace, [name], pods.has_succeeded, workspace.timeouts.volume
    )
    node: str = pod["spec"].get("nodeName", "")
    if pods.has_succeeded(pod):
        await workspace.client.request("DELETE", f"{workspace.path}/pods/{name}")
        return node
    claim_path = f"{workspace.path}/persistentvolumeclaims/{CLAIM_NAME}"
    if (await workspace.client.request("GET", claim_path))["status"]["phase"] != "Bound":
        reason = (await workspace.get_last_warning(CLAIM_NAME)).get("message", "no event")
        raise pods.create_csi_error(f"no volume was provisioned: {reason}")
    error = await pods.diagnose_pod(workspace, pod)
    # This image already runs in the server pods, so a failed script is due to the volume.
    if error.component is Component.IMAGE and pods.get_container_state(pod, "terminated"):
        raise pods.create_csi_error(f"the {name} failed: {error}")
    raise error


async def check_volume(workspace: Workspace, usable_nodes: Sequence[KubernetesObject]) -> str:
    storage_class = await _select_storage_class(workspace.client)
    driver = storage_class["provisioner"]
    groups = await _group_nodes_by_topology(workspace.client, driver, usable_nodes)
    if not groups:
        raise pods.create_csi_error(f"no node has registered the driver {driver}")
    if not (candidates := [name for group in groups if len(group) > 1 for name in group]):
        raise CheckSkippedError(f"no two nodes with the driver {driver} are in the same zone")
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": get_name(storage_class),
        "resources": {"requests": {"storage": _SIZE}},
    }
    await workspace.create(
        build_manifest("PersistentVolumeClaim", CLAIM_NAME, workspace.namespace, spec=spec)
    )
    write_script = f"echo {workspace.namespace} >/data/id; sync"
    source = await _run_pod(workspace, "writer", write_script, candidates)
    peers = [name for group in groups if source in group for name in group if name != source]
    read_script = f'cat /data/id; [ "$(cat /data/id)" = {workspace.namespace} ]'
    destination = await _run_pod(workspace, "reader", read_script, peers)
    return f"a volume of {get_name(storage_class)} moved from {source} to {destination}"
