import asyncio
from unittest import mock

import pytest

from kubewright.core.retry import wait_until, wait_until_sync


@pytest.fixture(params=["async", "sync"])
def poll(request):
    def run_attempts(outcomes, **options):
        options = {"timeout_seconds": 30, "interval": 0} | options
        if request.param == "sync":
            return wait_until_sync(mock.Mock(side_effect=outcomes), **options)
        attempt = mock.AsyncMock(side_effect=outcomes)
        return asyncio.run(wait_until(lambda: attempt(), **options))

    return run_attempts


def is_os_error(error):
    return isinstance(error, OSError)


def test_polling_stops_at_the_first_empty_result(poll):
    assert poll(["node-1", "node-2", "", "not reached"]) == ""


def test_a_timeout_returns_what_is_pending(poll):
    assert poll(["node-1", ""], timeout_seconds=0) == "node-1"


def test_only_transient_errors_are_retried(poll):
    assert poll([OSError(), 7], is_transient=is_os_error, is_done=bool) == 7
    with pytest.raises(KeyError):
        poll([KeyError(), 7], is_transient=is_os_error, is_done=bool)
    with pytest.raises(OSError):
        poll([OSError(), None])


def test_a_timeout_raises_the_last_error(poll):
    with pytest.raises(OSError, match="refused"):
        poll([OSError("refused"), None], is_transient=is_os_error, timeout_seconds=0)


def test_cancellation_is_never_retried():
    attempt = mock.AsyncMock(side_effect=[asyncio.CancelledError(), None])
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(wait_until(attempt, timeout_seconds=30, is_transient=lambda _: True))
