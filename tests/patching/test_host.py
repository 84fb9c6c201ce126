"""The patch and reboot steps, with real apt and systemd on one machine and no cluster."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from kubewright.core.errors import OperationError
from kubewright.kubeadm.settings import Secrets, Software, SshHost
from kubewright.lifecycle.cluster_lock import LOCK_FILE, ClusterLock, LockHolder
from kubewright.lifecycle.inputs import SshInputs, SshOptions
from kubewright.lifecycle.patching.hosts import PatchHost
from kubewright.lifecycle.patching.report import PackageUpdate
from kubewright.lifecycle.ssh import SshExecutor
from kubewright.local_runtime import reboot
from kubewright.local_runtime.machine import Machine
from tests.cluster import hosts, proxy
from tests.harness.waiting import wait_until
from tests.local.support import create_temporary_network, wait_until_booted
from tests.patching.repository import MAIN, SECURITY, Repository, get_boot_id, get_version

pytestmark = pytest.mark.e2e

POLICY = "/usr/sbin/policy-rc.d"


@dataclass
class Server:
    machine: Machine
    target: PatchHost
    repository: Repository
    authority: str

    def set_sources(self, *suites):
        sources = Repository.render_sources(self.authority, suites)
        self.machine.run("tee", "/etc/apt/sources.list", stdin=sources)

    def install(self, name, **options):
        self.repository.publish(MAIN, name, 1, **options)
        self.repository.install(self.machine, name)

    def patch(self):
        pending = asyncio.run(self.target.list_updates())
        asyncio.run(self.target.install_updates())
        return pending

    def get_reboot_reason(self):
        return asyncio.run(self.target.get_reboot_reason())

    def get_main_pid(self, unit):
        return self.machine.run("systemctl", "show", "-pMainPID", "--value", unit)

    def reboot(self):
        old_boot_id = get_boot_id(self.machine)
        assert asyncio.run(self.target.reboot(60)) == get_boot_id(self.machine) != old_boot_id
        assert self.get_reboot_reason() is None


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("patch")
    repository = Repository(directory / "packages")
    with (
        create_temporary_network() as network,
        proxy.serve_behind_proxy(
            directory / "proxy", network.host_address, repository.files
        ) as proxied,
    ):
        machine = hosts.boot_host(network, "server")
        wait_until_booted(machine)
        executor = SshExecutor(SshInputs(secrets=Secrets(ssh_seed=hosts.SEED)), Mock())
        host = SshHost(name="server", id="1", ssh_address=str(machine.address))
        asyncio.run(executor.rotate_host_key(host))
        software = Software(
            **dict.fromkeys(("version", "containerd", "runc", "cni_plugins"), "1"),
            proxy={"httpsProxy": proxied.proxy_url},
            trusted_certificates=[proxy.CA.certificate],
        )
        server = Server(machine, PatchHost(executor, host, software), repository, proxied.authority)
        server.set_sources(SECURITY, MAIN)
        yield server


def test_an_empty_security_suite_has_no_updates(server):
    assert server.patch().updates == []


def test_only_security_updates_are_installed(server):
    publish, machine = server.repository.publish, server.machine
    names = ("fixed", "featured", "both", "held", "pinned", "dependent", "blocked")
    for name in names:
        server.install(name)
    for name in ("fixed", "both", "held", "pinned"):
        publish(SECURITY, name, 2)
    publish(SECURITY, "dependent", 2, depends="dependency")
    publish(SECURITY, "blocked", 2, depends="featured (>= 3)")
    for name in ("featured", "both", "dependency"):
        publish(MAIN, name, 3)
    machine.run("apt-mark", "hold", "held")
    machine.run("apt-mark", "auto", "fixed")
    asyncio.run(server.target.list_updates())  # apt accepts only a default release that it knows
    machine.run("tee", "/etc/apt/apt.conf", stdin=f'APT::Default-Release "{MAIN}";')
    pins = "Package: pinned\nPin: version 1\nPin-Priority: 1001\n\n"
    pins += f"Package: featured\nPin: release a={MAIN}\nPin-Priority: 900\n"
    machine.run("tee", "/etc/apt/preferences", stdin=pins.partition("\n\n")[0])

    pending = server.patch()
    assert set(pending.updates) == {
        PackageUpdate(name, "1", "2") for name in ("fixed", "both", "dependent")
    }
    assert sorted(pending.held_packages) == ["blocked", "held"]
    assert [name for name in names if get_version(machine, name) != "1"] == [
        *("fixed", "both", "dependent")
    ]
    assert get_version(machine, "both") == "2"
    assert machine.run("apt-mark", "showauto", "fixed") == "fixed\n"
    assert server.get_reboot_reason() is None

    machine.run("dpkg", "--purge", "blocked")
    machine.run("tee", "/etc/apt/preferences", stdin=pins)
    assert server.patch().updates == []
    assert get_version(machine, "featured") == "1"
    machine.run("rm", "/etc/apt/apt.conf")


def test_a_restart_of_containerd_is_deferred_to_the_reboot(server):
    own_policy = '#!/bin/sh\necho "$@" >>/run/policy.log\n'
    server.machine.run("install", "-m755", "/dev/stdin", POLICY, stdin=own_policy)
    server.install("runtime")
    postinst = "deb-systemd-invoke restart containerd.service; deb-systemd-invoke restart ssh"
    server.repository.publish(SECURITY, "runtime", 2, postinst=postinst)
    containerd_pid, ssh_pid = map(server.get_main_pid, ("containerd", "ssh"))
    server.patch()
    assert server.get_main_pid("containerd") == containerd_pid
    assert server.get_main_pid("ssh") != ssh_pid
    assert server.machine.run("cat", POLICY) == own_policy
    assert "ssh" in server.machine.run("cat", "/run/policy.log")
    assert server.get_reboot_reason() == "an update must restart containerd"
    server.reboot()


def test_each_sign_of_a_pending_reboot_is_detected(server):
    run = server.machine.run
    run("sh", "-c", "cd /usr/lib/*-linux-gnu && cp libc.so.6 new && mv new libc.so.6")
    assert "replaced libraries are in use by " in server.get_reboot_reason()
    run("touch", "/run/reboot-required")
    assert server.get_reboot_reason() == "/run/reboot-required exists"
    run("tee", "/run/reboot-required.pkgs", stdin="libc6\ndbus\nlibc6\n")
    assert server.get_reboot_reason() == "requested by dbus, libc6"
    server.install("kernel", files={"/boot/vmlinuz-6.12.9-amd64": "kernel"})
    assert server.get_reboot_reason() == "kernel 6.12.9-amd64 was installed"
    server.reboot()


def test_an_interrupted_installation_is_finished(server):
    server.install("slow")
    postinst = "[ -e /var/tmp/killed ] || { touch /var/tmp/killed; kill -KILL $PPID; }"
    server.repository.publish(SECURITY, "slow", 2, postinst=postinst)
    with pytest.raises(OperationError, match="install_security_updates"):
        server.patch()
    assert server.patch().is_interrupted
    assert server.machine.run("dpkg", "--audit") == ""
    assert get_version(server.machine, "slow") == "2"


def test_unusable_sources_are_errors_and_not_an_empty_list(server):
    without_ca = server.target.software.model_copy(update={"trusted_certificates": []})
    with pytest.raises(OperationError, match="Could not refresh the package index"):
        asyncio.run(replace(server.target, software=without_ca).list_updates())
    server.set_sources(MAIN)
    with pytest.raises(OperationError, match="No apt source has a -security suite"):
        server.patch()


def test_the_lock_of_a_jump_host_is_taken_again_after_its_reboot(server):
    """The machine is reached through itself, as the nodes are through a bastion that reboots."""
    host = server.target.host
    tunnelled_host = host.model_copy(update={"ssh_address": "127.0.0.1"})
    inputs = SshInputs(ssh_options=SshOptions(jump_host=host), secrets=Secrets(ssh_seed=hosts.SEED))
    executor, on_lost = SshExecutor(inputs, Mock()), Mock()

    def is_locked():
        script = f"flock -n {LOCK_FILE} true || echo locked"
        return server.machine.run("sh", "-c", script) == "locked\n"

    async def reboot_with_lock():
        lock = ClusterLock(LockHolder.for_operation("test"), on_lost)
        await lock.acquire(executor, [tunnelled_host])
        assert is_locked()
        await server.target.reboot(60)
        await asyncio.to_thread(wait_until, is_locked, 60)
        await lock.release()
        assert not is_locked()

    asyncio.run(reboot_with_lock())
    on_lost.assert_not_called()


def test_a_machine_that_powers_off_stays_off(server):
    machine = server.machine

    def is_watched():
        marker = str(reboot.get_marker(machine.container)).encode()
        return any(marker in _read_command(path) for path in Path("/proc").glob("[0-9]*/cmdline"))

    assert is_watched()
    machine.run("systemd-run", "sh", "-c", "sleep 1; systemctl poweroff")
    wait_until(lambda: not is_watched(), 60)
    machine.finish_reboot()
    assert not machine.is_running()
    with pytest.raises(OperationError, match="did not return from its reboot"):
        asyncio.run(server.target.get_boot_id(1))


def _read_command(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""
