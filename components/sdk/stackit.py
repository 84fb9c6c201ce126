"""The `kubewright:stackit` resource types.

Generated from the plugin's models by scripts/generate_sdk.py. Do not edit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pulumi import Input, Output, ResourceOptions

from kubewright.components.plugin import Args, SdkResource


@dataclass(frozen=True, kw_only=True)
class ApiAccessArgs(Args):
    key: Input[str]
    iaas_url: Input[str]
    load_balancer_url: Input[str]


class Sweep(SdkResource):
    """Implemented in `kubewright.provider.clouds.stackit.resources`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        access: ApiAccessArgs,
        project_id: Input[str],
        region: Input[str],
        network_id: Input[str],
        uid: Input[str],
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:stackit:Sweep",
            resource_name,
            {
                "access": access,
                "projectId": project_id,
                "region": region,
                "networkId": network_id,
                "uid": uid,
            },
            opts=opts,
        )


@dataclass(frozen=True, kw_only=True)
class TargetArgs(Args):
    display_name: Input[str]
    ip: Input[str]


class Targets(SdkResource):
    """Implemented in `kubewright.provider.clouds.stackit.resources`."""

    def __init__(
        self,
        resource_name: str,
        /,
        *,
        access: ApiAccessArgs,
        project_id: Input[str],
        region: Input[str],
        network_id: Input[str],
        uid: Input[str],
        desired_targets: Sequence[TargetArgs],
        server_ids: Sequence[Input[str]],
        opts: ResourceOptions,
    ) -> None:
        super().__init__(
            "kubewright:stackit:Targets",
            resource_name,
            {
                "access": access,
                "projectId": project_id,
                "region": region,
                "networkId": network_id,
                "uid": uid,
                "wanted": desired_targets,
                "serverIds": server_ids,
            },
            outputs=["targets"],
            opts=opts,
        )
        self.targets: Output[Sequence[Mapping[str, Any]]] = self._get_output("targets")
