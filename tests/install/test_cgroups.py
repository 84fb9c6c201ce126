"""Kubernetes 1.35 and later is refused on a cgroup v1 host, unless it is a local machine."""

import pytest

from kubewright.local_runtime.files import write_tree
from kubewright.local_runtime.image import layers
from tests.install.script import build_namespace_prefix, run_script

# `install_packages` is the first function that changes the host.
DEFINITIONS = """
VERSION={version}
stat() {{ echo {filesystem}; }}
install_packages() {{ echo installing; exit; }}
"""


@pytest.mark.parametrize(
    ("version", "filesystem", "is_local_machine", "is_refused"),
    [
        ("1.35.0", "tmpfs", False, True),
        ("1.34.12", "tmpfs", False, False),
        ("1.36.3", "cgroup2fs", False, False),
        ("1.36.3", "tmpfs", True, False),
    ],
)
def test_installation_checks_the_cgroup_version_first(
    tmp_path, version, filesystem, is_local_machine, is_refused
):
    prefix = build_namespace_prefix(tmp_path / "root")
    if is_local_machine:
        write_tree(tmp_path / "root", layers.build_base_layer())
    definitions = DEFINITIONS.format(version=version, filesystem=filesystem)
    result = run_script(tmp_path, "step_install_software", definitions, prefix)
    if is_refused:
        assert (result.returncode, result.stdout) == (1, b"")
        assert f"cgroup v1, on which the kubelet of Kubernetes {version}" in result.stderr
        assert "systemd.unified_cgroup_hierarchy=1" in result.stderr
    else:
        assert (result.returncode, result.stdout) == (0, b"installing\n"), result.stderr
