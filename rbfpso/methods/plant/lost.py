"""Estimating the lost samples of a driver from what the outputs did next.

A line across a gap is a poor guess for a driver that jumps, and a run carries the error on: for a
while in most plants, and for ever in one that integrates. So the lost values v are fitted too. With
g the line's values, σ their prior deviations, and e(v) the errors of a model's free run in units of
its noise, they minimise

    Σ e(v)² + Σ ((v − g) / σ)².

A Gauss-Newton step in v and a fit of a small model of lags are taken in turn.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from rbfpso.fit.lags import Timeline
from rbfpso.fit.plan import Plan
from rbfpso.fit.runs import LagSpace, RunErrors, feedback, mean_square, run_squares, unfed
from rbfpso.fit.training_set import Rows
from rbfpso.methods.plant.lagged import SETTINGS
from rbfpso.methods.plant.record import Record
from rbfpso.methods.plant.search import STEPS, RunSearch
from rbfpso.model import Flags, Floats, Ints, Model
from rbfpso.model.dynamics import held
from rbfpso.model.recurrence import propagate
from rbfpso.model.state import feed_back
from rbfpso.options import Options

_BLOCK_ROWS = 1024  # whose lost values are solved for together
_ROUNDS = 6  # of estimating and fitting in turn
_HORIZON, _MOST_NODES = 64, 6  # short runs and a small model are quick, and enough for this
_NODE_GAIN = 0.85  # a node that does less may only be explaining the gaps away
_STEP = 0.7  # of a Gauss-Newton step, since a whole one can overshoot
_CLEAR = 0.3  # of a step, from its middle
_NEGLIGIBLE = 0.01  # of a driver's spread


def with_lost_estimated(record: Record, seed: int) -> Timeline:
    """With the most probable bridged values, given a model that is fitted along with them."""
    timeline, rows_for, lags = record.timeline, record.rows_for, record.lags
    if np.isfinite(timeline.dataset.values).all() or not (gaps := _Gaps(timeline)).deviations.any():
        return timeline
    plan = Plan.of(Options(), len(record.origins), len(record.sample.outputs), SETTINGS)
    space, rng = LagSpace.standardising(record.sample), np.random.default_rng(seed)
    search = RunSearch.on(plan, RunErrors(space, record.sample.rows, _HORIZON), rng)
    fit = search.linear()
    for turn in range(_ROUNDS):
        if 2 * turn >= _ROUNDS:
            timeline = replace(timeline, values=gaps.decided(timeline.values))
        if turn:
            data = rows_for(timeline, lags)
            rows = data.rows.take(np.isin(data.rows.origin, record.sample.rows.origin))
            search = RunSearch.on(plan, replace(search.runs, rows=rows), rng)
            fit = search.settle(search.recounted(search.tune(fit.draft, STEPS, fit)), STEPS)
        while (
            fit.draft.nodes < _MOST_NODES and (grown := search.grow(fit)).sse < _NODE_GAIN * fit.sse
        ):
            fit = grown
        if (used := search.model(fit).network.used_inputs).any():
            data = rows_for(timeline, list(compress(lags, used)))
            narrow, draft = space.narrowed(data, used, fit.draft)
            values = gaps.estimated(timeline, narrow.model(draft), data.rows)
            timeline = replace(timeline, values=values)
    return timeline


class _Gaps:
    """The prior of each bridged value: a `guess` and its `deviations`, both [rows, columns].

    A deviation is half of the step across the gap, with the driver's own roughness. It is 0 for a
    value that was measured, or is as good as known.
    """

    def __init__(self, timeline: Timeline) -> None:
        recorded, self.guess = timeline.dataset.values, timeline.values
        self.before, self.after = held(recorded), held(recorded[::-1])[::-1]
        roughness = _roughness(recorded)
        deviations = np.hypot(np.nan_to_num(self.after - self.before) / 2, roughness)
        bridged = np.isnan(recorded) & np.isfinite(self.guess)
        self.deviations = deviations * (
            bridged & (deviations > _NEGLIGIBLE * np.nanstd(recorded, axis=0))
        )
        self.in_steps, self.range = roughness == 0, np.nanquantile(recorded, [0, 1], axis=0)

    def decided(self, values: Floats) -> Floats:
        """A driver that moves in steps was at one level or the other. Clear cases are settled."""
        moved, step = values - self.before, self.after - self.before
        clear = (
            (self.deviations > 0)
            & self.in_steps
            & (np.abs(moved - step / 2) > _CLEAR * np.abs(step))
        )
        self.deviations[clear] = 0
        return np.where(
            clear, np.where((moved - step / 2) * step > 0, self.after, self.before), values
        )

    def estimated(self, timeline: Timeline, model: Model, rows: Rows) -> Floats:
        """The timeline's values after a Gauss-Newton step on the errors of the free run."""
        assert model.dynamics is not None
        columns = np.array(
            [timeline.dataset.columns.index(lag.column) for lag in model.dynamics.lags]
        )
        values, delays = timeline.values.copy(), feedback(model)[1]
        fed = np.isnan(x := unfed(model, rows, None))
        residuals = rows.y - feed_back(model, x)
        noise = np.sqrt(mean_square(run_squares(model, rows, _HORIZON)))
        for start in range(0, len(x), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            read = (rows.origin[block, None] - delays) * values.shape[1] + columns  # [rows, lags]
            if len(lost := np.unique(read[self.deviations.flat[read] > 0])):
                guess, deviations = self.guess.flat[lost], self.deviations.flat[lost]
                effects = _effects(model, x[block], fed[block], read, lost) / noise[:, None, None]
                errors = (residuals[block] / noise).T + effects @ (values.flat[lost] - guess)
                likeliest = guess + deviations * _solved(effects * deviations, errors)
                values.flat[lost] += _STEP * (likeliest - values.flat[lost])
        return np.clip(values, *self.range)


def _roughness(recorded: Floats) -> Floats:
    """[columns]: how far a typical sample lies from the line between its neighbours."""
    bends = np.abs(np.diff(recorded, 2, axis=0)).T
    return np.array([0.75 * np.median(b[b >= 0]) if (b >= 0).any() else 0.0 for b in bends])


def _effects(model: Model, x: Floats, fed: Flags, read: Ints, lost: Ints) -> Floats:
    """[outputs, rows, lost]: the derivatives of a run with respect to the values at `lost`."""
    slopes, (sources, delays) = model.jacobian(x).transpose(1, 2, 0), feedback(model)
    past, own = delays.max(), sources >= 0
    effects = np.zeros((len(slopes), past + len(x), len(lost)))
    row, lag = np.nonzero(np.isin(read, lost))
    effects[:, past + row, np.searchsorted(lost, read[row, lag])] = slopes[:, lag, row]
    propagate(effects, np.ascontiguousarray((slopes * fed.T)[:, own]), sources[own], delays[own])
    return effects[:, past:]


def _solved(effects: Floats, errors: Floats) -> Floats:
    """[lost], each with a prior of N(0, 1). A level or a drift is the model's error, not theirs."""
    curvature, descent = np.eye(effects.shape[2]), np.zeros(effects.shape[2])
    for effect, error in zip(effects, errors, strict=True):
        measured = np.flatnonzero(np.isfinite(error))
        trend = np.linalg.qr(np.vander(measured, 2).astype(float))[0]
        effect = effect[measured] - trend @ (trend.T @ effect[measured])
        curvature += effect.T @ effect
        descent += error[measured] @ effect
    return np.asarray(np.linalg.lstsq(curvature, descent)[0], float)
