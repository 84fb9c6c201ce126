"""The cluster lock, over real SSH sessions whose hosts are directories."""

import asyncio
import contextlib
import os
from types import SimpleNamespace
from unittest.mock import Mock

import asyncssh
import pytest

from kubewright import ClusterLockedError
from kubewright.kubeadm.settings import Endpoint, Secrets, SshHost
from kubewright.lifecycle import cluster_lock
from kubewright.lifecycle.cluster_lock import ClusterLock, LockHolder
from kubewright.lifecycle.inputs import (
    ApiAccess,
    InstallationInputs,
    KubernetesApiInputs,
    WorkerPoolInputs,
)
from kubewright.lifecycle.ssh import UnreachableError
from kubewright.provider import update_lock
from kubewright.stacks import locking

HOSTS = [SshHost(name=name, ssh_address="127.0.0.1", user="root") for name in "abc"]
SECRETS = Secrets(ssh_seed="seed")


class OpenServer(asyncssh.SSHServer):
    def begin_auth(self, username):
        return False


class Client:
    """The `SshExecutor` of one operator's machine."""

    def __init__(self, port):
        self.port, self.connections = port, {}
        self.unreachable, self.silent = set(), set()
        self.lost_errors = asyncio.Queue()

    async def connect(self, host, _):
        if host.name in self.silent:
            await asyncio.Future()
        if host.name in self.unreachable:
            raise UnreachableError(host.name)
        if host.name not in self.connections:
            self.connections[host.name] = await asyncssh.connect(
                "127.0.0.1", self.port, username=host.name, known_hosts=None, config=None,
                client_keys=None, agent_path=None,
            )  # fmt: skip
        return self.connections[host.name]

    def disconnect(self, names="abc"):
        self.unreachable |= set(names)
        for name in self.connections.keys() & set(names):
            self.connections.pop(name).abort()

    async def acquire(self, operation):
        lock = ClusterLock(LockHolder.for_operation(operation), self.lost_errors.put_nowait)
        await lock.acquire(self, HOSTS)
        return lock

    async def acquire_when_free(self, operation):
        while True:
            with contextlib.suppress(ClusterLockedError):
                return await self.acquire(operation)


