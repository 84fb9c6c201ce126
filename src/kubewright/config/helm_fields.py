"""The field types that all Helm releases share."""

from typing import Annotated, Any

from pydantic import AfterValidator

from kubewright.config.scalars import String, create_field_error, create_pattern_validator


def _validate_helm_values(value: Any) -> Any:
    """Pulumi drops null values before they reach Helm, and cannot serialize dates."""
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _validate_helm_values(item)
    elif not isinstance(value, str | int | float):
        raise create_field_error(
            "may contain only strings, numbers, booleans, lists and mappings",
            'write "", [] or false for an empty value, and put dates in quotes',
        )
    return value


Repository = Annotated[
    String,
    create_pattern_validator(
        r"(https?|oci)://[-\w.:\[\]]+(/[-\w./~%+]*)?",
        "must be an http, https or oci URL with no credentials or query",
        "write it like https://charts.example.com or oci://registry.example.com/charts",
    ),
]
ChartVersion = Annotated[
    String,
    create_pattern_validator(
        r"v?\d+\.\d+\.\d+([-+][-\w.+]+)?", "must be an exact version", "write it like 1.2.3"
    ),
]
HelmValues = Annotated[dict[str, Any], AfterValidator(_validate_helm_values)]
