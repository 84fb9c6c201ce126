"""Creates and upgrades a cluster of local machines, with stock kubeadm and with Kubewright."""

import contextlib
from collections import Counter
from dataclasses import dataclass

from benchmarks.stock import StockCluster
from benchmarks.throttled_mirror import serve_throttled_mirror
from kubewright import ClusterStack, parse_config
from kubewright.local_runtime import addresses
from tests.cluster.clients import ConfigMapWriter
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config
from tests.harness.stack import Stack
from tests.local.support import create_temporary_network
from tests.upstream.subnets import reserve_subnets

PRELOADED_VERSIONS = ("1.33.4", "1.34.3")
_UPSTREAM_VERSIONS = ("1.35.8", "1.36.3")
# A stock upgrade takes nine minutes, so it runs once for this many of Kubewright's.
_UPGRADES_PER_BASELINE = 3


@dataclass(frozen=True)
class ClusterSize:
    control_plane_count: int = 3
    worker_count: int = 2

    @classmethod
    def parse(cls, text):
        """`text` is such as 3+2."""
        return cls(*map(int, text.split("+")))

    def build_config(self, version=PRELOADED_VERSIONS[-1]):
        return build_local_config(self.control_plane_count, version, general=self.worker_count)


DEFAULT_SIZE = ClusterSize()


@contextlib.contextmanager
def _open_stock_cluster(size, mirror=None):
    with create_temporary_network() as network:
        yield StockCluster(network, size, mirror and mirror.build_config(network.host_address))


@contextlib.contextmanager
def _open_live_cluster(directory, size, version, mirror=None):
    with reserve_subnets() as subnets:
        config = size.build_config(version)
        if mirror:
            host_address = next(subnets)[addresses.HOST_INDEX]
            config["kubernetes"]["mirrors"] = mirror.build_config(host_address)
        with LiveCluster(directory, config) as live:
            yield live


def measure_create(timings, create_directory, run_count, size=DEFAULT_SIZE):
    version = PRELOADED_VERSIONS[-1]
    for _ in range(run_count):
        with _open_stock_cluster(size) as stock, timings.measure("create, stock"):
            stock.create(version)
        with (
            _open_live_cluster(create_directory(), size, version) as live,
            timings.measure("create"),
        ):
            Stack.up(live)
        config = parse_config(size.build_config(version))
        inline_stack = ClusterStack(config, backend=f"file://{create_directory()}")
        try:
            with timings.measure("create, Automation API"):
                inline_stack.up()
        finally:
            inline_stack.destroy()
    return {
        "create": timings.get_ratio("create, stock", "create"),
        "createInline": timings.get_ratio("create, stock", "create, Automation API"),
    }


def measure_cold_create(timings, create_directory, run_count, size=DEFAULT_SIZE):
    version, megabytes = _UPSTREAM_VERSIONS[-1], {}
    with serve_throttled_mirror(version) as (mirror, relay):
        for _ in range(run_count):
            with _open_stock_cluster(size, mirror) as stock, timings.measure("createCold, stock"):
                stock.create(version)
            megabytes["stock"] = relay.pop_megabytes()
            with (
                _open_live_cluster(create_directory(), size, version, mirror) as live,
                timings.measure("createCold"),
            ):
                Stack.up(live)
            megabytes["kubewright"] = relay.pop_megabytes()
    return {
        "createCold": timings.get_ratio("createCold, stock", "createCold"),
        "createColdMegabytesByMachine": megabytes,
    }


def _measure_upgrades(timings, create_directory, run_count, size, key, versions, mirror=None):
    old_version, new_version = versions
    failed_requests = Counter()
    for run_index in range(run_count):
        with _open_live_cluster(create_directory(), size, old_version, mirror) as live:
            live.up()
            live.cluster["kubernetes"]["version"] = new_version
            with ConfigMapWriter(live.kubeconfig) as writer, timings.measure(key):
                Stack.up(live)
            failed_requests["kubewright"] += writer.retried
        if run_index % _UPGRADES_PER_BASELINE:
            continue
        with _open_stock_cluster(size, mirror) as stock:
            stock.create(old_version)
            kubeconfig = create_directory() / "kubeconfig"
            kubeconfig.write_text(stock.kubeconfig())
            with ConfigMapWriter(kubeconfig) as writer, timings.measure(f"{key}, stock"):
                stock.upgrade(new_version)
            failed_requests["stock"] += writer.retried
    return {key: timings.get_ratio(f"{key}, stock", key), f"{key}FailedRequests": failed_requests}


def measure_upgrade(timings, create_directory, run_count, size=DEFAULT_SIZE):
    return _measure_upgrades(
        timings, create_directory, run_count, size, "upgrade", PRELOADED_VERSIONS
    )


def measure_cold_upgrade(timings, create_directory, run_count, size=DEFAULT_SIZE):
    """Each version has its own etcd and CoreDNS, and the new version's download is timed."""
    with serve_throttled_mirror(*_UPSTREAM_VERSIONS) as (mirror, _):
        return _measure_upgrades(
            timings, create_directory, run_count, size, "upgradeCold", _UPSTREAM_VERSIONS, mirror
        )
