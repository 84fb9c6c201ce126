"""Workloads that have no Helm chart, such as a cloud controller manager, as plain manifests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pulumi
from pulumi import Input

from kubewright.components import kubernetes
from kubewright.components.addons.destination import InstallContext
from kubewright.components.addons.secret import CredentialsSecret
from kubewright.core.manifests import (
    KUBE_SYSTEM_NAMESPACE,
    Manifest,
    build_app_labels,
    build_manifest,
    build_rbac_subject,
    build_role_and_binding,
    build_volume_mount,
)

FILES_DIRECTORY = "/etc/cloud"  # the mount path of `ContainerSpec.secret`


def build_rbac_rule(group: str, resources: str, verbs: str) -> Manifest:
    """`resources` and `verbs` are space-separated lists."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


READ_VERBS = "get list watch"
LEADER_ELECTION_RULES = (
    build_rbac_rule("coordination.k8s.io", "leases", f"{READ_VERBS} create update patch"),
    build_rbac_rule("", "events", f"{READ_VERBS} create update patch"),
    build_rbac_rule("events.k8s.io", "events", "create update patch"),
)
_CLOUD_CONTROLLER_RULES = (
    *LEADER_ELECTION_RULES,
    build_rbac_rule("", "nodes", f"{READ_VERBS} update patch delete"),
    build_rbac_rule("", "services", f"{READ_VERBS} update patch"),
    build_rbac_rule("", "nodes/status services/status", "update patch"),
    build_rbac_rule("discovery.k8s.io", "endpointslices", READ_VERBS),
    build_rbac_rule("", "configmaps", READ_VERBS)
    | {"resourceNames": ["extension-apiserver-authentication"]},
    build_rbac_rule("authentication.k8s.io", "tokenreviews", "create"),
    build_rbac_rule("authorization.k8s.io", "subjectaccessreviews", "create"),
)


@dataclass(frozen=True)
class ContainerSpec:
    """The cloud-specific container of a workload."""

    image: Input[str]
    args: Sequence[Input[str]] = ()
    command: Sequence[str] = ()  # overrides the image's entry point
    env: Mapping[str, Input[str]] = field(default_factory=dict)
    # Config files and credentials. A change restarts the pod.
    secret: CredentialsSecret | None = None
    secret_env: Sequence[str] = ()  # keys of `secret` that are also environment variables
    host_paths: Sequence[str] = ()  # host directories, mounted at the same path

    def build_container(self, name: str, *mounts: Manifest) -> Manifest:
        host_mounts = [
            {"name": f"host-{index}", "mountPath": path}
            for index, path in enumerate(self.host_paths)
        ]
        node_name_variable = {
            "name": "NODE_NAME",
            "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}},
        }
        secret_mounts = [build_volume_mount("files", FILES_DIRECTORY)] if self.secret else []
        env: list[Manifest] = [
            node_name_variable,
            *({"name": k, "value": v} for k, v in self.env.items()),
        ]
        for key in self.secret_env:
            assert self.secret
            reference = {"name": self.secret.name, "key": key}
            env.append({"name": key, "valueFrom": {"secretKeyRef": reference}})
        return {
            "name": name,
            "image": self.image,
            "command": list(self.command) or None,
            "args": list(self.args),
            "env": env,
            "resources": {"requests": {"cpu": "20m", "memory": "50Mi"}},
            "volumeMounts": [*mounts, *host_mounts, *secret_mounts],
        }

    def build_pod_template(self, app: str, spec: Manifest, *volumes: Manifest) -> Manifest:
        """With `hostNetwork` the pod needs no CNI plugin and can reach the metadata service."""
        container_volumes: list[Manifest] = [
            {"name": f"host-{index}", "hostPath": {"path": path}}
            for index, path in enumerate(self.host_paths)
        ]
        if self.secret:
            container_volumes.append({"name": "files", "secret": {"secretName": self.secret.name}})
        return {
            "metadata": {
                "labels": build_app_labels(app),
                "annotations": self.secret.annotations if self.secret else None,
            },
            "spec": {
                "hostNetwork": True,
                "dnsPolicy": "Default",
                "volumes": [*volumes, *container_volumes],
                **spec,
            },
        }

    @property
    def dependencies(self) -> list[pulumi.Resource]:
        return [self.secret.resource] if self.secret else []


def build_selector(app: str) -> Manifest:
    return {"matchLabels": build_app_labels(app)}


def declare_workload(
    name: str,
    context: InstallContext,
    kind: str,
    app: str,
    spec: Manifest,
    depends_on: Sequence[pulumi.Resource],
) -> pulumi.Resource:
    annotations = None if context.wait else {"pulumi.com/skipAwait": "true"}
    meta = {"labels": build_app_labels(app), "annotations": annotations}
    manifest = build_manifest(
        kind, app, KUBE_SYSTEM_NAMESPACE, meta=meta, spec={"selector": build_selector(app), **spec}
    )
    return kubernetes.declare_manifest(
        f"{name}-{app}", manifest, context.build_options(*depends_on)
    )


def declare_service_account(
    name: str, context: InstallContext, app: str, rules: Sequence[Manifest]
) -> list[pulumi.Resource]:
    manifests = [
        build_manifest("ServiceAccount", app, KUBE_SYSTEM_NAMESPACE),
        *build_role_and_binding(
            f"kubewright:{app}", rules, [build_rbac_subject("ServiceAccount", app)]
        ),
    ]
    return [
        kubernetes.declare_manifest(f"{name}-{app}", manifest, context.opts)
        for manifest in manifests
    ]


def declare_controller(
    name: str,
    context: InstallContext,
    app: str,
    container_spec: ContainerSpec,
    pod: Manifest,
    rules: Sequence[Manifest],
    *,
    replicas: int,
    volumes: Sequence[Manifest] = (),
) -> list[pulumi.Resource]:
    """A Deployment and its ServiceAccount, with at most one pod per node of `context.placement`."""
    rbac_resources = declare_service_account(name, context, app, rules)
    anti_affinity = [
        {"labelSelector": build_selector(app), "topologyKey": "kubernetes.io/hostname"}
    ]
    scheduling = {
        "serviceAccountName": app,
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": dict(context.placement.node_selector),
        "tolerations": context.placement.tolerations,
        "affinity": {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": anti_affinity}
        },
    }
    spec = {
        "replicas": replicas,
        # With the anti-affinity rule, a surge pod might be unschedulable.
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "template": container_spec.build_pod_template(app, scheduling | pod, *volumes),
    }
    dependencies = [*container_spec.dependencies, *rbac_resources]
    return [*dependencies, declare_workload(name, context, "Deployment", app, spec, dependencies)]


def declare_cloud_controller(
    name: str,
    context: InstallContext,
    app: str,
    container_spec: ContainerSpec,
    *,
    rules: Sequence[Manifest] = (),
) -> list[pulumi.Resource]:
    """A cloud controller manager built on k8s.io/cloud-provider, as the Deployment `app`.

    It must use leader election. It gets the RBAC rules of the node, route and Service controllers,
    plus `rules`. These do not permit --use-service-account-credentials, which would let it act as
    any ServiceAccount.
    """
    pod = {"containers": [container_spec.build_container("controller")]}
    all_rules = [*_CLOUD_CONTROLLER_RULES, *rules]
    return declare_controller(
        name, context, app, container_spec, pod, all_rules, replicas=context.placement.replicas
    )
