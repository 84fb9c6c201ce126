"""metrics-server, which serves `kubectl top` and the HorizontalPodAutoscaler."""

import pulumi

from kubewright.components.addons import helm
from kubewright.components.addons.destination import InstallContext
from kubewright.config import charts, versions
from kubewright.config.cluster import ClusterConfig
from kubewright.core import manifests


def declare_metrics_server(
    name: str, context: InstallContext, config: ClusterConfig, *, verify_kubelets: bool
) -> list[pulumi.Resource]:
    """`verify_kubelets` requires the CSR approver: other kubelets sign their own certificates."""
    minor_version = versions.get_minor_version(config.kubernetes.version)
    chart = charts.METRICS_SERVER if minor_version >= 34 else charts.METRICS_SERVER_BEFORE_1_34
    values = {
        "args": [] if verify_kubelets else ["--kubelet-insecure-tls"],
        # While its APIService is unavailable, no namespace can finish terminating.
        "replicas": context.placement.replicas,
        "podDisruptionBudget": {
            "enabled": True,
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
        "topologySpreadConstraints": manifests.build_topology_spread(
            manifests.build_app_labels(chart.name)
        ),
        **context.placement.helm_values,
    }
    return helm.declare_release(name, context, chart, config.addons.metrics_server, values)
