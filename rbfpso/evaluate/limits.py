"""From the value of --max-error to a limit for each output."""

from collections.abc import Mapping, Sequence
from typing import Any

from rbfpso.model.limit import Limit
from rbfpso.names import find_column
from rbfpso.options import Share, checked_limits


def limits_of(max_error: Any, targets: Sequence[str]) -> tuple[Limit | None, ...]:
    """`max_error` is a number or a text such as "1%", for every target or mapped from some names.

    Without one, the result is empty.
    """
    if max_error is None:
        return ()
    given = checked_limits("max_error", max_error)
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(targets, given)
    limits: list[Limit | None] = [None] * len(targets)
    for name, size in by_name.items():
        place = find_column(str(name), targets, "target")
        limits[place] = Limit(float(size), relative=isinstance(size, Share))
    return tuple(limits)
