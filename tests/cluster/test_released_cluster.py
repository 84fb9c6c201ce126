"""A cluster created by the released code, then updated and restored by the current code."""

import shutil
import subprocess
import sys
import tarfile
from unittest import mock

import pytest

from kubewright.config.kubernetes import API_PORT
from kubewright.local_runtime.machine import list_machines
from tests import environment
from tests.cluster.clients import ApiClient, ConfigMapWriter, LoadClient
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.e2e

RELEASED_COMMIT = "3a16c3c"
# With a limit, an authorized request succeeds even while the watch cache is initializing.
SECRETS_PATH = "/api/v1/namespaces/kube-system/secrets?limit=1"
REFUSED_STATUS_CODES = {401, 403}
# The installed `kubewright` script imports an entry point that the released code does not have.
_RELEASED_CLI_SCRIPT = "import sys; from kubewright.stacks.cli import main; sys.exit(main())"
RELEASED_CLI_COMMAND = (sys.executable, "-P", "-c", _RELEASED_CLI_SCRIPT)


class AccessPoller(LoadClient):
    """Lists Secrets on each API server in turn, and records the HTTP status codes."""

    def __init__(self, kubeconfig, api_servers):
        super().__init__()
        self._client, self._api_servers = ApiClient(kubeconfig, timeout=1), api_servers
        self.status_codes = set()

    def request(self, _):
        self.status_codes |= get_status_codes(self._client, self._api_servers) - {None}


def get_status_codes(client, api_servers):
    return {client.get_status_code("GET", SECRETS_PATH, host_port=s) for s in api_servers}


def export_release(output_directory):
    """Returns the environment variables that make Python import the released code."""
    archive = output_directory.with_suffix(".tar")
    command = ["git", "archive", f"--output={archive}", RELEASED_COMMIT]
    subprocess.run(command, cwd=environment.ROOT, check=True)
    with tarfile.open(archive) as opened:
        opened.extractall(output_directory)
    return {
        "PYTHONPATH": str(output_directory / "src"),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": "",
    }


def build_machine_image(env):
    """The released code may need another image than the one that the test session has built."""
    script = "from kubewright.provider.local import image; image.ensure(print)"
    with environment.use_host_network():
        subprocess.run([sys.executable, "-P", "-c", script], env=env, check=True)


def assert_entry_points_ran(release_directory):
    """Python caches the bytecode of the program, the plugin and the CLI when it loads them."""
    for package, module in (("stacks", "program"), ("provider", "__main__"), ("stacks", "cli")):
        cache_directory = release_directory / package / "__pycache__"
        assert list(cache_directory.glob(f"{module}.*.pyc")), f"{package}.{module} did not run"


def get_boot_ids(network):
    return {m.name: (m.instance_id, m.get_start_time()) for m in list_machines(network)}


def get_process_ids(control_plane_machines):
    return {
        (machine.name, program): machine.run("pidof", program)
        for machine in control_plane_machines
        for program in ("etcd", "kube-apiserver")
    }


def get_allocatable_resources(live):
    """A new default reservation would lower these, and could evict pods."""
    return {name: node["status"]["allocatable"] for name, node in live.get_nodes().items()}


def test_a_released_cluster_is_updated_in_place_and_its_snapshot_restores(tmp_path):
    release_directory, snapshot = tmp_path / "release", tmp_path / "snapshot.db"
    release_variables = export_release(release_directory)
    with LiveCluster(tmp_path / "stack", build_local_config(3, general=1)) as live:
        with (
            mock.patch.dict(live.env, release_variables),
            mock.patch.object(live, "cli_command", RELEASED_CLI_COMMAND),
        ):
            build_machine_image(live.env)
            live.up()
            live.kubectl("create", "configmap", "in-snapshot", "--from-literal=key=value")
            live.kubewright("backup", "--output", snapshot)
        assert_entry_points_ran(release_directory)
        shutil.rmtree(release_directory)
        released_kubeconfig = live.kubeconfig.copy(tmp_path / "released-kubeconfig")
        released_client = ApiClient(released_kubeconfig)
        network = live.network
        control_plane_machines = list(map(live.get_machine, live.get_nodes("cp")))
        api_servers = [f"{machine.address}:{API_PORT}" for machine in control_plane_machines]

        boot_ids, node_uids = get_boot_ids(network), live.get_node_uids()
        process_ids = get_process_ids(control_plane_machines)
        allocatable_resources = get_allocatable_resources(live)
        with ConfigMapWriter(released_kubeconfig) as writer:
            live.up()
            live.up_and_verify("--refresh")
        assert get_boot_ids(network) == boot_ids
        assert live.get_node_uids() == node_uids
        assert get_process_ids(control_plane_machines) == process_ids
        assert get_allocatable_resources(live) == allocatable_resources
        assert writer.failures == []
        writer.assert_no_writes_lost()
        live.kubewright("status")
        assert get_status_codes(released_client, api_servers) == {200}

        live.cluster["rotation"] = {"adminKubeconfig": 1}
        live.up()
        rotated_client = ApiClient(live.kubeconfig)
        assert get_status_codes(released_client, api_servers) <= REFUSED_STATUS_CODES
        assert get_status_codes(rotated_client, api_servers) == {200}

        # The snapshot predates the rotation, so it holds the released kubeconfig's permissions.
        live.kubectl("delete", "configmap", "in-snapshot")
        with AccessPoller(released_kubeconfig, api_servers) as poller:
            wait_until(lambda: poller.status_codes)
            live.kubewright("restore", snapshot, "--yes")
            assert get_status_codes(rotated_client, api_servers) == {200}
            assert live.get("configmap", "in-snapshot")["data"] == {"key": "value"}
            live.up_and_verify("--refresh")
            assert poller.is_alive()
        # An API server that is starting or stopping may respond with 429 or a server error.
        assert {code for code in poller.status_codes if code < 429} <= REFUSED_STATUS_CODES
        assert get_status_codes(released_client, api_servers) <= REFUSED_STATUS_CODES
        assert get_status_codes(rotated_client, api_servers) == {200}
        live.kubewright("status")
