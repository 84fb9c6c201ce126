"""`kubewright new` and `kubewright schema`."""

import json
import os
import subprocess
import sys
import zipfile
from importlib import metadata

import jsonschema
import pytest
import yaml

from kubewright import load_config, plan_cluster
from kubewright.cli.schema import build_stack_schema
from tests.environment import ROOT

_MODELS = build_stack_schema()["$defs"].values()
CLOUDS = [m["properties"]["kind"]["const"] for m in _MODELS if "kind" in m.get("properties", ())]


@pytest.mark.parametrize("cloud", CLOUDS)
def test_every_cloud_has_a_project_that_plans_and_matches_its_schema(cloud, kubewright, tmp_path):
    kubewright("new", tmp_path, "--cloud", cloud.upper(), "--stack", "prod")
    file = tmp_path / "Pulumi.prod.yaml"
    config = load_config(file)
    assert config.cloud.kind == cloud
    assert plan_cluster(config).of_type("kubewright:index:ControlPlane")
    schema = tmp_path / file.read_text().splitlines()[0].partition("$schema=")[2]
    validator = jsonschema.Draft202012Validator(json.loads(schema.read_text()))
    validator.validate(yaml.safe_load(file.read_text()))
    assert f"[{cloud}]" in (tmp_path / "requirements.txt").read_text()


def test_a_new_project_needs_no_installed_plugin_to_destroy(kubewright, tmp_path):
    directory = tmp_path / "my project (2)"
    kubewright("new", directory)
    (directory / "__main__.py").write_text(
        "from kubewright.components.pki import Pki\nimport pulumi\n"
        "Pki('only', {}, pulumi.ResourceOptions())\n"
    )

    def run_pulumi(home, *arguments):
        env = {"PULUMI_HOME": str(tmp_path / home), "PULUMI_BACKEND_URL": tmp_path.as_uri()}
        command = ["pulumi", "--non-interactive", *arguments]
        return subprocess.check_output(command, cwd=directory, env=os.environ | env, text=True)

    run_pulumi("first", "stack", "init", "dev")
    run_pulumi("first", "up", "--yes", "--skip-preview")
    assert "Pki only deleted" in run_pulumi("second", "destroy", "-s", "dev", "-y", "-f")


def test_new_overwrites_nothing(kubewright, tmp_path):
    (tmp_path / "__main__.py").write_text("existing")
    assert "already has __main__.py" in kubewright("new", tmp_path, status=1)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["existing"]


def test_new_adds_to_a_gitignore(kubewright, tmp_path):
    (tmp_path / ".gitignore").write_text("existing")
    kubewright("new", tmp_path)
    assert (tmp_path / ".gitignore").read_text().startswith("existing\n/.venv\n")


def set_installation_origin(monkeypatch, origin):
    read_text = metadata.PathDistribution.read_text
    direct_url = origin and json.dumps(origin)
    monkeypatch.setattr(
        metadata.PathDistribution,
        "read_text",
        lambda self, name: direct_url if name == "direct_url.json" else read_text(self, name),
    )


def read_requirement(directory):
    return (directory / "requirements.txt").read_text().partition("  #")[0].strip()


GIT_INFO = {"vcs_info": {"vcs": "git", "commit_id": "0123abc"}}


@pytest.mark.parametrize(
    "origin",
    [
        {"url": "file:///home/author/kubewright", "dir_info": {"editable": True}},
        {"url": "file:///home/author/kubewright", **GIT_INFO},
        {"url": "file:///home/author/kubewright-0.1.0-py3-none-any.whl", "archive_info": {}},
        None,
    ],
    ids=["checkout", "local-git", "wheel", "find-links"],
)
def test_new_vendors_a_wheel_for_a_local_origin(origin, kubewright, tmp_path, monkeypatch):
    set_installation_origin(monkeypatch, origin)
    kubewright("new", tmp_path)
    (wheel,) = tmp_path.glob("vendor/*")
    assert read_requirement(tmp_path) == f"./vendor/{wheel.name}[local]"
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".pyc")]


def test_new_pins_the_commit_of_a_remote_repository(kubewright, tmp_path, monkeypatch):
    url = "https://git.example.com/tools.git"
    set_installation_origin(monkeypatch, {"url": url, "subdirectory": "kubewright", **GIT_INFO})
    kubewright("new", tmp_path)
    expected = f"kubewright[local] @ git+{url}@0123abc#subdirectory=kubewright"
    assert read_requirement(tmp_path) == expected
    assert not (tmp_path / "vendor").exists()


