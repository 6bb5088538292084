"""Spotting a number that stands for "no value", such as -200 or 9999.

Only a column's least and greatest value can be a code. One is suspected if it repeats, or if it is
a usual code: all nines, or the end of an integer type. It is then judged by its gap from the other
values, as a multiple of their span. The weaker the other evidence, the wider that gap must be.
Nothing is dropped here: training stops, and the user says what the value is.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from rbfpso.data.dataset import Dataset, Floats
from rbfpso.errors import RbfpsoError
from rbfpso.names import counted

_NINES = re.compile(r"-?9{2,}(\.9+)?")
_OTHER_CODES = (-127, -32768, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1)
_FEWEST_LEVELS = 12  # with fewer, a column is a few set points, and any of them may lie far off
# Gaps, in spans of the other values: the least for any code, for one that only repeats, and for one
# with still less to show for it.
_LEAST_GAP, _WIDE_GAP, _VERY_WIDE_GAP = 0.25, 2.0, 5.0


def refuse_codes(dataset: Dataset, names: Sequence[str], keep: Sequence[float]) -> None:
    """Stop at a likely code in one of these columns, unless the user says to `keep` it."""
    for name in names:
        i = dataset.columns.index(name)
        values = np.concatenate([recording.values[:, i] for recording in dataset.recordings])
        for value, count in far_off_codes(values):
            if not np.isclose(value, keep, 1e-6, 0).any():
                code = repr(value).removesuffix(".0")
                rows = counted(count, "row")
                raise RbfpsoError(
                    f"{name!r} holds {code} in {rows}, far from its other values; add "
                    f"--missing {code} if that means no value, or --keep {code} if it is real"
                )


def far_off_codes(values: Floats) -> Iterator[tuple[float, int]]:
    """Each value, with its count, that lies far from all the others and looks like a code."""
    ends = [np.fmin.reduce(values), np.fmax.reduce(values)]
    counts = {end: int(np.sum(values == end)) for end in ends if end}
    suspects = {end: count for end, count in counts.items() if count > 1 or _is_usual(end)}
    for code, count in suspects.items():
        # Judged also without the other end, which may be a second code: -9999 and 9999.
        for unlike in [code], list(suspects):
            others = values[~np.isin(values, unlike) & ~np.isnan(values)]
            if len(others) and _is_code(float(code), count, others):
                yield float(code), count
                break


def _is_usual(code: float) -> bool:
    digits = f"{code:.0f}" if code.is_integer() else f"{code:.7g}"  # all that a float32 keeps
    return code in _OTHER_CODES or abs(code) >= 1e30 or bool(_NINES.fullmatch(digits))


def _is_code(code: float, count: int, others: Floats) -> bool:
    low, high = others.min(), others.max()
    gap, span = max(low - code, code - high), high - low
    if gap < _LEAST_GAP * span:
        return False
    levels, usual = len(np.unique(others)), _is_usual(code)
    if levels < _FEWEST_LEVELS:
        return usual and count > 1 and levels > 1 and gap > _VERY_WIDE_GAP * span
    if count == 1:
        return gap > _VERY_WIDE_GAP * span
    if count < 3 and not usual:
        return False
    # A mere gap may be a real set point; not so a usual code, or the only value below zero.
    return usual or code < 0 <= low or gap > _WIDE_GAP * span
