"""Creates and upgrades a cluster with and without a delay between Pulumi and the machines."""

import contextlib
import json
import os
from collections import Counter
from pathlib import Path

from benchmarks.clusters import DEFAULT_SIZE, PRELOADED_VERSIONS
from benchmarks.delay import delay_packets
from tests.cluster.live import LiveCluster
from tests.harness.stack import Stack

_ROUND_TRIP_SECONDS = 0.1
_VERSION_BY_OPERATION = dict(zip(("create", "upgrade"), PRELOADED_VERSIONS, strict=True))


def _time_operations(timings, directory, size, label):
    """Returns the plugin's number of SSH and API calls, by operation and kind."""
    search_path = [str(Path(__file__).parent / "tracing"), os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
    call_counts = {}
    with LiveCluster(directory, size.build_config(), env=env) as live:
        for operation, version in _VERSION_BY_OPERATION.items():
            trace_file = directory / f"{operation}.jsonl"
            live.env["TRACE_FILE"] = str(trace_file)
            live.cluster["kubernetes"]["version"] = version
            with timings.measure(f"{operation}, {label}"):
                Stack.up(live)
            records = map(json.loads, trace_file.read_text().splitlines())
            call_counts[operation] = Counter(kind for kind, *_ in records)
    return call_counts


def measure_latency(timings, create_directory, run_count, size=DEFAULT_SIZE):
    call_counts = {}
    for label in ("no delay", "delay") * run_count:
        with delay_packets(_ROUND_TRIP_SECONDS) if label == "delay" else contextlib.nullcontext():
            call_counts[label] = _time_operations(timings, create_directory(), size, label)
    ratios = {
        operation: timings.get_ratio(f"{operation}, delay", f"{operation}, no delay")
        for operation in _VERSION_BY_OPERATION
    }
    return {
        "latency": max(ratios.values()),
        "latencyByOperation": ratios,
        "latencyCallCounts": call_counts,
    }
