"""A plant as a control engineer judges one: steady states, and the linear model around them.

All of it is worked out on `Model.flat`, where hidden states are outputs like any other. A steady
state is a vector v of those outputs with network(u, v) = v, where every lag reads the same value.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.model.arrays import as_rows
from rbfpso.model.report import StepResponse
from rbfpso.model.stage import Flags, Floats
from rbfpso.model.state import Predictor, State

_APPROACH = 2000  # samples of a run that picks, among several steady states, one that is reached
_NEWTON_STEPS, _LONGEST_STEP, _STEADY = 40, 0.1, 1e-10  # the last two in output ranges
_MOVING = 0.1  # of the fastest change: the dead time is over
_SETTLED = 0.02  # of the largest change
_EXPLOSIVE = 10.0  # growth over the second half of a run; a triple integrator's is 8
_OVERFLOW = 1e11  # times the direct effect of a step: `propagate` stops a little beyond it


def steady_state(model: Predictor, u: Floats) -> Floats | None:
    """[outputs] at which a constant u, [drivers], holds the plant within its limits, if any."""
    values = _steady_values(model.flat, u)
    return None if values is None else values[: len(model.outputs)]


def _steady_values(flat: Predictor, u: Floats) -> Floats | None:
    """[outputs + hidden states], by a run towards it and then Newton's method."""
    state = State(flat, np.append(u, [np.nan] * len(flat.outputs)))
    values = state.advance(np.tile(u, (_APPROACH, 1)))[0][-1]
    sources, _ = state.dynamics.feedback(state.outputs)
    repeats = sources[:, None] == np.arange(len(values))  # [inputs, outputs]
    spans = np.array([column.span for column in flat.outputs])
    low, high = np.array([column.limits for column in flat.inputs]).T
    for _ in range(_NEWTON_STEPS):
        x = _steady_row(flat, u, values)
        change = flat.forward(x)[0][0] - values
        if (np.abs(change) <= _STEADY * spans).all():
            clamped = ((x[0] < low) | (x[0] > high)) & (sources >= 0) & flat.network.used_inputs
            return None if clamped.any() else values
        step = np.linalg.lstsq(np.eye(len(values)) - flat.jacobian(x)[0] @ repeats, change)[0]
        values = values + step / max(np.abs(step / spans).max() / _LONGEST_STEP, 1)
    return None


def linearise(model: Predictor, u: Any, y: Any) -> Any:
    """`Model.linearise`. Its state is each column's past, newest first, then the hidden states."""
    from scipy.signal import StateSpace  # slow to import

    state, flat = State(model), model.flat
    u = _point([] if u is None else u, state.drivers, "u")
    values: Floats | None
    if y is None:
        values = _steady_values(flat, u)
    else:  # the hidden states are where a run from this u and y would start them
        y = _point(y, state.outputs, "y")
        start = State(model, np.append(u, y)).memory.history[-1]
        values = np.append(y, start[len(state.columns) :])
    if values is None:
        if model.network.nodes or model.network.derived or model.network.degrees.max() > 1:
            raise RbfpsoError("the model has no steady state for this u; give y as well")
        values = State(flat).resting[len(u) :]  # a linear plant is the same everywhere
    a, b, c, d = _matrices(flat, flat.jacobian(_steady_row(flat, u, values))[0])
    targets = len(model.outputs)
    return StateSpace(a, b, c[:targets], d[:targets], dt=state.dynamics.sample_period or 1.0)


def _matrices(flat: Predictor, slopes: Floats) -> list[Floats]:
    """A, B, C and D, from the network's slopes, [outputs, inputs]."""
    state, used = State(flat), flat.network.used_inputs
    drivers, longest = len(state.drivers), state.dynamics.depths(used)
    depths = np.array([longest.get(name, 0) for name in state.columns])
    newest, size = depths.cumsum() - depths, depths.sum()
    # Each column's present value as a function of [state, u], and the next state as another.
    present = np.zeros((len(state.columns), size + drivers))
    present[:drivers] = np.eye(drivers, size + drivers, size)
    for lag, slope in zip(state.lags_in_use, slopes.T[used], strict=True):
        column = state.columns.index(lag.column)
        present[drivers:, newest[column] + lag.delay - 1 if lag.delay else size + column] = slope
    following = np.eye(size, size + drivers, -1)
    following[newest[depths > 0]] = present[depths > 0]
    return [*np.hsplit(following, [size]), *np.hsplit(present[drivers:], [size])]


