"""`pulumi up --continue-on-error`, with the real engine and simulated hosts."""

import pytest

from tests.config.samples import build_static_config
from tests.configs import build_host_entry
from tests.harness.engine import EngineHarness
from tests.harness.simulated import SimulatedHosts
from tests.harness.stack import Stack


# The engine skips the pool's update if the control plane's update fails.
@pytest.mark.parametrize("failing_kind", ["WorkerPool", "ControlPlane"])
def test_no_host_is_deleted_after_a_failed_or_skipped_drain(failing_kind, tmp_path):
    hosts = {"b": build_host_entry(2), "c": build_host_entry(3)}
    cluster = build_static_config({"kubernetes.cni": "none", "pools.web.hosts": hosts})
    with EngineHarness(SimulatedHosts()) as harness:
        stack = Stack(tmp_path, cluster, env=harness.env)
        stack.set_secret("kubewright:sshPrivateKey", "an-ssh-key")
        stack.up()
        del cluster["pools"]["web"]["hosts"]["c"]
        cluster["controlPlane"]["labels"] = {"changed": "yes"}
        harness.call_log.inject_failure("update", failing_kind)

        output = stack.up_expecting_failure("--continue-on-error")
        assert harness.call_log.find("delete", "HostClaim") == []
        assert "before it deletes any machine" in output

        stack.up()
        assert len(harness.call_log.find("delete", "HostClaim")) == 1
