"""The baseline for previews: a stack's own resources, declared by a program without Kubewright."""

import copy
import json
import shutil
from pathlib import Path


def copy_with_equivalent_program(stack, directory):
    """A copy of `stack` and its state, in which `--expect-no-changes` checks the equivalence."""
    baseline_stack = copy.copy(stack)
    shutil.copytree(stack.directory, directory, dirs_exist_ok=True)
    baseline_stack.directory, baseline_stack.file = directory, directory / stack.file.name
    baseline_stack.env = stack.env | {"PULUMI_BACKEND_URL": f"file://{directory}/state"}
    (directory / "resources.json").write_text(json.dumps(stack.get_resources("--show-secrets")))
    shutil.copy(Path(__file__).with_name("equivalent_program.py"), directory / "__main__.py")
    baseline_stack.pulumi("stack", "select", "test")
    return baseline_stack
