"""The examples that need no machines, with the real engine and the fake Hetzner provider."""

import base64
import subprocess
import sys

import pytest

from tests.clouds.fixture import create_cloud_fixture
from tests.clouds.hetzner.project import TOKEN
from tests.environment import ROOT
from tests.harness.call_log import is_sequential

EXAMPLES = ROOT / "examples"


def open_example_stack(name, directory):
    return create_cloud_fixture("hetzner").open_stack(
        directory, program=(EXAMPLES / name).read_text()
    )


def test_the_own_program_example_deploys_once_the_cluster_is_ready(tmp_path):
    with open_example_stack("own_program.py", tmp_path) as (stack, harness):
        stack.up()
    assert is_sequential(
        harness.call_log.find("create", "Readiness"), harness.call_log.find("create", "Deployment")
    )


def test_a_network_firewall_and_load_balancer_alone(tmp_path):
    with open_example_stack("network_alone.py", tmp_path) as (stack, harness):
        stack.up()
    assert {step.token.partition(":")[0] for step in harness.call_log.steps} == {"hcloud"}
    target = harness.call_log.find("create", "LoadBalancerTarget")[0]
    assert target.inputs["labelSelector"] == "role=api"
    assert harness.call_log.find("create", "Firewall")[0].inputs["rules"][0]["port"] == "22"


def test_the_autoscaler_alone(tmp_path):
    with open_example_stack("autoscaler_alone.py", tmp_path) as (stack, harness):
        stack.set_secret("kubeconfig", "clusters: []")
        stack.set_secret("cloudInit", "#cloud-config")
        stack.up()
    secret, release = harness.call_log.steps
    assert base64.b64encode(b"#cloud-config").decode() in str(secret.inputs)
    assert release.inputs["values"]["autoscalingGroups"][0]["maxSize"] == 10
    assert TOKEN not in str(release.inputs) + stack.transcript


@pytest.mark.e2e
def test_production_waits_for_staging(tmp_path):
    with create_cloud_fixture("hetzner").open_stack(tmp_path) as (stack, harness):
        harness.plugins["kubernetes"].get_unique_name = lambda *_: None  # shared by both clusters
        env = stack.env | {"HCLOUD_TOKEN_STAGING": TOKEN, "HCLOUD_TOKEN_PRODUCTION": TOKEN}
        command = [sys.executable, EXAMPLES / "staging_then_production.py"]
        harness.call_log.inject_failure("create", "Network", message="injected failure")
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert "staging: up failed: Network staging: injected failure" in result.stderr
        assert "production" not in result.stdout
        output = subprocess.check_output(command, env=env, text=True)
    assert "staging has 2 nodes" in output and "production has 6 nodes" in output
    assert TOKEN not in output
