"""The local cloud's requirements on its host, and running commands there."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from kubewright.core.cache import ProgressCallback, lock_directory
from kubewright.core.errors import OperationError

_DEBIAN_PACKAGES = {
    "ip": ["iproute2"],
    "nft": ["nftables"],
    "mmdebstrap": ["mmdebstrap", "debian-archive-keyring"],
}
_LOG_LINE_COUNT = 20


def get_home_directory() -> Path:
    """The directory that contains images, networks and machines' disks."""
    return Path(os.environ.get("KUBEWRIGHT_LOCAL_HOME") or "/var/lib/kubewright").absolute()


def require_root_on_linux() -> None:
    hint = "To see what a stack declares without creating it, run `kubewright plan FILE`."
    if sys.platform != "linux":
        raise OperationError(f"The local cloud needs Linux, and this is {sys.platform}. {hint}")
    if os.geteuid() != 0:
        raise OperationError(f"The local cloud needs root: run the command with sudo. {hint}")


def require_bridge_filtering() -> None:
    """Machines share the host's kernel, and may not load a module into it."""
    if not Path("/proc/sys/net/bridge").exists():
        raise OperationError(
            "Services on the local cloud need the kernel module br_netfilter. "
            "Load it with `modprobe br_netfilter` and run the command again."
        )


def require_programs(*programs: str, progress: ProgressCallback) -> None:
    """Install those of `programs` that are missing, if apt-get is available."""
    if all(map(shutil.which, programs)):
        return
    with lock_directory(get_home_directory()):
        packages = [
            package
            for program in programs
            if not shutil.which(program)
            for package in _DEBIAN_PACKAGES[program]
        ]
        if not packages:
            return
        if not shutil.which("apt-get"):
            raise OperationError(
                f"The local cloud needs {', '.join(packages)}. "
                "Install them with this system's package manager and run the command again."
            )
        progress(f"Installing {', '.join(packages)} with apt-get")
        apt_get = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes")
        # One unreachable third-party source fails the update, but not the installation.
        subprocess.run([*apt_get, "update"], capture_output=True, check=False)
        run_command(*apt_get, "install", "--no-install-recommends", *packages)


def run_command(*command: str | Path, stdin: str = "") -> str:
    """Return the stdout of `command`. A nonzero exit status raises with the tail of its stderr."""
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, umask=0o022)
    if result.returncode:
        raise create_error_with_log(
            f"`{shlex.join(map(str, command))}` failed", result.stderr or result.stdout
        )
    return result.stdout


def create_error_with_log(summary: str, log: str) -> OperationError:
    return OperationError("\n".join([f"{summary}:", *log.splitlines()[-_LOG_LINE_COUNT:]]))
