"""The checks of an export's predict call, on probes and on the user's rows."""

from collections.abc import Callable

import numpy as np

from rbfpso.exporters.probes import probes
from rbfpso.exporters.tolerance import spare_error
from rbfpso.exporters.verify.trial import Run, Trial, Values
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
    run, python = predict(x), Run(*model.forward(trial.inputs.decode(x)))

    spare = np.where(python.status[:, None] == OK, spare_error(model), np.inf)
    tolerance = np.fmin(trial.worst, spare / model.spans_at(python.y))
    for kind in kinds:
        if (rows := labels == kind).any():
            trial.compare(kind, run[rows], python[rows], tolerance[rows])
    ordinary, measured = labels == "in range", labels == "data"
    trial.compare_rms("in range", run[ordinary], python[ordinary])
    for output in range(targets.shape[1]):
        _check_max_error(trial, output, run[measured], python[measured], targets[:, output])
    trial.count("predict", run[ordinary], run)
    return run[~measured]


def _split(model: Model, data: Floats) -> tuple[Floats, Floats]:
    """What predict takes, and the targets that it is held to: with lags, none."""
    x, targets = np.hsplit(data, [len(model.given_names)])
    if not model.dynamics:
        return x, targets
    state = model.start(x, targets)
    return state.lagged_rows(x, targets)[state.warmup :], targets[state.warmup :, :0]


def _check_max_error(trial: Trial, output: int, run: Run, python: Run, targets: Floats) -> None:
    """The export against the measured targets, rounding and all: the error that a user gets."""
    column = trial.model.outputs[output]
    errors = np.abs(trial.outputs.decode(run.y)[:, output] - targets)
    known = np.isfinite(errors) & (python.status != INVALID)

    def describe(row: int) -> str:
        return (
            f"{column.name} errs by {errors[row]:.4g} where it is {targets[row]:.6g} "
            f"({abs(python.y[row, output] - targets[row]):.4g} in Python), "
            f"but --max-error was {column.max_error:g}"
        )

    if column.max_error and known.any():
        shares, limit = np.where(known, errors, 0) / column.span, column.max_error / column.span
        trial.measure(f"max error of {column.name}", int(known.sum()), shares, limit, describe)
