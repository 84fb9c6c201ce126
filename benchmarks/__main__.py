"""Runs the named benchmarks, or all. The last line printed is JSON."""

import argparse
import json
import tempfile
from pathlib import Path

import pytest

from benchmarks import clusters, engine, latency, memory, operations
from benchmarks.measure import Timings
from tests import environment

# Each benchmark's function, and its default number of runs of both baseline and Kubewright.
BENCHMARKS = {
    "commands": (engine.measure_commands, 3),
    "preview": (engine.measure_preview, 5),
    "noop": (engine.measure_no_op_update, 5),
    "growth": (engine.measure_growth, 1),
    "chain": (engine.measure_critical_path, 1),
    "memory": (memory.measure_memory, 1),
}
# These run on local machines, and take the cluster's size.
CLUSTER_BENCHMARKS = {
    "create": (clusters.measure_create, 3),
    "createCold": (clusters.measure_cold_create, 3),
    "latency": (latency.measure_latency, 3),
    "upgrade": (clusters.measure_upgrade, 3),
    "upgradeCold": (clusters.measure_cold_upgrade, 3),
    "pool": (operations.measure_pool_changes, 1),
    "replacement": (operations.measure_replacement, 1),
    "rotation": (operations.measure_rotation, 1),
    "snapshot": (operations.measure_snapshots, 1),
}
BENCHMARKS |= CLUSTER_BENCHMARKS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
parser.add_argument("--runs", type=int)
parser.add_argument("--nodes", type=clusters.ClusterSize.parse, metavar="CONTROL_PLANE+WORKERS")
arguments = parser.parse_args()
if unknown_names := set(arguments.names) - BENCHMARKS.keys():
    parser.error(f"no benchmark is named {', '.join(sorted(unknown_names))}")

with tempfile.TemporaryDirectory() as root:

    def create_directory():
        return Path(tempfile.mkdtemp(dir=root))

    environment.prepare_tools(create_directory(), needs_machines=True)
    environment.isolate_network()
    timings, results = Timings(), {}
    for name in arguments.names or BENCHMARKS:
        benchmark, default_run_count = BENCHMARKS[name]
        print(name, flush=True)
        run_count = arguments.runs or default_run_count
        has_size = arguments.nodes and name in CLUSTER_BENCHMARKS
        options = {"size": arguments.nodes} if has_size else {}
        try:
            results |= benchmark(timings, create_directory, run_count, **options)
        except pytest.skip.Exception as reason:  # an upstream program is missing
            print(f"  skipped: {reason}", flush=True)
print(json.dumps(results | {"medians": timings.get_medians()}))
