"""`patch`, the cluster lock and the Python API on a real cluster. The tests run in order."""

import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from kubewright import ClusterLockedError, ClusterStack, KubewrightError, PatchError
from kubewright.core.errors import OperationError
from kubewright.local_runtime.machine import list_machines
from tests.cluster import api_workload, proxy
from tests.cluster.clients import ApiClient, ConfigMapWriter, LoadClient
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config
from tests.harness.waiting import wait_until
from tests.patching.repository import MAIN, SECURITY, Repository, get_boot_id, get_version
from tests.upstream.diagnostics import collect_diagnostics

pytestmark = pytest.mark.e2e

# The update lasts for as long as the file `hold` exists.
WAITING_PROGRAM = """\
import os, time
from kubewright.stacks.program import declare, stack_config

def wait(_):
    if os.path.exists("hold"):
        open("waiting", "w").close()
    while os.path.exists("hold"):
        time.sleep(0.2)

declare(stack_config()).readiness.id.apply(wait)
"""


class ReplicaMonitor(LoadClient):
    """Records each moment at which the in-cluster workload has no ready replica."""

    def __init__(self, kubeconfig):
        super().__init__()
        self._client, self.outages = ApiClient(kubeconfig), []

    def request(self, number):
        name = api_workload.NAME
        status, body = self._client.send_request(
            "GET", f"/apis/apps/v1/namespaces/{name}/deployments/{name}"
        )
        if status != 200:
            raise OSError(status)
        if not json.loads(body)["status"].get("readyReplicas"):
            self.outages.append(number)
        self._done.wait(0.3)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("packages"))
    for name in ("kernel", "feature"):
        repository.publish(MAIN, name, 1)
    return repository


@pytest.fixture(scope="module")
def live(tmp_path_factory, repository):
    directory = tmp_path_factory.mktemp("patch")
    config = build_local_config(3, general=2)
    config["node"] = {
        "trustedCertificates": [proxy.CA.certificate],
        "proxy": {"httpsProxy": f"http://proxy.test:{proxy.PROXY_PORT}"},
    }
    with LiveCluster(directory / "stack", config, WAITING_PROGRAM) as live:
        live.up()
        address = live.network.host_address
        with proxy.serve_behind_proxy(directory / "proxy", address, repository.files) as server:
            sources = Repository.render_sources(server.authority)
            for machine in list_machines(live.network):
                machine.run("tee", "-a", "/etc/hosts", stdin=f"{address} proxy.test\n")
                machine.run("tee", "/etc/apt/sources.list", stdin=sources)
                repository.install(machine, "kernel", "feature")
            yield live
            (directory / "diagnostics.txt").write_text(collect_diagnostics(live.network))


@pytest.fixture(scope="module")
def machines(live):
    """The control plane's, then the workers."""
    return [live.get_machine(name) for name in sorted(live.get_nodes())]


@pytest.fixture
def stack(live):
    return ClusterStack.from_stack_file(live.file, env=live.env)


@contextlib.contextmanager
def start_command(live, *command):
    with live.start_process(*command) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, *texts):
    for line in process.stdout:
        print(time.strftime("%X"), line, end="")
        if all(text in line for text in texts):
            return
    pytest.fail(f"{process.args} ended without printing {texts}")


def is_kubelet_stopped(machine):
    try:
        return "kubelet" not in machine.run("ps", "-eo", "comm")
    except OperationError:  # the machine has shut down
        return True


def list_cordoned_nodes(live):
    return [name for name, node in live.get_nodes().items() if node["spec"].get("unschedulable")]


def test_a_dry_run_lists_the_security_update_and_changes_nothing(live, machines, repository):
    files = {"/boot/vmlinuz-6.12.2-amd64": "kernel"}
    repository.publish(SECURITY, "kernel", 2, files=files)
    repository.publish(MAIN, "feature", 2)
    report = json.loads(live.kubewright("patch", "--dry-run", "--json", "--pool", "general"))
    update = {"name": "kernel", "installedVersion": "1", "version": "2"}
    assert [(each["name"], each["updates"]) for each in report["machines"]] == [
        (machine.name, [update]) for machine in machines[3:]
    ]
    assert {get_version(machine, "kernel") for machine in machines} == {"1"}


