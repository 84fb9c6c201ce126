"""Validation of `kubernetes.apiServerFiles`."""

from collections.abc import Iterator
from typing import Any

lazy import yaml

from kubewright.config import versions
from kubewright.config.kubernetes import Kubernetes
from kubewright.config.model import FieldError
from kubewright.config.spelling import suggest_spelling

# The flags whose value is the path of a file that Kubewright does not manage.
FILE_FLAGS = (
    "audit-webhook-config-file",
    "authentication-config",
    "authentication-token-webhook-config-file",
    "authorization-policy-file",
    "authorization-webhook-config-file",
    "service-account-key-file",
    "tracing-config-file",
)
# Probes and load balancers request these without credentials.
_ANONYMOUS_PATHS = ("/livez", "/readyz")


def validate_api_server_files(kubernetes: Kubernetes) -> Iterator[FieldError]:
    for name, file in kubernetes.api_server_files.items():
        path = f"kubernetes.apiServerFiles.{name}"
        if name not in FILE_FLAGS:
            spelling = suggest_spelling(name, FILE_FLAGS, cutoff=0.85)
            fix = f"write {spelling}" if spelling else f"use one of {', '.join(FILE_FLAGS)}"
            yield FieldError(path, "is not a flag that takes a file of yours", fix)
        elif bool(file.content) == bool(file.content_secret):
            yield FieldError(path, "requires exactly one of content and contentSecret", "set one")
        elif name in kubernetes.api_server_args:
            yield FieldError(path, "is also set in kubernetes.apiServerArgs", "keep one")
        elif name.startswith("audit-") and not kubernetes.audit.enabled:
            yield FieldError(
                path, "has no effect without an audit policy", "set kubernetes.audit.enabled: true"
            )
        elif name == "authentication-config" and (
            problem := _find_authentication_problem(kubernetes, file.content)
        ):
            yield FieldError(path, *problem)


def _find_authentication_problem(
    kubernetes: Kubernetes, content: str | None
) -> tuple[str, str] | None:
    """The violated rule and its fix."""
    if kubernetes.oidc:
        return (
            "is mutually exclusive with kubernetes.oidc",
            "list that issuer under `jwt` in the file, and remove kubernetes.oidc",
        )
    if not content:  # it is in a secret
        return None
    try:
        document = yaml.safe_load(content)
    except yaml.YAMLError, RecursionError, ValueError:
        return "is not one valid YAML document", "correct its syntax"
    if not isinstance(document, dict) or document.get("kind") != "AuthenticationConfiguration":
        return "is not an AuthenticationConfiguration", "add `kind: AuthenticationConfiguration`"
    is_v1 = document.get("apiVersion") == "apiserver.config.k8s.io/v1"
    if is_v1 and versions.get_minor_version(kubernetes.version) < 34:
        return "apiserver.config.k8s.io/v1 requires Kubernetes 1.34", "use v1beta1"
    if not _allows_anonymous_probes(document.get("anonymous")):
        return (
            f"`anonymous` must allow {' and '.join(_ANONYMOUS_PATHS)}, which health checks request",
            "set `enabled: true`, and list both paths under `conditions`",
        )
    return None


def _allows_anonymous_probes(anonymous: Any) -> bool:
    match anonymous:
        case None:
            return True
        case {"enabled": True, "conditions": [_, *_] as conditions}:
            return all({"path": path} in conditions for path in _ANONYMOUS_PATHS)
        case {"enabled": True}:
            return True
    return False
