"""Bundles and user data, parsed by the same programs that parse them on a node."""

import io
import subprocess
import tarfile
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kubewright.core import keys
from kubewright.kubeadm import bundles, text, user_data
from kubewright.provider.engine_logger import EngineLogger
from tests.configs import build_local_config
from tests.lifecycle.support import CA, build_control_plane_inputs, build_pool_inputs

METACHARACTERS = 'it\'s "$(touch ran)" `touch ran` {{ x }} \\ é😀: #'


def build_config_with_metacharacters():
    config = build_local_config(general=1)
    config["kubernetes"] |= {
        "apiServerArgs": {
            "cors-allowed-origins": f"{METACHARACTERS}\n---\nkind: Other\n{METACHARACTERS}"
        },
        "oidc": {
            "issuerUrl": "https://id.example.com",
            "clientId": METACHARACTERS,
            "groupsClaim": METACHARACTERS,
        },
        "mirrors": {"files": "https://m.example.com/a=b", "images": {"quay.io": "https://m/v2/q"}},
    }
    config["pools"]["general"] |= {
        "labels": {"a": "no", "node-role.kubernetes.io/web": ""},
        "taints": ["k:NoSchedule"],
        "kubelet": {"allowedUnsafeSysctls": ["kernel.msg*"], "maxPods": 50},
    }
    return config


def test_kubeadm_validates_the_generated_configuration(tmp_path):
    control_plane = build_control_plane_inputs(build_config_with_metacharacters())
    workers = build_pool_inputs(build_config_with_metacharacters())
    bundle = bundles.build_control_plane_bundle(
        control_plane.cluster, control_plane.node, control_plane.secrets, control_plane.machines[0]
    )
    bundle |= bundles.build_worker_bundle(workers.node, workers.machines[0], "{}")
    with tarfile.open(fileobj=io.BytesIO(bundles.create_archive(bundle))) as archive:
        archive.extractall(tmp_path, filter="data")
    for name in ("kubeadm.yaml", "join.yaml"):
        command = ["kubeadm", "config", "validate", "--config", name]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    _, cluster, _ = yaml.safe_load_all(bundle["kubeadm.yaml"])
    flags = {flag["name"]: flag["value"] for flag in cluster["apiServer"]["extraArgs"]}
    assert flags["oidc-groups-claim"] == METACHARACTERS.replace("$", "$$")
    kubelet = yaml.safe_load(bundle["root/etc/kubewright/kubelet.d/50-pool.conf"])
    assert kubelet["allowedUnsafeSysctls"] == ["kernel.msg*"]
    assert tomllib.loads(bundle["registries/quay.io/hosts.toml"])["host"]["https://m/v2/q"]
    assert "node-role" not in bundle["join.yaml"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0")).map(lambda t: t + METACHARACTERS)
)
def test_any_string_round_trips_through_yaml_and_shell_quoting(value):
    assert yaml.safe_load(text.render_yaml({"key": value})) == {"key": value}
    script = text.render_shell_variables({"VALUE": value}) + 'printf %s "$VALUE"'
    assert (
        subprocess.run(["bash"], input=script.encode(), capture_output=True).stdout
        == value.encode()
    )


def test_labels_and_taints_do_not_restart_a_kubelet():
    def get_digest(config):
        inputs = build_pool_inputs(config)
        return bundles.build_worker_bundle(inputs.node, inputs.machines[0], "")["digest"]

    config = build_local_config(general=1)
    original_digest = get_digest(config)
    config["pools"]["general"] |= {"labels": {"a": "b"}, "taints": ["a:NoSchedule"]}
    assert get_digest(config) == original_digest
    config["pools"]["general"]["kubelet"] = {"maxPods": 50}
    assert get_digest(config) != original_digest


def test_user_data_is_deterministic_and_openssh_parses_its_host_key(tmp_path):
    rendered = user_data.render_for_machine("seed", "a")
    assert (
        rendered
        == user_data.render_for_machine("seed", "a")
        != user_data.render_for_machine("seed", "b")
    )
    ssh_keys = yaml.safe_load(rendered)["ssh_keys"]
    (key := tmp_path / "key").touch(mode=0o600)
    key.write_text(ssh_keys["ed25519_private"])
    assert (
        subprocess.check_output(["ssh-keygen", "-yf", key], text=True).strip()
        == ssh_keys["ed25519_public"]
    )
    assert ssh_keys["ed25519_public"] != keys.derive_host_key("seed", "a", "1").public


@pytest.mark.parametrize(
    "secret",
    ["a-cloud-token", CA.key.strip(), text.encode_base64(CA.key), "abcdef.0123456789abcdef"],
    ids=["input", "key", "encoded key", "join token"],
)
def test_secrets_are_redacted_from_messages(secret):
    logger = EngineLogger(None, "urn", ["a-cloud-token"])
    assert logger.redact(f"before {secret} after") == "before [secret] after"
