"""`kubewright kubeconfig`, judged by real kubectl and a real API server."""

import base64
import json
import os
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography.x509 import load_pem_x509_certificate

from kubewright.cli import kubeconfig as command
from kubewright.config.kubernetes import Oidc
from kubewright.core import x509
from kubewright.core.manifests import build_rbac_subject, build_role_binding
from kubewright.stacks.cluster_state import parse_deployment
from kubewright.stacks.kubeconfig import issue_user_kubeconfig
from tests.compatibility.save import STATES
from tests.harness.cluster_state import build_cluster_state
from tests.harness.stack import Stack
from tests.harness.waiting import wait_until

# PyYAML would rewrite or unquote each of these scalars, and kubectl would then read another value.
EXISTING = """\
apiVersion: v1
kind: Config
current-context: "1e3"
clusters:
- name: "n"
  cluster: &shared {server: "https://127.0.0.1:1", insecure-skip-tls-verify: yes}
- name: merged
  cluster: {<<: *shared, disable-compression: y}
contexts:
- name: "1e3"
  context:
    cluster: "n"
    user: ünï
    namespace: "0o7"
    extensions: [{name: tool, extension: {at: 2020-01-01T00:00:00Z, size: 1e3, ratio: 1:30}}]
users:
- name: ünï
  user: {token: other-secret, client-certificate: relative/client.crt}
"""


def issue_admin_key_pair(state, lifetime=timedelta(days=1)):
    issuer = x509.KeyPair(state.readiness.api.ca_certificate, state.readiness.secrets.ca_key)
    return x509.issue_certificate(issuer, "kubewright-admin", lifetime, groups=["admins"])


@pytest.fixture
def set_state(api_server, monkeypatch, tmp_path):
    state = build_cluster_state(api_server)
    state = replace(state, name="prod", url=state.readiness.api.endpoint.url)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)

    def set_fields(**fields):
        new_state = replace(state, **{"admin_key_pair": issue_admin_key_pair(state), **fields})
        monkeypatch.setattr(command, "load_cluster_state", lambda *_: new_state)
        return new_state

    set_fields()
    return set_fields


@pytest.fixture
def kubectl(api_server, set_state):
    def run_kubectl(*arguments):
        program = api_server.bin_directory / "kubectl"
        result = subprocess.run([program, *arguments], capture_output=True, text=True, input="")
        return result.stdout or result.stderr

    return run_kubectl


@pytest.fixture
def default_file(set_state, tmp_path):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(EXISTING)
    return tmp_path / ".kube/config"


def get_identity(kubectl, *arguments):
    user = json.loads(kubectl(*arguments, "auth", "whoami", "-ojson"))["status"]["userInfo"]
    return user["username"], sorted(set(user["groups"]) - {"system:authenticated"})


def view_config(kubectl):
    return json.loads(kubectl("config", "view", "--raw", "-ojson"))


def get_mode(file):
    return file.stat().st_mode & 0o777


def test_the_default_file_is_created_private_and_selected(kubewright, kubectl, tmp_path):
    assert "use-context" not in kubewright("kubeconfig", "--name", "1e3")
    assert get_identity(kubectl) == ("kubewright-admin", ["admins"])
    assert (get_mode(tmp_path / ".kube"), get_mode(tmp_path / ".kube/config")) == (0o700, 0o600)


def test_a_merge_preserves_everything_else_and_the_symlink(kubewright, kubectl, default_file):
    target = default_file.rename(default_file.with_name("target"))
    default_file.symlink_to(target)
    before = view_config(kubectl)
    assert "use-context prod" in kubewright("kubeconfig")
    after = view_config(kubectl)
    for kind in ("clusters", "contexts", "users"):
        after[kind] = [entry for entry in after[kind] if entry["name"] != "prod"]
    assert after == before
    assert get_identity(kubectl, "--context=prod")[0] == "kubewright-admin"
    assert (default_file.is_symlink(), get_mode(target)) == (True, 0o600)
    assert sorted(file.name for file in target.parent.glob("[!c]*")) == ["target"]


