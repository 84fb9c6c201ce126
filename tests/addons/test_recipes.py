"""The examples of docs/charts.md and docs/recipes.md are valid and complete."""

import re

import pytest

from kubewright.config.secrets import find_secret_keys
from kubewright.stacks.plan import plan_cluster
from tests.addons.recipes import EXAMPLES, build_config
from tests.addons.support import RELEASE_TOKEN


@pytest.mark.parametrize("title", EXAMPLES)
def test_example_is_planned_and_sets_the_secrets_that_it_names(title):
    config = build_config(EXAMPLES[title])
    plan = plan_cluster(config)
    releases = {release.inputs["name"] for release in plan.of_type(RELEASE_TOKEN)}
    assert config.addons.custom_addons
    assert releases >= config.addons.charts.keys()
    configured_keys = re.findall(r"pulumi config set --secret (\S+)", EXAMPLES[title])
    assert configured_keys == list(find_secret_keys(config))
