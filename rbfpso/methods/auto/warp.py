"""Choosing the columns to take by their logarithm.

A choice is scored by how well plain polynomials then fit, since whatever is simple for them is
simple for a network too. With rₖ the misses of the polynomial of degree k, in tolerances,

    score = Σ targets, mean over k of ½ ln(mean rₖ² + 1)  +  the prices of the logarithms

This is the profile likelihood of Box and Cox (An Analysis of Transformations, 1964), extended to
the inputs. The choice starts from none, the skewed columns or all, and changes one at a time.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import sampled
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.contract import FINEST, shares_of
from rbfpso.model import IDENTITY, LOGARITHM, Flags, Floats, Input, Output
from rbfpso.options import Options

# Rows in some scaling, and each one's unit of error in it, [rows, targets].
Scaled = Callable[[TrainingSet], tuple[TrainingSet, Floats]]

_LEAST_RATIO = 2.0  # of a column's ends: over a narrower range a logarithm is nearly straight
_WIDE_RATIO, _DECADES_RATIO = 8.0, 100.0  # over fewer decades, errors are judged in plain units
_SKEW_MARGIN, _SKEW_ROWS = 0.3, 20_000  # what a log must take off the skewness, on a sample
_SCORED_ROWS, _ROWS_PER_TERM = 1500, 8  # enough to rank the choices
_PRICE = 0.12  # of a logarithm, which is slow on a chip: it must take this share off the error
_ON_A_CHIP = 3.0  # times the price: within a budget, a logarithm takes the place of several nodes
_ROUGH = 0.02  # of the value: a log that fits so well is kept, however uneven its errors
_UNEVEN = 1.5  # the smallest quarter's relative error over the rest's; relative noise gives 1
_DECADES_BONUS = 3.0  # prices: a target over decades should stay positive, and err by a share


def wide(values: Floats, ratio: float = _WIDE_RATIO) -> Flags:
    """[columns]: those that are positive, and grow by more than this ratio."""
    return (values.min(axis=0) > 1e-30) & (values.max(axis=0) > ratio * values.min(axis=0))


def skewed(values: Floats, ratio: float = _WIDE_RATIO) -> Flags:
    """[columns]: the wide ones that their logs spread more evenly."""
    found = wide(values, ratio)
    sample = sampled(values, _SKEW_ROWS)[:, found]
    found[found] = _skew(np.log(sample)) < _skew(sample) - _SKEW_MARGIN
    return found


def spans_decades(y: Floats) -> Flags:
    """[targets]. One that merely comes near zero does not: its log would have a long low tail."""
    return skewed(y, _DECADES_RATIO)


def judged_by_shares(data: TrainingSet, options: Options) -> Flags:
    """[targets]: those that need their logarithm, because an option limits their relative error.

    A worst error can be weighted by the reading instead, until float32 loses the small ones.
    """
    names = [column.name for column in data.outputs]
    worst = shares_of(options.max_error, names) & wide(data.rows.y, _DECADES_RATIO)
    return worst | shares_of(options.goal, names)


def with_logs(
    data: TrainingSet, relative: Flags, labels: Scaled | None = None, on_a_chip: bool = False
) -> TrainingSet:
    """With the best choice of logarithms, for the rows or else for `labels` made from them.

    `relative`, [targets], are those whose error was asked for as a share of the reading.
    """
    x, y = data.rows.x, data.rows.y
    if labels is None:
        # Measured rows are fitted with even weights, so a log also says what an error is worth.
        targets = _errs_by_a_share(data) | relative & wide(y, _LEAST_RATIO)
        possible = np.append(wide(x), targets)
    else:
        targets, possible = spans_decades(y) | relative, wide(np.hstack([x, y]), _LEAST_RATIO)
    # Nodes resolve a skewed input's crowded end badly, which no polynomial's error shows.
    favoured = skewed(x) & (labels is None and not on_a_chip)
    prices = _PRICE * np.append(np.where(favoured, -1, 1), np.where(targets, -_DECADES_BONUS, 1))
    prices[: len(x.T)] *= _ON_A_CHIP if on_a_chip else 1
    asked = possible & np.append([False] * len(x.T), relative)

    def score(logs: Flags) -> float:
        squares = np.mean(_misses(*(labels or _measured)(warped(data, logs))) ** 2, axis=2)
        return float(np.log(squares + 1).mean(axis=1).sum() / 2 + prices @ logs)

    starts = {tuple(logs & possible | asked) for logs in (asked, prices < 0, possible)}
    if len(starts) == 1:
        return warped(data, asked)
    scores = {start: score(np.array(start)) for start in sorted(starts)}
    for flip in np.diag(possible)[possible & ~asked]:
        trial = tuple(flip ^ min(scores, key=scores.__getitem__))
        scores[trial] = scores.get(trial) or score(np.array(trial))
    return warped(data, np.array(min(scores, key=scores.__getitem__)))


def warped(data: TrainingSet, logs: Flags) -> TrainingSet:
    """With logs on these of the inputs and then the targets, which are scaled by the rows."""
    transforms = (LOGARITHM if each else IDENTITY for each in logs)
    inputs = tuple(Input.spanning(c.name, *c.range, next(transforms)) for c in data.inputs)
    pairs = zip(data.outputs, data.rows.y.T, strict=True)
    outputs = tuple(Output.standardising(c.name, y, next(transforms)) for c, y in pairs)
    return replace(data, inputs=inputs, outputs=outputs)


def _errs_by_a_share(data: TrainingSet) -> Flags:
    """[targets]: those that span decades, unless their small values are lost in the noise."""
    found = spans_decades(data.rows.y) & (data.dynamics is None)
    if found.any():
        logged, units = _measured(warped(data, np.append(skewed(data.rows.x), found)))
        scales = [column.scale for column in logged.outputs]
        shares = np.abs(_misses(logged, units)[:, -1].T) * units * scales
        small = logged.t <= np.quantile(logged.t, 0.25, axis=0)
        low, others = (np.sqrt(np.average(shares**2, 0, part)) for part in (small, ~small))
        found &= (np.median(shares, axis=0) < _ROUGH) | (low < _UNEVEN * others)
    return found


def _measured(data: TrainingSet) -> tuple[TrainingSet, Floats]:
    """A sample of the rows. Each one's unit is a fixed small error in the user's units.

    For a log, that is the error at the geometric mean, as the change of variable requires.
    """
    data = data.take(np.sort(sampled(np.arange(len(data)), _SCORED_ROWS)))
    slopes = [c.scale * c.transform.inverse_slope(c.offset) for c in data.outputs]
    units = FINEST * data.rows.y.std(axis=0) / slopes + 1e-30
    return data, units / np.sqrt(data.rows.weights / data.rows.weights.mean())[:, None]


def _misses(data: TrainingSet, units: Floats) -> Floats:
    """[targets, degrees, rows]: those of the polynomial of each degree, in these units."""
    basis = Basis.of(data.z, len(data) // _ROWS_PER_TERM)
    misses, values = [], basis(data.z)
    for t, unit in zip(data.t.T, units.T, strict=True):
        weighted, wanted = values / unit, (t / unit)[:, None]
        fitted = weighted.T @ basis.solved(weighted @ weighted.T, weighted @ wanted)
        misses.append((fitted - wanted)[..., 0])
    return np.array(misses)


def _skew(x: Floats) -> Floats:
    centred = x - x.mean(axis=0)
    return np.abs(((centred / (centred.std(axis=0) + 1e-300)) ** 3).mean(axis=0))
