"""A repair observes nothing without a quorum, so it can decide nothing."""

import asyncio
from functools import partial
from unittest.mock import Mock

import pytest

from kubewright.lifecycle.inputs import ApiAccess, KubernetesApiInputs
from kubewright.lifecycle.repair import observation
from tests.lifecycle.fake_cluster import FakeSshExecutor
from tests.lifecycle.test_reconciler import build_inputs, create_cluster  # noqa: F401 (a fixture)


@pytest.mark.parametrize(("dead_count", "message"), [(2, "no quorum"), (3, "responds to SSH")])
def test_a_lost_majority_is_refused(build_inputs, monkeypatch, dead_count, message):  # noqa: F811
    inputs = build_inputs(1, 2, 3)
    cluster = create_cluster(inputs)
    for host in inputs.machines[:dead_count]:
        cluster.hosts[host.name].power_off()
    create_executor = partial(FakeSshExecutor, cluster)
    monkeypatch.setattr(observation, "SshExecutor", lambda *args, **_: create_executor(*args))
    api = ApiAccess(
        endpoint=inputs.node.endpoint, ca_certificate="", control_plane_hosts=inputs.machines
    )
    access = KubernetesApiInputs(secrets=inputs.secrets, api=api)
    with pytest.raises(observation.NoQuorumError, match=message):
        asyncio.run(observation.observe_cluster(access, {}, Mock()))
