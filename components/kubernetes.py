"""Declares Kubernetes providers, and manifests as their resources."""

import functools
from typing import Any

from pulumi import Input, Output, ResourceOptions
lazy from pulumi_kubernetes import Provider

from kubewright.components.resource import TokenResource, require_distribution
from kubewright.core.manifests import Manifest


@functools.cache
def require_sdk() -> str:
    """The version of pulumi-kubernetes. Call it before using a lazy import of that package.

    If the package is missing, the error names the extra that installs it.
    """
    return require_distribution("pulumi-kubernetes", "kubernetes")


class KubernetesObject(TokenResource):
    """A manifest as a resource. The SDK's classes for these kinds take 0.3 s to import."""

    status: Output[dict[str, Any] | None]

    def __init__(self, token: str, name: str, manifest: Manifest, opts: ResourceOptions) -> None:
        # Pulumi selects the plugin to download by `version`.
        opts = opts.merge(ResourceOptions(version=require_sdk()))
        super().__init__(token, name, manifest, outputs=["status"], opts=opts)
        self.status = self._get_output("status")


def declare_provider(
    name: str,
    kubeconfig: Input[str],
    cluster_id: Input[str],
    opts: ResourceOptions,
    *,
    overwrite: bool = False,
) -> Provider:
    """Without `cluster_id`, a renewed kubeconfig would replace every resource on the cluster.

    With `overwrite`, an update takes back fields that another client has changed, and changes a
    ConfigMap or Secret in place instead of deleting and recreating it.
    """
    require_sdk()
    return Provider(
        name,
        kubeconfig=kubeconfig,
        cluster_identifier=cluster_id,
        enable_patch_force=overwrite or None,
        enable_config_map_mutable=overwrite or None,
        enable_secret_mutable=overwrite or None,
        opts=opts,
    )


def get_token(api_version: str, kind: str, *, patch: bool = False) -> str:
    group, _, version = api_version.rpartition("/")
    return f"kubernetes:{group or 'core'}/{version}:{kind}{'Patch' if patch else ''}"


def declare_manifest(
    name: str, manifest: Manifest, opts: ResourceOptions, *, patch: bool = False
) -> KubernetesObject:
    """With `patch`, a missing object is created, and an existing one is not taken over."""
    token = get_token(manifest["apiVersion"], manifest["kind"], patch=patch)
    if manifest["kind"] == "Secret":
        opts = opts.merge(ResourceOptions(additional_secret_outputs=["data", "stringData"]))
    return KubernetesObject(token, name, manifest, opts)
