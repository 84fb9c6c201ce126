"""A user's first steps, in an empty directory, with Kubewright installed as a package."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.environment import ROOT, use_host_network

pytestmark = pytest.mark.e2e

USER_MODULE = """\
import pulumi

from kubewright import Cluster


def greet(cluster: Cluster) -> None:
    pulumi.export("greeting", cluster.endpoint.apply(lambda url: f"hello {url}"))
"""


class Installation:
    """A separate virtual environment and PULUMI_HOME, with no checkout directory on PATH."""

    def __init__(self, directory, requirement):
        self.directory, self.venv = directory, directory / "venv"
        self.env = os.environ | {
            "PATH": os.pathsep.join([str(self.venv / "bin"), "/usr/bin:/bin:/usr/sbin:/sbin"]),
            "PULUMI_HOME": str(directory / "pulumi"),
        }
        self.env.pop("PYTHONPATH", None)
        self.run_command(sys.executable, "-m", "venv", self.venv)
        with use_host_network():
            self.run_command("pip", "install", "--no-compile", *requirement)

    def run_command(self, *command, cwd=None):
        result = subprocess.run(
            command, cwd=cwd or self.directory, env=self.env, capture_output=True, text=True
        )
        assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
        return result.stdout


@pytest.fixture(scope="module")
def installations(tmp_path_factory):
    wheel_directory = tmp_path_factory.mktemp("dist")
    with use_host_network():
        pip_wheel = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps"]
        subprocess.run([*pip_wheel, "-w", wheel_directory, ROOT], check=True)
    (wheel,) = wheel_directory.iterdir()
    sources = {"wheel": [wheel, "mypy"], "git": [f"git+{ROOT.as_uri()}", "mypy"]}
    return {
        name: Installation(tmp_path_factory.mktemp(name), source)
        for name, source in sources.items()
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_automation_example_needs_nothing_but_the_package(installations, source):
    script = shutil.copy(ROOT / "examples/local_cluster.py", installations[source].directory)
    assert "is serving at https://" in installations[source].run_command("python", script)


@pytest.mark.parametrize(("source", "other"), [("wheel", "git"), ("git", "wheel")])
def test_a_new_project_deploys_and_another_installation_destroys_it(
    installations, source, other, tmp_path
):
    installation, other_installation = installations[source], installations[other]
    project, clone = tmp_path / "my project", tmp_path / "clone"
    installation.run_command("kubewright", "new", project)
    file = project / "Pulumi.dev.yaml"
    file.write_text(file.read_text().partition("    pools:")[0])
    (project / "components").mkdir()
    (project / "components/__init__.py").write_text(USER_MODULE)
    program = project / "__main__.py"
    program.write_text(f"from components import greet\n{program.read_text()}greet(cluster)\n")
    installation.run_command("mypy", "--strict", ".", cwd=project)

    for current in (installation, other_installation):
        with use_host_network():
            current.run_command("kubewright", "install-tools")
        current.env["PULUMI_HOME"] = str(tmp_path / current.directory.name)
        current.run_command("pulumi", "login", tmp_path.as_uri())
    installation.run_command("pulumi", "stack", "init", "dev", cwd=project)
    shutil.copytree(project, clone, ignore=shutil.ignore_patterns(".venv"))
    with use_host_network():
        other_installation.run_command("pulumi", "install", cwd=clone)
    try:
        assert "hello https://" in installation.run_command(
            "pulumi", "up", "--yes", "-f", cwd=project
        )
        kubeconfig = installation.run_command(
            "pulumi", "stack", "output", "--show-secrets", "kubeconfig", cwd=project
        )
        (tmp_path / "kubeconfig").write_text(kubeconfig)
        assert " Ready " in installation.run_command(
            "kubectl", "--kubeconfig", tmp_path / "kubeconfig", "get", "no"
        )
    finally:
        destroy_output = other_installation.run_command(
            "pulumi", "destroy", "-s", "dev", "--yes", "-f", cwd=clone
        )
    assert "kubewright:local:Network dev-network deleted" in destroy_output


def test_the_pytest_fixture_example(tmp_path):
    example = shutil.copy(ROOT / "examples/throwaway_fixture.py", tmp_path)
    subprocess.run([sys.executable, "-m", "pytest", example], cwd=tmp_path, check=True)
