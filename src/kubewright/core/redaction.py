"""Removes secrets from messages."""

import re
from collections.abc import Iterable

# Secrets that a step generates, which are therefore not among its inputs.
_SECRET_PATTERN = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|\Z)"
    r"|LS0tLS1CRUdJTi[A-Za-z0-9+/=]+"  # PEM in base64, as in a kubeconfig
    r"|\b[a-z0-9]{6}\.(?=[a-z]*\d)[a-z0-9]{16}\b",  # a bootstrap token
    re.DOTALL,
)


def redact_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Redacts each line of a secret by itself, because logs indent and truncate their text."""
    lines = {line.strip() for value in secrets for line in value.splitlines()}
    for secret in sorted((line for line in lines if len(line) > 5), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return _SECRET_PATTERN.sub("[secret]", text)
