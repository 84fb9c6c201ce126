"""The keys of the Hetzner labels that identify a resource's owner."""

CLUSTER = "kubewright.io/cluster"  # the value is the cluster's uid
POOL = "kubewright.io/pool"
# Set by the cluster autoscaler, which manages every server in the project that has this label.
NODE_GROUP = "hcloud/node-group"
# Set by the cloud controller manager on a Service's load balancer and certificate.
SERVICE = "hcloud-ccm/service-uid"
