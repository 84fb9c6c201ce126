"""The options and the result of `kubewright patch` and `ClusterStack.patch`."""

from collections.abc import Collection
from dataclasses import dataclass

from kubewright.core.errors import OperationError

DEFAULT_TIMEOUT_SECONDS = 900.0


@dataclass(frozen=True)
class PatchOptions:
    pools: Collection[str] = ()
    dry_run: bool = False
    reboot: bool = True
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS

    def validate(self, fixed_pools: Collection[str], autoscaled_pools: Collection[str]) -> None:
        if isinstance(self.pools, str):
            raise OperationError(f"pools: must be a list of names. Fix: pass [{self.pools!r}].")
        if not self.timeout_seconds > 0:
            raise OperationError("--timeout: must be positive. Fix: write it like 15m.")
        for pool in self.pools:
            if pool in autoscaled_pools:
                raise OperationError(
                    f"--pool: {pool} is autoscaled, and its nodes have no pinned SSH host key."
                    " Fix: replace them with a newer image instead."
                )
            if pool not in fixed_pools:
                raise OperationError(
                    f"--pool: the cluster has no pool {pool!r}."
                    f" Fix: choose from {', '.join(fixed_pools)}."
                )


@dataclass(frozen=True)
class PackageUpdate:
    name: str
    installed_version: str
    version: str


@dataclass(frozen=True)
class MachinePatch:
    name: str
    pool: str
    """A pool's name, `cp` (the control plane) or `bastion`."""
    updates: list[PackageUpdate]
    held_packages: list[str]
    """Have a security update, but are on hold or need a dependency from another archive."""
    installed: bool = False
    """Whether `updates` were installed."""
    reboot_reason: str | None = None
    """Why the machine was rebooted or, unless `rebooted`, why it still needs a reboot."""
    rebooted: bool = False


@dataclass(frozen=True)
class PatchReport:
    machines: list[MachinePatch]
    skipped_pools: list[str]
    """The autoscaled pools."""


class PatchError(OperationError):
    """The roll stopped at a machine. `report` shows what was done until then."""

    def __init__(self, message: str, report: PatchReport) -> None:
        super().__init__(message)
        self.report = report
