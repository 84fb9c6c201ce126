"""The await logic that Pulumi's Kubernetes plugin runs after it applies an object."""

import json

from kubewright.core.retry import wait_until
from tests.harness.call_log import FakeProviderError


async def wait_until_ready(kubectl, live_object, timeout_seconds):
    metadata, kind = live_object["metadata"], live_object["kind"]
    annotations = metadata.get("annotations", {})
    if annotations.get("pulumi.com/skipAwait") == "true":
        return
    timeout_flag = f"--timeout={timeout_seconds}s"
    if condition := annotations.get("pulumi.com/waitFor"):
        await kubectl("wait", f"--for={condition}", timeout_flag, on=live_object)
    elif kind in ("DaemonSet", "Deployment", "StatefulSet"):
        await kubectl("rollout", "status", timeout_flag, on=live_object)
    elif kind == "Service":
        is_ready = await wait_until(
            lambda: _is_service_ready(kubectl, live_object),
            timeout_seconds=timeout_seconds,
            interval=0.5,
            is_done=bool,
        )
        if not is_ready:
            raise FakeProviderError(f"{kind} {metadata['name']} timed out waiting to be ready")


async def _is_service_ready(kubectl, service):
    """A Service with a selector also waits for a pod, so that pod must not depend on it."""
    metadata, spec = service["metadata"], service["spec"]
    if spec["type"] == "LoadBalancer":
        status = json.loads(await kubectl("get", "-ojson", on=service)).get("status", {})
        if not status.get("loadBalancer", {}).get("ingress"):
            return False
    if not spec.get("selector") or spec.get("clusterIP") == "None":
        return True
    ready = await kubectl(
        "get",
        "endpointslices",
        f"--namespace={metadata['namespace']}",
        f"--selector=kubernetes.io/service-name={metadata['name']}",
        "-ojsonpath={.items[*].endpoints[*].conditions.ready}",
    )
    return "true" in ready
