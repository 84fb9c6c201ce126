"""The local cloud as Pulumi resources. A stopped container is drift, and an update starts it."""

import asyncio
import hashlib
from ipaddress import IPv4Network

from pydantic import Field

from kubewright.core.cache import ProgressCallback
from kubewright.core.properties import EmptyOutputs, PropertyModel
from kubewright.local_runtime import egress, firewall, host, load_balancer, machine, network
from kubewright.provider.resource import Resource, State


class NetworkScopedInputs(PropertyModel):
    uid: str


class _LocalResource[Inputs: PropertyModel, Outputs: PropertyModel](Resource[Inputs, Outputs]):
    """Runs a subclass's blocking steps in threads."""

    replace_on = ("uid",)

    def reconcile(self, new: Inputs, progress: ProgressCallback) -> Outputs:
        raise NotImplementedError

    def remove(self, old: Inputs) -> None:
        raise NotImplementedError

    def check(self, new: Inputs, old: Inputs | None) -> None:
        host.require_root_on_linux()

    async def create(self, new: Inputs) -> Outputs:
        loop = asyncio.get_running_loop()

        def report_progress(message: str) -> None:
            loop.call_soon_threadsafe(self.logger.progress, message)

        return await asyncio.to_thread(self.reconcile, new, report_progress)

    async def delete(self, state: State[Inputs, Outputs]) -> None:
        host.require_root_on_linux()
        await asyncio.to_thread(self.remove, state.inputs)


class NetworkInputs(NetworkScopedInputs):
    pod_cidr: str
    service_cidr: str
    egress: bool


class NetworkOutputs(PropertyModel):
    network_id: str
    cidr: str
    gateway_address: str
    host_address: str


class Network(_LocalResource[NetworkInputs, NetworkOutputs]):
    inputs, outputs = NetworkInputs, NetworkOutputs

    def reconcile(self, new: NetworkInputs, progress: ProgressCallback) -> NetworkOutputs:
        handle = network.Network(new.uid).create(
            IPv4Network(new.pod_cidr), IPv4Network(new.service_cidr), progress
        )
        if new.egress:
            egress.start(handle, progress)
        else:
            egress.stop(handle)
        return NetworkOutputs(
            network_id=handle.uid,
            cidr=str(handle.subnet),
            gateway_address=str(handle.gateway_address),
            host_address=str(handle.host_address),
        )

    def create_id(self, outputs: NetworkOutputs) -> str:
        return outputs.network_id

    def get_drift_reason(self, state: State[NetworkInputs, NetworkOutputs]) -> str | None:
        handle = network.Network(state.inputs.uid)
        if not handle.is_up():
            return "The network is down."
        if state.inputs.egress and not egress.is_running(handle):
            return "Egress is down."
        return None

    async def update(
        self, new: NetworkInputs, state: State[NetworkInputs, NetworkOutputs]
    ) -> NetworkOutputs:
        network.Network(new.uid).require_exists()
        return await self.create(new)

    async def read(self, state: State[NetworkInputs, NetworkOutputs]) -> NetworkOutputs | None:
        return state.outputs if network.Network(state.inputs.uid).exists() else None

    def remove(self, old: NetworkInputs) -> None:
        network.Network(old.uid).destroy()


class FirewallInputs(NetworkScopedInputs):
    tcp_ports: tuple[str, ...]
    udp_ports: tuple[str, ...]


class FirewallOutputs(PropertyModel):
    rules_digest: str


def _compute_rules_digest(uid: str) -> str:
    rules = firewall.read_rules(network.Network(uid)) or ""
    return hashlib.sha256(rules.encode()).hexdigest()[:12]


class Firewall(_LocalResource[FirewallInputs, FirewallOutputs]):
    inputs, outputs = FirewallInputs, FirewallOutputs
    computed_outputs = ("rules_digest",)

    def reconcile(self, new: FirewallInputs, progress: ProgressCallback) -> FirewallOutputs:
        firewall.apply_rules(network.Network(new.uid), new.tcp_ports, new.udp_ports)
        return FirewallOutputs(rules_digest=_compute_rules_digest(new.uid))

    def get_drift_reason(self, state: State[FirewallInputs, FirewallOutputs]) -> str | None:
        if _compute_rules_digest(state.inputs.uid) != state.outputs.rules_digest:
            return "The firewall's rules are missing or were changed."
        return None

    def remove(self, old: FirewallInputs) -> None:
        firewall.remove_rules(network.Network(old.uid))


class LoadBalancer(_LocalResource[NetworkScopedInputs, EmptyOutputs]):
    inputs, outputs = NetworkScopedInputs, EmptyOutputs

    def reconcile(self, new: NetworkScopedInputs, progress: ProgressCallback) -> EmptyOutputs:
        load_balancer.start(network.Network(new.uid), progress)
        return EmptyOutputs()

    def get_drift_reason(self, state: State[NetworkScopedInputs, EmptyOutputs]) -> str | None:
        running = load_balancer.is_running(network.Network(state.inputs.uid))
        return None if running else "The load balancer is down."

    def remove(self, old: NetworkScopedInputs) -> None:
        load_balancer.stop(network.Network(old.uid))


class MachineInputs(NetworkScopedInputs):
    name: str
    user_data: str
    control_plane: bool
    pod_network: bool
    preloaded: bool = True


class MachineOutputs(PropertyModel):
    instance_id: str
    address: str
    started_at: str = Field(alias="started")


def _get_machine(inputs: MachineInputs) -> machine.Machine:
    return machine.Machine(network.Network(inputs.uid), inputs.name)


class Machine(_LocalResource[MachineInputs, MachineOutputs]):
    inputs, outputs = MachineInputs, MachineOutputs
    computed_outputs = ("started_at",)

    def reconcile(self, new: MachineInputs, progress: ProgressCallback) -> MachineOutputs:
        handle = _get_machine(new).create(
            new.user_data,
            control_plane=new.control_plane,
            pod_network=new.pod_network,
            bare=not new.preloaded,
            progress=progress,
        )
        return MachineOutputs(
            instance_id=handle.instance_id,
            address=str(handle.address),
            started_at=handle.get_start_time(),
        )

    def create_id(self, outputs: MachineOutputs) -> str:
        return outputs.instance_id

    def get_drift_reason(self, state: State[MachineInputs, MachineOutputs]) -> str | None:
        handle = _get_machine(state.inputs)
        if not handle.exists():
            return "The machine's disk was deleted."
        if not handle.is_running():
            return "The machine is powered off."
        if handle.get_start_time() != state.outputs.started_at:
            return "The machine was restarted."
        return None

    async def update(
        self, new: MachineInputs, state: State[MachineInputs, MachineOutputs]
    ) -> MachineOutputs:
        # An update cannot change the resource ID, so it must not create a new disk under that ID.
        handle = _get_machine(new)
        handle.require_exists()
        outputs = await self.create(new)
        await asyncio.to_thread(handle.set_runtime_pinned, new.preloaded)
        return outputs

    async def read(self, state: State[MachineInputs, MachineOutputs]) -> MachineOutputs | None:
        handle = _get_machine(state.inputs)
        return state.outputs if handle.exists() and handle.instance_id == state.id else None

    def remove(self, old: MachineInputs) -> None:
        _get_machine(old).destroy()
