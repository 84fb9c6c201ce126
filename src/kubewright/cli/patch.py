"""`kubewright patch`."""

from typing import Annotated

from cyclopts import Parameter

from kubewright.cli.json_output import render_json
from kubewright.cli.parameters import ClusterOption, StackOption, parse_seconds
from kubewright.cli.table import render_table
from kubewright.lifecycle.patching.report import (
    DEFAULT_TIMEOUT_SECONDS,
    MachinePatch,
    PatchError,
    PatchOptions,
    PatchReport,
)
from kubewright.stacks.cluster_state import load_cluster_state
from kubewright.stacks.patching import patch_cluster
from kubewright.stacks.terminal_logger import TerminalLogger


def _build_row(machine: MachinePatch) -> tuple[str, ...]:
    updates = f"{len(machine.updates)} {'installed' if machine.installed else 'pending'}"
    reboot = f"{'done' if machine.rebooted else 'pending'}: {machine.reboot_reason}"
    return (
        *(machine.name, machine.pool),
        updates if machine.updates else "-",
        reboot if machine.reboot_reason else "-",
    )


def format_text(report: PatchReport) -> str:
    header = ("MACHINE", "POOL", "UPDATES", "REBOOT")
    updates = {
        f"{update.name} {update.installed_version} -> {update.version}"
        for machine in report.machines
        for update in machine.updates
    }
    sections = [render_table([header, *map(_build_row, report.machines)])]
    sections.append("\n".join(sorted(updates)) or "No security update is available.")
    if report.skipped_pools:
        sections.append(f"Autoscaled pools are not patched: {', '.join(report.skipped_pools)}.")
    return "\n\n".join(sections)


def run_patch(
    *,
    dry_run: Annotated[
        bool, Parameter(help="List the updates and pending reboots, and install nothing.")
    ] = False,
    pool: Annotated[
        tuple[str, ...],
        Parameter(
            help="Patch only this pool, `cp` (the control plane) or `bastion`. Repeatable.",
            show_default=False,
        ),
    ] = (),
    no_reboot: Annotated[bool, Parameter(help="Install the updates, and reboot nothing.")] = False,
    timeout: Annotated[
        float,
        Parameter(
            converter=parse_seconds,
            help="How long a machine may take to boot, and then to be healthy. Default: 15m.",
            show_default=False,
        ),
    ] = DEFAULT_TIMEOUT_SECONDS,
    as_json: Annotated[bool, Parameter(name="--json", help="Print the report as JSON.")] = False,
    stack: StackOption = None,
    cluster: ClusterOption = None,
) -> None:
    options = PatchOptions(pool, dry_run, not no_reboot, timeout)
    format_report = render_json if as_json else format_text
    try:
        report = patch_cluster(load_cluster_state(stack, cluster), options, TerminalLogger())
    except PatchError as error:
        print(format_report(error.report), flush=True)
        raise
    print(format_report(report))
