"""Bare machines become a cluster of the Kubernetes version that the examples use."""

import pytest

from tests.configs import build_local_config
from tests.upstream import checks

pytestmark = pytest.mark.cluster


def test_a_new_cluster_runs_the_pinned_versions_and_restores_a_snapshot(create_cluster):
    live = create_cluster(build_local_config(1, "1.36.3", general=1))
    live.up_and_verify()
    checks.assert_component_versions(live, "1.36.3")
    live.deploy_web()
    checks.assert_web_service_responds(live)
    checks.assert_restore_reverts_changes(live)
    checks.assert_web_service_responds(live)
