"""`kubewright kubeconfig`."""

import re
import shlex
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from pydantic import TypeAdapter, ValidationError

from kubewright.cli.parameters import ClusterOption, StackOption, parse_text
from kubewright.config.scalars import Duration, parse_duration
from kubewright.core.errors import OperationError
from kubewright.stacks import kubeconfig as kubeconfigs
from kubewright.stacks import kubeconfig_file
from kubewright.stacks.cluster_state import load_cluster_state


def _parse_ttl(ttl: str) -> timedelta:
    try:
        return timedelta(seconds=parse_duration(TypeAdapter(Duration).validate_python(ttl)))
    except (ValidationError, OverflowError) as error:
        raise OperationError(
            f"--ttl: {ttl!r} is not a duration from 1m to 168h. Fix: write it like 30m or 8h."
        ) from error


def write_kubeconfig(
    *,
    output: Annotated[
        str | None,
        Parameter(
            converter=parse_text,
            allow_leading_hyphen=True,
            help="The file to create or merge into, or - to print. Default: kubectl's file, or"
            " USER@NAME.kubeconfig with --user.",
        ),
    ] = None,
    user: Annotated[
        str | None,
        Parameter(converter=parse_text, help="Issue a short-lived certificate for this user."),
    ] = None,
    group: Annotated[
        tuple[str, ...], Parameter(help="A group of --user. Repeatable.", show_default=False)
    ] = (),
    ttl: Annotated[
        str | None,
        Parameter(converter=parse_text, help="The lifetime for --user, up to 168h. Default: 8h."),
    ] = None,
    oidc: Annotated[
        bool, Parameter(help="Log in through kubernetes.oidc, with no secret in the file.")
    ] = False,
    name: Annotated[
        str | None,
        Parameter(converter=parse_text, help="The cluster's name in the file. Default: its own."),
    ] = None,
    force: Annotated[
        bool, Parameter(help="Replace other entries of the same name, and keep a backup.")
    ] = False,
    stack: StackOption = None,
    cluster: ClusterOption = None,
) -> None:
    if user is None and (group or ttl is not None):
        raise OperationError("--group and --ttl: apply only to --user. Fix: add --user NAME.")
    if user is not None and oidc:
        raise OperationError("--user: cannot be combined with --oidc. Fix: pass one of them.")
    if output is not None and (not output or output.startswith("--")):
        raise OperationError(f"--output: {output!r} is not a file name. Fix: pass a file, or -.")
    lifetime = _parse_ttl(kubeconfigs.DEFAULT_TTL if ttl is None else ttl)
    state = load_cluster_state(stack, cluster)
    name, files = name or state.name, kubeconfig_file.get_default_files()
    if user is not None:
        kubeconfig = kubeconfigs.issue_user_kubeconfig(state, name, user, group, lifetime)
        files = [Path(re.sub(r"[^\w@.-]", "_", kubeconfig.context_name) + ".kubeconfig")]
    elif oidc:
        kubeconfig = kubeconfigs.build_oidc_kubeconfig(state, name)
    else:
        kubeconfig = kubeconfigs.get_admin_kubeconfig(state, name)
    if output == "-":
        print(kubeconfig_file.render_kubeconfig(kubeconfig), end="")
        return
    files = [Path(output).expanduser()] if output else files
    result = kubeconfig_file.merge_kubeconfig(files, kubeconfig, force)
    print(f"Wrote the context {kubeconfig.context_name} to {result.file}.")
    if result.backup_file:
        print(f"The previous file is saved as {result.backup_file}.")
    if kubeconfig.expires:
        print(f"Its certificate expires at {kubeconfig.expires:%Y-%m-%d %H:%M}Z.")
    if oidc:
        print("It requires the kubectl plugin oidc-login (kubelogin).")
    if not result.is_current_context:
        file_flag = [f"--kubeconfig={result.file}"] if output or user else []
        command = ["kubectl", *file_flag, "config", "use-context", kubeconfig.context_name]
        print(f"To select it, run: {shlex.join(command)}")
