"""The `kubewright:equinix-metal` resource types.

Generated from the plugin's models by scripts/generate_sdk.py. Do not edit.
"""

from collections.abc import Sequence

from pulumi import Input, ResourceOptions

from kubewright.components.plugin import SdkResource


class Assignment(SdkResource):
    """Implemented in `kubewright.provider.clouds.equinix_metal.resources`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        token: Input[str],
        reservation_id: Input[str],
        device_id: Input[str],
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:equinix-metal:Assignment",
            resource_name,
            {
                "token": token,
                "reservationId": reservation_id,
                "deviceId": device_id,
            },
            opts=opts,
        )


class Sweep(SdkResource):
    """Implemented in `kubewright.provider.clouds.equinix_metal.resources`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        token: Input[str],
        project_id: Input[str],
        tags: Sequence[Input[str]],
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:equinix-metal:Sweep",
            resource_name,
            {
                "token": token,
                "projectId": project_id,
                "tags": tags,
            },
            opts=opts,
        )
