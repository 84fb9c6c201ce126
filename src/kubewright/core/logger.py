"""The interface through which an operation reports progress."""

from typing import Protocol


class ResourceLogger(Protocol):
    """One resource's row in Pulumi's display."""

    def progress(self, message: str) -> None:
        """Show `message` until the next call."""

    def info(self, message: str) -> None:
        """Show `message`, and keep it in the update's summary."""

    def warn(self, message: str) -> None: ...
