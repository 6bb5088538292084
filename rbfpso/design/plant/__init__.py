"""Models with lags: choosing the lags, and fitting and scoring by free-run error."""

from dataclasses import replace

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.data.lags import lagged_set, named_lags
from rbfpso.data.training_set import TrainingSet
from rbfpso.design.contract import Design, Method, Progress
from rbfpso.design.plant.candidates import candidate_lags
from rbfpso.design.plant.method import plant
from rbfpso.design.plant.scores import dynamic_errors
from rbfpso.dynamics import Lag
from rbfpso.model import Model
from rbfpso.options import Options

_PILOT_NODES, _PILOT_SHARE = 6, 0.5


def design_with_lags(
    method: Method,
    dataset: Dataset,
    options: Options,
    validation: Dataset | None,
    progress: Progress,
) -> tuple[TrainingSet, Design]:
    """The lagged rows, and the design on them with its one-step and free-run errors."""

    def rows_for(lags: tuple[Lag, ...]) -> TrainingSet:
        return lagged_set(dataset, lags, options.sample_period, validation)

    assert options.lags is not None
    given = None if isinstance(options.lags, str) else named_lags(dataset, options.lags)
    lags = candidate_lags(dataset) if given is None else given
    data = rows_for(lags)
    fed = np.array([lag.column in dataset.targets for lag in lags])
    # A series that nothing drives cannot be followed for long, so it is fitted for prediction.
    horizon = options.horizon or (None if data.varying[~fed].any() else 1)
    if options.method == "auto" and fed.any() and horizon != 1:
        design = plant(data, options, progress)
        if given is None:
            design = replace(design, model=_without_idle_lags(design.model))
            data = _columns_of(data, design.model)
    else:
        if options.method == "auto":
            options = replace(options, horizon=None)
        done = 0.0 if given else _PILOT_SHARE
        if given is None:
            pilot = Options(
                lags="auto",
                horizon=horizon,
                max_nodes=_PILOT_NODES,
                seed=options.seed,
                jobs=options.jobs,
            )
            model = plant(data, pilot, lambda share: progress(done * share)).model
            data = rows_for(_used_lags(model))
        design = method(data, options, lambda share: progress(done + (1 - done) * share))
    errors, notes = dynamic_errors(design.model, data)
    return data, replace(design, errors=errors | design.errors, notes=design.notes + notes)


def _used_lags(model: Model) -> tuple[Lag, ...]:
    assert model.dynamics is not None
    return tuple(model.dynamics.lags[i] for i in np.flatnonzero(model.network.used_inputs))


def _without_idle_lags(model: Model) -> Model:
    assert model.dynamics is not None
    network, used = model.network, model.network.used_inputs
    if network.linear is not None:
        network = replace(network, linear=network.linear[used])
    if network.projection is not None:
        network = replace(network, projection=network.projection[:, used])
    else:
        network = replace(network, centres=network.centres[:, used], widths=network.widths[:, used])
    inputs = tuple(model.inputs[i] for i in np.flatnonzero(used))
    return Model(inputs, model.outputs, network, replace(model.dynamics, lags=_used_lags(model)))


def _columns_of(data: TrainingSet, model: Model) -> TrainingSet:
    """The same rows, with only the model's inputs."""
    kept = [data.inputs.index(column) for column in model.inputs]
    rows, given = (
        part and replace(part, x=part.x[:, kept]) for part in (data.rows, data.given_validation)
    )
    assert rows is not None
    return TrainingSet(model.inputs, data.outputs, rows, model.dynamics, given)
