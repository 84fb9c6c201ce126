"""`kubewright rehearse` runs the stack file's own Kubernetes version, through `cloud.egress`."""

import json
import subprocess

import pytest
import yaml

from kubewright.local_runtime.network import run_ip_commands
from tests.configs import build_example_config

pytestmark = pytest.mark.cluster

# On no local network, so that a machine reaches it only through the egress container.
MIRROR_ADDRESS = "192.0.2.80"


@pytest.fixture
def mirror_address():
    run_ip_commands(f"address add {MIRROR_ADDRESS}/32 dev lo")
    yield MIRROR_ADDRESS
    run_ip_commands(f"address delete {MIRROR_ADDRESS}/32 dev lo")


def test_a_rehearsal_of_the_hetzner_example_runs_its_version(mirror, mirror_address, tmp_path):
    config = build_example_config("hetzner", controlPlane__count=1)
    del config["pools"]["burst"], config["autoscaler"]
    version = config["kubernetes"]["version"]
    mirror.add_kubernetes(version)
    config["kubernetes"]["mirrors"] = mirror.build_config(mirror_address)
    file = tmp_path / "Pulumi.prod.yaml"
    file.write_text(yaml.safe_dump({"config": {"kubewright:cluster": config}}))
    try:
        command = ["kubewright", "rehearse", file, "--pool-size=1"]
        output = subprocess.check_output(command, text=True)
        assert "kubernetes.version" not in output
        kubeconfig = output.partition("KUBECONFIG=")[2].split()[0]
        command = ["kubectl", "--kubeconfig", kubeconfig, "get", "nodes", "-ojson"]
        nodes = json.loads(subprocess.check_output(command))["items"]
        kubelet_versions = [node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes]
        assert kubelet_versions == [f"v{version}"] * 2
    finally:
        subprocess.run(["kubewright", "rehearse", "--down", file], check=True)
    assert list(tmp_path.rglob("kubeconfig")) == []
