"""The health conditions derived from host probes, etcd and the Kubernetes API."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from kubewright.config.backup import Backup
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.etcd_status import parse_etcd_status
from kubewright.lifecycle.health import backups, etcd, hosts
from kubewright.lifecycle.health.kubernetes import NodeStatuses
from kubewright.lifecycle.probe import HostStatus

NOW, HOUR, YEAR = 1_800_000_000, 3600, 365 * 86400
HEALTHY = HostStatus(
    is_managed=True,
    now=NOW,
    digest="desired",
    fullest_disk=" 40% /var/lib/etcd",
    has_data=True,
    serving=True,
    expires=NOW + YEAR // 2,
    etcd_size_in_use=10,
    etcd_quota=100,
    backups_enabled_at=NOW - 1000 * HOUR,
    last_backup=NOW - HOUR,
)
STOPPED = replace(HEALTHY, etcd_error="no space left on device", serving=False)
UNREACHABLE, EMPTY = HostStatus(error="timed out"), HostStatus()
BUCKET = Backup(s3={"endpoint": "https://s3.example.com", "bucket": "b"})


def evaluate_member(host_status):
    return [
        *hosts.evaluate_host("a", host_status, "desired"),
        *hosts.evaluate_control_plane_host("a", host_status, YEAR),
        *etcd.evaluate_storage([], {"a": host_status}),
        *backups.evaluate_backups(Backup(), {"a": host_status}),
    ]


@pytest.mark.parametrize(
    ("overrides", "expected_type", "cause"),
    [
        ({"kubelet_error": "it crashed"}, "KubeletDown", "it crashed"),
        ({"serving": False, "api_error": "unknown flag"}, "ApiServerDown", "unknown flag"),
        ({"fullest_disk": " 95% /var/lib/etcd"}, "DiskSpaceLow", "/var/lib/etcd is 95% full"),
        ({"expires": NOW + 240 * HOUR}, "CertificateExpiring", "in 10 days"),
        ({"expires": NOW - 1}, "CertificateExpiring", "has expired"),
        ({"etcd_size_in_use": 81}, "EtcdDatabaseLarge", "its data uses"),
        ({"digest": "other"}, "Drift", "differ from the stack's"),
        ({"drift": "/etc/x was modified"}, "Drift", "/etc/x"),
        ({"last_backup": NOW - 720 * HOUR}, "BackupFailing", "30 days old"),
        ({"last_backup": 0}, "BackupFailing", "there is none"),
        ({"local_backup_error": "disk full"}, "BackupFailing", "disk full"),
    ],
)
def test_each_failure_yields_one_condition_with_its_cause(overrides, expected_type, cause):
    assert evaluate_member(HEALTHY) == []
    (condition,) = evaluate_member(replace(HEALTHY, **overrides))
    assert condition.type == expected_type
    assert cause in condition.cause


def test_a_new_node_and_disabled_backups_need_no_snapshot():
    assert evaluate_member(replace(HEALTHY, last_backup=0, backups_enabled_at=NOW - 60)) == []
    host_statuses = {"a": replace(HEALTHY, last_backup=1)}
    assert list(backups.evaluate_backups(Backup(enabled=False), host_statuses)) == []


@pytest.mark.parametrize(
    ("uploaded_at", "is_failing"), [(NOW - HOUR, False), (NOW - 3 * HOUR, True)]
)
def test_an_upload_error_is_reported_until_any_member_uploads(uploaded_at, is_failing):
    host_statuses = {
        "former leader": replace(
            HEALTHY, s3_backup_error="403", s3_backup_failed_at=NOW - 2 * HOUR
        ),
        "leader": replace(HEALTHY, last_upload=uploaded_at),
    }
    causes = [condition.cause for condition in backups.evaluate_backups(BUCKET, host_statuses)]
    assert causes == ["the newest is 3 hours old, and the last attempt failed: 403"] * is_failing


@pytest.mark.parametrize(
    ("host_statuses", "is_lost"),
    [
        ([STOPPED, STOPPED, STOPPED], False),
        ([STOPPED, STOPPED, EMPTY], False),
        ([STOPPED, UNREACHABLE, UNREACHABLE], False),
        ([UNREACHABLE, UNREACHABLE, UNREACHABLE], False),
        ([STOPPED, EMPTY, EMPTY], True),
        ([UNREACHABLE, EMPTY, EMPTY], True),
        ([EMPTY], True),
    ],
)
def test_a_restore_is_advised_only_when_too_few_copies_can_exist(host_statuses, is_lost):
    condition = etcd.evaluate_missing_quorum(
        dict(zip("abc", host_statuses, strict=False)), len(host_statuses), ""
    )
    assert condition.type == ("EtcdQuorumLost" if is_lost else "EtcdUnavailable")
    assert ("restore" in str(condition)) == is_lost
    assert ("no space left" in condition.cause) == (STOPPED in host_statuses and not is_lost)


def test_diverged_members_are_those_outside_the_majority():
    assert list(etcd.evaluate_consistency({"a": "1", "b": "1", "c": "1"})) == []
    (minority,) = etcd.evaluate_consistency({"a": "1", "b": "2", "c": "1"})
    assert minority.advice.startswith("List b under `retire`")
    (unresponsive,) = etcd.evaluate_consistency({"a": "1", "b": "", "c": "1"})
    assert (unresponsive.type, unresponsive.subject) == ("EtcdMemberUnhealthy", "b")
    (no_majority,) = etcd.evaluate_consistency({"a": "1", "b": "2", "c": "3"})
    assert "kubewright backup" in no_majority.advice


def test_a_member_under_an_alarm_is_healthy_and_one_that_times_out_is_not():
    members = [
        {"ID": member_id, "name": f"m{member_id}", "peerURLs": [f"https://10.0.0.{member_id}:2380"]}
        for member_id in (1, 2)
    ]
    endpoints = [
        {
            "endpoint": "https://10.0.0.1:2379",
            "health": False,
            "error": "Active Alarm(s): NOSPACE ",
        },
        {
            "endpoint": "https://10.0.0.2:2379",
            "health": False,
            "error": "context deadline exceeded",
        },
    ]
    local_status = [{"Status": {"leader": 1, "header": {"revision": 7}}}]
    output = "\n".join(map(json.dumps, ({"members": members}, endpoints, local_status)))
    status = parse_etcd_status(SshHost(name="m1", ssh_address="10.0.0.1"), output)
    assert status.alarms == ["NOSPACE"]
    assert [member.is_healthy for member in status.members] == [True, False]


def test_a_ready_condition_does_not_hide_a_stale_heartbeat():
    now = datetime(2027, 1, 1, tzinfo=UTC)
    node = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    leases = {
        name: {"spec": {"renewTime": (now - timedelta(seconds=age)).isoformat()}}
        for name, age in (("fresh", 9), ("stale", 41))
    }
    new_node = {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": now.isoformat()}]}}
    statuses = NodeStatuses({"fresh": node, "stale": node, "new": new_node}, leases, now)
    conditions = statuses.evaluate_heartbeats(["fresh", "stale", "new", "absent"])
    assert [(condition.subject, condition.type) for condition in conditions] == [
        ("stale", "NodeHeartbeatStale"),
        ("absent", "NodeNotRegistered"),
    ]
