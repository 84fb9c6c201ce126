"""Times operations on a running cluster, through the command line and the Automation API."""

import contextlib

from benchmarks.clusters import DEFAULT_SIZE, ClusterSize
from kubewright import ClusterStack
from kubewright.config.pools import CONTROL_PLANE
from kubewright.config.rotation import Rotation
from tests.cluster.live import LiveCluster
from tests.harness.stack import Stack

_LARGE_SIZE = ClusterSize(worker_count=20)
# Outside /registry, so that the API servers do not cache the values.
_FILL_ETCD_SCRIPT = """
head -c 1M /dev/urandom >/run/value
for index in $(seq "$1"); do
  bash /var/lib/kubewright/current/node.sh etcdctl put "/benchmark/$index" </run/value
done
"""


class _CommandLine:
    name = "command line"

    def __init__(self, live):
        self._live = live

    def up(self):
        Stack.up(self._live)

    def refresh(self):
        self._live.pulumi("refresh", "--yes", "--skip-preview", "--parallel=64")

    def require_healthy(self):
        self._live.kubewright("status")

    def backup(self, file):
        self._live.kubewright("backup", "--output", file)

    def restore(self, file):
        self._live.kubewright("restore", "--yes", file)


class _AutomationApi:
    name = "Automation API"

    def __init__(self, live):
        self._live = live

    def _open_stack(self):
        self._live.save()
        backend = self._live.env["PULUMI_BACKEND_URL"]
        return ClusterStack.from_stack_file(
            self._live.file, backend=backend, on_event=lambda _: None
        )

    def up(self):
        self._open_stack().up()

    def refresh(self):
        self._open_stack().refresh()

    def require_healthy(self):
        assert self._open_stack().get_status().healthy

    def backup(self, file):
        self._open_stack().backup(output_file=file)

    def restore(self, file):
        self._open_stack().restore(file)


@contextlib.contextmanager
def _open_running_cluster(directory, size):
    with LiveCluster(directory, size.build_config()) as live:
        live.up()
        yield live


def _time_operations(timings, live, run_count, operations):
    """`operations` holds functions of an interface, by name. Returns their median seconds."""
    interfaces = [_CommandLine(live), _AutomationApi(live)]
    for interface in interfaces * run_count:
        for name, operation in operations.items():
            with timings.measure(f"{name}, {interface.name}"):
                operation(interface)
    return {
        f"{name}Seconds": {
            interface.name: round(timings.get_median(f"{name}, {interface.name}"), 1)
            for interface in interfaces
        }
        for name in operations
    }


def _increment_and_apply(section, *keys):
    """An operation that increments `keys` in `section` of the config, and runs `up`."""

    def apply_change(interface):
        section.update({key: section.get(key, 0) + 1 for key in keys})
        interface.up()

    return apply_change


def measure_pool_changes(timings, create_directory, run_count, size=_LARGE_SIZE):
    with _open_running_cluster(create_directory(), size) as live:
        pool = live.cluster["pools"]["general"]

        def change_label(interface):
            pool["labels"] = {"example.com/size": str(pool["count"])}
            interface.up()

        operations = {
            "addWorker": _increment_and_apply(pool, "count"),
            "changeLabel": change_label,
            "status": lambda interface: interface.require_healthy(),
            "refresh": lambda interface: interface.refresh(),
        }
        return _time_operations(timings, live, run_count, operations)


def measure_replacement(timings, create_directory, run_count, size=DEFAULT_SIZE):
    with _open_running_cluster(create_directory(), size) as live:
        replace_pool = _increment_and_apply(live.cluster["pools"]["general"], "generation")
        replace_control_plane = _increment_and_apply(live.cluster["controlPlane"], "generation")
        operations = {"replacePool": replace_pool, "replaceControlPlane": replace_control_plane}
        return _time_operations(timings, live, run_count, operations)


def measure_rotation(timings, create_directory, run_count, size=DEFAULT_SIZE):
    with _open_running_cluster(create_directory(), size) as live:
        counters = Rotation().model_dump(by_alias=True)
        rotate_all = _increment_and_apply(live.cluster.setdefault("rotation", {}), *counters)
        return _time_operations(timings, live, run_count, {"rotation": rotate_all})


def measure_snapshots(timings, create_directory, run_count, size=DEFAULT_SIZE, mebibytes=1024):
    with _open_running_cluster(create_directory(), size) as live:
        machine = live.get_machine(min(live.get_nodes(CONTROL_PLANE)))
        machine.run("bash", "-ec", _FILL_ETCD_SCRIPT, "bash", str(mebibytes))
        file = live.directory / "snapshot.db"

        def back_up(interface):
            file.unlink(missing_ok=True)
            interface.backup(file)
            assert file.stat().st_size > mebibytes * 2**20

        operations = {"backup": back_up, "restore": lambda interface: interface.restore(file)}
        return _time_operations(timings, live, run_count, operations)
