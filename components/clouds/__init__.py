"""One package per cloud, each behind `kubewright.components.cloud.Cloud`."""
