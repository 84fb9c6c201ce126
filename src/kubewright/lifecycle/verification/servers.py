"""One HTTP server pod on each sampled node, and the checks of `kubectl logs` and `exec`."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from urllib.parse import urlencode

from kubewright.core.errors import OperationError
from kubewright.core.retry import wait_until
from kubewright.lifecycle import nodes
from kubewright.lifecycle.api import ApiError
from kubewright.lifecycle.verification import pods
from kubewright.lifecycle.verification.report import (
    CheckFailedError,
    Component,
    format_count,
    format_items,
    raise_failures,
)
from kubewright.lifecycle.verification.workspace import SERVER_PORT, Workspace, build_node_terms

LARGE_FILE_LINE_COUNT = 300_000
# Each pod serves the namespace's name as /id, which proves that a response is from this run.
_SERVER_SCRIPT = """\
for program in httpd wget nslookup seq sha256sum cat tr sync; do
  command -v $program >/dev/null || {{ echo "the image has no $program"; exit 127; }}
done
echo {namespace} >/data/id
seq 1 {line_count} >/data/large
cat /data/id
exec httpd -f -p {port} -h /data
"""
# kubectl's protocol, then its predecessor. The first byte of a message is its stream's number.
_EXEC_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
_STDOUT, _STDERR, _STATUS = b"\x01", b"\x02", b"\x03"
_KUBELET_TIMEOUT_SECONDS = 35  # longer than the API server's 30 s, whose error names the cause
_MAX_CONCURRENT_REQUESTS = 12  # fewer than the client's connections, so that heartbeats get one


@dataclass(frozen=True)
class Server:
    pod: str
    node: str
    address: str


class ServerPods:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.servers: list[Server] = []  # the ready pods
        self.clients: list[Server] = []  # those of `servers` in which exec works
        self._semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)

    async def check_start(self, node_names: Sequence[str]) -> str:
        """A single node gets two pods, so that there is pod-to-pod traffic to test."""
        workspace = self.workspace
        script = _SERVER_SCRIPT.format(
            namespace=workspace.namespace, line_count=LARGE_FILE_LINE_COUNT, port=SERVER_PORT
        )
        names = [f"server-{index}" for index in range(max(len(node_names), 2))]
        node_by_pod = dict(zip(names, cycle(node_names)))
        for name, node in node_by_pod.items():
            await workspace.create(
                workspace.build_pod(name, script, build_node_terms(node), is_server=True)
            )
        items = await pods.wait_for_pods(
            workspace,
            names,
            lambda pod: nodes.is_ready(pod) or pods.is_node_full(pod),
            workspace.timeouts.pod_start,
        )
        failures, full_nodes = [], []
        for name, pod in zip(names, items, strict=True):
            if nodes.is_ready(pod):
                self.servers.append(Server(name, node_by_pod[name], pod["status"]["podIP"]))
            elif pods.is_node_full(pod) and any(map(nodes.is_ready, items)):
                full_nodes.append(node_by_pod[name])
            else:
                failures.append(await pods.diagnose_pod(workspace, pod))
        raise_failures(failures)
        note = f". No capacity for a pod, so not tested: {format_items(full_nodes)}"
        return f"started on {format_node_count(self.servers)}{note if full_nodes else ''}"

    async def check_logs(self) -> str:
        async def read_log(server: Server) -> str:
            path = f"{self.workspace.path}/pods/{server.pod}/log?container=verify"
            client = self.workspace.client
            return str(await self._call_kubelet(server, lambda: client.request("GET", path)))

        raise_failures((await self._find_kubelet_failures(read_log)).values())
        return f"read from {format_node_count(self.servers)}"

    async def check_exec(self) -> str:
        failures = await self._find_kubelet_failures(
            lambda server: self.run_command(server, "cat", "/data/id")
        )
        self.clients = [server for server in self.servers if server not in failures]
        raise_failures(failures.values())
        return f"ran a command on {format_node_count(self.servers)}"

    async def _find_kubelet_failures(
        self, read_id: Callable[[Server], Awaitable[str]]
    ) -> dict[Server, CheckFailedError]:
        async def read_and_compare(server: Server) -> None:
            if self.workspace.namespace not in (output := await read_id(server)):
                advice = f"See `kubewright ssh {server.node} -- journalctl -u containerd`."
                message = f"{server.node}: unexpected output {output[:100]!r}"
                raise CheckFailedError(Component.CONTAINER_RUNTIME, message, advice)

        failures = {}

        async def record_failure(server: Server) -> None:
            try:
                await wait_until(
                    lambda: read_and_compare(server),
                    timeout_seconds=self.workspace.timeouts.convergence,
                    is_transient=lambda error: isinstance(error, CheckFailedError),
                )
            except CheckFailedError as error:
                failures[server] = error

        await asyncio.gather(*map(record_failure, self.servers))
        return {server: failures[server] for server in self.servers if server in failures}

    async def run_command(self, server: Server, *command: str) -> str:
        """Return the stdout and stderr of `command` in the pod of `server`."""
        parameters = {"container": "verify", "stdout": 1, "stderr": 1, "command": command}
        path = f"{self.workspace.path}/pods/{server.pod}/exec?{urlencode(parameters, doseq=True)}"
        messages = await self._call_kubelet(
            server, lambda: self.workspace.client.read_websocket(path, _EXEC_PROTOCOLS)
        )

        def read_streams(*streams: bytes) -> str:
            content = b"".join(message[1:] for message in messages if message[:1] in streams)
            return content.decode(errors="replace")

        status = json.loads(read_streams(_STATUS) or "{}")
        if status.get("status") != "Success":
            reason = status.get("message", "the stream ended with no exit status")
            raise self._create_kubelet_error(server, reason)
        return read_streams(_STDOUT, _STDERR)

    async def _call_kubelet[T](self, server: Server, send: Callable[[], Awaitable[T]]) -> T:
        try:
            async with self._semaphore:
                return await asyncio.wait_for(send(), _KUBELET_TIMEOUT_SECONDS)
        except TimeoutError as error:
            reason = f"no response within {_KUBELET_TIMEOUT_SECONDS} s"
            raise self._create_kubelet_error(server, reason) from error
        except OperationError as error:
            # During an outage of the API this raises, so that the kubelet is not reported.
            await self.workspace.client.request("GET", "/version")
            reason = str(error.body.get("message") if isinstance(error, ApiError) else error)
            raise self._create_kubelet_error(server, reason) from error

    def _create_kubelet_error(self, server: Server, reason: str) -> CheckFailedError:
        if "x509:" in reason or "tls: internal error" in reason:
            component = Component.CSR_APPROVER
            advice = "The kubelet has no valid serving certificate. See `kubectl get csr`."
        elif "admission webhook" in reason or "ValidatingAdmissionPolicy" in reason:
            component, advice = Component.ADMISSION, "Exempt the namespace from that policy."
        elif self.workspace.profile.is_hosted:
            component = Component.KONNECTIVITY
            advice = "Read the logs of the Konnectivity agents in kube-system, and of their server."
        else:
            component = Component.KUBELET
            advice = "Check that the control plane nodes can reach the node's TCP port 10250."
        return CheckFailedError(component, f"{server.node}: {reason}", advice)


def format_node_count(servers: Sequence[Server]) -> str:
    return format_count(len({server.node for server in servers}), "node")
