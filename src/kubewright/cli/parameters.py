"""The parameter types and converters that commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, Token
lazy from pydantic import TypeAdapter, ValidationError

lazy from kubewright.config.scalars import Duration, parse_duration


def parse_text(_: object, tokens: Sequence[Token]) -> str:
    """For `str | None`, where cyclopts would convert the names `none` and `null` to None."""
    return tokens[0].value


def parse_path(_: object, tokens: Sequence[Token]) -> Path:
    """For `Path | None`, where cyclopts would convert the paths `none` and `null` to None."""
    return Path(tokens[0].value)


def parse_integer(_: object, tokens: Sequence[Token]) -> int:
    """Reject a fraction, which cyclopts would round."""
    return int(tokens[0].value)


def parse_seconds(_: object, tokens: Sequence[Token]) -> float:
    try:
        return parse_duration(TypeAdapter(Duration).validate_python(tokens[0].value))
    except ValidationError:
        raise ValueError("It must be a duration like 90s, 15m or 1h.") from None


StackFileArgument = Annotated[Path, Parameter(help="A stack file, such as Pulumi.prod.yaml.")]
StackOption = Annotated[
    str | None,
    Parameter(
        converter=parse_text,
        help="A stack of the project in the current directory. Default: the selected stack.",
    ),
]
ClusterOption = Annotated[
    str | None,
    Parameter(converter=parse_text, help="The cluster's name, if the stack has several."),
]
