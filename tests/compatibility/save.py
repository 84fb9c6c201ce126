"""Saves the states of the example stacks: `python -m tests.compatibility.save RELEASE`.

Run it once per release, as root. The states hold test keys, encrypted with the test passphrase.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from tests import environment
from tests.clouds.fixture import create_cloud_fixture
from tests.cluster.live import LiveCluster
from tests.configs import build_example_config

STATES = Path(__file__).parent / "states"


@contextlib.contextmanager
def open_stack(cluster, directory):
    kind = cluster["cloud"]["kind"]
    if kind == "local":
        with LiveCluster(directory, cluster) as live:
            yield live
    else:
        with create_cloud_fixture(kind).open_stack(directory, cluster) as (stack, _):
            yield stack


def save_state(release, cloud):
    cluster = build_example_config(cloud)
    with tempfile.TemporaryDirectory() as directory, open_stack(cluster, directory) as stack:
        stack.up()
        state = json.loads(stack.pulumi("stack", "export").stdout)
    for resource in state["deployment"]["resources"]:
        resource.pop("sourcePosition", None)
    with (STATES / f"{cloud}-{release}.json").open("x") as file:
        json.dump({"cluster": cluster, "state": state}, file, separators=(",", ":"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        environment.prepare_tools(home, needs_machines=True)
        environment.isolate_network()
        for name in ("gcp", "hetzner", "local", "stackit"):
            save_state(sys.argv[1], name)
