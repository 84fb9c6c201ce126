"""Machines that are system containers on this host."""

from collections.abc import Iterator
from ipaddress import IPv4Network
from typing import Literal

from pydantic import Field

from kubewright.config.cloud import CloudConfig
from kubewright.config.cluster_base import BaseClusterConfig
from kubewright.config.ingress_targets import API, OTHER_PORTS, SSH
from kubewright.config.model import FieldError
from kubewright.config.rules import get_group_path

# The Kubernetes versions that the node image contains.
VERSIONS = ("1.33.4", "1.34.3")
# Each cluster on a host is allocated a /24 of this CIDR.
NETWORK_POOL_CIDR = IPv4Network("10.213.0.0/16")
REGISTRY = "registry.k8s.io"


def _validate_sysctls(cluster: BaseClusterConfig) -> Iterator[FieldError]:
    node_by_path = {"node": cluster.node} | {
        f"{get_group_path(name)}.node": group.node
        for name, group in cluster.groups.items()
        if not group.hosts
    }
    for path, node in node_by_path.items():
        if names := [name for name in node.sysctls if not name.startswith("net.")]:
            yield FieldError(
                f"{path}.sysctls",
                f"a local machine shares the host's kernel, and cannot set {', '.join(names)}",
                "keep only net.* sysctls here, and set the others on the host",
            )


class Local(CloudConfig):
    supported_features = frozenset({"count"})
    default_cni = "bridge"
    protected_by_default = False

    kind: Literal["local"] = Field(default="local", description="Containers on this machine.")
    egress: bool = Field(
        default=False,
        description="Allow outbound connections through this host,"
        " so that machines can pull images.",
    )
    preloaded: bool | None = Field(
        default=None,
        description="Run the Kubernetes, containerd, etcd and CoreDNS of the node image. Otherwise"
        " machines download them, as on a real cloud, through `egress` or `kubernetes.mirrors`."
        f" Defaults to true for Kubernetes {' and '.join(VERSIONS)}.",
    )

    def is_preloaded(self, version: str) -> bool:
        return version in VERSIONS if self.preloaded is None else self.preloaded

    def has_egress(self) -> bool:
        return self.egress

    def get_node_cidrs(self) -> dict[str, IPv4Network]:
        return {"the local cloud's networks": NETWORK_POOL_CIDR}

    def describe_ingress(self, cluster: BaseClusterConfig) -> dict[str, str]:
        return dict.fromkeys((API, SSH), "this host, and the nodes") | {
            OTHER_PORTS: f"the nodes; this host on {cluster.kubernetes.node_ports}"
        }

    def validate_cluster(self, cluster: BaseClusterConfig) -> Iterator[FieldError]:
        yield from self._validate_software_source(cluster)
        yield from _validate_sysctls(cluster)

    def _validate_software_source(self, cluster: BaseClusterConfig) -> Iterator[FieldError]:
        version, mirrors = cluster.kubernetes.version, cluster.kubernetes.mirrors
        preloaded_versions = " or ".join(VERSIONS)
        if self.is_preloaded(version):
            if version not in VERSIONS:
                yield FieldError(
                    "cloud.preloaded",
                    f"the node image does not contain Kubernetes {version}",
                    f"remove this key, or set kubernetes.version to {preloaded_versions}",
                )
        elif not (self.egress or (mirrors.files and REGISTRY in mirrors.images)):
            path, alternative = (
                ("cloud.preloaded", "remove this key")
                if version in VERSIONS
                else ("kubernetes.version", f"use {preloaded_versions}, which are preloaded")
            )
            yield FieldError(
                path,
                f"local machines must download Kubernetes {version}, and have no source for it",
                "set cloud.egress: true; or set kubernetes.mirrors.files and a mirror of"
                f" {REGISTRY} in kubernetes.mirrors.images; or {alternative}",
            )
