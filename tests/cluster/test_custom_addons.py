"""Charts and manifests on a cluster with controllers and a kubelet."""

import json

import pytest
import yaml

from tests.addons.charts import build_object, write_chart
from tests.cluster.live import LiveCluster, build_web_manifests
from tests.configs import build_local_config
from tests.harness.engine import EngineHarness
from tests.harness.kubernetes import LiveKubernetes
from tests.local.orphans import list_host_resources

pytestmark = [pytest.mark.e2e, pytest.mark.cluster]

# Its Service does not exist, so every deletion of a ConfigMap or Secret fails.
WEBHOOK = {
    "name": "unavailable.example.com",
    "admissionReviewVersions": ["v1"],
    "sideEffects": "None",
    "clientConfig": {"service": {"namespace": "default", "name": "missing"}},
    "rules": [
        {
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["DELETE"],
            "resources": ["configmaps", "secrets"],
        }
    ],
}


def test_workload_is_awaited_data_is_guarded_and_destroy_is_not_blocked(tmp_path):
    namespace = build_object("v1", "Namespace", "data")
    write_chart(tmp_path, "data", "1.0.0", json.dumps(namespace))
    config_map = build_object("v1", "ConfigMap", "finalized")
    config_map["metadata"]["finalizers"] = ["example.com/never-removed"]
    webhooks = build_object(
        "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "a", webhooks=[WEBHOOK]
    )
    content = yaml.safe_dump_all([*build_web_manifests(), config_map, webhooks])
    addons = {
        "charts": {"data": {"repository": "https://charts.example.com", "version": "1.0.0"}},
        "manifests": {"web": {"content": content}},
    }
    with (
        EngineHarness(LiveKubernetes(charts=tmp_path)) as harness,
        LiveCluster(tmp_path, build_local_config(1) | {"addons": addons}, env=harness.env) as live,
    ):
        live.up()
        assert live.get("deployment/web")["status"]["availableReplicas"] == 2
        assert "failed calling webhook" in live.kubectl("delete", "cm/finalized", check=False)

        del addons["charts"]
        assert "would delete Namespace data" in live.up_expecting_failure()
        assert live.get("namespace/data")["status"]["phase"] == "Active"

        uid = live.network.uid
        live.destroy()
        assert live.get_resources() == []
        assert list_host_resources(uid) == []
