"""`kubeProxy.mode: none`, before the user has installed a CNI plugin that replaces it."""

import pytest

from tests.cluster.live import LiveCluster
from tests.configs import build_local_config

pytestmark = pytest.mark.e2e


def test_a_worker_joins_without_kube_proxy_and_the_mode_cannot_change(tmp_path):
    config = build_local_config(1, general=1)
    config["kubernetes"] |= {"cni": "none", "kubeProxy": {"mode": "none"}}
    with LiveCluster(tmp_path, config) as live:
        live.up()
        assert len(live.get_nodes()) == 2
        objects = live.get("daemonsets,configmaps", "-n", "kube-system")["items"]
        names = {item["metadata"]["name"] for item in objects}
        assert "coredns" in names
        assert "kube-proxy" not in names
        assert live.preview_changes("--refresh") == []
        config["kubernetes"]["kubeProxy"]["mode"] = "iptables"
        assert "kubeProxy.mode: cannot change from none" in live.run_expecting_failure("preview")
