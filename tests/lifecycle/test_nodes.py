"""Cases that local clusters cannot reproduce: attached volumes and autoscaled nodes."""

import asyncio
import base64
import io
import tarfile
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
import yaml

from kubewright.core.errors import OperationError
from kubewright.kubeadm import bundles, user_data
from kubewright.lifecycle import drain, nodes
from tests.configs import build_local_config
from tests.lifecycle.support import build_pool_inputs


def build_node(name, version="v1.34.3"):
    status = {
        "nodeInfo": {"kubeletVersion": version},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return {"metadata": {"name": name}, "spec": {}, "status": status}


class FakeApiClient:
    """One pod on the first node, whose volume detaches 0.6 s after its eviction."""

    def __init__(self, *initial_nodes):
        self.nodes, self.logger, self.events = list(initial_nodes), Mock(), []
        self.cluster_key, self.server_time = "", datetime.now(UTC)
        self.pods = [{"metadata": {"namespace": "default", "name": "db"}, "status": {}}]
        self.nodes[0]["status"]["volumesAttached"] = [{"name": "data"}]

    async def list_items(self, path):
        return list(self.pods if "/pods" in path else self.nodes)

    async def get(self, _):
        return self.nodes[0]

    async def request_ignoring_status(self, _, method, path, body=None):
        self.events.append({"PATCH": "cordon", "POST": "evict", "DELETE": "delete"}[method])
        if method == "PATCH":
            self.nodes[0]["spec"] |= body["spec"]
        if method == "POST":
            self.pods.clear()
            asyncio.get_running_loop().call_later(0.6, self.detach_volume)

    def detach_volume(self):
        self.events.append("detach")
        del self.nodes[0]["status"]["volumesAttached"]


def test_a_node_is_deleted_only_after_its_pods_are_evicted_and_its_volumes_detached():
    client = FakeApiClient(build_node("leaving"), build_node("staying"))
    asyncio.run(
        drain.remove_nodes(client, {"leaving": client.nodes[0]}, timeout_seconds=10, batch_size=1)
    )
    assert client.events == ["cordon", "evict", "detach", "delete"]


def test_outdated_nodes_are_reported_and_block_an_upgrade_beyond_the_version_skew():
    client = FakeApiClient(
        build_node("old", "v1.33.9"), build_node("patch", "v1.36.10"), build_node("new", "v1.36.1")
    )
    asyncio.run(nodes.warn_of_outdated_nodes(client, "1.36.1"))
    assert "Not yet at 1.36.1: old, patch. " in client.logger.warn.call_args.args[0]
    asyncio.run(nodes.validate_version_skew(client, "1.36.11"))
    with pytest.raises(OperationError, match=r"are older: old\. "):
        asyncio.run(nodes.validate_version_skew(client, "1.37.0"))


@pytest.mark.parametrize("version", ["1.33.4", "1.34.3"])
def test_autoscaled_and_fixed_pools_get_the_same_bundle(version):
    config = build_local_config(version=version, general=1)
    config["kubernetes"]["mirrors"] = {"images": {"docker.io": "https://mirror.example.com"}}
    inputs = build_pool_inputs(config)
    fixed_bundle = bundles.build_worker_bundle(inputs.node, inputs.machines[0], "")
    (file,) = yaml.safe_load(user_data.render_for_autoscaled_pool(inputs.node, "t", "k"))[
        "write_files"
    ]
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(file["content"]))) as archive:
        autoscaled_bundle = {
            entry.name: archive.extractfile(entry).read().decode() for entry in archive
        }
    assert autoscaled_bundle.keys() == fixed_bundle.keys()
    per_node_files = {"node.env", "join.yaml", "discovery.conf", "digest"}
    assert {
        name for name in fixed_bundle if fixed_bundle[name] != autoscaled_bundle[name]
    } == per_node_files
    assert f"VERSION={version}\n" in autoscaled_bundle["software.env"]


def test_is_ready_requires_a_true_ready_condition():
    """The cluster tests also rely on this function."""

    def is_ready_with(**conditions):
        entries = [
            {"type": condition_type, "status": status}
            for condition_type, status in conditions.items()
        ]
        return nodes.is_ready({"status": {"conditions": entries}})

    assert is_ready_with(DiskPressure="False", Ready="True")
    assert not is_ready_with(DiskPressure="True", Ready="False")
    assert not is_ready_with(Ready="Unknown")
    assert not is_ready_with()
