"""The charts of docs/recipes.md and metrics-server's, rendered and sent to a real API server."""

import json
import subprocess

import pytest
import yaml

from kubewright.config.kubernetes import METRICS_PORTS
from kubewright.core.custom_manifests import load_manifests
from tests.addons.recipes import EXAMPLES, build_config
from tests.addons.support import build_static_config, plan_releases, validate_values
from tests.harness.api_server import run_api_server
from tests.upstream import programs

# Keys that values.yaml leaves to a subchart.
SUBCHART_KEYS = {"grafana.adminPassword is not a value"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Not the session's API server, which other tests need without these CRDs."""
    with run_api_server(tmp_path_factory.mktemp("api-server")) as server:
        yield server


def render_chart(name, version, namespace, values):
    chart = programs.find_chart(f"{name}-{version}")
    assert set(validate_values(chart, values)) <= SUBCHART_KEYS
    flags = [f"--namespace={namespace}", "--kube-version=1.34.3", "--include-crds", "--skip-tests"]
    command = ["helm", "template", name, chart, "--values=-", *flags]
    output = subprocess.check_output(command, input=json.dumps(values), text=True)
    # CRDs have the plain scalar `=`, for which PyYAML has a tag but no constructor.
    loader = type("Loader", (yaml.CSafeLoader,), {})
    loader.add_constructor("tag:yaml.org,2002:value", loader.construct_yaml_str)
    return list(filter(None, yaml.load_all(output, loader)))


def apply_recipe(server, title):
    """Create its namespaces and CRDs, check its objects in a dry run, and return them by kind."""
    addons = build_config(EXAMPLES[title]).addons
    manifests, objects_by_kind = load_manifests(addons.manifests), {}
    for name in addons.sort_custom_addons():
        entry = addons.custom_addons[name]
        objects = manifests.get(name) or render_chart(
            name, entry.version, entry.namespace, entry.values
        )
        for item in objects:
            objects_by_kind.setdefault(item["kind"], []).append(item)
        if crds := [item for item in objects if item["kind"] == "CustomResourceDefinition"]:
            server.apply(crds)
            server.kubectl("wait", "--for=condition=Established", "crd", "--all")
        for namespace in (item for item in objects if item["kind"] == "Namespace"):
            labels = namespace["metadata"]["labels"]
            # This API server also warns, which a dry run of a workload needs to see violations.
            warn_level = labels["pod-security.kubernetes.io/enforce"]
            labels["pod-security.kubernetes.io/warn"] = warn_level
            server.apply([namespace], "--field-manager=recipe")  # `dry_run` applies it unlabelled
        server.dry_run([item for item in objects if item not in crds], entry.namespace)
    return objects_by_kind


def index_by_name(objects):
    return {item["metadata"]["name"]: item for item in objects}


def test_issuer_uses_the_ingress_class_of_the_chart(server):
    objects = apply_recipe(server, "Ingress with certificates")
    (solver,) = objects["ClusterIssuer"][0]["spec"]["acme"]["solvers"]
    assert solver["http01"]["ingress"]["ingressClassName"] in index_by_name(objects["IngressClass"])
    assert index_by_name(objects["Service"])["traefik"]["spec"]["type"] == "LoadBalancer"


def test_monitoring_scrapes_the_exposed_ports(server):
    objects = apply_recipe(server, "Monitoring")
    services = index_by_name(objects["Service"])
    for component, port in METRICS_PORTS.items():
        spec = services[f"kube-prometheus-stack-kube-{component.removeprefix('kube-')}"]["spec"]
        assert spec["ports"][0]["targetPort"] == port
        assert list(spec["selector"].values()) == [component]
    assert services["kube-prometheus-stack-grafana"]["spec"]["ports"][0]["port"] == 80
    assert "admin-password" in str(objects["Secret"])
    assert objects["Prometheus"][0]["spec"]["serviceMonitorSelector"] == {}


def test_longhorn_receives_its_settings(server):
    config_maps = index_by_name(apply_recipe(server, "Longhorn")["ConfigMap"])
    settings = yaml.safe_load(
        config_maps["longhorn-default-setting"]["data"]["default-setting.yaml"]
    )
    assert settings["create-default-disk-labeled-nodes"] is True
    assert settings["node-drain-policy"] == "block-for-eviction-if-contains-last-replica"


@pytest.mark.parametrize("version", ["1.33.4", "1.34.3"])
def test_metrics_server_verifies_kubelets(server, version):
    addons = {"metricsServer": {"enabled": True}}
    cluster = build_static_config(addons=addons, kubernetes={"version": version})
    release = plan_releases(cluster)["metrics-server"]
    objects = render_chart(*(release[key] for key in ("name", "version", "namespace", "values")))
    server.dry_run(objects, release["namespace"])
    (deployment,) = (item for item in objects if item["kind"] == "Deployment")
    assert deployment["spec"]["replicas"] == 2
    assert "insecure" not in str(deployment["spec"]["template"]["spec"]["containers"][0]["args"])
