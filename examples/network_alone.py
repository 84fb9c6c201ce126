"""A Hetzner network, firewall and API load balancer for servers that are created elsewhere.

Use it as `__main__.py`. The load balancer forwards to port 6443 of servers labelled role=api.
"""

from ipaddress import IPv4Network

import pulumi

from kubewright.components.clouds.hetzner import Firewall, LoadBalancer, Network
from kubewright.config.clouds import hetzner

network_config = hetzner.Network(cidr=IPv4Network("10.10.0.0/16"))
network = Network("lab", network_config, network_name="lab", zone="eu-central")

office_cidr = IPv4Network("203.0.113.0/24")
ssh_rule = hetzner.FirewallRule(
    description="SSH from the office", port="22", sources=(office_cidr,)
)
firewall = Firewall("lab", [ssh_rule], firewall_name="lab")

load_balancer = LoadBalancer(
    "lab", balancer_name="lab-api", network=network, location="fsn1", selector="role=api"
)

pulumi.export("networkId", network.id)
pulumi.export("firewallId", firewall.id)
pulumi.export("address", load_balancer.public_address)
