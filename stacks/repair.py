"""Replaces failed machines with `pulumi up --replace`, and changes nothing else."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pulumi import automation

from kubewright.config.pools import CONTROL_PLANE
from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.core.signals import run_interruptibly
from kubewright.lifecycle import api
from kubewright.lifecycle.inputs import ControlPlaneInputs, WorkerPoolInputs
from kubewright.lifecycle.repair.decision import RepairPlan, plan_repair
from kubewright.lifecycle.repair.journal import Journal, delete_journal, save_journal
from kubewright.lifecycle.repair.observation import FixedNode, NoQuorumError, observe_cluster
from kubewright.lifecycle.repair.report import (
    NodeRepair,
    RepairOptions,
    RepairOutcome,
    RepairReport,
)
from kubewright.lifecycle.ssh import SshExecutor
from kubewright.provider.launcher import install_plugin
from kubewright.provider.wire import parse_urn
from kubewright.stacks.cluster_state import ClusterState, parse_deployment
from kubewright.stacks.events import EngineEventListener, Event
from kubewright.stacks.locking import lock_cluster
from kubewright.stacks.pending_replacements import remove_from_state
from kubewright.stacks.previewed_changes import PreviewedChanges, describe_changes
from kubewright.stacks.project import ProjectWorkspace

# The logical name of each is its node's name.
MACHINE_TYPES = (
    "equinix-metal:index/device:Device",
    "gcp:compute/instance:Instance",
    "hcloud:index/server:Server",
    "kubewright:local:Machine",
    "stackit:index/server:Server",
)
_GUARD_TYPE = "kubewright:index:ReplacementGuard"
_OWNER_TYPES = ("kubewright:index:ControlPlane", "kubewright:index:WorkerPool")


@dataclass(frozen=True)
class _Assessment:
    state: ClusterState
    fixed_nodes: Mapping[str, FixedNode]
    machine_urns: Mapping[str, str]
    # By pool, the URN of the resource that joins its machines.
    owner_urns: Mapping[str, str]
    journal: Journal
    plan: RepairPlan


def get_machine_id(resource: Mapping[str, Any]) -> str:
    """On GCP the resource ID is a path with the instance's name, which a replacement keeps."""
    return str(resource["outputs"].get("instanceId") or resource["id"])


def _list_fixed_nodes(state: ClusterState, machine_ids: Mapping[str, str]) -> dict[str, FixedNode]:
    groups: list[ControlPlaneInputs | WorkerPoolInputs] = [*state.pools]
    groups += filter(None, [state.last_control_plane])
    # After an interrupted update, only an `Installation` has the new machine's address and ID.
    current_hosts = {name: host for name, (host, _) in state.machines.items()}
    return {
        host.name: FixedNode(
            current_hosts.get(host.name, host), group.node.pool, machine_ids.get(host.name)
        )
        for group in groups
        for host in group.machines
    }


def _list_cluster_resources(deployment: Mapping[str, Any], cluster_name: str) -> list[Any]:
    """The descendants of the cluster. State lists a parent before its children."""
    urns, descendants = set(), []
    for resource in deployment["resources"]:
        if parse_urn(resource["urn"]) == ("kubewright:index:Cluster", cluster_name):
            urns.add(resource["urn"])
        elif resource.get("parent") in urns:
            urns.add(resource["urn"])
            descendants.append(resource)
    return [resource for resource in descendants if not resource.get("delete")]


def _get_pool(owner_urn: str, cluster_name: str) -> str:
    """A `ControlPlane` is named after the cluster, and a `WorkerPool` CLUSTER-POOL."""
    return parse_urn(owner_urn)[1][len(cluster_name) + 1 :] or CONTROL_PLANE


def _build_report(
    plan: RepairPlan, completed: Iterable[NodeRepair] = (), refusal: str | None = None
) -> RepairReport:
    outcome = RepairOutcome.REFUSED if refusal else RepairOutcome.PLANNED
    planned = [NodeRepair(name, outcome, reason) for name, reason in plan.actions.items()]
    entry_by_name = {entry.name: entry for entry in (*plan.skipped, *planned, *completed)}
    return RepairReport([entry_by_name[name] for name in sorted(entry_by_name)], refusal)


