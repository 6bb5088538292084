"""From recordings to a scored model with lags, by any method."""

from dataclasses import replace

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.errors import RbfpsoError
from rbfpso.fit.lags import Timeline, named_lags
from rbfpso.fit.runs import mean_square, run_squares
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods import gains
from rbfpso.methods.contract import Design, Method, Progress, refuse_unused
from rbfpso.methods.observer import with_observer
from rbfpso.methods.plant.arx import least_squares
from rbfpso.methods.plant.candidates import candidate_lags
from rbfpso.methods.plant.families import best_plant
from rbfpso.methods.plant.glitches import without_glitches
from rbfpso.methods.plant.lagged import without_unused_lags
from rbfpso.methods.plant.lost import with_lost_estimated
from rbfpso.methods.plant.method import Outcome, clearly_less
from rbfpso.methods.plant.rails import with_rails
from rbfpso.methods.plant.record import Record, RowsFor
from rbfpso.methods.plant.scores import evaluated, one_step_rows, range_notes, run_errors
from rbfpso.methods.plant.signs import Signs
from rbfpso.methods.plant.stability import unstable_horizon, unstable_pole
from rbfpso.methods.plant.states.family import StatesFamily
from rbfpso.methods.plant.step_tests import with_steady_starts
from rbfpso.methods.specs import bounded
from rbfpso.model import Model, Setting
from rbfpso.options import Options, flag

NO_BETTER_THAN_THE_MEAN = "no better than the mean"
_NO_STEADY_STATE = "an unstable plant has no steady state, so the signs of its gains were left free"
_NO_ROOM = (
    "no model of the size, or with the signs, that were asked for beats the mean, though a linear "
    "model does: allow a larger one"
)
_PILOT_NODES, _PILOT_SHARE = 6, 0.5  # a pilot chooses the lags for a one-step method


def design_with_lags(
    method: Method,
    dataset: Dataset,
    options: Options,
    validation: Dataset | None,
    progress: Progress,
) -> tuple[TrainingSet, Design]:
    """The measured rows as the model sees them one step ahead, and the design with its errors."""
    assert options.lags is not None
    cleaned = dataset
    glitches: tuple[str, ...] = ()
    if options.method == "auto" and not options.keep_outliers:
        cleaned, glitches = without_glitches(dataset)
    options, rails = with_rails(options, cleaned) if options.method == "auto" else (options, ())
    record = _record(cleaned, options, validation)
    if _runs_freely(record, options):
        design, horizon = _fitted_on_runs(record, options, progress)
    else:
        design, horizon = _fitted_one_step(method, record, cleaned, options, progress), 1

    model, estimate = design.model, design.validation_rmse
    assert model.dynamics is not None
    plain = Timeline.of(cleaned)
    lags = record.lags if model.states else model.dynamics.lags
    data = record.rows_for(plain, lags)
    errors = run_errors(model, least_squares(data), validation or dataset)
    if horizon not in (None, 1):
        errors["training"] = np.sqrt(mean_square(run_squares(model, data.rows, horizon)))
    elif validation is None:
        errors["training"] = errors["one_step" if horizon else "free_run"]
    else:
        errors["training"] = evaluated(model, dataset, simulate=not horizon)
        estimate = errors["one_step" if horizon else "free_run"]
    strays = () if "unstable_pole" in design.settings else range_notes(model, validation or cleaned)
    return one_step_rows(model, plain), replace(
        design,
        validation_rmse=estimate,
        errors=design.errors | errors,
        notes=glitches + rails + design.notes + strays,
    )


def _record(dataset: Dataset, options: Options, validation: Dataset | None) -> Record:
    assert options.lags is not None
    padded, assumed = with_steady_starts(dataset)
    timeline, checks = Timeline.of(padded), Timeline.of(validation) if validation else None
    lags = candidate_lags(timeline) if options.lags == "auto" else named_lags(dataset, options.lags)

    record = Record.of(timeline, assumed, RowsFor(options, checks), lags, options.horizon)
    if not record.varying_drivers and options.horizon is None:
        # A series that nothing drives cannot be followed for long, so it is fitted for prediction.
        return record.for_horizon(1)
    return record


