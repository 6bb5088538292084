"""The values of the options that have a syntax of their own: A,B and COL=VALUE."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_LAG
from rbfpso.names import matching_columns
from rbfpso.options import limit


def split_names(values: Sequence[str], columns: Sequence[str]) -> list[str]:
    """A,B is two names, unless a column has just that one."""
    return [
        name
        for value in values
        for name in ([value] if matching_columns(value, columns) else value.split(","))
        if name.strip()
    ]


def parsed(typed: dict[str, Any]) -> dict[str, Any]:
    """A command's options as the Python calls take them."""
    parsers: dict[str, Callable[[Sequence[str]], Any]] = {
        "goal": partial(_by_column, "--goal", limit, "0.5, 1% or COL=0.5"),
        "max_error": partial(_by_column, "--max-error", limit, "0.5, 1% or COL=0.5"),
        "angle": partial(_by_column, "--angle", _period, "COL=360, COL=4096 or COL=2pi"),
        "through": lambda values: [_point(value) for value in values],
        "bounds": partial(_by_column, "--bounds", _ends, "COL=0:100 or COL=0:"),
        "decimals": partial(_by_column, "--decimals", int, "COL=D, such as pressure=2"),
        "lags": _lags,
    }
    return typed | {name: parsers[name](typed[name]) for name in parsers if name in typed}


def _by_column(flag: str, parse: Callable[[str], Any], like: str, values: Sequence[str]) -> Any:
    """A setting for each of some columns. A lone number, where a limit is wanted, is for all."""
    settings: dict[str, Any] = {}
    for value in values:
        (column, _, text), setting = value.rpartition("="), None
        with suppress(ValueError):
            setting = parse(text)
        if setting is None or not (column or parse is limit):
            raise RbfpsoError(f"{flag} is like {like}, not {value!r}")
        if not column and len(values) > 1:
            raise RbfpsoError(f"with several {flag}, each must name its column: COL=0.5")
        if column in settings and settings[column] != setting:
            raise RbfpsoError(f"{flag} gives {column!r} two values")
        settings[column] = setting
    return settings.get("", settings or None)


def _period(text: str) -> float:
    """A number, or a multiple of π as in 2pi."""
    if multiple := re.fullmatch(r"(.*?)\s*\*?\s*(?:pi|π)\s*", text, re.IGNORECASE):
        return float(multiple[1] or 1) * math.pi
    return float(text)


def _point(text: str) -> dict[str, float]:
    """A=a,Y=y. A name may hold commas, since it runs up to its equals sign."""
    pair = r"([^=]+)=([^,=]+)(?:,|$)"
    pairs = re.findall(pair, text) if re.fullmatch(f"(?:{pair})+", text) else []
    with suppress(ValueError):
        point = {name.strip(): float(value) for name, value in pairs}
        if point and len(point) == len(pairs):
            return point
    raise RbfpsoError(f"--through is like current=0,flux=0, with each column once, not {text!r}")


def _ends(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    return low, high


def _lags(values: Sequence[str]) -> dict[str, list[int]] | Literal["auto"] | None:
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
