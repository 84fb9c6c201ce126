"""Support for declaring the resources of other plugins."""

from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

import pulumi


def _remove_none_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _remove_none_values(item) for key, item in value.items() if item is not None}
    return list(map(_remove_none_values, value)) if isinstance(value, list) else value


class TokenResource(pulumi.CustomResource):
    """The base of a typed class for a resource type whose SDK is missing or slow to import.

    `inputs` and `outputs` use the plugin's camelCase keys. None omits a key at any depth, where
    Pulumi would send a nested one as null.
    """

    def __init__(
        self,
        token: str,
        name: str,
        inputs: Mapping[str, Any],
        *,
        outputs: Iterable[str] = (),
        opts: pulumi.ResourceOptions,
    ) -> None:
        properties = {key: _remove_none_values(value) for key, value in inputs.items()}
        super().__init__(token, name, dict.fromkeys(outputs) | properties, opts)

    def _get_output(self, key: str) -> pulumi.Output[Any]:
        value: pulumi.Output[Any] = self.__dict__[key]
        return value


def require_distribution(distribution: str, extra: str) -> str:
    """Return the version of `distribution`, or fail the program naming the `extra` to install."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError as error:
        raise pulumi.RunError(
            f"{distribution} is not installed. Fix: reinstall Kubewright from the same source, with"
            f" the extra [{extra}]."
        ) from error
