"""`ClusterStack` on a stack of a Pulumi project, with the real engine and simulated hosts."""

from dataclasses import replace
from functools import partial

import pytest

from kubewright import (
    Change,
    ClusterStack,
    KubewrightError,
    StackError,
    StackNotFoundError,
    derive_config,
    load_config,
)
from kubewright.stacks import stack_file
from tests.config.samples import build_static_config
from tests.harness.engine import EngineHarness
from tests.harness.simulated import SimulatedHosts
from tests.harness.stack import PROGRAM, Stack

CREDENTIALS = {"kubewright:sshPrivateKey": "a-marker-for-the-ssh-key"}
USER_RESOURCE = "import pulumi\npulumi.ComponentResource('user:index:Service', 'service')\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(stack_file, "_loaded_files", {})
    cluster = build_static_config({"kubernetes.cni": "none", "protect": False})
    with EngineHarness(SimulatedHosts()) as harness:
        project = Stack(tmp_path / "project", cluster, PROGRAM + USER_RESOURCE, harness.env)
        project.save()
        yield project


def test_from_stack_file_operates_on_the_existing_stack(project):
    project.set_secret(*next(iter(CREDENTIALS.items())))
    project.up()
    project.pulumi("stack", "init", "selected")
    stack = ClusterStack.from_stack_file(project.file, env=project.env)

    assert stack.preview() == []
    assert stack.up().endpoint == "https://api.example.com:6443"
    assert Change("delete", "user:index:Service", "service") in stack.destroy()
    assert project.file.exists()
    assert project.pulumi("stack", "--show-name").stdout.strip() == "selected"


def test_from_stack_file_creates_no_stack_in_another_backend(project, tmp_path):
    stack = ClusterStack.from_stack_file(project.file, backend=tmp_path.as_uri())
    with pytest.raises(StackNotFoundError):
        stack.up()
    assert not list(tmp_path.glob(".pulumi/stacks/*/*"))


def test_an_inline_stack_cannot_duplicate_the_cluster_of_a_project(project, tmp_path):
    config = derive_config(load_config(project.file), {"protect": True})
    stack = ClusterStack(config, backend=tmp_path.as_uri(), credentials=CREDENTIALS)
    stack = replace(stack, env={"PULUMI_DEBUG_PROVIDERS": project.env["PULUMI_DEBUG_PROVIDERS"]})
    for operation in (stack.preview, stack.up):
        with pytest.raises(StackError, match=r"stack test of project test.*from_stack_file"):
            operation()
    assert not list(tmp_path.glob(".pulumi/stacks/*/*"))
    assert replace(stack, config=derive_config(config, {"name": "second"})).preview()


def test_a_stack_without_secrets_settings_is_found_in_the_backend(project):
    """Pulumi Cloud writes no salt to the stack file."""
    (project.directory / "__main__.py").write_text(USER_RESOURCE)
    project.up()
    project.file.write_text("{}")
    project.save()
    stack = ClusterStack(load_config(project.file), credentials=CREDENTIALS, env=project.env)
    with pytest.raises(StackError, match="would create a second one"):
        stack.preview()


def test_an_inline_stack_that_predates_the_project_stack_keeps_working(project):
    initialized_text = project.file.read_text()
    project.file.write_text("{}")
    project.save()
    stack = ClusterStack(load_config(project.file), credentials=CREDENTIALS, env=project.env)
    stack.up()
    project.file.write_text(initialized_text)
    assert stack.preview() == []


def test_arguments_that_the_project_would_ignore_are_rejected(project):
    stack = ClusterStack.from_stack_file(project.file)
    override = partial(replace, stack, credentials=CREDENTIALS)
    with pytest.raises(KubewrightError, match="config, credentials: cannot be overridden"):
        override(config=derive_config(stack.config, {"protect": True}))


def test_from_stack_file_requires_a_project_file(project):
    (project.directory / "Pulumi.yaml").unlink()
    with pytest.raises(KubewrightError, match=r"Pulumi\.yaml: cannot be read"):
        ClusterStack.from_stack_file(project.file)
