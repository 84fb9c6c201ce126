"""Complete clusters under the real Pulumi engine."""

import base64
import configparser
import json

import pytest
import yaml

from tests import environment
from tests.clouds.declared import get_created_manifests
from tests.clouds.equinix_metal.api import PROJECT, TOKEN
from tests.clouds.equinix_metal.contract import EquinixMetalFixture
from tests.configs import build_example_config
from tests.harness import cloud_init
from tests.harness.call_log import is_sequential


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    cloud_fixture = EquinixMetalFixture()
    with cloud_fixture.open_stack(
        tmp_path_factory.mktemp("metal"), build_example_config("equinix-metal")
    ) as (stack, harness):
        stack.up()
        return cloud_fixture, stack, harness.call_log


def get_created_inputs(call_log, kind, name=""):
    (step,) = call_log.find("create", kind, name)
    return step.inputs


def parse_pool_section(call_log):
    document = configparser.ConfigParser()
    document.read_string(
        get_created_inputs(call_log, "Secret", "autoscaler")["stringData"]["cloud-config"]
    )
    assert document["global"]["project-id"] == f'"{PROJECT}"'
    return {key: json.loads(value) for key, value in document['nodegroupdef "general"'].items()}


def test_up_warns_that_the_service_has_closed(deployed):
    assert "Equinix Metal closed on 2026-06-30" in deployed[1].transcript


def test_the_devices_root_password_stays_secret(deployed):
    state = deployed[1].read_state_text()
    assert "rootPassword" in state and "marker-of-the-root-password" not in state


def test_api_address_is_assigned_before_bootstrap_and_passed_to_the_controller(deployed):
    cloud_fixture, _, call_log = deployed
    control_plane = get_created_inputs(call_log, "ControlPlane")
    address, files = control_plane["node"]["endpoint"]["host"], control_plane["node"]["files"]
    assert cloud_fixture.api.assigned == {address: control_plane["machines"][0]["id"]}
    assert is_sequential(call_log.find(kind="Assignment"), call_log.find(kind="ControlPlane"))
    assert address in files["/etc/kubewright/boot.d/10-api-address.sh"]
    assert "203.0.113.7/32" in files["/etc/kubewright/firewall.d/30-public.nft"]
    secret = get_created_inputs(call_log, "Secret", "metal-cloud-config")
    assert json.loads(secret["stringData"]["cloud-sa.json"]) == {
        "apiKey": TOKEN,
        "projectID": PROJECT,
        "metro": "fr",
        "eipTag": get_created_inputs(call_log, "ReservedIpBlock")["tags"][0],
        "eipHealthCheckUseHostIP": True,
    }


def test_the_autoscalers_defaults(deployed):
    call_log = deployed[2]
    release = get_created_inputs(call_log, "Release", "autoscaler")
    values, role = release["values"], "node-role.kubernetes.io/control-plane"
    chart = yaml.safe_load(
        environment.get_shared_file("data/cluster-autoscaler/values.yaml").read_text()
    )
    assert {*values} <= {*chart}
    assert (release["namespace"], values["cloudProvider"]) == ("kube-system", "equinixmetal")
    assert values["autoscalingGroups"] == [{"name": "general", "minSize": 1, "maxSize": 4}]
    flag_suffixes = ("unneeded-time", "delay-after-add", "unready-time")
    assert [values["extraArgs"][f"scale-down-{suffix}"] for suffix in flag_suffixes] == [
        "10m",
        "10m",
        "20m",
    ]
    assert values["serviceMonitor"]["enabled"] is False
    assert values["image"]["tag"].startswith("v1.35.")
    assert values["nodeSelector"] == {role: ""}
    assert values["extraEnv"] == {"METAL_CONTROLLER_NODE_IDENTIFIER_LABEL": role}
    assert int(values["extraArgs"]["v"]) < 3  # at 3 and above, it logs the user data
    assert TOKEN not in json.dumps(values)
    assert (
        get_created_inputs(call_log, "Secret", "autoscaler")["stringData"]["METAL_AUTH_TOKEN"]
        == TOKEN
    )
    section = parse_pool_section(call_log)
    assert section == {
        "project-id": PROJECT,
        "metro": "fr",
        "plan": "c3.small.x86",
        "os": "ubuntu_24_04",
        "billing": "hourly",
        "hostname-pattern": "prod-general-{{.RandString8}}",
        "cloudinit": section["cloudinit"],
    }


def test_an_autoscaled_devices_user_data_survives_go_templates_and_cloud_init(deployed):
    user_data = base64.b64decode(parse_pool_section(deployed[2])["cloudinit"]).decode()
    assert "{{" not in user_data
    assert cloud_init.get_schema_errors(user_data) == ""


def test_a_real_api_server_accepts_the_controller(deployed, api_server):
    assert "deployment.apps/cloud-provider-equinix-metal" in api_server.dry_run(
        get_created_manifests(deployed[2])
    )


@pytest.mark.e2e
def test_autoscaled_devices_are_deleted_after_the_autoscaler_drops_their_pool(tmp_path):
    cloud_fixture = EquinixMetalFixture()
    cluster = build_example_config(
        "equinix-metal", pools__burst={"autoscale": {"min": 0}}, protect=False
    )
    with cloud_fixture.open_stack(tmp_path, cluster) as (stack, harness):
        stack.up()
        name = get_created_inputs(harness.call_log, "Release", "autoscaler")["values"]["extraArgs"][
            "cluster-name"
        ]
        for pool in ("general", "burst"):
            cloud_fixture.api.add_device(pool, [f"k8s-cluster-{name}", f"k8s-nodepool-{pool}"])
        cloud_fixture.api.add_device("other-cluster", ["k8s-cluster-prod", "k8s-nodepool-general"])

        del stack.cluster["pools"]["burst"]
        stack.up()
        assert {"general", "burst"} & {*cloud_fixture.api.devices} == {"general"}
        call_log = harness.call_log.take()
        assert is_sequential(call_log.find("update", "Release"), call_log.find("delete", "Sweep"))

        stack.destroy()
        assert [*cloud_fixture.api.devices] == ["other-cluster"]
        assert is_sequential(
            harness.call_log.find("delete", "Teardown"), harness.call_log.find("delete", "Sweep")
        )
