"""The check of a LoadBalancer Service, which is requested from this host."""

import asyncio
from collections.abc import Sequence
from ipaddress import ip_address

import aiohttp

from kubewright.core.retry import wait_until
from kubewright.kubeadm.settings import Endpoint
from kubewright.lifecycle.api import KubernetesObject
from kubewright.lifecycle.verification.report import (
    CheckFailedError,
    CheckSkippedError,
    Component,
    format_items,
)
from kubewright.lifecycle.verification.workspace import Workspace

_NAME = "load-balancer"
# The PROXY protocol may be the cluster's default, and BusyBox's httpd does not support it.
_ANNOTATIONS = {"load-balancer.hetzner.cloud/uses-proxyprotocol": "false"}


def _is_private_address(host: str) -> bool:
    try:
        return not ip_address(host).is_global
    except ValueError:
        return False


async def _fetch_id(host: str) -> str | Exception:
    """A request from a pod would prove nothing: kube-proxy routes it past the load balancer."""
    url = f"http://{Endpoint(host=host, port=80).host_port}/id"
    try:
        async with aiohttp.request(
            "GET", url, timeout=aiohttp.ClientTimeout(total=5), allow_redirects=False
        ) as response:
            return (await response.text(errors="replace")).strip()
    except (aiohttp.ClientError, OSError) as error:
        return error


async def check_load_balancer(workspace: Workspace, all_nodes: Sequence[KubernetesObject]) -> str:
    if not any(node["spec"].get("providerID") for node in all_nodes):
        raise CheckSkippedError("no cloud controller manager: no node has a provider ID")
    await workspace.create(workspace.build_service(_NAME, "LoadBalancer", annotations=_ANNOTATIONS))

    async def fetch_from_each_address() -> dict[str, str | Exception]:
        service = await workspace.client.request("GET", f"{workspace.path}/services/{_NAME}")
        ingress = service["status"]["loadBalancer"].get("ingress", [])
        hosts = [entry.get("ip") or entry["hostname"] for entry in ingress]
        # A private address may be another host's on this network, so public ones take precedence.
        hosts = [host for host in hosts if not _is_private_address(host)] or hosts
        return dict(zip(hosts, await asyncio.gather(*map(_fetch_id, hosts)), strict=True))

    timeout_seconds = workspace.timeouts.load_balancer
    responses = await wait_until(
        fetch_from_each_address,
        timeout_seconds=timeout_seconds,
        is_done=lambda responses: workspace.namespace in responses.values(),
    )
    for host, response in responses.items():
        if response == workspace.namespace:
            return f"{host} answered"
    warning = (await workspace.get_last_warning(_NAME)).get("message")
    if not responses:
        raise CheckFailedError(
            Component.CLOUD_CONTROLLER_MANAGER,
            f"the Service has no address after {timeout_seconds:g} s: {warning or 'no event'}",
            "Read the cloud controller manager's log. If its load balancers are disabled, pass"
            " --skip load-balancer.",
        )
    if not warning and all(
        _is_private_address(host) and isinstance(response, TimeoutError)
        for host, response in responses.items()
    ):
        raise CheckSkippedError(
            f"the private address {', '.join(responses)} is unreachable from this host"
        )
    details = [f"{host}: {repr(response)[:150]}" for host, response in responses.items()]
    raise CheckFailedError(
        Component.CLOUD_CONTROLLER_MANAGER,
        f"the load balancer did not reach the pods within {timeout_seconds:g} s:"
        f" {format_items(filter(None, [warning, *details]))}",
        "Check its targets' health in the cloud, the firewall rules for NodePorts, and that this"
        " host can connect to its port 80.",
    )
