"""From recordings to a scored model with lags, by any method."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.fit.lags import Timeline, named_lags
from rbfpso.fit.plan import Settings
from rbfpso.fit.runs import feedback, mean_square, run_squares, unfed, with_inputs
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.contract import Design, Method, Progress
from rbfpso.methods.plant.candidates import candidate_lags
from rbfpso.methods.plant.cleaning import with_steady_starts, without_spikes
from rbfpso.methods.plant.lost import with_lost_estimated
from rbfpso.methods.plant.method import SETTINGS, plant
from rbfpso.methods.plant.scores import evaluated, least_squares, range_notes, run_errors
from rbfpso.methods.specs import bounded
from rbfpso.model import Flags, Lag, Model
from rbfpso.model.response import step_responses
from rbfpso.model.state import feed_back
from rbfpso.options import Options

_PILOT_NODES, _PILOT_SHARE = 6, 0.5  # a pilot chooses the lags for a one-step method
_RESPONSE_RECORDS, _RESPONSE_SAMPLES = 4, (1000, 50_000)  # how long a step is followed


def design_with_lags(
    method: Method,
    dataset: Dataset,
    options: Options,
    validation: Dataset | None,
    progress: Progress,
    settings: Settings = SETTINGS,
) -> tuple[TrainingSet, Design]:
    """The measured rows as the model sees them one step ahead, and the design with its errors."""
    assert options.lags is not None
    is_auto, choosing = options.method == "auto", options.lags == "auto"
    cleaned, spikes = (
        without_spikes(dataset) if is_auto and not options.keep_outliers else (dataset, ())
    )
    padded, assumed = with_steady_starts(cleaned)
    timeline, checks = Timeline.of(padded), Timeline.of(validation) if validation else None
    lags = candidate_lags(timeline) if options.lags == "auto" else named_lags(dataset, options.lags)

    def rows_of(source: Timeline, lags: Sequence[Lag], for_runs: bool = True) -> TrainingSet:
        data = source.training_set(lags, for_runs, options.sample_period, checks)
        return replace(data, outputs=bounded(data.outputs, options))

    data = rows_of(timeline, lags)
    fed = feedback(data)[0] >= 0
    # A series that nothing drives cannot be followed for long, so it is fitted for prediction.
    horizon = options.horizon or (None if data.varying[~fed].any() else 1)
    if is_auto and fed.any() and horizon != 1:
        estimated = with_lost_estimated(timeline, assumed, lags, rows_of, options)
        data = data if estimated is timeline else rows_of(estimated, lags)
        rows_for = partial(rows_of, estimated) if choosing else None
        data, design, linear = plant(data, assumed, options, progress, rows_for, settings)
        data = data.take(~assumed[data.rows.origin])
    else:
        done = _PILOT_SHARE * choosing
        if choosing:
            pilot = Options(
                lags="auto",
                horizon=horizon,
                max_nodes=_PILOT_NODES,
                seed=options.seed,
                jobs=options.jobs,
            )
            rows_for = partial(rows_of, timeline)
            data = plant(data, assumed, pilot, lambda share: progress(done * share), rows_for)[0]
        assert data.dynamics is not None
        data, horizon = rows_of(Timeline.of(cleaned), data.dynamics.lags, for_runs=False), 1
        one_step = replace(options, horizon=None) if is_auto else options
        design = method(data, one_step, lambda share: progress(done + (1 - done) * share))
        outputs = bounded(design.model.outputs, options)
        design = replace(design, model=replace(design.model, outputs=outputs))
        linear = least_squares(data)
    model = design.model
    if choosing and (used := model.network.used_inputs).any():
        data, model = _with_only(used, data, model)

    errors, notes = run_errors(model, linear, validation or dataset), range_notes(model, data)
    estimate = design.validation_rmse
    if horizon not in (None, 1):
        errors["training"] = np.sqrt(mean_square(run_squares(model, data.rows, horizon)))
    elif validation is None:
        errors["training"] = errors["one_step" if horizon else "free_run"]
    else:
        errors["training"] = evaluated(model, dataset, simulate=not horizon)
        estimate = errors["one_step" if horizon else "free_run"]
    drivers = np.array([np.nanmean(timeline.column(name)[~assumed]) for name in dataset.inputs])
    samples = int(np.clip(_RESPONSE_RECORDS * len(data), *_RESPONSE_SAMPLES))
    return _one_step_ahead(data, model), replace(
        design,
        model=model,
        validation_rmse=estimate,
        errors=design.errors | errors,
        notes=spikes + design.notes + notes,
        responses=step_responses(model, drivers, samples),
    )


def _one_step_ahead(data: TrainingSet, model: Model) -> TrainingSet:
    """The rows with a measurement. The model's outputs stand in for whatever was not measured."""
    if (known := np.isfinite(data.rows.y)).all():
        return data
    y = feed_back(model, x := unfed(model, data.rows, 1))
    rows = replace(data.rows, x=x, y=np.where(known, data.rows.y, y))
    return replace(data, rows=rows.take(np.flatnonzero(known.any(axis=1))))


def _with_only(used: Flags, data: TrainingSet, model: Model) -> tuple[TrainingSet, Model]:
    network = model.network
    places = (used.cumsum() - 1).tolist()
    network = replace(
        network, monomials=tuple(tuple(places[i] for i in m) for m in network.monomials)
    )
    if network.projection is not None:
        network = replace(network, projection=network.projection[:, used])
    else:
        network = replace(network, centres=network.centres[:, used], widths=network.widths[:, used])
    inputs, data = tuple(compress(model.inputs, used)), with_inputs(data, used)
    return data, replace(model, inputs=inputs, network=network, dynamics=data.dynamics)