@dataclass(frozen=True)
class _Repair:
    stack: automation.Stack
    cluster: str | None
    options: RepairOptions
    logger: ResourceLogger
    listener: EngineEventListener
    program: Callable[[], None] | None
    parallel: int
    is_cancelled: threading.Event = field(default_factory=threading.Event)

    def run(self) -> RepairReport:
        assessment = self._assess()
        plan = assessment.plan
        if plan.refusal or not plan.actions:
            return _build_report(plan, refusal=plan.refusal)
        if self.options.dry_run:
            return self._check_and_execute(assessment)
        # Locked only now, so that a scheduled run on a healthy cluster blocks no `pulumi up`.
        return run_interruptibly(lambda: self._run_with_lock(assessment))

    async def _run_with_lock(self, assessment: _Assessment) -> RepairReport:
        workspace = self.stack.workspace
        async with lock_cluster(assessment.state, "kubewright repair", self.logger) as lock:
            workspace.env_vars = {**workspace.env_vars, **lock.environment}
            try:
                return await asyncio.to_thread(self._check_and_execute, assessment)
            finally:
                self.is_cancelled.set()

    def _check_and_execute(self, assessment: _Assessment) -> RepairReport:
        plan, config = assessment.plan, self._read_config()
        if edits := self._preview().edits - assessment.journal.expected_changes:
            refusal = (
                f"`pulumi up` would also change {describe_changes(edits)}. Revert that edit, or"
                " list the failed machines under `retire` and run `pulumi up`"
            )
            return _build_report(plan, refusal=refusal)
        if self.options.dry_run:
            return _build_report(plan)
        return self._execute_plan(assessment, config)

    def _execute_plan(self, assessment: _Assessment, config: object) -> RepairReport:
        """One update replaces at most one machine of each pool, as `ReplacementGuard` requires."""
        completed: dict[str, NodeRepair] = {}
        remaining_names = set(assessment.plan.replace)
        while True:
            name_by_pool = {
                assessment.fixed_nodes[name].pool: name
                for name in sorted(remaining_names & assessment.plan.replace.keys(), reverse=True)
            }
            names = sorted(name_by_pool.values())
            urns = [assessment.machine_urns[name] for name in names]
            changes = self._preview(urns).all_changes if urns else set()
            # A machine may have come back during the previews.
            assessment = self._assess()
            plan = assessment.plan
            if plan.refusal or not plan.actions:
                return _build_report(plan, completed.values(), plan.refusal)
            remaining_names &= plan.replace.keys()
            if not remaining_names.issuperset(names):
                continue
            remaining_names -= set(names)
            failed_ids = {name: assessment.fixed_nodes[name].machine_id or "" for name in names}
            journal = Journal(
                machine_ids=assessment.journal.machine_ids | failed_ids,
                expected_changes=assessment.journal.expected_changes | changes,
            )
            asyncio.run(self._store_journal(assessment.state, journal))
            completed |= {
                name: NodeRepair(name, outcome, reason)
                for reasons, outcome in (
                    (plan.finish, RepairOutcome.REPLACED),
                    (plan.rejoin, RepairOutcome.REJOINED),
                    ({name: plan.replace[name] for name in names}, RepairOutcome.REPLACED),
                )
                for name, reason in reasons.items()
                if name not in completed
            }
            try:
                self._update_stack(assessment, names, config)
            except automation.CommandError:
                # A pool's update joins the new machine, then fails for its other dead ones.
                assessment = self._assess()
                if not remaining_names or not assessment.plan.finish.keys() >= set(names):
                    raise
            else:
                asyncio.run(self._store_journal(self._load_state()[0], None))
                assessment = self._assess()
                if not remaining_names:
                    return _build_report(assessment.plan, completed.values())

    def _update_stack(self, assessment: _Assessment, names: list[str], config: object) -> None:
        pulumi_options: dict[str, Any] = {
            "parallel": self.parallel,
            "color": "never",
            "suppress_outputs": True,
            "show_secrets": False,
            "on_event": self.listener,
            "message": "kubewright repair",
        }
        # The refresh records the missing Node or etcd member as drift, which the update repairs.
        if pools := {assessment.fixed_nodes[name].pool for name in assessment.plan.rejoin}:
            self.stack.refresh(target=[assessment.owner_urns[p] for p in pools], **pulumi_options)
        if self._read_config() != config:
            raise OperationError(
                "The stack's config changed during the repair, which stopped so as not to apply"
                " it. Fix: run the repair again."
            )
        if self.is_cancelled.is_set():  # a thread outlives the cancellation of its task
            raise OperationError("Interrupted. The next repair resumes from here.")
        for name in names:
            self.logger.info(f"Replacing {name}: {assessment.plan.replace[name]}.")
        urns = [assessment.machine_urns[name] for name in names]
        self._forget_deleted_resources()
        try:
            self.stack.up(program=self.program, replace=urns or None, **pulumi_options)
        except automation.ConcurrentUpdateError:
            raise
        except automation.CommandError:
            self._forget_deleted_resources()  # so that a plain `pulumi up` can finish it too
            raise

    def _forget_deleted_resources(self) -> None:
        """A guard is kept: it must still drain the next machine of its pool."""
        if urns := {
            resource["urn"]
            for resource in self._load_state()[1]
            if resource.get("pendingReplacement") and resource["type"] != _GUARD_TYPE
        }:
            remove_from_state(self.stack, urns)

    def _read_config(self) -> object:
        return {key: item.value for key, item in self.stack.get_all_config().items()}

    def _preview(self, replaced_urns: list[str] | None = None) -> PreviewedChanges:
        changes = PreviewedChanges()

        def record_event(event: automation.EngineEvent) -> None:
            changes(event)
            self.listener.record_failures(event)

        self.stack.preview(
            program=self.program,
            replace=replaced_urns,
            parallel=self.parallel,
            color="never",
            on_event=record_event,
        )
        return changes

    def _load_state(self) -> tuple[ClusterState, list[Any]]:
        deployment = self.stack.export_stack().deployment or {}
        state = parse_deployment(deployment, self.cluster)
        return state, _list_cluster_resources(deployment, state.name)

    def _assess(self) -> _Assessment:
        state, resources = self._load_state()
        machines = {
            parse_urn(r["urn"])[1]: r
            for r in resources
            if r["type"] in MACHINE_TYPES and not r.get("pendingReplacement")
        }
        machine_ids = {name: get_machine_id(resource) for name, resource in machines.items()}
        fixed_nodes = _list_fixed_nodes(state, machine_ids)
        owner_urns = {
            _get_pool(r["urn"], state.name): r["urn"]
            for r in resources
            if r["type"] in _OWNER_TYPES
        }
        try:
            observation = asyncio.run(observe_cluster(state.api_access, fixed_nodes, self.logger))
            journal, plan = observation.journal, plan_repair(observation, self.options.after)
        except NoQuorumError as error:
            journal, plan = Journal(), RepairPlan(refusal=str(error))
        machine_urns = {name: resource["urn"] for name, resource in machines.items()}
        return _Assessment(state, fixed_nodes, machine_urns, owner_urns, journal, plan)

    async def _store_journal(self, state: ClusterState, journal: Journal | None) -> None:
        access = state.api_access
        async with api.open_client(SshExecutor(access, self.logger), access.api) as client:
            await (save_journal(client, journal) if journal else delete_journal(client))


