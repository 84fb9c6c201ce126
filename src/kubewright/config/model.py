"""The base class of the config models, their change annotations and their error type."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel
from pydantic.config import JsonDict

# What `pulumi up` does when a field changes, given as the field's `json_schema_extra`.
# A field with neither annotation is updated in place.
REPLACES: JsonDict = {"x-change": "replaces"}
IMMUTABLE: JsonDict = {"x-change": "immutable"}


class ErrorCode(StrEnum):
    """Identifies the errors that code handles specially, independently of their wording."""

    INVALID = auto()
    # The pod or Service CIDR overlaps one of `cloud.get_node_cidrs()`.
    NODE_CIDR_OVERLAP = auto()


@dataclass(frozen=True)
class FieldError:
    """One validation error: the key path, the rule that it violates, and how to fix it."""

    path: str
    rule: str
    fix: str
    code: ErrorCode = ErrorCode.INVALID

    def __str__(self) -> str:
        return f"{self.path}: {self.rule}. Fix: {self.fix}."


class Model(BaseModel):
    """A frozen group of settings: camelCase in YAML, snake_case in Python."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known_keys = {*cls.model_fields, *map(to_camel, cls.model_fields)}
        return {
            key: value for key, value in data.items() if value is not None or key not in known_keys
        }


def iter_immutable_fields(model: Model, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The key path and value of each `IMMUTABLE` field. Both strings are stored in state."""
    serialized = model.model_dump(mode="json")
    for name, field in type(model).model_fields.items():
        key, value = field.alias or name, getattr(model, name)
        if field.json_schema_extra == IMMUTABLE:
            stored_value = "set" if isinstance(value, Model) else serialized[key]
            yield prefix + key, "unset" if stored_value is None else str(stored_value)
        if isinstance(value, Model):
            yield from iter_immutable_fields(value, f"{prefix}{key}.")
