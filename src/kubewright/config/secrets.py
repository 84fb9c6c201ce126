"""References from the config to Pulumi secrets, whose values are never part of the config."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from kubewright.config.errors import CLUSTER_KEY, KeyPath, format_key_path
from kubewright.config.model import FieldError, Model
from kubewright.config.scalars import String, create_field_error, create_pattern_validator


class _SecretReference(str):
    """Marks the value of a `SecretName` field, so that `find_secret_keys` needs no field list."""

    __slots__ = ()


def get_secret_key(name: str) -> str:
    """The Pulumi config key of the secret `name`."""
    return f"kubewright:{name}"


def _create_reference(name: str) -> str:
    if get_secret_key(name) == CLUSTER_KEY:
        raise create_field_error("is the key of the cluster's config", "choose another name")
    return _SecretReference(name)


SecretName = Annotated[
    String,
    create_pattern_validator(
        r"[A-Za-z][-\w]{0,62}",
        "must be the name of a secret, without `kubewright:`, and not its value",
        "write a name like apiToken, then run `pulumi config set --secret kubewright:apiToken`",
    ),
    AfterValidator(_create_reference),
]


def _iter_references(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, _SecretReference):
        yield path, value
    elif isinstance(value, Model):
        for name, field in type(value).model_fields.items():
            yield from _iter_references(getattr(value, name), (*path, field.alias or name))
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _iter_references(item, (*path, key))


def find_secret_keys(config: Model) -> dict[str, str]:
    """The config key of each secret that `config` names, with the path of its first reference."""
    path_by_key: dict[str, str] = {}
    for path, name in _iter_references(config, ()):
        path_by_key.setdefault(get_secret_key(name), format_key_path(path))
    return path_by_key


def build_missing_secret_error(key: str, path: str) -> FieldError:
    return FieldError(
        path, f"the secret {key} is not set", f"run `pulumi config set --secret {key}`"
    )


def build_unencrypted_secret_error(key: str, path: str) -> FieldError:
    return FieldError(
        path,
        f"{key} is stored in plain text",
        f"run `pulumi config set --secret {key}`, with a new value if this one was committed",
    )
