"""The machines of the control plane or of one pool."""

from collections.abc import Callable, Sequence

import pulumi
from pulumi import Output

from kubewright.components.cloud import Machine
from kubewright.components.clouds.local.firewall import Firewall
from kubewright.components.clouds.local.network import Network
from kubewright.components.sdk import local as sdk
from kubewright.config.machines import MachineSpec


class Machines(pulumi.ComponentResource):
    """System containers. With `pod_network`, each also gets a routed /24 of the pod CIDR."""

    machines: list[Machine]
    containers: dict[str, sdk.Machine]
    """Keyed by name."""

    def __init__(
        self,
        name: str,
        specs: Sequence[MachineSpec],
        *,
        network: Network,
        firewall: Firewall,
        user_data: Callable[[str], Output[str]],
        control_plane: bool,
        pod_network: bool,
        preloaded: bool = True,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:clouds/local:Machines", name, None, opts)
        self.machines, self.containers = [], {}
        for spec in specs:
            container = self.containers[spec.name] = sdk.Machine(
                spec.name,
                uid=network.uid,
                name=spec.name,
                user_data=user_data(spec.name),
                control_plane=control_plane,
                pod_network=pod_network,
                # Omitted if true, so that the inputs equal those that an earlier release stored.
                preloaded=None if preloaded else False,
                opts=pulumi.ResourceOptions(
                    parent=self,
                    depends_on=[firewall],
                    protect=False,
                    ignore_changes=["userData"],
                    delete_before_replace=True,
                ),
            )
            address = container.address
            self.machines.append(
                Machine(spec.name, container.id, address, address, container.started_at)
            )
        self.register_outputs({})
