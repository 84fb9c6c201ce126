"""Selects the nodes to test, and the image to run on them."""

import random
from collections.abc import Sequence
from datetime import datetime, timedelta

from kubewright.config.labels import POOL_LABEL
from kubewright.kubeadm.settings import OWNER_LABEL
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import KubernetesObject
from kubewright.lifecycle.verification.report import CheckFailedError, Component

# Kubernetes' copy of Docker's busybox:1.37.0. That registry's tags are immutable.
DEFAULT_IMAGE = "registry.k8s.io/e2e-test-images/busybox:1.37.0-1"
PRELOADED_IMAGE = "docker.io/library/busybox:local"  # on local machines, which have no registry
_ZONE_LABEL = "topology.kubernetes.io/zone"
_UNINITIALIZED_TAINT = "node.cloudprovider.kubernetes.io/uninitialized"
_SCALE_DOWN_TAINT = "ToBeDeletedByClusterAutoscaler"
_JOIN_PERIOD = timedelta(minutes=5)


def get_name(item: KubernetesObject) -> str:
    name: str = item["metadata"]["name"]
    return name


def get_label(item: KubernetesObject, key: str) -> str | None:
    value: str | None = item["metadata"].get("labels", {}).get(key)
    return value


def is_autoscaled(node: KubernetesObject) -> bool:
    return get_label(node, OWNER_LABEL) == "autoscaler"


def _has_taint(node: KubernetesObject, key: str) -> bool:
    return any(taint["key"] == key for taint in node["spec"].get("taints", []))


def is_in_service(node: KubernetesObject, now: datetime) -> bool:
    """False for a cordoned node, and for one that the autoscaler is adding or removing."""
    age = now - datetime.fromisoformat(node["metadata"]["creationTimestamp"])
    is_joining = is_autoscaled(node) and age < _JOIN_PERIOD and diagnose_node(node) is not None
    return not (
        is_joining or node["spec"].get("unschedulable") or _has_taint(node, _SCALE_DOWN_TAINT)
    )


def diagnose_node(node: KubernetesObject) -> CheckFailedError | None:
    name, reason = get_name(node), nodes.get_condition(node).get("message", "no status")
    if nodes.is_ready(node):
        if not _has_taint(node, _UNINITIALIZED_TAINT):
            return None
        return CheckFailedError(
            Component.CLOUD_CONTROLLER_MANAGER,
            f"{name} still has the taint {_UNINITIALIZED_TAINT}",
            "Read the log of the cloud controller manager in kube-system.",
        )
    message = f"{name} is not Ready: {reason}"
    if "NetworkPluginNotReady" in reason:
        advice = "Install a CNI plugin, or read the log of its pod on that node."
        return CheckFailedError(Component.CNI_PLUGIN, message, advice)
    return CheckFailedError(Component.KUBELET, message, "Run `kubewright status`.")


def sample_nodes(candidates: Sequence[KubernetesObject], size: int) -> list[KubernetesObject]:
    """Choose `size` nodes at random, or more if that is needed to cover each pool and zone."""

    def get_groups(node: KubernetesObject) -> set[tuple[str, str | None]]:
        return {(key, get_label(node, key)) for key in (POOL_LABEL, _ZONE_LABEL)}

    remaining = random.sample(candidates, len(candidates))
    uncovered_groups = {group for node in remaining for group in get_groups(node)}
    sample: list[KubernetesObject] = []
    while remaining and (uncovered_groups or len(sample) < size):
        node = max(remaining, key=lambda node: len(get_groups(node) & uncovered_groups))
        remaining.remove(node)
        uncovered_groups -= get_groups(node)
        sample.append(node)
    return sorted(sample, key=get_name)


def select_image(sample: Sequence[KubernetesObject]) -> str:
    def has_preloaded_image(node: KubernetesObject) -> bool:
        images = node["status"].get("images", [])
        return any(PRELOADED_IMAGE in (image.get("names") or ()) for image in images)

    return PRELOADED_IMAGE if sample and all(map(has_preloaded_image, sample)) else DEFAULT_IMAGE
