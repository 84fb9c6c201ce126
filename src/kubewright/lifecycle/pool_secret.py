"""The Secret from which the new nodes of an autoscaled pool read their secret files.

User data is readable through the cloud's API and cannot be recalled, so it holds only the join
token, whose group may read this one Secret.
"""

import base64

from kubewright.core import manifests
from kubewright.core.manifests import KUBE_SYSTEM_NAMESPACE
from kubewright.kubeadm import bundles, customization
from kubewright.lifecycle.api import ApiClient


def get_reader_group(pool: str) -> str:
    return f"system:bootstrappers:kubewright:{pool}"


async def sync_secret(client: ApiClient, pool: str, files: bundles.Bundle) -> None:
    """Write the Secret and its RBAC objects, or delete them if `files` is empty."""
    name = customization.get_pool_secret_name(pool)
    data = {"archive": base64.b64encode(bundles.create_archive(files)).decode()}
    rule = {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get"]}
    subject = manifests.build_rbac_subject("Group", get_reader_group(pool))
    for item in [
        manifests.build_manifest("Secret", name, KUBE_SYSTEM_NAMESPACE, data=data),
        *manifests.build_role_and_binding(name, [rule], [subject], KUBE_SYSTEM_NAMESPACE),
    ]:
        path = manifests.get_object_path(item)
        if files:
            query = "?fieldManager=kubewright&force=true"
            await client.request("PATCH", path + query, item, "apply-patch+yaml")
        else:
            await client.request_ignoring_status(404, "DELETE", path)
