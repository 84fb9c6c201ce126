"""The HAProxy configurations of the Tunneling proxy and of the agents. None terminates TLS.

With Tunneling, a client selects its tenant by SNI. A pod connects to the API server by IP and sends
no SNI, so the agent on its node sends the tenant's name in a PROXY protocol header.
"""

from kubewright.config.hosted import (
    KONNECTIVITY_LABEL,
    KONNECTIVITY_PORT,
    NAMESPACE_PREFIX,
)
from kubewright.config.kubernetes import API_PORT
from kubewright.config.scalars import DNS_LABEL
from kubewright.kubeadm.settings import Endpoint
from kubewright.provider.hosted.address import is_ip

# Only Tunneling tenants have this Service, so the proxy cannot route to any other tenant.
SERVICE = "tunnel"
PROXY_NAMESPACE = "kubewright-tunneling"

_TENANT_TLV_TYPE = "0xE0"  # the first TLV type that the PROXY protocol reserves for applications
_PROXY_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n".hex()

# Watches and `kubectl exec` may be idle for hours. TCP keepalives detect dead peers.
_COMMON_SECTIONS = """\
global
  log stdout format raw local0 notice
  maxconn 8000
defaults
  mode tcp
  log global
  option tcpka
  clitcpka-idle 30s
  srvtcpka-idle 30s
  timeout connect 5s
  timeout client 4h
  timeout server 4h
"""
_RESOLVERS_SECTION = """\
resolvers dns
  parse-resolv-conf
  hold valid 5s
"""
# During a DNS outage, an agent keeps the addresses that it has.
_AGENT_RESOLVERS_SECTION = """\
resolvers dns
  parse-resolv-conf
  timeout resolve 10s
  hold nx 7d
  hold other 7d
  hold refused 7d
  hold timeout 7d
"""
_MAX_ADDRESS_COUNT = 8


def _render_failover_config(listen: Endpoint, target: Endpoint, options: str = "") -> str:
    """Retry a failed connection on another address of `target.host`.

    There are no health checks, since those of every worker would all reach the API server.
    """
    resolver_options = "resolvers dns resolve-prefer ipv4 init-addr libc,none"
    return f"""\
{_COMMON_SECTIONS}{_AGENT_RESOLVERS_SECTION}listen api
  bind {listen.host_port}
  balance roundrobin
  timeout connect 2s
  retries {_MAX_ADDRESS_COUNT}
  option redispatch 1
  server-template node {_MAX_ADDRESS_COUNT} {target.host_port} {resolver_options} {options}
"""


def render_node_port_agent_config(listen: Endpoint, api_server: Endpoint) -> str:
    return _render_failover_config(listen, api_server)


def render_agent_config(tenant: str, listen: Endpoint, proxy: Endpoint) -> str:
    header = f"send-proxy-v2 set-proxy-v2-tlv-fmt({_TENANT_TLV_TYPE}) {tenant}"
    if not is_ip(proxy.host):
        return _render_failover_config(listen, proxy, header)
    return f"""\
{_COMMON_SECTIONS}listen api
  bind {listen.host_port}
  server proxy {proxy.host_port} {header}
"""


def render_proxy_config(cluster_domain: str) -> str:
    """The proxy resolves tenants in cluster DNS, so adding or removing one needs no restart."""
    service = f"str({SERVICE}.{NAMESPACE_PREFIX}),concat(,txn.tenant,.svc.{cluster_domain})"
    return f"""\
{_COMMON_SECTIONS}{_RESOLVERS_SECTION}frontend public
  bind :{API_PORT}
  acl from_agent req.payload(0,12) -m bin {_PROXY_SIGNATURE}
  acl konnectivity req.ssl_sni,lower -m beg {KONNECTIVITY_LABEL}.
  tcp-request inspect-delay 10s
  tcp-request content accept if from_agent
  tcp-request content reject unless {{ req.ssl_sni -m found }}
  tcp-request content set-var(txn.tenant) req.ssl_sni,lower,field(1,.) unless konnectivity
  tcp-request content set-var(txn.tenant) req.ssl_sni,lower,field(2,.) if konnectivity
  tcp-request content set-var(txn.port) int({KONNECTIVITY_PORT}) if konnectivity
  use_backend unwrap if from_agent
  default_backend tenant
backend unwrap
  server agents abns@agents
frontend agents
  bind abns@agents accept-proxy
  tcp-request content set-var(txn.tenant) fc_pp_tlv({_TENANT_TLV_TYPE})
  default_backend tenant
backend tenant
  tcp-request inspect-delay 10s
  tcp-request content reject unless {{ var(txn.tenant) -m reg '^{DNS_LABEL}$' }}
  tcp-request content do-resolve(txn.ip,dns,ipv4) {service}
  tcp-request content reject unless {{ var(txn.ip) -m found }}
  tcp-request content set-dst var(txn.ip)
  tcp-request content set-dst-port var(txn.port,{API_PORT})
  server tenant 0.0.0.0:0
"""