def test_a_renewed_certificate_replaces_the_old_and_keeps_the_namespace(
    kubewright, kubectl, set_state, default_file
):
    kubewright("kubeconfig")
    kubectl("config", "set-context", "prod", "--namespace=team")
    certificate = set_state().admin_key_pair.certificate
    kubewright("kubeconfig")
    config = yaml.safe_load(default_file.read_text())
    [user] = [entry["user"] for entry in config["users"] if entry["name"] == "prod"]
    assert base64.b64decode(user["client-certificate-data"]).decode() == certificate
    assert "namespace: team" in default_file.read_text()


@pytest.mark.parametrize(
    ("old_name", "kind"),
    [("- name: merged", "cluster"), ('- name: "1e3"', "context"), ("- name: ünï", "user")],
)
def test_another_entry_of_that_name_is_replaced_only_by_force(
    kubewright, default_file, old_name, kind
):
    default_file.write_text(content := EXISTING.replace(old_name, "- name: prod"))
    assert f"different {kind} 'prod'" in kubewright("kubeconfig", status=1)
    assert default_file.read_text() == content
    kubewright("kubeconfig", "--force")
    [backup_file] = default_file.parent.glob("backup-*")
    assert (backup_file.read_text(), get_mode(backup_file)) == (content, 0o600)
    assert "backup" not in kubewright("kubeconfig")


def test_a_file_with_comments_is_backed_up(kubewright, default_file):
    default_file.write_text(content := EXISTING + "# - name: disabled\n")
    assert "saved as" in kubewright("kubeconfig")
    assert [file.read_text() for file in default_file.parent.glob("backup-*")] == [content]


def test_no_file_of_a_kubeconfig_list_is_hidden(kubewright, default_file, monkeypatch, tmp_path):
    (tmp_path / "second").write_text("clusters: [{name: prod, cluster: {}}]")
    monkeypatch.setenv("KUBECONFIG", f"missing::{default_file}:second")
    assert "second has a different cluster" in kubewright("kubeconfig", "--force", status=1)
    assert str(default_file) in kubewright("kubeconfig", "--name=other")
    assert not (tmp_path / "missing").exists()


@pytest.mark.parametrize(
    "content",
    [b"users: [token: other-secret", b"text", b"\xff", b"kind: Pod", b"name: a", b"users: [a]"],
)
def test_a_file_that_is_no_kubeconfig_is_left_alone(kubewright, default_file, content):
    default_file.write_bytes(content)
    error = kubewright("kubeconfig", "--force", status=1)
    assert "not a valid kubeconfig" in error and "other-secret" not in error
    assert default_file.read_bytes() == content


def test_a_failed_write_and_a_lock_leave_the_file_whole(kubewright, default_file, monkeypatch):
    def fail_to_sync(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fail_to_sync)
    assert "No space left" in kubewright("kubeconfig", status=1)
    assert list(default_file.parent.iterdir()) == [default_file]
    monkeypatch.setattr("kubewright.stacks.kubeconfig_file._LOCK_TIMEOUT_SECONDS", 0)
    default_file.with_name("config.lock").touch()
    assert "locked" in kubewright("kubeconfig", status=1)
    assert default_file.read_text() == EXISTING
    assert default_file.with_name("config.lock").exists()


