"""The cluster's private network on this host."""

import pulumi
from pulumi import Input, Output

from kubewright.components.sdk import local as sdk
from kubewright.config.clouds.local import Local
from kubewright.config.cluster import ClusterConfig


class Network(pulumi.ComponentResource):
    """A bridge with a gateway that holds the pod routes, and optional egress."""

    network: sdk.Network
    uid: Output[str]  # an input of each resource on the network, which therefore depends on it
    cidr: Output[str]
    gateway_address: Output[str]
    host_address: Output[str]

    def __init__(
        self,
        name: str,
        config: ClusterConfig,
        *,
        uid: Input[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:clouds/local:Network", name, None, opts)
        assert isinstance(config.cloud, Local)
        self.network = network = sdk.Network(
            name,
            uid=uid,
            pod_cidr=str(config.kubernetes.pod_cidr),
            service_cidr=str(config.kubernetes.service_cidr),
            egress=config.cloud.egress,
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.uid = network.id
        self.cidr = network.cidr
        self.gateway_address = network.gateway_address
        self.host_address = network.host_address
        self.register_outputs({"cidr": self.cidr})
