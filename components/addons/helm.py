"""Declares an upstream chart as a Helm release."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
lazy from pulumi_kubernetes.helm.v3 import Release, RepositoryOptsArgs

from kubewright.components import kubernetes
from kubewright.components.addons.destination import InstallContext
from kubewright.components.addons.placeholders import substitute_secrets
from kubewright.components.credentials import Credentials
from kubewright.config.addons import Addon
from kubewright.config.charts import Chart
from kubewright.config.custom_addons import CustomChart
from kubewright.core.manifests import KUBE_SYSTEM_NAMESPACE

_MAX_HISTORY = 5


def merge_values(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge as Helm does: mappings are merged recursively, and other values are replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        are_mappings = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge_values(merged[key], value) if are_mappings else value
    return merged


def declare_release(
    name: str,
    context: InstallContext,
    chart: Chart,
    settings: Addon,
    values: Mapping[str, Any],
    *,
    namespace: str = KUBE_SYSTEM_NAMESPACE,
    depends_on: Sequence[pulumi.Resource] = (),
) -> list[pulumi.Resource]:
    """Declare the release `<name>-<chart>`, unless `settings.enabled` is false.

    `values` may contain Outputs. Helm stores values in the cluster in plaintext, so put credentials
    in a `CredentialsSecret` and pass its resource in `depends_on`.
    """
    if not settings.enabled:
        return []
    kubernetes.require_sdk()
    location, repository_opts = _locate_chart(settings.repository or chart.repository, chart.name)
    release = Release(
        f"{name}-{chart.name}",
        name=chart.name,
        namespace=namespace,
        chart=location,
        repository_opts=repository_opts,
        version=settings.version or chart.version,
        values=merge_values(values, settings.values),
        skip_await=not context.wait,
        timeout=600,
        max_history=_MAX_HISTORY,
        opts=context.build_options(*depends_on),
    )
    return [release]


def declare_custom_release(
    name: str,
    release_name: str,
    settings: CustomChart,
    credentials: Credentials,
    opts: pulumi.ResourceOptions,
) -> pulumi.Resource:
    """Declare the release of an entry of `addons.charts`."""
    kubernetes.require_sdk()
    password_secret = settings.password_secret
    location, repository_opts = _locate_chart(
        settings.repository,
        settings.chart or release_name,
        settings.username,
        credentials.require_named_secret(password_secret) if password_secret else None,
    )
    secret_outputs = ["values"] if settings.secrets else None
    return Release(
        name,
        name=release_name,
        namespace=settings.namespace,
        create_namespace=True,
        chart=location,
        repository_opts=repository_opts,
        version=settings.version,
        values=substitute_secrets(settings.values, credentials),
        reset_values=True,  # otherwise Helm reuses the old values once `values` is empty
        skip_await=not settings.wait,
        timeout=settings.timeout_seconds,
        max_history=_MAX_HISTORY,
        opts=opts.merge(pulumi.ResourceOptions(additional_secret_outputs=secret_outputs)),
    )


def _locate_chart(
    repository: str,
    chart_name: str,
    username: str | None = None,
    password: pulumi.Output[str] | None = None,
) -> tuple[str, RepositoryOptsArgs | None]:
    """The inputs `chart` and `repository_opts` of a `Release`."""
    repository = repository.rstrip("/")
    if not repository.startswith("oci://"):
        return chart_name, RepositoryOptsArgs(repo=repository, username=username, password=password)
    login = RepositoryOptsArgs(username=username, password=password) if username else None
    return f"{repository}/{chart_name}", login
