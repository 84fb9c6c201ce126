"""Finds a cluster's resources by inspecting the host, not the local cloud's records."""

import contextlib
import os
import signal
import socket
from pathlib import Path

from kubewright.local_runtime.host import get_home_directory
from kubewright.local_runtime.network import Network
from tests.harness.waiting import wait_until


def _iter_processes(uid):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            is_alive = (process / "stat").read_text().rpartition(") ")[2][0] not in "ZX"
            if is_alive and f"kubewright-{uid}" in (process / "cgroup").read_text():
                yield process


def _list_cgroups(uid):
    """Children before their parents."""
    walk = os.walk("/sys/fs/cgroup", topdown=False)
    return [Path(directory) for directory, _, _ in walk if f"/kubewright-{uid}" in directory]


def list_host_resources(uid):
    """Each process, namespace, mount, cgroup, interface and file of the cluster `uid`.

    A namespace lasts only while a process is in it or a mount pins it.
    """
    resources = set()
    for process in _iter_processes(uid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            resources.add(f"process {process.name} {(process / 'comm').read_text().strip()}")
            resources.update(
                f"namespace {(process / 'ns' / ns).readlink()}" for ns in ("net", "mnt")
            )
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    resources.update(f"mount {mount}" for mount in mounts if uid in mount)
    resources.update(f"cgroup {cgroup}" for cgroup in _list_cgroups(uid))
    interface = Network(uid).host_interface
    resources.update(f"interface {name}" for _, name in socket.if_nameindex() if name == interface)
    resources.update(f"file {path}" for path in get_home_directory().glob(f"*/*{uid}*"))
    return sorted(resources)


def reboot_host(uid):
    """Simulate a host reboot for the cluster `uid`: remove its kernel state and keep its files."""

    def remove_kernel_state():
        for process in _iter_processes(uid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(process.name), signal.SIGKILL)
        for cgroup in _list_cgroups(uid):
            with contextlib.suppress(OSError):
                cgroup.rmdir()
        return all(item.startswith("file") for item in list_host_resources(uid))

    wait_until(remove_kernel_state, 60)
