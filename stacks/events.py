"""The events, changes and errors of the Automation API, with secrets redacted."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pulumi import automation

from kubewright.config.errors import KubewrightError
from kubewright.core.redaction import redact_secrets
from kubewright.provider.wire import parse_urn

EventKind = Literal["started", "finished", "progress", "warning", "error"]

_KIND_BY_SEVERITY: dict[str, EventKind] = {"warning": "warning", "error": "error"}
_READ_ONLY_OPERATIONS = ("same", "read", "refresh")


@dataclass(frozen=True)
class Event:
    stack: str
    kind: EventKind
    resource: str  # such as "WorkerPool prod-general", or empty
    message: str  # for a step that started or finished, its operation

    def __str__(self) -> str:
        description = (
            f"{self.message} {self.kind}" if self.kind in ("started", "finished") else self.message
        )
        return ": ".join(filter(None, (self.stack, self.resource, description)))


@dataclass(frozen=True, order=True)
class Change:
    operation: str  # Pulumi's: create, update, delete, replace and so on
    type: str
    name: str


class StackError(KubewrightError):
    """An operation failed. `failures` holds the error of each failed resource."""

    def __init__(
        self, stack: str, operation: str, reason: str, failures: Sequence[Event] = ()
    ) -> None:
        super().__init__(stack, operation, reason, failures)
        self.stack, self.operation, self.reason = stack, operation, reason
        self.failures = tuple(failures)

    def __str__(self) -> str:
        return f"{self.stack}: {self.operation} failed: {self.reason}"


class StackNotFoundError(StackError):
    """The backend has no such stack, or no cluster in it."""


class StackBusyError(StackError):
    """Another update holds the stack's lock."""


_ERROR_TYPES: dict[type[automation.CommandError], type[StackError]] = {
    automation.StackNotFoundError: StackNotFoundError,
    automation.ConcurrentUpdateError: StackBusyError,
}


class EventLogger:
    """The `ResourceLogger` that passes the messages of an operation to `on_event`."""

    def __init__(self, stack: str, secrets: Iterable[str], on_event: Callable[[Event], None]):
        self._stack, self._secrets, self._on_event = stack, list(secrets), on_event

    def progress(self, message: str) -> None:
        self._emit_event("progress", message)

    info = progress

    def warn(self, message: str) -> None:
        self._emit_event("warning", message)

    def _emit_event(self, kind: EventKind, message: str) -> None:
        self._on_event(Event(self._stack, kind, "", redact_secrets(message, self._secrets)))


class EngineEventListener:
    """Receives the engine events of one operation. It never forwards resource properties."""

    def __init__(
        self, stack: str, secrets: Iterable[str], on_event: Callable[[Event], None] | None
    ) -> None:
        self._stack, self._secrets, self._on_event = stack, list(secrets), on_event
        self._changes: set[Change] = set()
        self._failures: list[Event] = []

    @property
    def changes(self) -> list[Change]:
        return sorted(self._changes)

    def __call__(self, event: automation.EngineEvent) -> None:
        if (step := event.resource_pre_event or event.res_outputs_event) is not None:
            operation = automation.OpType(step.metadata.op).value
            token, name = parse_urn(step.metadata.urn)
            if operation not in _READ_ONLY_OPERATIONS and token != "pulumi:pulumi:Stack":
                self._changes.add(Change(operation, token, name))
                kind: EventKind = "started" if event.resource_pre_event else "finished"
                self._emit_event(kind, step.metadata.urn, operation)
        elif (diagnostic := event.diagnostic_event) and diagnostic.severity != "debug":
            self._emit_event(
                _KIND_BY_SEVERITY.get(diagnostic.severity, "progress"),
                diagnostic.urn,
                diagnostic.message,
            )

    def record_failures(self, event: automation.EngineEvent) -> None:
        if event.diagnostic_event and event.diagnostic_event.severity == "error":
            self(event)

    def _emit_event(self, kind: EventKind, urn: str | None, message: str) -> None:
        token, name = parse_urn(urn) if urn else ("", "")
        resource = "" if token in ("", "pulumi:pulumi:Stack") else f"{token.split(':')[-1]} {name}"
        event = Event(self._stack, kind, resource, redact_secrets(message, self._secrets).strip())
        if kind == "error":
            self._failures.append(event)
        if self._on_event and event.message:
            self._on_event(event)

    def build_error(self, operation: str, error: automation.CommandError) -> StackError:
        messages = [
            ": ".join(filter(None, (event.resource, event.message))) for event in self._failures
        ]
        reason = "\n".join(messages) or str(error).rpartition(" stderr: ")[2].strip()
        return _ERROR_TYPES.get(type(error), StackError)(
            self._stack, operation, redact_secrets(reason, self._secrets), self._failures
        )
