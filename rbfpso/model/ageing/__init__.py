"""Correcting a model with lags from a new recording of a plant that has aged.

Only the network's output weights change, and only where they are not zero. So the lags, states,
nodes and cost stay as they are. `fit.py` finds the change, on the runs of `runs.py`. It is made
only if it is expected to err less than the old model does on the recording.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.model.ageing.fit import FOLDS, Fit, WithNetwork
from rbfpso.model.ageing.runs import (
    LONGEST_RUN,
    cut_run,
    is_measured,
    longest_burst,
    old_errors,
    rmse_of,
    stretches,
    without_glitches,
)
from rbfpso.model.dynamics import Dynamics
from rbfpso.model.linearised import Linear, linearised
from rbfpso.model.network import Network
from rbfpso.model.observer import Deviations
from rbfpso.model.report import Report
from rbfpso.model.response import step_responses
from rbfpso.model.scaling import OUT_OF_RANGE, Output
from rbfpso.model.stage import Floats
from rbfpso.model.state import Predictor, State

_LEAST_MEASUREMENTS = 2 * FOLDS


class Aged(NamedTuple):
    """The fields of the corrected Model, and how many times its errors have grown, [outputs]."""

    network: Network
    outputs: tuple[Output, ...]
    dynamics: Dynamics
    report: Report
    growth: Floats


def aged(model: Predictor, with_network: WithNetwork, recordings: Sequence[Floats]) -> Aged:
    """From recordings of [samples, drivers + targets], with NaN where nothing was measured."""
    state = State(model)
    recordings = [
        each for each in (_from_first_measurement(state, r) for r in recordings) if len(each)
    ]
    _require_measurements(state, recordings)
    linear = _linear(model, recordings)
    burst = longest_burst(state, linear, max(map(len, recordings)))
    runs = [cut_run(state, values, burst) for values in recordings]
    _require_measurements(state, [np.hstack([run.u, run.truth]) for run in runs])

    fit = Fit(model, with_network, [cut_run(state, v, burst) for v in stretches(recordings)])
    theta, optimism, is_free = fit.best()
    new = with_network(fit.network(theta))
    runs, glitches = without_glitches(new, runs)
    errors = {"before": rmse_of(model, runs), "training": rmse_of(new, runs)}
    errors["validation"] = errors["training"] * np.where(is_measured(runs), optimism, 1.0)
    # The old model has seen none of the recording, so its error there is the one to beat.
    changed = theta[: len(fit.directions)].any() and _is_less(
        errors["validation"], errors["before"]
    )
    if not changed:
        new, errors = model, dict.fromkeys(errors, errors["before"])

    dynamics = _with_rest(state.dynamics, linear, _linear(new, recordings))
    growth = np.maximum(errors["validation"] / old_errors(state, runs), 1.0)
    notes = [_what_changed(bool(changed), is_free)]
    if glitches:
        notes.append(f"measurements set aside as glitches, and left out of the errors: {glitches}")
    if any(column.increasing or column.decreasing for column in model.outputs):
        notes.append("the signs of the gains are no longer guaranteed")
    if burst is not None:
        notes.append(f"the errors are those of up to {max(burst, 1)} steps ahead of measurements")
    u = np.vstack([run.u for run in runs])
    statuses = State(new, recordings[0][0]).advance(runs[0].u, runs[0].measured)[1]
    if (outside := np.mean(statuses == OUT_OF_RANGE)) > 0.5:
        notes.append(f"{outside:.0%} of the rows are outside the training range: train a new model")
    report = Report(
        "calibrate",
        {"fitted_for": "free run" if burst is None else f"{max(burst, 1)} steps ahead"},
        len(u),
        {kind: tuple(rmse.tolist()) for kind, rmse in errors.items()},
        notes=tuple(notes),
        responses=step_responses(new, np.nanmean(u, axis=0), max(2 * len(u), LONGEST_RUN)),
    )
    outputs = tuple(
        replace(column, rmse=column.rmse * factor)
        for column, factor in zip(model.outputs, growth.tolist(), strict=True)
    )
    return Aged(new.network, outputs, _with_deviations(dynamics, growth), report, growth)


def _is_less(rmse: Floats, other: Floats) -> bool:
    """In the geometric mean over the targets."""
    return bool(np.prod(rmse) < np.prod(other))


def _what_changed(changed: bool, is_free: bool) -> str:
    if not changed:
        return "no change predicts the left-out stretches clearly better, so none is made"
    what = "every weight was" if is_free else "only zeros, gains and speeds were"
    return f"{what} corrected; the validation error is the one to expect"


def _from_first_measurement(state: State, values: Floats) -> Floats:
    measured = np.flatnonzero(np.isfinite(values[:, len(state.drivers) :]).any(axis=1))
    return values[measured[0] :] if len(measured) else values[:0]


def _require_measurements(state: State, recordings: Sequence[Floats]) -> None:
    counts = sum(np.isfinite(values[:, len(state.drivers) :]).sum() for values in recordings)
    if counts < _LEAST_MEASUREMENTS:
        raise RbfpsoError(
            f"too few measurements of {', '.join(state.outputs)} to calibrate from: it takes "
            f"{_LEAST_MEASUREMENTS} after the warm-up"
        )
    drivers = np.array(np.isfinite(np.vstack(recordings)).any(axis=0))[: len(state.drivers)]
    for name in np.array(state.drivers)[~drivers & state.read[: len(drivers)]]:
        raise RbfpsoError(f"the recording has no value of {name}")


def _linear(model: Predictor, recordings: Sequence[Floats]) -> Linear:
    pairs = [np.hsplit(values, [len(State(model).drivers)]) for values in recordings]
    inputs = [State(model, np.append(u[0], y[0])).lagged_rows(u, y) for u, y in pairs]
    return linearised(model, inputs, [u for u, _ in pairs])


def _with_rest(dynamics: Dynamics, before: Linear, after: Linear) -> Dynamics:
    """The steady states move as those of the linear model do."""
    if not dynamics.observer:
        return dynamics
    rest = np.reshape(dynamics.observer.rest, after.rest.shape) + after.rest - before.rest
    rows = tuple(map(tuple, rest.astype(np.float32).tolist()))
    return replace(dynamics, observer=replace(dynamics.observer, rest=rows))


def _with_deviations(dynamics: Dynamics, growth: Floats) -> Dynamics:
    if not dynamics.observer:
        return dynamics
    deviations = tuple(
        Deviations(tuple(factor * value for value in each.by_age), factor * each.aided)
        for each, factor in zip(dynamics.observer.deviations, growth.tolist(), strict=True)
    )
    return replace(dynamics, observer=replace(dynamics.observer, deviations=deviations))
