"""Phrases that several messages share."""

from collections.abc import Sequence


def listing(items: Sequence[object], most: int = 10) -> str:
    """The first `most` items, with an ellipsis if there are more."""
    return ", ".join(map(repr, items[:most])) + ", ..." * (len(items) > most)