def test_a_git_clone_installs_offline_and_omits_snapshots(kubewright, tmp_path):
    project, clone, site = tmp_path / "project", tmp_path / "clone", tmp_path / "site"
    kubewright("new", project)
    (project / "today.db").write_text("an etcd snapshot")
    git = ["git", "-C", project, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add"], ["clone", ".", clone]):
        subprocess.run([*git, *arguments], check=True)
    assert not (clone / "today.db").exists()
    assert (clone / ".python-version").read_text() == "3.15\n"

    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", site, "-r", "requirements.txt"], cwd=clone, check=True)
    (distribution,) = metadata.distributions(path=[str(site)])
    assert distribution.metadata["Requires-Python"] == ">=3.15"
    for name in ("kubeadm/scripts/node.sh", "components/cluster.py", "stacks/plan.py"):
        assert (site / "kubewright" / name).is_file()
    command = [site / "bin/kubewright", "plan", "Pulumi.dev.yaml"]
    env = os.environ | {"PYTHONPATH": str(site)}
    assert "kubewright:index:Pki" in subprocess.check_output(command, cwd=clone, env=env, text=True)


def test_the_local_program_names_the_sdk_that_its_extra_omits(kubewright, tmp_path):
    kubewright("new", tmp_path)
    assert "add `pulumi-kubernetes` to requirements.txt" in (tmp_path / "__main__.py").read_text()


def test_new_adds_a_stack_and_its_extra_to_a_project(kubewright, tmp_path):
    kubewright("new", tmp_path)
    (tmp_path / "__main__.py").write_text("edited")
    arguments = ("new", tmp_path, "--cloud", "hetzner", "--stack")
    assert "pulumi install" in kubewright(*arguments, "staging")
    assert "pulumi install" not in kubewright(*arguments, "prod")
    config = load_config(tmp_path / "Pulumi.prod.yaml")
    assert (config.name, config.cloud.kind) == ("prod", "hetzner")
    assert "[local,hetzner]" in read_requirement(tmp_path)
    assert (tmp_path / "__main__.py").read_text() == "edited"

    assert "Pulumi.dev.yaml already exists" in kubewright(*arguments, "dev", status=1)
    assert load_config(tmp_path / "Pulumi.dev.yaml").cloud.kind == "local"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("kubewright[local] @ file:///src", "kubewright[local,gcp] @ file:///src"),
        ("kubewright @ file:///src", "kubewright[gcp] @ file:///src"),
        ("vendor/kubewright-1-py3-none-any.whl", "vendor/kubewright-1-py3-none-any.whl[gcp]"),
    ],
)
def test_adding_an_extra_keeps_other_requirements(line, expected, kubewright, tmp_path):
    kubewright("new", tmp_path)
    other_lines = "# kubewright\nkubewright-helpers==1\n"
    (tmp_path / "requirements.txt").write_text(other_lines + line)
    kubewright("new", tmp_path, "--cloud", "gcp", "--stack", "prod")
    assert (tmp_path / "requirements.txt").read_text() == other_lines + expected


@pytest.mark.parametrize("option", [("--cloud", "aws"), ("--stack", "../x")])
def test_new_rejects_an_invalid_option(option, kubewright, tmp_path):
    assert kubewright("new", tmp_path, *option, status=1).startswith(option[0])
    assert list(tmp_path.iterdir()) == []


def get_schema_errors(text):
    validator = jsonschema.Draft202012Validator(build_stack_schema())
    return list(validator.iter_errors(yaml.safe_load(text)))


def test_the_schema_is_valid_and_accepts_the_examples(kubewright):
    jsonschema.Draft202012Validator.check_schema(json.loads(kubewright("schema")))
    for example in ROOT.glob("Pulumi.*.yaml"):
        assert get_schema_errors(example.read_text().replace("workload: batch", "tier: 1")) == []


@pytest.mark.parametrize(
    "edit",
    [("taints", "tains"), ("locations", "locatons"), ("cilium", "calico"), ("1.36.3", "1.36")],
)
def test_the_schema_rejects_an_invalid_edit(edit):
    assert get_schema_errors((ROOT / "Pulumi.hetzner.yaml").read_text().replace(*edit))


@pytest.mark.parametrize(
    ("stack", "name"),
    [("prod", "prod"), ("2_EU.West", "eu-west"), ("7", "cluster"), ("null", "null")],
)
def test_the_cluster_is_named_after_the_stack(stack, name, kubewright, tmp_path):
    kubewright("new", tmp_path, "--stack", stack)
    assert load_config(tmp_path / f"Pulumi.{stack}.yaml").name == name
