"""Labels between the rows of a sparse table, for a target that is monotone in an input.

A sweep is the rows that differ only in that input. Along it, the log of the slope is taken to be
linear from one interval's middle to the next. That curve cannot turn back, and unlike PCHIP it is
exact for an exponential, so it follows a knee or the tail of a step.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rbfpso.fit.repeats import averaged, set_points
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.contract import Design, rms
from rbfpso.model import Floats, Ints, Model

_POINTS = range(4, 101)  # in a sweep: fewer show no shape, and more need no help
_MOST_LABELS, _MOST_PARTS = 1200, 12  # parts of an interval
_FINE = (np.arange(32) + 0.5) / 32  # where in each interval the slope is summed
_FLATTEST = 0.003  # of the mean slope
_LEAST_BOW = 0.5  # the curve errs by about this share of its bow, up to all of it at a corner


class Sweeps(NamedTuple):
    labels: Rows
    sag: float  # in t: how far a typical row is from the chord of its neighbours
    noise: float  # the part of that which alternates from row to row, as a curve's would not
    bow: Floats  # [targets], in the user's units: the labels' RMS distance from straight lines


def sweeps_of(data: TrainingSet, free: Model, directions: Ints) -> Sweeps | None:
    """None if the table has none. The free fit labels any target that has no direction."""
    parts = min(_MOST_LABELS // (len(data) * directions.any(axis=0).sum()), _MOST_PARTS)
    tables, sags, unscaled = [], [], free.stages[2].unscaled
    for i in np.flatnonzero(directions.any(axis=0) * (parts > 1)).tolist():
        for z, measured, weights in _sweeps(data, i):
            at, runs = z[i], np.diff(z[i])
            z = z.mean(axis=1, keepdims=True).repeat(parts * len(runs) + 1, axis=1)
            z[i] = np.interp(np.arange(z.shape[1]) / parts, range(len(at)), at)
            t, straight = np.array([free.network.forward(z)] * 2)
            for k in np.flatnonzero(sign := directions[:, i]):
                rising = sign[k] * measured[k]
                t[k] = sign[k] * np.interp(z[i], *_rising_curve(at, rising, weights))
                straight[k] = np.interp(z[i], at, measured[k])
                sags.append(np.diff(np.diff(rising) / runs) / (1 / runs[1:] + 1 / runs[:-1]))
            x, y = free.stages[0].unscaled(z).T, unscaled(t).T
            tables.append((x, y, np.interp(z[i], at, weights), y - unscaled(straight).T))
    if not tables:
        return None
    x, y, weight, bows = map(np.concatenate, zip(*tables, strict=True))
    sag = np.concatenate(sags)
    noise = max(-np.median(sag[1:] * sag[:-1]), 0) ** 0.5
    return Sweeps(Rows(x, y, np.arange(len(x)), weight), np.median(np.abs(sag)), noise, rms(bows))


def _sweeps(data: TrainingSet, i: int) -> Iterator[list[Floats]]:
    """The z, t and weight of the set points along input i, each [columns, points], in order."""
    sweeps = set_points(data.z * (np.arange(len(data.inputs)) != i))
    for sweep in np.flatnonzero(np.bincount(sweeps) >= _POINTS[0]):
        z, t, share = (values[sweeps == sweep] for values in (data.z, data.t, data.rows.weights))
        if (points := set_points(z[:, [i]])).max() + 1 in _POINTS:
            means = averaged(z, points, share).T, averaged(t, points, share).T
            order = means[0][i].argsort()
            totals = np.bincount(points, share).astype(float)
            yield [values[..., order] for values in (*means, totals)]


def reassessed(design: Design, model: Model, sweeps: Sweeps, data: TrainingSet) -> Design:
    """With the teacher's doubt held near the sweeps' bow, as the model follows them and not it."""
    if (belief := design.belief) is None:
        return design
    most = np.hypot(sweeps.bow, 2 * data.rows.rmse(model))  # twice, as it has fitted their noise
    estimate = np.clip(design.validation_rmse, _LEAST_BOW * sweeps.bow, most)
    share = np.where(sweeps.bow > 0, estimate / design.validation_rmse, 1)

    def reassessed_belief(x: Floats) -> tuple[Floats, Floats]:
        return model.forward(x)[0], share * belief(x)[1]

    return replace(design, validation_rmse=share * design.validation_rmse, belief=reassessed_belief)


def _rising_curve(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Many points on it. It is drawn along whichever of x and y was set in more even steps."""
    from scipy.optimize import isotonic_regression  # slow to import

    y = isotonic_regression(y, weights=weights).x
    runs, rises = np.diff(x), np.diff(y)
    if rises.all() and rises.std() / rises.mean() < runs.std() / runs.mean():
        return _log_linear(y, x)[::-1]
    return _log_linear(x, y)


def _log_linear(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    from scipy.interpolate import make_interp_spline

    runs, rises = np.diff(x)[:, None], np.diff(y)[:, None]
    logs = np.log(rises / runs + _FLATTEST * np.ptp(y) / np.ptp(x) + 1e-30)[:, 0]
    line = make_interp_spline((x[1:] + x[:-1]) / 2, logs, k=1)
    slopes = np.exp(line(x[:-1, None] + runs * _FINE))
    runs, rises = (runs / len(_FINE)).repeat(len(_FINE)), rises * slopes / slopes.sum(1)[:, None]
    return np.append(x[0], runs).cumsum(), np.append(y[0], rises).cumsum()
