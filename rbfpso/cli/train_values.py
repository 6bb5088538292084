"""The values of train's options that have a syntax of their own."""

import re
from collections.abc import Sequence
from typing import Literal

from rbfpso.data.names import matching_columns
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_LAG


def split_names(values: Sequence[str], columns: Sequence[str]) -> list[str]:
    """A,B is two names, unless a column has just that one."""
    return [
        name
        for value in values
        for name in ([value] if matching_columns(value, columns) else value.split(","))
        if name.strip()
    ]


def parse_goal(values: Sequence[str]) -> float | dict[str, float] | None:
    """RMSE for every target, or COL=RMSE for each of some."""
    goals = {}
    for value in values:
        name, _, rmse = value.rpartition("=")
        try:
            goals[name] = float(rmse)
        except ValueError:
            raise RbfpsoError(f"--goal is like 0.5 or COL=0.5, not {value!r}") from None
    if "" in goals and len(values) > 1:
        raise RbfpsoError("with several --goal, each must name its column: COL=0.5")
    return goals.get("", goals or None)


def parse_lags(values: Sequence[str]) -> dict[str, list[int]] | Literal["auto"] | None:
    """auto, or for each column COL=1-3 or COL=6,12,18."""
    if any(value.lower() == "auto" for value in values):
        if len(values) > 1:
            raise RbfpsoError("--lags auto chooses every lag, so it takes no other --lags")
        return "auto"
    lags: dict[str, list[int]] = {}
    for value in values:
        name, _, spans = value.rpartition("=")
        for span in spans.split(","):
            match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–]\s*(\d{1,9})\s*)?", span)
            if not name or not match:
                raise RbfpsoError(f"--lags is like COL=1-3, COL=6,12,18 or auto, not {value!r}")
            first, last = int(match[1]), int(match[2] or match[1])
            if not first <= last <= MAX_LAG:
                raise RbfpsoError(
                    f"in --lags {value}, lags must rise, up to the limit of {MAX_LAG:,}"
                )
            lags.setdefault(name, []).extend(range(first, last + 1))
    return lags or None
