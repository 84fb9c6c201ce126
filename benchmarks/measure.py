"""Measures wall-clock seconds, and CPU seconds over all of the host's processors."""

import contextlib
import os
import statistics
import time
from collections import defaultdict
from pathlib import Path


def _read_cpu_seconds():
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


class Timings:
    def __init__(self):
        self._runs = defaultdict(list)

    @contextlib.contextmanager
    def measure(self, name):
        start_time, start_cpu_seconds = time.monotonic(), _read_cpu_seconds()
        yield
        self._runs[name].append(
            (time.monotonic() - start_time, _read_cpu_seconds() - start_cpu_seconds)
        )
        print("  {}: {:.2f} s, {:.1f} CPU s".format(name, *self._runs[name][-1]), flush=True)

    def get_median(self, name):
        return statistics.median(seconds for seconds, _ in self._runs[name])

    def get_ratio(self, name, denominator_name):
        return round(self.get_median(name) / self.get_median(denominator_name), 2)

    def get_medians(self):
        return {
            name: {
                "seconds": round(self.get_median(name), 2),
                "cpuSeconds": round(statistics.median(cpu for _, cpu in runs), 1),
            }
            for name, runs in self._runs.items()
        }
