"""PersistentVolumes whose data exists only on one node, and is lost with it."""

from collections.abc import Iterable, Mapping

from kubewright.lifecycle import workloads
from kubewright.lifecycle.api import ApiClient, KubernetesObject


def _matches_requirement(requirement: KubernetesObject, values: Mapping[str, str]) -> bool:
    value, listed_values = values.get(requirement["key"]), requirement.get("values", [])
    return {
        "In": value in listed_values,
        "NotIn": value not in listed_values,
        "DoesNotExist": value is None,
    }.get(requirement["operator"], value is not None)


def is_pinned_to(volume: KubernetesObject, node: KubernetesObject) -> bool:
    """A cloud volume has a node affinity too, but to a zone, and it outlives the zone's nodes."""
    spec, name = volume["spec"], node["metadata"]["name"]
    labels = node["metadata"].get("labels", {})
    node_names = {name, labels.get("kubernetes.io/hostname", name)}
    for term in spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", []):
        requirements = [*term.get("matchExpressions", []), *term.get("matchFields", [])]
        if all(
            _matches_requirement(requirement, labels | {"metadata.name": name})
            for requirement in requirements
        ):
            selects_node_name = any(
                node_names & set(requirement.get("values", [])) for requirement in requirements
            )
            if selects_node_name or "local" in spec or "hostPath" in spec:
                return True
    return False


def _get_claim(volume: KubernetesObject) -> str:
    return "{namespace}/{name}".format_map(volume["spec"]["claimRef"])


async def _list_mounted_claims(client: ApiClient, node_name: str) -> set[str]:
    return {
        f"{pod['metadata']['namespace']}/{volume['persistentVolumeClaim']['claimName']}"
        for pod in await workloads.list_pods(client, node_name)
        for volume in pod["spec"].get("volumes", [])
        if "persistentVolumeClaim" in volume
    }


async def describe_local_volumes(
    client: ApiClient, candidates: Iterable[KubernetesObject]
) -> dict[str, str]:
    """By node name, its local volumes that are or were claimed."""
    if not (candidates := list(candidates)):
        return {}
    claimed_volumes = [
        volume
        for volume in await client.list_items("/api/v1/persistentvolumes")
        if "claimRef" in volume["spec"]
    ]
    # The data of a hostPath volume with no node affinity is on the node that runs its pod.
    unpinned_volumes = [
        volume
        for volume in claimed_volumes
        if "hostPath" in volume["spec"] and "nodeAffinity" not in volume["spec"]
    ]
    volumes_by_node = {}
    for node in candidates:
        name = node["metadata"]["name"]
        mounted_claims = await _list_mounted_claims(client, name) if unpinned_volumes else set()
        local_volumes = [volume for volume in claimed_volumes if is_pinned_to(volume, node)]
        local_volumes += [
            volume for volume in unpinned_volumes if _get_claim(volume) in mounted_claims
        ]
        if local_volumes:
            volumes_by_node[name] = ", ".join(
                f"{volume['metadata']['name']} (claim {_get_claim(volume)})"
                for volume in local_volumes
            )
    return volumes_by_node


def warn_of_data_loss(client: ApiClient, volumes_by_node: Mapping[str, str]) -> None:
    for name, description in volumes_by_node.items():
        client.logger.warn(
            f"{name}: the data of these local PersistentVolumes is lost: {description}"
        )
