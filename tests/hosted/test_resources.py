"""The hosted resource types' logic that needs no cluster."""

import asyncio
import json
import socket
from unittest.mock import Mock

import pytest

from kubewright.core.errors import OperationError
from kubewright.provider.clouds.local.peering import Peering, PeeringInputs
from kubewright.provider.hosted import resources
from kubewright.provider.hosted.inputs import AddressInputs, VersionInputs
from kubewright.provider.resource import State

HOSTED_SETTINGS = {"managementName": "eu1", "baseDomain": "example.com", "nodePort": 30443}


@pytest.fixture
def dns(monkeypatch):
    answers = []

    def getaddrinfo(*_, **__):
        return [(0, 0, 0, "", (ip, 0)) for ip in answers]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return answers


def create_address(hosted, ingress=()):
    inputs = AddressInputs(cluster_name="a", hosted=hosted, ingress=json.dumps(ingress))
    return State("id", inputs, asyncio.run(resources.Address(Mock()).create(inputs)))


@pytest.mark.parametrize(
    ("new_ips", "expected"),
    [(["192.0.2.1", "192.0.2.5"], "192.0.2.5"), (["192.0.2.9"], "192.0.2.9"), ([], "192.0.2.5")],
)
def test_refresh_changes_the_ip_only_if_dns_has_replaced_it(dns, new_ips, expected):
    dns[:] = ["192.0.2.5"]
    state = create_address(HOSTED_SETTINGS)
    dns[:] = new_ips
    assert asyncio.run(resources.Address(Mock()).read(state)).in_cluster_ip == expected


def test_only_tunneling_can_use_a_name_without_ipv4(dns):
    dns[:] = ["2001:db8::1"]
    with pytest.raises(OperationError, match="only an IPv6 address"):
        create_address(HOSTED_SETTINGS)
    assert (
        create_address(HOSTED_SETTINGS | {"expose": "Tunneling"}).outputs.in_cluster_ip
        == "100.64.30.10"
    )


def test_address_is_rejected_if_the_load_balancer_has_an_ip():
    with pytest.raises(OperationError, match="no host name to override"):
        create_address({"expose": "LoadBalancer", "address": "192.0.2.1"}, [{"ip": "192.0.2.2"}])


def test_version_rejects_a_skipped_or_downgraded_minor():
    def check_version_change(old, new):
        resources.Version(Mock()).check(VersionInputs(version=new), VersionInputs(version=old))

    check_version_change("1.33.4", "1.34.3")
    check_version_change("1.34.99", "1.34.3")
    with pytest.raises(OperationError, match="skips a minor"):
        check_version_change("1.33.4", "1.35.0")
    with pytest.raises(OperationError, match="cannot be downgraded"):
        check_version_change("1.34.3", "1.33.4")


def test_local_workers_need_egress_for_an_api_on_no_local_network():
    def create_peering(egress):
        inputs = PeeringInputs(uid="none", address="192.0.2.1", egress=egress)
        asyncio.run(Peering(Mock()).create(inputs))

    create_peering(egress=True)
    with pytest.raises(OperationError, match="on no running local network"):
        create_peering(egress=False)
