"""The user's own charts and manifests."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StringConstraints

from kubewright.config.helm_fields import ChartVersion, HelmValues, Repository
from kubewright.config.model import FieldError, Model
from kubewright.config.scalars import (
    DnsLabel,
    Duration,
    SingleLineString,
    String,
    create_field_error,
    create_pattern_validator,
    parse_duration,
)
from kubewright.config.secrets import SecretName

# The group is the name of a secret.
PLACEHOLDER = re.compile(r"\$\{kubewright:([^{}]*)\}")

AddonName = Annotated[
    String,
    create_pattern_validator(
        r"[a-z0-9]([-a-z0-9]{0,51}[a-z0-9])?",
        "must be 1 to 53 lower-case letters, digits and inner hyphens",
        "choose a name like cert-manager",
    ),
]
ChartName = Annotated[
    String,
    create_pattern_validator(
        r"\w[-\w.]*",
        "must be the name of a chart, with no repository or version",
        "write it like cert-manager, and put the rest in `repository` and `version`",
    ),
]


def _validate_timeout(duration: str) -> str:
    if not 1 <= parse_duration(duration) <= 24 * 3600:
        raise create_field_error("must be between 1s and 24h", "write it like 10m")
    return duration


class CustomAddon(Model):
    depends_on: tuple[AddonName, ...] = Field(
        default=(),
        description="Charts and manifests that are installed before this one, and removed after.",
    )
    secrets: tuple[SecretName, ...] = Field(
        default=(),
        description="Pulumi secrets. Each replaces `${kubewright:NAME}` in string values.",
    )
    wait: bool = Field(default=True, description="Whether to wait until its workloads are ready.")
    timeout: Annotated[Duration, AfterValidator(_validate_timeout)] = Field(
        default="10m", description="The time limit of an installation, update or removal."
    )

    @property
    def timeout_seconds(self) -> int:
        return round(parse_duration(self.timeout))


class CustomChart(CustomAddon):
    repository: Repository = Field(description="A chart repository, or an OCI registry path.")
    chart: ChartName | None = Field(
        default=None, description="The chart's name in `repository`. By default the release's name."
    )
    version: ChartVersion = Field(description="The exact chart version.")
    namespace: DnsLabel = Field(
        default="default",
        description="Created if missing. A change installs a new release and removes the old one.",
    )
    values: HelmValues = Field(default={}, description="Helm values.")
    username: SingleLineString | None = Field(
        default=None, description="The user name for `repository`."
    )
    password_secret: SecretName | None = Field(
        default=None, description="The Pulumi secret that holds the password of `username`."
    )
    delete_data: bool = Field(
        default=False,
        description="Let a later removal delete volumes, namespaces and CRDs that have objects.",
    )


class CustomManifest(CustomAddon):
    # Leading and trailing whitespace is significant in YAML.
    content: Annotated[str, StringConstraints(strip_whitespace=False)] | None = Field(
        default=None, description="Kubernetes objects, as YAML documents in one string."
    )
    path: SingleLineString | None = Field(
        default=None, description="A file to read instead of `content`, relative to the stack file."
    )
    namespace: DnsLabel = Field(
        default="default", description="For the objects that set none. It is not created."
    )


def find_placeholders(value: Any, *, in_values: bool = True) -> set[str]:
    """The secret names in the keys of `value` and, with `in_values`, in its string values."""
    if isinstance(value, dict):
        names = {name for key in value for name in PLACEHOLDER.findall(str(key))}
        return names | find_placeholders(list(value.values()), in_values=in_values)
    if isinstance(value, list):
        return {name for item in value for name in find_placeholders(item, in_values=in_values)}
    return set(PLACEHOLDER.findall(value)) if in_values and isinstance(value, str) else set()


def validate_placeholders(path: str, secrets: Sequence[str], value: Any) -> Iterator[FieldError]:
    """`secrets` must list exactly the names in `value`, so that a file reads no other secret."""
    used_names = find_placeholders(value)
    for name in sorted(used_names - set(secrets)):
        yield FieldError(
            f"{path}.secrets",
            f"does not list {name!r}, which a placeholder names",
            "add it, or correct the placeholder",
        )
    for name in sorted(set(secrets) - used_names):
        yield FieldError(
            f"{path}.secrets",
            f"lists {name}, which no placeholder names",
            f'write "${{kubewright:{name}}}" where its value belongs, or remove it',
        )
    for name in sorted(find_placeholders(value, in_values=False)):
        yield FieldError(
            f"{path}.secrets", f"{name!r} is used in a key", "use placeholders only in values"
        )