def _runs_freely(record: Record, options: Options) -> bool:
    """Whether the model is fitted on runs of several steps. Options that need that are refused."""
    feeds_back = any(lag.column in record.timeline.dataset.targets for lag in record.lags)
    obstacles = {
        f"--method {options.method}": options.method != "auto",
        "a series that no input drives": not record.varying_drivers and record.horizon == 1,
        "--horizon 1": record.horizon == 1,
        "lags that hold no target": not (feeds_back or options.states),
    }
    obstacle = next((words for words, found in obstacles.items() if found), None)
    if options.states and (obstacle or options.horizon):
        raise RbfpsoError(f"--states is fitted on free runs, so not with {obstacle or '--horizon'}")
    if options.states and feeds_back and options.lags != "auto":
        raise RbfpsoError("--states takes the place of a target's lags; give only the inputs' lags")
    if obstacle and (signs := options.given("increasing", "decreasing")):
        raise RbfpsoError(f"{flag(signs[0])} with --lags needs a plant's runs, not {obstacle}")
    return obstacle is None


def _fitted_on_runs(
    record: Record, options: Options, progress: Progress
) -> tuple[Design, int | None]:
    """The design, and the length of the runs that it was fitted for: None for free ones."""
    refuse_unused(options, takes=("horizon",))
    if (estimated := with_lost_estimated(record, options.seed)) is not record.timeline:
        record = record.on(estimated, record.lags)
    signs = Signs.of(options, record.timeline)
    if not (options.horizon or options.states) and (horizon := unstable_horizon(record)):
        # The one-step fit only suspects it. A fit on short runs, which noise biases less, decides.
        short = record.for_horizon(horizon)
        outcome = best_plant(short, options, Signs.of(Options(), record.timeline), progress)
        if signs.directions.any():
            outcome = replace(outcome, notes=(_NO_STEADY_STATE,))
        if outcome.beats_the_mean and unstable_pole(outcome.chosen.model, record):
            return _designed(short, outcome), horizon
    return _designed(record, best_plant(record, options, signs, progress)), record.horizon


def _designed(record: Record, outcome: Outcome) -> Design:
    """With the observer, the gains and the verdict."""
    model, horizon, recordings = outcome.chosen.model, record.horizon, record.recordings
    settings: dict[str, Setting] = {
        "fitted_for": f"{horizon} steps ahead" if horizon else "free run"
    }
    responses, notes = gains.responses(model, [each.model for each in outcome.winners], recordings)
    if horizon is None and model.network.used_inputs.any():
        starts = None
        # On a long record, a fold's winner knows only pieces: too short to learn a slow gain on.
        saw_whole = outcome.chosen.fold is None or len(record.sample) == len(record.origins)
        if model.states and saw_whole and isinstance(outcome.family, StatesFamily):
            recordings, starts = outcome.family.recordings(outcome.chosen)
        model = with_observer(model, recordings, starts, outcome.rmse, outcome.chosen.steady)
        # The contest started each run exactly. What the observer's own starts cost is added now.
        squares = record.checks.of_observed(model)
        outcome = outcome.no_better_than(np.sqrt(mean_square(squares)) * record.checks.scales)
    if not outcome.beats_the_mean and clearly_less(outcome.linear_rmse, outcome.mean_rmse):
        notes, responses = (_NO_ROOM, *notes), ()
    elif not outcome.beats_the_mean:
        settings["verdict"], responses = NO_BETTER_THAN_THE_MEAN, ()
    elif horizon and (pole := unstable_pole(model, record)):
        settings["unstable_pole"] = round(pole, 4)
    errors = {"straight_line": outcome.linear_rmse, "mean": outcome.mean_rmse}
    notes = outcome.notes + notes
    return Design(
        model, outcome.rmse, outcome.sizes, settings, errors, notes=notes, responses=responses
    )


def _fitted_one_step(
    method: Method, record: Record, dataset: Dataset, options: Options, progress: Progress
) -> Design:
    """As a table of lagged rows. With `--lags auto`, a pilot plant first chooses the lags."""
    choosing, lags = options.lags == "auto", record.lags
    done = _PILOT_SHARE * choosing
    if choosing:
        pilot = Options(
            lags="auto", states=0, max_nodes=_PILOT_NODES, seed=options.seed, jobs=options.jobs
        )
        no_signs = Signs.of(pilot, record.timeline)
        found = best_plant(record, pilot, no_signs, lambda share: progress(done * share))
        assert found.chosen.model.dynamics is not None
        lags = found.chosen.model.dynamics.lags
    data = record.rows_for(Timeline.of(dataset), lags, for_runs=False)
    one_step = replace(options, horizon=None) if options.method == "auto" else options
    design = method(data, one_step, lambda share: progress(done + (1 - done) * share))
    model: Model = replace(design.model, outputs=bounded(design.model.outputs, options))
    model = without_unused_lags(model) if choosing else model
    responses, notes = gains.responses(model, (), record.recordings)
    return replace(design, model=model, notes=design.notes + notes, responses=responses)
