"""Tests that run upstream's programs. All are marked `e2e`. See docs/upstream-tests.md."""

import contextlib
import itertools
from pathlib import Path

import pytest

from kubewright.local_runtime import addresses
from tests.cluster.live import LiveCluster
from tests.cluster.mirror import serve_mirror
from tests.upstream import programs
from tests.upstream.diagnostics import collect_diagnostics
from tests.upstream.mirror import UpstreamMirror
from tests.upstream.subnets import reserve_subnets


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.e2e)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Skips before the session's fixtures build the node image."""
    programs.get_directory()


@pytest.fixture
def mirror():
    files = {}
    # The test session's network namespace has no interface but loopback and the local networks.
    with serve_mirror("0.0.0.0", files) as url:
        yield UpstreamMirror(url, files)


@pytest.fixture
def create_cluster(mirror, tmp_path, request):
    """A function that returns a LiveCluster, not yet up, whose machines install from `mirror`.

    It takes the config, which it modifies, and the keyword arguments of LiveCluster. Run `up` on
    several clusters in the order of these calls. If the test fails, diagnostics.txt is written to
    each cluster's directory before the machines are deleted.
    """
    indexes, failure_count = itertools.count(), request.session.testsfailed

    def save_diagnostics(live):
        if request.session.testsfailed > failure_count or request.session.shouldstop:
            with contextlib.suppress(StopIteration):  # `up` created no network
                (live.directory / "diagnostics.txt").write_text(collect_diagnostics(live.network))

    def create(config, **options):
        mirror.add_kubernetes(config["kubernetes"]["version"])
        host_address = next(subnets)[addresses.HOST_INDEX]
        config["kubernetes"]["mirrors"] = mirror.build_config(host_address)
        config["cloud"].setdefault("preloaded", False)
        directory = tmp_path / f"cluster-{next(indexes)}"
        live = exit_stack.enter_context(LiveCluster(directory, config, **options))
        exit_stack.callback(save_diagnostics, live)
        return live

    with contextlib.ExitStack() as exit_stack:
        subnets = exit_stack.enter_context(reserve_subnets())
        yield create