def test_an_update_that_changes_no_node_excludes_patch(live, stack):
    (hold_file := live.directory / "hold").touch()
    with start_command(live, "pulumi", "up", "--yes", "--skip-preview") as update:
        try:
            wait_until((live.directory / "waiting").exists, 60)
            with pytest.raises(ClusterLockedError, match="`pulumi up or destroy`, started by "):
                stack.patch()
        finally:
            hold_file.unlink()
        output, _ = update.communicate(timeout=60)
        assert update.returncode == 0, output


def test_status_shows_the_reboots_that_patch_left_pending(live, machines, stack):
    report = stack.patch(pools=["general"], reboot=False)
    assert [(each.installed, each.rebooted) for each in report.machines] == [(True, False)] * 2
    reason = "kernel 6.12.2-amd64 was installed"
    assert stack.get_status().pending_reboots == {each.name: reason for each in machines[3:]}
    assert reason in live.kubewright("status")


def test_a_killed_patch_resumes_and_reboots_every_node_with_no_failed_request(live, machines):
    old_boot_ids = set(map(get_boot_id, machines))
    with (
        api_workload.ApiWorkload(live) as workload,
        ConfigMapWriter(live.kubeconfig) as writer,
        ReplicaMonitor(live.kubeconfig) as monitor,
    ):
        with start_command(live, "kubewright", "patch", "--timeout=2m") as patch:
            read_until(patch, machines[0].name, "waiting for its pods")
            output = live.up_expecting_failure()
            assert "locked by `kubewright patch`, started by " in output
            assert f"(pid {patch.pid})" in output
            read_until(patch, machines[2].name, "rebooting")
            wait_until(lambda: is_kubelet_stopped(machines[2]), 60)
        assert list_cordoned_nodes(live) == [machines[2].name]
        with start_command(live, "kubewright", "patch", "--timeout=2m") as patch:
            read_until(patch, "MACHINE")
            print(patch.stdout.read())
            assert patch.wait() == 0
        workload.assert_no_failures()
    assert writer.failures == monitor.outages == monitor.failures == []
    writer.assert_no_writes_lost()
    assert list_cordoned_nodes(live) == []
    assert old_boot_ids.isdisjoint(map(get_boot_id, machines))
    assert {get_version(machine, "kernel") for machine in machines} == {"2"}
    assert {get_version(machine, "feature") for machine in machines} == {"1"}
    assert "REBOOT" not in live.kubewright("status")


def test_patch_stops_at_an_unhealthy_node_and_then_does_nothing(live, machines, repository, stack):
    first_worker, second_worker = machines[3:]
    repository.publish(
        SECURITY, "kernel", 3, postinst="systemctl disable kubelet; >/run/reboot-required"
    )
    with pytest.raises(PatchError, match=f"{first_worker.name} is not healthy") as raised:
        stack.patch(pools=["general"], timeout=timedelta(seconds=30))
    assert [machine.installed for machine in raised.value.report.machines] == [True, False]
    assert list_cordoned_nodes(live) == []
    output = live.kubewright("patch", check=False)
    assert f"KubeletDown {first_worker.name}" in output
    assert "No machine was patched." in output
    assert {get_version(each, "kernel") for each in (*machines[:3], second_worker)} == {"2"}
    first_worker.run("systemctl", "enable", "--now", "kubelet")


def test_backup_and_restore_from_python(live, machines, stack, tmp_path):
    live.kubectl("create", "configmap", "before")
    snapshot = stack.backup(output_file=tmp_path / "snapshot.db")
    assert snapshot.name in [each.name for each in stack.list_snapshots()]
    assert (tmp_path / "snapshot.db").stat().st_mode & 0o777 == 0o600
    live.kubectl("delete", "configmap", "before")
    live.kubectl("create", "configmap", "after")
    with pytest.raises(KubewrightError, match="neither a file nor listed"):
        stack.restore("missing.db")

    api_is_down = threading.Event()

    def record_event(event):
        if "starting from the snapshot" in event.message:
            api_is_down.set()

    with ThreadPoolExecutor() as executor:
        restore = executor.submit(replace(stack, on_event=record_event).restore, snapshot)
        wait_until(lambda: api_is_down.is_set() or restore.done())
        assert "locked by `kubewright restore`" in live.kubewright("patch", check=False)
        restore.result()
    wait_until(lambda: live.get("configmap", "before"))
    assert "NotFound" in live.kubectl("get", "configmap", "after", check=False)
    live.up("--refresh")
    assert stack.get_status().conditions == []
