"""Declares `addons.charts` and `addons.manifests` in the order of their `dependsOn`."""

from collections.abc import Mapping, Sequence

import pulumi
from pulumi import Input, ResourceOptions

from kubewright.components import kubernetes
from kubewright.components.addons import custom_manifest, helm
from kubewright.components.context import ClusterContext
from kubewright.components.control_plane import ControlPlaneHandle
from kubewright.components.sdk.index import ReleaseGuard
from kubewright.config.custom_addons import CustomChart
from kubewright.core.manifests import Manifest


def declare_custom_addons(
    cluster: ClusterContext,
    control_plane: ControlPlaneHandle,
    objects_by_name: Mapping[str, Sequence[Manifest]],
    *,
    kubeconfig: Input[str],
    depends_on: Sequence[pulumi.Resource],
) -> dict[str, list[pulumi.Resource]]:
    """The resources of each entry, by its name."""
    addons, credentials = cluster.config.addons, cluster.cloud.credentials
    provider = kubernetes.declare_provider(
        f"{cluster.name}-custom-addons",
        kubeconfig,
        control_plane.resource.id,
        ResourceOptions(parent=cluster.parent),
        overwrite=True,
    )
    resources_by_name: dict[str, list[pulumi.Resource]] = {}
    for name in addons.sort_custom_addons():
        entry = addons.custom_addons[name]
        dependencies = [resource for key in entry.depends_on for resource in resources_by_name[key]]
        # A destroy skips the deletions, so no finalizer, webhook or dead API server can block it.
        opts = ResourceOptions(
            parent=cluster.parent,
            depends_on=[*depends_on, *dependencies],
            deleted_with=control_plane.resource,
        )
        provider_opts = opts.merge(ResourceOptions(provider=provider))
        if not isinstance(entry, CustomChart):
            resources_by_name[name] = custom_manifest.declare_objects(
                cluster.name,
                addons.manifests[name],
                objects_by_name[name],
                credentials,
                provider_opts,
            )
            continue
        logical_name = f"{cluster.name}/{entry.namespace}/{name}"
        release = helm.declare_custom_release(logical_name, name, entry, credentials, provider_opts)
        guard = ReleaseGuard(
            logical_name,
            ssh_options=cluster.ssh_options,
            secrets=cluster.api_secrets,
            api=control_plane.api,
            namespace=entry.namespace,
            release=name,
            delete_data=entry.delete_data,
            opts=opts.merge(ResourceOptions(depends_on=[release])),
        )
        resources_by_name[name] = [release, guard]
    return resources_by_name
