"""The approver of kubelet serving certificate CSRs, which Kubernetes does not approve itself."""

import contextlib
from collections.abc import Sequence
from ipaddress import AddressValueError, IPv4Network

import pulumi
from pulumi import Input, Output

from kubewright.components.addons import helm
from kubewright.components.addons.destination import InstallContext
from kubewright.config import charts
from kubewright.config.cluster import ClusterConfig
from kubewright.config.scalars import PRIVATE_CIDRS

_NON_PUBLIC_CIDRS = (*PRIVATE_CIDRS, IPv4Network("127.0.0.0/8"), IPv4Network("169.254.0.0/16"))
_PUBLIC_IPV6_CIDR = "2000::/3"


def declare_approver(
    name: str,
    context: InstallContext,
    config: ClusterConfig,
    *,
    uid: Input[str],
    node_cidrs: Input[Sequence[str]],
    allow_public_addresses: bool,
    api_host: Input[str],
) -> list[pulumi.Resource]:
    values = {
        "providerRegex": Output.from_input(uid).apply(
            lambda resolved_uid: build_node_name_pattern(config, resolved_uid)
        ),
        "providerIpPrefixes": Output.all(node_cidrs, api_host).apply(
            lambda resolved: build_allowed_cidrs(
                config, resolved[0], api_host=resolved[1], allow_public=allow_public_addresses
            )
        ),
        "bypassDnsResolution": True,
        # A host's CSR may precede the update that allows it. A pending CSR is retried.
        "skipDenyStep": True,
        "replicas": 1,
        "priorityClassName": "system-cluster-critical",
        **context.placement.helm_values,
    }
    return helm.declare_release(
        name, context, charts.CSR_APPROVER, config.addons.csr_approver, values
    )


def build_node_name_pattern(config: ClusterConfig, uid: str) -> str:
    """A regex for node names. It matches no dot, so it excludes Service and public DNS names."""
    names = sorted(name for group in config.groups.values() for name in group.hosts or {})
    if not all(group.hosts for group in config.groups.values()):
        names.insert(0, f"({config.name}|{uid})-[-a-z0-9]+")
    return f"^({'|'.join(names)})$"


def build_allowed_cidrs(
    config: ClusterConfig, node_cidrs: Sequence[str], *, api_host: str, allow_public: bool
) -> list[str]:
    """The CIDRs that a kubelet's serving certificate may contain addresses from.

    The Service CIDR and a private `api_host` are excluded: a certificate for either lets a node
    impersonate the API server. `allow_public` is for a cloud controller manager, which adds a
    node's public addresses to the CSR; those are not known in advance.
    """
    networks = [IPv4Network(cidr) for cidr in node_cidrs]
    with contextlib.suppress(AddressValueError):  # `api_host` is a DNS name
        api_address = IPv4Network(api_host)
        if api_address not in networks:  # otherwise it is the address of a static host
            networks = _subtract_networks(networks, api_address)
    if allow_public:
        networks += _subtract_networks([IPv4Network("0.0.0.0/0")], *_NON_PUBLIC_CIDRS)
    networks = _subtract_networks(
        networks, config.kubernetes.service_cidr, config.kubernetes.pod_cidr
    )
    return [*map(str, sorted(networks)), *([_PUBLIC_IPV6_CIDR] if allow_public else [])]


def _subtract_networks(
    networks: list[IPv4Network], *excluded_networks: IPv4Network
) -> list[IPv4Network]:
    for excluded in excluded_networks:
        networks = [
            subnet
            for network in networks
            if not network.subnet_of(excluded)
            for subnet in (
                network.address_exclude(excluded) if excluded.subnet_of(network) else [network]
            )
        ]
    return networks
