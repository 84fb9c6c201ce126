"""The `ResourceLogger` of operations that run outside the Pulumi engine."""

import sys

from kubewright.core.redaction import redact_secrets


class TerminalLogger:
    def progress(self, message: str) -> None:
        print(redact_secrets(message), file=sys.stderr)

    info = warn = progress
