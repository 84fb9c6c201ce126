"""Runs Kubernetes' e2e.test against a new local cluster of bare machines."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from kubewright.core.cache import print_to_stderr
from kubewright.local_runtime import addresses, host
from kubewright.local_runtime.machine import list_machines
from tests import environment
from tests.cluster.live import LiveCluster
from tests.cluster.mirror import serve_mirror
from tests.configs import build_local_config
from tests.conformance import images
from tests.upstream import programs
from tests.upstream.diagnostics import collect_diagnostics
from tests.upstream.mirror import UpstreamMirror
from tests.upstream.subnets import reserve_subnets

# The image tags in images.py are those of this version.
VERSION = "1.36.3"
REPORT_FILE = "junit_01.xml"
_PROGRAMS = ("e2e.test", "ginkgo", "kubectl", "agnhost", "nnp", "sample-apiserver")


def find_program_directory():
    return programs.find_programs(f"kubernetes-{VERSION}", *_PROGRAMS)[0].parent


def list_tests():
    """The full names of the conformance tests. This contacts no cluster."""
    listing = host.run_command(find_program_directory() / "e2e.test", "--list-tests")
    return re.findall(r"^ +\S+:\d+: (.*\[Conformance\].*)$", listing, re.MULTILINE)


@contextlib.contextmanager
def _create_cluster(temporary_directory):
    """Moves the process to a network namespace in which only the cluster is reachable."""
    host.require_root_on_linux()
    environment.prepare_tools(temporary_directory / "pulumi-home", needs_machines=True)
    debian = images.ensure_debian()
    environment.isolate_network()
    files = {}
    with serve_mirror("0.0.0.0", files) as url, reserve_subnets() as subnets:
        mirror = UpstreamMirror(url, files)
        mirror.add_kubernetes(VERSION)
        mirror.add_image(*images.iter_test_images(debian, find_program_directory()))
        # The suite requires two schedulable nodes.
        config = build_local_config(1, VERSION, general=2)
        config["kubernetes"]["mirrors"] = mirror.build_config(next(subnets)[addresses.HOST_INDEX])
        with LiveCluster(temporary_directory / "cluster", config) as live:
            yield live


def _run_ginkgo(live, names, process_count, output_directory):
    """Ginkgo runs the [Serial] tests last, one at a time. Returns its exit status."""
    directory = find_program_directory()
    command = [
        *(directory / "ginkgo", f"--procs={process_count}", "--timeout=3h"),
        *("--no-color", "--silence-skips", *(f"--focus={re.escape(name)}$" for name in names)),
        *(directory / "e2e.test", "--", "--provider=skeleton", "--disable-log-dump"),
        *(f"--kubeconfig={live.kubeconfig}", f"--kubectl-path={directory / 'kubectl'}"),
        f"--report-dir={output_directory}",
    ]
    # kubectl must not read the user's settings or write to the user's cache.
    env = {"PATH": os.environ["PATH"], "HOME": str(live.directory)}
    # Ginkgo receives Ctrl-C too, and needs the cluster until it has written its report.
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with (output_directory / "ginkgo.log").open("w") as log:
            return subprocess.run(command, env=env, stdout=log, stderr=log).returncode
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _save_diagnostics(live, output_directory):
    (output_directory / "pulumi.log").write_text(live.transcript)
    with contextlib.suppress(StopIteration):  # `up` created no network
        network = live.network
        (output_directory / "diagnostics.txt").write_text(collect_diagnostics(network))
        for log in network.directory.glob("balancer/console.log"):
            log.copy(output_directory / "haproxy.log")
        for machine in filter(lambda machine: machine.is_running(), list_machines(network)):
            journal = machine.run("journalctl", "--no-pager", "-u", "kubelet", "-u", "containerd")
            (output_directory / f"{machine.name}.log").write_text(journal)


def run_tests(names, process_count, output_directory):
    """Return whether Ginkgo succeeded. It writes REPORT_FILE to `output_directory`."""
    succeeded = False
    with (
        tempfile.TemporaryDirectory(prefix="conformance-") as temporary_directory,
        _create_cluster(Path(temporary_directory)) as live,
    ):
        try:
            print_to_stderr(f"Creating a Kubernetes {VERSION} cluster")
            live.up()
            print_to_stderr(f"Running {len(names)} tests. Log: {output_directory}/ginkgo.log")
            succeeded = _run_ginkgo(live, names, process_count, output_directory) == 0
        finally:
            if not succeeded:
                _save_diagnostics(live, output_directory)
    return succeeded
