"""`pulumi up` is killed repeatedly at different steps, and then rerun."""

import random
import signal

import pytest

from kubewright import parse_config
from kubewright.config.machines import build_machine_specs
from tests.cluster.clients import ConfigMapWriter
from tests.cluster.interruption import interrupt_up
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config

pytestmark = pytest.mark.e2e


def test_a_rerun_converges_wherever_up_was_killed(tmp_path):
    rng = random.Random(1)
    with LiveCluster(tmp_path, build_local_config(3, "1.33.4", general=2)) as live:
        for trigger_text in (
            "local:Machine",
            "starting etcd",
            "ControlPlane t creating",
            ": joining",
        ):
            interrupt_up(live, rng, trigger_text)
        live.up_and_verify()
        live.pulumi("refresh", "--yes", "--clear-pending-creates")
        assert "pending operations" not in live.pulumi("preview").stdout
        with ConfigMapWriter(live.kubeconfig) as writer:
            for group in (live.cluster["controlPlane"], live.cluster["pools"]["general"]):
                group["generation"] = 1
            for trigger_text in (
                "joining etcd",
                "starting the API server",
                ": leaving",
                "joining etcd",
            ):
                interrupt_up(live, rng, trigger_text)
            assert "The next `pulumi up` resumes from here" in interrupt_up(
                live, rng, ": leaving", signal.SIGINT
            )
            live.up_and_verify()
            assert live.get_voting_members() == sorted(live.get_nodes("cp"))

            live.cluster["kubernetes"]["version"] = "1.34.3"
            last_drain = f"{max(live.get_nodes('general'))}: draining"
            for trigger_text in (": upgrading", ": draining", ": upgrading", last_drain):
                interrupt_up(live, rng, trigger_text)
            live.up_and_verify()
        versions = {
            node["status"]["nodeInfo"]["kubeletVersion"][:7] for node in live.get_nodes().values()
        }
        assert versions == {"v1.34.3"}
        assert writer.failures == []
        writer.assert_no_writes_lost()


def test_a_rolling_replacement_that_is_killed_and_then_reverted_keeps_the_quorum(tmp_path):
    rng = random.Random(2)
    with LiveCluster(tmp_path, build_local_config(3)) as live:
        live.up_and_verify()
        original_names = sorted(live.get_nodes())
        with ConfigMapWriter(live.kubeconfig) as writer:
            live.cluster["controlPlane"]["generation"] = 1
            third_name = build_machine_specs(parse_config(live.cluster), "cp")[2].name
            interrupt_up(live, rng, f"{third_name}: joining etcd")
            assert len(live.get_nodes().keys() - set(original_names)) == 2
            del live.cluster["controlPlane"]["generation"]
            live.up_and_verify()
        assert live.get_voting_members() == original_names
        assert writer.failures == []
        writer.assert_no_writes_lost()
