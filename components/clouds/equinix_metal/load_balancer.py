"""A floating IP that moves between the control plane nodes, in place of a load balancer."""

from collections.abc import Sequence

import pulumi
from pulumi import Input, Output

from kubewright.components.cloud import Machine
from kubewright.components.clouds.equinix_metal.network import Network
from kubewright.components.sdk import equinix_metal as sdk


def render_address_hook(address: str) -> str:
    """Add `address` to the loopback interface, so that the node accepts traffic routed to it."""
    return f"ip address replace {address}/32 dev lo\n"


class LoadBalancer(pulumi.ComponentResource):
    files: dict[str, Output[str]]
    """The files of every control plane node, by path."""
    assignment: sdk.Assignment

    def __init__(
        self,
        name: str,
        *,
        network: Network,
        control_planes: Sequence[Machine],
        token: Input[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:clouds/equinix-metal:LoadBalancer", name, None, opts)
        self.assignment = sdk.Assignment(
            name,
            token=Output.secret(token),
            reservation_id=network.reservation_id,
            device_id=control_planes[0].id,
            opts=pulumi.ResourceOptions(parent=self),
        )
        hook = network.api_address.apply(render_address_hook)
        self.files = {"/etc/kubewright/boot.d/10-api-address.sh": hook}
        self.register_outputs({})
