"""A command of install.sh that hangs is killed, and the error names it."""

import shutil

import pytest

from tests.install.script import run_script

# PATH holds only fakes and these programs, so no step can change the host.
REAL_PROGRAMS = ("timeout", "grep", "uname")
SETUP = """
PATH=$PWD/bin VERSION=1.36.3 ROLE=control-plane
configure_registry_mirrors() { :; }
has_preinstalled_runtime() { :; }
install_kubernetes() { :; }
uses_cgroup_v1() { false; }
"""


def run_with_hanging_command(directory, commands, pattern, ignores_sigterm=False):
    """Each fake logs its command line, and hangs if that matches the glob `pattern`."""
    fake = f"""#!/bin/sh
echo "${{0##*/}} $*" >>'{directory}/calls'
{"trap '' TERM" if ignores_sigterm else ""}
case "${{0##*/}} $*" in {pattern}) exec {shutil.which("sleep")} 600 ;; esac
echo registry.example/image:1
"""
    for name in ("bin/apt-get", "bin/ctr", "bin/systemctl", "software/kubernetes-1.36.3/kubeadm"):
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(fake)
        path.chmod(0o755)
    for name in REAL_PROGRAMS:
        (directory / "bin" / name).symlink_to(shutil.which(name))
    return run_script(directory, SETUP + commands)


@pytest.mark.parametrize(
    ("pattern", "expected_command"),
    [
        ("apt-get*update", "Retries=3 update"),
        ("apt-get*install*", "install openssl"),
        ("systemctl*", "systemctl start containerd"),
        ("kubeadm*", "config images list"),
        ("ctr*ls*", "images ls"),
        ("ctr*pull*", "images pull"),
    ],
)
def test_the_install_step_fails_if_a_command_hangs(tmp_path, pattern, expected_command):
    result = run_with_hanging_command(tmp_path, "step_install_software", pattern)
    assert result.returncode != 0
    assert any(
        expected_command in line and "timed out after" in line
        for line in result.stderr.splitlines()
    ), result.stderr


def test_the_install_step_succeeds_if_no_command_hangs(tmp_path):
    result = run_with_hanging_command(tmp_path, "step_install_software", "none")
    assert (result.returncode, result.stderr) == (0, "")
    assert "images pull" in (tmp_path / "calls").read_text()


def test_a_pull_that_ignores_sigterm_is_killed_and_retried(tmp_path):
    result = run_with_hanging_command(tmp_path, "pull_image image:1", "ctr*", ignores_sigterm=True)
    assert "timed out after" in result.stderr
    assert "Could not pull image:1" in result.stderr
    assert len((tmp_path / "calls").read_text().splitlines()) == 3
