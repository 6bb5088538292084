"""Choosing among candidate models: the cheapest that is not measurably worse than the best.

Every candidate of a run is scored on the same checks, which are held-out rows, samples of a free
run, or points labelled by a predictive distribution. With sᵢ its squared error on check i, and bᵢ
that of the candidate whose mean is least, it is a close call if

    mean(s − b) ≤ max(NEGLIGIBLE · mean(b), the standard error of mean(s − b)).

This is the one-standard-error rule of Breiman and others (Classification and Regression Trees,
1984), on paired differences. Where neighbouring checks share their errors, only whole stretches are
independent, and the rule is applied to the logarithms of the stretches' mean squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from rbfpso.model import Floats

Candidate = TypeVar("Candidate")

NEGLIGIBLE = 0.02  # of a mean square error, which is 1% of the RMSE
_ROUNDING = 1e-11  # a standardised mean square error that float32 would blur
_WIDEST_MARGIN = 0.1  # of the best mean square error, so that one blunder cannot excuse all
# Between stretches, a mean square error within the first factor is always a close call, since later
# data will differ from every stretch. One beyond the second never is.
_STRETCH_FACTORS = (1.2, 2.0)


@dataclass(frozen=True, eq=False)
class Entry(Generic[Candidate]):
    """A candidate, its standardised squared error on each check, and what it costs to run."""

    candidate: Candidate
    squares: Floats  # [checks], the same checks for every entry, averaged over the targets
    cost: float

    @property
    def mean_square(self) -> float:
        """Infinite for a candidate that ran away."""
        mean = float(self.squares.mean())
        return mean if np.isfinite(mean) else np.inf


def most_accurate(entries: Sequence[Entry[Candidate]]) -> Entry[Candidate]:
    return min(entries, key=lambda entry: entry.mean_square)


def winner(entries: Sequence[Entry[Candidate]], stretches: int = 0) -> Entry[Candidate]:
    """The cheapest of the close calls. See `is_close` for `stretches`."""
    best = most_accurate(entries)
    close = [entry for entry in entries if entry is best or is_close(entry, best, stretches)]
    return min(close, key=lambda entry: (entry.cost, entry.mean_square))


def is_close(entry: Entry[Candidate], best: Entry[Candidate], stretches: int = 0) -> bool:
    """Whether `entry` is not measurably worse than `best`.

    If the checks are in time order and share their errors, `stretches` is the number of equal
    stretches, two or more, that they fall into.
    """
    if entry.mean_square == np.inf:
        return False
    loss = entry.mean_square - best.mean_square
    if loss <= NEGLIGIBLE * best.mean_square + _ROUNDING:
        return True
    if not stretches:
        return bool(loss <= standard_error(entry.squares - best.squares, best.mean_square))
    own, least = (
        np.array([part.mean() + 1e-30 for part in np.array_split(each.squares, stretches)])
        for each in (entry, best)
    )
    log_ratios = np.log(own / least)
    margin = 2 * log_ratios.std(ddof=1) / np.sqrt(stretches)
    return bool(log_ratios.mean() <= np.clip(margin, *np.log(_STRETCH_FACTORS)))


def standard_error(differences: Floats, least_mean_square: float) -> Floats:
    """Of the mean of differences in squared error, [..., checks], up to the widest margin."""
    error = differences.std(axis=-1) / np.sqrt(differences.shape[-1])
    return np.minimum(error, _WIDEST_MARGIN * least_mean_square)
