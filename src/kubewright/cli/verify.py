"""`kubewright verify`."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter
from pydantic.alias_generators import to_camel

from kubewright.cli.parameters import ClusterOption, StackOption, parse_integer, parse_text
from kubewright.cli.table import render_table
from kubewright.lifecycle.verification.options import (
    DEFAULT_SAMPLE_SIZE,
    CloudCheck,
    VerificationOptions,
)
from kubewright.lifecycle.verification.report import CheckStatus, VerificationReport
from kubewright.stacks.cluster_state import load_cluster_state
from kubewright.stacks.terminal_logger import TerminalLogger
from kubewright.stacks.verification import verify_cluster


def format_text(report: VerificationReport) -> str:
    rows = [(check.name, check.status, check.component or check.message) for check in report.checks]
    failures = [
        f"{check.component} ({check.name}): {check.message.rstrip('. ')}.\n  {check.advice}"
        for check in report.failures
    ]
    counts = Counter(check.status for check in report.checks)
    summary = ", ".join(f"{counts[status]} {status}" for status in CheckStatus)
    return "\n\n".join([render_table([("CHECK", "RESULT", "DETAIL"), *rows]), *failures, summary])


def format_json(report: VerificationReport) -> str:
    values = asdict(report, dict_factory=lambda items: {to_camel(k): v for k, v in items})
    return json.dumps({"passed": report.passed, **values}, indent=2)


def run_verification(
    *,
    cloud_resources: Annotated[
        bool,
        Parameter(help="Also check a load balancer, a volume and a scale-up, which may be billed."),
    ] = False,
    skip: Annotated[
        tuple[CloudCheck, ...],
        Parameter(help="A check of --cloud-resources to omit. Repeatable.", show_default=False),
    ] = (),
    pool: Annotated[
        str | None,
        Parameter(converter=parse_text, help="The pool to scale up. Default: an untainted one."),
    ] = None,
    image: Annotated[
        str | None,
        Parameter(converter=parse_text, help="A BusyBox image that the nodes can pull."),
    ] = None,
    sample_size: Annotated[
        int,
        Parameter(
            converter=parse_integer,
            help="How many nodes to test. More are added to cover each pool and zone.",
        ),
    ] = DEFAULT_SAMPLE_SIZE,
    as_json: Annotated[bool, Parameter(name="--json", help="Print the report as JSON.")] = False,
    stack: StackOption = None,
    cluster: ClusterOption = None,
) -> int:
    options = VerificationOptions(cloud_resources, skip, pool, image, sample_size)
    report = verify_cluster(load_cluster_state(stack, cluster), options, TerminalLogger())
    print(format_json(report) if as_json else format_text(report))
    return 0 if report.passed else 1