def step_responses(
    model: Predictor, u: Floats, samples: int, draws: Sequence[Predictor] = ()
) -> tuple[StepResponse, ...]:
    """Of each output to a small step in each driver from u, followed for so many samples.

    `draws` are n fits that each left out one of n parts of the record. By the jackknife, a gain's
    standard error is √(n − 1) times the RMS of their differences from it.
    """
    state = State(model)
    period = state.dynamics.sample_period or 1.0
    slopes, *drawn_slopes = (_operating_slopes(each.flat, u) for each in (model, *draws))
    found = []
    for name, level in zip(state.drivers, u.tolist(), strict=True):
        runs, overflows = _small_step(model.flat, slopes, name, samples)
        drawn = [
            _small_step(each.flat, own, name, samples)[0]
            for each, own in zip(draws, drawn_slopes, strict=True)
        ]
        for k, output in enumerate(state.outputs):
            response, (early, late) = StepResponse(name, output, level), _halves(runs[k])
            if overflows[k] or late > _EXPLOSIVE * early > 0:
                poles = np.linalg.eigvals(_matrices(model.flat, slopes)[0])
                found.append(replace(response, pole=float(np.abs(poles).max())))
            elif runs[k].any():
                found.append(_measured(response, runs[k], [each[k] for each in drawn], period))
    return tuple(found)


def _halves(run: Floats) -> tuple[float, float]:
    """The largest size in each half."""
    early, late = np.array_split(np.abs(run), 2)
    return early.max(initial=0), late.max(initial=0)


def _operating_slopes(flat: Predictor, u: Floats) -> Floats:
    """[outputs, inputs]: at the steady state or, for a plant that has none, at rest."""
    values = _steady_values(flat, u)
    values = State(flat).resting[len(u) :] if values is None else values
    return flat.jacobian(_steady_row(flat, u, values))[0]


def _small_step(flat: Predictor, slopes: Floats, driver: str, samples: int) -> tuple[Floats, Flags]:
    """[outputs, samples]: the change for each unit of the step; and which outputs overflowed."""
    from rbfpso.model.recurrence import propagate

    assert flat.dynamics is not None
    sources, delays = flat.dynamics.feedback([column.name for column in flat.outputs])
    past, fed = delays.max(), sources >= 0
    own = np.array([lag.column == driver for lag in flat.dynamics.lags])
    size = np.abs(slopes[:, own]).max(initial=0) or 1.0
    runs = slopes[:, own] / size @ (np.arange(-past, samples) >= delays[own, None])
    gains = np.repeat(slopes[:, fed, None], samples, axis=2)
    propagate(runs[:, :, None], gains, sources[fed], delays[fed])
    # Once a hidden state has been stopped, what reads it only seems to settle.
    overflowed = np.abs(runs).max() >= _OVERFLOW
    return size * runs[:, past:], overflowed & (np.abs(runs).max(axis=1) > np.sqrt(_OVERFLOW))


def _measured(
    response: StepResponse, run: Floats, drawn: list[Floats], period: float
) -> StepResponse:
    """With its gain or rate, and its times. The first sample's delay is no dead time."""
    changes = np.abs(np.diff(run, prepend=0))
    moving = int((changes >= _MOVING * changes.max()).argmax())
    unsettled = np.abs(run - run[-1]) > _SETTLED * np.abs(run).max()
    settling = int(np.flatnonzero(unsettled).max(initial=-1)) + 1
    settles = settling < 0.75 * len(run)

    def figure(each: Floats) -> float:
        if settles:
            return float(each[-1])
        return float(np.median(np.diff(each, prepend=0)[moving:][: len(run) // 8 + 1])) / period

    value, differences = figure(run), [figure(each) - figure(run) for each in drawn]
    variance = (len(drawn) - 1) * np.mean(np.square(differences)) if drawn[1:] else None
    deviation = None if variance is None else float(np.sqrt(variance))
    response = replace(response, dead_time=period * max(moving - 1, 0), deviation=deviation)
    if settles:
        return replace(response, gain=value, settling_time=period * settling)
    return replace(response, rate=value)


def _steady_row(flat: Predictor, u: Floats, values: Floats) -> Floats:
    """[1, inputs]."""
    return State(flat, np.append(u, values)).lagged_rows(u[None], values[None])


def _point(values: Any, names: tuple[str, ...], what: str) -> Floats:
    rows = as_rows(values, names)
    if len(rows) != 1 or not np.isfinite(rows).all():
        raise RbfpsoError(f"{what} takes one finite value for each of {', '.join(names)}")
    return rows[0].astype(float)
