"""Which errors of SSH connections, API requests and etcdctl are retried, and until when."""

import asyncio
import contextlib
import secrets
from unittest.mock import AsyncMock, Mock

import pytest

from kubewright.kubeadm.plan import Member
from kubewright.kubeadm.settings import Endpoint, Secrets, SshHost
from kubewright.lifecycle import etcd
from kubewright.lifecycle.api import ApiClient, ApiError
from kubewright.lifecycle.inputs import SshInputs
from kubewright.lifecycle.ssh import (
    NO_RETRY,
    ConnectTimeoutError,
    SshExecutor,
    StepError,
    UnreachableError,
)

pytestmark = pytest.mark.usefixtures("fake_clock")

HOST = SshHost(name="cp-1", ssh_address="192.0.2.1")


def create_executor(monkeypatch, side_effect):
    """Returns an executor with an empty connection cache, and the mock of `asyncssh.connect`."""
    connect = AsyncMock(side_effect=side_effect)
    monkeypatch.setattr("asyncssh.connect", connect)
    inputs = SshInputs(secrets=Secrets(ssh_seed=secrets.token_hex(32)))
    return SshExecutor(inputs, Mock()), connect


def test_an_ssh_connection_is_retried_and_then_reused(monkeypatch):
    connection = Mock(is_closed=lambda: False, wait_closed=asyncio.Event().wait)
    executor, connect = create_executor(monkeypatch, [OSError(), TimeoutError(), connection])
    with asyncio.Runner() as runner:
        assert runner.run(executor.connect(HOST)) is connection
        assert runner.run(executor.connect(HOST)) is connection
        assert connect.await_count == 3
    connection.abort.assert_called_once()


@pytest.mark.parametrize(
    ("cause", "expected_type"),
    [(TimeoutError(), ConnectTimeoutError), (ConnectionRefusedError("refused"), UnreachableError)],
)
def test_a_failed_ssh_connection_keeps_its_cause(monkeypatch, cause, expected_type):
    executor, connect = create_executor(monkeypatch, cause)
    with pytest.raises(UnreachableError) as raised:
        asyncio.run(executor.connect(HOST, NO_RETRY))
    assert (raised.type, raised.value.__cause__, connect.await_count) == (expected_type, cause, 1)


class FakeHttpSession:
    """Each server responds with its next status, and repeats the last. None refuses to connect."""

    def __init__(self, **statuses):
        self.statuses, self.requested_servers = statuses, ""

    @contextlib.asynccontextmanager
    async def request(self, _method, url, **_):
        server = url.removeprefix("https://")[0]
        self.requested_servers += server
        statuses = self.statuses[server]
        if (status := statuses.pop(0) if len(statuses) > 1 else statuses[0]) is None:
            raise ConnectionRefusedError
        json = AsyncMock(return_value={"message": server})
        yield Mock(
            status=status, ok=status < 400, content_type="application/json", headers={}, json=json
        )

    def send(self, path, timeout_seconds):
        routes = [(Endpoint(host=server, port=6443), None) for server in self.statuses]
        client = ApiClient(Mock(), self, routes, "", timeout_seconds)
        return asyncio.run(client.request("POST", path))


def test_an_api_request_tries_every_server_once_even_with_no_retry():
    http = FakeHttpSession(a=[None], b=[503], c=[None])
    with pytest.raises(UnreachableError) as raised:
        http.send("/pods", NO_RETRY)
    assert http.requested_servers == "abc"
    assert isinstance(raised.value.__cause__, ConnectionRefusedError)


def test_an_api_request_fails_over_until_a_server_responds():
    http = FakeHttpSession(a=[None], b=[429, 503, 200])
    assert http.send("/pods", 120) == {"message": "b"}
    assert http.requested_servers == "ababab"


@pytest.mark.parametrize(("path", "status"), [("/pods", 403), ("/pods/a/eviction", 429)])
def test_a_rejected_api_request_is_not_retried(path, status):
    http = FakeHttpSession(a=[status], b=[200])
    with pytest.raises(ApiError):
        http.send(path, 120)
    assert http.requested_servers == "a"


def build_etcdctl_error(stderr, exit_status=1):
    return StepError(HOST.name, "etcdctl", exit_status, stderr)


@pytest.mark.parametrize(
    ("error", "expected_outcome"),
    [
        (build_etcdctl_error("can only promote a learner member which is in sync with leader"), 2),
        (build_etcdctl_error("", exit_status=124), 2),
        (ConnectTimeoutError(), 2),
        (build_etcdctl_error("can only promote a learner member"), 1),
        (build_etcdctl_error("permission denied"), StepError),
        (UnreachableError(), UnreachableError),
    ],
)
def test_a_membership_change_retries_only_transient_errors(error, expected_outcome):
    """`expected_outcome` is the number of attempts until success, or the type that is raised."""
    executor = Mock(run_step=AsyncMock(side_effect=[error, ""]))
    try:
        asyncio.run(etcd.promote_learner(executor, HOST, Member(1, "cp-2", "10.0.0.2")))
        outcome = executor.run_step.await_count
    except (StepError, UnreachableError) as raised:
        outcome = type(raised)
    assert outcome == expected_outcome
