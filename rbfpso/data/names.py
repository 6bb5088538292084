"""Binding a wanted column to one of a table's, by name."""

from collections.abc import Sequence

from rbfpso.errors import RbfpsoError


def find_column(wanted: str, names: Sequence[str]) -> int:
    """The position of `wanted`: matched exactly, else ignoring letter case and outer spaces."""
    loose = wanted.strip().casefold()
    matches = [i for i, name in enumerate(names) if name == wanted] or [
        i for i, name in enumerate(names) if name.strip().casefold() == loose
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise RbfpsoError(f"{len(matches)} columns are named {wanted!r}; rename all but one")
    raise RbfpsoError(f"no column is named {wanted!r}; there are {', '.join(map(repr, names))}")
