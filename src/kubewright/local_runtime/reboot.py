"""Starts a machine again after `reboot`, which like `poweroff` only ends its container."""

import subprocess
import sys
from pathlib import Path

from kubewright.local_runtime.container import Container, RunningContainer
from kubewright.local_runtime.files import write_tree

_MARKER = "var/lib/local-reboot"
# systemd-shutdown runs this last, with the action as its argument.
_SHUTDOWN_HOOK = {
    "/usr/lib/systemd/system-shutdown/local-reboot": f"""\
#!/bin/sh
[ "$1" != reboot ] || : >/{_MARKER}
"""
}
# Arguments: the pid of the machine's init, the marker file, and the command that starts it.
# Unlike `kill -0`, the namespace link also ends for a zombie.
_WATCH_SCRIPT = """\
while [ -e "/proc/$1/ns/mnt" ]; do sleep 1; done
[ -e "$2" ] && shift 2 && exec "$@"
"""
_START_PROGRAM = """\
import sys
from kubewright.local_runtime.machine import Machine
from kubewright.local_runtime.network import Network
Machine(Network(sys.argv[1]), sys.argv[2]).finish_reboot()
"""


def get_marker(container: Container) -> Path:
    """Exists from the end of a shutdown for a reboot until the machine is started or stopped."""
    return container.disk / _MARKER


def prepare_disk(container: Container) -> None:
    get_marker(container).unlink(missing_ok=True)
    write_tree(container.disk, _SHUTDOWN_HOOK)


def watch_for_reboot(container: Container, guest: RunningContainer, uid: str, name: str) -> None:
    """Start a detached process that ends with this boot of the machine `name` of network `uid`."""
    start_command = [sys.executable, "-c", _START_PROGRAM, uid, name]
    arguments = ["sh", str(guest.pid), str(get_marker(container)), *start_command]
    with (container.directory / "reboot.log").open("a") as log:
        subprocess.run(
            ["setsid", "--fork", "sh", "-c", _WATCH_SCRIPT, *arguments],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            check=True,
        )
