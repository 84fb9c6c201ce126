"""Render every chart with Kubewright's values, and validate the result on a real API server.

    python -m tests.addons.render_charts CHART_DIRECTORY [CLOUD...]

CHART_DIRECTORY has a subdirectory for each chart of config/charts.py, from `helm pull --untar`.
The real engine runs each cloud's program against fake providers, so that every value is known.
"""

import argparse
import contextlib
import functools
import json
import re
import subprocess
import tempfile
from ipaddress import ip_address, ip_network
from pathlib import Path

import yaml

from kubewright import parse_config
from kubewright.components.addons.destination import STARTUP_TAINTS
from kubewright.components.addons.helm import merge_values
from kubewright.config import charts
from kubewright.kubeadm.settings import STOP_ON_DESTROY_LABEL
from tests import environment
from tests.addons import support
from tests.clouds.declared import get_created_manifests
from tests.clouds.fixture import CloudFixture, create_cloud_fixture, list_clouds
from tests.harness import api_server

_SERVICE_MONITOR_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


class StaticCloudFixture(CloudFixture):
    secrets = {"kubewright:sshPrivateKey": "not used by simulated hosts"}

    def create_plugins(self, exit_stack):
        return []

    def build_config(self):
        return support.build_static_config()


def iter_variants(cloud_fixture):
    """Each CNI plugin with each routing mode that the cloud supports."""
    cluster = cloud_fixture.build_config()
    supports_native_routing = "native" in parse_config(cluster).cloud.supported_features
    for routing in ("overlay", "native") if supports_native_routing else ("overlay",):
        for cni in ("cilium", "flannel"):
            settings = {"kubernetes": {"cni": cni, "routing": routing}}
            if routing == "native":  # the pod CIDR must then be inside the network's CIDR
                settings["kubernetes"]["podCidr"] = "10.0.128.0/17"
            if cloud_fixture.autoscales and cni == "flannel":
                settings["autoscaler"] = {"serviceMonitor": True}
            yield f"{cni}, {routing}", merge_values(cluster, settings)
    for title, settings in cloud_fixture.chart_cases.items():
        yield title, merge_values(cluster, settings)


def render_release(chart_directory, release, version):
    chart = chart_directory / release["chart"]
    chart_version = yaml.safe_load((chart / "Chart.yaml").read_text())["version"]
    assert chart_version == release["version"], (
        f"{chart} is {chart_version}, not {release['version']}"
    )
    assert not (errors := support.validate_values(chart, release["values"])), errors
    flags = [f"--namespace={release['namespace']}", f"--kube-version={version}", "--skip-tests"]
    rendered = subprocess.run(
        ["helm", "template", release["name"], chart, "--values=-", *flags],
        input=json.dumps(release["values"]),
        text=True,
        stdout=subprocess.PIPE,
        check=True,
    )
    return list(filter(None, yaml.load_all(rendered.stdout, yaml.CSafeLoader)))


def _find_values(value, key):
    """Every value of `key`, at any depth."""
    if isinstance(value, dict):
        yield from [value[key]] if key in value else ()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _find_values(item, key)


def check_consistency(objects, steps, config):
    """Check what a dry run does not: Secret references, tolerations and the approver's rules."""
    secrets = {
        o["metadata"]["name"]: o.get("stringData") or o.get("data") or {}
        for o in objects
        if o["kind"] == "Secret"
    }
    node_settings = next(s.inputs["node"] for s in steps if s.kind == "ControlPlane")
    taints = [*STARTUP_TAINTS, *(re.split("[=:]", taint)[0] for taint in node_settings["taints"])]
    for workload in (o for o in objects if o["kind"] in ("DaemonSet", "Deployment")):
        name, pod = workload["metadata"]["name"], workload["spec"]["template"]
        for reference in _find_values(pod, "secretKeyRef"):
            has_key = reference["key"] in secrets.get(reference["name"], {})
            assert has_key or reference.get("optional"), f"{name} lacks {reference}"
        secret_names = {r["name"] for r in _find_values(pod, "secretKeyRef")} | {
            *_find_values(pod, "secretName")
        }
        if secret_names & {*secrets}:
            annotations = pod["metadata"].get("annotations") or {}
            assert "kubewright.io/credentials" in annotations, f"{name} would keep old credentials"
        tolerations = pod["spec"].get("tolerations") or []
        tolerated = {t.get("key") for t in tolerations if t.get("effect") in (None, "NoSchedule")}
        if workload["kind"] == "Deployment":
            assert None in tolerated or tolerated >= {*taints}, f"{name} needs a ready worker"
        is_stopped_on_destroy = STOP_ON_DESTROY_LABEL in workload["metadata"].get("labels", {})
        assert is_stopped_on_destroy == (name == charts.CLUSTER_AUTOSCALER.name), name

    approver = next(o for o in objects if o["kind"] == "Deployment" and "approver" in str(o))
    approver_env = {e["name"]: e["value"] for e in next(_find_values(approver, "env"))}
    allowed_cidrs = [ip_network(cidr) for cidr in approver_env["PROVIDER_IP_PREFIXES"].split(",")]
    for node in (m for s in steps if s.kind == "WorkerPool" for m in s.inputs["machines"]):
        assert re.search(approver_env["PROVIDER_REGEX"], node["name"]), node
        assert any(ip_address(node["address"]) in cidr for cidr in allowed_cidrs), (
            node,
            allowed_cidrs,
        )
    assert not any(config.kubernetes.service_cidr[1] in cidr for cidr in allowed_cidrs)


def check_cluster(chart_directory, server, create_directory, cloud_fixture, cluster):
    with cloud_fixture.open_stack(
        create_directory(), merge_values(cluster, {"protect": False})
    ) as (stack, harness):
        stack.up()
    config, steps = parse_config(cluster), harness.call_log.find("create")
    objects = get_created_manifests(harness.call_log)
    releases = [step.inputs for step in harness.call_log.find("create", support.RELEASE_TOKEN)]
    if objects:
        server.dry_run(objects)
    for release in releases:
        rendered = render_release(chart_directory, release, config.kubernetes.version)
        server.dry_run(rendered, release["namespace"])
        objects += rendered
    check_consistency(objects, steps, config)
    return sorted(f"{release['chart']} {release['version']}" for release in releases), len(objects)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("chart_directory", type=lambda path: Path(path).resolve())
    parser.add_argument("clouds", nargs="*", default=["static", *list_clouds()])
    arguments = parser.parse_args()
    with contextlib.ExitStack() as exit_stack:
        root = exit_stack.enter_context(tempfile.TemporaryDirectory())

        def create_directory():
            return Path(tempfile.mkdtemp(dir=root))

        environment.prepare_tools(create_directory(), needs_machines=False)
        environment.isolate_network()
        server = exit_stack.enter_context(api_server.run_api_server(create_directory()))
        server.apply([yaml.safe_load(_SERVICE_MONITOR_CRD)])
        for cloud in arguments.clouds:
            create_fixture = (
                StaticCloudFixture
                if cloud == "static"
                else functools.partial(create_cloud_fixture, cloud)
            )
            for title, cluster in iter_variants(create_fixture()):
                names, object_count = check_cluster(
                    arguments.chart_directory, server, create_directory, create_fixture(), cluster
                )
                print(
                    f"{cloud} ({title}): {object_count} objects accepted; {', '.join(names)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
