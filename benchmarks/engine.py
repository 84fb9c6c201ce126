"""Kubewright's overhead over Pulumi's own time, with fakes of the clouds' plugins."""

import contextlib
import functools
import json
import subprocess

import yaml

from benchmarks import bare
from benchmarks.equivalent import copy_with_equivalent_program
from tests import environment
from tests.clouds import fixture
from tests.cluster.live import LiveCluster
from tests.configs import build_example_config, build_local_config

# Hetzner's networks are limited to 100 servers.
_LARGE_MACHINE_COUNT = 90
_GROWTH_CLOUD = "gcp"
_NO_OP_COMMANDS = {"preview": ("preview",), "noop": ("up", "--yes", "--skip-preview")}
_NO_OP_CASES = [
    *((name, count) for name in fixture.list_clouds() for count in (6, _LARGE_MACHINE_COUNT)),
    ("local", 6),
]


def _build_sized_config(cloud, machine_count):
    """Three control plane nodes, and the remaining machines in pools of up to 50."""
    config = cloud.build_config()
    pool, worker_count = {"machineType": cloud.machine_types[0]}, machine_count - 3
    config["pools"] = {
        f"p{start}": pool | {"count": min(50, worker_count - start)}
        for start in range(0, worker_count, 50)
    }
    config["kubernetes"]["podCidr"] = "10.240.0.0/14"
    return config


@contextlib.contextmanager
def _open_created_stack(name, machine_count, directory):
    if name == "local":
        with LiveCluster(directory, build_local_config(general=machine_count - 3)) as live:
            live.up()
            yield live
        return
    cloud = fixture.create_cloud_fixture(name)
    with cloud.open_stack(directory, _build_sized_config(cloud, machine_count)) as (stack, harness):
        stack.up()
        for plugin in harness.plugins.values():
            plugin.schema = None  # exclude the fakes' schema validation from the timing
        # Time the real plugin, including its startup. With no changes, it connects to no machine.
        providers = stack.env["PULUMI_DEBUG_PROVIDERS"].split(",")
        fake_providers = [entry for entry in providers if not entry.startswith("kubewright:")]
        stack.env["PULUMI_DEBUG_PROVIDERS"] = ",".join(fake_providers)
        yield stack


def _measure_no_op(kind, timings, create_directory, run_count):
    ratios = {}
    for name, machine_count in _NO_OP_CASES:
        label = f"{kind} {name} {machine_count}"
        with _open_created_stack(name, machine_count, create_directory()) as stack:
            baseline_stack = copy_with_equivalent_program(stack, create_directory())
            arguments = (*_NO_OP_COMMANDS[kind], "--expect-no-changes", "--parallel=64")
            # Not timed: the baseline's first `up` rewrites the metadata in its state.
            baseline_stack.pulumi(*arguments)
            timed_stacks = [(baseline_stack, f"{label}, baseline"), (stack, label)]
            for timed_stack, timing_name in timed_stacks * run_count:
                with timings.measure(timing_name):
                    timed_stack.pulumi(*arguments)
        ratios[f"{name} {machine_count}"] = timings.get_ratio(label, f"{label}, baseline")
    return {kind: max(ratios.values()), f"{kind}ByCase": ratios}


measure_preview = functools.partial(_measure_no_op, "preview")
measure_no_op_update = functools.partial(_measure_no_op, "noop")


def measure_growth(timings, create_directory, run_count):
    for machine_count in (50, 500) * run_count:
        cloud = fixture.create_cloud_fixture(_GROWTH_CLOUD)
        config = _build_sized_config(cloud, machine_count)
        with cloud.open_stack(create_directory(), config) as (stack, _):
            with timings.measure(f"up {machine_count}"):
                stack.up()
            with (
                bare.open_baseline_stack(stack, create_directory()) as baseline_stack,
                timings.measure(f"up {machine_count}, bare"),
            ):
                baseline_stack.up()
            state_bytes = len(json.dumps(stack.get_resources(), separators=(",", ":")))
    return {
        "growth": timings.get_ratio("up 500", "up 50"),
        "growthOfBare": timings.get_ratio("up 500, bare", "up 50, bare"),
        "stateBytesPerMachine": state_bytes // machine_count,
    }


def measure_commands(timings, create_directory, run_count):
    large_file = create_directory() / "Pulumi.large.yaml"
    cluster = _build_sized_config(fixture.create_cloud_fixture(_GROWTH_CLOUD), 500)
    large_file.write_text(yaml.safe_dump({"config": {"kubewright:cluster": cluster}}))
    examples, results = sorted(environment.ROOT.glob("Pulumi.*.yaml")), {}
    for command in ("check", "plan"):
        for file in [*examples, large_file] * run_count:
            with timings.measure(f"{command} {file.name}"):
                subprocess.run(["kubewright", command, file], capture_output=True, check=True)
        for key, files in ((f"{command}Seconds", examples), (f"{command}Seconds500", [large_file])):
            results[key] = round(max(timings.get_median(f"{command} {f.name}") for f in files), 2)
    return results


# Delays of the same magnitude as a real cloud's. The critical path is a subnet, a server in it,
# its software, the API server, the CNI plugin, and the add-ons that need the CNI plugin.
_DELAY_SECONDS = {
    "Network": 1,
    "NetworkSubnet": 3,
    "Firewall": 1,
    "Server": 15,
    "LoadBalancer": 10,
    "LoadBalancerNetwork": 6,
    "LoadBalancerService": 3,
    "LoadBalancerTarget": 3,
    "Installation": 25,
    "ControlPlane": 15,
    "WorkerPool": 10,
    "Release": 15,
    "Readiness": 3,
}
_CRITICAL_PATH = "Network NetworkSubnet Server Installation ControlPlane Release Release Readiness"


def measure_critical_path(timings, create_directory, run_count):
    for _ in range(run_count):
        cloud, config = fixture.create_cloud_fixture("hetzner"), build_example_config("hetzner")
        with cloud.open_stack(create_directory(), config) as (stack, harness):
            harness.call_log.delays |= _DELAY_SECONDS
            with timings.measure("up with delays"):
                stack.up()
    critical_path_seconds = sum(_DELAY_SECONDS[kind] for kind in _CRITICAL_PATH.split())
    return {"chain": round(timings.get_median("up with delays") / critical_path_seconds, 2)}
