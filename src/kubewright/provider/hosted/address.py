"""Computes the address of a hosted API server. Pure: the DNS resolver is an argument."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import get_args

from kubewright.config.hosted import DEFAULT_AGENT_IP, Strategy
from kubewright.config.kubernetes import API_PORT
from kubewright.config.scalars import PRIVATE_CIDRS
from kubewright.core.errors import OperationError
from kubewright.core.properties import PropertyModel
from kubewright.kubeadm.settings import Endpoint

API_SERVICE = "apiserver-external"
API_PORT_NAME = "secure"

# Returns the IP addresses of a host name. It may raise OSError.
Resolver = Callable[[str], Sequence[str]]

# Not `is_private`, which is also true for the documentation and link-local CIDRs.
_PRIVATE_CIDRS = (*PRIVATE_CIDRS, ip_network("fc00::/7"))


class AddressError(OperationError):
    """There is no usable address. The message gives the cause and the fix."""


class Ingress(PropertyModel, extra="ignore"):
    """An entry of a Service's `status.loadBalancer.ingress`."""

    ip: str | None = None
    hostname: str | None = None


@dataclass(frozen=True)
class ServicePort:
    name: str = ""
    node_port: int = 0
    target_port: int | str = 0


@dataclass(frozen=True)
class Address:
    external_name: str  # a DNS name, or a load balancer's IP
    internal_name: str  # inside the management cluster
    ip: str  # of the external name
    port: int
    url: str
    in_cluster: Endpoint  # the endpoint of the tenant's `kubernetes` Service
    service_url: str | None  # of the API server's Service, if it has its own load balancer


def api_address(
    strategy: Strategy,
    *,
    cluster_name: str,
    namespace: str,
    ports: Sequence[ServicePort],
    resolve: Resolver,
    management_name: str = "",
    dns_overwrite: str = "",
    base_domain: str = "",
    ingress: Sequence[Ingress] = (),
    requested_ip: str = "",
    service_ingress: Sequence[Ingress] = (),
    agent_ip: str = str(DEFAULT_AGENT_IP),
    current_ip: str = "",
    cluster_domain: str = "cluster.local",
) -> Address:
    """The address of one tenant's API server. Raises `AddressError`.

    `ports` are the ports of the API server's Service. `ingress` and `requested_ip` describe its
    load balancer and apply only to the LoadBalancer strategy. `current_ip` is kept while the host
    name still resolves to it.
    """
    port = _get_api_port(strategy, ports)
    if strategy == "LoadBalancer":
        name = _get_load_balancer_host(ingress, requested_ip)
    else:
        name = build_tenant_dns_name(cluster_name, dns_overwrite or management_name, base_domain)
    ip = name if is_ip(name) else choose_ip(name, resolve, current_ip)
    if strategy != "Tunneling":
        in_cluster = Endpoint(host=ip, port=port)
    elif is_ip(agent_ip):
        in_cluster = Endpoint(host=agent_ip, port=API_PORT)
    else:
        raise AddressError(f"Tunneling needs an IP address for its agents, not {agent_ip!r}.")
    return Address(
        external_name=name,
        internal_name=f"{API_SERVICE}.{namespace}.svc.{cluster_domain}.",
        ip=ip,
        port=port,
        url=Endpoint(host=name, port=port).url,
        in_cluster=in_cluster,
        service_url=_build_service_url(service_ingress),
    )


def build_tenant_dns_name(cluster_name: str, subdomain: str, base_domain: str) -> str:
    if not (cluster_name and subdomain and base_domain):
        raise AddressError(
            "The API server's host name requires a cluster name, a management cluster name and a"
            f" base domain, but got {cluster_name!r}, {subdomain!r} and {base_domain!r}."
        )
    return f"{cluster_name}.{subdomain}.{base_domain}"


def is_ip(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


def choose_ip(name: str, resolve: Resolver, current_ip: str = "") -> str:
    """Independent of the order of DNS records, because a new IP restarts the API servers."""
    try:
        addresses = list(resolve(name))
    except OSError as error:
        raise _create_resolution_error(name, str(error)) from error
    if not addresses:
        raise _create_resolution_error(name, "it has no address")
    return current_ip if current_ip in addresses else min(addresses, key=lambda ip: (":" in ip, ip))


def _create_resolution_error(name: str, reason: str) -> AddressError:
    return AddressError(
        f"{name} does not resolve: {reason}. Fix: add a DNS record for it, or set"
        " controlPlane.hosted.address to the IP that it should resolve to."
    )


def _get_api_port(strategy: Strategy, ports: Sequence[ServicePort]) -> int:
    api_port = next((port for port in ports if port.name in (API_PORT_NAME, "")), None)
    if api_port is None:
        raise AddressError(f"The Service {API_SERVICE} has no port named {API_PORT_NAME}.")
    if strategy not in get_args(Strategy):
        raise AddressError(f"strategy {strategy!r} is not one of {', '.join(get_args(Strategy))}.")
    tunneling = strategy == "Tunneling"
    port_number = api_port.target_port if tunneling else api_port.node_port
    if not isinstance(port_number, int) or not 0 < port_number < 2**16:
        field_name = "numeric target port" if tunneling else "node port"
        raise AddressError(
            f"The Service {API_SERVICE} has no {field_name}: it has {port_number!r}."
        )
    return port_number


def _get_load_balancer_host(ingress: Sequence[Ingress], requested_ip: str) -> str:
    def get_sort_key(ip: str) -> tuple[int, bool]:
        parsed = ip_address(ip)
        return parsed.version, any(parsed in network for network in _PRIVATE_CIDRS)

    if ips := [entry.ip for entry in ingress if entry.ip]:
        return min(ips, key=get_sort_key)
    if hostnames := [entry.hostname for entry in ingress if entry.hostname]:
        return hostnames[-1]
    if requested_ip:
        return requested_ip
    raise AddressError(
        f"The load balancer of the Service {API_SERVICE} is still pending. Fix: see the Service's"
        " events in the management cluster, then run `pulumi up --refresh`."
    )


def _build_service_url(ingress: Sequence[Ingress]) -> str | None:
    hosts = [*(entry.hostname for entry in ingress), *(entry.ip for entry in ingress)]
    host = next(filter(None, hosts), None)
    return host and Endpoint(host=host, port=443).url.removesuffix(":443")
