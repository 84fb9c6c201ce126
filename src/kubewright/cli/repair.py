"""`kubewright repair`."""

from datetime import timedelta
from typing import Annotated

from cyclopts import Parameter, validators

from kubewright.cli.json_output import render_json
from kubewright.cli.parameters import ClusterOption, StackOption, parse_seconds
from kubewright.core.redaction import redact_secrets
from kubewright.lifecycle.repair.report import DEFAULT_AFTER, RepairOptions, RepairReport
from kubewright.stacks.repair import repair_project_stack
from kubewright.stacks.terminal_logger import TerminalLogger

_DEFAULT_AFTER_SECONDS = DEFAULT_AFTER.total_seconds()
_NEEDS_ATTENTION_STATUS = 3


def format_text(report: RepairReport) -> str:
    lines = [f"{node.name}: {node.outcome}: {node.reason}." for node in report.nodes]
    if report.refusal:
        lines.append(f"Refusing to replace any machine: {report.refusal}.")
    return "\n".join(lines) or "Every node is Ready."


def run_repair(
    *,
    after: Annotated[
        float,
        Parameter(
            converter=parse_seconds,
            validator=validators.Number(gt=0),
            help="How long a node must have been NotReady. Default: 10m.",
            show_default=False,
        ),
    ] = _DEFAULT_AFTER_SECONDS,
    dry_run: Annotated[bool, Parameter(help="Show what would be replaced.")] = False,
    as_json: Annotated[bool, Parameter(name="--json", help="Print the report as JSON.")] = False,
    stack: StackOption = None,
    cluster: ClusterOption = None,
) -> int:
    options = RepairOptions(timedelta(seconds=after), dry_run)
    report = repair_project_stack(stack, cluster, options, TerminalLogger())
    json_text = render_json(report, needsAttention=report.needs_attention)
    print(redact_secrets(json_text if as_json else format_text(report)))
    return _NEEDS_ATTENTION_STATUS if report.needs_attention else 0
