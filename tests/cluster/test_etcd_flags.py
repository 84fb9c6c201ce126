"""A change of `etcdArgs` on three members, while a client writes."""

import pytest

from tests.cluster.clients import ConfigMapWriter
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config

pytestmark = pytest.mark.e2e


def test_members_restart_in_turn_and_an_unknown_flag_stops_at_the_first(tmp_path):
    with LiveCluster(tmp_path, build_local_config(3)) as live:
        live.up()
        machines = list(map(live.get_machine, live.get_nodes()))
        process_ids = {machine: machine.run("pidof", "etcd") for machine in machines}
        with ConfigMapWriter(live.kubeconfig) as writer:
            live.cluster["kubernetes"]["etcdArgs"] = {"no-such-flag": 1}
            output = live.up_expecting_failure()
            assert "flag provided but not defined: -no-such-flag" in output
            assert "was rolled back" in output
            assert sum(m.run("pidof", "etcd") != process_ids[m] for m in machines) == 1

            live.cluster["kubernetes"]["etcdArgs"] = {"quota-backend-bytes": 8589934592}
            live.up_and_verify()
        for machine in machines:
            metrics = machine.run("curl", "127.0.0.1:2381/metrics")
            assert "etcd_server_quota_backend_bytes 8.589934592e+09" in metrics
        assert writer.failures == []
        writer.assert_no_writes_lost()
