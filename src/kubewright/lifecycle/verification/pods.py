"""Waits for pods, and attributes a pod that does not start to a component."""

from collections.abc import Callable, Collection

from kubewright.core.retry import wait_until
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import KubernetesObject
from kubewright.lifecycle.verification.report import CheckFailedError, Component
from kubewright.lifecycle.verification.sampling import get_name
from kubewright.lifecycle.verification.workspace import Workspace

IMAGE_ADVICE = "Pass --image with a BusyBox 1.37 image that the nodes can pull."
_FATAL_IMAGE_REASONS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_VOLUME_REASONS = ("FailedAttachVolume", "FailedMount")


def get_container_state(pod: KubernetesObject, state: str) -> KubernetesObject:
    statuses = pod["status"].get("containerStatuses", [])
    states: list[KubernetesObject] = [s["state"] for s in statuses if s["name"] == "verify"]
    details: KubernetesObject = states[0].get(state, {}) if states else {}
    return details


def has_succeeded(pod: KubernetesObject) -> bool:
    return bool(pod["status"]["phase"] == "Succeeded")


def has_failed(pod: KubernetesObject) -> bool:
    waiting_reason = get_container_state(pod, "waiting").get("reason")
    return pod["status"]["phase"] == "Failed" or waiting_reason in _FATAL_IMAGE_REASONS


def is_node_full(pod: KubernetesObject) -> bool:
    message = nodes.get_condition(pod, "PodScheduled").get("message", "")
    return "Too many pods" in message or "Insufficient " in message


async def wait_for_pods(
    workspace: Workspace,
    names: Collection[str],
    is_done: Callable[[KubernetesObject], bool],
    timeout_seconds: float,
) -> list[KubernetesObject]:
    """Return the pods once each is done or has failed, or else at the timeout."""

    async def list_pods() -> list[KubernetesObject]:
        pods = nodes.index_by_name(await workspace.client.list_items(f"{workspace.path}/pods"))
        if deleted_names := [name for name in names if name not in pods]:
            raise CheckFailedError(
                Component.KUBELET,
                f"the pod {deleted_names[0]} was deleted during the check",
                "Its node may have been drained or removed. Run the command again.",
            )
        return [pods[name] for name in names]

    return await wait_until(
        list_pods,
        timeout_seconds=timeout_seconds,
        is_done=lambda pods: all(is_done(pod) or has_failed(pod) for pod in pods),
    )


async def diagnose_pod(workspace: Workspace, pod: KubernetesObject) -> CheckFailedError:
    """Explain why `pod` is neither ready nor complete."""
    if not (node := pod["spec"].get("nodeName")):
        reason = nodes.get_condition(pod, "PodScheduled").get("message", "no scheduler responded")
        message = f"the pod {get_name(pod)} was not scheduled: {reason}"
        return CheckFailedError(Component.SCHEDULER, message, "Run `kubewright status`.")
    warning = await workspace.get_last_warning(get_name(pod))
    waiting, terminated = (get_container_state(pod, state) for state in ("waiting", "terminated"))
    reason = waiting.get("message") or warning.get("message") or "no error was reported"
    node_advice = f"See `kubewright ssh {node} -- journalctl -u kubelet -u containerd`."
    cni_advice = f"Read the log of the CNI plugin's pod on {node}."
    if waiting.get("reason") in (*_FATAL_IMAGE_REASONS, "ErrImagePull"):
        message = f"{node} cannot pull {workspace.image}: {reason}"
        return CheckFailedError(Component.IMAGE, message, IMAGE_ADVICE)
    if pod["status"].get("reason"):  # rejected or evicted by the kubelet
        message = f"{node} stopped the pod: {pod['status'].get('message')}"
        return CheckFailedError(Component.KUBELET, message, node_advice)
    if terminated:
        output = " ".join(terminated.get("message", "no output").split())
        message = f"the container on {node} exited with status {terminated['exitCode']}: {output}"
        return CheckFailedError(Component.IMAGE, message, IMAGE_ADVICE)
    if get_container_state(pod, "running"):
        message = f"the kubelet on {node} cannot connect to its pod: {reason}"
        return CheckFailedError(Component.CNI_PLUGIN, message, cni_advice)
    message = f"the pod on {node} did not start: {reason}"
    if warning.get("reason") == "FailedCreatePodSandBox":
        if "network" in warning["message"]:
            return CheckFailedError(Component.CNI_PLUGIN, message, cni_advice)
        return CheckFailedError(Component.CONTAINER_RUNTIME, message, node_advice)
    if warning.get("reason") in _VOLUME_REASONS:
        return create_csi_error(message)
    events = await workspace.list_events(get_name(pod))
    reasons = {event.get("reason") for event in events}
    if "Pulling" in reasons and "Pulled" not in reasons:
        message = f"{node} is still pulling {workspace.image}"
        return CheckFailedError(Component.IMAGE, message, IMAGE_ADVICE)
    return CheckFailedError(Component.KUBELET, message, node_advice)


def create_csi_error(message: str) -> CheckFailedError:
    advice = "Read the logs of the CSI driver's controller and node pods."
    return CheckFailedError(Component.CSI_DRIVER, message, advice)
