"""The ClusterRoleBinding that grants cluster-admin to the exported kubeconfig.

A client certificate cannot be revoked, so each generation of the kubeconfig has its own group, and
the binding lists only the current group. The binding keeps the name that kubeadm gives it for
generation 0.
"""

from kubewright.core import manifests
from kubewright.kubeadm.settings import ADMIN_GROUP, get_admin_group, is_admin_group
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.health.conditions import RUN_REFRESH, Condition, ConditionType

INITIAL_BINDING = manifests.build_role_binding(
    ADMIN_GROUP, "cluster-admin", [manifests.build_rbac_subject("Group", ADMIN_GROUP)]
)
ETCD_KEY = f"/registry/clusterrolebindings/{ADMIN_GROUP}"

# kubeadm puts these two users in generation 0's group: the API server as a client of kubelets, for
# logs and exec, and admin.conf on the control plane nodes.
_KUBEADM_USER_BINDINGS = [
    manifests.build_role_binding(
        f"kubewright:{user}", role, [manifests.build_rbac_subject("User", user)]
    )
    for user, role in (
        ("kube-apiserver-kubelet-client", "system:kubelet-api-admin"),
        ("kubernetes-admin", "cluster-admin"),
    )
]


def _is_admin_subject(subject: KubernetesObject) -> bool:
    return subject["kind"] == "Group" and is_admin_group(subject["name"])


async def bind_generation(client: ApiClient, generation: int) -> None:
    """Revokes every other generation. Subjects that the user added are kept."""
    for binding in _KUBEADM_USER_BINDINGS:
        await client.create_if_missing(binding)
    current_subject = manifests.build_rbac_subject("Group", get_admin_group(generation))
    await client.create_if_missing(INITIAL_BINDING | {"subjects": [current_subject]})
    path = manifests.get_object_path(INITIAL_BINDING)
    subjects = (await client.request("GET", path)).get("subjects", [])
    other_subjects = [subject for subject in subjects if not _is_admin_subject(subject)]
    await client.request("PATCH", path, {"subjects": [current_subject, *other_subjects]})


async def evaluate_admin_access(client: ApiClient, generation: int) -> list[Condition]:
    binding = await client.get(manifests.get_object_path(INITIAL_BINDING)) or {}
    groups = [
        subject["name"] for subject in binding.get("subjects", []) if _is_admin_subject(subject)
    ]
    if not groups:
        # An operator may have deleted it to revoke a leaked kubeconfig, so it is not recreated.
        cause = f"the ClusterRoleBinding {ADMIN_GROUP} was deleted, or lists no admin group"
        advice = "Increase `rotation.adminKubeconfig` and run `pulumi up` to issue a new one."
        return [Condition(ConditionType.ADMIN_ACCESS_MISSING, "kubeconfig", cause, advice)]
    if groups != [get_admin_group(generation)]:
        cause = f"the ClusterRoleBinding {ADMIN_GROUP} lists the groups {', '.join(groups)}"
        return [Condition(ConditionType.DRIFT, "kubeconfig", cause, RUN_REFRESH)]
    return []
