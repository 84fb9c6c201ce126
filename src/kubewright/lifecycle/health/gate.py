"""How `pulumi up` and a refresh act on conditions."""

from collections.abc import Awaitable, Callable, Sequence

from kubewright.core.errors import OperationError
from kubewright.core.logger import ResourceLogger
from kubewright.core.retry import wait_until
from kubewright.lifecycle.health.conditions import Condition, format_conditions


async def require_healthy(
    evaluate_health: Callable[[], Awaitable[Sequence[Condition]]],
    timeout_seconds: float,
    logger: ResourceLogger,
) -> None:
    """Wait until `evaluate_health` returns only warnings, and log them."""
    conditions: Sequence[Condition] = ()

    async def get_blocker() -> str | None:
        nonlocal conditions
        conditions = await evaluate_health()
        blocker = next((condition for condition in conditions if not condition.is_warning), None)
        if blocker:
            logger.progress(f"waiting: {blocker.type} {blocker.subject}")
        return blocker.summary if blocker else None

    if await wait_until(get_blocker, timeout_seconds=timeout_seconds):
        raise OperationError(f"The cluster is not healthy:\n{format_conditions(conditions)}")
    if conditions:
        logger.warn(format_conditions(conditions))


def report_refresh(conditions: Sequence[Condition], logger: ResourceLogger) -> str:
    """Log every condition as a warning. Returns the reason for an update, if one would help."""
    if conditions:
        logger.warn(format_conditions(conditions))
    reasons = [
        f"{condition.type} {condition.subject}"
        for condition in conditions
        if condition.needs_update
    ]
    overflow = f" and {len(reasons) - 5} more" if len(reasons) > 5 else ""
    return f"Repair {', '.join(reasons[:5])}{overflow}." if reasons else ""
