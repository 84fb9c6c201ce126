"""The inputs and outputs of a hosted control plane's resources."""

from kubewright.config.hosted import Hosted
from kubewright.config.kubernetes import Kubernetes
from kubewright.core.properties import PropertyModel
from kubewright.kubeadm.settings import Endpoint
from kubewright.lifecycle.inputs import KubernetesApiInputs


class AddressInputs(PropertyModel):
    cluster_name: str
    hosted: Hosted
    ingress: str = "[]"  # the Service's `status.loadBalancer.ingress`, as JSON


class AddressOutputs(PropertyModel):
    external_name: str
    ip: str
    in_cluster_ip: str


class VersionInputs(PropertyModel):
    version: str


class TenantInputs(KubernetesApiInputs):
    name: str
    kubernetes: Kubernetes
    in_cluster: Endpoint  # the endpoint of the `kubernetes` Service
    tunnel: Endpoint | None = None  # the shared Tunneling proxy
    konnectivity: Endpoint | None = None
    has_node_port_agent: bool = False  # it listens on `in_cluster`


class TenantOutputs(PropertyModel):
    digest: str  # of the applied manifests; empty if a refresh found an object missing
