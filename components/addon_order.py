"""Declares a cluster's add-ons in a dependency order that cannot deadlock."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pulumi
from pulumi import Input, Output

from kubewright.components.addons import approver, cni, metrics_server, service_policy
from kubewright.components.cloud import AddonContext, AutoscaledPool
from kubewright.components.cloud_capabilities import LoadBalancerAdoption
from kubewright.components.context import ClusterContext


def declare_addons(
    cluster: ClusterContext,
    context: AddonContext,
    pools: Sequence[pulumi.Resource],
    autoscaled_pools: Sequence[AutoscaledPool],
) -> list[pulumi.Resource]:
    cloud, config, placement = cluster.cloud, cluster.config, context.placement
    node_cidrs: Output[Any] = Output.from_input(get_node_cidrs(cluster))

    # The CNI plugin and the cloud controller manager may each need the other, so they start in
    # parallel. They do not depend on the pools, whose updates wait for Ready nodes. With a hosted
    # control plane their nodes may not exist yet, so only the `Readiness` resource waits for them.
    bootstrap_context = replace(
        context, wait=cluster.expects_ready_nodes and placement.is_on_control_plane
    )
    bootstrap_addons = cni.declare_cni(
        cluster.name,
        bootstrap_context,
        config,
        node_cidrs,
        api_host=context.endpoint.host,
        api_port=context.endpoint.port,
    )
    # Also with `addons.controller.enabled: false`, since the user then installs the controller.
    reserved_annotations = (
        cloud.get_reserved_annotations() if isinstance(cloud, LoadBalancerAdoption) else {}
    )
    policy = service_policy.declare_service_policy(
        cluster.name,
        context,
        api_host=context.endpoint.host,
        api_port=context.endpoint.port,
        reserved_annotations=reserved_annotations,
    )
    if config.addons.controller.enabled:
        bootstrap_addons += cloud.declare_controller(
            replace(bootstrap_context, opts=bootstrap_context.build_options(*policy))
        )

    required_pools = () if placement.is_on_control_plane else pools
    dependent_context = replace(
        context,
        wait=cluster.expects_ready_nodes,
        opts=context.build_options(*bootstrap_addons, *required_pools),
    )
    dependent_addons: list[pulumi.Resource] = []
    if cluster.approves_kubelet_certificates:
        dependent_addons += approver.declare_approver(
            cluster.name,
            dependent_context,
            config,
            uid=cloud.identity.uid,
            node_cidrs=node_cidrs,
            api_host=context.endpoint.host,
            allow_public_addresses=cluster.node_config.external_controller,
        )
    # It is ready only once it has scraped a kubelet, which needs an approved certificate.
    dependent_addons += metrics_server.declare_metrics_server(
        cluster.name,
        replace(dependent_context, opts=dependent_context.build_options(*dependent_addons)),
        config,
        verify_kubelets=cluster.approves_kubelet_certificates,
    )
    if config.addons.csi.enabled:
        dependent_addons += cloud.declare_csi_driver(
            replace(dependent_context, opts=dependent_context.build_options(*pools))
        )
    # Also with `autoscaler.enabled: false`, so that the node groups and their machines are kept.
    if autoscaled_pools:
        dependent_addons += cloud.declare_autoscaler(dependent_context, autoscaled_pools)
    return policy + bootstrap_addons + dependent_addons


def get_node_cidrs(cluster: ClusterContext) -> list[Input[str]]:
    """The CIDRs of the cloud's machines, and one /32 for each host that the config lists."""
    groups = cluster.config.groups.values()
    hosts = [host for group in groups for host in (group.hosts or {}).values()]
    host_cidrs = sorted(f"{host.node_address or host.address}/32" for host in hosts)
    return [*cluster.node_config.node_cidrs, *host_cidrs]
