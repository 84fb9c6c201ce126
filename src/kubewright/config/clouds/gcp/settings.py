"""Labels, tags, API endpoints, service accounts and the bastion on Google Cloud."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from kubewright.config.model import IMMUTABLE, REPLACES, Model
from kubewright.config.scalars import (
    Integer,
    SingleLineString,
    String,
    Url,
    create_field_error,
    create_pattern_validator,
)


def _create_api_root_validator(default_path: str) -> AfterValidator:
    """Google's clients append paths, so the URL must end with the API version and a slash."""

    def normalize_url(url: str) -> str:
        if not url.startswith("https://"):
            raise create_field_error(
                "must use https, since requests contain credentials", "start it with https://"
            )
        root = url.rstrip("/")
        return root + ("/" if urlsplit(root).path else default_path)

    return AfterValidator(normalize_url)


LabelKey = Annotated[
    String,
    create_pattern_validator(
        r"(?!kubewright-)[a-z][-_a-z0-9]{0,62}",
        "a label key must be at most 63 lower-case letters, digits, '-' and '_', start with a"
        " letter, and not start with kubewright-",
        "write it like cost-center",
    ),
]
LabelValue = Annotated[
    String,
    create_pattern_validator(
        r"[-_a-z0-9]{0,63}",
        "a label value must be at most 63 lower-case letters, digits, '-' and '_'",
        "write it like platform",
    ),
]
TagName = Annotated[
    String,
    create_pattern_validator(
        r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?",
        "must be at most 63 letters, digits, '-', '_' and '.', with a letter or digit at both ends",
        "use the short name, like environment",
    ),
]
TagParent = Annotated[
    String,
    create_pattern_validator(
        r"[1-9]\d{0,31}|[a-z][-a-z0-9]{4,28}[a-z0-9]",
        "must be an organization ID or a project ID",
        "write it like 123456789012",
    ),
]
AccountEmail = Annotated[
    String,
    create_pattern_validator(
        r"[-a-z0-9]+@[-a-z0-9.]+\.gserviceaccount\.com",
        "must be a service account's email address",
        "write it like nodes@example-project.iam.gserviceaccount.com",
    ),
]


class ResourceManagerTag(Model):
    parent_id: TagParent = Field(description="The organization or project that defines the key.")
    key: TagName = Field(description="The key's short name.")
    value: TagName = Field(description="The value's short name.")


class ServiceEndpoints(Model):
    compute: Annotated[Url, _create_api_root_validator("/compute/v1/")] | None = Field(
        default=None, description="Overrides the Compute Engine API's URL."
    )
    container: Annotated[Url, _create_api_root_validator("/v1/")] | None = Field(
        default=None, description="Overrides the Kubernetes Engine API's URL."
    )
    iam: Annotated[Url, _create_api_root_validator("/v1/")] | None = Field(
        default=None, description="Overrides the IAM API's URL."
    )
    resource_manager: Annotated[Url, _create_api_root_validator("/v1/")] | None = Field(
        default=None, description="Overrides the Resource Manager API's URL."
    )


class ServiceAccounts(Model):
    control_plane: AccountEmail = Field(
        description="For the control plane nodes,"
        " and therefore for the controllers that run on them.",
        json_schema_extra=IMMUTABLE,
    )
    nodes: AccountEmail = Field(
        description="For the workers. It needs no role.", json_schema_extra=IMMUTABLE
    )


class Bastion(Model):
    machine_type: SingleLineString = Field(
        default="e2-micro",
        description="The bastion's machine type. It only forwards SSH.",
        json_schema_extra=REPLACES,
    )
    zone: SingleLineString | None = Field(
        default=None,
        description="The bastion's zone. By default, the first of `zones`.",
        json_schema_extra=REPLACES,
    )
    generation: Integer = Field(
        default=0,
        ge=0,
        description="Increment it to replace the bastion.",
        json_schema_extra=REPLACES,
    )
