"""What the report says of a model with lags: its errors as `evaluate` gives them, and baselines."""

from dataclasses import replace

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.evaluate.streaming import predict_recordings
from rbfpso.fit.lags import Timeline
from rbfpso.fit.runs import mean_square
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.model import Floats, Model, State

_GRAZING = 0.01  # of the range: a good model's run passes the record's extremes by a little


def evaluated(model: Model, dataset: Dataset, simulate: bool) -> Floats:
    """[outputs]: the RMSE on every row."""
    order = list(map(dataset.columns.index, State(model).columns))
    recordings = [replace(r, values=r.values[:, order]) for r in dataset.recordings]
    measured = np.concatenate([r.values[:, -len(model.outputs) :] for r in recordings])
    return np.sqrt(
        mean_square((predict_recordings(model, recordings, simulate)[0] - measured) ** 2)
    )


def run_errors(model: Model, linear: Model, dataset: Dataset) -> dict[str, Floats]:
    errors = {
        prefix + kind: evaluated(each, dataset, simulate)
        for prefix, each in (("", model), ("arx_", linear))
        for kind, simulate in (("one_step", False), ("free_run", True))
    }
    targets = list(map(dataset.columns.index, dataset.targets))
    changes = np.concatenate([np.diff(r.values[:, targets], axis=0) for r in dataset.recordings])
    if np.isfinite(changes).any(axis=0).all():
        errors["last_sample"] = np.sqrt(mean_square(changes**2))
    return errors


def one_step_rows(model: Model, timeline: Timeline) -> TrainingSet:
    """The rows with a measurement and a full history, as the model sees them one step ahead.

    Its own outputs stand in for whatever was not measured.
    """
    assert model.dynamics is not None
    x, y = _inputs_along(model, timeline, None), timeline.y
    recorded = [lag for lag in model.dynamics.lags if lag.column in timeline.dataset.columns]
    origin = np.flatnonzero(
        timeline.reachable(recorded, timeline.filled) & np.isfinite(y).any(axis=1)
    )
    x, y = x[origin], y[origin]
    if np.isnan(y).any():
        y = np.where(np.isnan(y), model.forward(x)[0], y)
    weight = None if timeline.dataset.recordings[0].weight is None else timeline.weights[origin]
    return TrainingSet(model.inputs, model.outputs, Rows(x, y, origin, weight), model.dynamics)


def range_notes(model: Model, dataset: Dataset) -> tuple[str, ...]:
    """A warning if the free run on this data strays."""
    timeline, warmup = Timeline.of(dataset), State(model).warmup
    x = _inputs_along(model, timeline, warmup)[timeline.ages >= warmup]
    low, high = np.array([column.range for column in model.inputs]).T
    used = model.network.used_inputs & (low < high)
    beyond = (np.maximum(low - x, x - high)[:, used] / (high - low)[used]).max(axis=1, initial=0)
    note = (
        f"the free run is outside the training range in {np.count_nonzero(beyond > 0):,} of its "
        f"{len(x):,} steps, by up to {beyond.max(initial=0):.0%} of that range"
    )
    return (note,) if beyond.max(initial=0) > _GRAZING else ()


def _inputs_along(model: Model, timeline: Timeline, warmup: int | None) -> Floats:
    """[samples, inputs]: of each recording's run, measured throughout or only for a warm-up."""
    runs = []
    for values in np.split(timeline.in_model_order, np.flatnonzero(timeline.ages == 0)[1:]):
        u, measured = np.hsplit(values, [len(model.given_names)])
        runs.append(model.start(u, measured[:warmup]).lagged_rows(u, measured[:warmup]))
    return np.vstack(runs)
