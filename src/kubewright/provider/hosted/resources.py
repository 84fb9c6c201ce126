"""The resource types of a hosted control plane."""

import asyncio
import json
import socket

from kubewright.config.hosted import NAMESPACE_PREFIX
from kubewright.config.versions import get_minor_version
from kubewright.core.errors import OperationError
from kubewright.core.properties import EmptyOutputs
from kubewright.kubeadm import plan
from kubewright.lifecycle import changes
from kubewright.provider.hosted import objects
from kubewright.provider.hosted.address import (
    AddressError,
    Ingress,
    ServicePort,
    api_address,
    is_ip,
)
from kubewright.provider.hosted.inputs import (
    AddressInputs,
    AddressOutputs,
    TenantInputs,
    TenantOutputs,
    VersionInputs,
)
from kubewright.provider.resource import Resource, State
lazy from kubewright.provider.hosted.tenant import has_all_objects, reconcile_tenant

AddressState = State[AddressInputs, AddressOutputs]
TenantState = State[TenantInputs, TenantOutputs]


def _resolve_with_system_dns(name: str) -> list[str]:
    records = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(record[4][0]) for record in records]


def _resolve_address(inputs: AddressInputs, current_ip: str) -> AddressOutputs:
    hosted = inputs.hosted
    address = api_address(
        hosted.expose,
        cluster_name=inputs.cluster_name,
        namespace=NAMESPACE_PREFIX + inputs.cluster_name,
        ports=[ServicePort(node_port=hosted.port, target_port=hosted.port)],
        resolve=(lambda _: [str(hosted.address)]) if hosted.address else _resolve_with_system_dns,
        management_name=hosted.management_name or "",
        dns_overwrite=hosted.dns_overwrite or "",
        base_domain=hosted.base_domain or "",
        ingress=[Ingress.model_validate(entry) for entry in json.loads(inputs.ingress)],
        requested_ip=str(hosted.load_balancer.ip or ""),
        agent_ip=str(hosted.tunneling_agent_ip or ""),
        current_ip=current_ip,
    )
    if hosted.address and is_ip(address.external_name):
        raise AddressError(
            f"controlPlane.hosted.address: the load balancer reports the IP {address.ip}, so there"
            " is no host name to override. Fix: remove controlPlane.hosted.address."
        )
    if ":" in address.in_cluster.host:
        raise AddressError(
            f"{address.external_name} has only an IPv6 address, which the cluster's IPv4 pods"
            " cannot reach. Fix: give it an IPv4 address, or use Tunneling."
        )
    return AddressOutputs(
        external_name=address.external_name, ip=address.ip, in_cluster_ip=address.in_cluster.host
    )


class Address(Resource[AddressInputs, AddressOutputs]):
    """Queries DNS in an update or a refresh and stores the result, so that a preview does not."""

    inputs, outputs = AddressInputs, AddressOutputs
    computed_outputs = ("external_name", "ip", "in_cluster_ip")

    async def create(self, new: AddressInputs) -> AddressOutputs:
        return await asyncio.to_thread(_resolve_address, new, "")

    async def update(self, new: AddressInputs, state: AddressState) -> AddressOutputs:
        return await asyncio.to_thread(_resolve_address, new, state.outputs.ip)

    async def read(self, state: AddressState) -> AddressOutputs:
        try:
            return await self.update(state.inputs, state)
        except AddressError as error:
            self.logger.warn(f"Keeping {state.outputs.ip}. {error}")
            return state.outputs


class Version(Resource[VersionInputs, EmptyOutputs]):
    """Validates a version change before the pods are updated, to protect the data in etcd.

    It stores the attempted version, so it allows reverting a patch version that never ran. `Tenant`
    stores the version that did run.
    """

    inputs, outputs = VersionInputs, EmptyOutputs

    def check(self, new: VersionInputs, old: VersionInputs | None) -> None:
        changes_minor = old and get_minor_version(old.version) != get_minor_version(new.version)
        if (
            old
            and changes_minor
            and (error_message := plan.get_version_change_error(old.version, new.version))
        ):
            raise OperationError(error_message)

    async def create(self, new: VersionInputs) -> EmptyOutputs:
        return EmptyOutputs()


class Tenant(Resource[TenantInputs, TenantOutputs]):
    """The objects that `kubeadm init` would create, and the agent DaemonSets for the workers."""

    inputs, outputs = TenantInputs, TenantOutputs
    computed_outputs = ("digest",)
    diff_ignored_inputs = ("ssh_options", "secrets")

    def check(self, new: TenantInputs, old: TenantInputs | None) -> None:
        if old:
            changes.validate_endpoint(new.api.endpoint, old.api.endpoint)
            if error_message := plan.get_version_change_error(
                old.kubernetes.version, new.kubernetes.version
            ):
                raise OperationError(error_message)

    def get_drift_reason(self, state: TenantState) -> str | None:
        if state.outputs.digest != objects.compute_manifests_digest(state.inputs):
            return "Some objects that Kubewright manages in the tenant are missing or out of date."
        return None

    async def create(self, new: TenantInputs) -> TenantOutputs:
        return await reconcile_tenant(new, None, self.logger)

    async def update(self, new: TenantInputs, state: TenantState) -> TenantOutputs:
        return await reconcile_tenant(new, state.inputs, self.logger)

    async def read(self, state: TenantState) -> TenantOutputs:
        is_complete = await has_all_objects(state.inputs, self.logger)
        return state.outputs if is_complete else TenantOutputs(digest="")
