"""Deletes the load balancers that the cloud controller manager created for Services."""

import asyncio
import contextlib
from collections.abc import Iterator

from stackit.loadbalancer.api.default_api import DefaultApi
from stackit.loadbalancer.exceptions import ApiException, NotFoundException
from stackit.loadbalancer.models.load_balancer import LoadBalancer

from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.core.retry import wait_until
from kubewright.provider.clouds.stackit.inputs import CLUSTER_LABEL, NetworkScopedInputs
from kubewright.provider.clouds.stackit.session import REQUEST_TIMEOUT_SECONDS, open_session

DELETION_TIMEOUT_SECONDS = 900
POLL_INTERVAL_SECONDS = 5


class _LoadBalancerClient:
    """A blocking client for the load balancers in one cluster's network."""

    def __init__(self, api: DefaultApi, inputs: NetworkScopedInputs) -> None:
        self._api, self._inputs = api, inputs
        self._scope = inputs.project_id, inputs.region

    def _iter_load_balancers(self) -> Iterator[LoadBalancer]:
        page_id = None
        while True:
            page = self._api.list_load_balancers(
                *self._scope, page_id=page_id, _request_timeout=REQUEST_TIMEOUT_SECONDS
            )
            yield from page.load_balancers or ()
            if not (page_id := page.next_page_id):
                return

    def list_names(self) -> tuple[list[str], list[str]]:
        """Return the names that have the cluster's label, and the other names in the network."""
        owned, unmanaged = list[str](), list[str]()
        for load_balancer in self._iter_load_balancers():
            network_ids = [str(network.network_id) for network in load_balancer.networks or ()]
            if self._inputs.network_id in network_ids:
                is_owned = (load_balancer.labels or {}).get(CLUSTER_LABEL) == self._inputs.uid
                (owned if is_owned else unmanaged).append(str(load_balancer.name))
        return owned, unmanaged

    def delete_load_balancers(self, names: list[str]) -> None:
        for name in names:
            with contextlib.suppress(NotFoundException):
                self._api.delete_load_balancer(
                    *self._scope, name, _request_timeout=REQUEST_TIMEOUT_SECONDS
                )

    def delete_credentials(self, names: list[str]) -> None:
        """The cloud controller manager stores metrics credentials by load balancer name."""
        response = self._api.list_credentials(
            *self._scope, _request_timeout=REQUEST_TIMEOUT_SECONDS
        )
        for credentials in response.credentials or ():
            if credentials.display_name in names and credentials.credentials_ref:
                self._api.delete_credentials(
                    *self._scope,
                    credentials.credentials_ref,
                    _request_timeout=REQUEST_TIMEOUT_SECONDS,
                )


@contextlib.contextmanager
def _open_client(inputs: NetworkScopedInputs) -> Iterator[_LoadBalancerClient]:
    with open_session(
        inputs.access.key, inputs.access.load_balancer_url, ApiException
    ) as configuration:
        yield _LoadBalancerClient(DefaultApi(configuration), inputs)


def check_access(inputs: NetworkScopedInputs) -> None:
    """Fail before any server is created, not at destroy, if the key cannot list load balancers."""
    with _open_client(inputs) as client:
        client.list_names()


async def delete_orphaned_load_balancers(
    inputs: NetworkScopedInputs, logger: ResourceLogger
) -> None:
    with contextlib.ExitStack() as stack:
        client = await asyncio.to_thread(lambda: stack.enter_context(_open_client(inputs)))
        owned, unmanaged = await asyncio.to_thread(client.list_names)
        if unmanaged:
            logger.warn(
                f"The load balancers {', '.join(unmanaged)} do not belong to this cluster, and are"
                " kept. The network cannot be deleted while they use it."
            )
        if not owned:
            return
        await asyncio.to_thread(client.delete_load_balancers, owned)

        async def list_remaining() -> list[str]:
            names, _ = await asyncio.to_thread(client.list_names)
            if names:
                logger.progress(f"waiting for the deletion of {', '.join(names)}")
            return names

        if remaining := await wait_until(
            list_remaining, timeout_seconds=DELETION_TIMEOUT_SECONDS, interval=POLL_INTERVAL_SECONDS
        ):
            raise OperationError(
                f"STACKIT is still deleting the load balancers {', '.join(remaining)} after"
                f" {DELETION_TIMEOUT_SECONDS} s. Fix: run `pulumi destroy` again."
            )
        await asyncio.to_thread(client.delete_credentials, owned)
        logger.info(f"Deleted the load balancers {', '.join(owned)}.")
