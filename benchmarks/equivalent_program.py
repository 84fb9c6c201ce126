"""A Pulumi program that declares the resources in resources.json, as one written by hand would.

A resource uses its class in the provider's typed SDK wherever Kubewright does. All inputs are
literals, so the program reads no config, computes nothing and never imports Kubewright.
"""

import gc
import importlib
import json
import re
import warnings
from pathlib import Path

import pulumi

_SECRET_KEY = "4dabf18193072939515e22adb298388d"
_TYPED_PACKAGES = ("hcloud", "gcp", "equinix-metal")
_HELM_RELEASE = "kubernetes:helm.sh/v3:Release"


def restore_secrets(value):
    if isinstance(value, list):
        return list(map(restore_secrets, value))
    if not isinstance(value, dict):
        return value
    if _SECRET_KEY in value:
        return pulumi.Output.secret(json.loads(value["plaintext"]))
    return {key: restore_secrets(item) for key, item in value.items()}


def find_sdk_class(token):
    package, module, class_name = token.split(":")
    if token == _HELM_RELEASE:
        return importlib.import_module("pulumi_kubernetes.helm.v3").Release
    if package not in _TYPED_PACKAGES:
        return None
    module_name = f"pulumi_{package.replace('-', '_')}.{module.partition('/')[0]}"
    return getattr(importlib.import_module(module_name.removesuffix(".index")), class_name)


def convert_to_snake_case(key):
    return re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", key).lower()


def declare_resource(state, resource_by_urn, version_by_urn):
    token, name = state["type"], state["urn"].split("::")[-1]
    inputs = restore_secrets(state.get("inputs", {}))
    provider_urn = state.get("provider", "").rpartition("::")[0]
    dependency_urns = state.get("dependencies", [])
    opts = pulumi.ResourceOptions(
        parent=resource_by_urn.get(state.get("parent")),
        provider=resource_by_urn.get(provider_urn),
        version=version_by_urn.get(provider_urn),
        depends_on=[resource_by_urn[urn] for urn in dependency_urns] if state.get("custom") else [],
        protect=state.get("protect", False),
    )
    if not state.get("custom"):
        return pulumi.ComponentResource(token, name, None, opts)
    if token.startswith("pulumi:providers:"):
        opts.version = version_by_urn[state["urn"]] = inputs.pop("version", None)
        return pulumi.ProviderResource(token.rpartition(":")[2], name, inputs, opts)
    if sdk_class := find_sdk_class(token):
        inputs.pop("compat", None)  # Release sets it itself
        return sdk_class(name, opts, **{convert_to_snake_case(k): v for k, v in inputs.items()})
    return pulumi.CustomResource(token, name, inputs, opts)


def main():
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    gc.set_threshold(100_000)  # as in Kubewright's program
    root_state, *states = json.loads(Path("resources.json").read_text())
    resource_by_urn, version_by_urn = {}, {}
    for state in states:
        resource_by_urn[state["urn"]] = declare_resource(state, resource_by_urn, version_by_urn)
    for name, value in restore_secrets(root_state["outputs"]).items():
        pulumi.export(name, value)


if __name__ == "__main__":
    main()
