"""The address plan: the /24 of each network, and the allocation of addresses in it."""

from collections.abc import Collection, Iterable
from ipaddress import IPv4Address, IPv4Network

from kubewright.config.clouds.local import NETWORK_POOL_CIDR
from kubewright.core.errors import OperationError

GATEWAY_INDEX = 1
HOST_INDEX = 2
# The load balancer probes all of these, so adding a machine does not reconfigure it.
CONTROL_PLANE_INDEXES = range(10, 22)
WORKER_INDEXES = range(32, 255)
# The link between a gateway and its egress container. It is not routed, so all networks share it.
EGRESS_CIDR = list(NETWORK_POOL_CIDR.subnets(new_prefix=24))[-1]


def find_free_subnet(allocated: Collection[IPv4Network]) -> IPv4Network:
    for subnet in NETWORK_POOL_CIDR.subnets(new_prefix=24):
        if not any(subnet.overlaps(other) for other in (*allocated, EGRESS_CIDR)):
            return subnet
    raise OperationError(
        f"No /24 of {NETWORK_POOL_CIDR} is free: each overlaps a route of this host or another"
        " local cluster. Destroy a cluster, or remove the overlapping route (often a VPN's) that"
        " `ip route` shows."
    )


def find_free_address(
    subnet: IPv4Network, allocated: Collection[IPv4Address], *, control_plane: bool
) -> IPv4Address:
    indexes, role = (
        (CONTROL_PLANE_INDEXES, "control plane nodes")
        if control_plane
        else (WORKER_INDEXES, "workers")
    )
    error_message = (
        f"A local network has addresses for {len(indexes)} {role}, including those being replaced."
        " Reduce the count."
    )
    return _find_first_free((subnet[index] for index in indexes), allocated, error_message)


def find_free_pod_subnet(
    pod_cidr: IPv4Network, allocated: Collection[IPv4Network | None]
) -> IPv4Network:
    error_message = f"Each machine needs a /24 of the pod CIDR, and {pod_cidr} has none left."
    return _find_first_free(pod_cidr.subnets(new_prefix=24), allocated, error_message)


def _find_first_free[T](
    candidates: Iterable[T], allocated: Collection[object], error_message: str
) -> T:
    for candidate in candidates:
        if candidate not in allocated:
            return candidate
    raise OperationError(error_message)


def derive_mac_address(address: IPv4Address) -> str:
    """Derived from `address`, so that neighbors' ARP caches stay valid after a restart."""
    return f"02:00:{address.packed.hex(':')}"
