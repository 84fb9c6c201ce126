"""Spelling suggestions for error messages."""

import difflib
from collections.abc import Iterable


def suggest_spelling(word: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The entry of `known` that is most similar to `word`, if the ratio is at least `cutoff`."""
    spellings = {spelling.lower(): spelling for spelling in known}
    matches = difflib.get_close_matches(word[:100].lower(), spellings, n=1, cutoff=cutoff)
    return spellings[matches[0]] if matches else None
