"""The names, tags and labels that the components of a cluster on Google Cloud share."""

from pulumi import Input

from kubewright.config.clouds.gcp import Gcp
from kubewright.config.cluster import ClusterConfig


def get_cloud_config(config: ClusterConfig) -> Gcp:
    if not isinstance(config.cloud, Gcp):
        raise TypeError(f"cloud.kind must be gcp, not {config.cloud.kind}.")
    return config.cloud


def get_network_link(config: ClusterConfig) -> str:
    cloud = get_cloud_config(config)
    return f"projects/{cloud.network_project}/global/networks/{cloud.get_network_name(config.name)}"


def get_subnet_link(config: ClusterConfig, subnet: str) -> str:
    cloud = get_cloud_config(config)
    region = cloud.get_subnets(config.name)[subnet].region or cloud.region
    return f"projects/{cloud.network_project}/regions/{region}/subnetworks/{subnet}"


def get_control_plane_tag(config: ClusterConfig) -> str:
    return f"{config.name}-control-plane"


def get_worker_tag(config: ClusterConfig) -> str:
    return f"{config.name}-node"


def get_bastion_tag(config: ClusterConfig) -> str:
    return f"{config.name}-bastion"


def build_labels(config: ClusterConfig) -> dict[str, Input[str]]:
    return {**get_cloud_config(config).labels, "kubewright-cluster": config.name}


def build_resource_manager_tags(config: ClusterConfig) -> dict[str, str]:
    """Namespaced names need no ID lookup, and Google rejects a tag that does not exist."""
    tags = get_cloud_config(config).resource_manager_tags
    return {f"{tag.parent_id}/{tag.key}": tag.value for tag in tags}
