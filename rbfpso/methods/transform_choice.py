"""The one selector of the columns' transforms, such as the logarithm.

A choice gives each input and each target one of `TRANSFORMS`. The choice that wins has the least

    ln(the RMS error of a simple fit on the transformed columns) + the prices of the transforms.

For a table the simple fits are plain polynomials, since whatever is simple for them is simple for a
network too. With rₖ the misses of the polynomial of degree k, in tolerances, the first term is

    Σ targets, mean over k of ½ ln(mean rₖ² + 1).

This is the profile likelihood of Box and Cox (An Analysis of Transformations, 1964), extended to
the inputs. A production run gives the likelihood of its mixed model in its place.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import sampled
from rbfpso.fit.spread import grows_by_decades, skewed, spans_decades
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.contract import FINEST, shares_of
from rbfpso.model import IDENTITY, LOGARITHM, Flags, Floats, Input, Output
from rbfpso.model.transforms import TRANSFORMS, Transform
from rbfpso.options import Options

Choice = tuple[Transform, ...]  # one for each input, and then one for each target
Offer = dict[Transform, float]  # the transforms that a column may take, each with its price
# Rows in some scaling, and each one's unit of error in it, [rows, targets].
Scaled = Callable[[TrainingSet], tuple[TrainingSet, Floats]]

_LEAST_BEND = 2.0  # the ratio of a transform's slopes at a column's ends: less is nearly straight
_SCORED_ROWS, _ROWS_PER_TERM = 1500, 8  # enough to rank the choices
_PRICE = 0.12  # of a transform, which is slow on a chip: it must take this share off the error
_DECADES_BONUS = 3.0  # prices: a target over decades should stay positive, and err by a share
_ROUGH = 0.02  # of the value: a logarithm that fits so well is kept, however uneven its errors
_SMALL_VALUES = 0.25  # the share of the rows, from the smallest up, whose errors are compared
_UNEVEN = 1.5  # their relative error over that of the rest; relative noise gives 1


def offer(values: Floats, transforms: Sequence[Transform] = TRANSFORMS) -> Offer:
    """The identity, which is free, and each transform that admits this column and bends it."""
    ends = np.array([values.min(), values.max()])
    found: Offer = {IDENTITY: 0.0}
    for transform in transforms:
        if ends[0] > transform.least:
            slopes = transform.inverse_slope(ends)
            if slopes.max() > _LEAST_BEND * slopes.min():
                found[transform] = _PRICE
    return found


def best_choice(
    offers: Sequence[Mapping[Transform, float]], log_error: Callable[[Choice], float]
) -> Choice:
    """The choice with the least error and prices that a local search finds.

    From the cheapest choice, it tries each column's other transforms, one column at a time. Some
    pay only together, so it does the same from the best choice of one transform for all columns.
    """

    @cache
    def score(choice: Choice) -> float:
        return log_error(choice) + sum(own[each] for own, each in zip(offers, choice, strict=True))

    cheapest = tuple(min(own, key=own.__getitem__) for own in offers)
    if all(len(own) == 1 for own in offers):
        return cheapest
    starts = [
        tuple(each if each in own else other for own, other in zip(offers, cheapest, strict=True))
        for each in TRANSFORMS
    ]

    def improved(best: Choice) -> Choice:
        for k, own in enumerate(offers):
            best = min([best, *((*best[:k], each, *best[k + 1 :]) for each in own)], key=score)
        return best

    return min(improved(cheapest), improved(min([cheapest, *starts], key=score)), key=score)


def transformed(data: TrainingSet, choice: Choice) -> TrainingSet:
    """With these transforms. The targets are scaled anew, by the rows."""
    transforms = iter(choice)
    inputs = tuple(Input.spanning(c.name, *c.range, next(transforms)) for c in data.inputs)
    pairs = zip(data.outputs, data.rows.y.T, strict=True)
    outputs = tuple(Output.standardising(c.name, y, next(transforms)) for c, y in pairs)
    return replace(data, inputs=inputs, outputs=outputs)


def logarithms(columns: Flags) -> Choice:
    """The choice of a logarithm for these columns, and of no transform for the others."""
    return tuple(LOGARITHM if each else IDENTITY for each in columns)


def judged_by_shares(data: TrainingSet, options: Options) -> Flags:
    """[targets]: those that need their logarithm, because an option limits their relative error.

    A worst error can be weighted by the reading instead, until float32 loses the small ones.
    """
    names = [column.name for column in data.outputs]
    worst = shares_of(options.max_error, names) & grows_by_decades(data.rows.y)
    return worst | shares_of(options.goal, names)


def with_best_transforms(
    data: TrainingSet, relative: Flags, labels: Scaled | None = None, slowness: float = 0.0
) -> TrainingSet:
    """With the best choice for the rows, or else for `labels` made from them.

    `relative`, [targets], are those whose error was asked for as a share of the reading.
    `slowness` is the share of a chip's budget that one input's transform takes. The first then adds
    that share to the error, the second twice as much, and so on, as ever less is left for nodes.
    """
    x, y = data.rows.x, data.rows.y
    offers = [offer(values, data.transforms) for values in x.T]
    if labels is None:
        # Nodes resolve a skewed input's crowded end badly, which no polynomial's error shows.
        for i in np.flatnonzero(skewed(x)):
            offers[i][LOGARITHM] = -_PRICE
    over_decades = spans_decades(y) if labels else _errs_by_a_share(data)
    for values, is_relative, is_over_decades in zip(y.T, relative, over_decades, strict=True):
        own = offer(values, data.transforms)
        if is_relative and LOGARITHM in own:
            own = {LOGARITHM: 0.0}
        elif labels is None:
            # Measured rows are fitted with even weights, so a transform of the target would also
            # say what an error is worth.
            own = {IDENTITY: 0.0}
        if is_over_decades:
            own[LOGARITHM] = -_DECADES_BONUS * _PRICE
        offers.append(own)

    def log_error(choice: Choice) -> float:
        misses = _misses(*(labels or _measured)(transformed(data, choice)))
        count = sum(not each.linear for each in choice[: len(data.inputs)])
        for_cycles = slowness * count * (count + 1) / 2
        return float(np.log(np.mean(misses**2, axis=2) + 1).mean(axis=1).sum() / 2) + for_cycles

    return transformed(data, best_choice(offers, log_error))


def _errs_by_a_share(data: TrainingSet) -> Flags:
    """[targets]: those that span decades, unless their small values are lost in the noise."""
    found = spans_decades(data.rows.y) & (data.dynamics is None)
    if found.any():
        choice = logarithms(np.append(skewed(data.rows.x), found))
        trial, units = _measured(transformed(data, choice))
        scales = [column.scale for column in trial.outputs]
        shares = np.abs(_misses(trial, units)[:, -1].T) * units * scales
        small = trial.t <= np.quantile(trial.t, _SMALL_VALUES, axis=0)
        low, others = (np.sqrt(np.average(shares**2, 0, part)) for part in (small, ~small))
        found &= (np.median(shares, axis=0) < _ROUGH) | (low < _UNEVEN * others)
    return found


def _measured(data: TrainingSet) -> tuple[TrainingSet, Floats]:
    """A sample of the rows. Each one's unit is a fixed small error in the user's units.

    For a logarithm, that is the error at the geometric mean, as the change of variable requires.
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
