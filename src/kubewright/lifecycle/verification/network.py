"""The checks of pod-to-pod traffic, the MTU, Services and DNS. Requests are sent from pods."""

import asyncio
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kubewright.core.manifests import KUBE_SYSTEM_NAMESPACE
from kubewright.core.retry import wait_until
from kubewright.kubeadm.settings import Endpoint
from kubewright.lifecycle.verification.report import (
    CheckFailedError,
    CheckSkippedError,
    Component,
    format_items,
)
from kubewright.lifecycle.verification.servers import (
    LARGE_FILE_LINE_COUNT,
    Server,
    ServerPods,
    format_node_count,
)
from kubewright.lifecycle.verification.workspace import SERVER_PORT

SERVICE_NAME = "server"
_MAX_PEER_COUNT = 9  # a full mesh up to 10 nodes, and linear growth above that
_KUBE_PROXY_PATH = f"/apis/apps/v1/namespaces/{KUBE_SYSTEM_NAMESPACE}/daemonsets/kube-proxy"
_DNS_SERVICE_PATH = f"/api/v1/namespaces/{KUBE_SYSTEM_NAMESPACE}/services/kube-dns"
# Runs the command $1 for all other arguments in parallel, and prints one line for each.
_PARALLEL_SCRIPT = """\
command=$1; shift
for target; do
  echo "$target $(sh -c "$command" sh $target 2>&1 | tr '\\t\\n' '  ')" &
done
wait
"""
# -T limits the time without progress, so a slow link is not mistaken for a black hole.
_FETCH_ID = 'wget -q -Y off -T 5 -O- "http://$1/id"'
_HASH_LARGE_FILE = 'wget -q -Y off -T 5 -O- "http://$1/large" | sha256sum'


@dataclass(frozen=True)
class _Request:
    client: Server
    target: str
    target_name: str

    def __str__(self) -> str:
        return f"{self.client.node} to {self.target_name}"


def _format_failures(failures: Mapping[_Request, str]) -> str:
    return format_items(f"{request}: {output}" for request, output in failures.items())


def _get_host_port(address: str, port: int) -> str:
    return Endpoint(host=address, port=port).host_port


