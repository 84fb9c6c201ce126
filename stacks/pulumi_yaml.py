"""Parses YAML as the Pulumi CLI does.

Its parser, go-yaml 3, shares libyaml's syntax but not PyYAML's types: `no` and `1:30` are strings,
`1e3` is a number, and a duplicate key is an error.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from kubewright.config.errors import ConfigError, KeyPath, format_key_path
from kubewright.config.model import FieldError

MAX_DEPTH = 32
# With aliases expanded.
MAX_VALUES = 50_000
MAX_CHARACTERS = 2_000_000

_KEYWORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_DECIMAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PREFIXED_INTEGER = re.compile(r"[-+]?0([xX][0-9a-fA-F]{1,16}|[oO][0-7]{1,21}|[bB][01]{1,64})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_REWRITTEN_SCALARS = {
    r"[-+]?0_*[0-9][0-9_]*": "Pulumi drops the leading zero and may read the rest as octal",
    r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)": "Pulumi reads this as a number that it cannot store",
    r"[0-9]{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12][0-9]|3[01])([Tt ][0-9]+:[0-9]+:[0-9]+\S*)?": (
        "Pulumi reads this as a date and rewrites it"
    ),
}


@dataclass(frozen=True)
class DocumentError:
    """An error at `path` after which parsing continues."""

    path: KeyPath
    rule: str
    fix: str


class DuplicateKeyError(DocumentError):
    """Pulumi rejects a duplicate key anywhere in a stack file."""


def _resolve_plain_scalar(text: str) -> Any:
    """Convert an unquoted scalar. A number that Pulumi would reformat becomes a float.

    The config models accept such a float in a numeric field, and reject it in a string field.
    """
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if _DECIMAL_INTEGER.fullmatch(text):
        return int(text)
    digits = text if text.startswith("_") else text.replace("_", "")
    if _PREFIXED_INTEGER.fullmatch(digits):
        return float(int(digits, 0))
    if _FLOAT.fullmatch(digits) and abs(float(digits)) != float("inf"):
        return float(digits)
    return text


def _create_line_error(mark: Any, rule: str, fix: str) -> ConfigError:
    return ConfigError([FieldError(f"line {mark.line + 1}", rule, fix)])


class Document:
    """The parsed `data` and its non-fatal `errors`. A fatal error raises `ConfigError`."""

    def __init__(self, source: bytes) -> None:
        self.errors: list[DocumentError] = []
        self._events = yaml.parse(source, yaml.CBaseLoader)
        self._anchors: dict[str, list[yaml.Event]] = {}
        self._consumed_events: list[yaml.Event] = []
        self._replay_events: list[yaml.Event] = []
        self._depth = self._character_count = 0
        try:
            self.data = self._parse_document()
        except yaml.MarkedYAMLError as error:
            context_mark = error.context_mark
            context = f", {error.context} from line {context_mark.line + 1}" if context_mark else ""
            raise _create_line_error(
                error.problem_mark,
                f"is not valid YAML: {error.problem}{context}",
                "replace any tab or no-break space on or above it, indent evenly, and quote text"
                " that contains ': ' or brackets",
            ) from error
        except yaml.reader.ReaderError as error:
            field_error = FieldError(
                f"byte {error.position}", f"is not text: {error.reason}", "save as UTF-8"
            )
            raise ConfigError([field_error]) from error

    def _parse_document(self) -> Any:
        self._read_event()
        if isinstance(self._read_event(), yaml.StreamEndEvent):
            return None
        data = self._parse_node(self._read_event(), ())
        for event in self._events:
            is_empty = isinstance(event, yaml.ScalarEvent) and not event.value
            if isinstance(event, yaml.NodeEvent) and not is_empty:
                rule = "starts a second YAML document, which Pulumi ignores"
                raise _create_line_error(event.start_mark, rule, "remove the `---` above it")
        return data

    def _read_event(self) -> yaml.Event:
        """Return the next event. An alias replays its anchor's events, which count again."""
        event = self._replay_events.pop() if self._replay_events else next(self._events)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                rule = f"*{event.anchor} refers to no complete anchor above it"
                raise _create_line_error(
                    event.start_mark, rule, "define the anchor first, or add quotes"
                )
            self._replay_events = self._anchors[event.anchor][::-1]
            return self._read_event()
        self._consumed_events.append(event)
        self._character_count += len(getattr(event, "value", ""))
        if len(self._consumed_events) > MAX_VALUES or self._character_count > MAX_CHARACTERS:
            rule = (
                f"exceeds the limit of {MAX_VALUES} keys and values or 2 MB, with aliases expanded"
            )
            raise _create_line_error(event.start_mark, rule, "shorten the file")
        return event

    def _parse_node(self, event: yaml.Event, path: KeyPath) -> Any:
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _create_line_error(
                event.start_mark, f"is nested more than {MAX_DEPTH} levels deep", "flatten it"
            )
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            rule = "starts with `!`, which YAML parses as a tag"
            self.errors.append(
                DocumentError(path, rule, "put the value in quotes, or remove the tag")
            )
        start, anchor, event.anchor = len(self._consumed_events) - 1, event.anchor, None
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._parse_scalar(event, path)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._parse_mapping(path)
        else:
            value = []
            while not isinstance(item := self._read_event(), yaml.SequenceEndEvent):
                value.append(self._parse_node(item, (*path, len(value))))
        if anchor:
            self._anchors[anchor] = self._consumed_events[start:]
        self._depth -= 1
        return value

    def _parse_scalar(self, event: yaml.ScalarEvent, path: KeyPath) -> Any:
        if event.style or event.tag:
            return event.value
        for pattern, rule in _REWRITTEN_SCALARS.items():
            if re.fullmatch(pattern, event.value):
                self.errors.append(DocumentError(path, rule, "put it in quotes"))
                return event.value
        return _resolve_plain_scalar(event.value)

    def _parse_mapping(self, path: KeyPath) -> dict[str, Any]:
        explicit: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        line_by_key: dict[str, int] = {}
        while not isinstance(event := self._read_event(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                rule = f"has a list or mapping where a key of {format_key_path(path)} belongs"
                raise _create_line_error(
                    event.start_mark, rule, "quote text that starts with a bracket"
                )
            key, line = self._parse_key(event, path), event.start_mark.line + 1  # type: ignore[union-attr]
            if key in line_by_key:
                rule = f"is a duplicate key, on lines {line_by_key[key]} and {line}"
                self.errors.append(DuplicateKeyError((*path, key), rule, "remove one of them"))
            line_by_key[key] = line
            if key != "<<" or event.style:
                explicit[key] = self._parse_node(self._read_event(), (*path, key))
                continue
            value = self._parse_node(self._read_event(), path)
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _create_line_error(
                        event.start_mark, "`<<` requires a mapping", "write `<<: *name`"
                    )
                merged = source | merged
        return merged | explicit

    def _parse_key(self, event: yaml.ScalarEvent, path: KeyPath) -> str:
        key: str = event.value
        parsed_key = self._parse_node(event, (*path, key))
        if not isinstance(parsed_key, str) and str(parsed_key).lower().removesuffix(".0") != key:
            self.errors.append(
                DocumentError((*path, key), "Pulumi would reformat this key", "put it in quotes")
            )
        return key
