"""Where the secrets of `node` go, on each cloud that autoscales, with the real engine."""

import base64
import io
import json
import re
import tarfile

import pytest

from kubewright.kubeadm.text import encode_base64
from tests.clouds.fixture import create_cloud_fixture
from tests.configs import HOST_KEY

pytestmark = pytest.mark.e2e

PASSWORD = "a-registry-password"
NODE = {
    "packages": ["nfs-common"],
    "registries": {"example.com": {"username": "ci", "passwordSecret": "registryPassword"}},
}


def extract_bundles(text):
    """The files of each bundle in `text`, which may itself contain base64 documents."""
    for encoded in re.findall(r"[A-Za-z0-9+/]{2000,}={0,2}", text):
        data = base64.b64decode(encoded)
        if encoded.startswith("H4sI"):
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                yield {entry.name: archive.extractfile(entry).read().decode() for entry in archive}
        else:
            yield from extract_bundles(data.decode())


@pytest.mark.parametrize("cloud_name", ["hetzner", "gcp", "equinix_metal"])
def test_a_password_reaches_only_the_plugin_and_a_change_replaces_no_machine(tmp_path, cloud_name):
    cloud = create_cloud_fixture(cloud_name)
    cluster = cloud.build_config() | {"node": NODE}
    with cloud.open_stack(tmp_path, cluster) as (stack, harness):
        stack.set_secret("kubewright:registryPassword", PASSWORD)
        stack.up()
        steps = harness.call_log.take().steps
        receivers = {step.kind for step in steps if PASSWORD in json.dumps(step.inputs)}
        assert receivers == {"ControlPlane", "WorkerPool", "JoinToken"}
        bundles = list(extract_bundles(json.dumps([step.inputs for step in steps])))
        assert {bundle["custom/packages"] for bundle in bundles} == {"nfs-common\n"}
        visible_text = str(bundles) + stack.transcript + stack.read_state_text()
        assert PASSWORD not in visible_text
        assert encode_base64(f"ci:{PASSWORD}") not in visible_text
        assert stack.preview_changes() == []

        stack.set_secret("kubewright:registryPassword", "another-password")
        cluster["access"]["sshKeys"] = {"on-call": HOST_KEY}
        stack.up()
        call_log = harness.call_log.take()
        assert [step for step in call_log.steps if step.kind == cloud.machine_kind] == []
        assert {step.kind for step in call_log.find("update")} >= receivers
