"""Prerequisites of the tests on the host: tools, reference data and network isolation."""

import contextlib
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BIN = ROOT / ".kubewright/bin"
_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)
_can_isolate = sys.platform == "linux" and os.geteuid() == 0


def require_or_skip(condition, reason):
    """Skip the test unless `condition` is true. With CI=true, fail it instead."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def get_shared_file(path):
    """The reference data file `path` in the directory `shared` next to the checkout."""
    file = ROOT.parent / "shared" / path
    require_or_skip(file.exists(), f"../shared/{path} is missing")
    return file


def prepare_tools(pulumi_home, needs_machines):
    """Install the tools, and isolate Pulumi from the user's settings and from the network."""
    statements = ["import pathlib, sys", "from kubewright.core import tools"]
    statements += ["tools.link_tools(pathlib.Path(sys.argv[1]))"]
    if needs_machines and _can_isolate:
        statements += ["from kubewright.local_runtime import image", "image.ensure_image(print)"]
    subprocess.run([sys.executable, "-c", "\n".join(statements), BIN], check=True)
    os.environ.update(
        PATH=os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]]),
        PULUMI_HOME=str(pulumi_home),
        PULUMI_CONFIG_PASSPHRASE="only for tests",
        PULUMI_SKIP_UPDATE_CHECK="true",
        PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION="true",
    )


def _enter_namespace(namespace):
    if _libc.setns(namespace, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


_host_namespace = os.open("/proc/self/ns/net", os.O_RDONLY) if _can_isolate else None


def isolate_network():
    """Move this thread and its future children to a network namespace with only loopback."""
    if _can_isolate:
        if _libc.unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "unshare")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@contextlib.contextmanager
def use_host_network():
    """Temporarily give this thread and its child processes access to the package registries."""
    if not _can_isolate:
        yield
        return
    with Path("/proc/thread-self/ns/net").open() as isolated_namespace:
        _enter_namespace(_host_namespace)
        try:
            yield
        finally:
            _enter_namespace(isolated_namespace.fileno())
