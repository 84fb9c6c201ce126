"""Reads etcd's members, alarms and data hashes by running etcdctl on one member."""

import asyncio
import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from kubewright.core.errors import OperationError
from kubewright.kubeadm.plan import Member
from kubewright.kubeadm.settings import SshHost
from kubewright.lifecycle.ssh import SshExecutor

# `etcdctl endpoint health` checks for alarms only after a linearizable read has succeeded.
_ALARM_PREFIX = "Active Alarm(s):"


@dataclass(frozen=True)
class EtcdStatus:
    etcdctl_host: SshHost | None = None  # the member that was queried; None without a quorum
    members: list[Member] = field(default_factory=list)
    alarms: list[str] = field(default_factory=list)
    revision: int = 0
    error: str = ""  # of a query that failed although the member was healthy


def _get_hostname(url: str) -> str:
    return urlsplit(url).hostname or ""


def parse_etcd_status(host: SshHost, output: str) -> EtcdStatus:
    member_list, endpoints, (local_status,) = map(json.loads, output.splitlines())
    errors = {
        _get_hostname(endpoint["endpoint"]): endpoint.get("error", "") for endpoint in endpoints
    }
    alarms = {
        alarm
        for error in errors.values()
        if error.startswith(_ALARM_PREFIX)
        for alarm in error.removeprefix(_ALARM_PREFIX).split()
    }
    healthy_addresses = {
        address for address, error in errors.items() if not error or error.startswith(_ALARM_PREFIX)
    }
    members = [
        Member(
            id=entry["ID"],
            name=entry.get("name", ""),
            address=(address := _get_hostname(entry["peerURLs"][0])),
            is_healthy=address in healthy_addresses,
            is_learner=entry.get("isLearner", False),
            is_leader=entry["ID"] == local_status["Status"].get("leader"),
        )
        for entry in member_list["members"]
    ]
    return EtcdStatus(host, members, sorted(alarms), local_status["Status"]["header"]["revision"])


async def get_etcd_status(executor: SshExecutor, candidates: Iterable[SshHost]) -> EtcdStatus:
    """The status according to the first of `candidates` that is part of a quorum."""
    last_error = ""
    for host in candidates:
        try:
            output = await executor.run_step(host, "get_etcd_status")
        except OperationError as error:
            last_error = str(error)
            continue
        if len(output.splitlines()) == 3:
            return parse_etcd_status(host, output)
    return EtcdStatus(error=last_error)


async def get_data_hashes(executor: SshExecutor, status: EtcdStatus) -> dict[str, str]:
    """By name, each healthy voting member's hashkv at one revision, or "" if the query failed."""
    name_by_address = {
        member.address: member.name
        for member in status.members
        if member.is_healthy and not member.is_learner
    }
    if status.etcdctl_host is None or len(name_by_address) < 2:
        return {}
    endpoints = ",".join(f"https://{address}:2379" for address in name_by_address)
    hashes: dict[str, str] = {}
    # A compaction between two members' responses also changes the hash, so a mismatch is retried.
    for attempt in range(3):
        await asyncio.sleep(attempt)
        hashes = dict.fromkeys(name_by_address.values(), "")
        with contextlib.suppress(OperationError):
            output = await executor.run_step(status.etcdctl_host, "get_etcd_hashes", endpoints)
            for (response,) in map(json.loads, output.splitlines()):
                name = name_by_address[_get_hostname(response["Endpoint"])]
                hashes[name] = f"{response['HashKV'].get('hash', 0):08x}"
        if all(hashes.values()) and len(set(hashes.values())) == 1:
            break
    return hashes
