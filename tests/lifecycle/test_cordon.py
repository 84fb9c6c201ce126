"""Cordon ownership, from the managed fields that a real API server records."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from kubewright.lifecycle import drain


class KubectlClient:
    """The methods of `ApiClient` that cordoning uses."""

    def __init__(self, server):
        self.server, self.server_time = server, datetime.now(UTC)

    async def get(self, path):
        return json.loads(self.server.kubectl("get", "--raw", path))

    async def request_ignoring_status(self, _status, _method, path, body):
        name = path.rpartition("/")[2].partition("?")[0]
        patch = ("--type=merge", "--field-manager=kubewright", "-p", json.dumps(body))
        self.server.kubectl("patch", "node", name, *patch)


@pytest.mark.parametrize(
    ("operator_steps", "stays_cordoned"), [([], False), (["uncordon", "cordon"], True)]
)
def test_uncordon_keeps_a_cordon_set_by_an_operator(api_server, operator_steps, stays_cordoned):
    name, client = f"cordon-{len(operator_steps)}", KubectlClient(api_server)
    api_server.apply(
        [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"a": "b"}}}]
    )
    asyncio.run(drain.cordon_node(client, api_server.get("node", name)))
    for step in operator_steps:
        api_server.kubectl(step, name)
    asyncio.run(drain.uncordon_node(client, name))
    node = api_server.get("node", name)
    api_server.kubectl("delete", "node", name)
    assert node["spec"].get("unschedulable", False) == stays_cordoned
    assert "annotations" not in node["metadata"]
