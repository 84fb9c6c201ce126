"""The options and timeouts of a verification."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from kubewright.core.errors import OperationError

CloudCheck = Literal["load-balancer", "volume", "scale-up", "scale-down"]
DEFAULT_SAMPLE_SIZE = 10


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

    pod_start: float = 120
    # How long a failure is retried, while kube-proxy, CoreDNS or the CSR approver catches up.
    convergence: float = 15
    load_balancer: float = 420
    volume: float = 300
    scale_up: float = 900  # the autoscaler's default --max-node-provision-time
    scale_down: float = 300  # in addition to the autoscaler's own delay
    cleanup: float = 300
    # A namespace whose heartbeat is older than this belongs to a killed run.
    heartbeat: float = 30


@dataclass(frozen=True)
class ClusterProfile:
    """What the stack's state says of the cluster."""

    is_hosted: bool = False
    taints_by_autoscaled_pool: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class VerificationOptions:
    cloud_resources: bool = False
    skip: Collection[CloudCheck] = ()
    pool: str | None = None
    image: str | None = None
    sample_size: int = DEFAULT_SAMPLE_SIZE
    timeouts: Timeouts = Timeouts()

    def validate(self, profile: ClusterProfile) -> None:
        if self.sample_size < 2:
            raise OperationError(
                f"--sample-size: {self.sample_size} is too small to test traffic between nodes."
                " Fix: pass 2 or more."
            )
        if self.image is not None and self.image.split() != [self.image]:
            raise OperationError(
                f"--image: {self.image!r} is not an image reference."
                " Fix: write it like registry.example.com/busybox:1.37.0."
            )
        if not set(self.skip) <= set(get_args(CloudCheck)):
            raise OperationError(
                f"--skip: {self.skip!r} is not a list of cloud checks."
                f" Fix: choose from {', '.join(get_args(CloudCheck))}."
            )
        if self.pool is None:
            return
        if not self.cloud_resources:
            raise OperationError(
                "--pool: applies only to the scale-up check. Fix: add --cloud-resources."
            )
        if self.pool not in (pools := profile.taints_by_autoscaled_pool):
            fix = f"choose from {', '.join(sorted(pools))}" if pools else "remove --pool"
            raise OperationError(f"--pool: {self.pool} is not an autoscaled pool. Fix: {fix}.")
