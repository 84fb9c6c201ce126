"""The `kubewright:local` resource types.

Generated from the plugin's models by scripts/generate_sdk.py. Do not edit.
"""

from collections.abc import Sequence

from pulumi import Input, Output, ResourceOptions

from kubewright.components.plugin import SdkResource


class Firewall(SdkResource):
    """Implemented in `kubewright.provider.clouds.local.resources`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        uid: Input[str],
        tcp_ports: Sequence[Input[str]],
        udp_ports: Sequence[Input[str]],
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:local:Firewall",
            resource_name,
            {
                "uid": uid,
                "tcpPorts": tcp_ports,
                "udpPorts": udp_ports,
            },
            outputs=["rulesDigest"],
            opts=opts,
        )
        self.rules_digest: Output[str] = self._get_output("rulesDigest")


class LoadBalancer(SdkResource):
    """Implemented in `kubewright.provider.clouds.local.resources`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        uid: Input[str],
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:local:LoadBalancer",
            resource_name,
            {
                "uid": uid,
            },
            opts=opts,
        )


class Machine(SdkResource):
    """Implemented in `kubewright.provider.clouds.local.resources`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        uid: Input[str],
        name: Input[str],
        user_data: Input[str],
        control_plane: bool,
        pod_network: bool,
        preloaded: bool | None = None,
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:local:Machine",
            resource_name,
            {
                "uid": uid,
                "name": name,
                "userData": user_data,
                "controlPlane": control_plane,
                "podNetwork": pod_network,
                "preloaded": preloaded,
            },
            outputs=["instanceId", "address", "started"],
            opts=opts,
        )
        self.instance_id: Output[str] = self._get_output("instanceId")
        self.address: Output[str] = self._get_output("address")
        self.started_at: Output[str] = self._get_output("started")


class Network(SdkResource):
    """Implemented in `kubewright.provider.clouds.local.resources`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        uid: Input[str],
        pod_cidr: Input[str],
        service_cidr: Input[str],
        egress: bool,
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:local:Network",
            resource_name,
            {
                "uid": uid,
                "podCidr": pod_cidr,
                "serviceCidr": service_cidr,
                "egress": egress,
            },
            outputs=["networkId", "cidr", "gatewayAddress", "hostAddress"],
            opts=opts,
        )
        self.network_id: Output[str] = self._get_output("networkId")
        self.cidr: Output[str] = self._get_output("cidr")
        self.gateway_address: Output[str] = self._get_output("gatewayAddress")
        self.host_address: Output[str] = self._get_output("hostAddress")


class Peering(SdkResource):
    """Implemented in `kubewright.provider.clouds.local.peering`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        uid: Input[str],
        address: Input[str],
        egress: bool,
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:local:Peering",
            resource_name,
            {
                "uid": uid,
                "address": address,
                "egress": egress,
            },
            opts=opts,
        )
