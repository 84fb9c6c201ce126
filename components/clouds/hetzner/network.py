"""The private network, and the cluster's subnets in it."""

from collections.abc import Mapping

import pulumi
import pulumi_hcloud as hcloud
from pulumi import Input, Output, ResourceOptions

from kubewright.config.clouds import hetzner


class Network(pulumi.ComponentResource):
    """Creates the network `network_name`, or looks up `config.existing`, which it never deletes."""

    id: Output[str]
    network: hcloud.Network | None
    """None with `config.existing`."""
    subnet: hcloud.NetworkSubnet
    """The subnet of the servers."""
    vswitch_subnet: hcloud.NetworkSubnet | None
    """None without `config.vswitch`."""

    def __init__(
        self,
        name: str,
        config: hetzner.Network,
        *,
        network_name: str,
        zone: str,
        labels: Mapping[str, Input[str]] | None = None,
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:hetzner:Network", name, None, opts)
        self.config = config
        self.network = self.vswitch_subnet = None
        depends_on = opts.depends_on if opts else None
        child_options = ResourceOptions(parent=self, depends_on=depends_on)
        if config.existing:
            is_id = config.existing.isdecimal()
            self.id = hcloud.get_network_output(
                id=int(config.existing) if is_id else None,
                name=None if is_id else config.existing,
                opts=pulumi.InvokeOutputOptions(parent=self, depends_on=depends_on),
            ).id.apply(str)
        else:
            self.network = hcloud.Network(
                name,
                name=network_name,
                ip_range=str(config.cidr),
                labels=labels,
                opts=child_options,
            )
            self.id = self.network.id
        self.subnet = hcloud.NetworkSubnet(
            f"{name}-nodes",
            network_id=self.id.apply(int),
            type="cloud",
            network_zone=zone,
            ip_range=str(config.node_subnet_cidr),
            opts=child_options,
        )
        if config.vswitch:
            self.vswitch_subnet = hcloud.NetworkSubnet(
                f"{name}-vswitch",
                network_id=self.id.apply(int),
                type="vswitch",
                vswitch_id=config.vswitch.id,
                network_zone=zone,
                ip_range=str(config.vswitch.cidr),
                # Unlike the other children, it may be removed from a protected cluster.
                opts=child_options.merge(ResourceOptions(protect=False)),
            )
        self.register_outputs({"id": self.id})
