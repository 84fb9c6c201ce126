"""Declares the objects of one entry of `addons.manifests`.

Each object is its own resource. `yaml.v2.ConfigGroup` would hide them from `kubewright plan`, name
them after the entry, and give all of them the same deletion options.
"""

import itertools
from collections.abc import Sequence

import pulumi
from pulumi import Output, ResourceOptions

from kubewright.components import kubernetes
from kubewright.components.addons.placeholders import substitute_secrets
from kubewright.components.credentials import Credentials
from kubewright.config.custom_addons import CustomManifest, find_placeholders
from kubewright.core import custom_manifests
from kubewright.core.custom_manifests import CRD, GroupKind, get_group_kind, get_object_id
from kubewright.core.manifests import Manifest

_WORKLOAD_KINDS = {
    ("", "Pod"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("batch", "Job"),
}
# The Kubernetes plugin would wait for their pods or addresses, which may be deployed much later.
_UNAWAITED_KINDS = {
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("", "Service"),
    ("networking.k8s.io", "Ingress"),
}
# Pods are rejected or fail until objects of these API groups exist.
_PREREQUISITE_GROUPS = {
    "",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
}
_COMMON_VERSIONS = [
    f"v{major}{suffix}"
    for major in (1, 2)
    for suffix in ("", "alpha1", "alpha2", "alpha3", "beta1", "beta2", "beta3")
]


def declare_objects(
    cluster_name: str,
    settings: CustomManifest,
    objects: Sequence[Manifest],
    credentials: Credentials,
    opts: ResourceOptions,
) -> list[pulumi.Resource]:
    defined_kinds = {
        custom_manifests.get_defined_kind(item) for item in objects if get_group_kind(item) == CRD
    }

    def get_stage(item: Manifest) -> int:
        return _get_stage(get_group_kind(item), defined_kinds)

    resources: list[pulumi.Resource] = []
    for _, stage in itertools.groupby(sorted(objects, key=get_stage), get_stage):
        stage_opts = opts.merge(ResourceOptions(depends_on=list(resources)))
        resources += [
            _declare_object(cluster_name, settings, item, credentials, stage_opts) for item in stage
        ]
    return resources


def _get_stage(group_kind: GroupKind, defined_kinds: set[GroupKind]) -> int:
    """Objects are created in ascending order of stage, and deleted in descending order."""
    if group_kind in (CRD, ("", "Namespace")):
        return 0
    if group_kind in defined_kinds:  # may need the entry's own webhook or finalizing controller
        return 3
    return 1 if group_kind[0] in _PREREQUISITE_GROUPS and group_kind not in _WORKLOAD_KINDS else 2


def _build_await_annotations(group_kind: GroupKind, wait: bool) -> dict[str, str]:
    if group_kind == CRD:
        return {"pulumi.com/waitFor": "condition=Established"}
    is_skipped = group_kind in _UNAWAITED_KINDS or (group_kind in _WORKLOAD_KINDS and not wait)
    return {"pulumi.com/skipAwait": "true"} if is_skipped else {}


def _declare_object(
    cluster_name: str,
    settings: CustomManifest,
    item: Manifest,
    credentials: Credentials,
    opts: ResourceOptions,
) -> pulumi.Resource:
    group_kind, object_id = get_group_kind(item), get_object_id(item)
    inputs = {key: substitute_secrets(value, credentials) for key, value in item.items()}
    own_annotations = item["metadata"].get("annotations") or {}
    if "pulumi.com/waitFor" not in own_annotations and (
        annotations := _build_await_annotations(group_kind, settings.wait)
    ):
        inputs["metadata"]["annotations"] = annotations | own_annotations
    secret_keys = [key for key, value in item.items() if find_placeholders(value)]
    if group_kind == custom_manifests.SECRET:
        inputs |= {key: Output.secret(inputs[key]) for key in ("data", "stringData") if key in item}
    # A patch is never replaced, and adopts the retained object if the entry returns.
    holds_data = group_kind in custom_manifests.DATA_KINDS
    # The type token contains the API version, whose change must update the same object.
    aliases = [
        pulumi.Alias(type_=kubernetes.get_token(api_version, object_id.kind, patch=holds_data))
        for version in _COMMON_VERSIONS
        if object_id.group and (api_version := f"{object_id.group}/{version}") != item["apiVersion"]
    ]
    timeout = f"{settings.timeout_seconds}s"
    object_opts = ResourceOptions(
        aliases=aliases,
        retain_on_delete=holds_data,
        # A controller may copy a value to the status.
        additional_secret_outputs=[*secret_keys, "status"] if secret_keys else None,
        custom_timeouts=pulumi.CustomTimeouts(create=timeout, update=timeout, delete=timeout),
    )
    # Without the entry's name, so that an object can move between entries. `::` delimits URNs.
    name = "/".join(filter(None, (cluster_name, object_id.namespace, object_id.name)))
    return kubernetes.declare_manifest(
        name.replace("::", "%3A%3A"), inputs, opts.merge(object_opts), patch=holds_data
    )