def test_a_user_gets_a_separate_file_and_only_the_access_of_a_binding(
    kubewright, kubectl, api_server, tmp_path
):
    kubewright("kubeconfig", "--user=a/lice", "--group=null", "--group", "audit", "--ttl=90m")
    file = tmp_path / "a_lice@prod.kubeconfig"
    assert (list(tmp_path.iterdir()), get_mode(file)) == ([file], 0o600)
    assert get_identity(kubectl, f"--kubeconfig={file}") == ("a/lice", ["audit", "null"])
    request = (f"--kubeconfig={file}", "get", "--raw=/api/v1/namespaces/default")
    assert "Forbidden" in kubectl(*request)
    subjects = [build_rbac_subject("Group", "audit")]
    api_server.apply([build_role_binding("kubeconfig-test", "cluster-admin", subjects)])
    wait_until(lambda: "Active" in kubectl(*request), 10)
    encoded = yaml.safe_load(file.read_text())["users"][0]["user"]["client-certificate-data"]
    certificate = load_pem_x509_certificate(base64.b64decode(encoded))
    lifetime = certificate.not_valid_after_utc - certificate.not_valid_before_utc
    assert lifetime == timedelta(minutes=90, hours=1)  # it is backdated for clock skew
    assert certificate.not_valid_before_utc < datetime.now(UTC)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--user=a --group=system:masters", "--group: system:masters is reserved"),
        ("--user=a --group=dev --group=system:nodes", "reserved"),
        ("--user=a --group=kubeadm:cluster-admins", "or kubewright:admins:2 for cluster-admin"),
        ("--user=a --group=kubewright:admins:3", "reserved"),
        ("--user=a --group=dev,system:masters", "no comma"),
        ("--user=system:kube-controller-manager", "reserved"),
        ("--user=system:serviceaccount:kube-system:default", "reserved"),
        ("--user=kubernetes-admin", "reserved"),
        ("--user=kube-apiserver-kubelet-client", "reserved"),
        ("--user=oidc:alice", "identity provider"),
        ("--user=", "--user: ''"),
        ("--user=a --ttl=169h", "1m to 168h"),
        ("--user=a --ttl=0s", "1m to 168h"),
        ("--user=a --ttl=7d", "not a duration"),
        ("--ttl=1h", "add --user"),
        ("--user=a --oidc", "one of them"),
        ("--output=.", "not a regular file"),
        ("--output --force", "not a file name"),
    ],
)
def test_a_refused_request_writes_nothing(kubewright, set_state, tmp_path, arguments, expected):
    set_state(admin_generation=2, oidc=Oidc(issuer_url="https://id.test", client_id="k8s"))
    assert expected in kubewright("kubeconfig", *arguments.split(), status=1)
    assert list(tmp_path.iterdir()) == []


def test_only_the_current_admin_group_is_allowed(kubewright, set_state):
    set_state(admin_generation=2)
    assert "a@prod" in kubewright("kubeconfig", "--user=a", "--group=kubewright:admins:2")


def test_an_expired_admin_certificate_is_not_written(kubewright, set_state):
    set_state(admin_key_pair=issue_admin_key_pair(set_state(), timedelta(minutes=-1)))
    assert "has expired" in kubewright("kubeconfig", status=1)


def test_an_oidc_kubeconfig_has_no_secret_and_kubectl_runs_its_plugin(
    kubewright, kubectl, set_state, tmp_path, monkeypatch
):
    assert "set kubernetes.oidc" in kubewright("kubeconfig", "--oidc", status=1)
    state = set_state(
        oidc=Oidc(issuer_url="https://id.test", client_id="a b", username_claim="email")
    )
    kubewright("kubeconfig", "--oidc")
    assert list(view_config(kubectl)["users"][0]["user"]) == ["exec"]
    # In place of kubelogin, a plugin that records its arguments and returns a credential.
    key_pair = state.admin_key_pair
    credential = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"clientCertificateData": key_pair.certificate, "clientKeyData": key_pair.key},
    }
    (tmp_path / "credential").write_text(json.dumps(credential))
    plugin = tmp_path / "kubectl-oidc_login"
    plugin.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\" >arguments\ncat credential\n")
    plugin.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert get_identity(kubectl)[0] == "kubewright-admin"
    assert (tmp_path / "arguments").read_text().splitlines() == [
        "get-token",
        "--oidc-issuer-url=https://id.test",
        "--oidc-client-id=a b",
        "--oidc-extra-scope=email",
    ]


@pytest.mark.e2e
@pytest.mark.parametrize("cloud", ["hetzner", "hosted"])
def test_a_released_state_gives_the_kubeconfig_of_its_stack_output(cloud, tmp_path):
    saved = json.loads((STATES / f"{cloud}-0.1.0.json").read_text())
    stack = Stack(tmp_path, saved["cluster"])
    (tmp_path / "saved.json").write_text(json.dumps(saved["state"]))
    stack.pulumi("stack", "import", "--file", "saved.json")
    expected = json.loads(stack.get_outputs()["kubeconfig"])
    state = parse_deployment({"resources": stack.get_resources("--show-secrets")}, None)
    kubeconfig = issue_user_kubeconfig(state, state.name, "alice", [], timedelta(hours=1))
    assert expected["clusters"] == [{"name": state.name, "cluster": kubeconfig.cluster}]
    expected_key = base64.b64decode(expected["users"][0]["user"]["client-key-data"]).decode()
    assert state.admin_key_pair.key == expected_key
    pools = saved["cluster"]["pools"]
    assert [pool.pool for pool in state.autoscaled_pools] == [
        name for name in pools if "autoscale" in pools[name]
    ]
