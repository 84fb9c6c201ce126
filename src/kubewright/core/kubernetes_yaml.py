"""Parses YAML with kubectl's types for scalars, which are those of go-yaml 2.

Unlike in PyYAML, `y` is a boolean, `1e3` and `0o17` are numbers, and dates and `1:30` are strings.
Unlike in kubectl, a key is always its text, so that `on:` does not become "true".
"""

import functools
import math
import re
from typing import Any

import yaml

_MAX_VALUES = 2_000_000  # with aliases expanded
_MAX_DEPTH = 100
_PLAIN_TAG = "plain"
_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
_KEYWORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(re.findall(r"\w+", "y Y yes Yes YES on On ON true True TRUE"), True),
    **dict.fromkeys(re.findall(r"\w+", "n N no No NO off Off OFF false False FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[1-9][0-9]*)")
_OCTAL_INTEGER = re.compile(r"[-+]?0[0-7]*")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NON_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


class YamlError(ValueError):
    """The message quotes no value, because a manifest may hold credentials."""

    def __init__(self, mark: Any, rule: str, fix: str) -> None:
        self.rule, self.fix = f"line {mark.line + 1} {rule}", fix
        super().__init__(self.rule)


class _Loader(yaml.CBaseLoader):
    """Gives `_PLAIN_TAG` to each scalar that has neither quotes nor a tag."""


_Loader.add_implicit_resolver(_PLAIN_TAG, re.compile(""), None)


def _resolve_plain_scalar(text: str) -> Any:
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if _NON_FINITE.fullmatch(text):
        return math.inf
    digits = text if text.startswith("_") else text.replace("_", "")
    if _OCTAL_INTEGER.fullmatch(digits):
        return int(digits, 8)
    is_float = _FLOAT.fullmatch(digits)
    if is_float and math.isinf(float(digits)):  # such as the commit hash 123e4567
        return text
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if is_float else text


def _convert_number_or_keyword(node: yaml.Node, key: str) -> Any:
    value = _resolve_plain_scalar(node.value)
    # Pulumi stores every number as a float. So does Kubernetes with the bounds in a schema.
    is_rounded = isinstance(value, int) and abs(value) > 2**53 and key not in ("maximum", "minimum")
    if is_rounded or value == math.inf:
        rule = "has a number that Pulumi cannot represent exactly"
        raise YamlError(node.start_mark, rule, f"put it in quotes, or use at most {2**53}")
    return value


class _Converter:
    def __init__(self) -> None:
        self._value_count = 0

    def convert_node(self, node: yaml.Node, depth: int = 0, key: str = "") -> Any:
        self._value_count += 1
        if depth > _MAX_DEPTH or self._value_count > _MAX_VALUES:
            rule = f"exceeds {_MAX_DEPTH} levels or {_MAX_VALUES} values, with aliases expanded"
            raise YamlError(node.start_mark, rule, "remove recursive aliases, or split the file")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, depth + 1) for item in node.value]
        match node.tag.removeprefix(_STANDARD_TAG_PREFIX):
            case "str" | "timestamp":
                return node.value
            case "plain" | "int" | "float" | "bool" | "null":
                return _convert_number_or_keyword(node, key)
        raise YamlError(node.start_mark, "has an unsupported tag", "quote text that starts with !")

    def _convert_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value_node in node.value:
            if not isinstance(key, yaml.ScalarNode):
                rule = "has a list or mapping as a key"
                raise YamlError(key.start_mark, rule, "render templates first, or add quotes")
            value = self.convert_node(value_node, depth + 1, key.value)
            if (key.tag, key.value) == (_PLAIN_TAG, "<<"):
                for source in value[::-1] if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise YamlError(key.start_mark, "merges no mapping", "write `<<: *name`")
                    mapping |= source
            elif depth == 0 and key.value in mapping:  # kubectl would drop the earlier object
                rule = f"repeats the top-level key {key.value!r}"
                raise YamlError(key.start_mark, rule, "separate objects with a line `---`")
            else:
                mapping[key.value] = value
        return mapping


@functools.lru_cache(maxsize=64)
def parse_documents(text: str) -> list[tuple[int, Any]]:
    """The first line number and the value of each document. Callers must not modify the result."""
    converter = _Converter()
    # Concatenated files have a byte order mark at the start of each part.
    source = re.sub("(?m)^\ufeff", "", text).encode(errors="surrogatepass")
    try:
        return [
            (node.start_mark.line + 1, converter.convert_node(node))
            for node in yaml.compose_all(source, _Loader)
        ]
    except yaml.MarkedYAMLError as error:
        rule = f"is not valid YAML: {error.problem}"
        fix = "indent with spaces, and quote text that contains ': ' or braces"
        raise YamlError(error.problem_mark, rule, fix) from None
    except yaml.reader.ReaderError as error:
        mark = yaml.Mark("", 0, source.count(b"\n", 0, error.position), 0, None, 0)
        raise YamlError(mark, f"is not text: {error.reason}", "save it as UTF-8") from None
