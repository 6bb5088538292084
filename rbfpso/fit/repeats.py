"""Telling which rows are readings of one set point.

Rows with equal inputs are repeats. So are rows whose inputs are only nearly equal, if they form
tight clusters with wide gaps between them. The clusters are found by cutting each column at every
gap wider than a tolerance, and the tolerance is one at which their number has a plateau.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from rbfpso.model import Flags, Floats, Ints

Array = TypeVar("Array", Floats, Ints)

FEW_LEVELS = 3  # no more than these, and leaving rows out cannot check a model between them
_TOLERANCES = 0.09 / 3.0 ** np.arange(6)  # of an input's span; each is checked by the one before
_AGREEMENT = 0.9  # of the number of clusters, between one tolerance and the next
_MOST_POINTS = 0.7  # of the distinct rows: clusters that merge fewer are chance, not a design
_TWINS, _TWIN_ROWS = 0.98, 500  # a correlation, and the rows that it is taken on
_TRIAL_ROWS = 10_000  # the tolerance is chosen on a sample, to bound the time


def exact_repeats(x: Floats) -> Ints:
    """[rows]: a label from 0 that is shared by the rows with the same values."""
    # One projection tells rows apart many times faster than sorting them whole.
    key = np.zeros(len(x))
    weights = np.random.default_rng(0).uniform(1, 2, size=(len(x.T),))
    for column, weight in zip(x.T, weights, strict=True):
        key += weight * _shares(column)
    return np.unique(key, return_inverse=True)[1]


def set_points(x: Floats) -> Ints:
    """[rows]: a label from 0 that is shared by exact or noisy repeats of the inputs, x.

    Repeats make clusters that are small against the gaps between them, so the same clusters show
    at one tolerance and at three times that. A sweep or a random design has no such plateau.
    """
    exact = exact_repeats(x)
    trial = sampled(x, _TRIAL_ROWS)
    distinct, coarser = (exact if trial is x else exact_repeats(trial)).max() + 1, 0
    for tolerance in _TOLERANCES:
        labels = _clusters(trial, tolerance)
        if (count := labels.max() + 1) > _MOST_POINTS * distinct:
            break
        # A few clusters among single rows are a sweep that is finer where the curve bends.
        repeated = np.mean(np.bincount(labels) > 1) >= 0.5
        on_plateau = _AGREEMENT * count <= coarser
        if on_plateau and repeated and _tight(trial, labels, tolerance).mean() > 0.5:
            labels = labels if trial is x else _clusters(x, tolerance)
            labels = np.where(_tight(x, labels, tolerance), labels, -1 - exact)
            return np.unique(labels, return_inverse=True)[1]
        coarser = count
    return exact


def levels(column: Floats) -> Floats:
    """The values that one column was set to, in rising order."""
    values = column[:, None]
    return np.sort(averaged(values, set_points(values), np.ones(len(values)))[:, 0])


def uncopied(rows: Floats) -> Flags:
    """[rows]: where most come k times, one in k of each. Copies are not further evidence."""
    labels = exact_repeats(rows)
    counts, kept = np.bincount(labels), np.ones(len(rows), bool)
    if (typical := int(np.median(counts))) > 1:
        order = np.argsort(labels, kind="stable")
        copy_number = np.arange(len(rows)) - (counts.cumsum() - counts)[labels[order]]
        kept[order] = copy_number % typical == 0
    return kept


def correlations(x: Floats) -> Floats:
    """[columns, columns]: how closely they rise and fall together, in values or else in ranks."""
    columns = sampled(x, _TWIN_ROWS).T
    with np.errstate(all="ignore"):  # a constant column gives NaN, which passes no threshold
        return np.abs([np.atleast_2d(np.corrcoef(v)) for v in (columns, ranks(columns))]).max(0)


def twins(x: Floats) -> list[tuple[int, int]]:
    """The pairs of columns that say nearly the same."""
    return [(i, j) for i, j in np.argwhere(np.triu(correlations(x) > _TWINS, 1)).tolist()]


def ranks(columns: Floats) -> Floats:
    """[columns, rows]. Equal values share one."""
    return np.array([np.searchsorted(np.sort(values), values) for values in columns], float)


def averaged(values: Floats, labels: Ints, weight: Floats) -> Floats:
    """[rows, columns] -> [labels, columns]."""
    sums = [np.bincount(labels, weight * column) for column in values.T]
    return np.transpose(sums / np.bincount(labels, weight))


def farthest_first(
    distances_from: Callable[[int], Floats], distances: Floats, most: int, close: float = -np.inf
) -> tuple[list[int], Ints]:
    """Rows that are each the farthest from those before, and every row's nearest among them.

    `distances` picks the first. It stops at `most`, or once every row is `close` to one.
    """
    chosen: list[int] = []
    nearest = np.zeros(len(distances), np.intp)
    while len(chosen) < most and distances.max() >= close:
        own = distances_from(row := int(distances.argmax()))
        nearest[own < distances], distances = len(chosen), np.minimum(distances, own)
        chosen.append(row)
    return chosen, nearest


def sampled(rows: Array, most: int) -> Array:
    """At random, since a stride could keep step with a grid."""
    rng = np.random.default_rng(0)
    return rows if len(rows) <= most else rows[rng.choice(len(rows), most, replace=False)]


def _shares(columns: Floats) -> Floats:
    """Each from 0 to 1, along the last axis."""
    rises = columns - columns.min(axis=-1, keepdims=True)
    return rises / (rises.max(axis=-1, keepdims=True) + 1e-300)


def _clusters(x: Floats, tolerance: float) -> Ints:
    """Split at every gap this wide, in any input or its logarithm, and again in each part."""
    columns = _shares(np.vstack([x.T, np.log(x.T[x.min(axis=0) > 0])]))
    labels, count = np.zeros(len(x), np.intp), 0
    while count < (count := labels.max() + 1) < len(x):
        for column in columns:
            places = 2 * labels + column
            order = np.argsort(places)
            labels[order[0]], labels[order[1:]] = 0, np.cumsum(np.diff(places[order]) > tolerance)
    return labels


def _tight(x: Floats, labels: Ints, tolerance: float) -> Flags:
    """[rows]: whether its cluster is a point, and not a stretch of a sweep."""
    shares = _shares(x.T).T
    offsets = np.abs(shares - averaged(shares, labels, np.ones(len(x)))[labels]).max(axis=1)
    return (np.bincount(labels, offsets > 2 * tolerance) == 0)[labels]
