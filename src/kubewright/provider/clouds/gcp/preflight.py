"""Validates the config against the project and the previous config, before any resource changes."""

import asyncio
from collections.abc import Iterator
from ipaddress import IPv4Network

from pydantic import Field

from kubewright.config.model import FieldError
from kubewright.core.errors import OperationError
from kubewright.core.properties import EmptyOutputs, PropertyModel
from kubewright.provider.clouds.gcp.compute import (
    ComputeApiInputs,
    ComputeClient,
    get_resource_name,
    get_resource_path,
)
from kubewright.provider.resource import Resource, State


class MachineTypeRequirement(PropertyModel):
    """`machine_type` must be available in each of `zones`."""

    key: str  # the key path that an error names
    machine_type: str
    zones: list[str]


class ExistingSubnet(PropertyModel):
    link: str
    cidr: str = ""  # empty for an auto mode subnet, whose CIDR Google chooses


class ExistingNetwork(PropertyModel):
    link: str
    mtu: int | None = None
    subnets: list[ExistingSubnet] = []


class PreflightInputs(ComputeApiInputs):
    region: str
    zones: list[str]
    control_plane_zones: list[str] = []
    machine_type_requirements: list[MachineTypeRequirement] = Field(default=[], alias="needs")
    network: ExistingNetwork | None = None
    node_cidr: str = Field(alias="nodeRange")
    # Values by key path. An entry may be added or removed, but its value cannot change.
    immutable_fields: dict[str, str] = Field(default={}, alias="fixed")
    resource_manager_tags: dict[str, str] = {}


class Preflight(Resource[PreflightInputs, EmptyOutputs]):
    inputs = PreflightInputs
    outputs = EmptyOutputs
    diff_ignored_inputs = ("secrets", "endpoint")

    def check(self, new: PreflightInputs, old: PreflightInputs | None) -> None:
        if old:
            _raise_field_errors(_validate_changes(new, old))

    def describe_changes(self, new: PreflightInputs, old: PreflightInputs | None) -> list[str]:
        if old and new.resource_manager_tags != old.resource_manager_tags:
            return [
                "The change to cloud.resourceManagerTags applies to new machines only."
                " Increment `generation` for a rolling replacement of the others."
            ]
        return []

    async def create(self, new: PreflightInputs) -> EmptyOutputs:
        await asyncio.to_thread(
            lambda: _raise_field_errors(_validate_project(ComputeClient(new), new))
        )
        return EmptyOutputs()

    async def update(
        self, new: PreflightInputs, state: State[PreflightInputs, EmptyOutputs]
    ) -> EmptyOutputs:
        # `cloud.network.mtu` is immutable, so a change to the existing network must not block this.
        network = new.network and new.network.model_copy(update={"mtu": None})
        return await self.create(new.model_copy(update={"network": network}))


def _raise_field_errors(errors: Iterator[FieldError]) -> None:
    if message := "\n".join(map(str, errors)):
        raise OperationError(message)


def _validate_changes(new: PreflightInputs, old: PreflightInputs) -> Iterator[FieldError]:
    for key, old_value in old.immutable_fields.items():
        if new.immutable_fields.get(key, old_value) != old_value:
            yield FieldError(
                key, "cannot change once the cluster exists", f"restore the value {old_value}"
            )
    if not IPv4Network(old.node_cidr).subnet_of(IPv4Network(new.node_cidr)):
        yield FieldError(
            "cloud.network.subnets",
            "the node subnet's CIDR can only be expanded",
            f"use {old.node_cidr} or a CIDR that contains it",
        )
    if removed_zones := sorted({*old.control_plane_zones} - {*new.zones}):
        yield FieldError(
            "cloud.zones",
            f"the load balancer would lose the control plane nodes in {', '.join(removed_zones)}"
            " before their replacements are ready",
            "keep the zone, move the nodes with controlPlane.zones, and remove the zone in the"
            " next update",
        )


def _validate_project(client: ComputeClient, inputs: PreflightInputs) -> Iterator[FieldError]:
    project_path, requirements = f"projects/{inputs.project}", inputs.machine_type_requirements
    if (region := client.get_resource(f"{project_path}/regions/{inputs.region}")) is None:
        yield FieldError(
            "cloud.region",
            f"region {inputs.region} was not found in project {inputs.project}",
            "check both with `gcloud compute regions list --project`",
        )
        return
    zones = sorted(map(get_resource_name, region["zones"]))
    required_types = {
        (requirement.machine_type, zone)
        for requirement in requirements
        for zone in requirement.zones
    }
    required_zones = {*inputs.zones, *(zone for _, zone in required_types)}
    for zone in sorted(required_zones - {*zones}):
        yield FieldError(
            "cloud.zones", f"zone {zone} does not exist", f"choose from {', '.join(zones)}"
        )
    unavailable_types = {
        (machine_type, zone)
        for machine_type, zone in required_types
        if zone in zones
        and not client.get_resource(f"{project_path}/zones/{zone}/machineTypes/{machine_type}")
    }
    for requirement in requirements:
        machine_type = requirement.machine_type
        if unsupported_zones := [
            zone for zone in requirement.zones if (machine_type, zone) in unavailable_types
        ]:
            yield FieldError(
                requirement.key,
                f"{machine_type} is not available in {', '.join(unsupported_zones)}",
                "choose another type or other zones; see `gcloud compute machine-types list`",
            )
    if inputs.network:
        yield from _validate_existing_network(client, inputs.network)


def _validate_existing_network(
    client: ComputeClient, expected: ExistingNetwork
) -> Iterator[FieldError]:
    if (network := client.get_resource(expected.link)) is None:
        yield FieldError(
            "cloud.network.name", f"there is no {expected.link}", "name an existing network"
        )
        return
    if expected.mtu not in (None, mtu := network.get("mtu", 1460)):
        yield FieldError(
            "cloud.network.mtu", f"the network's MTU is {mtu}", f"set it to {mtu}, or remove it"
        )
    for subnet in expected.subnets:
        actual = client.get_resource(subnet.link)
        key = f"cloud.network.subnets.{get_resource_name(subnet.link)}"
        if actual is None or get_resource_path(actual["network"]) != expected.link:
            yield FieldError(
                key, f"the network has no {subnet.link}", "name an existing subnet of the network"
            )
        elif subnet.cidr not in ("", cidr := actual.get("ipCidrRange")):
            yield FieldError(f"{key}.cidr", f"the subnet's CIDR is {cidr}", f"set it to {cidr}")
