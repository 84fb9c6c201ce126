"""The state of a stack whose hosted control plane is a bare API server."""

import json

from kubewright.kubeadm.settings import Endpoint, Secrets
from kubewright.lifecycle.inputs import ApiAccess, ReadinessInputs
from kubewright.stacks.cluster_state import ClusterState


def build_cluster_state(server, **fields):
    directory = server.kubeconfig_file.parent
    url = json.loads(server.kubeconfig)["clusters"][0]["cluster"]["server"]
    endpoint = Endpoint(host="127.0.0.1", port=int(url.rpartition(":")[2]))
    readiness = ReadinessInputs(
        secrets=Secrets(ca_key=(directory / "ca.key").read_text()),
        api=ApiAccess(
            endpoint=endpoint, direct=endpoint, ca_certificate=(directory / "ca.crt").read_text()
        ),
        nodes=[],
        expect_ready=True,
        version="1.34.3",
        service_cidr="10.96.0.0/16",
    )
    return ClusterState([], None, [], readiness, 0, **fields)
