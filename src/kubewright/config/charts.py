"""The pinned Helm charts and images of the add-ons."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Chart:
    name: str  # also the name of its Helm release
    version: str
    repository: str


CILIUM = Chart("cilium", "1.20.6", "https://helm.cilium.io")
FLANNEL = Chart("flannel", "v0.28.11", "https://flannel-io.github.io/flannel")
CSR_APPROVER = Chart(
    "kubelet-csr-approver", "1.2.16", "https://postfinance.github.io/kubelet-csr-approver"
)
CLUSTER_AUTOSCALER = Chart(
    "cluster-autoscaler", "9.59.0", "https://kubernetes.github.io/autoscaler"
)
METRICS_SERVER = Chart(
    "metrics-server", "3.14.0", "https://kubernetes-sigs.github.io/metrics-server"
)
METRICS_SERVER_BEFORE_1_34 = replace(METRICS_SERVER, version="3.13.1")
HCLOUD_CONTROLLER = Chart(
    "hcloud-cloud-controller-manager", "1.35.0", "https://charts.hetzner.cloud"
)
HCLOUD_CSI = Chart("hcloud-csi", "2.22.2", "https://charts.hetzner.cloud")

# By Kubernetes minor version: the autoscaler embeds that release's scheduler.
AUTOSCALER_TAGS = {33: "v1.33.6", 34: "v1.34.6", 35: "v1.35.3", 36: "v1.36.2", 37: "v1.37.0"}

CSI_SIDECARS = {
    "provisioner": "registry.k8s.io/sig-storage/csi-provisioner:v6.2.1",
    "attacher": "registry.k8s.io/sig-storage/csi-attacher:v4.11.0",
    "resizer": "registry.k8s.io/sig-storage/csi-resizer:v2.1.0",
    "registrar": "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.16.0",
}
