"""The commands that need no cluster. `check` must not import Pulumi or a cloud SDK."""

import json
import sys
import textwrap
from datetime import date
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy import pulumi

from kubewright.cli.parameters import StackFileArgument, parse_path
from kubewright.config import versions
from kubewright.config.cluster import ClusterConfig
from kubewright.config.errors import ConfigError, KubewrightError
from kubewright.stacks.stack_file import StackFile
lazy from kubewright.cli.hetzner_cost import render_monthly_cost
lazy from kubewright.cli.report import render_diagram, render_summary
lazy from kubewright.cli.schema import render_stack_schema
lazy from kubewright.core import tools
lazy from kubewright.provider import launcher
lazy from kubewright.stacks.plan import plan_cluster


def _print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _load_config_and_warn(file: Path, message_prefix: str = "") -> ClusterConfig:
    stack_file = StackFile(file)
    config = stack_file.parse_config()
    for warning in (*config.get_warnings(date.today()), *stack_file.get_warnings(config)):
        _print_warning(message_prefix + warning)
    return config


def check_stack_files(
    files: Annotated[list[Path], Parameter(help="Stack files, such as Pulumi.prod.yaml.")], /
) -> int:
    exit_status = 0
    for file in files:
        message_prefix = f"{file}: " if len(files) > 1 else ""
        try:
            _load_config_and_warn(file, message_prefix)
        except ConfigError as error:
            print(textwrap.indent(str(error), message_prefix), file=sys.stderr)
            exit_status = 1
        else:
            print(f"{file} is valid.")
    return exit_status


def show_plan(
    file: StackFileArgument,
    /,
    *,
    as_json: Annotated[
        bool, Parameter(name="--json", help="Print every resource with its inputs.")
    ] = False,
    mermaid: Annotated[bool, Parameter(help="Print a Mermaid diagram.")] = False,
) -> None:
    config = _load_config_and_warn(file)
    try:
        plan = plan_cluster(config)
    except pulumi.RunError as error:
        raise KubewrightError(str(error)) from error
    if as_json:
        print(json.dumps(plan.to_dict(), indent=2))
    elif mermaid:
        print(render_diagram(config))
    else:
        print(render_summary(config, plan), flush=True)
        if config.cloud.kind == "hetzner":
            print(f"\n{render_monthly_cost(config, plan)}")


def show_schema() -> None:
    print(render_stack_schema(), end="")


def install_tools(
    directory: Annotated[
        Path | None,
        Parameter(
            converter=parse_path,
            help="The directory for the links. Default: this virtual environment's bin.",
        ),
    ] = None,
    /,
) -> None:
    if not directory and sys.prefix == sys.base_prefix:
        raise KubewrightError(
            "DIRECTORY is required outside a virtual environment. Fix: pass a directory on PATH."
        )
    bin_directory = directory or Path(sys.executable).parent
    for tool in tools.COMMAND_LINE_TOOLS:
        name = tool.programs[0]
        if unmanaged := tools.find_unmanaged_programs(tool, bin_directory):
            print(f"Skipped {name}: {unmanaged[0]} exists and was not installed by Kubewright.")
            continue
        source_directory, version = tools.install_tool(tool, upgrade=True)
        try:
            tools.link_programs(tool, source_directory, bin_directory)
        except OSError as error:
            raise KubewrightError(f"Could not link {name} into {bin_directory}: {error}") from error
        print(f"Linked {name} {version} into {bin_directory}.")
        if tool is tools.KUBECTL:
            _warn_if_kubectl_is_outdated(version)


def _warn_if_kubectl_is_outdated(version: str) -> None:
    if (minor := versions.get_minor_version(version)) < tools.KUBECTL_MINOR:
        _print_warning(
            f"kubectl {version}, the newest that the conda-forge channel offers, supports"
            f" Kubernetes up to 1.{minor + 1}. Install a newer kubectl for a newer cluster."
        )


def install_plugin() -> None:
    print(f"Installed {launcher.install_plugin()}")
