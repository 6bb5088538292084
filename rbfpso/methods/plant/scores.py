"""What the report says of a model with lags: its errors as `evaluate` gives them, and baselines."""

from dataclasses import replace

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.evaluate.streaming import predict_recordings
from rbfpso.fit.runs import mean_square, unfed
from rbfpso.fit.training_set import TrainingSet
from rbfpso.model import Floats, Model, Network, State
from rbfpso.model.state import feed_back

_GRAZING = 0.01  # of the range: a good model's run passes the record's extremes by a little


def evaluated(model: Model, dataset: Dataset, simulate: bool) -> Floats:
    """[outputs]: the RMSE on every row."""
    order = list(map(dataset.columns.index, State(model).columns))
    recordings = [replace(r, values=r.values[:, order]) for r in dataset.recordings]
    measured = np.concatenate([r.values[:, -len(model.outputs) :] for r in recordings])
    return np.sqrt(
        mean_square((predict_recordings(model, recordings, simulate)[0] - measured) ** 2)
    )


def least_squares(data: TrainingSet) -> Model:
    """The linear model on the same lags that is best one step ahead."""
    centre, mean = data.z.mean(axis=0), data.t.mean(axis=0)
    slopes = np.linalg.lstsq(data.z - centre, data.t - mean)[0]
    constant = Network.polynomial(len(centre), (), (mean - centre @ slopes)[None])
    return data.model(constant.with_linear(slopes))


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


def range_notes(model: Model, data: TrainingSet) -> tuple[str, ...]:
    """A warning if the free run, on the validation file or else the training data, strays."""
    feed_back(model, x := unfed(model, data.given_validation or data.rows, None))
    low, high = np.array([column.range for column in model.inputs]).T
    used = model.network.used_inputs & (low < high)
    beyond = (np.maximum(low - x, x - high)[:, used] / (high - low)[used]).max(axis=1, initial=0)
    note = (
        f"the free run is outside the training range in {np.count_nonzero(beyond > 0):,} of its "
        f"{len(x):,} steps, by up to {beyond.max():.0%} of that range"
    )
    return (note,) if beyond.max() > _GRAZING else ()
