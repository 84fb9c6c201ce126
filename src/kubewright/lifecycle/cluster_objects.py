"""The cluster-wide objects that are derived from the control plane's settings."""

from kubewright.core import manifests
from kubewright.core.manifests import KUBE_SYSTEM_NAMESPACE
from kubewright.kubeadm import documents
from kubewright.lifecycle.inputs import ControlPlaneInputs

MANAGED_OBJECTS = (
    # Without it, a drain may evict both replicas at once.
    manifests.build_pod_disruption_budget(
        "kubewright-coredns", KUBE_SYSTEM_NAMESPACE, {"k8s-app": "kube-dns"}
    ),
    # `kubeadm join` retries until it can read kube-proxy's ConfigMap. This grants nothing new:
    # a node can read it anyway once it runs that pod.
    manifests.build_role_binding(
        "kubewright:kube-proxy",
        "kube-proxy",
        [manifests.build_rbac_subject("Group", "system:nodes")],
        KUBE_SYSTEM_NAMESPACE,
    ),
)

# For each part of the node step `upload_cluster_config`, the configuration keys that it reads.
_ADDON_KEYS = {
    "kube-proxy": ("kubernetesVersion",),
    "coredns": ("kubernetesVersion", "dns", "corednsPatches"),
    "bootstrap": ("kubernetesVersion",),
}
ALL_PARTS = ("config", *_ADDON_KEYS)


def list_changed_parts(new: ControlPlaneInputs, old: ControlPlaneInputs | None) -> list[str]:
    """kubeadm rewrites even an unchanged part, which fails if an admission webhook is down."""
    if old is None:
        return list(ALL_PARTS)
    desired, previous = (
        documents.build_cluster_configuration(inputs.cluster, inputs.node)
        | {"corednsPatches": documents.build_coredns_patches(inputs.node)}
        for inputs in (new, old)
    )
    changed_keys = {key for key in desired if desired[key] != previous.get(key)}
    addons = [part for part, keys in _ADDON_KEYS.items() if changed_keys.intersection(keys)]
    return ["config", *addons] if changed_keys else []
