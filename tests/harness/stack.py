"""A Pulumi project in a temporary directory, driven through the real CLI."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from kubewright.provider.wire import parse_urn

PROGRAM = "from kubewright.stacks.program import main\n\nmain()\n"


class Stack:
    """`cluster` is the value of kubewright:cluster. Edit it in place: each command saves it."""

    def __init__(self, directory, cluster, program=PROGRAM, env=None):
        self.directory, self.cluster = Path(directory), cluster
        self.file = self.directory / "Pulumi.test.yaml"
        self.transcript = ""  # the output of all commands so far
        (self.directory / "state").mkdir(parents=True)
        self.env = (
            os.environ | {"PULUMI_BACKEND_URL": f"file://{self.directory}/state"} | (env or {})
        )
        runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
        (self.directory / "Pulumi.yaml").write_text(
            yaml.safe_dump({"name": "test", "runtime": runtime})
        )
        (self.directory / "__main__.py").write_text(program)
        self._run("stack", "init", "test")

    def save(self):
        stack_settings = yaml.safe_load(self.file.read_text())
        stack_settings.setdefault("config", {})["kubewright:cluster"] = self.cluster
        self.file.write_text(yaml.safe_dump(stack_settings))

    def _run(self, *arguments, check=True, stdin=""):
        result = subprocess.run(
            ["pulumi", "--non-interactive", *arguments],
            cwd=self.directory,
            env=self.env,
            input=stdin,
            text=True,
            capture_output=True,
        )
        if "--show-secrets" not in arguments:
            self.transcript += result.stdout + result.stderr
        assert not (check and result.returncode), (result.stdout + result.stderr)[-6000:]
        return result

    def pulumi(self, *arguments, check=True):
        self.save()
        return self._run(*arguments, check=check)

    def set_secret(self, key, value):
        self._run("config", "set", "--secret", key, stdin=value)

    def up(self, *arguments):
        return self.pulumi("up", "--yes", "--skip-preview", "--parallel=64", *arguments).stdout

    def start_process(self, *command, **options):
        """Start `command` in the project, with its stdout and stderr on one text pipe."""
        return subprocess.Popen(
            command,
            cwd=self.directory,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def start_up(self, **options):
        self.save()
        arguments = ("--yes", "--skip-preview", "--non-interactive", "--parallel=64")
        return self.start_process("pulumi", "up", *arguments, **options)

    def run_expecting_failure(self, *arguments):
        """Run a command that must fail, and return its stdout and stderr."""
        result = self.pulumi(*arguments, check=False)
        assert result.returncode, result.stdout
        return result.stdout + result.stderr

    def up_expecting_failure(self, *arguments):
        return self.run_expecting_failure(
            "up", "--yes", "--skip-preview", "--parallel=64", *arguments
        )

    def preview_changes(self, *arguments):
        """The changes in a preview, as sorted tuples (operation, type token, logical name)."""
        preview = json.loads(self.pulumi("preview", "--json", *arguments).stdout)
        self.preview_messages = [item["message"] for item in preview.get("diagnostics", [])]
        return sorted(
            (step["op"], *parse_urn(step["urn"]))
            for step in preview.get("steps", [])
            if step["op"] not in ("same", "read", "refresh")
        )

    def destroy(self):
        return self.pulumi("destroy", "--yes", "--skip-preview", "--parallel=64").stdout

    def read_state_text(self):
        """The contents of the backend's JSON files, including the history."""
        return "".join(file.read_text() for file in (self.directory / "state").rglob("*.json"))

    def get_outputs(self):
        return json.loads(self._run("stack", "output", "--json", "--show-secrets").stdout)

    def get_resources(self, *arguments):
        state = json.loads(self._run("stack", "export", *arguments).stdout)
        return state["deployment"].get("resources", [])
