"""Choosing the rows that a fit does not see."""

from dataclasses import replace

import numpy as np

from rbfpso.fit.training_set import TrainingSet
from rbfpso.model import Flags, Ints, Reals

FOLDS = 5
LEAST_INSIDE = 0.3  # of the held rows: with fewer within the others' range, all are scored
_STRETCHES_PER_FOLD = 2  # of a plant, so that a fold sees more than one regime


def fold_labels(data: TrainingSet, seed: int, folds: int = FOLDS) -> Ints:
    """[rows]: each row's fold. Repeats share a fold; in a log, folds are stretches of time."""
    if data.dynamics is not None or data.rows.is_log:
        each = _STRETCHES_PER_FOLD if data.dynamics else 1
        stretches = np.arange(len(data)) * min(folds * each, len(data)) // len(data)
        return (folds - 1 - stretches) % folds
    groups = data.rows.set_points
    return (np.random.default_rng(seed).permutation(groups.max() + 1) % folds)[groups]


def within_the_others(columns: Reals, held: Flags) -> Flags:
    """[columns, rows] -> [rows]: the held rows that are within the range of those not held.

    A fit on every row never has to reach past its range, so that is not held against a fold's.
    """
    inside = held.copy()
    for values in columns:
        others = values[~held]
        inside &= (values >= others.min()) & (values <= others.max())
    return inside


def hold_out(data: TrainingSet, seed: int) -> tuple[TrainingSet, TrainingSet]:
    """Rows to fit and rows to check on: the user's validation rows, or else one fold."""
    if data.given_validation is not None:
        return data, replace(data, rows=data.given_validation)
    held = fold_labels(data, seed) == 0
    return data.take(~held), data.take(held)
