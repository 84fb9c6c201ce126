"""The reserved IP of the API. The private network belongs to the project and needs no resource."""

import pulumi
from pulumi import Input, Output

from kubewright.components.clouds.equinix_metal.pulumi_sdk import metal
from kubewright.config.clouds.equinix_metal import EquinixMetal
from kubewright.config.cluster import ClusterConfig


class Network(pulumi.ComponentResource):
    api_address: Output[str]
    reservation_id: Output[str]
    tag: Output[str]
    """The cloud controller manager finds `ip_block` by this tag."""
    ip_block: metal.ReservedIpBlock

    def __init__(
        self,
        name: str,
        config: ClusterConfig,
        *,
        uid: Input[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:clouds/equinix-metal:Network", name, None, opts)
        assert isinstance(config.cloud, EquinixMetal)
        self.cloud = config.cloud
        self.tag = Output.concat("kubewright-api-", uid)
        self.ip_block = metal.ReservedIpBlock(
            f"{name}-api",
            project_id=self.cloud.project_id,
            metro=self.cloud.metro,
            type="public_ipv4",
            quantity=1,
            tags=[self.tag],
            opts=pulumi.ResourceOptions(
                parent=self,
                protect=config.protected or None,
                ignore_changes=["tags", "description"],  # a change would replace the address
            ),
        )
        self.api_address, self.reservation_id = self.ip_block.address, self.ip_block.id
        self.register_outputs({})
