"""Every snippet of the manual is run, or validated as far as possible without a cloud."""

import ast
import contextlib
import re
import runpy
import shlex
import shutil
import subprocess
import textwrap
from unittest import mock

import pulumi
import pytest

import kubewright
from kubewright import ConfigError, derive_config, load_config, plan_program
from kubewright.cli import app
from kubewright.cli.new import TEMPLATE_DIRECTORY
from kubewright.stacks.pulumi_yaml import Document
from tests.environment import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("Pulumi.*.yaml"))
_CODE_BLOCK = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^\1```$")
_UNCHECKED_LANGUAGES = ("text", "mermaid")


def collect_snippets(*languages):
    return [
        pytest.param(textwrap.dedent(match[3]), id=f"{page.stem}-{index}")
        for page in PAGES
        for index, match in enumerate(_CODE_BLOCK.finditer(page.read_text()), 1)
        if match[2] in languages
    ]


@pytest.fixture
def example_project(tmp_path, monkeypatch):
    for example in EXAMPLES:
        shutil.copy(example, tmp_path)
    # The files that `kubewright new --cloud hetzner --stack prod` writes.
    shutil.copy(TEMPLATE_DIRECTORY / "hetzner.yaml", tmp_path / "Pulumi.prod.yaml")
    (tmp_path / "Pulumi.yaml").write_text("name: my-cluster")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_names_the_language_of_each_snippet_and_links_to_files_that_exist(page):
    text = page.read_text()
    assert {match[2] for match in _CODE_BLOCK.finditer(text)} <= {
        "yaml",
        "sh",
        "python",
        *_UNCHECKED_LANGUAGES,
    }
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("snippet", collect_snippets("yaml"))
def test_yaml_is_a_valid_stack_file_or_part_of_one(snippet, tmp_path):
    data = Document(snippet.encode()).data
    if "apiVersion" in data:
        assert data["kind"] and data["metadata"]["name"]
        return
    if "config" in data:
        (tmp_path / "snippet").write_text(snippet)
        load_config(tmp_path / "snippet")
        return
    errors = []
    for file in (*EXAMPLES, *TEMPLATE_DIRECTORY.iterdir()):
        try:
            derive_config(load_config(file), data.get("kubewright:cluster", data))
            return
        except ConfigError as error:
            errors.append(f"on {file.name}: {error}")
    pytest.fail("\n".join(errors))


def iter_commands(snippet):
    for line in snippet.replace("\\\n", " ").splitlines():
        if re.match(r"\s*(\S*bin/)?(kubewright|make|pulumi) ", line):
            program, *arguments = shlex.split(re.split(r" [<>|&;]", line)[0], comments=True)
            yield program.rpartition("/")[2], arguments


@pytest.mark.parametrize("snippet", collect_snippets("sh"))
def test_shell_commands_exist_and_the_offline_ones_succeed(snippet, example_project):
    subprocess.run(["bash", "-n"], input=snippet, text=True, check=True)
    for program, arguments in iter_commands(snippet):
        if program == "make":
            subprocess.run(["make", "-n", "-C", ROOT, *arguments], check=True, capture_output=True)
        elif program == "pulumi":
            subprocess.run(["pulumi", *arguments, "--help"], check=True, capture_output=True)
        else:
            app.build_app().parse_args(arguments)
            is_offline_rehearsal = arguments[0] == "rehearse" and "--dry-run" in arguments
            if arguments[0] in ("new", "check", "plan", "schema") or is_offline_rehearsal:
                assert app.main(arguments) == 0


@pytest.mark.parametrize("snippet", collect_snippets("python"))
def test_python_runs_with_no_engine_and_no_machines(snippet, example_project, monkeypatch):
    monkeypatch.setenv("HCLOUD_TOKEN", "a token")
    monkeypatch.setattr(
        pulumi.Config, "require_secret", lambda *_: pulumi.Output.secret("secret-value")
    )
    mock_targets = ["kubewright.local_runtime.machine.Machine"]
    mock_targets += ["kubewright.local_runtime.network.Network"]
    methods = ("preview", "up", "backup", "patch")
    mock_targets += [f"kubewright.stacks.automation.ClusterStack.{name}" for name in methods]
    with contextlib.ExitStack() as patches:
        for name in mock_targets:
            if name.rpartition(".")[2] in snippet:
                patches.enter_context(mock.patch(name, autospec=True))
        plan_program(lambda: exec(snippet, {}))


def test_generated_files_match_the_models():
    generated = runpy.run_path(ROOT / "scripts/generate.py")["render_generated_files"]()
    stale = [file.name for file, text in generated.items() if file.read_text() != text]
    assert not stale, "run: .venv/bin/python scripts/generate.py"


def test_every_lazy_import_of_the_package_is_exported_and_resolves():
    module = ast.parse((ROOT / "src/kubewright/__init__.py").read_text())
    imports = [node for node in module.body if isinstance(node, ast.ImportFrom)]
    imported_names = [alias.name for node in imports for alias in node.names]
    assert sorted(imported_names) == sorted(kubewright.__all__)
    assert [getattr(kubewright, name).__name__ for name in imported_names] == imported_names
