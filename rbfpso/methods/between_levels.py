"""Between the levels that an input was set to, where no held-out row can check a model.

Every fold of a grid has the same levels, so a spike between two of them costs nothing there. A
model should follow Newton's series through its own values at the nearest levels: with two a line,
and with three a parabola. The term that would come next is about what the levels hide.

Two or three levels cannot show even that much. The input may itself be a bent reading, such as a
thermistor's, and then the curve leaves the series by a share of its whole change between levels.
The data cannot tell, so the printed error and the error bars allow for it. With the series
f(x) ≈ Σₖ Tₖ(x) through the nearest levels, and u the share of the way from the nearest to the next,

    variance = max( (f − Σ Tₖ)² + (the next term)²,  ((1 − u) · (f(x) − f(nearest level)) / 2)² ).

The second part, an arch, is only for two or three levels.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rbfpso.fit.repeats import FEW_LEVELS, exact_repeats, sampled
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.contract import Design, rms
from rbfpso.model import Floats, Model

_ROWS, _LEAST_ROWS, _SWEPT_ROWS = 1000, 200, 20_000  # these bound the time
_MOST_LEVELS = 64  # no node is narrow enough to hide between more
_NEAREST = 7  # levels in a series: enough to tell a smooth curve from an edge
_CROSSED = 0.1  # of an input's variance: with less of its own, it cannot move alone
_EVEN = 0.5  # of the fullest: clusters of values that are less evenly filled were not set
_LEEWAY = 2.0  # times the last term of a series, which is about how far it errs
_BEND = 0.25  # of the change from the nearest level: how far a sharply bent curve is off a line


def stepped_inputs(data: TrainingSet, model: Model) -> list[int]:
    """Those that have few levels or were swept in steps, and may take any value between them.

    A switch may not: its few levels are consecutive whole numbers. Nor may one that others fix.
    """
    x, found = sampled(data.rows.x, _SWEPT_ROWS), []
    centred = (sampled(x, _ROWS) - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
    for i in np.flatnonzero(model.network.used_inputs & (data.dynamics is None)).tolist():
        if not 1 < len(steps := data.rows.levels[i]) <= _MOST_LEVELS:
            continue
        if len(steps) > FEW_LEVELS:
            sweeps = exact_repeats(np.delete(x, i, axis=1)).max() + 1
            free = 1 < sweeps <= (data.rows.set_points.max() + 1) / FEW_LEVELS
        else:
            others, own = np.delete(centred, i, axis=1), centred[:, i]
            free = np.var(own - others @ np.linalg.lstsq(others, own)[0]) > _CROSSED
            whole = np.array_equal(steps, round(steps[0]) + np.arange(len(steps)))
            free &= not whole or data.varying.sum() == 1
            counts = np.bincount(np.abs(x[:, [i]] - steps).argmin(axis=1))
            free &= len(np.unique(x[:, i])) == len(steps) or counts.min() > _EVEN * counts.max()
        if free:
            found.append(i)
    return [] if not found or data.rows.time_series else found


def joined_levels(data: TrainingSet, model: Model) -> tuple[Rows, Floats, Floats]:
    """Rows moved between the levels, and labelled by the series where the model strays from it.

    With them come two RMSEs: the model's on these labels, and what the levels may hide.
    """
    moved, (astray, unseen) = data.rows.take(np.arange(0)), np.zeros((2, len(model.outputs)))
    for i, rows in _moved_rows(data, model):
        labels, strays, hidden = _joined(model, rows.x, i, data.rows.levels[i])
        astray, unseen = np.hypot(astray, rms(strays)), np.hypot(unseen, rms(hidden))
        moved = moved.joined(replace(rows, y=labels))
    return moved, astray, unseen


def variance_between_levels(design: Design, data: TrainingSet, x: Floats) -> Floats:
    """[rows, outputs]: the model's mean square error at x for lying off the levels of `data`."""
    variance = np.zeros((len(x), len(design.model.outputs)))
    for i in stepped_inputs(data, design.model):
        variance += _variance_along(design, x, i, data.rows.levels[i])
    return variance


def errors_between_levels(design: Design, data: TrainingSet) -> dict[int, Floats]:
    """For each stepped input, the RMS of that error over its range, [outputs]."""
    return {
        i: np.sqrt(_variance_along(design, rows.x, i, data.rows.levels[i]).mean(axis=0))
        for i, rows in _moved_rows(data, design.model)
    }


def _moved_rows(data: TrainingSet, model: Model) -> Iterator[tuple[int, Rows]]:
    """Each stepped input, and some rows in which it is moved evenly over its range."""
    rng, inputs = np.random.default_rng(0), stepped_inputs(data, model)
    for i in inputs:
        rows = data.rows.take(rng.integers(len(data), size=max(_ROWS // len(inputs), _LEAST_ROWS)))
        rows.x[:, i] = rng.uniform(*data.inputs[i].range, len(rows.x))
        yield i, rows


def _variance_along(design: Design, x: Floats, i: int, steps: Floats) -> Floats:
    model, variance = design.model, np.zeros((len(x), len(design.model.outputs)))
    if design.predictive is None:  # one of its own covers the model's smooth course already
        _, strays, hidden = _joined(model, x, i, steps)
        variance = strays**2 + hidden**2
    if len(steps) > FEW_LEVELS or model.population:
        return variance
    at_level = x.copy()
    place = np.interp(x[:, i], steps, range(len(steps)))
    at_level[:, i], way = steps[place.round().astype(int)], np.abs(place - place.round())
    change = model.errors(model.forward(x)[0], model.forward(at_level)[0])
    # A bend is an arch, so it has most of its height well before the middle.
    return np.maximum(variance, (2 * (1 - way[:, None]) * _BEND * change) ** 2)


def _joined(model: Model, x: Floats, i: int, steps: Floats) -> tuple[Floats, Floats, Floats]:
    """Along input i, each [rows, outputs]: the labels, the model's misses, and the next term."""
    scaling, network, unscaling = model.stages
    order = np.arange(len(steps))
    nearest = np.abs(np.interp(x[:, i], steps, order) - order[:, None]).argsort(axis=0)[:_NEAREST]
    places = np.repeat(x[None], len(nearest) + 1, axis=0)
    places[1:, :, i] = steps[nearest]
    z = np.array([scaling.forward(each.T) for each in places])
    t = np.array([network.forward(each) for each in z])
    terms = _newton_terms(z[1:, i], t[1:], z[0, i])
    joined, last = np.sum(terms, axis=0), terms[-1]
    if len(steps) > FEW_LEVELS:
        joined = np.where(np.abs(t[0] - joined) <= _LEEWAY * np.abs(last), t[0], joined)
    # The terms are taken to go on shrinking, but no faster than a bend's. A line shows no rate.
    rate = (rms(last.T) / (rms(terms[-2].T) + 1e-300) * (len(steps) > 2)).clip(_BEND, 1)
    following = (rate * last.T).T
    y, own, other = (unscaling.unscaled(each).T for each in (joined, t[0], joined + following))
    return y, own - y, other - y


def _newton_terms(knots: Floats, values: Floats, at: Floats) -> list[Floats]:
    """Of the polynomial through knots, [knots, rows], and values, [knots, outputs, rows]."""
    terms = [values[0]]
    for k in range(1, len(knots)):
        values = np.diff(values, axis=0) / (knots[k:] - knots[:-k])[:, None]
        terms.append(values[0] * (at - knots[:k]).prod(axis=0))
    return terms
