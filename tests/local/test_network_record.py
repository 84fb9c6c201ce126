"""network.json outlives a package upgrade, so its keys are fixed."""

import json

from kubewright.local_runtime.network import Network


def test_existing_record_is_read_and_written_with_the_same_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBEWRIGHT_LOCAL_HOME", str(tmp_path))
    record = {
        "subnet": "10.213.7.0/24",
        "pod_range": "10.64.0.0/16",
        "service_range": "10.96.0.0/16",
        "leases": {},
    }
    path = tmp_path / "networks/uid/network.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(record))

    Network("uid").acquire_lease("node", pod_network=True)

    leases = {"node": {"address": "10.213.7.32", "pod_subnet": "10.64.0.0/24"}}
    assert json.loads(path.read_text()) == record | {"leases": leases}
