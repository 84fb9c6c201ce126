"""The base class of every cloud's config."""

from collections.abc import Iterator

from kubewright.config.cloud_capabilities import CloudCapabilities
from kubewright.config.cluster_base import BaseClusterConfig
from kubewright.config.model import FieldError


class CloudConfig(CloudCapabilities):
    """Adds the methods whose result depends on the rest of the cluster's config."""

    def describe_ingress(self, cluster: BaseClusterConfig) -> dict[str, str]:
        """The rows of `ingress.describe_ingress` that differ on this cloud."""
        return {}

    def validate_cluster(self, cluster: BaseClusterConfig) -> Iterator[FieldError]:
        """Checks `cluster` against the rules and limits of this cloud."""
        yield from ()

    def get_warnings(self, cluster: BaseClusterConfig) -> Iterator[str]:
        yield from ()
