"""The exceptions that are reported to users."""

from collections.abc import Iterable

from kubewright.config.model import FieldError

CLUSTER_KEY = "kubewright:cluster"

KeyPath = tuple[str | int, ...]


def format_key_path(path: KeyPath) -> str:
    """Formats `path` like `pools.web.taints[0]`. Unprintable characters are escaped."""
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return escaped.removeprefix(".") or CLUSTER_KEY


class KubewrightError(Exception):
    """An error whose message states the problem and the fix, and contains no secret."""


class ConfigError(KubewrightError):
    """All validation errors of a config. The message has one line for each."""

    def __init__(self, faults: Iterable[FieldError]) -> None:
        self.faults = tuple(dict.fromkeys(faults))
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))
