from ipaddress import IPv4Network

import pytest

from kubewright.core.errors import OperationError
from kubewright.local_runtime import addresses

SUBNET = IPv4Network("10.213.7.0/24")


def test_free_subnet_overlaps_no_allocated_cidr():
    allocated = [IPv4Network("10.213.0.0/23"), IPv4Network("10.213.2.77/32")]
    assert addresses.find_free_subnet(allocated) == IPv4Network("10.213.3.0/24")


def test_route_covering_the_whole_pool_is_reported():
    with pytest.raises(OperationError, match="ip route"):
        addresses.find_free_subnet([IPv4Network("10.0.0.0/8")])


def test_egress_cidr_is_never_allocated():
    other_subnets = list(IPv4Network("10.213.0.0/16").subnets(new_prefix=24))
    other_subnets.remove(addresses.EGRESS_CIDR)
    with pytest.raises(OperationError):
        addresses.find_free_subnet(other_subnets)


def test_control_plane_addresses_stay_in_the_load_balanced_block():
    allocated = set()
    for _ in addresses.CONTROL_PLANE_INDEXES:
        allocated.add(addresses.find_free_address(SUBNET, allocated, control_plane=True))
    with pytest.raises(OperationError, match="addresses for 12 control plane nodes"):
        addresses.find_free_address(SUBNET, allocated, control_plane=True)
    worker = addresses.find_free_address(SUBNET, set(), control_plane=False)
    assert worker not in allocated


def test_pod_subnets_fill_gaps_first_and_exhaustion_is_reported():
    pod_cidr = IPv4Network("10.244.0.0/23")
    first, second = pod_cidr.subnets(new_prefix=24)
    assert addresses.find_free_pod_subnet(pod_cidr, {second, None}) == first
    with pytest.raises(OperationError, match="none left"):
        addresses.find_free_pod_subnet(pod_cidr, {first, second})
