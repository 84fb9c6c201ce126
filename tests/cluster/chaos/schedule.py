"""Generates the steps of a fault-injection run from a random seed."""

import random
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from kubewright.config.rotation import Rotation

DEFAULT_SEEDS = (1, 2, 3)
CONTROL_PLANE, WORKER_POOL = "cp", "general"
CONTROL_PLANE_COUNT, WORKER_COUNT = 3, 2
ADMIN_COUNTER = "adminKubeconfig"
KEY_COUNTERS = tuple(key for key in Rotation().model_dump(by_alias=True) if key != ADMIN_COUNTER)


class Operation(StrEnum):
    SCALE = auto()
    ROLLING_REPLACEMENT = auto()
    UPGRADE = auto()
    APPLY_BAD_SETTING = auto()
    REVERT_BAD_SETTING = auto()
    BACKUP = auto()
    RESTORE = auto()
    PATCH = auto()
    REPAIR = auto()
    ROTATE = auto()


class Fault(StrEnum):
    POWER_OFF = auto()
    PARTITION = auto()
    SLOW_MEMBER = auto()
    FULL_DISK = auto()
    KILLED_UP = auto()


@dataclass(frozen=True)
class Step:
    """An operation, a fault, or a fault that overlaps an operation."""

    operation: Operation | None = None
    fault: Fault | None = None
    operation_pool: str | None = None
    worker_count: int | None = None
    counters: tuple[str, ...] = ()  # the keys of `rotation` to increase
    # The machine that gets the fault, is delayed in a restore, is rebooted by a patch, or fails
    # before a repair. The index wraps around.
    target_pool: str = CONTROL_PLANE
    target_index: int = 0
    # Seeds the step's delays and durations.
    timing_seed: int = 0

    def __str__(self):
        parts = []
        if self.operation:
            arguments = (self.operation_pool, self.worker_count, *self.counters)
            parts.append(" ".join(str(part) for part in (self.operation, *arguments) if part))
        target = f"{self.target_pool}[{self.target_index}]"
        if self.operation is Operation.RESTORE:
            parts.append(f"delay on {target}")
        if self.operation in (Operation.PATCH, Operation.REPAIR):
            parts[-1] += f" of {target}"
        if self.fault:
            parts.append(
                self.fault if self.fault is Fault.KILLED_UP else f"{self.fault} on {target}"
            )
        return " + ".join(parts)


def parse_seeds(text):
    """`text` is a comma-separated list of integers. An empty one selects DEFAULT_SEEDS."""
    return tuple(map(int, text.split(","))) if text else DEFAULT_SEEDS


def generate_schedule(seed):
    """Returns steps that include every operation and every fault."""
    rng = random.Random(seed)
    # Replacing the control plane is the slowest operation, so only every third seed does it.
    replaced_pool = CONTROL_PLANE if seed % 3 == 0 else WORKER_POOL
    misconfigured_pool = CONTROL_PLANE if seed % 2 else WORKER_POOL
    killed, uninterrupted = rng.sample(
        [Step(Operation.UPGRADE), Step(Operation.ROLLING_REPLACEMENT, None, replaced_pool)], 2
    )
    transient_faults = [Fault.POWER_OFF, Fault.PARTITION, Fault.SLOW_MEMBER]
    scale_fault, backup_fault = rng.sample(transient_faults, 2)
    scale_steps = [
        Step(Operation.SCALE, fault, worker_count=count)
        for fault, count in zip(
            rng.sample([scale_fault, None], 2),
            (WORKER_COUNT + rng.choice((-1, 1)), WORKER_COUNT),
            strict=True,
        )
    ]
    # A worker's failure shows only when its heartbeat expires, so one step has a worker as target.
    worker_fault, control_plane_fault = rng.sample([Fault.POWER_OFF, Fault.PARTITION], 2)
    patched_pool, repaired_pool = (CONTROL_PLANE, WORKER_POOL)[:: 1 if seed % 2 else -1]
    # Three consecutive seeds cover every key.
    counters = KEY_COUNTERS[seed % 3 :: 3]
    # Each sequence keeps its order. A bad setting is directly followed by its revert.
    sequences = [
        scale_steps,
        # A restore undoes a rotation of the kubeconfig until the next `up`, so that comes last.
        [
            Step(Operation.BACKUP, backup_fault),
            Step(Operation.RESTORE),
            Step(Operation.ROTATE, counters=(ADMIN_COUNTER,)),
        ],
        [Step(Operation.ROTATE, counters=counters)] if counters else [],
        [Step(Operation.PATCH, target_pool=patched_pool)],
        [Step(Operation.REPAIR, target_pool=repaired_pool)],
        [replace(killed, fault=Fault.KILLED_UP)],
        [uninterrupted],
        [Step(Operation.APPLY_BAD_SETTING, operation_pool=misconfigured_pool)],
        [Step(fault=worker_fault, target_pool=WORKER_POOL)],
        [Step(fault=control_plane_fault)],
        [Step(fault=Fault.SLOW_MEMBER)],
        [Step(fault=Fault.FULL_DISK)],
    ]
    order = [sequence for sequence in sequences for _ in sequence]
    rng.shuffle(order)
    steps = []
    for sequence in order:
        step = sequence.pop(0)
        target_index, timing_seed = rng.randrange(CONTROL_PLANE_COUNT), rng.getrandbits(32)
        steps.append(replace(step, target_index=target_index, timing_seed=timing_seed))
        if step.operation is Operation.APPLY_BAD_SETTING:
            steps.append(replace(step, operation=Operation.REVERT_BAD_SETTING))
    return steps
