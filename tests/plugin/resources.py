"""Runs the plugin's entry point with two more resource types."""

import asyncio
import os
import runpy
from pathlib import Path

from kubewright.core.properties import EmptyOutputs, PropertyModel
from kubewright.provider import registry
from kubewright.provider.resource import Resource


class BlockingInputs(PropertyModel):
    directory: str


class Blocking(Resource):
    """Runs until it is cancelled. Its cleanup then runs until the file `release` exists."""

    inputs, outputs = BlockingInputs, EmptyOutputs

    async def create(self, new):
        directory = Path(new.directory)
        try:
            (directory / "pid").write_text(str(os.getpid()))
            (directory / "started").touch()
            await asyncio.Future()
        finally:
            (directory / "cancelled").touch()
            while not (directory / "release").exists():
                await asyncio.sleep(0.01)
            (directory / "cleaned").touch()


class OpenInputs(PropertyModel, extra="allow"):
    name: str


class Open(Resource):
    inputs, outputs = OpenInputs, EmptyOutputs


if __name__ == "__main__":
    test_classes = {"kubewright:test:Blocking": Blocking, "kubewright:test:Open": Open}
    get_class = registry.load_resource_class
    registry.load_resource_class = lambda token: test_classes.get(token) or get_class(token)
    runpy.run_module("kubewright.provider", run_name="__main__")
