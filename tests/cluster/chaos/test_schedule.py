"""The schedule generator, without a cluster."""

from kubewright.config.rotation import Rotation
from tests.cluster.chaos.schedule import (
    CONTROL_PLANE,
    DEFAULT_SEEDS,
    WORKER_COUNT,
    WORKER_POOL,
    Fault,
    Operation,
    generate_schedule,
    parse_seeds,
)

SCHEDULES = [generate_schedule(seed) for seed in range(100)]


def get_default_pools(operation):
    steps = [step for seed in DEFAULT_SEEDS for step in generate_schedule(seed)]
    return [step.operation_pool for step in steps if step.operation is operation]


def test_the_seed_determines_the_schedule():
    assert generate_schedule(7) == SCHEDULES[7]
    assert len({tuple(map(str, steps)) for steps in SCHEDULES}) == len(SCHEDULES)


def test_each_schedule_has_every_operation_and_fault():
    for steps in SCHEDULES:
        assert len(steps) >= 12
        assert {step.operation for step in steps} == {None, *Operation}
        assert {step.fault for step in steps} == {None, *Fault}
        assert any(step.operation and step.fault not in (None, Fault.KILLED_UP) for step in steps)


def test_each_step_has_its_preconditions():
    for steps in SCHEDULES:
        operations = [step.operation for step in steps]
        assert operations.index(Operation.BACKUP) < operations.index(Operation.RESTORE)
        index = operations.index(Operation.APPLY_BAD_SETTING)
        assert operations[index + 1] is Operation.REVERT_BAD_SETTING
        assert steps[index + 1].operation_pool == steps[index].operation_pool
        first_count, last_count = (s.worker_count for s in steps if s.operation is Operation.SCALE)
        assert 0 < first_count != last_count == WORKER_COUNT
        for step in steps:
            needs_member = step.operation not in (None, Operation.PATCH, Operation.REPAIR)
            if needs_member or step.fault in (Fault.SLOW_MEMBER, Fault.FULL_DISK):
                assert step.target_pool == CONTROL_PLANE
            if step.fault is Fault.KILLED_UP:
                assert step.operation in (Operation.UPGRADE, Operation.ROLLING_REPLACEMENT)


def test_the_default_seeds_cover_both_pools():
    assert set(get_default_pools(Operation.APPLY_BAD_SETTING)) == {CONTROL_PLANE, WORKER_POOL}
    replaced_pools = sorted(get_default_pools(Operation.ROLLING_REPLACEMENT))
    assert replaced_pools == [CONTROL_PLANE, WORKER_POOL, WORKER_POOL]


def test_the_default_seeds_cover_each_rotation_and_patch_and_repair_both_pools():
    steps = [step for seed in DEFAULT_SEEDS for step in generate_schedule(seed)]
    counters = {counter for step in steps for counter in step.counters}
    assert counters == Rotation().model_dump(by_alias=True).keys()
    for operation in (Operation.PATCH, Operation.REPAIR):
        pools = {step.target_pool for step in steps if step.operation is operation}
        assert pools == {CONTROL_PLANE, WORKER_POOL}


def test_seeds_can_be_overridden():
    assert parse_seeds("") == DEFAULT_SEEDS
    assert parse_seeds("8, 21") == (8, 21)
