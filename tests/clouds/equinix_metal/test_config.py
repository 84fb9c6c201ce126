import subprocess
import sys
from datetime import date
from functools import partial

import pytest

from kubewright.config.parse import parse_config
from kubewright.stacks.plan import SECRET, plan_cluster
from tests import environment
from tests.clouds.declared import get_planned_inputs
from tests.configs import (
    build_example_config,
    build_host_entry,
    get_error_texts,
    read_cluster_config,
)

build_example = partial(build_example_config, "equinix-metal")


def test_reference_stack_file_equals_the_example_and_gets_the_closure_warning():
    config = parse_config(
        read_cluster_config(environment.get_shared_file("examples/Pulumi.equinix-metal.yaml"))
    )
    assert config == parse_config(build_example())
    placeholder, warning = config.get_warnings(date(2027, 1, 1))
    assert placeholder.startswith("access.ssh:")
    assert "closed on 2026-06-30" in warning and "cloud.kind: static" in warning


@pytest.mark.parametrize(("facility", "metro"), [("da11", "da"), ("ewr1", "ny"), ("AMS1", "am")])
def test_facility_resolves_to_its_metro(facility, metro):
    config = parse_config(build_example(cloud__metro=None, cloud__facility=facility))
    assert config.cloud.metro == metro
    assert (
        config.get_immutable_fields()
        == parse_config(build_example(cloud__metro=metro)).get_immutable_fields()
    )


@pytest.mark.parametrize(
    ("changes", "path", "expected"),
    [
        ({"cloud__projectId": None}, "cloud.projectId", "is required"),
        ({"cloud__metro": None}, "cloud.metro", "is required"),
        ({"cloud__metro": "frankfurt"}, "cloud.metro", "like fr"),
        ({"cloud__facility": "mrs1"}, "cloud.facility", "no known metro"),
        ({"cloud__facility": "da11"}, "cloud.facility", "not in the metro fr"),
        ({"cloud__publicPorts": [22]}, "cloud.publicPorts", "access.ssh"),
        ({"access__api": ["198.51.100.0/24"]}, "access.api", "cannot enforce"),
        ({"access": {"jumpHost": build_host_entry(4)}}, "access.ssh", "jump host"),
        (
            {"controlPlane": {"hosted": {"expose": "LoadBalancer"}}},
            "controlPlane.hosted",
            "does not support",
        ),
        ({"controlPlane__diskGb": 100}, "controlPlane.diskGb", "not supported when cloud.kind"),
        ({"pools__general__machineType": 'a"\\'}, "pools.general.machineType", "slug"),
        ({"pools__general__labels": {"pool": "x"}}, "pools.general.labels.pool", "autoscaler"),
        ({"pools__general__autoscale": {"min": 5}}, "pools.general.autoscale", "above max"),
        ({"pools__own": {"hosts": {"a": build_host_entry(4)}}}, "pools.own.hosts", "cannot reach"),
        (
            {"autoscaler__scaleDownUnreadyTime": "-5m"},
            "autoscaler.scaleDownUnreadyTime",
            "negative",
        ),
    ],
)
def test_validation_error_names_its_key_and_reason(changes, path, expected):
    assert expected in get_error_texts(build_example(**changes))[path]


def test_fixed_workers_get_the_firewall_and_the_autoscaler_exclusion_label():
    plan = plan_cluster(parse_config(build_example(pools__fixed={"count": 1})))
    values = get_planned_inputs(plan, "Release")["prod-cluster-autoscaler"]["values"]
    label = values["extraEnv"]["METAL_CONTROLLER_NODE_IDENTIFIER_LABEL"]
    for kind in ("ControlPlane", "WorkerPool"):
        (inputs,) = get_planned_inputs(plan, kind).values()
        assert label in inputs["node"]["labels"]
    worker_files = get_planned_inputs(plan, "WorkerPool")["prod-fixed"]["node"]["files"]
    assert [*worker_files] == ["/etc/kubewright/firewall.d/30-public.nft"]
    (autoscaled,) = get_planned_inputs(plan, "AutoscaledNodes").values()
    assert label not in autoscaled["marks"]["labels"]
    assert {device["userData"] for device in get_planned_inputs(plan, "Device").values()} == {
        SECRET
    }
    assert get_planned_inputs(plan, "equinix-metal")["prod"]["authToken"] == SECRET


def run_plan(setup=""):
    program = f"""
import sys
{setup}
from kubewright.cli.app import main
sys.exit(main(["plan", "Pulumi.equinix-metal.yaml"]))
"""
    command = [sys.executable, "-c", program]
    return subprocess.run(command, cwd=environment.ROOT, capture_output=True, text=True)


def test_importing_the_sdk_prints_no_deprecation_warning():
    result = run_plan()
    assert "equinix-metal:index/device:Device" in result.stdout
    assert "pkg_resources" not in result.stderr


def test_missing_pkg_resources_is_reported_with_the_extra():
    result = run_plan('sys.modules["pkg_resources"] = None')
    assert result.returncode == 1
    assert "setuptools<81" in result.stderr
    assert result.stderr.endswith("with the extra [equinix-metal].\n")


def test_planning_another_cloud_imports_no_client_that_it_does_not_call():
    program = """
import sys
from kubewright.cli.app import main
for stack in ("local", "stackit"):
    assert not main(["plan", f"Pulumi.{stack}.yaml"])
assert not [name for name in sys.modules if name.startswith(("pulumi_equinix", "stackit."))]
"""
    subprocess.run([sys.executable, "-c", program], cwd=environment.ROOT, check=True)
