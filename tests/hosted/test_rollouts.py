"""How `up` waits for DaemonSets, and what it reports when their pods are not ready."""

import asyncio
import contextlib
from unittest.mock import Mock

import pytest

from kubewright.core.errors import OperationError
from kubewright.lifecycle import daemon_sets
from kubewright.lifecycle.health.kubernetes import evaluate_networking
from kubewright.provider.hosted import tenant
from kubewright.provider.hosted.inputs import TenantInputs

ENDPOINT_SLICE_PATH = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"


class StubClient:
    """`responses` are the results of successive GET requests. The last one repeats."""

    def __init__(self, *responses, nodes=(), pods=()):
        self.logger, self.applied_paths = Mock(), []
        self.responses, self._nodes, self._pods = list(responses), nodes, pods

    async def get(self, _):
        return self.responses.pop(0) if len(self.responses) > 1 else self.responses[0]

    async def list_items(self, path):
        return self._pods if "/pods" in path else self._nodes

    async def request(self, _, path, *__):
        self.applied_paths.append(path.partition("?")[0])


def build_status(is_ready):
    return {"conditions": [{"type": "Ready", "status": str(is_ready)}]}


def build_node(name, is_ready=True):
    return {"metadata": {"name": name}, "status": build_status(is_ready)}


def build_pod(app, node, is_ready=True):
    metadata = {"labels": {"k8s-app": app}}
    return {"metadata": metadata, "spec": {"nodeName": node}, "status": build_status(is_ready)}


def build_daemon_set(observed_generation, updated_count):
    status = {"desiredNumberScheduled": 2, "observedGeneration": observed_generation}
    # The API server omits a count of zero.
    status |= {"updatedNumberScheduled": updated_count} if updated_count else {}
    return {"metadata": {"generation": 2}, "status": status}


def test_up_waits_for_a_kube_proxy_rollout_that_has_not_started():
    statuses = [(1, 2), (2, 0), (2, 1), (2, 2), (2, 2)]
    client = StubClient(*(build_daemon_set(*status) for status in statuses))
    asyncio.run(daemon_sets.wait_for_rollout(client, "kube-proxy"))
    assert len(client.responses) == 1
    client.logger.warn.assert_not_called()


def test_a_stalled_kube_proxy_rollout_is_a_warning(monkeypatch):
    monkeypatch.setattr(daemon_sets, "_STALL_TIMEOUT_SECONDS", 0)
    client = StubClient(build_daemon_set(2, 1))
    asyncio.run(daemon_sets.wait_for_rollout(client, "kube-proxy"))
    assert "made no progress" in client.logger.warn.call_args.args[0]


@pytest.mark.parametrize(
    ("agent_readiness", "expected_subjects"),
    [([], []), ([False, True], []), ([False, False], ["Konnectivity"])],
)
def test_konnectivity_is_down_if_no_agent_is_connected(agent_readiness, expected_subjects):
    pods = [build_pod("kube-proxy", "a"), build_pod("kube-dns", "a")]
    pods += [build_pod("konnectivity-agent", "a", is_ready) for is_ready in agent_readiness]
    conditions = asyncio.run(evaluate_networking(StubClient(pods=pods), ["a"]))
    assert [condition.subject for condition in conditions] == expected_subjects


def add_node_port_agent(monkeypatch, client):
    monkeypatch.setattr(tenant, "_AGENT_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(tenant.api, "open_client", lambda *_: contextlib.nullcontext(client))
    old = TenantInputs(
        secrets={},
        api={"endpoint": {"host": "a.example.com", "port": 30443}, "caCertificate": "a"},
        name="a",
        kubernetes={"version": "1.34.3"},
        in_cluster={"host": "192.0.2.1", "port": 30443},
    )
    new = old.model_copy(update={"has_node_port_agent": True})
    asyncio.run(tenant.reconcile_tenant(new, old, Mock()))


def test_the_kubernetes_service_switches_only_after_every_ready_node_has_its_agent(monkeypatch):
    nodes = [build_node("a"), build_node("b"), build_node("dead", is_ready=False)]
    pods = [build_pod("node-port-agent", "a"), build_pod("node-port-agent", "b", is_ready=False)]
    client = StubClient({"kind": "exists"}, nodes=nodes, pods=pods)
    with pytest.raises(OperationError, match="No node-port-agent pod is ready on b after"):
        add_node_port_agent(monkeypatch, client)
    assert ENDPOINT_SLICE_PATH not in client.applied_paths

    pods[1] = build_pod("node-port-agent", "b")
    add_node_port_agent(monkeypatch, client)
    assert ENDPOINT_SLICE_PATH in client.applied_paths
