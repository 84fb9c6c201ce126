"""The `kubewright` command. Only the invoked command's module is imported, for a fast start."""

import gc
import io
import sys
from collections.abc import Sequence
lazy from importlib import metadata

lazy from cyclopts import App, CycloptsError, Parameter

lazy from kubewright.config.errors import KubewrightError

# Command name: (`module:function` in this package, summary). A function may return an exit status.
COMMANDS = {
    "new": ("new:create_project", "Write a Pulumi project, or add a stack to one."),
    "check": ("commands:check_stack_files", "Validate stack files offline."),
    "plan": ("commands:show_plan", "Show the resources that a stack file declares, offline."),
    "rehearse": (
        "rehearse:rehearse_stack_file",
        "Deploy any cloud's stack file on local machines.",
    ),
    "status": (
        "status:show_status",
        "Show etcd members, versions, health, certificate expiry, backups and pending reboots."
        " Exits 1 if the cluster is unhealthy.",
    ),
    "verify": (
        "verify:run_verification",
        "Test the pod network, Services, DNS, logs and exec with temporary pods."
        " Exits 1 if a check fails.",
    ),
    "kubeconfig": (
        "kubeconfig:write_kubeconfig",
        "Write or merge the admin's kubeconfig, a short-lived one, or one for OIDC.",
    ),
    "ssh": ("ssh:run_ssh", "Open a shell on a node, or run a command there."),
    "backup": ("backups:run_backup", "Take an etcd snapshot now."),
    "restore": ("backups:run_restore", "Replace the cluster's etcd data with a snapshot."),
    "patch": (
        "patch:run_patch",
        "Install OS security updates, and drain and reboot the nodes that need it.",
    ),
    "repair": (
        "repair:run_repair",
        "Replace machines that are NotReady and unreachable. Exits 3 if it refuses to.",
    ),
    "schema": ("commands:show_schema", "Print the JSON Schema of a stack file."),
    "install-tools": (
        "commands:install_tools",
        "Install pulumi, kubectl, kubeadm and helm from conda-forge.",
    ),
    "install-plugin": (
        "commands:install_plugin",
        "Register this environment's plugin with Pulumi, for `destroy` or `refresh` on a new host.",
    ),
}
_USAGE_ERROR_STATUS = 2


def build_app() -> App:
    app = App(
        name="kubewright",
        help="One typed config becomes a Kubernetes cluster, with Pulumi.",
        help_format="plaintext",
        version=lambda: f"kubewright {metadata.version('kubewright')}",
        # No `--no-FLAG` forms and no JSON arguments. The last value of a repeated option applies.
        default_parameter=Parameter(
            negative=(), json_list=False, json_dict=False, allow_repeating=True
        ),
        print_error=False,
        exit_on_error=False,
    )
    for index, (name, (function, summary)) in enumerate(COMMANDS.items()):
        import_path = f"kubewright.cli.{function}"
        app.command(import_path, name=name, help=summary, sort_key=index, version_flags=())
    return app


def _report_usage_error(message: str) -> int:
    print(f"kubewright: {message}\nSee `kubewright --help`.", file=sys.stderr)
    return _USAGE_ERROR_STATUS


def main(argv: Sequence[str] | None = None) -> int:
    tokens = list(sys.argv[1:] if argv is None else argv)
    if not tokens:
        return _report_usage_error(f"A command is required: {', '.join(COMMANDS)}.")
    # This imports cyclopts and the command. Garbage collection slows imports and frees nothing.
    gc.disable()
    try:
        command, arguments, _ = build_app().parse_args(tokens)
    except CycloptsError as error:
        return _report_usage_error(str(error))
    finally:
        gc.freeze()
        gc.enable()
    try:
        return command(*arguments.args, **arguments.kwargs) or 0
    except KubewrightError as error:
        print(error, file=sys.stderr)
        return 1
    except BrokenPipeError:  # as with `| head`. Flushing stdout at exit would raise it again.
        sys.stdout = io.StringIO()
        return 1
    except KeyboardInterrupt:
        return 130
