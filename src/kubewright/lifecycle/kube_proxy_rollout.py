"""Changes kube-proxy's mode and metrics address, one node at a time.

It runs after the pools, so that every node has its firewall rule before the metrics port opens.
At startup, kube-proxy deletes the rules of the other mode.
"""

import asyncio

import yaml

from kubewright.core.errors import OperationError
from kubewright.core.retry import wait_until
from kubewright.kubeadm import documents
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.health.conditions import RUN_REFRESH, Condition, ConditionType
from kubewright.lifecycle.health.kubernetes import SYSTEM_PODS_PATH
from kubewright.lifecycle.inputs import ReadinessInputs

_CONFIG_MAP_PATH = "/api/v1/namespaces/kube-system/configmaps/kube-proxy"
_CONFIG_KEY = "config.conf"
_PODS_PATH = f"{SYSTEM_PODS_PATH}?labelSelector=k8s-app%3Dkube-proxy"
_START_TIMEOUT_SECONDS = 120
# The pod has no probe, so it is Ready even if kube-proxy is about to exit.
_CANARY_SECONDS = 5


def _get_changed_settings(config_map: KubernetesObject, inputs: ReadinessInputs) -> dict[str, str]:
    config = yaml.safe_load(config_map["data"][_CONFIG_KEY])
    if config.get("mode") == "iptables":
        config["mode"] = ""
    desired = documents.build_kube_proxy_settings(inputs.kube_proxy_mode, inputs.expose_metrics)
    return {key: value for key, value in desired.items() if config.get(key, "") != value}


async def evaluate_settings(client: ApiClient, inputs: ReadinessInputs) -> list[Condition]:
    config_map = await client.get(_CONFIG_MAP_PATH) if inputs.has_kube_proxy else None
    try:
        settings = _get_changed_settings(config_map, inputs) if config_map else {}
    except KeyError, AttributeError, yaml.YAMLError:
        return []  # The control plane reports and restores a ConfigMap that cannot be parsed.
    if settings:
        cause = f"the ConfigMap kube-system/kube-proxy has another {' and '.join(settings)}"
        return [Condition(ConditionType.DRIFT, "kube-proxy", cause, RUN_REFRESH)]
    return []


async def _write_config(client: ApiClient, config: str) -> KubernetesObject:
    body = {"data": {_CONFIG_KEY: config}}
    config_map: KubernetesObject = await client.request("PATCH", _CONFIG_MAP_PATH, body)
    return config_map


async def _list_outdated_pods(
    client: ApiClient, config_map: KubernetesObject
) -> list[KubernetesObject]:
    """A pod that is not Ready is on an unreachable node, or reads the file when it next starts."""
    entries = config_map["metadata"].get("managedFields", [])
    change_time = max(
        (entry["time"] for entry in entries if "f:data" in entry["fieldsV1"]), default=""
    )
    return [
        pod
        for pod in await client.list_items(_PODS_PATH)
        if pod["metadata"]["creationTimestamp"] < change_time and nodes.is_ready(pod)
    ]


async def _list_node_pods(client: ApiClient, node_name: str) -> list[KubernetesObject]:
    return await client.list_items(f"{_PODS_PATH}&fieldSelector=spec.nodeName%3D{node_name}")


def _has_exited(pod: KubernetesObject) -> bool:
    return any(
        status["restartCount"] or "terminated" in status["state"]
        for status in pod["status"].get("containerStatuses", [])
    )


async def _restart_pod(client: ApiClient, node_name: str, stable_seconds: float) -> str | None:
    """Returns the problem, if the new pod does not run for `stable_seconds`."""
    old_pods = await _list_node_pods(client, node_name)
    old_uids = {pod["metadata"]["uid"] for pod in old_pods}
    for pod in old_pods:
        path = f"{SYSTEM_PODS_PATH}/{pod['metadata']['name']}"
        await client.request_ignoring_status(404, "DELETE", path)
    exited = "exits after it starts"

    async def get_problem() -> str | None:
        pods = await _list_node_pods(client, node_name)
        new_pods = [pod for pod in pods if pod["metadata"]["uid"] not in old_uids]
        if any(map(_has_exited, new_pods)):
            return exited
        # The autoscaler may have removed the node.
        is_removed = not new_pods and not await client.get(f"{nodes.NODES_PATH}/{node_name}")
        return None if is_removed or any(map(nodes.is_ready, new_pods)) else "did not start"

    problem = await wait_until(
        get_problem, timeout_seconds=_START_TIMEOUT_SECONDS, is_done=lambda p: p in (None, exited)
    )
    if problem or not stable_seconds:
        return problem
    await asyncio.sleep(stable_seconds)
    return await get_problem()


async def _get_last_log_line(client: ApiClient, node_name: str) -> str:
    for pod in await _list_node_pods(client, node_name):
        path = f"{SYSTEM_PODS_PATH}/{pod['metadata']['name']}/log?tailLines=1"
        try:
            return str(await client.request("GET", path)).strip()[:500]
        except OperationError:
            continue  # the container has not started, or its kubelet is unreachable
    return ""


async def reconcile_kube_proxy(client: ApiClient, inputs: ReadinessInputs) -> None:
    """Also restarts the pods that an interrupted run left with the previous settings."""
    config_map = await client.get(_CONFIG_MAP_PATH) if inputs.has_kube_proxy else None
    if config_map is None:
        return
    previous_config = config_map["data"][_CONFIG_KEY]
    if settings := _get_changed_settings(config_map, inputs):
        config = yaml.safe_load(previous_config) | settings
        config_map = await _write_config(client, yaml.safe_dump(config))
    node_names = [pod["spec"]["nodeName"] for pod in await _list_outdated_pods(client, config_map)]
    for index, name in enumerate(node_names):
        client.logger.progress(f"{name}: restarting kube-proxy")
        if problem := await _restart_pod(client, name, 0 if index else _CANARY_SECONDS):
            lines = [f"kube-proxy on {name} {problem}.", await _get_last_log_line(client, name)]
            if settings:
                lines.append(await _roll_back(client, previous_config, node_names[: index + 1]))
            raise OperationError("\n".join(filter(None, lines)))


async def _roll_back(client: ApiClient, config: str, node_names: list[str]) -> str:
    """Returns the outcome. The last of `node_names` has no working kube-proxy, so it goes first."""
    await _write_config(client, config)
    for name in reversed(node_names):
        if problem := await _restart_pod(client, name, 0):
            return f"The rollback failed too: kube-proxy on {name} {problem}."
    return "kube-proxy was rolled back to the previous configuration."
