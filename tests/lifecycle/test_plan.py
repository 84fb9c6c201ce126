"""The planner, run against a model of etcd under random edits, failures and interruptions."""

import itertools
import random
from dataclasses import dataclass, replace

import pytest

from kubewright.kubeadm import plan
from kubewright.kubeadm.plan import Host, Member

VERSION = "1.34.3"


@dataclass
class Machine:
    name: str
    address: str
    is_running: bool = True
    member_id: int | None = None  # the member whose data is on its disk
    initial_cluster: str = ""
    config_revision: int = -1
    is_serving: bool = False


class EtcdModel:
    """Executes the planner's steps, and asserts that none loses the quorum or a member's data.

    A method that executes a step returns False if the run was interrupted.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.ids = itertools.count(1)
        self.machines, self.members = [], []
        self.desired = [self.create_machine() for _ in range(self.random.choice([1, 3, 5]))]
        self.config_revision, self.is_created = 0, False
        self.planned_step_types = set()

    def create_machine(self, name=None):
        used = {machine.address for machine in self.machines}
        address = next(a for n in itertools.count() if (a := f"10.0.0.{n}") not in used)
        self.machines.append(Machine(name or f"cp-{next(self.ids)}", address))
        return self.machines[-1]

    def find_machine_of(self, member):
        return next((m for m in self.machines if m.member_id == member.id), None)

    def get_desired_machine(self, host):
        return next(machine for machine in self.desired if machine.name == host.name)

    def is_running(self, member):
        return bool((machine := self.find_machine_of(member)) and machine.is_running)

    def has_quorum(self, without=None):
        voters = [member for member in self.members if not member.is_learner]
        running_count = sum(
            self.is_running(m) and self.find_machine_of(m) is not without for m in voters
        )
        return 2 * running_count > len(voters)

    def get_status(self):
        hosts = [
            Host(
                m.name,
                m.address,
                has_data=m.member_id is not None,
                initial_cluster=m.initial_cluster,
                is_up_to_date=m.config_revision == self.config_revision,
                is_serving=m.is_serving,
            )
            if m.is_running
            else Host(m.name, m.address, is_reachable=False)
            for m in self.desired
        ]
        members = [
            replace(m, is_healthy=self.is_running(m) and not m.is_learner) for m in self.members
        ]
        return hosts, members if self.has_quorum() else None

    def run_up(self, interruption_rate):
        """Model one `pulumi up`. Return whether the control plane was reconciled."""
        self.is_interrupted = lambda: self.random.random() < interruption_rate
        handlers = {
            plan.Bootstrap: self.bootstrap_cluster,
            plan.JoinMember: self.join_member,
            plan.RemoveUnhealthyMember: self.remove_unhealthy_member,
            plan.DrainAndRemoveMember: self.drain_and_remove_member,
            plan.ResetHost: self.reset_host,
            plan.ConfigureHost: self.configure_host,
            plan.RepairHosts: self.repair_hosts,
        }
        attempted_repairs = set()
        for _ in range(60):
            had_quorum = self.has_quorum()
            step = plan.plan_next_step(
                *self.get_status(), VERSION, allow_bootstrap=not self.is_created
            )
            self.planned_step_types.add(type(step))
            if step is None:
                self.is_created = True
                for machine in self.desired:
                    machine.initial_cluster = ""
                return True
            if isinstance(step, plan.Abort) or step in attempted_repairs:
                return False
            if isinstance(step, plan.RepairHosts):
                attempted_repairs.add(step)
            is_finished = handlers[type(step)](step)
            assert self.has_quorum() or not had_quorum, f"{step} lost the quorum"
            if is_finished is False:
                return False
        pytest.fail("reconciliation did not finish within 60 steps")

    def bootstrap_cluster(self, _):
        assert not self.is_created, "bootstrapped over an existing cluster"
        if not any(machine.member_id for machine in self.desired):
            self.members = [Member(next(self.ids), m.name, m.address) for m in self.desired]
        initial_cluster = plan.format_initial_cluster({m.name: m.address for m in self.desired})
        for machine, member in zip(self.desired, self.members, strict=True):
            if self.is_interrupted():
                return False
            machine.member_id, machine.initial_cluster = member.id, initial_cluster
            machine.config_revision, machine.is_serving = self.config_revision, True
        return True

    def join_member(self, step):
        machine = self.get_desired_machine(step.host)
        if not any(m.address == machine.address for m in self.members):
            assert all(self.is_running(m) and not m.is_learner for m in self.members)
            assert machine.member_id is None, "joined with another member's data"
            self.members.append(Member(next(self.ids), "", machine.address, is_learner=True))
        learner = self.members[-1]
        assert learner.is_learner
        assert learner.address == machine.address
        for change in ({"name": machine.name}, {"is_learner": False}):
            if self.is_interrupted():
                return False
            machine.member_id = learner.id
            self.members[-1] = learner = replace(learner, **change)
        if self.is_interrupted():
            return False
        machine.config_revision, machine.is_serving = self.config_revision, True
        return True

    def remove_unhealthy_member(self, step):
        assert step.member.is_learner or not self.is_running(step.member)
        self.members = [member for member in self.members if member.id != step.member.id]

    def drain_and_remove_member(self, step):
        machine = self.find_machine_of(step.member)
        assert any(m.is_serving and m.is_running and m is not machine for m in self.desired)
        machine.is_serving = False
        if self.is_interrupted():
            return False
        self.members = [member for member in self.members if member.id != step.member.id]
        if self.is_interrupted():
            return False
        machine.member_id = None
        return True

    def reset_host(self, step):
        machine = self.get_desired_machine(step.host)
        assert machine.member_id not in {member.id for member in self.members}, "reset a member"
        machine.member_id = None

    def configure_host(self, step):
        machine = self.get_desired_machine(step.host)
        assert len(self.desired) == 1 or self.has_quorum(without=machine)
        assert all(other.is_serving for other in self.desired)
        machine.is_serving = False
        if self.is_interrupted():
            return False
        machine.config_revision, machine.is_serving = self.config_revision, True
        return True

    def repair_hosts(self, step):
        for host in step.hosts if self.has_quorum() else ():
            self.get_desired_machine(host).is_serving = True

    def apply_random_event(self):
        machine = self.random.choice(self.desired)
        events = ["scale", "replace_all", "edit", "toggle_power", "rebuild", "retire", "revert"]
        match self.random.choice(events):
            case "scale":
                size = self.random.choice([1, 3, 5])
                kept = self.desired[:size]
                self.desired = kept + [self.create_machine() for _ in range(size - len(kept))]
            case "replace_all":
                self.desired = [self.create_machine() for _ in self.desired]
            case "revert":
                distinct = list({m.name: m for m in self.machines}.values())
                self.desired = distinct[:3] if len(distinct) >= 3 else distinct[:1]
            case "edit":
                self.config_revision += 1
            case "toggle_power":
                machine.is_running = not machine.is_running
            case "rebuild":
                self.machines.remove(machine)
                self.desired[self.desired.index(machine)] = self.create_machine(machine.name)
            case "retire":
                machine.is_running = False
                self.desired[self.desired.index(machine)] = self.create_machine()


def test_no_sequence_of_edits_and_failures_loses_quorum_or_bootstraps_twice():
    planned_step_types, reconciled_count = set(), 0
    for seed in range(400):
        model = EtcdModel(seed)
        while not model.run_up(interruption_rate=0.2):
            pass
        for _ in range(12):
            model.apply_random_event()
            model.run_up(interruption_rate=0.2)
            if model.has_quorum() and all(m.is_running for m in model.desired) and seed % 2:
                assert model.run_up(interruption_rate=0), f"seed {seed} was not reconciled"
                assert {m.id for m in model.members} == {m.member_id for m in model.desired}
                assert all(m.config_revision == model.config_revision for m in model.desired)
                model.machines = list(model.desired)
                reconciled_count += 1
        planned_step_types |= model.planned_step_types
    assert planned_step_types >= set(plan.Step.__args__)
    assert reconciled_count > 500


EMPTY_HOSTS = [Host(f"cp-{n}", f"10.0.0.{n}") for n in (1, 2, 3)]


def test_an_existing_cluster_is_not_bootstrapped_on_three_empty_disks():
    step = plan.plan_next_step(EMPTY_HOSTS, None, VERSION, allow_bootstrap=False)
    assert step.hosts == ()


def test_an_upgrade_can_be_reverted_until_all_control_plane_nodes_have_finished_it():
    members = [Member(n, host.name, host.address) for n, host in enumerate(EMPTY_HOSTS)]
    hosts = [
        replace(host, has_data=True, is_serving=True, version="1.35.0", finalized_version=VERSION)
        for host in EMPTY_HOSTS
    ]
    step = plan.plan_next_step(hosts, members, VERSION, allow_bootstrap=False)
    assert step == plan.ConfigureHost(hosts[0])
    hosts[2] = replace(hosts[2], finalized_version="1.35.0")
    step = plan.plan_next_step(hosts, members, VERSION, allow_bootstrap=False)
    assert "cannot be downgraded" in step.reason


def test_a_host_whose_etcd_is_down_is_repaired_before_a_healthy_voter():
    members = [Member(n, h.name, h.address, is_healthy=n != 2) for n, h in enumerate(EMPTY_HOSTS)]
    hosts = [replace(host, has_data=True) for host in EMPTY_HOSTS]
    assert plan.plan_next_step(hosts, members, VERSION, allow_bootstrap=False).hosts[0] == hosts[2]


def test_the_error_for_a_host_of_another_cluster_warns_that_a_reset_deletes_data():
    hosts = [replace(EMPTY_HOSTS[0], belongs_to_other_cluster=True)]
    step = plan.plan_next_step(hosts, None, VERSION, allow_bootstrap=True)
    assert "permanently deletes its etcd data" in step.reason


def test_one_host_with_data_prevents_a_bootstrap_even_if_the_pulumi_state_was_lost():
    hosts = [replace(EMPTY_HOSTS[0], has_data=True), *EMPTY_HOSTS[1:]]
    step = plan.plan_next_step(hosts, None, VERSION, allow_bootstrap=True)
    assert isinstance(step, plan.RepairHosts)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"is_reachable": False}, "No SSH connection to cp-1"),
        ({"belongs_to_other_cluster": True}, "cp-1 already holds another cluster"),
        ({"version": "1.34.4"}, "cannot be downgraded"),
        ({"version": "1.32.9"}, "upgrade to 1.33 first"),
    ],
)
def test_a_host_that_is_not_known_to_be_empty_aborts_the_bootstrap(change, expected_message):
    hosts = [replace(EMPTY_HOSTS[0], **change), *EMPTY_HOSTS[1:]]
    step = plan.plan_next_step(hosts, None, VERSION, allow_bootstrap=True)
    assert expected_message in step.reason
