"""The validation and the plan of `addons.charts`, `addons.manifests` and `addons.metricsServer`."""

import json

import pytest
import yaml

from kubewright import ConfigError, parse_config
from kubewright.cli.report import render_summary
from kubewright.stacks import running_config
from kubewright.stacks.plan import SECRET, plan_cluster, plan_program
from kubewright.stacks.program import declare
from kubewright.stacks.stack_file import StackFile
from tests import environment
from tests.addons.charts import build_object
from tests.addons.support import RELEASE_TOKEN, build_static_config, plan_releases
from tests.configs import (
    build_example_config,
    build_local_config,
    get_error_texts,
    read_cluster_config,
)

CHART = {"repository": "https://charts.example.com", "version": "1.0.0"}
MANIFEST = {"content": json.dumps(build_object("v1", "ConfigMap", "a"))}
SECRET_CHART = CHART | {"secrets": ["token"], "values": {"token": "${kubewright:token}"}}


def build_config(**addons):
    return build_local_config(1) | {"addons": addons}


def test_addons_of_the_production_example_appear_in_the_plan():
    file = environment.get_shared_file("examples/production/Pulumi.customized.yaml")
    addons = read_cluster_config(file)["addons"]
    config = parse_config(build_example_config("hetzner", addons=addons))
    plan = plan_cluster(config)
    releases = {release.inputs["name"]: release.inputs for release in plan.of_type(RELEASE_TOKEN)}
    assert releases["cert-manager"]["chart"] == "oci://quay.io/jetstack/charts/cert-manager"
    assert releases["cert-manager"]["values"] == {"crds": {"enabled": True}}
    assert releases["metrics-server"]["values"]["args"] == []
    (issuer,) = plan.of_type("kubernetes:cert-manager.io/v1:ClusterIssuer")
    assert issuer.inputs["metadata"] == {"name": "self-signed"}
    assert issuer.inputs["spec"] == {"selfSigned": {}}
    rows = [" ".join(line.split()) for line in render_summary(config, plan).splitlines()]
    assert "cert-manager cert-manager v1.19.1 in cert-manager -" in rows
    assert "issuer 1 ClusterIssuer cert-manager" in rows


def test_metrics_server_skips_verification_only_without_the_approver():
    addons = {"metricsServer": {"enabled": True}, "csrApprover": {"enabled": False}}
    cluster = build_static_config(addons=addons, kubernetes={"version": "1.33.4"})
    release = plan_releases(cluster)["metrics-server"]
    assert release["values"]["args"] == ["--kubelet-insecure-tls"]
    assert release["version"] == "3.13.1"  # metrics-server 0.9 needs Kubernetes 1.34


@pytest.mark.parametrize(
    ("addons", "path", "message"),
    [
        (
            {"charts": {"mesh": CHART}, "manifests": {"b": MANIFEST | {"dependsOn": ["mesch"]}}},
            "manifests.b.dependsOn[0]",
            "write mesh",
        ),
        ({"charts": {"a": CHART | {"dependsOn": ["a"]}}}, "charts.a.dependsOn", "cycle a -> a"),
        (
            {
                "charts": {"a": CHART | {"dependsOn": ["b"]}, "b": CHART | {"dependsOn": ["c"]}},
                "manifests": {"c": MANIFEST | {"dependsOn": ["a"]}},
            },
            "charts.a.dependsOn",
            "cycle a -> b -> c -> a",
        ),
        (
            {"charts": {"a": CHART | {"version": "1.x"}, "b": CHART | {"dependsOn": ["a"]}}},
            "charts.a.version",
            "must be an exact version",
        ),
        ({"charts": {"a": CHART}, "manifests": {"a": MANIFEST}}, "manifests.a", "name of a chart"),
        ({"manifests": {"a": {}}}, "manifests.a", "exactly one of"),
        ({"manifests": {"a": MANIFEST | {"path": "a.yaml"}}}, "manifests.a", "exactly one of"),
        ({"manifests": {"a": {"path": "https://example.com/a"}}}, "manifests.a.path", "local file"),
        ({"charts": {"a": CHART | {"chart": "repo/a"}}}, "charts.a.chart", "no repository"),
        ({"charts": {"a": CHART | {"timeout": "0s"}}}, "charts.a.timeout", "between 1s and 24h"),
        ({"charts": {"a": CHART | {"username": "ci"}}}, "charts.a", "needs both"),
        ({"charts": {"a": CHART | {"secrets": ["token"]}}}, "charts.a.secrets", "no placeholder"),
        ({"charts": {"a": SECRET_CHART | {"secrets": []}}}, "charts.a.secrets", "does not list"),
        ({"metricsServer": {"values": {"replicas": 3}}}, "metricsServer.values", "is disabled"),
        ({"metricsServer": {"enabled": True}}, "metricsServer.enabled", "cannot pull"),
    ],
)
def test_invalid_setting_gives_exactly_one_error(addons, path, message):
    errors = get_error_texts(build_config(**addons))
    assert list(errors) == [f"addons.{path}"]
    assert message in errors[f"addons.{path}"]


