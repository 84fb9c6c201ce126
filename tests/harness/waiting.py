"""Polling for a condition in a test."""

import contextlib

from kubewright.core.retry import wait_until_sync


def wait_until(attempt, timeout_seconds=120, *, interval=0.5):
    """Call `attempt` until it returns a truthy value without an AssertionError, and return that."""
    with contextlib.suppress(AssertionError):
        if result := wait_until_sync(
            attempt,
            timeout_seconds=timeout_seconds,
            interval=interval,
            is_done=bool,
            is_transient=lambda error: isinstance(error, AssertionError),
        ):
            return result
    # A slow attempt may have sampled its state long before the timeout, so one more follows it.
    result = attempt()
    assert result, f"the condition was not met within {timeout_seconds} s"
    return result
