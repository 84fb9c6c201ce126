"""The cluster autoscaler's settings, the same on every cloud."""

from pydantic import Field

from kubewright.config.addons import Addon
from kubewright.config.labels import LabelKey, LabelValue
from kubewright.config.scalars import DnsLabel, Duration


class Autoscaler(Addon):
    namespace: DnsLabel = Field(
        default="kube-system",
        description="The autoscaler's namespace. Created if missing, and never deleted.",
    )
    scale_down_unneeded_time: Duration = Field(
        default="10m", description="How long a node must be unneeded before it is removed."
    )
    scale_down_delay_after_add: Duration = Field(
        default="10m", description="How long scale-down is suspended after a scale-up."
    )
    scale_down_unready_time: Duration = Field(
        default="20m", description="How long an unready node must be unneeded before it is removed."
    )
    service_monitor: bool = Field(
        default=False, description="Add a ServiceMonitor. Install Prometheus Operator first."
    )
    service_monitor_labels: dict[LabelKey, LabelValue] = Field(
        default={},
        description="The labels by which Prometheus selects the ServiceMonitor."
        " `release` is prometheus-operator unless you set it.",
    )
