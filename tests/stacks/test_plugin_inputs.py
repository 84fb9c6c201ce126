"""The plugin accepts the inputs that the program builds from a stack file alone."""

import pytest

from kubewright import load_config, plan_cluster
from kubewright.cli.new import TEMPLATE_DIRECTORY
from kubewright.core.properties import UNKNOWN
from kubewright.provider.registry import load_resource_class
from kubewright.stacks import plan
from tests.environment import ROOT

FILES = [*sorted(ROOT.glob("Pulumi.*.yaml")), *sorted(TEMPLATE_DIRECTORY.iterdir())]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_first_preview_passes_every_check(file, monkeypatch):
    for placeholder in ("SECRET", "UNKNOWN"):
        monkeypatch.setattr(plan, placeholder, UNKNOWN)
    declared = plan_cluster(load_config(file)).resources
    plugin_resources = [r for r in declared if r.custom and r.type.startswith("kubewright:")]
    assert plugin_resources
    for planned in plugin_resources:
        resource = load_resource_class(planned.type)(logger=None)
        inputs = resource.inputs.model_validate(planned.inputs)
        if not planned.type.startswith("kubewright:local:"):  # their checks require root
            resource.check(inputs, None)
        resource.describe_changes(inputs, None)
