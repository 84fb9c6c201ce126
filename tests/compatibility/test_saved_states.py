"""The state of each release opens in this one, and its preview replaces no machine or data."""

import json
import re

import pytest

from kubewright.core import keys
from kubewright.provider import registry
from tests.clouds.fixture import CloudFixture, create_cloud_fixture
from tests.compatibility.save import STATES

# Any change replaces these. They hold credentials, and the node scripts of future machines.
IMMUTABLE_KINDS = (":Secret", ":InstanceTemplate")
MACHINE_KINDS = (":Machine", ":Server", ":Instance", ":Device", ":Pki")


class NoCloud(CloudFixture):
    def create_plugins(self, _):
        return []


@pytest.mark.parametrize("file", sorted(STATES.iterdir()), ids=lambda file: file.stem)
def test_the_preview_replaces_no_machine_and_deletes_nothing(file, tmp_path, monkeypatch):
    saved = json.loads(file.read_text())
    for resource in saved["state"]["deployment"]["resources"]:
        if resource["custom"] and resource["type"].startswith("kubewright:"):
            # Drift is unrelated to the format: the machines are deleted, and certificates expire.
            monkeypatch.setattr(
                registry.load_resource_class(resource["type"]), "get_drift_reason", lambda *_: None
            )
    kind = saved["cluster"]["cloud"]["kind"]
    cloud = NoCloud() if kind == "local" else create_cloud_fixture(kind)
    with cloud.open_stack(tmp_path, saved["cluster"]) as (stack, _):
        if endpoint := re.search(r"http://127.0.0.1:\d+/v1", file.read_text()):
            stack.env["HCLOUD_ENDPOINT"] = endpoint[0]  # matches the state; never contacted
        (tmp_path / "saved.json").write_text(json.dumps(saved["state"]))
        stack.pulumi("stack", "import", "--file", "saved.json")
        changes = stack.preview_changes()
        for operation, kind, name in changes:
            is_immutable = operation == "replace" and kind.endswith(IMMUTABLE_KINDS)
            assert operation in ("create", "update") or is_immutable, (operation, kind, name)
        assert not [kind for _, kind, _ in changes if kind.endswith(MACHINE_KINDS)]


def test_running_machines_keep_their_ssh_keys():
    derived = [
        keys.derive_client_key("s"),
        keys.derive_bootstrap_host_key("s", "m"),
        keys.derive_host_key("s", "m", "1"),
    ]
    assert [key.public[-12:] for key in derived] == ["hBJkHNvfy3c6", "exgu/uJUrOCa", "8agQB+Vxft/w"]
