"""Manifest builders that the workloads in the management cluster share."""

from collections.abc import Mapping, Sequence
from typing import Any

from pulumi import Input

from kubewright.config.hosted import Component, Hosted
from kubewright.core import manifests
from kubewright.core.manifests import (
    NOBODY_ID,
    Manifest,
    build_app_labels,
    build_manifest,
    build_security_context,
    build_topology_spread,
    build_volume_mount,
)
from kubewright.kubeadm.api_server import CONFIG_DIRECTORY, expand_flags

# Each workload mounts its own Secret of keys and config files at `CONFIG_DIRECTORY`.
FILES_MOUNT = build_volume_mount("files", CONFIG_DIRECTORY)


def build_files_volume(secret_name: Input[str]) -> Manifest:
    return {"name": "files", "secret": {"secretName": secret_name, "defaultMode": 0o440}}


def escape_flags(flags: Mapping[str, str]) -> dict[str, str]:
    """Keep the kubelet from expanding $(NAME) in the values from the config."""
    return dict(expand_flags(flags))


def build_container(
    hosted: Hosted, component: Component, image: str, command: list[str], liveness_request: Manifest
) -> Manifest:
    """`liveness_request` is the `httpGet` of the startup and liveness probes."""
    probe = {"httpGet": liveness_request, "timeoutSeconds": 15}
    return {
        "name": command[0],
        "image": image,
        "command": command,
        "resources": {
            "requests": hosted.get_requests(component),
            "limits": {"memory": hosted.get_memory_limit(component)},
        },
        "startupProbe": probe | {"periodSeconds": 1, "failureThreshold": 300},
        "livenessProbe": probe | {"failureThreshold": 8},
        "securityContext": build_security_context(),
        "volumeMounts": [FILES_MOUNT],
    }


def build_readiness_probe(request: Manifest) -> Manifest:
    return {"readinessProbe": {"httpGet": request, "periodSeconds": 1, "timeoutSeconds": 15}}


def build_workload(
    kind: str,
    name: str,
    namespace: str,
    replicas: int,
    containers: Sequence[Manifest],
    volumes: Sequence[Manifest],
    **extra_spec: Any,
) -> Manifest:
    pod = {
        "automountServiceAccountToken": False,
        # A Service named etcd-0 would inject ETCD_* variables, which etcd reads as flags.
        "enableServiceLinks": False,
        "securityContext": {"fsGroup": NOBODY_ID, "fsGroupChangePolicy": "OnRootMismatch"},
        "topologySpreadConstraints": build_topology_spread(build_app_labels(name)),
        "containers": list(containers),
        "volumes": list(volumes),
    }
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": build_app_labels(name)},
        "template": {"metadata": {"labels": build_app_labels(name)}, "spec": pod},
    }
    return build_manifest(
        kind, name, namespace, meta={"labels": build_app_labels(name)}, spec=spec | extra_spec
    )


def build_disruption_budget(name: str, namespace: str) -> Manifest:
    return manifests.build_pod_disruption_budget(name, namespace, build_app_labels(name))
