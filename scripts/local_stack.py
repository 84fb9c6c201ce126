"""`make up` and `make down`: the checkout's `local` stack, with no manual setup."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from kubewright.config.errors import KubewrightError
from kubewright.core import tools
from kubewright.provider.launcher import install_plugin
lazy from kubewright.local_runtime import host, image
lazy from kubewright.stacks.stack_file import load_config

ROOT = Path(__file__).resolve().parent.parent
# Pulumi writes a salt into the stack file, so it runs on a copy of the project, which git ignores.
WORK_DIRECTORY = ROOT / ".kubewright"
STACK_FILE = "Pulumi.local.yaml"
KUBECONFIG = WORK_DIRECTORY / "local.kubeconfig"
ENVIRONMENT = {
    "PULUMI_BACKEND_URL": f"file://{WORK_DIRECTORY}/state",
    "PULUMI_CONFIG_PASSPHRASE_FILE": str(WORK_DIRECTORY / "passphrase"),
    "PULUMI_HOME": str(WORK_DIRECTORY / "pulumi"),
    "PULUMI_STACK": "local",
    "PULUMI_SKIP_UPDATE_CHECK": "true",
    "KUBECONFIG": str(KUBECONFIG),
}
USAGE = """
The cluster is up. To use it:

    source .kubewright/env
    kubectl get nodes
    kubewright status

Edit Pulumi.local.yaml and run `make up` to change it. `make down` removes it."""


def run_command(*command: str | Path, capture: bool = False) -> str:
    result = subprocess.run(
        command, cwd=WORK_DIRECTORY, text=True, stdout=subprocess.PIPE if capture else None
    )
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout


def write_private_file(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)


def prepare_workspace() -> None:
    (WORK_DIRECTORY / "state").mkdir(parents=True, exist_ok=True)
    tools.link_tools(WORK_DIRECTORY / "bin")
    if not (WORK_DIRECTORY / "passphrase").exists():
        write_private_file(WORK_DIRECTORY / "passphrase", secrets.token_urlsafe(32))
    path = f"{WORK_DIRECTORY / 'bin'}:{Path(sys.executable).parent}"
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in ENVIRONMENT.items()]
    exports += ["unset PULUMI_CONFIG_PASSPHRASE\n", f'export PATH={shlex.quote(path)}:"$PATH"\n']
    (WORK_DIRECTORY / "env").write_text("".join(exports))
    os.environ.pop("PULUMI_CONFIG_PASSPHRASE", None)
    os.environ.update(ENVIRONMENT, PATH=f"{path}:{os.environ['PATH']}")
    install_plugin()

    project = yaml.safe_load((ROOT / "Pulumi.yaml").read_bytes())
    project["runtime"]["options"]["virtualenv"] = sys.prefix
    (WORK_DIRECTORY / "Pulumi.yaml").write_text(yaml.safe_dump(project))
    shutil.copy(ROOT / "__main__.py", WORK_DIRECTORY)


def has_stack() -> bool:
    return any((WORK_DIRECTORY / "state").glob(".pulumi/stacks/*/local.json"))


def create_cluster() -> None:
    try:
        config = load_config(ROOT / STACK_FILE)
        host.require_root_on_linux()
        prepare_workspace()
        image.ensure_image()
    except KubewrightError as error:
        sys.exit(str(error))
    if config.cni in ("bridge", "none"):
        # Pulumi would fetch the plugin of every installed SDK, and this stack uses none of them.
        os.environ["PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"] = "true"
    if not has_stack():
        run_command("pulumi", "stack", "init", "local", capture=True)
    stack = yaml.safe_load((WORK_DIRECTORY / STACK_FILE).read_bytes())
    stack |= yaml.safe_load((ROOT / STACK_FILE).read_bytes())
    stack["config"]["kubewright:cluster"] = config.model_dump(mode="json", exclude_unset=True)
    (WORK_DIRECTORY / STACK_FILE).write_text(json.dumps(stack))
    run_command("pulumi", "up", "--stack=local", "--yes", "--skip-preview", "--parallel=64")
    output_command = ("pulumi", "stack", "output", "--stack=local", "--show-secrets", "kubeconfig")
    write_private_file(KUBECONFIG, run_command(*output_command, capture=True))
    print(USAGE)


def destroy_cluster() -> None:
    if not has_stack():
        print("There is no local cluster.")
        return
    prepare_workspace()
    run_command(
        "pulumi", "destroy", "--stack=local", "--yes", "--skip-preview", "--parallel=64", "--remove"
    )
    KUBECONFIG.unlink(missing_ok=True)


if __name__ == "__main__":
    {"up": create_cluster, "down": destroy_cluster}[sys.argv[1]]()
