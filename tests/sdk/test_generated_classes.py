"""The program's classes, the plugin's models and released state use the same property names."""

import json
import typing

import pytest

from kubewright.core.properties import PropertyModel
from kubewright.provider.registry import CLASS_PATHS, load_resource_class
from scripts.generate_sdk import SDK_DIRECTORY, generate_modules
from tests.environment import ROOT

STATE_FILES = sorted((ROOT / "tests/compatibility/states").glob("*.json"))
# Stored keys that need no field: the format version, and an output that nothing reads any more.
IGNORED_KEYS = {"stateFormat", "since"}


def test_the_generated_modules_are_up_to_date():
    actual = {path: path.read_text() for path in SDK_DIRECTORY.glob("[!_]*.py")}
    assert actual == generate_modules(), "Run `python scripts/generate_sdk.py`."


@pytest.mark.parametrize("token", CLASS_PATHS)
def test_a_resource_type_lists_only_fields_that_exist(token):
    resource = load_resource_class(token)
    assert {*resource.diff_ignored_inputs, *resource.replace_on} <= {*resource.inputs.model_fields}
    assert {*resource.computed_outputs, *resource.secret_outputs} <= {
        *resource.outputs.model_fields
    }


def find_unknown_keys(annotation, value):
    """Yield each key in `value`, at any depth, that the models in `annotation` would drop."""
    if isinstance(value, list):
        for item in value:
            yield from find_unknown_keys(annotation, item)
    elif not isinstance(annotation, type):
        for argument in typing.get_args(annotation):
            yield from find_unknown_keys(argument, value)
    elif issubclass(annotation, PropertyModel) and value and "ciphertext" not in value:
        fields = {field.alias: field for field in annotation.model_fields.values()}
        for key, item in value.items():
            if key in fields:
                yield from find_unknown_keys(fields[key].annotation, item)
            elif key not in IGNORED_KEYS and not key.startswith("__"):
                yield f"{annotation.__name__}.{key}"


@pytest.mark.parametrize("state_file", STATE_FILES, ids=lambda path: path.stem)
def test_every_property_of_a_released_state_has_a_field(state_file):
    """A field that is renamed without an alias would silently take its default."""
    resources = json.loads(state_file.read_text())["state"]["deployment"]["resources"]
    plugin_resources = [resource for resource in resources if resource["type"] in CLASS_PATHS]
    assert plugin_resources
    for stored in plugin_resources:
        resource = load_resource_class(stored["type"])
        assert list(find_unknown_keys(resource.inputs, stored["inputs"])) == []
        assert list(find_unknown_keys(resource.outputs, stored["outputs"])) == []
