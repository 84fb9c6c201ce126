"""The contract of every cloud, tested with the real engine, fake providers and simulated hosts.

A sequence of commands runs once per cloud, and each test reads the call log of one command.
"""

import base64
import json
from functools import cached_property

import pytest

from tests.clouds.fixture import create_cloud_fixture, list_clouds
from tests.configs import get_error_paths
from tests.harness import cloud_init
from tests.harness.call_log import is_sequential
from tests.harness.plugins import FakeProvider

# Pulumi sorts the keys of a stack file, so the program has to reorder the pools. It also simulates
# a later release of the package, which renders different user data.
PROGRAM = """
import os
import pulumi
from kubewright.config.parse import parse_config
from kubewright.kubeadm import user_data
from kubewright.stacks.program import declare

cluster = pulumi.Config("kubewright").require_object("cluster")
if "SIMULATE_LATER_RELEASE" in os.environ:
    render = user_data.render_for_machine
    user_data.render_for_machine = lambda seed, name: render(seed, f"{name}, but different")
    cluster["pools"] = dict(reversed(cluster["pools"].items()))
declare(parse_config(cluster))
"""
SSH_KINDS = ("Installation", "ControlPlane", "WorkerPool", "JoinToken", "Readiness")
MIRROR = "https://mirror.example.com"


class LifecycleScenario:
    """Each stage runs once, after those before it, so that any test can be run alone."""

    def __init__(self, cloud, stack, harness):
        self.cloud, self.stack, self.harness = cloud, stack, harness
        # With this delay, a step that lacks a dependency on these kinds starts before they end.
        harness.call_log.delays |= dict.fromkeys(("ControlPlane", *cloud.firewall_kinds), 0.2)

    def _up(self, *arguments):
        self.harness.call_log.take()
        self.stack.up(*arguments)
        return self.harness.call_log.take()

    def _require_stage(self, stage):
        getattr(self, stage)

    @cached_property
    def created(self):
        return self._up()

    @cached_property
    def second_preview(self):
        self._require_stage("created")
        self.stack.env["SIMULATE_LATER_RELEASE"] = "1"
        return self.stack.preview_changes()

    @cached_property
    def refused_destroy(self):
        self._require_stage("second_preview")
        output = self.stack.run_expecting_failure(
            "destroy", "--yes", "--skip-preview", "--parallel=64"
        )
        return output, self.harness.call_log.take()

    @cached_property
    def edited(self):
        """Adds a mirror, removes the middle pool, and changes the CIDR in `access.ssh`."""
        self._require_stage("refused_destroy")
        cluster = self.stack.cluster
        cluster["kubernetes"]["mirrors"] = {"images": {"docker.io": MIRROR}}
        del cluster["pools"]["b"]
        if self.cloud.firewall_kinds:
            cluster["access"]["ssh"] = ["198.51.100.9/32"]
        return self._up()

    @cached_property
    def rolling_replacement(self):
        self._require_stage("edited")
        self.stack.cluster["controlPlane"]["machineType"] = self.cloud.machine_types[1]
        self.stack.cluster["protect"] = False
        return self._up()

    @cached_property
    def forced_replacement(self):
        """`pulumi up --replace` on the machine of pool a."""
        self._require_stage("rolling_replacement")
        (urn,) = (
            resource["urn"]
            for resource in self.stack.get_resources()
            if f":{self.cloud.machine_kind}::prod-a-" in resource["urn"]
        )
        return self._up("--replace", urn)

    @cached_property
    def destroyed(self):
        self._require_stage("forced_replacement")
        self.stack.destroy()
        return self.harness.call_log.take()

    def find_machine_steps(self, call_log, op, name=""):
        return call_log.find(op, self.cloud.machine_kind, name)

    def get_private_key_fragments(self):
        """A distinctive substring of each secret that only the control plane may receive."""
        secrets = self.created.find("create", "ControlPlane")[0].inputs["secrets"]
        return [
            value.splitlines()[1] if value.startswith("-----") else value
            for name, value in secrets.items()
            if not name.endswith(("Certificate", "PublicKey"))
        ]