class NetworkChecks:
    def __init__(self, pods: ServerPods) -> None:
        self._pods, self._workspace, self._client = pods, pods.workspace, pods.workspace.client
        self._service_address = ""

    async def _send_requests(
        self, command: str, requests: Sequence[_Request]
    ) -> dict[_Request, str]:
        """Return the output of `command` for each of `requests`, with one exec per client."""

        async def run_in_pod(client: Server) -> dict[str, str]:
            targets = [request.target for request in requests if request.client == client]
            output = await self._pods.run_command(
                client, "sh", "-c", _PARALLEL_SCRIPT, "sh", command, *targets
            )
            rows = filter(None, map(str.split, output.splitlines()))
            return {target: " ".join(words) for target, *words in rows}

        clients = list(dict.fromkeys(request.client for request in requests))
        outputs = dict(zip(clients, await asyncio.gather(*map(run_in_pod, clients)), strict=True))
        return {item: outputs[item.client].get(item.target) or "no output" for item in requests}

    async def _find_failures(
        self, command: str, requests: Sequence[_Request], is_expected: Callable[[str], bool]
    ) -> dict[_Request, str]:
        """Return the last output of each request that never succeeded before the timeout."""
        failures = dict.fromkeys(requests, "")

        async def retry_failures() -> dict[_Request, str]:
            nonlocal failures
            outputs = await self._send_requests(command, list(failures))
            failures = {item: output for item, output in outputs.items() if not is_expected(output)}
            return failures

        timeout_seconds = self._workspace.timeouts.convergence
        return await wait_until(retry_failures, timeout_seconds=timeout_seconds, interval=1)

    def _build_peer_requests(self) -> list[_Request]:
        servers, requests = self._pods.servers, []
        for client in self._pods.clients:
            index = servers.index(client)
            requests += [
                _Request(client, _get_host_port(peer.address, SERVER_PORT), peer.node)
                for peer in [*servers[index + 1 :], *servers[:index]][:_MAX_PEER_COUNT]
            ]
        return requests

    def _is_id(self, output: str) -> bool:
        return output == self._workspace.namespace

    async def check_pod_network(self) -> str:
        if not (requests := self._build_peer_requests()):
            raise CheckSkippedError("requires two running pods")
        if failures := await self._find_failures(_FETCH_ID, requests, self._is_id):
            raise CheckFailedError(
                Component.CNI_PLUGIN,
                f"{len(failures)} of {len(requests)} requests failed: {_format_failures(failures)}",
                "Read the CNI plugin's logs on these nodes. Check that firewalls, routes and"
                " cluster-wide network policies allow pod traffic between them.",
            )
        return f"{len(requests)} requests between pods on {format_node_count(self._pods.servers)}"

    async def check_mtu(self) -> str:
        if len({server.node for server in self._pods.servers}) < 2:
            raise CheckSkippedError("requires pods on two nodes")
        content = "".join(f"{line}\n" for line in range(1, LARGE_FILE_LINE_COUNT + 1)).encode()
        expected_output = f"{hashlib.sha256(content).hexdigest()} -"
        requests, size = self._build_peer_requests(), f"{len(content) / 1e6:.0f} MB"
        failures = await self._find_failures(_HASH_LARGE_FILE, requests, expected_output.__eq__)
        if not failures:
            return f"{len(requests)} transfers of {size} between nodes"
        summary = f"{len(failures)} of {len(requests)} transfers of {size}"
        # A black hole stalls a download after its response headers, which fit in a small packet.
        if stalled := [item for item, output in failures.items() if "timed out" in output]:
            mtu = await self._pods.run_command(stalled[0].client, "cat", "/sys/class/net/eth0/mtu")
            raise CheckFailedError(
                Component.MTU,
                f"small requests succeed, but {summary} stalled: {format_items(map(str, stalled))}",
                f"The network drops large packets. The pods' MTU is {mtu.strip()}: with the CNI"
                " plugin's encapsulation, it must fit the MTU of the path between these nodes.",
            )
        raise CheckFailedError(
            Component.CNI_PLUGIN,
            f"{summary} were truncated or corrupted: {_format_failures(failures)}",
            "Read the CNI plugin's logs on these nodes, and check their checksum offloading.",
        )

    async def create_service(self) -> None:
        """Called before the pods start, so that CoreDNS never caches a negative answer."""
        service = self._workspace.build_service(SERVICE_NAME, "ClusterIP")
        self._service_address = (await self._workspace.create(service))["spec"]["clusterIP"]

    async def _list_ready_endpoints(self, namespace: str, service: str) -> list[str]:
        slices = await self._client.list_items(
            f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
            f"?labelSelector=kubernetes.io/service-name%3D{service}"
        )
        return [
            endpoint["addresses"][0]
            for item in slices
            for endpoint in item.get("endpoints") or ()
            if endpoint["conditions"].get("ready", True)
        ]

    async def _create_proxy_error(self, message: str) -> CheckFailedError:
        if await self._client.get(_KUBE_PROXY_PATH):
            advice = "Read the log of kube-proxy on these nodes."
            return CheckFailedError(Component.KUBE_PROXY, message, advice)
        advice = "The cluster has no kube-proxy, so the CNI plugin must implement Services."
        return CheckFailedError(Component.CNI_PLUGIN, message, advice)

    async def check_service(self) -> str:
        target = _get_host_port(self._service_address, 80)
        requests = [_Request(client, target, target) for client in self._pods.clients]
        if not (failures := await self._find_failures(_FETCH_ID, requests, self._is_id)):
            return f"a ClusterIP answered on {format_node_count(self._pods.clients)}"
        if not await self._list_ready_endpoints(self._workspace.namespace, SERVICE_NAME):
            raise CheckFailedError(
                Component.CONTROLLER_MANAGER,
                "the Service has ready pods, but no EndpointSlice lists them",
                "Run `kubewright status`.",
            )
        raise await self._create_proxy_error(
            f"pods answer directly, but not through a ClusterIP: {_format_failures(failures)}"
        )

    async def _read_resolver(self, client: Server) -> tuple[str, str]:
        """The name server of `client`, and the Service's name in the kubelet's cluster domain."""
        text = await self._pods.run_command(client, "cat", "/etc/resolv.conf")
        name_server = re.search(r"(?m)^nameserver\s+(\S+)", text)
        domain = re.search(rf"(?m)^search\s+({self._workspace.namespace}\.svc\.[-.\w]+)", text)
        if not (name_server and domain):
            raise CheckFailedError(
                Component.KUBELET,
                f"a pod's resolv.conf on {client.node} has no cluster DNS: {text!r}",
                "Check clusterDNS and clusterDomain in that node's kubelet configuration.",
            )
        return name_server[1], f"{SERVICE_NAME}.{domain[1]}"

    def _has_service_address(self, output: str) -> bool:
        return self._service_address in output.partition("Name:")[2].split()

    async def check_dns(self) -> str:
        clients = self._pods.clients
        resolvers = await asyncio.gather(*map(self._read_resolver, clients))
        if len(set(resolvers)) > 1:
            examples = {item: client.node for client, item in zip(clients, resolvers, strict=True)}
            raise CheckFailedError(
                Component.KUBELET,
                "nodes have different DNS settings: "
                + format_items(f"{node}: {' for '.join(item)}" for item, node in examples.items()),
                "Check clusterDNS and clusterDomain in these nodes' kubelet configuration.",
            )
        name_server, name = resolvers[0]
        command = f'nslookup -type=a {name} "$1"'
        requests = [_Request(client, name_server, name_server) for client in clients]
        failures, replica_error = await asyncio.gather(
            self._find_failures(command, requests, self._has_service_address),
            self._query_dns_replicas(command, name),
        )
        if replica_error:
            raise replica_error
        if failures:
            message = f"{name} does not resolve: {_format_failures(failures)}"
            raise await self._diagnose_dns_service(name_server, message)
        return f"{name} resolved on {format_node_count(clients)}"

    async def _list_dns_replicas(self) -> list[str]:
        return sorted(await self._list_ready_endpoints(KUBE_SYSTEM_NAMESPACE, "kube-dns"))

    async def _query_dns_replicas(self, command: str, name: str) -> CheckFailedError | None:
        """Query each CoreDNS pod directly. Through the Service, a retry would hide a broken one."""
        replicas = (await self._list_dns_replicas())[:_MAX_PEER_COUNT]
        requests = [_Request(client, ip, ip) for client in self._pods.clients for ip in replicas]
        all_failures = await self._find_failures(command, requests, self._has_service_address)
        remaining_replicas = await self._list_dns_replicas()  # a rollout may have removed some
        failures = {
            key: out for key, out in all_failures.items() if key.target in remaining_replicas
        }
        answering_replicas = {request.target for request in requests if request not in failures}
        if failed_count := len(set(replicas) - answering_replicas):
            return CheckFailedError(
                Component.COREDNS,
                f"{failed_count} of {len(replicas)} CoreDNS pods do not resolve {name}:"
                f" {_format_failures(failures)}",
                "Read CoreDNS's log, and check that its Corefile serves the cluster domain.",
            )
        if failures:
            return CheckFailedError(
                Component.CNI_PLUGIN,
                f"CoreDNS answers only some nodes: {_format_failures(failures)}",
                "Check that firewalls and network policies allow UDP between pods.",
            )
        return None

    async def _diagnose_dns_service(self, name_server: str, message: str) -> CheckFailedError:
        if not await self._list_dns_replicas():
            return CheckFailedError(
                Component.COREDNS,
                f"no CoreDNS pod is ready, so {message}",
                "See `kubectl -n kube-system describe deployment coredns`.",
            )
        service = await self._client.get(_DNS_SERVICE_PATH)
        if service and service["spec"]["clusterIP"] != name_server:
            return CheckFailedError(
                Component.KUBELET,
                f"CoreDNS answers at {service['spec']['clusterIP']}, but {message}",
                "Check the kubelets' clusterDNS, and any node-local DNS cache at that address.",
            )
        return await self._create_proxy_error(f"CoreDNS's pods answer directly, but {message}")
