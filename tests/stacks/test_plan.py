"""`check`, `plan` and the plan as a Python function."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pulumi
import pytest

from kubewright import Cluster, derive_config, load_config, plan_cluster, plan_program
from kubewright.cli import report
from kubewright.stacks.plan import SECRET, UNKNOWN
from tests.environment import ROOT

HETZNER = ROOT / "Pulumi.hetzner.yaml"
EXAMPLES = sorted(ROOT.glob("Pulumi.*.yaml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
def test_every_example_plans_in_tables(example, kubewright):
    output = kubewright("plan", example)
    assert "kubewright:index:Pki" in output
    assert all(f" {pool} " in output for pool in load_config(example).pools)


@pytest.mark.parametrize("command", ["check", "plan", "rehearse"])
def test_a_misspelled_key_fails_every_command(command, kubewright, tmp_path):
    file = tmp_path / "Pulumi.t.yaml"
    file.write_text(HETZNER.read_text().replace("taints", "tains"))
    assert kubewright(command, file, status=1) == (
        "pools.burst.tains: unknown key. Fix: write taints.\n"
    )


def test_check_loads_neither_pulumi_nor_a_cloud_sdk():
    program = "from kubewright.cli.app import main; import sys; main(); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program, "check", HETZNER], text=True)
    assert "is valid" in output
    assert not {"pulumi", "hcloud", "grpc", "cryptography", "asyncssh"} & set(output.split())


def test_a_plan_writes_nothing_and_shows_no_credential(tmp_path):
    env = {"HOME": str(tmp_path), "HCLOUD_TOKEN": "marker-of-a-token", "PATH": os.defpath}
    command = [sys.prefix + "/bin/kubewright", "plan", "--json", HETZNER]
    output = subprocess.check_output(command, env=env, cwd=tmp_path, text=True)
    assert list(tmp_path.iterdir()) == []
    assert "marker-of-a-token" not in output
    plan = json.loads(output)
    assert plan == plan_cluster(load_config(HETZNER)).to_dict()
    servers = [r for r in plan["resources"] if r["type"] == "hcloud:index/server:Server"]
    server_types = sorted(server["inputs"]["serverType"] for server in servers)
    assert server_types == 3 * ["cx23"] + 3 * ["cx33"]
    assert plan["outputs"]["endpoint"] == UNKNOWN


def test_secrets_are_redacted_and_unknowns_marked():
    def run_program():
        first = pulumi.CustomResource("x:y:Z", "first", {"port": 22})
        inputs = {"keys": [{"key": pulumi.Output.secret("secret-value")}], "after": first.id}
        pulumi.CustomResource("x:y:Z", "second", inputs | {"port": first.port})
        pulumi.export("key", pulumi.Output.secret("secret-value"))

    plan = plan_program(run_program)
    assert plan.resources[1].inputs == {"after": UNKNOWN, "keys": [{"key": SECRET}], "port": 22}
    assert plan.outputs == {"key": SECRET}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
def test_plan_program_needs_no_credentials(example):
    config = load_config(example)
    assert plan_program(lambda: Cluster("own", config)).of_type("kubewright:index:Readiness")


def test_plan_program_supplies_config_to_the_program():
    def run_program():
        pulumi.export("size", pulumi.Config().require_int("size"))
        pulumi.export("token", pulumi.Config("other").require_secret("token"))

    plan = plan_program(run_program, {"kubewright:size": "3", "other:token": "placeholder"})
    assert plan.outputs == {"size": 3, "token": SECRET}


def test_duplicate_resource_names_are_rejected():
    with pytest.raises(pulumi.RunError, match="Two resources"):
        plan_program(lambda: [pulumi.CustomResource("x:y:Z", "same") for _ in range(2)])


def test_a_plan_runs_inside_an_event_loop():
    async def plan_in_loop():
        return plan_cluster(load_config(ROOT / "Pulumi.local.yaml"))

    assert len(asyncio.run(plan_in_loop()).of_type("kubewright:local:Machine")) == 5


@pytest.mark.parametrize("cloud", ["hetzner", "gcp", "stackit", "equinix-metal"])
def test_a_missing_sdk_names_its_extra(cloud):
    program = f"""
from importlib import metadata
from kubewright.cli.app import main

metadata.Distribution.discover = lambda **_: iter(())
exit(main(["plan", "Pulumi.{cloud}.yaml"]))
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.endswith(f"with the extra [{cloud}].\n")


def test_the_ingress_table_matches_the_firewall_rules():
    rule = {"description": "web", "port": "443", "sources": ["192.0.2.0/24"]}
    changes = {"access": {"api": ["203.0.113.0/24"]}, "cloud": {"firewall": [rule]}}
    config = derive_config(load_config(HETZNER), changes)
    plan = plan_cluster(config)
    ingress_table = report.render_summary(config, plan).rpartition("\n\n")[2]
    (firewall,) = plan.of_type("hcloud:index/firewall:Firewall")
    sources = {rule["port"]: rule["sourceIps"][0] for rule in firewall.inputs["rules"]}
    assert "anyone" not in ingress_table
    for port, row in (("22", "SSH"), ("6443", "Kubernetes API"), ("443", ".*443")):
        assert re.search(f"(?m)^{row}.*{sources.pop(port)}", ingress_table)
    assert sources == {}


def test_the_diagram_has_each_pool_and_escapes_user_text(kubewright):
    assert '"pool burst<br>0 to 8 x cpx32"' in kubewright("plan", "--mermaid", HETZNER)
    config = load_config(HETZNER)
    control_plane = config.control_plane.model_copy(update={"machine_type": '"]<b>'})
    diagram = report.render_diagram(config.model_copy(update={"control_plane": control_plane}))
    assert '"control plane<br>3 x #34;#93;#60;b#62;"' in diagram
