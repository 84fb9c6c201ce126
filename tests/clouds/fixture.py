"""The interface between a cloud and the contract suite.

To add a cloud to the suite, create `tests/clouds/<cloud>/contract.py` and export a subclass of
`CloudFixture` as `CLOUD_FIXTURE`.
"""

import contextlib
import copy
import importlib
from pathlib import Path

from tests.harness.engine import EngineHarness
from tests.harness.plugins_kubernetes import RecordingKubernetes
from tests.harness.simulated import SimulatedHosts
from tests.harness.stack import PROGRAM, Stack


class CloudFixture:
    """One instance is one empty cloud project."""

    cloud: dict  # the `cloud` section of a config
    machine_types: tuple[str, str]
    machine_kind: str  # the last segment of a machine's type token
    firewall_kinds: tuple[str, ...]  # the kinds that allow SSH; empty without a cloud firewall
    access = {"ssh": ["203.0.113.7/32"]}
    autoscales = False
    refuses_api_allow_list = False
    chart_cases = {}  # additional settings to render the charts with, by test case name
    # Values that must never appear in plaintext, by Pulumi config key. At least 12 characters each.
    secrets = {}

    def create_plugins(self, exit_stack):
        """Return the fake providers. `exit_stack` closes any fake API that they need."""
        raise NotImplementedError

    def get_environment(self):
        """Environment variables for the Pulumi CLI. Called after `create_plugins`."""
        return {}

    def get_user_data(self, inputs):
        """The cloud-config among a machine's inputs."""
        return inputs["userData"]

    def is_required_for_ssh(self, step):
        """False for a step of the `firewall_kinds` that SSH need not wait for."""
        return True

    def configure_api_allow_list(self, cluster):
        """Add to `cluster` any settings that the cloud requires together with `access.api`."""

    def get_api_source_cidrs(self, call_log):
        """The external source CIDRs from which the created resources allow API access."""
        raise NotImplementedError

    def build_config(self):
        """A config for the suite. Extend it if the cloud needs more."""
        pool = {"count": 1, "machineType": self.machine_types[0]}
        pools = {name: dict(pool) for name in "abc"}
        if self.autoscales:
            pools["burst"] = {"autoscale": {"min": 0, "max": 5}, "machineType": pool["machineType"]}
        return {
            "name": "prod",
            "kubernetes": {"version": "1.36.3"},
            "cloud": copy.deepcopy(self.cloud),
            "access": copy.deepcopy(self.access),
            "controlPlane": pool | {"count": 3},
            "pools": pools,
        }

    @contextlib.contextmanager
    def open_stack(self, directory, cluster=None, program=PROGRAM):
        """Yield a stack with its secrets set, and the EngineHarness that serves its plugins."""
        with contextlib.ExitStack() as exit_stack:
            # The last plugin of a package takes precedence, so a cloud can override these two.
            plugins = [RecordingKubernetes(), SimulatedHosts(), *self.create_plugins(exit_stack)]
            harness = exit_stack.enter_context(EngineHarness(*plugins))
            stack = Stack(
                directory,
                cluster or self.build_config(),
                program,
                harness.env | self.get_environment(),
            )
            for key, value in self.secrets.items():
                stack.set_secret(key, value)
            yield stack, harness


def list_clouds():
    return sorted(file.parent.name for file in Path(__file__).parent.glob("*/contract.py"))


def create_cloud_fixture(cloud):
    return importlib.import_module(f"tests.clouds.{cloud}.contract").CLOUD_FIXTURE()
