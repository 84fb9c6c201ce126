"""The API requests of a rotation, against a real API server with no controllers."""

import asyncio
import base64
import json
from unittest.mock import Mock

import pytest
from cryptography.hazmat.primitives import serialization

from kubewright.core import manifests, x509
from kubewright.core.errors import OperationError
from kubewright.kubeadm.key_history import KeyGenerations
from kubewright.lifecycle import api, rotated_objects, rotation
from kubewright.lifecycle.inputs import RotationInputs
from kubewright.lifecycle.ssh import SshExecutor
from kubewright.provider.key_generation import create_key_set
from tests.harness.api_server import run_api_server
from tests.harness.cluster_state import build_cluster_state

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def server(isolated_session, tmp_path_factory):
    with run_api_server(tmp_path_factory.mktemp("api-server")) as server:
        yield server


def call_with_client(server, function, *arguments):
    access = build_cluster_state(server).api_access

    async def call():
        async with api.open_client(SshExecutor(access, Mock()), access.api) as client:
            await function(client, *arguments)

    asyncio.run(call())


def build_secret(name, secret_type, **fields):
    metadata = {"annotations": {"kubernetes.io/service-account.name": "account"}}
    return manifests.build_manifest(
        "Secret", name, "kube-system", meta=metadata, type=secret_type, **fields
    )


def test_only_legacy_tokens_of_another_key_are_cleared(server):
    server.kubectl("create", "serviceaccount", "account")
    token = server.kubectl("create", "token", "account").strip()
    tokens = {"current": token, "outdated": "eyJraWQiOiJhIn0.e30.e30", "malformed": "\xff"}
    secret_type = "kubernetes.io/service-account-token"
    server.apply(
        [
            *(
                build_secret(name, secret_type, stringData={"token": t})
                for name, t in tokens.items()
            ),
            build_secret("immutable", secret_type, stringData={"token": "a"}, immutable=True),
        ]
    )
    key_file = server.kubeconfig_file.parent / "api.key"
    public_key = serialization.load_pem_private_key(key_file.read_bytes(), None).public_key()
    pem = public_key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()
    header = json.loads(base64.urlsafe_b64decode(token.split(".")[0] + "=="))
    assert x509.compute_key_id(pem) == header["kid"]
    key_set = create_key_set(KeyGenerations(), None)
    key_set = key_set.model_copy(update={"service_account_public_key": pem})
    call_with_client(server, rotated_objects.reissue_legacy_tokens, key_set)
    secrets = server.get("secrets", "-nkube-system", f"--field-selector=type={secret_type}")
    assert {s["metadata"]["name"] for s in secrets["items"] if s.get("data")} == {
        "current",
        "immutable",
    }


def test_only_the_pools_join_tokens_are_kept(server):
    secret_type = "bootstrap.kubernetes.io/token"
    server.apply(build_secret(f"bootstrap-token-{i * 6}", secret_type) for i in "ab")
    call_with_client(server, rotated_objects.revoke_join_tokens, [f"aaaaaa.{'1' * 16}"])
    secrets = server.get("secrets", "-nkube-system", f"--field-selector=type={secret_type}")
    assert [secret["metadata"]["name"] for secret in secrets["items"]] == ["bootstrap-token-aaaaaa"]


def test_every_page_of_secrets_is_rewritten(server, monkeypatch):
    server.apply(build_secret(f"page-{index}", "Opaque") for index in range(5))
    monkeypatch.setattr(rotated_objects, "_PAGE_SIZE", 2)
    patched_paths = []

    async def reencrypt_and_record(client):
        request = client.request

        async def record_request(method, path, body=None):
            patched_paths.extend([path] if method == "PATCH" else [])
            return await request(method, path, body)

        client.request = record_request
        await rotated_objects.reencrypt_secrets(client)

    call_with_client(server, reencrypt_and_record)
    names = [secret["metadata"]["name"] for secret in server.get("secrets", "-A")["items"]]
    assert sorted(path.rpartition("/")[2] for path in patched_paths) == sorted(names)


@pytest.mark.parametrize(
    ("labels", "heartbeat_year", "counter", "expected_error"),
    [
        ({"kubewright.io/owner": "pulumi"}, 2000, "encryption_key", "NodeHeartbeatStale node"),
        ({"kubewright.io/owner": "autoscaler"}, 2999, "ssh_key", "earlier keys: node"),
        ({}, 2999, "certificate_authority", "earlier keys: node"),
        ({}, 2999, "ssh_key", None),
        ({"kubewright.io/keys": "ca1-ssh0"}, 2999, "certificate_authority", None),
    ],
)
def test_a_dead_or_outdated_node_stops_a_rotation(
    server, labels, heartbeat_year, counter, expected_error
):
    ready = {
        "type": "Ready",
        "status": "True",
        "lastHeartbeatTime": f"{heartbeat_year}-01-01T00:00:00Z",
    }
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node", "labels": labels}}
    server.kubectl("delete", "nodes", "--all")
    server.kubectl("create", "-f-", stdin=json.dumps(node | {"status": {"conditions": [ready]}}))
    access = build_cluster_state(server).api_access
    inputs = RotationInputs(
        secrets=access.secrets, api=access.api, generations=KeyGenerations(**{counter: 1})
    )
    if expected_error is None:
        asyncio.run(rotation.finish_rotation(inputs, None, Mock()))
        return
    with pytest.raises(
        OperationError, match=f"(?s)before it removed the old keys.*{expected_error}"
    ):
        asyncio.run(rotation.finish_rotation(inputs, None, Mock()))
