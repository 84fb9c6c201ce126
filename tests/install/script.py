"""Runs functions of the node scripts in a temporary directory, with no machine."""

import os
import signal
import subprocess

from kubewright.kubeadm import bundles
from tests.environment import require_or_skip

# Shortens the scripts' own delays and timeouts, but adds none. Of a repeated option, curl takes the
# last.
_PRELUDE = """
RUN_DIR=$PWD/run STATE_DIR=$PWD/state SOFTWARE_DIR=$PWD/software BACKUP_DIR=$PWD/backups
sleep() { SECONDS=$((SECONDS + 60)); }
curl() {
  [[ $* != *--speed-time* ]] || set -- "$@" --speed-time 2
  command curl "$@" --noproxy '*' --retry-delay 1
}
timeout() { command timeout "$1" 1 2 "${@:4}"; }
"""
_BIND_MOUNTS = """
for path in /etc /run /var/lib; do mkdir -p "$0$path"; mount --bind "$0$path" $path; done
exec "$@"
"""


def build_test_bundle(commands, definitions=""):
    """The node scripts, and a step `test` that runs `commands`. `definitions` override theirs."""
    test_script = f"{_PRELUDE}\n{definitions}\nstep_test() {{\n{commands}\n}}\n"
    return bundles.build_script_bundle() | {"test.sh": test_script}


def build_namespace_prefix(root_directory):
    """A command prefix that mounts /etc, /run and /var/lib from `root_directory`.

    The mounts are in a new mount namespace, so the host's directories are not affected.
    """
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    prefix = [*unshare, "sh", "-ec", _BIND_MOUNTS, root_directory]
    result = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    require_or_skip(result.returncode == 0, f"cannot create a mount namespace: {result.stderr}")
    return prefix


def run_process_group(command, stdin=b""):
    """Run `command`. If it hangs, kill its process group and raise `TimeoutExpired`."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def run_script(directory, commands, definitions="", command_prefix=()):
    """Run the shell `commands` as a step of node.sh, with `directory` as the bundle."""
    for name, content in build_test_bundle(commands, definitions).items():
        (directory / name).write_text(content)
    result = run_process_group([*command_prefix, "bash", directory / "node.sh", "test"])
    result.stderr = result.stderr.decode()
    return result
