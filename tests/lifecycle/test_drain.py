"""The order of a drain's evictions, against an API in which each request yields to the others."""

import asyncio
from unittest import mock

import pytest

from kubewright.core.errors import OperationError
from kubewright.lifecycle import drain

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def build_pod(workload, index):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": workload, "uid": workload}
    metadata = {
        "name": f"{workload}-{index}",
        "namespace": workload,
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"metadata": metadata, "spec": {"nodeName": "node"}, "status": READY}


class FakeClient:
    """All pods are on one cordoned node. An evicted pod is deleted, and is not replaced."""

    cluster_key, logger = "cluster", mock.Mock()

    def __init__(self, pods):
        self.pods = {pod["metadata"]["name"]: pod for pod in pods}
        self.pending_eviction_count = self.max_pending_eviction_count = 0

    async def get(self, path):
        spec = {"unschedulable": True, "replicas": 2}
        return {"metadata": {"name": path.rpartition("/")[2]}, "spec": spec, "status": READY}

    async def list_items(self, path):
        items = [{}, {}] if path.startswith("/api/v1/nodes") else list(self.pods.values())
        await asyncio.sleep(0)
        return items

    async def request_ignoring_status(self, status, method, path, eviction):
        self.pending_eviction_count += 1
        await asyncio.sleep(0)
        self.max_pending_eviction_count = max(
            self.max_pending_eviction_count, self.pending_eviction_count
        )
        self.pending_eviction_count -= 1
        del self.pods[eviction["metadata"]["name"]]


def test_workloads_are_evicted_concurrently_and_each_keeps_its_last_replica():
    workloads = ("a", "b", "c")
    client = FakeClient(build_pod(workload, index) for workload in workloads for index in range(3))
    with pytest.raises(OperationError, match="did not drain"):
        asyncio.run(drain.drain_node(client, "node", timeout_seconds=0))
    assert sorted(client.pods) == ["a-2", "b-2", "c-2"]
    assert client.max_pending_eviction_count == len(workloads)
