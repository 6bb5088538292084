"""How a column's values are spread, which says whether its logarithm is worth a thought.

Values are [rows, columns], and each answer is [columns].
"""

import numpy as np

from rbfpso.fit.repeats import sampled
from rbfpso.model import Flags, Floats

WIDE_RATIO = 8.0  # of a column's ends: over a narrower range, a logarithm changes little
_DECADES_RATIO = 100.0  # over fewer decades, errors are judged in plain units
_SKEW_MARGIN = 0.3  # what a logarithm must take off the skewness, so that chance does not decide
_SKEW_ROWS = 20_000  # more would only take longer


def wide(values: Floats, ratio: float = WIDE_RATIO) -> Flags:
    """Those that are positive, and grow by more than this ratio."""
    return (values.min(axis=0) > 1e-30) & (values.max(axis=0) > ratio * values.min(axis=0))


def skewed(values: Floats, ratio: float = WIDE_RATIO) -> Flags:
    """The wide ones that their logarithms spread more evenly."""
    found = wide(values, ratio)
    sample = sampled(values, _SKEW_ROWS)[:, found]
    found[found] = _skewness(np.log(sample)) < _skewness(sample) - _SKEW_MARGIN
    return found


def spans_decades(values: Floats) -> Flags:
    """One that merely comes near zero does not, as its logarithm would have a long low tail."""
    return skewed(values, _DECADES_RATIO)


def grows_by_decades(values: Floats) -> Flags:
    """Whether its ends are decades apart, however its values lie between them."""
    return wide(values, _DECADES_RATIO)


def _skewness(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    return np.abs(((centred / (centred.std(axis=0) + 1e-300)) ** 3).mean(axis=0))
