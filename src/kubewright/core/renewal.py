"""When certificates and tokens are renewed."""

from datetime import UTC, datetime, timedelta

DEFAULT_LIFETIME = timedelta(days=365)


def is_renewal_due(expires: str, lifetime: timedelta = DEFAULT_LIFETIME) -> bool:
    """Whether less than a quarter of `lifetime` remains before the ISO 8601 time `expires`."""
    return datetime.fromisoformat(expires) - datetime.now(UTC) < lifetime / 4
