"""Each test session runs in its own network namespace, so that no packet leaves the host."""

import os

import pytest

from tests import environment
from tests.harness.api_server import api_server  # noqa: F401 (a fixture)


def _needs_machines(item):
    return item.get_closest_marker("cluster") or item.get_closest_marker("e2e")


def pytest_runtest_setup(item):
    if _needs_machines(item):
        environment.require_or_skip(os.geteuid() == 0, "local machines need Linux and root")


@pytest.fixture(scope="session", autouse=True)
def isolated_session(request, tmp_path_factory):
    needs_machines = any(map(_needs_machines, request.session.items))
    environment.prepare_tools(tmp_path_factory.mktemp("pulumi-home"), needs_machines)
    environment.isolate_network()
