"""A veth pair between two local networks, which connects workers to a hosted control plane.

Each gateway masquerades its traffic to the other, because the two clusters' pod CIDRs may overlap.
The kernel deletes the pair when either gateway stops.
"""

import asyncio
from ipaddress import ip_address

from kubewright.core.errors import OperationError
from kubewright.core.properties import EmptyOutputs, PropertyModel
from kubewright.local_runtime.network import Network, list_networks, run_ip_commands
from kubewright.provider.resource import Resource, State

_RULES = """\
table ip peering
delete table ip peering
table ip peering {
  chain outbound {
    type nat hook postrouting priority srcnat
    oifname "peer*" masquerade
  }
}
"""


class PeeringInputs(PropertyModel):
    uid: str
    address: str
    egress: bool


def _find_network(address: str) -> Network | None:
    candidates = (network for network in list_networks() if ip_address(address) in network.subnet)
    return next((network for network in candidates if network.is_up()), None)


def _get_peer_interface(network: Network) -> str:
    return f"peer{network.subnet.network_address.packed[2]}"


def _is_peered(network: Network, peer_network: Network) -> bool:
    return network.is_up() and _get_peer_interface(peer_network) + " " in network.run_command(
        "ip", "route"
    )


def _create_peering(inputs: PeeringInputs) -> None:
    network, peer_network = Network(inputs.uid), _find_network(inputs.address)
    if peer_network is None:
        if not inputs.egress:
            raise OperationError(
                f"cloud.egress: {inputs.address} is on no running local network, so the machines"
                " cannot reach it. Fix: start the management cluster, or set `egress: true`."
            )
        return
    peer_interface = _get_peer_interface(peer_network)
    if f"{peer_interface}@" not in network.run_command("ip", "link"):
        run_ip_commands(
            f"link add {peer_interface} type veth"
            f" peer name {_get_peer_interface(network)} netns {peer_network.require_gateway().pid}",
            namespace=network.require_gateway().network_namespace,
        )
    for source, destination in ((peer_network, network), (network, peer_network)):
        device, next_hop = _get_peer_interface(destination), destination.gateway_address
        source.run_command("nft", "-f", "-", stdin=_RULES)
        run_ip_commands(
            f"address replace {source.gateway_address} peer {next_hop} dev {device}",
            f"link set {device} up",
            f"route replace {destination.subnet} via {next_hop} dev {device} onlink",
            namespace=source.require_gateway().network_namespace,
        )


class Peering(Resource[PeeringInputs, EmptyOutputs]):
    """Routes traffic from the machines of network `uid` to `address`."""

    inputs, outputs = PeeringInputs, EmptyOutputs

    def get_drift_reason(self, state: State[PeeringInputs, EmptyOutputs]) -> str | None:
        peer_network = _find_network(state.inputs.address)
        if peer_network and not _is_peered(Network(state.inputs.uid), peer_network):
            return "The peering with the management cluster's network is down."
        return None

    async def create(self, new: PeeringInputs) -> EmptyOutputs:
        await asyncio.to_thread(_create_peering, new)
        return EmptyOutputs()
