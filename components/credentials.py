"""Credentials, which are never part of the cluster's config."""

import os
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import pulumi
from pulumi import Input, Output
from pulumi.output import UNKNOWN
from pulumi.runtime.config import is_config_secret

from kubewright.config import secrets
from kubewright.config.errors import ConfigError
from kubewright.config.model import Model

# Set during an offline plan, where a required credential that is missing becomes an unknown value.
ALLOW_MISSING = ContextVar("allow_missing_credentials", default=False)


class Credentials:
    """Looks up a secret by its Pulumi config key, such as `hcloud:token`.

    Order of precedence: values passed to `Cluster`, the stack's config, the environment.
    """

    def __init__(self, explicit_secrets: Mapping[str, Input[str]] | None = None) -> None:
        self._explicit_secrets = {} if explicit_secrets is None else explicit_secrets

    def get(self, key: str, *variable_names: str) -> Output[str] | None:
        if key in self._explicit_secrets:
            return Output.secret(self._explicit_secrets[key])
        namespace, _, name = key.partition(":")
        if (configured := pulumi.Config(namespace).get_secret(name)) is not None:
            return configured
        value = next(filter(None, map(os.environ.get, variable_names)), None)
        return None if value is None else Output.secret(value)

    def require(self, key: str, *variable_names: str) -> Output[str]:
        if (value := self.get(key, *variable_names)) is None:
            if ALLOW_MISSING.get():
                unknown: Output[Any] = Output.from_input(UNKNOWN)
                return Output.secret(unknown)
            alternative = f", or set {variable_names[0]}" if variable_names else ""
            raise pulumi.RunError(
                f"{key}: this secret is required. Fix: run `pulumi config set --secret {key}`"
                f"{alternative}."
            )
        return value

    def require_named_secret(self, name: str) -> Output[str]:
        """The value of the secret that a `SecretName` field names."""
        return self.require(secrets.get_secret_key(name))

    def validate_named_secrets(self, config: Model) -> None:
        """Raise one error for all secrets that `config` names and that are unset or unencrypted."""
        errors = []
        for key, path in secrets.find_secret_keys(config).items():
            if key in self._explicit_secrets:
                continue
            if pulumi.runtime.get_config(key) is None:
                if not ALLOW_MISSING.get():
                    errors.append(secrets.build_missing_secret_error(key, path))
            elif not is_config_secret(key):
                errors.append(secrets.build_unencrypted_secret_error(key, path))
        if errors:
            raise pulumi.RunError(str(ConfigError(errors)))
