"""The checks of an export's init, step and observe, and how far a free run may stray.

A scenario is [runs, samples, drivers and outputs]. An output is NaN where it is not measured.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rbfpso.exporters.feedback import feedback_gain
from rbfpso.exporters.verify.trial import Run, Trial, Values
from rbfpso.model import FLOAT_TOLERANCE, OK, OUT_OF_RANGE, Flags, Floats, Model, State

Simulate = Callable[[Values, Values, Flags], Run]  # as `Runner.simulate`

RUNS = 4
STEPS = 200  # after the warm-up
FREE_RUN_LIMIT = 0.02  # of the range: a run is compared until feedback may take it further
SCORE_TOLERANCE = 0.01  # of Python's RMSE
_DROPOUT_SHARE = 0.1
_NUDGE = 1e-6  # of the range


def check_steps(trial: Trial, simulate: Simulate, recording: Floats | None) -> list[Run]:
    """Return its answers in each scenario. `recording` is [samples, drivers and outputs]."""
    runs = []
    for kind, scenario in _scenarios(State(trial.model), recording).items():
        u, y, observed = _split(trial.model, scenario)
        if trial.takes(u).all() and trial.takes(y[:, observed]).all():
            run, u, y = _simulate(trial, simulate, u, y, observed)
            _compare_steps(trial, kind, run, u, y)
            runs.append(run)
    in_range = runs[0].status == OK  # the noise often strays outside, which costs more
    trial.count("step", runs[0][in_range] if in_range.any() else runs[0], *runs)
    return runs


def check_score(trial: Trial, simulate: Simulate, recording: Floats) -> None:
    """Run freely over a whole recording: it must score as Python does, unless that is chance."""
    model, state = trial.model, State(trial.model)
    if len(recording) <= _warmup(state) or not np.isfinite(recording[0]).all():
        return
    u, given, observed = _split(model, _freed(state, recording[None]))
    run, [u], [given] = _simulate(trial, simulate, u, given, observed)
    y, measured = _free_run(model, u, given).y, recording[:, len(state.drivers) :]
    nudged = _free_run(model, u + _NUDGE * (u - u[0]), given + _NUDGE * model.spans_at(given)).y
    scored = np.isfinite(y + measured).all(axis=1) & ~observed
    if not scored.any() or (np.abs(nudged - y) / model.spans_at(y))[scored].max() > FREE_RUN_LIMIT:
        return  # chaos: the two runs part, however exact the export
    ours, python = (
        np.sqrt(np.mean((answers - measured)[scored] ** 2, axis=0))
        for answers in (trial.outputs.decode(run.y), y)
    )

    def describe(i: int) -> str:
        return f"{model.output_names[i]} has RMSE {ours[i]:.6g}, but {python[i]:.6g} in Python"

    rounding = trial.outputs.rounding(y[scored]).max(axis=0)
    spans = model.spans_at(y[scored]).max(axis=0)
    allowed = (SCORE_TOLERANCE * python + rounding) / spans + FLOAT_TOLERANCE
    differences = np.nan_to_num(np.abs(ours - python) / spans, nan=np.inf)
    trial.measure("free-run RMSE on data", int(scored.sum()), differences, allowed, describe)


def _scenarios(state: State, recording: Floats | None) -> dict[str, Floats]:
    rng, warmup = np.random.default_rng(0), _warmup(state)
    low, high = np.array([state.ranges.get(name, (0.0, 1.0)) for name in state.columns]).T
    # Noise makes every lag differ from its neighbours, so a history out of order cannot pass.
    noise = low + (high - low) * rng.uniform(-0.05, 1.05, (RUNS, warmup + STEPS // 4, len(low)))
    dropouts = noise.copy()
    lost = dropouts[:, warmup:]
    lost[rng.random(lost.shape) < _DROPOUT_SHARE] = np.nan
    lost[rng.random(lost.shape) < _DROPOUT_SHARE / 4] = np.inf
    # Each run holds its levels for a different time, from one sample to many.
    levels = rng.uniform(low, high, (RUNS, STEPS + 1, len(low)))
    times = np.maximum(np.arange(warmup + STEPS) - warmup + 1, 0)
    held = np.array([run[times // 4**i] for i, run in enumerate(levels)])
    kinds = {"observed steps": noise, "lost readings": dropouts, "free run": _freed(state, held)}
    if recording is not None:
        length = min(warmup + STEPS, len(recording))
        starts = np.flatnonzero(np.isfinite(recording[: len(recording) - length + 1]).all(axis=1))
        if len(starts):
            starts = np.unique(starts[np.linspace(0, len(starts) - 1, RUNS).astype(int)])
            kinds["free run on data"] = _freed(state, recording[starts[:, None] + range(length)])
    return kinds


def _warmup(state: State) -> int:
    return max(len(state.history), state.warmup)


def _freed(state: State, scenario: Floats) -> Floats:
    """With no output measured after the warm-up."""
    scenario = scenario.copy()
    scenario[:, _warmup(state) :, len(state.drivers) :] = np.nan
    return scenario


def _split(model: Model, scenario: Floats) -> tuple[Floats, Floats, Flags]:
    """The drivers, the outputs, and the samples at which any output is measured."""
    u, y = np.split(scenario, [len(model.given_names)], axis=2)
    return u, y, np.asarray(np.isfinite(y).any(axis=(0, 2)))


def _simulate(
    trial: Trial, simulate: Simulate, u: Floats, y: Floats, observed: Flags
) -> tuple[Run, Floats, Floats]:
    """The export's answers, and u and y as rounded on their way in."""
    sent_u, sent_y = trial.drivers.encode(u), trial.outputs.encode(y)
    y = np.where(np.isfinite(y), trial.outputs.decode(sent_y), np.nan)
    return simulate(sent_u, sent_y, observed), trial.drivers.decode(sent_u), y


def _free_run(model: Model, u: Floats, measured: Floats) -> Run:
    return Run(*model.start(u, measured).advance(u, measured))


def _compare_steps(trial: Trial, kind: str, run: Run, u: Floats, measured: Floats) -> None:
    model, pairs = trial.model, list(zip(u, measured, strict=True))
    python = Run.joined(_free_run(model, *pair) for pair in pairs)
    gain = np.array([feedback_gain(model, *pair) for pair in pairs])
    # An earlier step may add what a float call may: integer cores with feedback have 32 bits.
    ends = np.transpose([column.range for column in model.flat.outputs])
    ulps = np.spacing(np.abs(ends, dtype=np.float32)) / model.flat.spans_at(ends)
    drift = gain * (FLOAT_TOLERANCE + ulps.max())
    kept = np.logical_and.accumulate((drift <= FREE_RUN_LIMIT).all(axis=2), axis=1).ravel()
    # A value that is fed back may fall just inside the range in one, and just outside in the other.
    answered = np.isin([python.status, run.status], (OK, OUT_OF_RANGE)).all(axis=0)
    either = (gain.any(axis=2).ravel() | bool(model.states)) & answered
    run = replace(run, status=np.where(either, python.status, run.status))
    trial.compare(kind, run[kept], python[kept], trial.worst + drift.reshape(run.y.shape)[kept])
