"""Renders rows as aligned columns."""

from collections.abc import Iterable, Sequence


def render_table(cells: Iterable[Sequence[str]]) -> str:
    rows = list(cells)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows)
