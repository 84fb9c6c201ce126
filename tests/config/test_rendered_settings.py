"""Settings that must have a particular effect on the files and inputs that nodes receive."""

import tomllib

import pytest
import yaml

from kubewright.config.kubernetes import Mirrors
from kubewright.kubeadm import host_files
from tests.config.kubeadm import run_kubeadm_phase
from tests.config.samples import build_local_config
from tests.lifecycle.support import build_control_plane_inputs


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://v2.mirror.example.com", False),
        ("https://mirror.example.com/v2cache", False),
        ("https://mirror.example.com/v2", True),
        ("https://mirror.example.com/proxy/v2/docker", True),
    ],
)
def test_override_path_is_set_only_for_a_v2_path_segment(url, expected):
    hosts = host_files.render_registry_hosts(Mirrors(images={"docker.io": url}))
    assert tomllib.loads(hosts["docker.io"])["host"][url].get("override_path", False) == expected


def test_the_control_plane_runs_pods_when_every_pool_is_empty():
    with_empty_pool = build_control_plane_inputs(build_local_config({"pools.web.count": 0})).node
    without_pools = build_control_plane_inputs(build_local_config({"pools": {}})).node
    assert (with_empty_pool.taints, with_empty_pool.labels) == ([], without_pools.labels)


def test_coredns_tolerates_the_taints_of_the_control_plane_and_is_probed_each_second(tmp_path):
    config = build_local_config({"controlPlane.taints": ["dedicated=system:NoSchedule"]})
    output = run_kubeadm_phase(config, tmp_path, "addon", "coredns", "--print-manifest")
    manifests = yaml.safe_load_all(output[output.index("---") :])
    [deployment] = [m for m in manifests if m and m["kind"] == "Deployment"]
    tolerations = deployment["spec"]["template"]["spec"]["tolerations"]
    assert {"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"} in tolerations
    assert "node-role.kubernetes.io/control-plane" in [item["key"] for item in tolerations]
    probe = deployment["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]
    assert (probe["httpGet"]["path"], probe["periodSeconds"]) == ("/ready", 1)
