"""`kubewright rehearse`."""

import json
import shutil
import socket
import subprocess

import pytest
import yaml

from kubewright import derive_config, load_config
from kubewright.cli.new import TEMPLATE_DIRECTORY
from kubewright.cli.rehearse import build_rehearsal_config
from kubewright.cli.rehearse_downloads import MARKER_FILE, get_no_download_reason
from kubewright.config.errors import KubewrightError
from kubewright.config.secrets import find_secret_keys
from tests.configs import build_example_config
from tests.environment import ROOT

HETZNER = ROOT / "Pulumi.hetzner.yaml"
FILES = [*sorted(ROOT.glob("Pulumi.*.yaml")), TEMPLATE_DIRECTORY / "static.yaml"]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_rehearsal_keeps_every_pool_with_its_labels_and_taints(file):
    original = load_config(file)
    rehearsed, _ = build_rehearsal_config(original, 2)
    assert rehearsed.cloud.kind == "local"
    assert rehearsed.kubernetes.version == original.kubernetes.version
    assert rehearsed.control_plane.size == (original.control_plane.size or 1)
    assert rehearsed.pools.keys() == original.pools.keys()
    for name, pool in rehearsed.pools.items():
        assert (pool.labels, pool.taints) == (
            original.pools[name].labels,
            original.pools[name].taints,
        )
        assert 1 <= pool.count <= 2


def test_settings_are_kept_or_listed_as_differences():
    kubernetes = {
        "podCidr": "10.212.0.0/15",
        "podSecurity": "restricted",
        "apiServerArgs": {"event-ttl": "2h"},
        "mirrors": {"files": "https://mirror.example.com"},
    }
    changes = {
        "kubernetes": kubernetes,
        "backup": {"keep": 3, "s3": {"endpoint": "https://s3.example.com", "bucket": "real"}},
        "pools": {"general": {"kubelet": {"maxPods": 50}}},
        "protect": True,
    }
    original = derive_config(load_config(HETZNER), changes)
    rehearsed, differences = build_rehearsal_config(original, 2, "--no-download is set")
    assert (rehearsed.kubernetes.version, rehearsed.cloud.egress) == ("1.34.3", False)
    assert rehearsed.kubernetes.pod_security == "restricted"
    assert rehearsed.kubernetes.api_server_args == {"event-ttl": "2h"}
    assert rehearsed.pools["general"].kubelet.max_pods == 50
    assert (rehearsed.backup.keep, rehearsed.backup.s3, rehearsed.protected) == (3, None, False)
    assert {line.partition(":")[0] for line in differences} == {
        *("cloud", "access.ssh", "autoscaler", "backup.s3", "protect"),
        *("controlPlane", "pools.general", "pools.burst"),
        *(f"kubernetes.{key}" for key in ("version", "cni", "routing", "mirrors", "podCidr")),
    }


@pytest.mark.parametrize(
    ("mode", "expected_mode"), [("nftables", "nftables"), ("none", "iptables")]
)
def test_the_kube_proxy_mode_is_kept_unless_it_needs_cilium(mode, expected_mode):
    changes = {"kubernetes": {"kubeProxy": {"mode": mode}}}
    rehearsed, _ = build_rehearsal_config(derive_config(load_config(HETZNER), changes), 2)
    assert rehearsed.kubernetes.kube_proxy.mode == expected_mode


def test_a_rehearsal_runs_no_node_command_and_needs_no_secret():
    node = {
        "commands": ["mkfs.ext4 /dev/sdb"],
        "sysctls": {"vm.max_map_count": "262144"},
        "registries": {"ghcr.io": {"username": "bot", "passwordSecret": "registryToken"}},
    }
    files = {"authentication-config": {"contentSecret": "authentication"}}
    changes = {
        "node": node,
        "pools": {"general": {"node": node}},
        "kubernetes": {"apiServerFiles": files},
    }
    rehearsed, differences = build_rehearsal_config(derive_config(load_config(HETZNER), changes), 2)
    assert rehearsed.get_node("general").commands == ()
    assert find_secret_keys(rehearsed) == {}
    assert "pools.general: left out machineType, node." in differences
    assert {line.partition(":")[0] for line in differences} >= {
        *(f"node.{key}" for key in node),
        "kubernetes.apiServerFiles.authentication-config",
    }


