"""Free-form JSON values in the config."""

from typing import Any


def restore_integers(value: Any) -> Any:
    """gRPC sends every number as a float, and Go rejects `60.0` for an integer field."""
    if isinstance(value, dict):
        return {key: restore_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [restore_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
