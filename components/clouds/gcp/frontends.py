"""The resources of the external and of the internal API load balancer, from address to backends."""

from collections.abc import Collection
from typing import TypedDict

import pulumi
from pulumi import Input, ResourceOptions
from pulumi_gcp import compute

from kubewright.components.clouds.gcp import names
from kubewright.config.cluster import ClusterConfig

PORT_NAME = "apiserver"
_HEALTH_CHECK_PATH = "/readyz"
_IDLE_TIMEOUT_SECONDS = 600  # watches and `kubectl exec` are idle for minutes
_CONNECTIONS_PER_ZONE = 1000  # a target for load distribution, not a limit


class _HealthCheckTiming(TypedDict):
    check_interval_sec: int
    timeout_sec: int
    healthy_threshold: int
    unhealthy_threshold: int


def _build_health_check_timing(config: ClusterConfig) -> _HealthCheckTiming:
    health_check = names.get_cloud_config(config).load_balancer.health_check
    return _HealthCheckTiming(
        check_interval_sec=health_check.interval_seconds,
        timeout_sec=health_check.timeout_seconds,
        healthy_threshold=health_check.healthy_threshold,
        unhealthy_threshold=health_check.unhealthy_threshold,
    )


class ExternalFrontend:
    """A global TCP proxy load balancer. Its resources are children of `parent`."""

    def __init__(
        self,
        prefix: str,
        config: ClusterConfig,
        *,
        instance_groups: Collection[compute.InstanceGroup],
        parent: pulumi.Resource,
    ) -> None:
        cloud, child_opts = names.get_cloud_config(config), ResourceOptions(parent=parent)
        settings = cloud.load_balancer
        logical_name, name = f"{prefix}-apiserver", f"{config.name}-apiserver"
        self.port = settings.port
        self.address = compute.GlobalAddress(
            logical_name,
            name=name,
            project=cloud.project,
            address_type="EXTERNAL",
            ip_version="IPV4",
            labels=names.build_labels(config),
            opts=ResourceOptions(parent=parent, protect=config.protected or None),
        )
        self.health_check = compute.HealthCheck(
            logical_name,
            name=name,
            project=cloud.project,
            https_health_check=compute.HealthCheckHttpsHealthCheckArgs(
                port=settings.backend_port,
                port_specification="USE_FIXED_PORT",
                request_path=_HEALTH_CHECK_PATH,
            ),
            **_build_health_check_timing(config),
            opts=child_opts,
        )
        self.backend_service = compute.BackendService(
            logical_name,
            name=name,
            project=cloud.project,
            load_balancing_scheme="EXTERNAL",
            protocol="TCP",
            port_name=PORT_NAME,
            timeout_sec=_IDLE_TIMEOUT_SECONDS,
            health_checks=self.health_check.self_link,
            # Load balancers that share an instance group must use the same balancing mode, and a
            # passthrough load balancer supports only CONNECTION.
            backends=[
                compute.BackendServiceBackendArgs(
                    group=group.self_link,
                    balancing_mode="CONNECTION" if settings.is_internal else "UTILIZATION",
                    max_connections=_CONNECTIONS_PER_ZONE if settings.is_internal else None,
                )
                for group in instance_groups
            ],
            opts=child_opts,
        )
        self.proxy = compute.TargetTCPProxy(
            logical_name,
            name=name,
            project=cloud.project,
            backend_service=self.backend_service.self_link,
            proxy_header="NONE",
            opts=child_opts,
        )
        self.forwarding_rule = compute.GlobalForwardingRule(
            logical_name,
            name=name,
            project=cloud.project,
            load_balancing_scheme="EXTERNAL",
            ip_protocol="TCP",
            ip_address=self.address.address,
            port_range=f"{self.port}-{self.port}",
            target=self.proxy.self_link,
            labels=names.build_labels(config),
            opts=child_opts,
        )


class InternalFrontend:
    """A regional passthrough load balancer. Its resources are children of `parent`."""

    def __init__(
        self,
        prefix: str,
        config: ClusterConfig,
        *,
        network: Input[str],
        subnet: Input[str],
        instance_groups: Collection[compute.InstanceGroup],
        parent: pulumi.Resource,
    ) -> None:
        cloud, child_opts = names.get_cloud_config(config), ResourceOptions(parent=parent)
        settings = cloud.load_balancer
        logical_name, name = f"{prefix}-api-internal", f"{config.name}-api-internal"
        self.port = settings.backend_port
        self.address = compute.Address(
            logical_name,
            name=name,
            project=cloud.project,
            region=cloud.region,
            address_type="INTERNAL",
            purpose="GCE_ENDPOINT",
            subnetwork=subnet,
            address=str(settings.internal.address) if settings.internal.address else None,
            labels=names.build_labels(config),
            opts=ResourceOptions(parent=parent, protect=config.protected or None),
        )
        self.health_check = compute.RegionHealthCheck(
            logical_name,
            name=name,
            project=cloud.project,
            region=cloud.region,
            https_health_check=compute.RegionHealthCheckHttpsHealthCheckArgs(
                port=self.port, port_specification="USE_FIXED_PORT", request_path=_HEALTH_CHECK_PATH
            ),
            **_build_health_check_timing(config),
            opts=child_opts,
        )
        self.backend_service = compute.RegionBackendService(
            logical_name,
            name=name,
            project=cloud.project,
            region=cloud.region,
            load_balancing_scheme="INTERNAL",
            protocol="TCP",
            network=network,
            health_checks=self.health_check.self_link,
            backends=[
                compute.RegionBackendServiceBackendArgs(
                    group=group.self_link, balancing_mode="CONNECTION"
                )
                for group in instance_groups
            ],
            opts=child_opts,
        )
        self.forwarding_rule = compute.ForwardingRule(
            logical_name,
            name=name,
            project=cloud.project,
            region=cloud.region,
            load_balancing_scheme="INTERNAL",
            ip_protocol="TCP",
            ip_address=self.address.address,
            ports=[str(self.port)],
            backend_service=self.backend_service.self_link,
            network=network,
            subnetwork=subnet,
            allow_global_access=settings.internal.global_access,
            labels=names.build_labels(config),
            opts=child_opts,
        )