def test_only_the_values_with_a_secret_are_hidden():
    values = {"url": "a${kubewright:token}b", "size": 1}
    values["source"] = {"kind": "Secret", "value": "${kubewright:token}"}
    login = {"repository": "oci://example.com/charts", "username": "ci", "passwordSecret": "login"}
    secret = build_object("v1", "Secret", "a", stringData={"key": "inline"})
    cluster = build_config(
        charts={"a": SECRET_CHART | login | {"values": values}},
        manifests={"b": {"content": json.dumps(secret)}},
    )
    credentials = {"kubewright:token": "hunter2", "kubewright:login": "hunter2"}
    plan = plan_program(lambda: declare(parse_config(cluster), credentials))
    (release,) = plan.of_type(RELEASE_TOKEN)
    assert release.inputs["values"] == {"url": SECRET, "size": 1, "source": SECRET}
    assert release.inputs["repositoryOpts"] == {"username": "ci", "password": SECRET}
    assert plan.of_type("kubernetes:core/v1:Secret")[0].inputs["stringData"] == SECRET
    assert "hunter2" not in json.dumps(plan.to_dict())


@pytest.mark.parametrize(("wait", "skipped_kinds"), [(True, []), (False, ["Deployment"])])
def test_only_workloads_are_awaited(wait, skipped_kinds):
    objects = [build_object("apps/v1", "Deployment", "a"), build_object("v1", "Service", "a")]
    manifest = {"content": yaml.safe_dump_all(objects), "wait": wait}
    plan = plan_cluster(parse_config(build_config(manifests={"a": manifest})))
    kinds = [r.inputs["kind"] for r in plan.resources if "pulumi.com/skipAwait" in str(r.inputs)]
    assert kinds == [*skipped_kinds, "Service"]


def test_stack_file_warns_of_a_missing_secret_and_rejects_an_unencrypted_one(tmp_path):
    def get_warnings(value):
        cluster = build_config(charts={"a": SECRET_CHART})
        config = {"kubewright:cluster": cluster} | ({"kubewright:token": value} if value else {})
        (tmp_path / "Pulumi.test.yaml").write_text(yaml.safe_dump({"config": config}))
        stack_file = StackFile(tmp_path / "Pulumi.test.yaml")
        return list(stack_file.get_warnings(stack_file.parse_config()))

    assert get_warnings({"secure": "v1:abc"}) == []
    (warning,) = get_warnings(None)
    assert warning.startswith("addons.charts.a.secrets[0]: the secret kubewright:token is not set")
    with pytest.raises(ConfigError, match="kubewright:token is stored in plain text"):
        get_warnings("hunter2")


def test_running_program_reads_a_path_relative_to_the_stack_file(tmp_path, monkeypatch):
    cluster = build_config(manifests={"a": {"path": "a.yaml"}})
    for directory in ("program", "stacks"):
        (tmp_path / directory).mkdir()
    (tmp_path / "Pulumi.yaml").write_text("{name: a, main: program/, stackConfigDir: stacks}")
    stack_settings = {"config": {"kubewright:cluster": cluster}}
    (tmp_path / "stacks/Pulumi.plan.yaml").write_text(yaml.safe_dump(stack_settings))
    (tmp_path / "stacks/a.yaml").write_text(MANIFEST["content"])
    monkeypatch.chdir(tmp_path / "program")
    config = {"kubewright:cluster": json.dumps(cluster)}
    plan = plan_program(lambda: declare(running_config.read_config()), config)
    assert [resource.name for resource in plan.of_type("kubernetes:core/v1:ConfigMap")] == ["t/a"]
