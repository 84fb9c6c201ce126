import asyncio
import time

import pytest


@pytest.fixture
def fake_clock(monkeypatch):
    """Makes `asyncio.sleep` advance `time.monotonic` instead of waiting."""
    real_sleep, now = asyncio.sleep, time.monotonic()

    async def sleep(seconds):
        nonlocal now
        now += seconds
        await real_sleep(0)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr(time, "monotonic", lambda: now)
