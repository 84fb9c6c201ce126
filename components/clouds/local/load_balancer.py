"""The API load balancer."""

import pulumi
from pulumi import Output

from kubewright.components.clouds.local.network import Network
from kubewright.components.sdk import local as sdk


class LoadBalancer(pulumi.ComponentResource):
    """HAProxy on the gateway. It probes /readyz on every address reserved for the control plane."""

    load_balancer: sdk.LoadBalancer
    address: Output[str]

    def __init__(
        self, name: str, *, network: Network, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("kubewright:clouds/local:LoadBalancer", name, None, opts)
        self.load_balancer = sdk.LoadBalancer(
            name, uid=network.uid, opts=pulumi.ResourceOptions(parent=self)
        )
        self.address = network.gateway_address
        self.register_outputs({"address": self.address})