@pytest.fixture(scope="module", params=list_clouds())
def scenario(request, tmp_path_factory):
    cloud = create_cloud_fixture(request.param)
    directory = tmp_path_factory.mktemp(request.param)
    with cloud.open_stack(directory, program=PROGRAM) as (stack, harness):
        yield LifecycleScenario(cloud, stack, harness)


@pytest.fixture(params=list_clouds())
def cloud(request):
    return create_cloud_fixture(request.param)


def find_steps(call_log, kinds, op=None):
    return [step for kind in kinds for step in call_log.find(op, kind)]


def find_ssh_steps(call_log):
    return [s for s in find_steps(call_log, SSH_KINDS) if s.token.startswith("kubewright:index:")]


def list_remaining_resources(harness):
    providers = [p for p in harness.plugins.values() if isinstance(p, FakeProvider)]
    return [
        resource.name
        for provider in providers
        if provider.package != "kubernetes"
        for resource in provider.list_resources()
    ]


def test_every_machine_is_created_and_joined(scenario):
    created_names = {step.name for step in scenario.find_machine_steps(scenario.created, "create")}
    join_steps = find_steps(scenario.created, ("ControlPlane", "WorkerPool"))
    nodes = [machine for step in join_steps for machine in step.inputs["machines"]]
    assert len(nodes) == len({node["address"] for node in nodes}) == 6
    assert {node["name"] for node in nodes} <= created_names
    assert is_sequential(
        scenario.created.find("create", "WorkerPool"), scenario.created.find(kind="Readiness")
    )


def test_the_firewall_is_created_before_any_ssh_step(scenario):
    if not scenario.cloud.firewall_kinds:
        pytest.skip("this cloud has no firewall")
    firewall = find_steps(scenario.created, scenario.cloud.firewall_kinds)
    assert is_sequential(
        [*filter(scenario.cloud.is_required_for_ssh, firewall)], find_ssh_steps(scenario.created)
    )


def test_user_data_is_valid_for_cloud_init(scenario):
    machine = scenario.find_machine_steps(scenario.created, "create", "-cp-1-")[0]
    assert cloud_init.get_schema_errors(scenario.cloud.get_user_data(machine.inputs)) == ""


def test_user_data_contains_no_cluster_key_and_no_cloud_token(scenario):
    for machine in scenario.find_machine_steps(scenario.created, "create"):
        user_data = scenario.cloud.get_user_data(machine.inputs)
        assert user_data.startswith("#cloud-config")
        for secret in [*scenario.get_private_key_fragments(), *scenario.cloud.secrets.values()]:
            assert secret not in user_data + json.dumps(machine.inputs)


def test_no_secret_appears_in_state_or_output(scenario):
    secrets = [
        *scenario.get_private_key_fragments(),
        *scenario.cloud.secrets.values(),
        "PRIVATE KEY",
        "#cloud-config",
    ]
    visible_text = scenario.stack.transcript + scenario.stack.read_state_text()
    assert "kubewright:index:Pki" in visible_text
    for secret in secrets:
        encoded = base64.b64encode(secret.encode()).decode()[:-4]
        assert secret not in visible_text and encoded not in visible_text


def test_a_second_preview_is_empty_despite_reordered_pools_and_new_user_data(scenario):
    assert scenario.second_preview == []


def test_destroying_a_protected_cluster_deletes_nothing(scenario):
    output, call_log = scenario.refused_destroy
    assert "protect" in output
    assert call_log.steps == []


def test_adding_a_mirror_updates_the_nodes_but_no_machine(scenario):
    assert not scenario.find_machine_steps(scenario.edited, "create") + scenario.find_machine_steps(
        scenario.edited, "update"
    )
    updates = find_steps(scenario.edited, ("ControlPlane", "WorkerPool"), "update")
    assert len(updates) == 3
    assert all(MIRROR in json.dumps(step.inputs["node"]) for step in updates)


def test_removing_a_middle_pool_drains_it_and_leaves_the_others(scenario):
    deleted = scenario.find_machine_steps(scenario.edited, "delete")
    assert deleted == scenario.find_machine_steps(scenario.edited, "delete", "prod-b-")
    assert is_sequential(scenario.edited.find("delete", "WorkerPool"), deleted)
    for pool in ("prod-a", "prod-c"):
        (before,), (after,) = (
            call_log.find(None, "WorkerPool", pool)
            for call_log in (scenario.created, scenario.edited)
        )
        assert after.inputs["machines"] == before.inputs["machines"]


