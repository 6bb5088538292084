"""Binding a wanted column to one of a table's by name, and wording lists and counts."""

import unicodedata
from collections.abc import Sequence

from rbfpso.errors import RbfpsoError

_MOST_LISTED = 30


def matching_columns(wanted: str, names: Sequence[str]) -> list[int]:
    """The positions of `wanted`: matched exactly, else ignoring letter case and outer spaces."""
    return [i for i, name in enumerate(names) if name == wanted] or [
        i for i, name in enumerate(names) if _loose(name) == _loose(wanted)
    ]


def find_column(wanted: str, names: Sequence[str], what: str = "column") -> int:
    """The one position of `wanted`."""
    matches = matching_columns(wanted, names)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise RbfpsoError(f"{len(matches)} {what}s are named {wanted!r}; rename all but one")
    raise RbfpsoError(f"no {what} is named {wanted!r}; there are {listing(names, _MOST_LISTED)}")


def _loose(name: str) -> str:
    """Also equates the spellings that look alike, such as the two code points for µ."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def listing(items: Sequence[object], most: int = 10) -> str:
    """The first `most` items, with an ellipsis if there are more."""
    shown = ", ".join(map(repr, items[:most]))
    return f"{shown}, ..." if len(items) > most else shown


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
