"""Pulumi's encoding of names and of property values, in which a secret is a marked object."""

from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf import json_format, struct_pb2

SIGNATURE = "4dabf18193072939515e22adb298388d"
_SECRET_SIGNATURE = "1b47061264138c4ac30d75fd1eb44270"


def parse_urn(urn: str) -> tuple[str, str]:
    """A resource's token and logical name."""
    _, _, types, name = urn.split("::", 3)
    return types.rpartition("$")[2], name


def _is_secret(value: Any) -> bool:
    return isinstance(value, dict) and value.get(SIGNATURE) == _SECRET_SIGNATURE


def unwrap_secrets(value: Any) -> Any:
    """The value with every secret in it unwrapped."""
    if _is_secret(value):
        return unwrap_secrets(value["value"])
    if isinstance(value, dict):
        return {key: unwrap_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unwrap_secrets(item) for item in value]
    return value


def iter_secret_strings(value: Any, is_inside_secret: bool = False) -> Iterator[str]:
    """Each string that is, or is part of, a secret."""
    if _is_secret(value):
        yield from iter_secret_strings(value["value"], True)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_secret_strings(item, is_inside_secret)
    elif is_inside_secret and isinstance(value, str):
        yield value


def unpack_struct(struct: struct_pb2.Struct) -> dict[str, Any]:
    values: dict[str, Any] = json_format.MessageToDict(struct)
    return values


def pack_struct(values: dict[str, Any], secret: Collection[str] = ()) -> struct_pb2.Struct:
    struct = struct_pb2.Struct()
    struct.update(
        {
            key: {SIGNATURE: _SECRET_SIGNATURE, "value": value} if key in secret else value
            for key, value in values.items()
        }
    )
    return struct
