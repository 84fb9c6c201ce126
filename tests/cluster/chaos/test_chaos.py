"""Random operations and faults on a cluster under a writing client.

`CHAOS_SEEDS=4,5 make e2e K=chaos` overrides the default seeds.
"""

import os
import time

import pytest

from tests.cluster.chaos.runner import INITIAL_VERSION, StepRunner
from tests.cluster.chaos.schedule import (
    CONTROL_PLANE_COUNT,
    WORKER_COUNT,
    WORKER_POOL,
    generate_schedule,
    parse_seeds,
)
from tests.cluster.clients import ConfigMapWriter
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize("seed", parse_seeds(os.environ.get("CHAOS_SEEDS", "")))
def test_invariants_hold_after_each_step(tmp_path, capsys, seed):
    config = build_local_config(CONTROL_PLANE_COUNT, INITIAL_VERSION, **{WORKER_POOL: WORKER_COUNT})
    steps = generate_schedule(seed)
    with capsys.disabled(), LiveCluster(tmp_path, config) as live:
        live.up()
        with ConfigMapWriter(live.kubeconfig) as writer:
            runner = StepRunner(live, writer)
            for number, step in enumerate(steps, 1):
                print(f"\nSeed {seed}, step {number} of {len(steps)}: {step}", flush=True)
                start_time = time.monotonic()
                runner.run_step(step)
                print(f"  passed in {time.monotonic() - start_time:.0f} s", flush=True)
