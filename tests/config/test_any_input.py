"""Any value at any key path results in a config or a `ConfigError`."""

import pytest

from kubewright import ConfigError, load_config, parse_config
from kubewright.cli.new import TEMPLATE_DIRECTORY
from kubewright.config.parse import dump_explicit_fields
from tests.configs import copy_with_values

EDGE_CASE_VALUES = [None, True, -1, 1e300, "", "x ²", [], [[]], {"x": None}, {1: 2}]


def iter_key_paths(value, path=()):
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from iter_key_paths(item, (*path, key))


@pytest.mark.parametrize(
    "template", sorted(TEMPLATE_DIRECTORY.iterdir()), ids=lambda file: file.stem
)
def test_an_edge_case_value_gives_an_error_or_a_config_that_round_trips(template):
    base = load_config(template)
    explicit_fields, rejected_count = dump_explicit_fields(base), 0
    # The cloud-independent keys are tested with one cloud only.
    sections = None if base.cloud.kind == "static" else {"cloud"}
    for path in filter(None, iter_key_paths(base.model_dump(mode="json", include=sections))):
        for value in EDGE_CASE_VALUES:
            try:
                config = parse_config(copy_with_values(explicit_fields, {path: value}))
            except ConfigError as error:
                rejected_count += 1
                assert all(
                    field_error.fix != "correct the value" for field_error in error.faults
                ), error
            else:
                assert parse_config(dump_explicit_fields(config)) == config, (path, value)
    assert rejected_count > len(EDGE_CASE_VALUES)
