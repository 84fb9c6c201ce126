"""Sends a resource's messages to the engine, with its secrets redacted."""

from collections.abc import Iterable
from typing import Any

from pulumi.runtime.proto import engine_pb2

from kubewright.core.redaction import redact_secrets


class EngineLogger:
    def __init__(self, engine: Any, urn: str, secrets: Iterable[str]) -> None:
        self._engine, self._urn = engine, urn
        self._secrets = list(secrets)
        self._last_progress = ""

    def redact(self, text: str) -> str:
        return redact_secrets(text, self._secrets)

    def progress(self, message: str) -> None:
        """A log that is not a terminal keeps every line, so a repeated message is dropped."""
        if message != self._last_progress:
            self._last_progress = message
            self._log(engine_pb2.INFO, message, ephemeral=True)

    def info(self, message: str) -> None:
        self._log(engine_pb2.INFO, message)

    def warn(self, message: str) -> None:
        self._log(engine_pb2.WARNING, message)

    def _log(self, severity: Any, message: str, ephemeral: bool = False) -> None:
        self._engine.Log(
            engine_pb2.LogRequest(
                severity=severity, message=self.redact(message), urn=self._urn, ephemeral=ephemeral
            )
        )
