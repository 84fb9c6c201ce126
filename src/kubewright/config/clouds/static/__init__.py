"""No cloud: existing hosts and an existing API endpoint."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from kubewright.config.cloud import CloudConfig
from kubewright.config.cluster_base import BaseClusterConfig
from kubewright.config.ingress_targets import API, OTHER_PORTS, SSH
from kubewright.config.model import IMMUTABLE, FieldError
from kubewright.config.scalars import Duration, HostName, Integer, Port


class Static(CloudConfig):
    supported_features = frozenset[str]()
    endpoint_keys = ("endpoint", "port", "failoverTime")

    kind: Literal["static"] = Field(default="static", description="Your own hosts.")
    endpoint: HostName | None = Field(
        default=None,
        description="A load balancer,"
        " virtual IP or DNS name for port 6443 of the control plane nodes.",
        json_schema_extra=IMMUTABLE,
    )
    port: Port = Field(
        default=6443, description="The endpoint's port.", json_schema_extra=IMMUTABLE
    )
    failover_time: Duration = Field(
        default="10s", description="How long the endpoint takes to detect a failing /readyz."
    )
    mtu: Integer | None = Field(
        default=None,
        ge=1280,
        le=9216,
        description="The smallest MTU between any two nodes, in bytes; the CNI plugin subtracts"
        " its own overhead. By default each node uses the MTU of its interfaces.",
    )

    def get_mtu(self) -> int | None:
        return self.mtu

    def validate_cluster(self, cluster: BaseClusterConfig) -> Iterator[FieldError]:
        if not (self.endpoint or cluster.control_plane.hosted):
            yield FieldError("cloud.endpoint", "is required", "add it")
        installs_cni_chart = cluster.cni in ("cilium", "flannel") and cluster.addons.cni.enabled
        if self.mtu and not installs_cni_chart:
            yield FieldError(
                "cloud.mtu",
                "has no effect, since Kubewright installs neither Cilium nor Flannel",
                "remove it, and set the MTU in your CNI plugin",
            )

    def describe_ingress(self, cluster: BaseClusterConfig) -> dict[str, str]:
        return dict.fromkeys((API, SSH, OTHER_PORTS), "sources that your own firewall allows")
