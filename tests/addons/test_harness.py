"""The test API server and the fake Kubernetes provider, which other tests rely on."""

import json

import pytest

from tests.addons.charts import write_chart
from tests.harness.api_server import KubectlError
from tests.harness.engine import EngineHarness
from tests.harness.kubernetes import LiveKubernetes
from tests.harness.stack import Stack


def build_deployment(namespace="kube-system", **pod):
    labels = {"app": "probe"}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "probe", "namespace": namespace},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "probe", "image": "probe"}], **pod},
            },
        },
    }


def test_dry_run_is_strict_and_persists_nothing(api_server):
    api_server.dry_run([build_deployment(hostNetwork=True)])
    assert api_server.get("deployment/probe", "-nkube-system") is None
    with pytest.raises(KubectlError, match="hostNetwrk"):
        api_server.dry_run([build_deployment(hostNetwrk=True)])
    with pytest.raises(KubectlError, match="PodSecurity"):
        api_server.dry_run([build_deployment("elsewhere", hostNetwork=True)])


SERVICES_PROGRAM = """
import pulumi
import pulumi_kubernetes as k8s

kubeconfig = pulumi.Config("test").require_secret("kubeconfig")
opts = pulumi.ResourceOptions(provider=k8s.Provider("real", kubeconfig=kubeconfig))

def declare_service(name, opts=opts, **spec):
    spec["ports"] = [{"port": 80}]
    return k8s.core.v1.Service(name, metadata={"name": name}, spec=spec, opts=opts)

declare_service("plain", type="NodePort")
declare_service("load-balancer", type="LoadBalancer")
declare_service("podless", selector={"app": "none"})
unconfigured = k8s.Provider("unset", kubeconfig="")
declare_service("no-kubeconfig", pulumi.ResourceOptions(provider=unconfigured))
"""


@pytest.mark.e2e
def test_fake_provider_returns_live_objects_and_awaits_like_the_real_plugin(api_server, tmp_path):
    with EngineHarness(LiveKubernetes(timeout=2)) as harness:
        stack = Stack(tmp_path, {}, SERVICES_PROGRAM, harness.env)
        stack.set_secret("test:kubeconfig", api_server.kubeconfig)
        output = stack.up_expecting_failure("--continue-on-error")
        assert "Service load-balancer timed out" in output
        assert "Service podless timed out" in output
        assert "has no kubeconfig" in output
        (resource,) = [r for r in stack.get_resources() if r["urn"].endswith("::plain")]
        assert resource["outputs"]["spec"] == api_server.get("service/plain")["spec"]
        # This API server has no garbage collector, so a foreground deletion never completes.
        assert "timed out" in stack.run_expecting_failure("destroy", "--yes", "--skip-preview")
        assert "deletionTimestamp" in api_server.get("service/plain")["metadata"]


RELEASE_PROGRAM = """
import pulumi
from pulumi_kubernetes import Provider
from pulumi_kubernetes.helm.v3 import Release

provider = Provider("real", kubeconfig=pulumi.Config("test").require_secret("kubeconfig"))
inputs = pulumi.Config("kubewright").require_object("cluster")
Release("probe", **inputs, opts=pulumi.ResourceOptions(provider=provider))
"""


@pytest.mark.e2e
def test_release_that_times_out_stays_in_the_state_and_is_upgraded(api_server, tmp_path):
    write_chart(tmp_path, "probe", "v1.0.0", json.dumps(build_deployment("releases")))
    inputs = {"name": "probe", "namespace": "releases", "chart": "probe", "version": "v1.0.0"}
    inputs |= {"create_namespace": True, "timeout": 1}
    with EngineHarness(LiveKubernetes(charts=tmp_path)) as harness:
        stack = Stack(tmp_path, inputs, RELEASE_PROGRAM, harness.env)
        stack.set_secret("test:kubeconfig", api_server.kubeconfig)
        assert "Helm release probe failed" in stack.up_expecting_failure()
        inputs["skip_await"] = True
        stack.up("--refresh")
        status = stack.get_resources()[-1]["outputs"]["status"]
        assert (status["status"], status["revision"]) == ("deployed", 2)
        assert api_server.get("deployment/probe", "-nreleases")
        stack.destroy()
        assert api_server.get("deployment/probe", "-nreleases") is None
