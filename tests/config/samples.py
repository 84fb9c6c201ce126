"""Minimal valid configs that tests modify."""

from tests.configs import build_host_entry, copy_with_values


def build_local_config(changes=None):
    """A local cluster, with values set by dotted path."""
    data = {"name": "t", "kubernetes": {"version": "1.34.3"}, "pools": {"web": {"count": 2}}}
    return copy_with_values(data, changes or {})


def build_static_config(changes=None):
    data = {
        "name": "t",
        "kubernetes": {"version": "1.36.3"},
        "cloud": {"kind": "static", "endpoint": "api.example.com"},
        "controlPlane": {"hosts": {"a": build_host_entry(1)}},
    }
    return copy_with_values(data, changes or {})
