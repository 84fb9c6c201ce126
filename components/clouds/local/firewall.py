"""The firewall between this host and the cluster."""

import pulumi

from kubewright.components.clouds.local.network import Network
from kubewright.components.sdk import local as sdk
from kubewright.config.cluster import ClusterConfig
from kubewright.config.kubernetes import API_PORT


class Firewall(pulumi.ComponentResource):
    """Allows SSH, the API server's port and the NodePort range."""

    firewall: sdk.Firewall

    def __init__(
        self,
        name: str,
        config: ClusterConfig,
        *,
        network: Network,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:clouds/local:Firewall", name, None, opts)
        self.firewall = sdk.Firewall(
            name,
            uid=network.uid,
            tcp_ports=["22", str(API_PORT), config.kubernetes.node_ports],
            udp_ports=[config.kubernetes.node_ports],
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.register_outputs({})
