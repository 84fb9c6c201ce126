"""`kubewright status`."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from cyclopts import Parameter

from kubewright.cli.json_output import render_json
from kubewright.cli.parameters import ClusterOption, StackOption
from kubewright.cli.table import render_table
from kubewright.core.redaction import redact_secrets
from kubewright.lifecycle.health.report import HealthReport
from kubewright.stacks.cluster_state import load_cluster_state
from kubewright.stacks.health import get_health
from kubewright.stacks.terminal_logger import TerminalLogger


def _format_time(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}Z" if time else "-"


def format_text(report: HealthReport) -> str:
    control_plane_rows = [
        (
            *(node.name, node.version or "-", node.etcd, node.api),
            *map(_format_time, (node.certificates_expire, node.last_backup)),
        )
        for node in report.control_plane
    ]
    node_rows = [
        (
            *(node.name, node.pool or "-", node.version),
            ("Ready" if node.ready else "NotReady") + (", cordoned" if node.cordoned else ""),
        )
        for node in report.nodes
    ]
    tables: list[list[Sequence[str]]] = [
        [
            ("CONTROL PLANE", "VERSION", "ETCD", "API", "CERTIFICATES END", "LAST BACKUP"),
            *control_plane_rows,
        ],
        [("NODE", "POOL", "VERSION", "STATE"), *node_rows],
        [("PENDING REBOOT", "REASON"), *report.pending_reboots.items()],
    ]
    conditions = "\n".join(
        f"{condition.summary}\n  {condition.advice}" for condition in report.conditions
    )
    sections = [render_table(rows) for rows in tables if len(rows) > 1]
    return "\n\n".join([*sections, conditions or "The cluster is healthy."])


def format_json(report: HealthReport) -> str:
    return render_json(report, healthy=report.healthy)


def show_status(
    *,
    as_json: Annotated[bool, Parameter(name="--json", help="Print the status as JSON.")] = False,
    stack: StackOption = None,
    cluster: ClusterOption = None,
) -> int:
    report = asyncio.run(get_health(load_cluster_state(stack, cluster), TerminalLogger()))
    print(redact_secrets(format_json(report) if as_json else format_text(report)))
    return 0 if report.healthy else 1
