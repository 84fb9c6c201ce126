"""Waits for the controller manager and the scheduler after they were restarted."""

from kubewright.lifecycle.api import ApiClient
from kubewright.lifecycle.health import kubernetes
from kubewright.lifecycle.health.conditions import Condition
from kubewright.lifecycle.health.gate import require_healthy

_TIMEOUT_SECONDS = 180


async def wait_for_leader_elections(client: ApiClient) -> None:
    """Waits for a renewal: a Lease may name a process that no longer runs, and still be recent."""
    initial_heartbeats = await kubernetes.get_controller_heartbeats(client)

    async def evaluate_leases() -> list[Condition]:
        return [
            kubernetes.create_controller_condition(name, "it has no leader since its restart")
            for name, heartbeat in (await kubernetes.get_controller_heartbeats(client)).items()
            if heartbeat == initial_heartbeats[name]
        ]

    await require_healthy(evaluate_leases, _TIMEOUT_SECONDS, client.logger)
