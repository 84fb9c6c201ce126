"""The part of the Kubernetes API that the control plane reconciler uses. It has no pods."""

import copy
from datetime import UTC, datetime, timedelta

from kubewright.core.manifests import get_object_path
from kubewright.lifecycle.api import ApiError
from kubewright.lifecycle.nodes import LEASES_PATH, NODES_PATH
from tests.lifecycle.fake_host import KUBE_PROXY_CONFIG_MAP, get_version


def apply_merge_patch(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            apply_merge_patch(target.setdefault(key, {}), value)
        else:
            target[key] = value


class FakeApi:
    def __init__(self, cluster, node_labels):
        self._cluster, self._node_labels = cluster, node_labels
        self.nodes = {}
        # All other kinds, by path.
        self.objects = {get_object_path(KUBE_PROXY_CONFIG_MAP): KUBE_PROXY_CONFIG_MAP}

    def register_node(self, name):
        metadata = {"name": name, "resourceVersion": "1", "labels": dict(self._node_labels)}
        self.nodes.setdefault(name, {"metadata": metadata, "spec": {}})

    def _has_kubelet(self, name):
        host = self._cluster.hosts[name]
        return host.is_powered_on and host.applied_bundle is not None

    def _get_node(self, name):
        bundle = self._cluster.hosts[name].applied_bundle
        ready = {"type": "Ready", "status": "Unknown"}
        if self._has_kubelet(name):
            ready["status"] = str(not self._cluster.breaks_readiness(bundle))
        version = get_version(bundle) or self._cluster.initial_version
        status = {"conditions": [ready], "nodeInfo": {"kubeletVersion": f"v{version}"}}
        return copy.deepcopy(self.nodes[name]) | {"status": status}

    def _get_lease(self, name):
        renew_time = datetime.now(UTC) - timedelta(hours=0 if self._has_kubelet(name) else 1)
        return {"metadata": {"name": name}, "spec": {"renewTime": renew_time.isoformat()}}

    def handle_request(self, method, url, body):
        path = url.partition("?")[0]
        collection, _, name = path.rpartition("/")
        getters = {NODES_PATH: self._get_node, LEASES_PATH: self._get_lease}
        match method:
            case "GET" if path in getters:
                return {"items": [getters[path](name) for name in self.nodes]}
            case "GET" if path in ("/api/v1/pods", "/api/v1/persistentvolumes"):
                return {"items": []}
            case "GET" if collection in getters and name in self.nodes:
                return getters[collection](name)
            case "GET" if path in self.objects:
                return self.objects[path]
            case "POST":
                return self.objects.setdefault(f"{path}/{body['metadata']['name']}", body)
            case "PATCH" if collection == NODES_PATH and name in self.nodes:
                apply_merge_patch(self.nodes[name], body)
                return self._get_node(name)
            case "DELETE" if collection == NODES_PATH and name in self.nodes:
                return self.nodes.pop(name)
        raise ApiError(f"{method} {url}", 404, {"message": "not found"})
