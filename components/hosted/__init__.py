"""Control planes that run as pods in a management cluster."""

from kubewright.components.hosted.control_plane import HostedControlPlane, declare_in_pods
from kubewright.components.hosted.proxy import TunnelingProxy
from kubewright.provider.hosted.address import (
    Address,
    AddressError,
    Ingress,
    ServicePort,
    api_address,
)

__all__ = [
    "Address",
    "AddressError",
    "HostedControlPlane",
    "Ingress",
    "ServicePort",
    "TunnelingProxy",
    "api_address",
    "declare_in_pods",
]
