"""Runs the real control plane reconciler against fake hosts, etcd and Kubernetes API.

`FakeCluster` asserts the safety invariants after every step, whichever test is running.
"""

import asyncio
import contextlib
import inspect
import re
from unittest import mock

from kubewright.kubeadm import bundles
from kubewright.kubeadm.documents import build_node_labels
from kubewright.lifecycle import api, control_plane_status
from kubewright.lifecycle.control_plane import ControlPlaneReconciler
from kubewright.lifecycle.ssh import SshExecutor, StepError, UnreachableError
from tests.lifecycle.fake_api import FakeApi
from tests.lifecycle.fake_etcd import EtcdError, FakeEtcd
from tests.lifecycle.fake_host import FakeHost, ScriptError

SCRIPT_STEPS = set(re.findall(r"step_(\w+)\(\)", "".join(bundles.build_script_bundle().values())))
READ_ONLY_STEPS = {
    "probe_host",
    "get_etcd_status",
    "get_etcd_hashes",
    "get_etcd_image",
    "render_kube_proxy",
}


class ProcessKilledError(Exception):
    """The plugin process was killed. A step that had started still finishes on its host."""


class FakeSshExecutor(SshExecutor):
    def __init__(self, cluster, *arguments):
        super().__init__(*arguments)
        self._cluster = cluster

    async def connect(self, host, *_):
        if not self._cluster.hosts[host.name].is_powered_on:
            raise UnreachableError(f"{host.name}: no SSH connection to {host.ssh_address}")

    async def run_step(self, host, step, *arguments, bundle=None):
        assert step in SCRIPT_STEPS
        await self.connect(host)
        await asyncio.sleep(0)
        run_step = getattr(self._cluster.hosts[host.name], f"step_{step}")
        operation = " ".join(arguments[:2]) if step == "etcdctl" else step
        try:
            with self._cluster.record_operation(host.name, operation, step in READ_ONLY_STEPS):
                output = run_step(bundle, *arguments)
                return (await output if inspect.isawaitable(output) else output) or ""
        except (ScriptError, EtcdError) as error:
            raise StepError(host.name, step, 1, f"Error: {error}\n") from error


class FakeApiClient(api.ApiClient):
    def __init__(self, cluster, executor, access):
        super().__init__(executor, None, [], "", 0)
        self._cluster, self._tunnel_hosts = cluster, access.control_plane_hosts

    async def request(self, method, path, body=None):
        if not any(self._cluster.hosts[host.name].is_serving for host in self._tunnel_hosts):
            raise UnreachableError("The Kubernetes API is unreachable")
        is_cordon = bool(body and body.get("spec", {}).get("unschedulable"))
        name = path.partition("?")[0].rpartition("/")[2]
        operation = "cordon" if is_cordon else method
        with self._cluster.record_operation(name, operation, is_read_only=method == "GET"):
            return self._cluster.api.handle_request(method, path, body)


class FakeCluster:
    etcd_image = "registry.k8s.io/etcd:3.6.5-0"

    def __init__(self, node_settings):
        self.initial_version = node_settings.software.version
        self.etcd = FakeEtcd()
        self.api = FakeApi(self, build_node_labels(node_settings, "pulumi"))
        self.hosts = {}
        self.crashes_api_server = self.breaks_readiness = lambda _bundle: False
        # Of the last `reconcile`: each successful write as (host or object name, operation), and
        # the number of voting members after each change of it.
        self.operations, self.voter_counts = [], []
        self._operation_limit = None

    def reconcile(self, new, old, kill_after=None, **options):
        """One `pulumi up`. It is killed after `kill_after` write operations."""
        for host in new.machines:
            self.hosts.setdefault(host.name, FakeHost(self, host.name, host.address))
        self.operations, self.voter_counts = [], [len(self.etcd.voters)]
        self._operation_limit = kill_after

        def create_executor(*arguments):
            return FakeSshExecutor(self, *arguments)

        def open_client(executor, access, **_):
            return contextlib.nullcontext(FakeApiClient(self, executor, access))

        with (
            mock.patch.object(control_plane_status, "SshExecutor", create_executor),
            mock.patch.object(api, "open_client", open_client),
        ):
            return asyncio.run(ControlPlaneReconciler(new, old, mock.Mock(), **options).reconcile())

    def get_targets(self, operation):
        return [name for name, recorded in self.operations if recorded == operation]

    def _is_api_available(self):
        return any(host.is_serving for host in self.hosts.values())

    @contextlib.contextmanager
    def record_operation(self, name, operation, is_read_only):
        if self._operation_limit is not None and len(self.operations) >= self._operation_limit:
            raise ProcessKilledError
        had_quorum, was_api_available = self.etcd.has_quorum(), self._is_api_available()
        yield
        if is_read_only:
            return
        self.operations.append((name, operation))
        if len(self.etcd.voters) != self.voter_counts[-1]:
            self.voter_counts.append(len(self.etcd.voters))
        assert self.etcd.has_quorum() or not had_quorum, f"{operation} on {name} lost the quorum"
        assert self._is_api_available() or not was_api_available, f"{operation} stopped the API"
        self._assert_members_are_connected()

    def _assert_members_are_connected(self):
        running_hosts = [
            host
            for host in self.hosts.values()
            if (member := self.etcd.members.get(host.member_id)) and member.is_running
        ]
        addresses = {host.address for host in running_hosts}
        for host in running_hosts:
            assert addresses <= host.allowed_peers, f"the firewall of {host.name} blocks a member"
