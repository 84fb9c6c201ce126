"""Observes a cluster through the Kubernetes and etcd APIs, without Kubewright's health model."""

import base64
import http.client
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

from kubewright.core.errors import OperationError
from kubewright.core.retry import wait_until_sync
from tests.cluster.live import BUSYBOX

CONFIG_MAPS_PATH = "/api/v1/namespaces/default/configmaps"
_PODS_PATH = "/api/v1/namespaces/default/pods"
_POD_START_TIMEOUT = 15
_ETCD_PKI = "/etc/kubernetes/pki/etcd"
_CONFIG_MAP_PREFIX = b"/registry/configmaps/default/"
# In an etcd range request, a null byte as both bounds selects every key.
_ALL_KEYS = {"key": "AA==", "range_end": "AA=="}


def map_concurrently(function, items):
    with ThreadPoolExecutor(len(items)) as executor:
        return list(executor.map(function, items))


def find_serving_errors(client, control_plane_machines, node_names):
    """Empty if every API server accepts a write and a new pod runs on every node."""

    def write_config_map(machine):
        body = {"metadata": {"generateName": "probe-"}}
        return client.get_status_code("POST", CONFIG_MAPS_PATH, body, f"{machine.address}:6443")

    status_codes = map_concurrently(write_config_map, control_plane_machines)
    errors = [
        f"a write to {machine.name} returned {code}"
        for machine, code in zip(control_plane_machines, status_codes, strict=True)
        if code != 201
    ]
    try:
        return errors or _find_pod_errors(client, node_names)
    except (OSError, http.client.HTTPException) as error:
        return [f"a pod request failed: {error!r}"]


def _build_pod(node_name, probe_id):
    return {
        "metadata": {"generateName": "probe-", "labels": {"probe": probe_id}},
        "spec": {
            "containers": [{"name": "probe", "image": BUSYBOX, "command": ["sleep", "600"]}],
            # Unlike nodeName, a selector needs the scheduler and a schedulable node.
            "nodeSelector": {"kubernetes.io/hostname": node_name},
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
            "terminationGracePeriodSeconds": 0,
        },
    }


def _find_pod_errors(client, node_names):
    def request_json(method, path, body=None):
        status_code, response = client.send_request(method, path, body)
        if status_code not in (200, 201):
            raise OSError(f"{method} {path} returned {status_code}: {response[:200]}")
        return json.loads(response)

    probe_id, pending_nodes = uuid.uuid4().hex, set(node_names)

    def update_pending_nodes():
        pods = request_json("GET", f"{_PODS_PATH}?labelSelector=probe%3D{probe_id}")["items"]
        pending_nodes.difference_update(
            pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"
        )
        return pending_nodes

    try:
        for name in node_names:
            request_json("POST", _PODS_PATH, _build_pod(name, probe_id))
        # A timeout is a probe result here, so this does not use the asserting `wait_until`.
        wait_until_sync(update_pending_nodes, timeout_seconds=_POD_START_TIMEOUT, interval=0.25)
    finally:
        request_json("DELETE", f"{_PODS_PATH}?labelSelector=probe")
    return [f"no new pod runs on {name}" for name in sorted(pending_nodes)]


def call_etcd(machine, path, body):
    """Calls the gRPC gateway of the etcd member on `machine`."""
    try:
        output = machine.run(
            *("curl", "-sS", "--max-time", "10", "--cacert", f"{_ETCD_PKI}/ca.crt"),
            *("--cert", f"{_ETCD_PKI}/healthcheck-client.crt"),
            *("--key", f"{_ETCD_PKI}/healthcheck-client.key"),
            *("--data", json.dumps(body), f"https://127.0.0.1:2379/v3/{path}"),
        )
    except OperationError as error:
        raise AssertionError(f"etcd on {machine.name} did not respond to {path}") from error
    response = json.loads(output)
    assert "header" in response, f"etcd on {machine.name} refused {path}: {output}"
    return response


def read_identical_data(machines):
    """Asserts that the members hold identical data at one revision, and returns it by key."""
    first_machine = machines[0]
    members = call_etcd(first_machine, "cluster/member/list", {})["members"]
    assert sorted(member.get("name", "") for member in members) == [m.name for m in machines]
    revision = call_etcd(first_machine, "kv/range", {"key": "AA=="})["header"]["revision"]

    def read_data(machine):
        entries = call_etcd(machine, "kv/range", _ALL_KEYS | {"revision": revision})["kvs"]
        return {base64.b64decode(entry["key"]): entry for entry in entries}

    expected, *others = map_concurrently(read_data, machines)
    for machine, actual in zip(machines[1:], others, strict=True):
        differing_keys = sorted(k for k in expected | actual if expected.get(k) != actual.get(k))
        assert not differing_keys, (
            f"etcd on {first_machine.name} and {machine.name} differ at revision {revision}"
            f" in {len(differing_keys)} keys, such as {differing_keys[:3]}"
        )
    return expected


def get_config_map_names(etcd_data):
    prefix = _CONFIG_MAP_PREFIX
    return {key.removeprefix(prefix).decode() for key in etcd_data if key.startswith(prefix)}
