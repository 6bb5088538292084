"""Correcting a model with lags from a new recording of a plant that has aged.

Only the network's output weights W change, and only where they are not zero. So the lags, states,
nodes and cost stay as they are. The new weights are W + Σₖ θₖ Dₖ, and θ minimises

    Σₜ wₜ rₜ(θ)² / σ²  +  Σₖ vₖ (θₖ / sₖ)²

where r is the free run's residual and σ the old model's error. The weights w and v give both terms
a heavy tail: glitches count for little, and a few large changes are likelier than many small ones.

The directions Dₖ are of two kinds. The *usual* ones are how plants age: a sensor's zero and gain,
an actuator's gain, and the speed of a state, such as a cell's capacity. The *free* ones are each
weight alone. No direction gives an integrator a leak, or a drift at zero input. Several sizes s of
the two kinds compete, no change among them, on stretches of the recording that are left out in
turn. The winner must then be expected to err less than the old model does on the recording.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from rbfpso.errors import RbfpsoError
from rbfpso.model.dynamics import Dynamics
from rbfpso.model.likelihood import fitting_weights, mistaken, robust_scale, soundness
from rbfpso.model.linearised import Linear, linearised
from rbfpso.model.network import Network
from rbfpso.model.observer import Deviations
from rbfpso.model.report import Report
from rbfpso.model.response import step_responses
from rbfpso.model.scaling import OUT_OF_RANGE, Output
from rbfpso.model.stage import Flags, Floats
from rbfpso.model.state import Predictor, State

_USUAL_SIZE = 0.03  # of a direction. The prior's tail lets a few go much further
_FREE_SIZES = (0.0, 0.003, 0.01, 0.03, 0.3, 3.0)  # from nothing to as good as unconstrained
_INDEPENDENT_ERRORS = 100  # a free run's errors are slow, so all count as no more than this
_FOLDS = 4
_CLOSE_CALL = 1.05  # of the held-out mean square: a freer fit must gain more
_WARMUP = 20  # samples, or a quarter of a shorter recording
_NEIGHBOURS = 15  # whose median a glitch leaves, so that a burst of up to 7 is found
_LEAST_MEASUREMENTS = 2 * _FOLDS
_RUN_SAMPLES, _MOST_RUNS = 6000, 6  # more is fitted on so many evenly spread stretches
_UNSTABLE_GROWTH = 10.0  # a plant whose errors grow by more within a recording is run in bursts
_STEPS, _SMALL_GAIN, _NUDGE = 25, 1e-3, 1e-6  # of the Gauss-Newton method

WithNetwork = Callable[[Network], Predictor]


class Aged(NamedTuple):
    """The fields of the corrected Model, and how many times its errors have grown, [outputs]."""

    network: Network
    outputs: tuple[Output, ...]
    dynamics: Dynamics
    report: Report
    growth: Floats


@dataclass(frozen=True)
class _Run:
    """The observer is given `measured`, and `truth` is scored."""

    u: Floats
    measured: Floats
    truth: Floats
    warmup: int

    def predict(self, model: Predictor, shift: Floats | None = None) -> Floats:
        """A warm-up cannot know the hidden states well, so a fit may `shift` them after it.

        The offsets that the observer found are then dropped, or the weights would make up for them.
        """
        state, n = State(model, np.append(self.u[0], self.measured[0])), self.warmup
        first = state.advance(self.u[:n], self.measured[:n])[0]
        if shift is not None:
            state.memory.history[-1, len(state.columns) :] += shift
            state.memory.offsets[:] = 0.0
        return np.vstack([first, state.advance(self.u[n:], self.measured[n:])[0]])


def aged(model: Predictor, with_network: WithNetwork, recordings: Sequence[Floats]) -> Aged:
    """From recordings of [samples, drivers + targets], with NaN where nothing was measured."""
    state = State(model)
    recordings = [
        each for each in (_from_first_measurement(state, r) for r in recordings) if len(each)
    ]
    _require_measurements(state, recordings)
    before = _linear(model, recordings)
    burst = _burst(state, before, max(map(len, recordings)))
    runs = [_run(state, values, burst) for values in recordings]
    _require_measurements(state, [np.hstack([run.u, run.truth]) for run in runs])

    fit = _Fit(model, with_network, [_run(state, v, burst) for v in _stretches(recordings)])
    theta, optimism, is_free = fit.best()
    new = with_network(fit.network(theta))
    runs, glitches = _without_glitches(new, runs)
    errors = {"before": _rmse(model, runs), "training": _rmse(new, runs)}
    errors["validation"] = errors["training"] * np.where(_is_measured(runs), optimism, 1.0)
    # The old model has seen none of the recording, so its error there is the one to beat.
    changed = theta[: len(fit.directions)].any() and _is_less(
        errors["validation"], errors["before"]
    )
    if not changed:
        new, errors = model, dict.fromkeys(errors, errors["before"])

    dynamics = _with_rest(state.dynamics, before, _linear(new, recordings))
    growth = np.maximum(errors["validation"] / _old_errors(state, runs), 1.0)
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
        responses=step_responses(new, np.nanmean(u, axis=0), max(2 * len(u), _RUN_SAMPLES)),
    )
    outputs = tuple(
        replace(column, rmse=column.rmse * factor)
        for column, factor in zip(model.outputs, growth.tolist(), strict=True)
    )
    return Aged(new.network, outputs, _with_deviations(dynamics, growth), report, growth)


def _is_measured(runs: Sequence[_Run]) -> Flags:
    """[outputs]."""
    return np.asarray(np.isfinite(np.vstack([run.truth for run in runs])).any(axis=0))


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


def _burst(state: State, plant: Linear, samples: int) -> int | None:
    """For how many samples a run may go free, or None for all. A series alone never does."""
    if not state.read[: len(state.drivers)].any():
        return 0
    growth = np.log(np.abs(np.linalg.eigvals(plant.a)).max(initial=1.0))
    steps = np.log(_UNSTABLE_GROWTH) / max(growth, 1e-12)
    return int(steps) if steps < samples else None


def _run(state: State, values: Floats, burst: int | None) -> _Run:
    u, y = np.hsplit(values, [len(state.drivers)])
    warmup = max(state.warmup, min(_WARMUP, len(values) // 4), 1)
    times = np.arange(len(values))[:, None]
    free = (times if burst is None else times % (warmup + burst)) >= warmup
    scored = free if burst != 0 else times >= warmup
    return _Run(u, np.where(free, np.nan, y), np.where(scored, y, np.nan), warmup)


def _stretches(recordings: Sequence[Floats]) -> list[Floats]:
    parts = [p for r in recordings for p in np.array_split(r, -(-len(r) // _RUN_SAMPLES))]
    if sum(map(len, parts)) <= _MOST_RUNS * _RUN_SAMPLES:
        return parts
    return [parts[k] for k in np.unique(np.linspace(0, len(parts) - 1, _MOST_RUNS).astype(int))]


def _without_glitches(model: Predictor, runs: Sequence[_Run]) -> tuple[list[_Run], int]:
    """The runs, with no score where a measurement is a mistake; and how many those are."""
    truth = np.vstack([run.truth for run in runs])
    errors, count = np.vstack([run.predict(model) for run in runs]) - truth, 0
    for k, least in enumerate(_old_errors(State(model), runs)):
        if len(rows := np.flatnonzero(np.isfinite(errors[:, k]))):
            # A model's own errors change slowly, where a glitch stands out from its neighbours.
            leaps = errors[rows, k] - median_filter(errors[rows, k], _NEIGHBOURS, mode="mirror")
            wrong = mistaken(soundness(leaps, max(robust_scale(errors[rows, k]), least)))
            truth[rows[wrong], k], count = np.nan, count + int(wrong.sum())
    parts = np.split(truth, np.cumsum([len(run.u) for run in runs])[:-1])
    return [replace(run, truth=part) for run, part in zip(runs, parts, strict=True)], count


def _rmse(model: Predictor, runs: Sequence[_Run]) -> Floats:
    """[outputs]. That of a target which the recording lacks is the model's old one."""
    errors = np.vstack([run.predict(model) - run.truth for run in runs])
    counts = np.isfinite(errors).sum(axis=0)
    rmse = np.sqrt(np.nansum(errors**2, axis=0) / np.maximum(counts, 1))
    return np.where(counts > 0, rmse, _old_errors(State(model), runs))