@pytest.fixture
def mirror_socket():
    """A bound socket, which refuses connections until `listen` is called."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        yield server


@pytest.fixture
def mirrored_file(mirror_socket, tmp_path):
    url = f"http://127.0.0.1:{mirror_socket.getsockname()[1]}"
    mirrors = {"files": url, "images": {"registry.k8s.io": url}}
    config = build_example_config("hetzner", kubernetes__mirrors=mirrors)
    file = tmp_path / "Pulumi.prod.yaml"
    file.write_text(yaml.safe_dump({"config": {"kubewright:cluster": config}}))
    return file


def test_the_version_and_mirrors_are_kept_unless_downloads_are_disabled(kubewright, mirrored_file):
    differences = kubewright("rehearse", "--dry-run", mirrored_file)
    assert "cloud.egress: on" in differences
    assert "kubernetes.version" not in differences
    assert "kubernetes.mirrors" not in differences
    differences = kubewright("rehearse", "--dry-run", "--no-download", mirrored_file)
    assert "1.34.3 in place of 1.36.3; --no-download is set" in differences


def test_a_new_rehearsal_downloads_if_the_servers_are_reachable(
    mirror_socket, mirrored_file, tmp_path
):
    arguments = load_config(mirrored_file), tmp_path / "state"
    assert get_no_download_reason(*arguments, None) == "this host cannot connect to 127.0.0.1"
    assert get_no_download_reason(*arguments, True) is None
    mirror_socket.listen()
    assert get_no_download_reason(*arguments, None) is None


def test_an_existing_rehearsal_keeps_its_download_mode(mirror_socket, mirrored_file, tmp_path):
    config, state_directory = load_config(mirrored_file), tmp_path / "state"
    state_directory.mkdir()
    mirror_socket.listen()
    assert "created without downloads" in get_no_download_reason(config, state_directory, None)
    with pytest.raises(KubewrightError, match=r"^--download: .* --down\.$"):
        get_no_download_reason(config, state_directory, True)
    (state_directory / MARKER_FILE).touch()
    mirror_socket.close()
    assert get_no_download_reason(config, state_directory, None) is None
    with pytest.raises(KubewrightError, match=r"^--no-download: "):
        get_no_download_reason(config, state_directory, False)


def test_dry_run_and_down_without_a_rehearsal_write_no_files(kubewright, tmp_path):
    file = shutil.copy(ROOT / "Pulumi.local.yaml", tmp_path)
    assert "differs in nothing" in kubewright("rehearse", "--dry-run", file)
    assert "has no rehearsal" in kubewright("rehearse", "--down", file)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.e2e
def test_a_hetzner_file_deploys_on_local_machines(kubewright, tmp_path):
    file = tmp_path / "Pulumi.prod.yaml"
    text = HETZNER.read_text().replace("count: 3", "count: 1", 1).replace("count: 3", "count: 0")
    file.write_text(text)
    try:
        kubeconfig = (
            kubewright("rehearse", "--no-download", file).partition("KUBECONFIG=")[2].split()[0]
        )
        command = [
            "kubectl",
            "--kubeconfig",
            kubeconfig,
            "get",
            "nodes",
            "-ojson",
            "-lworkload=batch",
        ]
        (node,) = json.loads(subprocess.check_output(command))["items"]
        expected_taint = {"key": "workload", "value": "batch", "effect": "NoSchedule"}
        assert expected_taint in node["spec"]["taints"]
    finally:
        kubewright("rehearse", "--down", file)
    assert list(tmp_path.rglob("kubeconfig")) == []
