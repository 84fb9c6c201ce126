"""Rotation of each credential on real clusters."""

import contextlib
import json
import random
import shutil
import time
from unittest import mock

import pytest

from kubewright.config.labels import CONTROL_PLANE_ROLE
from tests.cluster import api_workload
from tests.cluster import test_released_cluster as released
from tests.cluster.api_workload import ApiWorkload
from tests.cluster.clients import ConfigMapWriter
from tests.cluster.credentials import COUNTERS, LeakedCredentials
from tests.cluster.interruption import interrupt_up
from tests.cluster.live import LiveCluster
from tests.configs import build_local_config
from tests.upstream.diagnostics import collect_diagnostics

pytestmark = pytest.mark.e2e

# For each kill: the progress message after which it happens, and the longest delay in seconds.
KILL_POINTS = (
    ("replacing the SSH keys", 0.3),
    ("accepting the new keys", 10),
    ("issuing from the new keys", 10),
    ("restarting its pods", 3),
    ("using only the new keys", 10),
)


@contextlib.contextmanager
def open_cluster(directory, config):
    with LiveCluster(directory, config) as live:
        try:
            yield live
        except BaseException:
            (directory / "diagnostics.txt").write_text(collect_diagnostics(live.network))
            raise


def raise_counters(live, *counters):
    rotation = live.cluster.setdefault("rotation", {})
    rotation |= {counter: rotation.get(counter, 0) + 1 for counter in counters}


def stream_up(live):
    """Yields each line of the output of `pulumi up`, which must succeed."""
    with live.start_up() as pulumi:
        for line in pulumi.stdout:
            live.transcript += f"{time.strftime('%X')} {line}"
            yield line
    assert pulumi.returncode == 0, live.transcript[-6000:]


def rotate_under_load(live, workload, *counters):
    """The writer's kubeconfig is fetched again once the new CA is valid, as the manual advises."""
    leaked, boot_ids = LeakedCredentials(live), released.get_boot_ids(live.network)
    node_uids, start_time = live.get_node_uids(), time.monotonic()
    raise_counters(live, *counters)
    with contextlib.ExitStack() as running_writers:
        writers = [running_writers.enter_context(ConfigMapWriter(live.kubeconfig))]
        must_switch = "certificateAuthority" in counters
        for line in stream_up(live):
            if must_switch and "restarting its pods" in line:
                must_switch = False
                live.kubeconfig.write_text(live.kubewright("kubeconfig", "--output", "-"))
                running_writers.close()
                writers.append(running_writers.enter_context(ConfigMapWriter(live.kubeconfig)))
    print(f"{', '.join(counters)}: {time.monotonic() - start_time:.0f} s")
    live.kubeconfig.write_text(live.get_outputs()["kubeconfig"])
    leaked.assert_only_revoked(*counters)
    stored_names = {item["metadata"]["name"] for item in live.get("configmaps")["items"]}
    for writer in writers:
        assert writer.failures == []
        assert set() < writer.get_acknowledged_names() <= stored_names
    workload.assert_no_failures()
    assert (released.get_boot_ids(live.network), live.get_node_uids()) == (boot_ids, node_uids)
    live.kubewright("status")
    assert live.preview_changes("--refresh") == [], live.preview_messages


def allow_workload_on_control_plane(live):
    """With one worker, the two replicas would share a node."""
    tolerations = [{"key": CONTROL_PLANE_ROLE, "operator": "Exists"}]
    patch = json.dumps({"spec": {"template": {"spec": {"tolerations": tolerations}}}})
    deployment = (f"-n{api_workload.NAME}", f"deployment/{api_workload.NAME}")
    live.kubectl("patch", *deployment, "--patch", patch)
    live.kubectl("rollout", "status", *deployment, "--timeout=90s")


def assert_kubelets_accept_api_server(live):
    for pod in live.get("pods", "-nkube-system", "-lk8s-app=kube-proxy")["items"]:
        log = live.kubectl("logs", "-nkube-system", pod["metadata"]["name"])
        assert "Caches are synced" in log


@pytest.mark.parametrize(
    "rotations",
    [[COUNTERS], [[counter] for counter in COUNTERS[:3]], [["certificateAuthority"]]],
    ids=["together", "each-key", "authority"],
)
def test_a_rotation_revokes_the_old_credentials_and_fails_no_request(rotations, tmp_path):
    with open_cluster(tmp_path / "stack", build_local_config(3, general=1)) as live:
        live.up()
        with ApiWorkload(live) as workload:
            allow_workload_on_control_plane(live)
            for counters in rotations:
                rotate_under_load(live, workload, *counters)
        assert_kubelets_accept_api_server(live)


def assert_commands_work(live, node_names):
    for name in node_names:
        # A step that outlived the killed update holds this lock.
        live.kubewright("ssh", name, "--", "sudo flock /run/kubewright.lock true")
    live.kubewright("backup")
    live.kubeconfig.write_text(
        live.kubewright("kubeconfig", "--user=a", "--group=kubeadm:cluster-admins", "--output=-")
    )
    assert live.get_nodes().keys() == node_names


def test_a_released_cluster_resumes_killed_rotations_and_restores_its_first_snapshot(tmp_path):
    release_directory, snapshot = tmp_path / "release", tmp_path / "snapshot.db"
    release_variables = released.export_release(release_directory)
    with open_cluster(tmp_path / "stack", build_local_config(1, general=1)) as live:
        with (
            mock.patch.dict(live.env, release_variables),
            mock.patch.object(live, "cli_command", released.RELEASED_CLI_COMMAND),
        ):
            released.build_machine_image(live.env)
            live.up()
            live.kubectl("create", "secret", "generic", "in-snapshot", "--from-literal=key=value")
            first_leak = LeakedCredentials(live)
            live.kubewright("backup", "--output", snapshot)
        released.assert_entry_points_ran(release_directory)
        shutil.rmtree(release_directory)
        live.kubectl("delete", "secret", "in-snapshot")
        node_names, rng = live.get_nodes().keys(), random.Random(16)

        raise_counters(live, *COUNTERS)
        for trigger_text, max_delay in KILL_POINTS:
            interrupt_up(live, rng, trigger_text, max_delay=max_delay)
            assert_commands_work(live, node_names)
        live.up_and_verify("--refresh")
        first_leak.assert_only_revoked(*COUNTERS)

        # The second rotation is raised again halfway, and adds a worker.
        second_leak = LeakedCredentials(live)
        raise_counters(live, *COUNTERS)
        interrupt_up(live, rng, "issuing from the new keys", max_delay=5)
        raise_counters(live, "certificateAuthority", "sshKey")
        live.cluster["pools"]["general"]["count"] = 2
        live.up_and_verify("--refresh")
        second_leak.assert_only_revoked(*COUNTERS)

        live.kubewright("restore", snapshot, "--yes")
        assert live.get("secret", "in-snapshot")["data"] == {"key": "dmFsdWU="}
        first_leak.assert_only_revoked(*COUNTERS)
        live.up_and_verify("--refresh")
        live.kubewright("status")
        assert_kubelets_accept_api_server(live)
