"""The rules of `kubewright repair`, on three control plane nodes and three workers."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from kubewright.cli.app import main
from kubewright.kubeadm.plan import Member
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.repair.decision import plan_repair
from kubewright.lifecycle.repair.journal import Journal
from kubewright.lifecycle.repair.observation import FixedNode, Observation
from tests.configs import HOST_KEY

NOW, AFTER = datetime(2027, 1, 1, tzinfo=UTC), timedelta(minutes=10)
NAMES = ("cp-1", "cp-2", "cp-3", "web-1", "web-2", "web-3")
JOURNAL = Journal(machine_ids={"web-1": "old"})


def build_node(status, minutes=11):
    since = (NOW - timedelta(minutes=minutes)).isoformat()
    return {
        "status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": since}]}
    }


def observe(*dead_names, nodes=None, machine_id="old", host_key="", **fields):
    """`nodes` overrides Node objects. `machine_id` and `host_key` are those of web-1."""
    node_objects = {name: build_node("Unknown" if name in dead_names else "True") for name in NAMES}
    fixed_nodes = {
        name: FixedNode(SshHost(name=name, ssh_address=name), name.partition("-")[0], "old")
        for name in NAMES
    }
    host = SshHost(name="web-1", ssh_address="web-1", host_key=host_key)
    fixed_nodes["web-1"] = FixedNode(host, "web", machine_id)
    members = [Member(1, name, name, is_healthy=name not in dead_names) for name in NAMES[:3]]
    node_objects = {name: node for name, node in (node_objects | (nodes or {})).items() if node}
    return replace(
        Observation(NOW, fixed_nodes, node_objects, members, {}, {}, Journal()), **fields
    )


def test_a_third_of_the_nodes_may_be_replaced_but_no_more():
    assert plan_repair(observe(), AFTER).actions == {}
    plan = plan_repair(observe("cp-1", "web-1"), AFTER)
    assert (list(plan.replace), plan.skipped, plan.refusal) == (["cp-1", "web-1"], [], None)
    assert "3 of 6" in plan_repair(observe("cp-1", "web-1", nodes={"web-2": None}), AFTER).refusal


@pytest.mark.parametrize(
    ("observation", "outcome", "reason"),
    [
        (observe(nodes={"web-1": build_node("Unknown", 10)}), "waiting", "for 0:10:00"),
        (observe(nodes={"web-1": build_node("False")}), "refused", "kubelet still reports"),
        (observe(nodes={"cp-1": build_node("Unknown")}), "refused", "etcd member is healthy"),
        (observe("web-1", signs_of_life={"web-1": "it responds"}), "refused", "it responds"),
        (observe("web-1", local_volumes={"web-1": "pv-1"}), "refused", "pv-1"),
        (observe("web-1", machine_id=None, host_key=HOST_KEY), "refused", "own hosts"),
        (observe("web-1", machine_id=None), "refused", "up --refresh"),
        (observe(nodes={"web-1": None}), "refused", "up --refresh"),
        (observe(nodes={"burst-1": build_node("Unknown")}), "refused", "autoscaled"),
        (observe("cp-1", members=[Member(2, "cp-2", "", False)]), "refused", "also down on cp-2"),
        (observe(nodes={"web-1": build_node("Unknown", 1)}, journal=JOURNAL), "waiting", "0:01"),
    ],
)
def test_a_machine_is_kept_with_a_reason(observation, outcome, reason):
    plan = plan_repair(observation, AFTER)
    assert plan.actions == {}
    (entry,) = plan.skipped
    assert entry.outcome == outcome
    assert reason in entry.reason


@pytest.mark.parametrize(
    ("fields", "action"),
    [
        ({"nodes": {"web-1": None}}, "replace"),
        ({"nodes": {"web-1": None}, "signs_of_life": {"web-1": "it responds"}}, "rejoin"),
        ({}, "rejoin"),
        ({"nodes": {"web-1": None}, "machine_id": None}, "finish"),
        ({"nodes": {"web-1": None}, "machine_id": "new"}, "finish"),
        ({"machine_id": "new"}, "finish"),
    ],
)
def test_an_interrupted_repair_deletes_only_the_failed_machine(fields, action):
    plan = plan_repair(observe(journal=JOURNAL, **fields), AFTER)
    assert [name for name in ("replace", "rejoin", "finish") if getattr(plan, name)] == [action]
    assert plan.skipped == []


@pytest.mark.parametrize("after", ["10", "0s", "1d", "soon"])
def test_a_bad_duration_is_a_usage_error(after, capsys):
    assert main(["repair", "--after", after]) == 2
    assert "--after" in capsys.readouterr().err
