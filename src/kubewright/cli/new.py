"""`kubewright new`: write a Pulumi project from a template."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import yaml
from cyclopts import Parameter

from kubewright.cli import requirement
from kubewright.cli.schema import MODELINE, SCHEMA_FILE, render_stack_schema
from kubewright.config.errors import KubewrightError
from kubewright.provider.launcher import PLUGIN_VERSION
from kubewright.stacks.project import PROJECT_CONFIG

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"

_PROGRAM = """\
from kubewright import declare, stack_config

cluster = declare(stack_config())

# Your own resources go here. Give Kubernetes ones `provider=cluster.provider`.
"""
# The extra `local` omits this SDK, because Pulumi would download its plugin before the first `up`.
_KUBERNETES_SDK_COMMENT = """\
# That needs an SDK: add `pulumi-kubernetes` to requirements.txt and run `pulumi install`.
"""
_PYTHON_VERSION = "3.15"
_LAUNCHER_FILE = "plugin/pulumi-resource-kubewright"
_LAUNCHER = """\
#!/bin/sh
# Lets `pulumi destroy` and `refresh` find Kubewright where the program has never run.
PATH="$(dirname "$0")/../.venv/bin:$PATH" exec python3 -P -m kubewright.provider "$@"
"""
_CREDENTIAL_COMMANDS = {
    "equinix-metal": "pulumi config set --secret equinix-metal:authToken",
    "gcp": "gcloud auth application-default login",
    "hetzner": "pulumi config set --secret hcloud:token    # of a project of its own",
    "stackit": "pulumi config set --secret stackit:serviceAccountKey < key.json",
    "static": "pulumi config set --secret kubewright:sshPrivateKey < ~/.ssh/id_ed25519",
}
# An etcd snapshot (*.db) holds all of the cluster's objects.
_GITIGNORE = "/.venv\n/.kubewright/\n__pycache__/\n*kubeconfig\n*.db\n"


def _render_stack_file(cloud: str, stack: str) -> str:
    """The cluster's name is `stack`, reduced to the characters that a hostname allows."""
    name_parts = re.findall(r"[a-z0-9]+", stack.lower())
    name = "-".join(name_parts).lstrip("-0123456789")[:24].rstrip("-") or "cluster"
    text = (TEMPLATE_DIRECTORY / f"{cloud}.yaml").read_text()
    return MODELINE + text.replace("name: dev", f'name: "{name}" # cannot change later', 1)


def _build_project_files(directory: Path, cloud: str, stack: str) -> dict[str, bytes]:
    plugin = {"name": "kubewright", "version": PLUGIN_VERSION, "path": "plugin"}
    project = {
        "name": "-".join(re.findall(r"[A-Za-z0-9]+", directory.resolve().name))[:100] or "cluster",
        "runtime": {"name": "python", "options": {"virtualenv": ".venv"}},
        "plugins": {"providers": [plugin]},
        "config": PROJECT_CONFIG,
    }
    requirement_line, vendored_files = requirement.build_requirement(cloud)
    text_files = {
        "Pulumi.yaml": yaml.safe_dump(project, sort_keys=False),
        f"Pulumi.{stack}.yaml": _render_stack_file(cloud, stack),
        "__main__.py": _PROGRAM + (_KUBERNETES_SDK_COMMENT if cloud == "local" else ""),
        "requirements.txt": f"{requirement_line}  # requires Python {_PYTHON_VERSION} or newer\n",
        SCHEMA_FILE: render_stack_schema(),
        _LAUNCHER_FILE: _LAUNCHER,
    }
    return {name: text.encode() for name, text in text_files.items()} | vendored_files


def _validate_options(cloud: str, stack: str) -> None:
    clouds = sorted(template.stem for template in TEMPLATE_DIRECTORY.glob("*.yaml"))
    if cloud not in clouds:
        raise KubewrightError(
            f"--cloud: {cloud!r} is unknown. Fix: use one of {', '.join(clouds)}."
        )
    if not re.fullmatch(r"[-\w.]{1,100}", stack, re.ASCII):
        raise KubewrightError("--stack: must be letters, digits, '-', '_' and '.'. Fix: try prod.")


def _write_project(directory: Path, cloud: str, stack: str) -> None:
    files = _build_project_files(directory, cloud, stack)
    if existing := [name for name in files if (directory / name).exists(follow_symlinks=False)]:
        raise KubewrightError(
            f"{directory} already has {', '.join(existing)}. Fix: name another directory."
        )
    if not (directory / ".python-version").exists(follow_symlinks=False):
        files[".python-version"] = f"{_PYTHON_VERSION}\n".encode()
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    (directory / _LAUNCHER_FILE).chmod(0o755)
    with (directory / ".gitignore").open("a") as gitignore:
        gitignore.write("\n" + _GITIGNORE if gitignore.tell() else _GITIGNORE)
    # Without a .venv, as in a fresh clone, Pulumi creates one from requirements.txt.
    if sys.prefix != sys.base_prefix and not (directory / ".venv").exists():
        (directory / ".venv").symlink_to(sys.prefix)


def _add_stack(directory: Path, cloud: str, stack: str) -> list[str]:
    """Write the stack file and require the extra of `cloud`. Return the commands to run first."""
    stack_file = directory / f"Pulumi.{stack}.yaml"
    if stack_file.exists(follow_symlinks=False):
        raise KubewrightError(f"--stack: {stack_file} already exists. Fix: name another stack.")
    is_extra_new = requirement.add_extra(directory / "requirements.txt", cloud)
    stack_file.write_text(_render_stack_file(cloud, stack))
    return ["pulumi install"] if is_extra_new else []


def create_project(
    directory: Annotated[Path, Parameter(help="The project's directory.")] = Path(),
    /,
    *,
    cloud: Annotated[str, Parameter(help="The `cloud.kind` of the stack.")] = "local",
    stack: Annotated[str, Parameter(help="The stack's name.")] = "dev",
) -> None:
    cloud = cloud.lower()
    _validate_options(cloud, stack)
    is_project = all((directory / name).exists() for name in ("Pulumi.yaml", _LAUNCHER_FILE))
    try:
        if is_project:
            install_steps = _add_stack(directory, cloud, stack)
        else:
            _write_project(directory, cloud, stack)
            install_steps = []
    except OSError as error:
        raise KubewrightError(f"Could not write the project: {error}") from error
    steps = [
        *([] if directory.samefile(".") else [f"cd {shlex.quote(str(directory))}"]),
        *([] if shutil.which("pulumi") else ["kubewright install-tools"]),
        *install_steps,
        f"kubewright plan Pulumi.{stack}.yaml",
        *([] if is_project else ["pulumi login --local    # or your own backend"]),
        f"pulumi stack init {stack}",
        *([_CREDENTIAL_COMMANDS[cloud]] if cloud in _CREDENTIAL_COMMANDS else []),
        "pulumi up --parallel 64",
        "(umask 077; pulumi stack output kubeconfig --show-secrets > kubeconfig)",
        "kubectl --kubeconfig kubeconfig get nodes",
    ]
    summary = "Added the stack" if is_project else "Wrote the project"
    print(f"{summary}. Read and edit Pulumi.{stack}.yaml, then:\n")
    print("\n".join(f"    {step}" for step in steps))
