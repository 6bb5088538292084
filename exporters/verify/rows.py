"""The checks of an export's predict call, on probes and on the user's rows."""

from collections.abc import Callable

import numpy as np

from rbfpso.exporters.probes import probes
from rbfpso.exporters.tolerance import pins_at, small_readings_at, spare_at
from rbfpso.exporters.verify.trial import Run, Scale, Trial, Values
from rbfpso.model import INVALID, OK, Floats, Model

Predict = Callable[[Values], Run]  # as `Runner.predict`


def check_rows(trial: Trial, predict: Predict, data: Floats | None, most: int | None = None) -> Run:
    """Return its answers to the probes. Of `data`, at `most` so many rows are tried.

    `data` has the inputs, or with lags the drivers; and then any targets.
    """
    model = trial.model
    kinds = {kind: rows.astype(float) for kind, rows in probes(model).items()}
    if trial.inputs.factors is not None:  # an integer's neighbour is ±1
        kinds["edge"] = np.vstack([kinds["edge"] + i / trial.inputs.factors for i in (-1, 0, 1)])
    targets = np.empty((0, 0))
    if data is not None:
        step = 1 + len(data) // most if most else 1
        kinds["data"], targets = (part[::step] for part in _split(model, data))
        targets = targets[trial.takes(kinds["data"])]
    kinds = {kind: rows[trial.takes(rows)] for kind, rows in kinds.items()}
    labels = np.repeat(np.array(list(kinds), object), [len(rows) for rows in kinds.values()])
    x = trial.inputs.encode(np.vstack(list(kinds.values())))
    given = trial.inputs.decode(x)
    run, python = predict(x), Run(*model.forward(given))
    python = trial.lenient(python, run, given)

    finest = spare_at(model, python.y)
    if trial.quantised:
        finest = np.minimum(finest, small_readings_at(model, python.y))
        finest = np.minimum(finest, pins_at(model, given, python.y))
    finest = np.where(python.status[:, None] == OK, finest, np.inf)
    tolerance = np.fmin(trial.worst, finest / model.spans_at(python.y))
    for kind in kinds:
        if (rows := labels == kind).any():
            trial.compare(kind, run[rows], python[rows], tolerance[rows])
    _check_turns(trial, run)
    ordinary, measured = labels == "in range", labels == "data"
    trial.compare_rms("in range", run[ordinary], python[ordinary])
    for output in range(targets.shape[1]):
        _check_max_error(trial, output, run[measured], python[measured], targets)
    trial.count("predict", run[ordinary], run)
    return run[~measured]


def _check_turns(trial: Trial, run: Run) -> None:
    """Differences go the short way round, so they cannot show an angle that was left unwrapped."""
    for k, column in enumerate(trial.model.outputs):
        if column.period:
            y = trial.outputs.decode(run.y)
            slack = trial.outputs.rounding(y)[:, k]
            above = y[:, k] - column.turn_start
            wrong = y[(above < -slack) | (above >= column.period + slack), k]
            fault = f"it gave {wrong[0]:.9g}" if len(wrong) else None
            trial.record(f"{column.name} within its turn", fault, len(y))


def _split(model: Model, data: Floats) -> tuple[Floats, Floats]:
    """What predict takes, and the targets that it is held to: with lags, none."""
    x, targets = np.hsplit(data, [len(model.given_names)])
    if not model.dynamics:
        return x, targets
    state = model.start(x, targets)
    return state.lagged_rows(x, targets)[state.warmup :], targets[state.warmup :, :0]


def _check_max_error(trial: Trial, output: int, run: Run, python: Run, targets: Floats) -> None:
    """The export against the measured targets, rounding and all: the error that a user gets."""
    model, column = trial.model, trial.model.outputs[output]
    ours, theirs = (
        np.abs(model.errors(y, targets)[:, output]) for y in (trial.outputs.decode(run.y), python.y)
    )
    readings = targets[:, output]
    sizes = np.abs(readings) if column.relative else np.ones(len(readings))
    known = np.isfinite(ours) & (python.status != INVALID) & (sizes > 0)
    if not (column.max_error and known.any()):
        return
    limit = f"{100 * column.max_error:g}%" if column.relative else f"{column.max_error:g}"

    def describe(row: int) -> str:
        return (
            f"{column.name} errs by {ours[row]:.4g} where it is {readings[row]:.6g} "
            f"({theirs[row]:.4g} in Python), but --max-error was {limit}"
        )

    shares = np.where(known, ours, 0) / column.span
    allowed = np.where(known, sizes, 1) * column.max_error / column.span
    test, scale = f"max error of {column.name}", Scale(column.span, [column.name])
    trial.measure(test, int(known.sum()), shares, allowed, describe, scale=scale)
