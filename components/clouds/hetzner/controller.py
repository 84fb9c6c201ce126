"""Hetzner's cloud controller manager and CSI driver, installed from their upstream Helm charts."""

from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import Input

from kubewright.components.addons import helm
from kubewright.components.addons.destination import InstallContext
from kubewright.components.addons.secret import CredentialsSecret
from kubewright.config import charts
from kubewright.config.clouds.hetzner import Hetzner
from kubewright.config.clouds.hetzner.rules import (
    MAX_TARGETS_BY_LOAD_BALANCER_TYPE,
    count_load_balancer_targets,
)
from kubewright.config.cluster import ClusterConfig


def declare_cloud_controller(
    name: str,
    context: InstallContext,
    config: ClusterConfig,
    cloud: Hetzner,
    *,
    secrets: Mapping[str, Input[str]],
) -> list[pulumi.Resource]:
    """`secrets` has the keys token and network, plus robot-user and robot-password with Robot."""
    secret = CredentialsSecret(name, context, "hcloud", secrets)
    values = {
        # The chart sets hostNetwork only with this. Without it, the pod waits for the CNI plugin.
        "networking": {"enabled": True, "clusterCIDR": str(config.kubernetes.pod_cidr)},
        "monitoring": {"enabled": cloud.controller.metrics.enabled},
        "robot": {"enabled": cloud.uses_robot(config)},
        "env": {key: {"value": value} for key, value in build_environment(config, cloud).items()},
        "nodeSelector": dict(context.placement.node_selector),
        "additionalTolerations": context.placement.tolerations,
        "podAnnotations": secret.annotations,
        # A single replica runs without leader election, and binds a host port.
        "strategy": {"type": "Recreate"},
    }
    chart, addon = charts.HCLOUD_CONTROLLER, config.addons.controller
    return helm.declare_release(name, context, chart, addon, values, depends_on=[secret.resource])


def build_environment(config: ClusterConfig, cloud: Hetzner) -> dict[str, str]:
    """Omit unset settings, because an empty variable makes the cloud controller manager exit."""
    controller = cloud.controller
    settings = {
        "HCLOUD_ENDPOINT": cloud.endpoint,
        "HCLOUD_DEBUG": controller.debug,
        "HCLOUD_METRICS_ADDRESS": controller.metrics.address,
        "HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK": not controller.attached_check,
        "HCLOUD_NETWORK_ROUTES_ENABLED": config.kubernetes.routing == "native",
        "HCLOUD_INSTANCES_ADDRESS_FAMILY": controller.address_family,
        "HCLOUD_INSTANCES_ZONE_LABEL_ENABLED": controller.zone_label,
        "HCLOUD_SERVER_CACHE_MODE": controller.server_cache.mode,
        "HCLOUD_SERVER_CACHE_MAX_AGE": controller.server_cache.max_age,
        "ROBOT_CACHE_TIMEOUT": controller.robot.cache_timeout,
        "ROBOT_RATE_LIMIT_WAIT_TIME": controller.robot.rate_limit_wait,
        **{
            f"HCLOUD_LOAD_BALANCERS_{key}": value
            for key, value in _build_load_balancer_settings(config, cloud).items()
        },
    }
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in settings.items()
        if value is not None
    }


def _build_load_balancer_settings(config: ClusterConfig, cloud: Hetzner) -> dict[str, Any]:
    settings = cloud.controller.load_balancers
    if not settings.enabled:
        return {"ENABLED": False}
    target_count = count_load_balancer_targets(config)
    sufficient_types = (
        name for name, limit in MAX_TARGETS_BY_LOAD_BALANCER_TYPE.items() if target_count <= limit
    )
    return {
        "ENABLED": True,
        "TYPE": settings.type or next(sufficient_types),
        "LOCATION": None if settings.network_zone else settings.location or cloud.locations[0],
        "NETWORK_ZONE": settings.network_zone,
        # The Sweep resource also identifies this cluster's load balancers by their subnet.
        "PRIVATE_SUBNET_IP_RANGE": cloud.network.node_subnet_cidr,
        "ALGORITHM_TYPE": settings.algorithm,
        "USE_PRIVATE_IP": settings.use_private_ip,
        "DISABLE_PRIVATE_INGRESS": not settings.private_ingress,
        "DISABLE_PUBLIC_NETWORK": not settings.public_network,
        "DISABLE_IPV6": not settings.ipv6,
        "USES_PROXYPROTOCOL": settings.proxy_protocol,
        "HEALTH_CHECK_INTERVAL": settings.health_check.interval,
        "HEALTH_CHECK_TIMEOUT": settings.health_check.timeout,
        "HEALTH_CHECK_RETRIES": settings.health_check.retries,
    }


def declare_csi_driver(
    name: str,
    context: InstallContext,
    config: ClusterConfig,
    cloud: Hetzner,
    *,
    token: Input[str],
    volume_labels: Mapping[str, Input[str]],
) -> list[pulumi.Resource]:
    secret = CredentialsSecret(name, context, "hcloud-csi", {"token": token})
    endpoint_variables = (
        [{"name": "HCLOUD_ENDPOINT", "value": cloud.endpoint}] if cloud.endpoint else []
    )
    values = {
        "global": {"enableProvidedByTopology": cloud.uses_robot(config)},
        "controller": {
            "hcloudToken": {"existingSecret": {"name": secret.name, "key": "token"}},
            # Without it, the driver may query the metadata service, which pods cannot reach.
            "hcloudVolumeDefaultLocation": cloud.locations[0],
            "volumeExtraLabels": volume_labels,
            "extraEnvVars": endpoint_variables,
            "podAnnotations": secret.annotations,
            "priorityClassName": "system-cluster-critical",
            # The chart's PodDisruptionBudget would block the eviction of its only pod.
            "podDisruptionBudget": {"create": False},
            **context.placement.helm_values,
        },
        # The node plugin needs hostNetwork to read its server's ID from the metadata service.
        "node": {
            "hostNetwork": True,
            "priorityClassName": "system-node-critical",
            # It would crash on a static host, and the Helm release would wait for it.
            "nodeSelector": {"instance.hetzner.cloud/provided-by": "cloud"},
        },
    }
    addon = config.addons.csi
    return helm.declare_release(
        name, context, charts.HCLOUD_CSI, addon, values, depends_on=[secret.resource]
    )
