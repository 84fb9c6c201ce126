"""Makes the subnet of a local network predictable. Call it in a private network namespace."""

import contextlib
import random

from kubewright.config.clouds.local import NETWORK_POOL_CIDR
from kubewright.local_runtime import network

_ROUTE_TABLE = 213


@contextlib.contextmanager
def reserve_subnets():
    """Yields the subnets that this test's local networks are allocated, in order of creation.

    A config contains the mirror's address before the network exists. A network gets the first
    subnet without a route, so all earlier subnets get one, in a table that no lookup uses. The
    first index is random and high, so that a network of another process does not take the subnet.
    """
    subnets = list(NETWORK_POOL_CIDR.subnets(new_prefix=24))
    allocated = {other.subnet for other in network.list_networks()}
    first_index = random.randrange(64, 240)
    network.run_ip_commands(
        *(
            f"route replace unreachable {cidr} table {_ROUTE_TABLE}"
            for cidr in subnets[:first_index]
        )
    )
    try:
        yield (subnet for subnet in subnets[first_index:] if subnet not in allocated)
    finally:
        network.run_ip_commands(f"route flush table {_ROUTE_TABLE}")
