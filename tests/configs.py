"""Builders of cluster configs, and accessors for their validation errors."""

import copy

import pytest
import yaml

from kubewright import ConfigError, parse_config
from tests import environment

HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g"


def build_host_entry(number):
    return {"address": f"192.0.2.{number}", "hostKey": HOST_KEY}


def build_local_config(control_planes=3, version="1.34.3", **pools):
    return {
        "name": "t",
        "kubernetes": {"version": version},
        "cloud": {"kind": "local"},
        "controlPlane": {"count": control_planes},
        "pools": {name: {"count": count} for name, count in pools.items()},
    }


def read_cluster_config(file):
    return yaml.safe_load(file.read_text())["config"]["kubewright:cluster"]


def read_example_config(stack):
    return read_cluster_config(environment.ROOT / f"Pulumi.{stack}.yaml")


def build_example_config(stack, **overrides):
    """The example config of `stack`. Each key of `overrides` is a path with `__` for each dot."""
    return copy_with_values(
        read_example_config(stack), {k.replace("__", "."): v for k, v in overrides.items()}
    )


def copy_with_values(data, overrides):
    """A deep copy of `data`. Each key of `overrides` is a dotted path or a tuple of keys."""
    data = copy.deepcopy(data)
    for path, value in overrides.items():
        *parents, leaf_key = path.split(".") if isinstance(path, str) else path
        section = data
        for key in parents:
            section = section.setdefault(key, {})
        section[leaf_key] = value
    return data


def get_field_errors(data):
    with pytest.raises(ConfigError) as raised:
        parse_config(data)
    for error in raised.value.faults:
        assert error.path and error.rule and error.fix, error
    return raised.value.faults


def get_error_paths(data):
    return [error.path for error in get_field_errors(data)]


def get_error_texts(data):
    """The rule and the fix of each validation error, by key path."""
    text_by_path = {}
    for error in get_field_errors(data):
        text_by_path[error.path] = text_by_path.get(error.path, "") + f"{error.rule}. {error.fix}. "
    return text_by_path
