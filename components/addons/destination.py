"""The pod scheduling constraints and resource options that all add-ons share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import Input

from kubewright.config.cluster import ClusterConfig
from kubewright.config.labels import POOL_LABEL, split_taint

_CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
CILIUM_TAINT = "node.cilium.io/agent-not-ready"
# A node has these until the CNI plugin and the cloud controller manager have initialized it.
STARTUP_TAINTS = (
    CILIUM_TAINT,
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
)


@dataclass(frozen=True)
class Placement:
    """The nodes that controllers are scheduled on. By default, kubeadm control plane nodes."""

    node_selector: Mapping[str, str] = field(default_factory=lambda: {_CONTROL_PLANE_LABEL: ""})
    taints: Sequence[str] = (f"{_CONTROL_PLANE_LABEL}:NoSchedule",)  # the taints to tolerate
    node_count: int = 1  # the number of nodes that match `node_selector`

    @classmethod
    def from_config(cls, config: ClusterConfig) -> Placement:
        """The control plane nodes or, for a hosted control plane, one pool of fixed size."""
        control_plane = config.control_plane
        if not control_plane.hosted:
            return cls(taints=(*cls.taints, *control_plane.taints), node_count=control_plane.size)
        fixed_size_pools = [
            (key, p) for key, p in sorted(config.pools.items()) if p.size and not p.autoscale
        ]
        # Prefer cloud instances, which the cloud controller manager needs, then untainted pools.
        name, pool = min(
            fixed_size_pools, key=lambda item: (bool(item[1].hosts), bool(item[1].taints))
        )
        return cls({POOL_LABEL: name}, pool.taints, pool.size)

    @property
    def is_on_control_plane(self) -> bool:
        return _CONTROL_PLANE_LABEL in self.node_selector

    @property
    def replicas(self) -> int:
        """For a controller with leader election: includes a standby if there is a second node."""
        return 2 if self.node_count > 1 else 1

    @property
    def tolerations(self) -> list[Any]:
        """No wildcard toleration, so that pods are evicted from a drained or unreachable node."""
        taints = [*self.taints, *(f"{key}:NoSchedule" for key in STARTUP_TAINTS)]
        pairs = dict.fromkeys((t["key"], t["effect"]) for t in map(split_taint, taints))
        return [{"key": key, "operator": "Exists", "effect": effect} for key, effect in pairs]

    @property
    def helm_values(self) -> dict[str, Any]:
        """`nodeSelector` and `tolerations`, under the keys that most charts use."""
        return {"nodeSelector": dict(self.node_selector), "tolerations": self.tolerations}


@dataclass(frozen=True, kw_only=True)
class InstallContext:
    # For each Kubernetes resource or add-on component: parent, provider, dependencies and
    # `deleted_with`.
    opts: pulumi.ResourceOptions
    # A strong secret that does not change: the HMAC key of the pods' credentials annotation.
    digest_key: Input[str]
    placement: Placement = field(default_factory=Placement)
    wait: bool = True  # False sets skipAwait, for pods that cannot start yet

    def build_options(self, *resources: pulumi.Resource) -> pulumi.ResourceOptions:
        """`opts` with `resources` added to `depends_on`."""
        return self.opts.merge(pulumi.ResourceOptions(depends_on=list(resources)))