def _old_errors(state: State, runs: Sequence[_Run]) -> Floats:
    """[outputs]: what the model was known to err by, on runs as long as these."""
    errors = [column.rmse for column in state.model.outputs]
    if state.observer:
        octave = int(np.log2(max(len(run.u) for run in runs) / 2 + 1))
        errors = [each.by_age[: octave + 1][-1] for each in state.observer.deviations]
    return np.maximum(errors, [_NUDGE * column.span for column in state.model.outputs])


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


def _directions(model: Predictor) -> Iterator[tuple[Floats, bool]]:
    """Each Dₖ, shaped as the output weights, and whether it is a usual one."""
    state, flat = State(model), model.flat
    weights = model.network.output_weights
    rows = {m[0]: row for row, m in enumerate(model.network.monomials, 1) if len(m) == 1}
    linear = [
        (lag, column, rows[slot])
        for slot, (lag, column) in enumerate(zip(state.dynamics.lags, model.inputs, strict=True))
        if slot in rows and column.transform.linear
    ]

    def only(output: int, column: Floats) -> Floats:
        return np.outer(column, np.arange(weights.shape[1]) == output)

    def gain_of(driver: str) -> Floats:
        """Its linear terms, scaled about a reading of zero."""
        change = np.zeros_like(weights)
        for _, column, row in (each for each in linear if each[0].column == driver):
            change[row] = weights[row]
            change[0] += weights[row] * column.offset / column.scale
        return change

    yield from ((gain_of(driver), True) for driver in state.drivers)
    unit = np.eye(len(weights))
    for o, output in enumerate(flat.outputs):
        integrates, change = False, weights[:, o].copy()
        for lag, column, row in linear:
            own_last_value = (lag.column, lag.delay) == (output.name, 1)
            if own_last_value and change[row] and output.transform.linear:
                # Less the weights that would only repeat its last value, these give its speed.
                change[row] -= column.scale / output.scale
                change[0] -= (column.offset - output.offset) / output.scale
                integrates = abs(change[row] / weights[row, o]) < _NUDGE
                change[row] *= not integrates
        yield only(o, change), True
        if integrates:
            yield from ((only(o, gain_of(driver)[:, o]), False) for driver in state.drivers)
        else:
            if o < len(model.outputs):  # a hidden state's zero would only repeat a target's
                yield only(o, unit[0]), True
            for row in (np.flatnonzero(weights[1:, o]) + 1).tolist():
                yield only(o, unit[row] * weights[row, o]), False


