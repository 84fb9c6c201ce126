"""Lists the existing control plane nodes by their network interfaces."""

from uuid import UUID

from stackit.iaas.api.default_api import DefaultApi
from stackit.iaas.exceptions import ApiException, NotFoundException

from kubewright.config.pools import CONTROL_PLANE
from kubewright.provider.clouds.stackit.inputs import (
    CLUSTER_LABEL,
    GROUP_LABEL,
    NetworkScopedInputs,
    Target,
)
from kubewright.provider.clouds.stackit.session import REQUEST_TIMEOUT_SECONDS, open_session


def list_control_plane_targets(inputs: NetworkScopedInputs) -> list[Target]:
    with open_session(inputs.access.key, inputs.access.iaas_url, ApiException) as configuration:
        try:
            response = DefaultApi(configuration).list_nics(
                UUID(inputs.project_id),
                inputs.region,
                UUID(inputs.network_id),
                _request_timeout=REQUEST_TIMEOUT_SECONDS,
            )
        except NotFoundException:  # a refresh must succeed after the network was deleted
            return []
    expected_labels = {CLUSTER_LABEL: inputs.uid, GROUP_LABEL: CONTROL_PLANE}
    return [
        Target(display_name=nic.name, ip=nic.ipv4)
        for nic in response.items
        if nic.name and nic.ipv4 and expected_labels.items() <= (nic.labels or {}).items()
    ]
