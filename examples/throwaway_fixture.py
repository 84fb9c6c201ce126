"""A temporary cluster as a pytest fixture. Requires Linux, root and kubectl.

pytest throwaway_fixture.py
"""

import secrets
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from kubewright import ClusterStack, parse_config

CONFIG = parse_config(
    {"name": "test", "kubernetes": {"version": "1.34.3"}, "controlPlane": {"count": 1}}
)


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    directory = tmp_path_factory.mktemp("cluster")
    stack = ClusterStack(CONFIG, backend=directory.as_uri(), passphrase=secrets.token_hex())
    try:
        yield stack.up().write_kubeconfig(directory / "kubeconfig")
    finally:
        stack.destroy()


def test_a_privileged_pod_is_rejected(kubeconfig: Path) -> None:
    command = ["kubectl", f"--kubeconfig={kubeconfig}", "run", "x", "--image=x", "--privileged"]
    assert "violates PodSecurity" in subprocess.run(command, capture_output=True, text=True).stderr
