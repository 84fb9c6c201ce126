"""Replaces the placeholders in a chart's values or a manifest with Pulumi secrets."""

from typing import Any

from pulumi import Output

from kubewright.components.credentials import Credentials
from kubewright.config.custom_addons import PLACEHOLDER, find_placeholders


def substitute_secrets(value: Any, credentials: Credentials) -> Any:
    """Only the strings with a placeholder become secrets, so that a diff shows the others.

    `value` is already parsed, so no character of a secret is read as YAML.
    """
    if isinstance(value, list):
        return [substitute_secrets(item, credentials) for item in value]
    if isinstance(value, dict):
        mapping = {key: substitute_secrets(item, credentials) for key, item in value.items()}
        # In any mapping of this kind, the Kubernetes plugin keeps only `data` and `stringData`
        # secret (annotateSecrets in its provider.go).
        is_secret = value.get("kind") == "Secret" and find_placeholders(value)
        return Output.secret(mapping) if is_secret else mapping
    if not isinstance(value, str) or not PLACEHOLDER.search(value):
        return value
    parts = PLACEHOLDER.split(value)  # text and secret names alternate
    return Output.concat(
        *(
            credentials.require_named_secret(part) if index % 2 else part
            for index, part in enumerate(parts)
        )
    )
