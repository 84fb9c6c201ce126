"""The errors of operations on machines, clouds and clusters."""

from kubewright.config.errors import KubewrightError


class OperationError(KubewrightError):
    """An expected failure. Its message is shown without a traceback, and gives the fix."""


class ClusterLockedError(OperationError):
    """Another operation is changing the cluster. The message names it."""
