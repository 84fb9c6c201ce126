"""Evaluates nodes, their heartbeats and system components through the Kubernetes API."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from kubewright.core.errors import OperationError
from kubewright.kubeadm.settings import LabelsAndTaints
from kubewright.lifecycle import drain, nodes
from kubewright.lifecycle.api import ApiClient, KubernetesObject
from kubewright.lifecycle.health.conditions import RUN_REFRESH, Condition, ConditionType
from kubewright.lifecycle.health.hosts import format_duration

_SYSTEM_LEASES_PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
SYSTEM_PODS_PATH = "/api/v1/namespaces/kube-system/pods"
_KONNECTIVITY_AGENT = "konnectivity-agent"
_PRESSURE_CONDITIONS = ("MemoryPressure", "DiskPressure", "PIDPressure")


def create_api_condition(error: OperationError) -> Condition:
    return Condition(ConditionType.API_UNREACHABLE, "API", str(error), RUN_REFRESH)


def evaluate_pressure(node: KubernetesObject) -> Iterator[Condition]:
    for condition_type in _PRESSURE_CONDITIONS:
        if nodes.get_condition(node, condition_type).get("status") == "True":
            yield Condition(
                ConditionType.NODE_PRESSURE,
                node["metadata"]["name"],
                f"{condition_type}, so the kubelet evicts pods",
                "Free that resource, or lower `kubelet.evictionHard`.",
            )


@dataclass(frozen=True)
class NodeStatuses:
    """Nodes and their Leases by name, and the API server's time."""

    nodes: dict[str, KubernetesObject]
    leases: dict[str, KubernetesObject]
    now: datetime

    def evaluate_heartbeats(self, names: Iterable[str]) -> Iterator[Condition]:
        """A Node stays Ready for almost a minute after its kubelet stops, so check its Lease."""
        for name in names:
            if name not in self.nodes:
                cause = "it has no Node object"
                yield Condition(ConditionType.NODE_NOT_REGISTERED, name, cause, RUN_REFRESH)
                continue
            heartbeat = nodes.get_heartbeat_time(self.nodes[name], self.leases.get(name))
            if cause := _describe_staleness(heartbeat, self.now):
                advice = "Check its clock and its route to the API, and run `pulumi up --refresh`."
                yield Condition(ConditionType.NODE_HEARTBEAT_STALE, name, cause, advice)

    def evaluate_readiness(self, names: Iterable[str]) -> Iterator[Condition]:
        for name in names:
            if (node := self.nodes.get(name)) and not nodes.is_ready(node):
                cause = nodes.get_condition(node).get("message", "it has posted no status")
                advice = f"See `kubectl describe node {name}`."
                yield Condition(ConditionType.NODE_NOT_READY, name, cause, advice)
            elif node:
                yield from evaluate_pressure(node)


def _describe_staleness(heartbeat: datetime | None, now: datetime) -> str:
    if heartbeat is None:
        return "it has sent no heartbeat"
    age = format_duration((now - heartbeat).total_seconds())
    return f"its last heartbeat was {age} ago" if nodes.is_stale(heartbeat, now) else ""


async def get_node_statuses(
    client: ApiClient, node_by_name: dict[str, KubernetesObject] | None = None
) -> NodeStatuses:
    """The statuses of `node_by_name`, or of all Nodes if it is None."""
    if node_by_name is None:
        node_by_name = nodes.index_by_name(await client.list_items(nodes.NODES_PATH))
    leases = nodes.index_by_name(await client.list_items(nodes.LEASES_PATH))
    return NodeStatuses(node_by_name, leases, client.server_time)


async def evaluate_pool(
    client: ApiClient,
    node_by_name: dict[str, KubernetesObject],
    names: Collection[str],
    settings: LabelsAndTaints,
) -> list[Condition]:
    """The heartbeats of the nodes in `names`, and the drift of the pool's `node_by_name`."""
    conditions = list((await get_node_statuses(client, node_by_name)).evaluate_heartbeats(names))
    for name, node in node_by_name.items():
        if name not in names:
            cause = "it is a Node of the pool, but not in the stack"
        elif nodes.build_node_patch(node, settings, "pulumi"):
            cause = "its labels or taints differ from the config"
        elif drain.is_cordoned_by_kubewright(node):
            cause = "an unfinished update left it cordoned"
        else:
            continue
        conditions.append(Condition(ConditionType.DRIFT, name, cause, RUN_REFRESH))
    return conditions


async def get_controller_heartbeats(client: ApiClient) -> dict[str, datetime | None]:
    """Without these two components, the API responds but no pod is created or scheduled."""
    leases = nodes.index_by_name(await client.list_items(_SYSTEM_LEASES_PATH))
    names = ("kube-controller-manager", "kube-scheduler")
    return {name: nodes.get_renew_time(leases.get(name)) for name in names}


def create_controller_condition(name: str, cause: str) -> Condition:
    return Condition(ConditionType.COMPONENT_DOWN, name, cause, "See the logs of its pods.")


async def evaluate_controllers(client: ApiClient) -> list[Condition]:
    return [
        create_controller_condition(name, cause)
        for name, heartbeat in (await get_controller_heartbeats(client)).items()
        if (cause := _describe_staleness(heartbeat, client.server_time))
    ]


async def evaluate_networking(client: ApiClient, node_names: Iterable[str]) -> list[Condition]:
    pods = await client.list_items(
        f"{SYSTEM_PODS_PATH}?labelSelector=k8s-app+in+(kube-proxy,kube-dns,{_KONNECTIVITY_AGENT})"
    )
    ready_pods = {
        (pod["metadata"]["labels"]["k8s-app"], pod["spec"].get("nodeName"))
        for pod in pods
        if nodes.is_ready(pod)
    }
    missing_components = [
        ("kube-proxy", f"no pod is ready on {name}")
        for name in node_names
        if ("kube-proxy", name) not in ready_pods
    ]
    if all(app != "kube-dns" for app, _ in ready_pods):
        missing_components.append(("CoreDNS", "no pod is ready"))
    agents = [pod for pod in pods if pod["metadata"]["labels"]["k8s-app"] == _KONNECTIVITY_AGENT]
    if agents and not any(map(nodes.is_ready, agents)):
        cause = "no agent is connected to the Konnectivity port, so logs, exec and webhooks fail"
        missing_components.append(("Konnectivity", cause))
    advice = "See `kubectl get pods -n kube-system -o wide`."
    return [Condition(ConditionType.COMPONENT_DOWN, *entry, advice) for entry in missing_components]
