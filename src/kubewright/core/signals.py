"""Runs a coroutine that must clean up on SIGINT and SIGTERM."""

import asyncio
import signal
import threading
import time
from collections.abc import Awaitable, Callable

_DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
# `timeout` and some CI runners signal both a process and its group, which is one interruption.
_DUPLICATE_SIGNAL_SECONDS = 1


def run_interruptibly[T](function: Callable[[], Awaitable[T]]) -> T:
    """Like `asyncio.run`, but each signal cancels `function`, and takes effect after it ends.

    A signal that the application handles or ignores is left alone.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        number
        for number, handler in _DEFAULT_HANDLERS.items()
        if is_main_thread and signal.getsignal(number) is handler
    ]
    received: list[tuple[signal.Signals, float]] = []

    async def run_with_handlers() -> T:
        task = asyncio.ensure_future(function())

        def cancel_task(number: signal.Signals) -> None:
            if not received or time.monotonic() - received[-1][1] > _DUPLICATE_SIGNAL_SECONDS:
                received.append((number, time.monotonic()))
                task.cancel()

        for number in handled_signals:  # closing the loop restores the default handlers
            asyncio.get_running_loop().add_signal_handler(number, cancel_task, number)
        return await task

    try:
        return asyncio.run(run_with_handlers())
    finally:
        if received:
            signal.raise_signal(received[0][0])
