"""Recognising a bench that holds the targets and reads a sensor again and again.

The raw readings are then an input, and noise or spikes may blur their clusters. But the rows of one
set point still share their targets and their other inputs. They are repeats if their readings
scatter far less than the step from one set point to the next. A coarse target that merely keeps its
value while an input moves is no such bench, since those readings fill the step.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from rbfpso.fit.repeats import set_points
from rbfpso.model import Flags, Floats

_LEAST_REPEATS = 3  # of two readings that differ, either may be the wrong one
_ONE_DEVIATION = 0.68  # the share of normal errors that are within it
_CLEAR_STEP = 6.0  # deviations of the noise: nearer set points would overlap
_LEAST_NOISE = 1e-4  # of the step, for readings that repeat exactly


class Repeats(NamedTuple):
    """The readings of one input. Arrays are [rows]."""

    column: int
    repeated: Flags  # whether a row's set point was read often, and with the usual scatter
    medians: Floats  # of the readings at a row's set point
    noise: float  # the readings' standard deviation about them


def repeated_readings(x: Floats, y: Floats) -> Iterator[Repeats]:
    """For each input of x, [rows, inputs], that was read while y, [rows, targets], was held."""
    if not len(y) or not np.isfinite(y).all():
        return
    levels = set_points(y).max() + 1
    if not 1 < levels <= len(x) / _LEAST_REPEATS:
        return
    for column, readings in enumerate(x.T):
        labels = set_points(np.column_stack([np.delete(x, column, axis=1), y]))
        often = np.bincount(labels)[labels] >= _LEAST_REPEATS
        if often.mean() <= 0.5:
            continue
        medians = pd.Series(readings).groupby(labels).transform("median").to_numpy()
        sizes, step = pd.Series(np.abs(readings - medians)), np.ptp(medians) / levels
        one_count = float((readings % 1 == 0).all())
        noise = max(sizes[often].quantile(_ONE_DEVIATION), _LEAST_NOISE * step, one_count)
        if _CLEAR_STEP * noise < step:
            # On a rail, or at both sides of a peak, many rows share a target but are no repeats.
            own = sizes.groupby(labels).transform("quantile", _ONE_DEVIATION, "lower").to_numpy()
            repeated = often & (own < _CLEAR_STEP * noise)
            yield Repeats(column, repeated, medians, noise)
