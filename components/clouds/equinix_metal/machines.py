"""The devices of the control plane or of one pool."""

from collections.abc import Callable, Sequence

import pulumi
from pulumi import Input, Output

from kubewright.components.cloud import Machine
from kubewright.components.clouds.equinix_metal.network import Network
from kubewright.components.clouds.equinix_metal.pulumi_sdk import metal
from kubewright.config.clouds.equinix_metal import (
    BILLING_CYCLE,
    DEFAULT_OPERATING_SYSTEM,
    DEFAULT_PLAN,
)
from kubewright.config.machines import MachineSpec

# A change to one of these would replace the device. A config change gives a new name.
_IGNORE_CHANGES = ["userData", "projectSshKeyIds", "plan", "operatingSystem", "billingCycle"]


class Machines(pulumi.ComponentResource):
    """`ssh_key_id` is a project key. Without one, the API would authorise every project member."""

    machines: list[Machine]
    devices: list[metal.Device]

    def __init__(
        self,
        name: str,
        specs: Sequence[MachineSpec],
        *,
        network: Network,
        ssh_key_id: Input[str],
        user_data: Callable[[str], Output[str]],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:clouds/equinix-metal:Machines", name, None, opts)
        self.devices, self.machines = [], []
        for spec in specs:
            # The SDK does not mark user data as secret.
            secret_user_data: Output[str] = Output.secret(user_data(spec.name))
            device = metal.Device(
                spec.name,
                hostname=spec.name,  # the cloud controller manager matches it to the node name
                project_id=network.cloud.project_id,
                metro=network.cloud.metro,
                plan=spec.machine_type or DEFAULT_PLAN,
                operating_system=spec.image or DEFAULT_OPERATING_SYSTEM,
                billing_cycle=BILLING_CYCLE,
                project_ssh_key_ids=[ssh_key_id],
                user_data=secret_user_data,
                opts=pulumi.ResourceOptions(
                    parent=self,
                    depends_on=[network],  # a reserved IP cannot be released while it is assigned
                    protect=False,
                    ignore_changes=_IGNORE_CHANGES,
                    delete_before_replace=True,
                    additional_secret_outputs=["userData", "rootPassword"],
                ),
            )
            self.devices.append(device)
            self.machines.append(
                Machine(spec.name, device.id, device.access_private_ipv4, device.access_public_ipv4)
            )
        self.register_outputs({})
