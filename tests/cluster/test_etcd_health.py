"""Failures of etcd and its backups: `status` reports the cause, and its advice works."""

import base64
import json
import threading

import pytest

from tests.cluster import mirror
from tests.cluster.live import LiveCluster, etcdctl, run_step
from tests.configs import build_local_config
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.e2e

BACKUPS = "/var/lib/kubewright/backups"
STAGED_SNAPSHOT = "/var/lib/kubewright/restore.db"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("etcd"), build_local_config(3)) as live:
        live.up()
        yield live


def get_machines(live):
    return list(map(live.get_machine, sorted(live.get_outputs()["nodes"])))


def get_status(machine):
    return json.loads(etcdctl(machine, "endpoint", "status", "-wjson"))[0]["Status"]


def test_failing_backups_are_reported_for_each_destination(live, tmp_path):
    machine = get_machines(live)[0]
    machine.run("mkdir", "-p", BACKUPS)
    machine.run("mount", "-t", "tmpfs", "-o", "size=64k", "none", BACKUPS)
    try:
        machine.run("touch", "-d", "30 days ago", f"{BACKUPS}/scheduled-20260101T000000Z.db")
        machine.run("sh", "-c", "systemctl start kubewright-backup.service || true")
        assert "30 days old" in live.kubewright("status", check=False)
        cause = live.get_conditions()["BackupFailing", f"snapshots on {machine.name}"]
        assert "no space left on device" in cause
        assert "30 days old" in live.pulumi("refresh", "--yes", "--skip-preview").stdout
    finally:
        machine.run("umount", BACKUPS)

    # This server lists an empty bucket, and refuses every upload.
    with mirror.serve_mirror(live.network.host_address, {"/bucket": b"<ListBucketResult/>"}) as url:
        live.cluster["backup"] = {"s3": {"endpoint": url, "bucket": "bucket"}}
        live.set_secret("kubewright:s3AccessKey", "access-key")
        live.set_secret("kubewright:s3SecretKey", "secret-key")
        live.up()
        copy = tmp_path / "copy.db"
        assert "upload failed" in live.kubewright("backup", "--output", copy, check=False)
        assert copy.stat().st_size > 100_000
        conditions = live.get_conditions()
    assert list(conditions) == [("BackupFailing", "snapshots in the bucket bucket")]
    assert "501" in conditions["BackupFailing", "snapshots in the bucket bucket"]
    del live.cluster["backup"]
    live.up_and_verify()


def test_members_get_one_revision_above_all_earlier_ones(live):
    machines = get_machines(live)
    older_snapshot = live.kubewright("backup").strip()
    delay_script = (
        f"until [ -e {STAGED_SNAPSHOT} ]; do sleep 0.01; done; flock /run/kubewright.lock sleep 3"
    )
    delay_thread = threading.Thread(
        target=machines[2].run, args=("timeout", "60", "sh", "-c", delay_script)
    )
    delay_thread.start()
    live.kubewright("restore", older_snapshot, "--yes")
    delay_thread.join()
    for index, machine in enumerate(machines):
        etcdctl(machine, "put", f"/probe/{index}", "value")
    member_entries = [
        json.loads(etcdctl(machine, "get", "/probe/", "--prefix", "-wjson"))["kvs"]
        for machine in machines
    ]
    assert member_entries[0] == member_entries[1] == member_entries[2]

    live.kubewright("restore", live.kubewright("backup").strip(), "--yes")
    previous_revision = get_status(machines[0])["header"]["revision"]
    live.kubewright("restore", older_snapshot, "--yes")
    assert get_status(machines[0])["header"]["revision"] > previous_revision


def test_a_diverged_member_with_a_full_disk_is_reported_and_replaced(live, tmp_path):
    """Reproduces the restore of release 0.1.0, which could give one member another revision."""
    machines = get_machines(live)
    live.kubewright("backup", "--output", tmp_path / "snapshot.db")
    encoded = base64.b64encode((tmp_path / "snapshot.db").read_bytes()).decode()
    peers = ",".join(f"{machine.name}=https://{machine.address}:2380" for machine in machines)
    for machine, bump in zip(machines, (10**9, 10**9, 10**9 + 1), strict=True):
        machine.run("sh", "-c", f"base64 -d >{STAGED_SNAPSHOT}", stdin=encoded)
        run_step(machine, "stage_restore", peers, "split", str(bump))
    for step in (["stop_for_restore"], ["finish_restore", peers]):
        for machine in machines:
            run_step(machine, *step)
    target = machines[2]
    target.run(
        "sh",
        "-c",
        "d=/var/lib/kubewright; cp -a $d /tmp/state && mount -t tmpfs -o size=64m none $d"
        " && cp -a /tmp/state/. $d",
    )
    for machine in machines:
        # The step saves its own bundle as the current one, so it must run from a copy.
        machine.run("cp", "-a", "/var/lib/kubewright/current", "/tmp/bundle")
        machine.run("bash", "/tmp/bundle/node.sh", "start_api")
    target.run("sh", "-c", "cat /dev/zero >/var/lib/kubewright/filler || true")

    conditions = live.get_conditions()
    assert f"List {target.name} under `retire`" in conditions["EtcdInconsistent", "etcd"]
    assert "100% full" in conditions["DiskSpaceLow", target.name]
    assert "restore" not in str(conditions)
    assert "different data" in live.up_expecting_failure("--refresh")
    live.cluster["controlPlane"]["retire"] = [target.name]
    live.up_and_verify()
    assert target.name not in live.get_voting_members()


def test_a_full_database_is_defragmented_before_and_after_the_alarm(tmp_path):
    def write_values(count):
        """Overwrites one key with 1 MB, so that all but the last value is history."""
        command = (
            "head -c 1000000 /dev/zero | bash /var/lib/kubewright/current/node.sh etcdctl put k"
        )
        machine.run("sh", "-c", f"for i in $(seq {count}); do {command} || break; done")

    config = build_local_config(1)
    config["kubernetes"]["etcdArgs"] = {"quota-backend-bytes": 50 * 2**20}
    with LiveCluster(tmp_path, config) as live:
        live.up()
        (machine,) = get_machines(live)
        assert "quota_backend_bytes 5.24288e+07" in machine.run("curl", "127.0.0.1:2381/metrics")

        write_values(60)
        assert "NOSPACE" in etcdctl(machine, "alarm", "list")
        output = live.kubewright("status", check=False)
        assert "NOSPACE" in output
        assert "restore" not in output
        assert live.kubewright("backup").startswith("manual-")
        live.up_and_verify("--refresh")
        live.kubectl("create", "configmap", "writable")

        write_values(30)
        etcdctl(machine, "compact", "--physical", str(get_status(machine)["header"]["revision"]))
        assert get_status(machine)["dbSize"] > 30_000_000
        machine.run("systemctl", "is-active", "kubewright-maintain.timer")
        wait_until(lambda: get_status(machine)["dbSizeInUse"] < 10_000_000)
        machine.run("systemctl", "start", "kubewright-maintain.service")
        assert get_status(machine)["dbSize"] < 10_000_000
