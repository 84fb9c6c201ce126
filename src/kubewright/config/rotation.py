"""Counters that rotate credentials when they are incremented."""

from typing import Any

from pydantic import Field

from kubewright.config.model import Model
from kubewright.config.scalars import Integer


def _declare_counter(effect: str) -> Any:
    return Field(default=0, ge=0, description=f"Increment it to {effect}. It cannot be lowered.")


class Rotation(Model):
    admin_kubeconfig: Integer = _declare_counter(
        "issue a new kubeconfig and revoke all earlier ones"
    )
    ssh_key: Integer = _declare_counter(
        "replace the SSH key and the host keys of the machines that Kubewright created"
    )
    encryption_key: Integer = _declare_counter(
        "encrypt every Secret with a new key, which restarts the API servers"
    )
    service_account_key: Integer = _declare_counter(
        "revoke all service account tokens, which restarts the API servers and every pod"
    )
    certificate_authority: Integer = _declare_counter(
        "replace the CAs and revoke all certificates and join tokens, which restarts the control"
        " plane and every pod"
    )