class _Fit:
    """The unknowns are the θ of each direction, and then each run's shift of the hidden states."""

    def __init__(self, model: Predictor, with_network: WithNetwork, runs: list[_Run]) -> None:
        self._model, self._with_network, self._runs = model, with_network, runs
        found = [(change, usual) for change, usual in _directions(model) if change.any()]
        self.directions = np.array([change for change, _ in found])
        self._spans = np.array([state.span for state in State(model).dynamics.states])
        shifts = len(runs) * len(self._spans)
        self._usual = np.array([usual for _, usual in found] + [True] * shifts)
        self._truth = np.vstack([run.truth for run in runs])
        self._units = np.ones(len(self._usual))
        self._scored = np.isfinite(self._truth + np.vstack([run.predict(model) for run in runs]))
        self._targets = np.nonzero(self._scored)[1]

        spreads = np.array([column.scale for column in model.outputs])
        errors = np.minimum(_old_errors(State(model), runs), [c.span for c in model.outputs])
        self._scales = errors[self._targets]
        # A unit of θ is the direction itself, or less if that moves a run by more than its spread.
        effects = self._jacobian(np.zeros(len(self._units)), self._units > 0)
        # That of a shift moves a run by the old error: the warm-up should be nearly right.
        effects[:, : len(found)] *= (errors / spreads)[self._targets, None]
        self._units = 1 / np.maximum(np.sqrt(np.mean(effects**2, axis=0)), 1.0)

    def network(self, theta: Floats) -> Network:
        network, count = self._model.network, len(self.directions)
        change = np.tensordot((theta * self._units)[:count], self.directions, 1)
        return network.with_output_weights(network.output_weights + change)

    def best(self) -> tuple[Floats, float, bool]:
        """θ; the held-out RMSE over the fitted one; and whether the free directions are used."""
        theta, found = np.zeros(len(self._units)), []
        is_shift = np.arange(len(theta)) >= len(self.directions)
        for usual, free in [(0.0, 0.0), *((_USUAL_SIZE, size) for size in _FREE_SIZES)]:
            sizes = np.where(is_shift, 1.0, np.where(self._usual, usual, free))
            theta, held_out, fitted = self._solve(theta, sizes)
            found.append((theta, held_out, max(np.sqrt(held_out / fitted), 1.0), free > 0))
        least = min(each[1] for each in found)
        theta, _, optimism, is_free = next(f for f in found if f[1] <= _CLOSE_CALL * least)
        return theta, optimism, is_free

    def _residuals(self, theta: Floats) -> Floats:
        model = self._with_network(self.network(theta))
        shifts = (theta * self._units)[len(self.directions) :].reshape(len(self._runs), -1)
        pairs = zip(self._runs, shifts * self._spans, strict=True)
        predicted = np.vstack([run.predict(model, shift) for run, shift in pairs])
        return (predicted - self._truth)[self._scored] / self._scales

    def _jacobian(self, theta: Floats, free: Flags) -> Floats:
        base, nudges = self._residuals(theta), _NUDGE * np.eye(len(theta))[free]
        columns = [(self._residuals(theta + nudge) - base) / _NUDGE for nudge in nudges]
        return np.reshape(columns, (len(nudges), len(base))).T

    def _weights(self, residuals: Floats) -> Floats:
        """Each target counts by its present errors, and no more than by its old ones."""
        weights = np.empty(len(residuals))
        for target in np.unique(self._targets):
            own = residuals[self._targets == target]
            scale = max(robust_scale(own), 1.0)
            share = min(_INDEPENDENT_ERRORS / len(own), 1.0)
            weights[self._targets == target] = share * fitting_weights(own, 2 * scale) / scale**2
        return weights

    def _solve(self, theta: Floats, sizes: Floats) -> tuple[Floats, float, float]:
        """Damped Gauss-Newton from θ. Returns θ, and the held-out and the fitted mean square."""
        free = sizes > 0
        residuals = self._residuals(theta)

        def step(jacobian: Floats, weights: Floats, damping: float = 0.0) -> Floats:
            curvature = jacobian.T * weights @ jacobian + np.diag(precision)
            slope = jacobian.T @ (weights * residuals) + precision * theta[free]
            damped = curvature + damping * np.diag(np.diag(curvature))
            return -np.linalg.solve(damped, slope).astype(float)

        for _ in range(_STEPS):
            jacobian, weights = self._jacobian(theta, free), self._weights(residuals)
            precision = fitting_weights(theta[free], sizes[free]) / sizes[free] ** 2
            cost = weights @ residuals**2 + precision @ theta[free] ** 2
            for damping in (0.0, *np.logspace(-6, 2, 9)):
                tried = theta.copy()
                tried[free] += step(jacobian, weights, damping)
                left = self._residuals(tried)
                if (new_cost := weights @ left**2 + precision @ tried[free] ** 2) < cost:
                    theta, residuals = tried, left
                    break
            if not new_cost < (1 - _SMALL_GAIN) * cost:
                break

        # One Gauss-Newton step without a stretch shows what the others predict for it.
        held_out = residuals.copy()
        for rows in np.array_split(np.arange(len(residuals)), _FOLDS):
            others = weights * ~np.isin(np.arange(len(residuals)), rows)
            held_out[rows] += jacobian[rows] @ step(jacobian, others)
        return theta, self._mean_square(held_out, weights), self._mean_square(residuals, weights)

    def _mean_square(self, residuals: Floats, weights: Floats) -> float:
        """The geometric mean over the targets."""
        sums, totals = (np.bincount(self._targets, w) for w in (weights * residuals**2, weights))
        return float(np.exp(np.log(sums[totals > 0] / totals[totals > 0] + _NUDGE).mean()))
