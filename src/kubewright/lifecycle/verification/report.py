"""The result of `kubewright verify` and `ClusterStack.verify`."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

_MAX_LISTED_ITEMS = 3


class CheckStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class Component(StrEnum):
    """The part of a cluster that a failure is attributed to."""

    API_SERVER = "API server"
    ADMISSION = "admission control"
    SCHEDULER = "kube-scheduler"
    CONTROLLER_MANAGER = "kube-controller-manager"
    KUBELET = "kubelet"
    CONTAINER_RUNTIME = "container runtime"
    IMAGE = "image"
    CSR_APPROVER = "CSR approver"
    KONNECTIVITY = "Konnectivity"
    CNI_PLUGIN = "CNI plugin"
    MTU = "MTU"
    KUBE_PROXY = "kube-proxy"
    COREDNS = "CoreDNS"
    CLOUD_CONTROLLER_MANAGER = "cloud controller manager"
    CSI_DRIVER = "CSI driver"
    AUTOSCALER = "autoscaler"


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: CheckStatus
    message: str
    """What was observed, or why the check was skipped."""
    component: Component | None = None
    """Set for a failure, as is `advice`."""
    advice: str | None = None
    duration_seconds: float = 0


@dataclass(frozen=True)
class VerificationReport:
    checks: list[CheckResult]
    nodes: list[str]
    """The sampled nodes."""
    image: str

    @property
    def failures(self) -> list[CheckResult]:
        return [check for check in self.checks if check.status is CheckStatus.FAILED]

    @property
    def passed(self) -> bool:
        """Whether no check failed. Some may have been skipped."""
        return not self.failures


class CheckFailedError(Exception):
    def __init__(self, component: Component, message: str, advice: str) -> None:
        super().__init__(message)
        self.component, self.advice = component, advice


class CheckSkippedError(Exception):
    """The check cannot run on this cluster. The message is the reason."""


def format_items(items: Iterable[str]) -> str:
    texts = list(dict.fromkeys(items))
    omitted_count = len(texts) - _MAX_LISTED_ITEMS
    overflow = [f"and {omitted_count} more"] if omitted_count > 0 else []
    return "; ".join([*texts[:_MAX_LISTED_ITEMS], *overflow])


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def raise_failures(failures: Iterable[CheckFailedError]) -> None:
    """Raise one error with all messages, attributed to the component of the first failure."""
    if errors := list(failures):
        raise CheckFailedError(
            errors[0].component, format_items(map(str, errors)), errors[0].advice
        )
