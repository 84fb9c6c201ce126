"""The API load balancers: a global TCP proxy, a regional passthrough load balancer, or both."""

from collections.abc import Mapping

import pulumi
from pulumi import Input, ResourceOptions
from pulumi_gcp import compute

from kubewright.components.cloud import Endpoint
from kubewright.components.clouds.gcp import names
from kubewright.components.clouds.gcp.frontends import PORT_NAME, ExternalFrontend, InternalFrontend
from kubewright.config.cluster import ClusterConfig
from kubewright.config.kubernetes import API_PORT


class LoadBalancer(pulumi.ComponentResource):
    """`members` maps the name of each control plane node to its zone and self link.

    The internal load balancer's address is allocated in `subnet`.
    """

    endpoint: Endpoint
    instance_groups: dict[str, compute.InstanceGroup]
    """Keyed by zone."""
    memberships: list[compute.InstanceGroupMembership]
    external: ExternalFrontend | None
    internal: InternalFrontend | None

    def __init__(
        self,
        name: str,
        config: ClusterConfig,
        *,
        network: Input[str],
        subnet: Input[str],
        members: Mapping[str, tuple[str, Input[str]]],
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__("kubewright:gcp:LoadBalancer", name, None, opts)
        cloud = names.get_cloud_config(config)
        settings = cloud.load_balancer
        self.instance_groups = {
            zone: compute.InstanceGroup(
                f"{name}-group-{zone}",
                name=f"{config.name}-{settings.instance_group_tag}-{zone}",
                project=cloud.project,
                zone=zone,
                network=network,
                named_ports=[
                    compute.InstanceGroupNamedPortArgs(name=PORT_NAME, port=settings.backend_port)
                ],
                opts=ResourceOptions(parent=self),
            )
            for zone in cloud.get_failure_domains()
        }
        # One resource per instance: updating the group's `instances` would remove old instances
        # before the new ones are ready.
        self.memberships = [
            compute.InstanceGroupMembership(
                f"{machine_name}-member",
                project=cloud.project,
                zone=zone,
                instance_group=self.instance_groups[zone].name,
                instance=self_link,
                opts=ResourceOptions(parent=self, protect=False),
            )
            for machine_name, (zone, self_link) in members.items()
        ]
        groups = self.instance_groups.values()
        self.external = self.internal = None
        if settings.is_external:
            self.external = ExternalFrontend(name, config, instance_groups=groups, parent=self)
        if settings.is_internal:
            self.internal = InternalFrontend(
                name, config, network=network, subnet=subnet, instance_groups=groups, parent=self
            )
        frontends = [frontend for frontend in (self.internal, self.external) if frontend]
        node_frontend, public_frontend = frontends[0], frontends[-1]
        self.endpoint = Endpoint(
            host=node_frontend.address.address,
            port=node_frontend.port,
            public_host=public_frontend.address.address,
            public_port=public_frontend.port,
            subject_alternative_names=[frontend.address.address for frontend in frontends],
            failover_seconds=settings.health_check.failover_seconds,
            dependencies=[*self.memberships, *(frontend.forwarding_rule for frontend in frontends)],
            control_plane_files=render_port_redirect(settings.backend_port),
        )
        self.register_outputs({"url": self.endpoint.public_url})


def render_port_redirect(backend_port: int) -> dict[str, str]:
    """The nftables file for control plane nodes that redirects `backend_port` to the API server.

    The output chain handles the internal load balancer's address, which Google's guest agent adds
    as a local route.
    """
    if backend_port == API_PORT:
        return {}
    rule = f"fib daddr type local tcp dport {backend_port} redirect to :{API_PORT}"
    return {
        "/etc/kubewright/firewall.d/20-backend-port.nft": f"""\
table ip kubewright_api
delete table ip kubewright_api
table ip kubewright_api {{
  chain prerouting {{ type nat hook prerouting priority -110; {rule}; }}
  chain output {{ type nat hook output priority -110; {rule}; }}
}}
"""
    }
