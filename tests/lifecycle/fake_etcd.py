"""A model of etcd's membership, with its default reconfiguration checks and etcdctl's output."""

import itertools
import json
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

# etcd rejects a reconfiguration unless its peers have been connected for this long.
HEALTH_INTERVAL_SECONDS = 5
LEARNER_SYNC_SECONDS = 2


class EtcdError(Exception):
    pass


@dataclass
class FakeMember:
    id: int
    address: str
    name: str = ""  # empty until its first start
    is_learner: bool = False
    start_time: float | None = None  # None while its process is not running

    def has_run_for(self, seconds):
        return self.start_time is not None and time.monotonic() - self.start_time >= seconds

    @property
    def is_running(self):
        return self.start_time is not None


def parse_initial_cluster(text):
    entries = (entry.split("=") for entry in text.split(","))
    return {name: urlsplit(url).hostname for name, url in entries}


class FakeEtcd:
    def __init__(self):
        self.members = {}
        self._leader_id = None
        self._ids = itertools.count(0xA1)  # so that decimal and hexadecimal differ

    @property
    def voters(self):
        return [member for member in self.members.values() if not member.is_learner]

    @property
    def leader(self):
        running = [member for member in self.voters if member.is_running]
        if not self.has_quorum():
            return None
        if all(member.id != self._leader_id for member in running):
            self._leader_id = running[0].id
        return self.members[self._leader_id]

    def has_quorum(self, excluded_id=None):
        running = [voter for voter in self.voters if voter.is_running and voter.id != excluded_id]
        return 2 * len(running) > len(self.voters)

    def is_healthy(self, member_id):
        member = self.members.get(member_id)
        return bool(member and member.is_running and not member.is_learner and self.has_quorum())

    def _create_member(self, address, **fields):
        member = FakeMember(next(self._ids), address, **fields)
        self.members[member.id] = member

    def start_new_member(self, name, address, initial_cluster, state):
        """Start etcd on an empty data directory. Returns the member's ID."""
        peers = parse_initial_cluster(initial_cluster)
        if state == "new" and not self.members:
            for peer_name, peer_address in peers.items():
                self._create_member(peer_address, name=peer_name)
        by_address = {member.address: member for member in self.members.values()}
        assert peers[name] == address
        assert sorted(peers.values()) == sorted(by_address), "--initial-cluster is not the members"
        member = by_address[address]
        assert state == "new" or not member.name, f"{name} has already been bootstrapped"
        member.name = name
        self.start_member(member.id)
        return member.id

    def start_member(self, member_id):
        """A removed member exits at once."""
        if (member := self.members.get(member_id)) and not member.is_running:
            member.start_time = time.monotonic()

    def stop_member(self, member_id):
        if member := self.members.get(member_id):
            member.start_time = None

    def run_etcdctl(self, local_id, *arguments):
        if not self.is_healthy(local_id):
            raise EtcdError("context deadline exceeded")
        match arguments:
            case ("member", "add", _, "--learner", peer_flag):
                self._add_learner(urlsplit(peer_flag.removeprefix("--peer-urls=")).hostname)
            case ("member", "promote", member_id):
                self._promote_learner(self._get_member(member_id))
            case ("member", "remove", member_id):
                self._remove_member(self._get_member(member_id))
            case (endpoint_flag, "move-leader", member_id):
                if endpoint_flag != f"--endpoints=https://{self.leader.address}:2379":
                    raise EtcdError("no leader endpoint given")
                self._leader_id = self._get_member(member_id).id
            case _:
                raise AssertionError(f"unexpected etcdctl arguments: {arguments}")

    def _get_member(self, hexadecimal_id):
        if (member := self.members.get(int(hexadecimal_id, 16))) is None:
            raise EtcdError("etcdserver: member not found")
        return member

    def _add_learner(self, address):
        if not all(voter.has_run_for(HEALTH_INTERVAL_SECONDS) for voter in self.voters):
            raise EtcdError("etcdserver: unhealthy cluster")
        if any(member.address == address for member in self.members.values()):
            raise EtcdError("etcdserver: Peer URLs already exists")
        if len(self.voters) < len(self.members):
            raise EtcdError("etcdserver: too many learner members in cluster")
        self._create_member(address, is_learner=True)

    def _promote_learner(self, member):
        message = "etcdserver: can only promote a learner member"
        if not member.is_learner:
            raise EtcdError(message)
        if not member.has_run_for(LEARNER_SYNC_SECONDS):
            raise EtcdError(f"{message} which is in sync with leader")
        member.is_learner = False

    def _remove_member(self, member):
        assert member is not self.leader, "the leader was removed without a leadership transfer"
        if member.is_running and not member.is_learner:
            others = [voter for voter in self.voters if voter is not member]
            active_count = sum(voter.has_run_for(HEALTH_INTERVAL_SECONDS) for voter in others)
            if 2 * active_count <= len(others):
                raise EtcdError("etcdserver: unhealthy cluster")
        del self.members[member.id]

    def format_status(self):
        """The JSON of `member list`, `endpoint health --cluster` and `endpoint status`."""
        entries, endpoints = [], []
        for member in self.members.values():
            entry = {"ID": member.id, "peerURLs": [f"https://{member.address}:2380"]}
            entries.append(entry | ({"isLearner": True} if member.is_learner else {}))
            if member.name:
                client_url = f"https://{member.address}:2379"
                entries[-1] |= {"name": member.name, "clientURLs": [client_url]}
                endpoints.append({"endpoint": client_url, "health": self.is_healthy(member.id)})
                if not self.is_healthy(member.id):
                    endpoints[-1]["error"] = "context deadline exceeded"
        status = {"header": {"revision": 7}, "leader": self.leader.id}
        documents = {"members": entries}, endpoints, [{"Status": status}]
        return "".join(f"{json.dumps(document)}\n" for document in documents)