@pytest.fixture
def run_scenario(tmp_path, monkeypatch):
    """Runs a coroutine function with two clients."""
    monkeypatch.setattr(cluster_lock, "LOCK_FILE", "lock")
    monkeypatch.setattr(cluster_lock, "_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(update_lock, "_CONFLICT_TIMEOUT_SECONDS", 0)

    async def run_command(session):
        """Like sshd, it closes the command's stdin when the connection ends."""
        (directory := tmp_path / session.get_extra_info("username")).mkdir(exist_ok=True)
        process = await asyncio.create_subprocess_shell(
            session.command, cwd=directory, stdin=-1, stdout=-1
        )

        async def forward_input():
            with contextlib.closing(process.stdin), contextlib.suppress(asyncssh.Error):
                async for line in session.stdin:
                    process.stdin.write(line.encode())

        input_task = asyncio.create_task(forward_input())
        async for line in process.stdout:
            with contextlib.suppress(OSError):
                session.stdout.write(line.decode())
        session.exit(await process.wait())
        await input_task

    async def run_with_server(scenario):
        key = asyncssh.generate_private_key("ssh-ed25519")
        server = await asyncssh.create_server(
            OpenServer, "127.0.0.1", 0, server_host_keys=[key], process_factory=run_command
        )
        clients = Client(server.get_port()), Client(server.get_port())
        try:
            await asyncio.wait_for(scenario(*clients), 30)
        finally:
            for client in clients:
                client.disconnect()
            server.close()
            await asyncio.sleep(0.05)

    return lambda scenario: asyncio.run(run_with_server(scenario))


def test_the_holder_is_named_until_it_releases_the_lock(run_scenario):
    async def scenario(first, second):
        lock = await first.acquire("it's $(patch)")
        with pytest.raises(ClusterLockedError, match=rf"`it's \$\(patch\)`.*pid {os.getpid()}"):
            await second.acquire("restore")
        await lock.release()
        await second.acquire("restore")

    run_scenario(scenario)


def test_one_common_host_is_enough_and_a_silent_one_blocks_nothing(run_scenario, monkeypatch):
    async def scenario(first, second):
        first.unreachable, second.unreachable = {"a"}, {"c"}
        lock = await first.acquire("patch")
        with pytest.raises(ClusterLockedError):
            await second.acquire("up")
        await lock.release()
        monkeypatch.setattr(cluster_lock, "_GRACE_SECONDS", 0.1)
        first.unreachable, first.silent = set(), {"b", "c"}
        await first.acquire("up")  # on `a`, which the refused client has released

    run_scenario(scenario)


def test_a_child_process_shares_the_lock_and_keeps_it_after_its_parent(run_scenario, monkeypatch):
    async def scenario(first, second):
        parent_lock = await first.acquire("repair")
        with monkeypatch.context() as child:
            child.setattr(os, "environ", parent_lock.environment)
            await first.acquire("up")
        await parent_lock.release()
        with pytest.raises(ClusterLockedError, match="`repair`"):
            await second.acquire("patch")

    run_scenario(scenario)


def test_a_client_that_stops_its_heartbeat_loses_the_lock(run_scenario, monkeypatch):
    async def scenario(first, second):
        with monkeypatch.context() as short_expiry:
            short_expiry.setattr(cluster_lock, "EXPIRY_SECONDS", 0.2)
            await first.acquire("patch")
        first.unreachable = set("abc")  # its connections stay open
        await second.acquire_when_free("up")

    run_scenario(scenario)


def test_a_command_stops_if_the_lock_was_taken_while_it_was_disconnected(run_scenario, monkeypatch):
    access = build_api_inputs(HOSTS)

    async def scenario(first, second):
        monkeypatch.setattr(locking, "SshExecutor", lambda *_: first)
        state = SimpleNamespace(api_access=access, pools=[])
        with pytest.raises(ClusterLockedError, match="Stopped, because `up`"):
            async with locking.lock_cluster(state, "patch", Mock()):
                first.disconnect()
                await second.acquire_when_free("up")
                first.unreachable = set()
                await asyncio.Future()

    run_scenario(scenario)


def build_api_inputs(control_plane_hosts):
    endpoint = Endpoint(host="127.0.0.1", port=1)
    api = ApiAccess(endpoint=endpoint, ca_certificate="", control_plane_hosts=control_plane_hosts)
    return KubernetesApiInputs(secrets=SECRETS, api=api)


@pytest.mark.parametrize("is_hosted", [False, True])
def test_a_command_and_the_plugin_exclude_each_other(run_scenario, monkeypatch, is_hosted):
    access = build_api_inputs([] if is_hosted else HOSTS)
    pool = WorkerPoolInputs.model_construct(secrets=SECRETS, api=access.api, machines=HOSTS)
    installation = InstallationInputs(secrets=SECRETS, machines=HOSTS, control_plane=True)
    inputs = pool if is_hosted else installation
    state = SimpleNamespace(api_access=access, pools=[pool])

    async def scenario(first, second):
        monkeypatch.setattr(locking, "SshExecutor", lambda *_: first)
        monkeypatch.setattr(update_lock, "SshExecutor", lambda *_: second)
        plugin_lock = update_lock.UpdateLock(Mock())
        async with locking.lock_cluster(state, "patch", Mock()):
            with pytest.raises(ClusterLockedError, match="`patch`"):
                await plugin_lock.acquire(inputs, inputs, Mock())
        await plugin_lock.acquire(inputs, inputs, Mock())
        with pytest.raises(ClusterLockedError, match="`pulumi up"):
            await locking.lock_cluster(state, "patch", Mock()).__aenter__()

    run_scenario(scenario)


def test_an_update_with_no_reachable_host_goes_on_until_it_finds_a_holder(
    run_scenario, monkeypatch
):
    access = build_api_inputs(HOSTS)

    async def scenario(first, second):
        monkeypatch.setattr(update_lock, "SshExecutor", lambda *_: second)
        await first.acquire("patch")
        second.disconnect()
        is_cancelled = asyncio.Event()
        plugin_lock = update_lock.UpdateLock(is_cancelled.set)
        await plugin_lock.acquire(access, None, Mock())
        second.unreachable = set()
        await is_cancelled.wait()
        with pytest.raises(ClusterLockedError, match="Stopped, because `patch`"):
            await plugin_lock.acquire(access, None, Mock())

    run_scenario(scenario)
