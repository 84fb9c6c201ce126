"""The options and the result of a repair."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum, auto

from kubewright.config.errors import KubewrightError

DEFAULT_AFTER = timedelta(minutes=10)


@dataclass(frozen=True)
class RepairOptions:
    after: timedelta = DEFAULT_AFTER
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.after <= timedelta(0):
            raise KubewrightError(
                "after: must be longer than 0 s. Fix: use a duration above the time that a reboot"
                " takes, such as 10m."
            )


class RepairOutcome(StrEnum):
    REPLACED = auto()
    REJOINED = auto()  # it came back after an interrupted repair had begun to remove it
    PLANNED = auto()  # a run without `dry_run` would act on it
    WAITING = auto()  # NotReady for less than `after`
    REFUSED = auto()


@dataclass(frozen=True)
class NodeRepair:
    name: str
    outcome: RepairOutcome
    reason: str


@dataclass(frozen=True)
class RepairReport:
    nodes: Sequence[NodeRepair] = ()
    """One entry for each node that is or was down."""
    refusal: str | None = None
    """Why no machine may be replaced."""

    @property
    def needs_attention(self) -> bool:
        """Whether something is down that a later repair will not fix either."""
        return bool(self.refusal) or any(n.outcome is RepairOutcome.REFUSED for n in self.nodes)
