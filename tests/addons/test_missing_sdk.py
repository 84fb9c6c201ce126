"""Planning without pulumi-kubernetes installed."""

import json
import subprocess
import sys

import pytest

from tests.addons.support import build_static_config
from tests.configs import read_example_config

PROGRAM = """
import json
import sys
from importlib import metadata

sys.modules["pulumi_kubernetes"] = None  # importing it raises ModuleNotFoundError
metadata.Distribution.discover = lambda **_: iter(())

from kubewright import parse_config, plan_cluster

plan_cluster(parse_config(json.load(sys.stdin)))
"""


def plan_without_sdk(cluster):
    return subprocess.run(
        [sys.executable, "-c", PROGRAM], input=json.dumps(cluster), capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "cluster", [build_static_config(), read_example_config("hosted")], ids=["addons", "hosted"]
)
def test_error_names_the_kubernetes_extra(cluster):
    result = plan_without_sdk(cluster)
    assert result.returncode == 1
    assert result.stderr.endswith("with the extra [kubernetes].\n")


def test_local_cloud_does_not_need_the_sdk():
    result = plan_without_sdk(read_example_config("local"))
    assert result.returncode == 0, result.stderr