def repair_cluster(
    stack: automation.Stack,
    cluster: str | None,
    options: RepairOptions,
    logger: ResourceLogger,
    listener: EngineEventListener,
    program: Callable[[], None] | None = None,
    parallel: int = 64,
) -> RepairReport:
    """Raises `automation.CommandError` if Pulumi fails. `program` is an inline stack's."""
    return _Repair(stack, cluster, options, logger, listener, program, parallel).run()


def repair_project_stack(
    stack_name: str | None, cluster: str | None, options: RepairOptions, logger: ResourceLogger
) -> RepairReport:
    """Repair a stack of the Pulumi project in the current directory, by default the selected."""

    def log_event(event: Event) -> None:
        if event.kind not in ("finished", "error"):
            logger.progress(str(event))

    install_plugin()
    stack_name = stack_name or os.environ.get("PULUMI_STACK")
    listener = EngineEventListener(stack_name or "stack", (), log_event)
    try:
        workspace = ProjectWorkspace(work_dir=str(Path.cwd()))
        if not stack_name:
            if (selected := workspace.stack()) is None:
                raise OperationError("No stack is selected. Fix: name one with --stack.")
            stack_name = selected.name
            listener = EngineEventListener(stack_name, (), log_event)
        stack = automation.Stack.select(stack_name, workspace)
        return repair_cluster(stack, cluster, options, logger, listener)
    except automation.CommandError as error:
        # The cause contains Pulumi's output with unredacted secrets.
        raise listener.build_error("repair", error) from None
