"""The baseline for growth: a Pulumi program that only declares a given number of resources."""

import contextlib

from tests.harness.engine import EngineHarness
from tests.harness.plugins import FakeProvider
from tests.harness.stack import Stack

_PROGRAM = """
import pulumi

for n in range({count}):
    pulumi.CustomResource("bare:index:Item", f"item-{{n}}", {{"key": pulumi.Output.secret("x")}})
"""


class _BareProvider(FakeProvider):
    package = "bare"


@contextlib.contextmanager
def open_baseline_stack(stack, directory):
    """Yield a baseline stack with as many resources as `stack`."""
    # The root stack resource and the default provider are the other two.
    program = _PROGRAM.format(count=len(stack.get_resources()) - 2)
    with EngineHarness(_BareProvider()) as harness:
        yield Stack(directory, {}, program, harness.env)
