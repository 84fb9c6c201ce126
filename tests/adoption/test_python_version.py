"""The checkout's entry points reject an older Python before they install anything."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.environment import ROOT

OLD_PYTHON = f"""#!{sys.executable}
import runpy, sys
sys.version_info, sys.version = (3, 14, 8), "3.14.8"
runpy.run_path(sys.argv[1])
"""


@pytest.mark.parametrize("command", [["make", "test"], [".ci/run"]], ids=["make", "ci"])
def test_an_older_python_is_rejected(command, tmp_path):
    for name in ("Makefile", "pyproject.toml", "requirements.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for name in (".ci", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    python = tmp_path / "python3"
    python.write_text(OLD_PYTHON)
    python.chmod(0o755)
    env = {"PATH": os.environ["PATH"], "PYTHON": str(python)}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode != 0
    assert "requires Python 3.15 or newer" in result.stderr and "is 3.14.8" in result.stderr
    assert not (tmp_path / ".venv").exists()
