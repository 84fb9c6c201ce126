"""Finds the data that uninstalling a Helm release would delete."""

import base64
import gzip
import json

import yaml

from kubewright.core import custom_manifests, manifests
from kubewright.core.custom_manifests import get_field, get_group_kind, get_object_id
from kubewright.core.manifests import Manifest
from kubewright.lifecycle.api import ApiClient, KubernetesObject


async def describe_release_data(client: ApiClient, namespace: str, name: str) -> list[str]:
    """The release's volumes and namespaces, and its CRDs that have objects of other owners."""
    descriptions = []
    for item in await _list_uninstalled_objects(client, namespace, name):
        if get_group_kind(item) not in custom_manifests.DATA_KINDS:
            continue
        metadata = {"name": item["metadata"]["name"]}
        if item["kind"] == "PersistentVolumeClaim":
            metadata["namespace"] = item["metadata"].get("namespace") or namespace
        live_object = await client.get(manifests.get_object_path(item | {"metadata": metadata}))
        if not live_object:
            continue
        if get_group_kind(item) != custom_manifests.CRD:
            descriptions.append(str(get_object_id(live_object)))
        elif count := await _count_foreign_objects(client, live_object, namespace, name):
            descriptions.append(f"{get_object_id(live_object)} (objects: {count})")
    return descriptions


async def _list_uninstalled_objects(client: ApiClient, namespace: str, name: str) -> list[Manifest]:
    """The objects of the last revision. Helm reads the keep policy there, not from live objects."""
    revisions = await client.list_items(
        f"/api/v1/namespaces/{namespace}/secrets?labelSelector=owner%3Dhelm,name%3D{name}"
    )
    if not revisions:
        return []
    secret = max(revisions, key=lambda item: int(item["metadata"]["labels"]["version"]))
    # Helm encodes the release, and the API encodes the Secret's data again.
    release = gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"])))
    documents = yaml.load_all(json.loads(release).get("manifest", ""), yaml.CBaseLoader)
    return [
        item
        for document in documents
        if _get_annotation(document, "helm.sh/resource-policy").strip().lower() != "keep"
        for item in custom_manifests.expand_lists(document)
        if get_field(item, "apiVersion") and get_field(item, "kind")
    ]


async def _count_foreign_objects(
    client: ApiClient, crd: KubernetesObject, namespace: str, name: str
) -> int:
    spec = crd["spec"]
    # Listing the storage version calls no conversion webhook.
    version = max(spec["versions"], key=lambda item: (item["served"], item["storage"]))["name"]
    objects = await client.list_items(f"/apis/{spec['group']}/{version}/{spec['names']['plural']}")
    return sum(
        _get_annotation(item, "meta.helm.sh/release-namespace") != namespace
        or _get_annotation(item, "meta.helm.sh/release-name") != name
        for item in objects
    )


def _get_annotation(item: object, key: str) -> str:
    annotations = get_field(item, "metadata.annotations")
    return str(annotations.get(key, "")) if isinstance(annotations, dict) else ""
