"""The settings of the cluster autoscaler's Equinix Metal provider."""

from collections.abc import Mapping, Sequence

from pulumi import Input, Output

from kubewright.components.addons.autoscaler import FILES_DIRECTORY, CloudPart, ScalingGroup
from kubewright.components.cloud import AutoscaledPool
from kubewright.config.clouds.equinix_metal import (
    BILLING_CYCLE,
    DEFAULT_OPERATING_SYSTEM,
    DEFAULT_PLAN,
    EquinixMetal,
)
from kubewright.config.cluster import ClusterConfig
from kubewright.kubeadm import text


def build_pool_tags(cluster_name: Input[str], pool: str) -> list[Input[str]]:
    """The tags that the autoscaler sets on the devices of `pool`, and identifies them by."""
    return [Output.concat("k8s-cluster-", cluster_name), f"k8s-nodepool-{pool}"]


def _render_section(title: str, values: Mapping[str, str]) -> str:
    """No escaping is needed: config validation rejects quotes, backslashes and line breaks."""
    return f"[{title}]\n" + "".join(f'{key} = "{value}"\n' for key, value in values.items())


def render_cloud_config(config: ClusterConfig, user_data: Mapping[str, str]) -> str:
    """`user_data` is keyed by pool name. The cluster name is passed as a flag instead."""
    assert isinstance(config.cloud, EquinixMetal)
    project = {"project-id": config.cloud.project_id}
    sections = [_render_section("global", project)]
    for name, document in user_data.items():
        pool = config.pools[name]
        values = {
            **project,  # a pool named `default` overrides [global]
            "metro": config.cloud.metro,
            "plan": pool.machine_type or DEFAULT_PLAN,
            "os": pool.image or DEFAULT_OPERATING_SYSTEM,
            "billing": BILLING_CYCLE,
            "hostname-pattern": f"{config.name}-{name}-{{{{.RandString8}}}}",
            "cloudinit": text.encode_base64(document),
        }
        sections.append(_render_section(f'nodegroupdef "{name}"', values))
    return "\n".join(sections)


def build_provider_config(
    config: ClusterConfig,
    pools: Sequence[AutoscaledPool],
    *,
    cluster_name: Input[str],
    token: Input[str],
    fixed_label: str,
) -> CloudPart:
    """`cluster_name` is unique in the project. Nodes outside the node groups have `fixed_label`."""
    user_data = Output.all(**{pool.name: pool.user_data for pool in pools})
    limits_by_pool = {pool.name: config.pools[pool.name].autoscale for pool in pools}
    return CloudPart(
        provider="equinixmetal",
        groups=[
            ScalingGroup(name, limits.min, limits.max)
            for name, limits in limits_by_pool.items()
            if limits
        ],
        env={"METAL_CONTROLLER_NODE_IDENTIFIER_LABEL": fixed_label},
        secrets={"METAL_AUTH_TOKEN": token},
        files={
            "cloud-config": user_data.apply(lambda resolved: render_cloud_config(config, resolved))
        },
        args={"cluster-name": cluster_name, "cloud-config": f"{FILES_DIRECTORY}/cloud-config"},
    )
