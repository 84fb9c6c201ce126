"""Which Pulumi operations take the cluster lock, with the real engine and simulated hosts."""

from unittest.mock import AsyncMock

import pytest

from kubewright import ClusterLockedError
from kubewright.lifecycle.lock_hosts import select_lock_hosts
from tests.config.samples import build_static_config
from tests.harness.engine import EngineHarness
from tests.harness.simulated import SimulatedHosts
from tests.harness.stack import Stack

pytestmark = pytest.mark.e2e


def test_a_locked_cluster_refuses_any_update_and_a_destroy_but_no_preview(tmp_path):
    async def refuse(new, old, _):
        if select_lock_hosts(old or new):
            raise ClusterLockedError("locked by a test")

    cluster = build_static_config({"kubernetes.cni": "none", "protect": False})
    with EngineHarness(plugin := SimulatedHosts()) as harness:
        stack = Stack(tmp_path, cluster, env=harness.env)
        stack.set_secret("kubewright:sshPrivateKey", "an-ssh-key")
        stack.up()
        resource_count = len(stack.get_resources())

        plugin.lock = AsyncMock(acquire=refuse, is_update=False, error=None)
        assert stack.preview_changes("--refresh") == []
        assert "locked by a test" in stack.up_expecting_failure()
        plugin.lock.is_update = False  # a destroy runs no program
        output = stack.run_expecting_failure("destroy", "--yes", "--skip-preview")
        assert "locked by a test" in output
        assert len(stack.get_resources()) == resource_count
