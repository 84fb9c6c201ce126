"""Records the engine's calls to the plugins in order, and injects failures into them."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass


class FakeProviderError(Exception):
    """Raised by a fake provider to fail a step, as the real cloud would."""


@dataclass
class Step:
    """Ticks share one counter: a.end_tick < b.start_tick means that a ended before b started."""

    op: str  # create, update or delete
    token: str
    name: str
    inputs: dict  # with secrets unwrapped
    start_tick: int
    end_tick: int | None = None  # None if the step failed

    @property
    def kind(self):
        return get_kind(self.token)

    def matches(self, op=None, kind=None, name=""):
        return op in (None, self.op) and kind in (None, self.kind, self.token) and name in self.name


def get_kind(token):
    return token.rpartition(":")[2]


def is_sequential(*groups):
    """Whether each list of steps ended before the next started. No list may be empty."""
    assert all(groups), f"no steps in group {[bool(group) for group in groups].index(False)}"
    return all(
        max(step.end_tick for step in earlier) < min(step.start_tick for step in later)
        for earlier, later in itertools.pairwise(groups)
    )


class CallLog:
    """A `kind` is a type token or its last segment, such as Server."""

    def __init__(self, steps=()):
        self.steps = list(steps)
        self.delays = {}  # seconds, by kind
        self._injected_failures = []
        self._clock = itertools.count()

    def find(self, op=None, kind=None, name=""):
        """The steps that succeeded. `name` is a substring of the logical name."""
        return [s for s in self.steps if s.end_tick is not None and s.matches(op, kind, name)]

    def take(self):
        """Move the recorded steps to a new CallLog, and return it."""
        call_log, self.steps = CallLog(self.steps), []
        return call_log

    def inject_failure(self, op, kind, name="", *, after=0, message="injected failure"):
        """Fail one matching step, after `after` matching steps have passed."""
        self._injected_failures.append(((op, kind, name), itertools.count(-after), message))

    @contextlib.asynccontextmanager
    async def record_step(self, op, token, name, inputs):
        step = Step(op, token, name, inputs, next(self._clock))
        self.steps.append(step)
        await asyncio.sleep(self.delays.get(step.kind, 0))
        for pattern, countdown, message in self._injected_failures:
            if step.matches(*pattern) and next(countdown) == 0:
                raise FakeProviderError(message)
        yield
        step.end_tick = next(self._clock)