def test_a_new_ssh_source_cidr_is_allowed_before_any_ssh_step(scenario):
    if not scenario.cloud.firewall_kinds:
        pytest.skip("this cloud has no firewall")
    firewall = find_steps(scenario.edited, scenario.cloud.firewall_kinds)
    allow_steps = [
        s for s in firewall if s.op != "delete" and "198.51.100.9" in json.dumps(s.inputs)
    ]
    assert is_sequential(allow_steps, find_ssh_steps(scenario.edited))


def test_a_new_machine_type_adds_machines_then_replaces_members_then_deletes(scenario):
    new, old = (
        scenario.find_machine_steps(scenario.rolling_replacement, op) for op in ("create", "delete")
    )
    assert len(new) == len(old) == 3
    assert is_sequential(new, scenario.rolling_replacement.find("update", "ControlPlane"), old)
    assert not scenario.find_machine_steps(scenario.rolling_replacement, "update")


def test_a_rolling_replacement_changes_no_kubernetes_resource(scenario):
    assert not [
        step.name
        for step in scenario.rolling_replacement.steps
        if step.token.startswith("kubernetes:")
    ]


def test_a_forced_replacement_deletes_the_machine_before_it_creates_the_new_one(scenario):
    deleted, created = (
        scenario.find_machine_steps(scenario.forced_replacement, op) for op in ("delete", "create")
    )
    assert len(deleted) == len(created) == 1
    assert is_sequential(
        deleted, created, scenario.forced_replacement.find(None, "WorkerPool", "prod-a")[-1:]
    )


def test_destroy_starts_with_the_teardown_and_deletes_all_resources(scenario):
    first, *rest = scenario.destroyed.find("delete")
    assert first.kind == "Teardown"
    assert is_sequential([first], rest)
    assert not scenario.destroyed.find("delete", "WorkerPool")
    assert list_remaining_resources(scenario.harness) == []


def build_allow_list_config(cloud):
    cluster = cloud.build_config()
    cluster["access"]["api"] = ["203.0.113.0/24"]
    cloud.configure_api_allow_list(cluster)
    return cluster


@pytest.mark.e2e
def test_an_api_allow_list_is_enforced_or_refused(cloud, tmp_path):
    if cloud.refuses_api_allow_list:
        assert "access.api" in get_error_paths(build_allow_list_config(cloud))
        return
    with cloud.open_stack(tmp_path, build_allow_list_config(cloud)) as (stack, harness):
        stack.up()
        assert set(cloud.get_api_source_cidrs(harness.call_log)) == {"203.0.113.0/24"}


@pytest.mark.e2e
def test_each_command_can_fail_midway_and_be_run_again(cloud, tmp_path):
    with cloud.open_stack(tmp_path, cloud.build_config() | {"protect": False}) as (stack, harness):
        call_log, machine_kind = harness.call_log, cloud.machine_kind
        call_log.inject_failure("create", machine_kind, after=2)
        assert "injected failure" in stack.up_expecting_failure()
        call_log.inject_failure("create", "ControlPlane")
        assert "injected failure" in stack.up_expecting_failure()
        stack.up()
        created_names = [step.name for step in call_log.take().find("create", machine_kind)]
        assert len(created_names) == len(set(created_names))
        assert stack.preview_changes() == []

        stack.cluster["controlPlane"]["machineType"] = cloud.machine_types[1]
        call_log.inject_failure("update", "ControlPlane")
        assert "injected failure" in stack.up_expecting_failure()
        assert not call_log.find("delete", machine_kind)
        stack.up()
        assert (
            len(call_log.find("create", machine_kind))
            == len(call_log.find("delete", machine_kind))
            == 3
        )

        call_log.inject_failure("delete", machine_kind, after=1)
        assert "injected failure" in stack.run_expecting_failure(
            "destroy", "--yes", "--skip-preview"
        )
        stack.destroy()
        assert list_remaining_resources(harness) == []
