"""Waits for the rolling update of a DaemonSet in kube-system."""

from kubewright.core.retry import wait_until
from kubewright.lifecycle.api import ApiClient

_DAEMON_SETS_PATH = "/apis/apps/v1/namespaces/kube-system/daemonsets"
_STALL_TIMEOUT_SECONDS = 120


async def _count_outdated_pods(client: ApiClient, name: str) -> int:
    daemon_set = await client.get(f"{_DAEMON_SETS_PATH}/{name}")
    if daemon_set is None:
        return 0
    status = daemon_set["status"]
    desired_count: int = status["desiredNumberScheduled"]
    if status.get("observedGeneration", 0) < daemon_set["metadata"]["generation"]:
        return desired_count + 1  # `status` describes the previous template
    return desired_count - int(status.get("updatedNumberScheduled", 0))


async def wait_for_rollout(client: ApiClient, name: str) -> None:
    """Wait until every pod has the current template, for as long as the rollout makes progress.

    The old pods stay Ready until a restarted controller manager has its lease, so their readiness
    proves nothing. A stall is only a warning, because any dead autoscaled node causes one.
    """

    async def wait_for_progress(previous_count: int) -> int:
        client.logger.progress(f"waiting for the rollout of {name}")
        return await wait_until(
            lambda: _count_outdated_pods(client, name),
            timeout_seconds=_STALL_TIMEOUT_SECONDS,
            is_done=lambda count: count < previous_count,
        )

    outdated_count = await _count_outdated_pods(client, name)
    while outdated_count > 0:
        previous_count, outdated_count = outdated_count, await wait_for_progress(outdated_count)
        if outdated_count >= previous_count:
            client.logger.warn(
                f"The rollout of {name} made no progress for {_STALL_TIMEOUT_SECONDS} s."
                f" See `kubectl get pods -n kube-system -l k8s-app={name} -o wide`."
            )
            return
