"""`ClusterAutoscaler` on a cluster that Kubewright did not create, through the real engine."""

import base64
import json

from kubewright.config.charts import CLUSTER_AUTOSCALER
from tests.addons.charts import VALUES_TEMPLATE, write_chart
from tests.harness.engine import EngineHarness
from tests.harness.kubernetes import LiveKubernetes
from tests.harness.stack import Stack

PROGRAM = """
import pulumi
import pulumi_kubernetes

from kubewright.components.addons.autoscaler import CloudPart, ClusterAutoscaler, ScalingGroup
from kubewright.config.autoscaler import Autoscaler

secret = pulumi.Config("test").require_secret
provider = pulumi_kubernetes.Provider("any", kubeconfig=secret("kubeconfig"))
ClusterAutoscaler(
    "alone",
    Autoscaler(namespace="scaling"),
    cloud=CloudPart("civo", [ScalingGroup("workers", 0, 3)], secrets={"TOKEN": secret("token")}),
    kubernetes_version="1.34.3",
    digest_key=secret("kubeconfig"),
    opts=pulumi.ResourceOptions(provider=provider),
)
"""


def test_token_rotation_updates_the_secret_and_the_pod_annotation(api_server, tmp_path):
    charts = tmp_path / "charts"
    write_chart(charts, CLUSTER_AUTOSCALER.name, CLUSTER_AUTOSCALER.version, VALUES_TEMPLATE)

    with EngineHarness(LiveKubernetes(waits=False, charts=charts)) as harness:
        stack = Stack(tmp_path, {}, PROGRAM, harness.env)
        stack.set_secret("test:kubeconfig", api_server.kubeconfig)
        annotations = []
        for token in ("first-marker", "second-marker"):
            stack.set_secret("test:token", token)
            stack.up()
            objects = api_server.get("secret,configmap", "cluster-autoscaler", "-nscaling")
            secret, rendered = (item["data"] for item in objects["items"])
            assert base64.b64decode(secret["TOKEN"]).decode() == token
            assert token not in rendered["values"]
            annotations.append(json.loads(rendered["values"])["podAnnotations"])
        assert annotations[0] != annotations[1]
        assert not harness.call_log.find("delete", "Release")
        state = json.dumps(stack.get_resources())
        assert token not in state + stack.transcript
        assert secret["TOKEN"] not in state

        stack.destroy()
        remaining = api_server.get("secrets,configmaps", "-nscaling")
        assert not (remaining and remaining["items"])
        assert api_server.get("namespace/scaling")["status"]["phase"] == "Active"
