"""Targets that saturate, as a tank that overflows or a sensor at the end of its range does.

Such a target runs into its greatest or least value at speed, and then repeats it exactly for far
longer than it repeats any other. No bell can follow that corner, but an output's bounds do.
"""

from dataclasses import replace

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.model import Floats
from rbfpso.options import Options

_LEAST_SAMPLES = 8  # on the rail, in a row
_LONGER = 4  # times the longest that any other value is repeated: a coarse sensor repeats them all


def with_rails(options: Options, dataset: Dataset) -> tuple[Options, tuple[str, ...]]:
    """With the targets' rails as their bounds, and a note of each. The user's own bounds stand."""
    if options.bounds is not None:
        return options, ()
    bounds, notes = {}, []
    for name in dataset.targets:
        values = dataset.values[:, dataset.columns.index(name)]
        low, high = _rails(values[np.isfinite(values)])
        if rails := [f"{end:g}" for end in (low, high) if end is not None]:
            bounds[name] = low, high
            notes.append(f"{name} saturates at {' and '.join(rails)}, and so does the model")
    return replace(options, bounds=bounds or None), tuple(notes)


def _rails(values: Floats) -> tuple[float | None, float | None]:
    """The least and the greatest value, or None for one that is no rail."""
    firsts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)  # of each run of equal values
    levels, lengths = values[firsts], np.diff(firsts, append=len(values))
    inside = (levels > levels.min(initial=np.inf)) & (levels < levels.max(initial=-np.inf))
    if not inside.any():
        return None, None
    steps = np.abs(np.diff(levels, prepend=levels[0]))
    arrivals = np.maximum(steps, np.append(0, steps[:-1]))  # the rail cuts the last step short
    held = lengths >= max(_LEAST_SAMPLES, _LONGER * lengths[inside].max())
    rails = levels[held & (arrivals > np.median(steps))].tolist()
    low, high = (float(end) if end in rails else None for end in (levels.min(), levels.max()))
    return low, high
