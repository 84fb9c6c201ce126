"""The rules of a repair: a pure function from an observation to a plan."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from kubewright.config.pools import CONTROL_PLANE
from kubewright.lifecycle import nodes
from kubewright.lifecycle.repair.observation import Observation
from kubewright.lifecycle.repair.report import NodeRepair, RepairOutcome


@dataclass
class RepairPlan:
    """`replace`, `finish` and `rejoin` map node names to reasons."""

    replace: dict[str, str] = field(default_factory=dict)
    # An interrupted repair has deleted the machine.
    finish: dict[str, str] = field(default_factory=dict)
    # An interrupted repair has kept the machine, but may have removed its Node or etcd member.
    rejoin: dict[str, str] = field(default_factory=dict)
    skipped: list[NodeRepair] = field(default_factory=list)
    refusal: str | None = None

    @property
    def actions(self) -> dict[str, str]:
        return self.finish | self.rejoin | self.replace


def _get_downtime(observation: Observation, name: str) -> timedelta:
    node = observation.node_objects[name]
    since = nodes.get_condition(node).get("lastTransitionTime")
    return observation.time - datetime.fromisoformat(since or node["metadata"]["creationTimestamp"])


def _find_sign_of_life(observation: Observation, name: str) -> str | None:
    node = observation.node_objects.get(name)
    if node and not nodes.is_dead(node):
        return f"its kubelet still reports: {nodes.get_condition(node).get('message', 'no status')}"
    if any(member.name == name and member.is_healthy for member in observation.members):
        return "its etcd member is healthy"
    return observation.signs_of_life.get(name)


def _find_obstacle(observation: Observation, name: str) -> str | None:
    """Why the machine of `name`, which is down, must not be replaced."""
    fixed_node = observation.fixed_nodes.get(name)
    if fixed_node is None:
        return (
            "it is autoscaled, or not in the stack. The autoscaler removes such a node after"
            " scaleDownUnreadyTime; if its pool is at `min`, delete the machine in the cloud"
        )
    if sign := _find_sign_of_life(observation, name):
        return f"it may be running: {sign}. See `kubewright status`"
    if fixed_node.host.host_key:
        return (
            "it is one of your own hosts, which Kubewright cannot replace. Restart it, or remove"
            " it from `hosts`"
        )
    has_evidence = name in observation.node_objects or name in observation.journal.machine_ids
    if not (has_evidence and fixed_node.machine_id):
        return "its Node or its machine was deleted. Run `pulumi up --refresh`"
    if description := observation.local_volumes.get(name):
        return (
            f"it has local PersistentVolumes: {description}. To give up their data, list it under"
            " `retire`"
        )
    if fixed_node.pool == CONTROL_PLANE and (
        others := [
            member.name or member.address
            for member in observation.members
            if member.name != name and not member.is_healthy
        ]
    ):
        return f"etcd is also down on {', '.join(others)}. List the failed machines under `retire`"
    return None


def plan_repair(observation: Observation, after: timedelta) -> RepairPlan:
    plan, node_objects = RepairPlan(), observation.node_objects
    for name, machine_id in observation.journal.machine_ids.items():
        if (fixed_node := observation.fixed_nodes.get(name)) is None:
            continue
        if fixed_node.machine_id != machine_id:
            plan.finish[name] = "an interrupted repair had deleted its machine"
        elif _find_sign_of_life(observation, name):
            plan.rejoin[name] = "it came back during an interrupted repair"

    names = sorted({*observation.fixed_nodes, *node_objects})
    down_names = [name for name in names if not nodes.is_ready(node_objects.get(name, {}))]
    for name in down_names:
        if name in plan.rejoin or (
            name in plan.finish
            and not (observation.fixed_nodes[name].machine_id and name in node_objects)
        ):
            continue
        reason = "an interrupted repair had deleted its Node"
        if name in node_objects:
            downtime = _get_downtime(observation, name)
            reason = f"NotReady for {timedelta(seconds=round(downtime.total_seconds()))}"
            if downtime <= after:
                reason += f", and the threshold is {after}"
                plan.skipped.append(NodeRepair(name, RepairOutcome.WAITING, reason))
                continue
        if obstacle := _find_obstacle(observation, name):
            plan.skipped.append(NodeRepair(name, RepairOutcome.REFUSED, obstacle))
        else:
            plan.replace[name] = f"{reason}, and SSH fails from this client and from other nodes"
    if len(down_names) * 3 > len(names):
        plan.refusal = (
            f"{len(down_names)} of {len(names)} nodes are down, which is over a third and suggests"
            " a network or zone outage. List machines that are lost under `retire`"
        )
    return plan
