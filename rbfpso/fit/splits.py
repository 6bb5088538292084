"""Choosing the rows that a fit does not see, and those that it is scored on.

This is k-fold cross-validation (Stone, 1974), with three cares. Repeats of a set point share a
fold, or a fit would have seen what it is scored on. The folds of a time series are stretches, since
neighbouring rows share their errors. And a row outside the range of those that were fitted is not
scored, since the final model never has to reach so far.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rbfpso.fit.repeats import sampled
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.model import Flags, Floats, Ints

FOLDS = 5  # the papers' methods hold out one of these
_LEAST_INSIDE = 0.3  # of the held rows: with fewer within the others' range, all are scored
_STRETCHES_PER_FOLD = 2  # of a plant, so that a fold sees more than one regime
_TABLE_FOLDS = 8  # a fit then sees nearly as many rows as the final one
_SMALL_TABLE = 200  # rows: so few that every one must be scored
_SCORED_ROWS = 10_000  # of a fold: more would only take longer
_EXCURSION = 0.25  # of the other stretches' range: later data does stray past it, but not so far


class Fold(NamedTuple):
    fitted: Flags  # [rows]
    scored: Rows  # the weights of all the folds' scored rows have a mean of 1


def held_out_folds(data: TrainingSet, seed: int, count: int = 4) -> list[Fold]:
    """The folds on which every candidate for a table is scored: `count` of them, or a few more."""
    if data.given_validation is not None:
        everything = np.ones(len(data), bool)
        pairs = [(everything, _thinned(data.given_validation))] * count
    else:
        split = _stretches if data.rows.time_series else _random_folds
        pairs = [(fit, _thinned(data.rows.take(held))) for fit, held in split(data, seed, count)]
    mean = np.concatenate([rows.weights for _, rows in pairs]).mean()
    return [Fold(fitted, replace(rows, weight=rows.weights / mean)) for fitted, rows in pairs]


def _thinned(rows: Rows) -> Rows:
    return rows.take(np.sort(sampled(np.arange(len(rows.x)), _SCORED_ROWS)))


def _random_folds(data: TrainingSet, seed: int, count: int) -> list[tuple[Flags, Flags]]:
    labels = fold_labels(data, seed, _TABLE_FOLDS)
    if labels.max() < count - 1:  # too few set points for any to be spared whole
        labels = np.argsort(np.lexsort(data.rows.x.T)) % _TABLE_FOLDS
    held = [labels == k for k in range(labels.max() + 1 if len(data) <= _SMALL_TABLE else count)]
    inside = [_within_the_others(data.rows.x.T, fold) for fold in held]
    scored = inside if np.sum(inside) >= _LEAST_INSIDE * np.sum(held) else held
    return [(~fold, fold) for fold in scored]


def _stretches(data: TrainingSet, seed: int, count: int) -> list[tuple[Flags, Flags]]:
    """Of a time series. Rows that go far beyond all other stretches are an excursion.

    No fit could predict an excursion that it has not seen, and holding one out would make all
    models look equally bad. So every fold fits it, and scores its own share of those rows.
    """
    labels = fold_labels(data, seed, count)
    held = [labels == k for k in range(count)]
    usual = np.any([_within_the_others(data.z.T, fold, _EXCURSION) for fold in held], axis=0)
    shares = np.arange(len(data)) % count
    return [(~(fold & usual), np.where(usual, fold, shares == k)) for k, fold in enumerate(held)]


def fold_labels(data: TrainingSet, seed: int, folds: int = FOLDS) -> Ints:
    """[rows]: each row's fold. Repeats share a fold; those of a time series are stretches."""
    if data.dynamics is not None or data.rows.time_series:
        each = _STRETCHES_PER_FOLD if data.dynamics else 1
        stretches = np.arange(len(data)) * min(folds * each, len(data)) // len(data)
        return (folds - 1 - stretches) % folds
    groups = data.rows.set_points
    return (np.random.default_rng(seed).permutation(groups.max() + 1) % folds)[groups]


def _within_the_others(columns: Floats, held: Flags, margin: float = 0.0) -> Flags:
    """[columns, rows] -> [rows]: the held rows that are within the range of those not held.

    A fit on every row never has to reach past its range, so that is not held against a fold's.
    The range is first widened at each end by `margin` times itself.
    """
    inside = held.copy()
    for values in columns:
        others = values[~held]
        room = margin * np.ptp(others)
        inside &= (values >= others.min() - room) & (values <= others.max() + room)
    return inside


def hold_out(data: TrainingSet, seed: int) -> tuple[TrainingSet, TrainingSet]:
    """Rows to fit and rows to check on: the user's validation rows, or else one fold."""
    if data.given_validation is not None:
        return data, replace(data, rows=data.given_validation)
    held = fold_labels(data, seed) == 0
    return data.take(~held), data.take(held)
