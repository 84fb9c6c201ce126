"""Plans Helm releases, and validates their values against the charts' defaults and schemas."""

import functools
import json

import jsonschema
import yaml

from kubewright import parse_config
from kubewright.components.addons.helm import merge_values
from kubewright.stacks.plan import plan_cluster
from tests.configs import build_host_entry

RELEASE_TOKEN = "kubernetes:helm.sh/v3:Release"
# Mappings that charts fill with defaults, but that accept arbitrary keys.
_FREE_FORM_KEYS = {"args", "env", "extraArgs", "nodeSelector", "selector", "requests", "limits"}
# Read by the templates, though values.yaml only mentions them.
_COMMENTED_OUT_KEYS = {"flannel.mtu", "nodePort.range"}


def build_static_config(**settings):
    """Three control plane nodes and one worker, all on static hosts."""
    cluster = {
        "name": "prod",
        "kubernetes": {"version": "1.34.3"},
        "cloud": {"kind": "static", "endpoint": "api.example.com"},
        "controlPlane": {
            "hosts": {"a": build_host_entry(1), "b": build_host_entry(2), "c": build_host_entry(3)}
        },
        "pools": {"general": {"hosts": {"w1": build_host_entry(11)}}},
    }
    return merge_values(cluster, settings)


def plan_releases(cluster):
    """The inputs of each release that `cluster` declares, by release name."""
    return {
        r.inputs["name"]: r.inputs
        for r in plan_cluster(parse_config(cluster)).of_type(RELEASE_TOKEN)
    }


@functools.cache
def _load_chart_files(chart_directory):
    schema = chart_directory / "values.schema.json"
    defaults = yaml.load((chart_directory / "values.yaml").read_text(), yaml.CSafeLoader)
    return defaults, json.loads(schema.read_text()) if schema.exists() else {}


def validate_values(chart_directory, values):
    """Helm ignores a key that a chart does not know, and few charts have a strict schema."""
    defaults, schema = _load_chart_files(chart_directory)
    errors = jsonschema.Draft7Validator(schema).iter_errors(merge_values(defaults, values))
    return [
        *_find_unknown_keys(defaults, values, ""),
        *(f"{e.json_path}: {e.message}" for e in errors),
    ]


def _find_unknown_keys(defaults, values, path):
    for key, value in values.items():
        if key not in defaults and path + key not in _COMMENTED_OUT_KEYS:
            yield f"{path}{key} is not a value"
        elif isinstance(value, dict) and defaults[key] and key not in _FREE_FORM_KEYS:
            nested_defaults = defaults[key] if isinstance(defaults[key], dict) else {}
            yield from _find_unknown_keys(nested_defaults, value, f"{path}{key}.")
