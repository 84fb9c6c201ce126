"""Changing kube-proxy's settings, against a model of its ConfigMap and DaemonSet."""

import asyncio
import itertools
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from kubewright.core.errors import OperationError
from kubewright.lifecycle import kube_proxy_rollout
from kubewright.lifecycle.inputs import ReadinessInputs


class FakeKubeProxy:
    """An API client. A pod reads the ConfigMap when it is created, and has no readiness probe."""

    def __init__(self, nodes_without_nftables=()):
        self._nodes_without_nftables, self._clock = nodes_without_nftables, itertools.count(100)
        self.logger = SimpleNamespace(progress=lambda _: None)
        self.restarted_nodes = []
        self.write_config({"config.conf": 'mode: ""\nmetricsBindAddress: ""\nclusterCIDR: a\n'})
        self.pods = {name: self._create_pod(name) for name in ("a", "b", "c")}

    def write_config(self, data):
        entry = {"time": str(next(self._clock)), "fieldsV1": {"f:data": {}}}
        self.config_map = {"metadata": {"managedFields": [entry]}, "data": data}
        self.config = yaml.safe_load(data["config.conf"])

    def get_running_modes(self):
        return [pod["mode"] for pod in self.pods.values()]

    def _create_pod(self, name):
        time = str(next(self._clock))
        has_crashed = self.config["mode"] == "nftables" and name in self._nodes_without_nftables
        return {
            "mode": self.config["mode"],
            "metadata": {"name": name, "uid": time, "creationTimestamp": time},
            "spec": {"nodeName": name},
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": [{"restartCount": int(has_crashed), "state": {"running": {}}}],
            },
        }

    async def get(self, _path):
        return self.config_map

    async def list_items(self, path):
        name = path.partition("spec.nodeName%3D")[2]
        return [self.pods[name]] if name else list(self.pods.values())

    async def request(self, method, _path, body=None):
        if method == "GET":
            return "nftables is not available\n"
        self.write_config(body["data"])
        return self.config_map

    async def request_ignoring_status(self, _status, _method, path):
        name = path.rpartition("/")[2]
        self.restarted_nodes.append(name)
        self.pods[name] = self._create_pod(name)


def reconcile(client, mode):
    inputs = ReadinessInputs.model_construct(kube_proxy_mode=mode)
    with mock.patch.object(kube_proxy_rollout, "_CANARY_SECONDS", 0.001):
        asyncio.run(kube_proxy_rollout.reconcile_kube_proxy(client, inputs))
    return asyncio.run(kube_proxy_rollout.evaluate_settings(client, inputs))


def test_each_pod_restarts_once_and_only_for_a_change():
    client = FakeKubeProxy()
    for mode in ("iptables", "nftables", "nftables"):
        assert reconcile(client, mode) == []
    assert client.restarted_nodes == ["a", "b", "c"]
    assert client.get_running_modes() == ["nftables"] * 3
    assert client.config["clusterCIDR"] == "a"


def test_an_interrupted_change_is_finished():
    client = FakeKubeProxy()
    client.write_config({"config.conf": "mode: nftables"})
    asyncio.run(client.request_ignoring_status(404, "DELETE", "a"))
    reconcile(client, "nftables")
    assert client.restarted_nodes == ["a", "b", "c"]


def test_a_crash_stops_the_change_and_rolls_back_the_changed_nodes():
    client = FakeKubeProxy(nodes_without_nftables=["b"])
    with pytest.raises(OperationError, match=r"(?s)on b exits.*not available.*was rolled back"):
        reconcile(client, "nftables")
    assert client.restarted_nodes == ["a", "b", "b", "a"]
    assert client.get_running_modes() == [""] * 3
    assert client.config["mode"] == ""


@pytest.mark.parametrize("data", [{}, {"config.conf": ""}, {"config.conf": "a: ["}])
def test_a_refresh_does_not_fail_on_a_config_map_that_cannot_be_parsed(data):
    client, inputs = FakeKubeProxy(), ReadinessInputs.model_construct()
    client.config_map["data"] = data
    assert asyncio.run(kube_proxy_rollout.evaluate_settings(client, inputs)) == []
