"""`kubewright verify`: runs test workloads on a cluster, and names the component that fails."""
