"""Independent lines of search, which differ in lag spacing, in horizon and in what they hold out."""

from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed

from rbfpso.data.splits import fold_labels
from rbfpso.data.training_set import TrainingSet
from rbfpso.design.auto.plan import Plan
from rbfpso.design.auto.tuner import Fit
from rbfpso.design.contract import Progress
from rbfpso.design.plant.candidates import time_scale
from rbfpso.design.plant.runs import RunErrors
from rbfpso.design.plant.search import PlantSearch
from rbfpso.design.plant.space import LagSpace
from rbfpso.model import Floats, Model
from rbfpso.options import Options
from rbfpso.recurrence import feedback

_SEARCH_ROWS, _SEARCH_TIME_SCALES, _MOST_SEARCH_ROWS = 6144, 32, 32_768
_STRETCH_ROWS = 1024
_WORK, _FEWEST_LINES, _MOST_LINES = 18_000, 4, 12  # the work is in lines x measured values
_FOLDS = 6
_SPACINGS = (8, 4, 2, 1)  # between an output's lags; a wide one resists noise and rounding
_HORIZONS = ((2.0, 64), (0.5, 32), (5.0, 256))  # in time scales, and the least in steps
_PATIENCE, _PROGRESS = 3, 0.95  # a line ends after this many nodes that leave this share of error


@dataclass(frozen=True, eq=False)
class Candidate:
    """One size on one line. Errors are mean squares in `t`, of runs as long as the user's.

    `error` is on the validation file or, without one, on the fitted and held-out rows together.
    """

    line: int
    runs: RunErrors  # what it was fitted to
    fit: Fit
    model: Model
    error: Floats  # [outputs]
    optimism: float  # the held-out error over the fitted one


def search_sample(data: TrainingSet) -> TrainingSet:
    """Evenly spread stretches of a long record, which bound the search's time; or all of it."""
    scale = time_scale(data.rows.y)
    most = min(max(_SEARCH_ROWS, _SEARCH_TIME_SCALES * scale), _MOST_SEARCH_ROWS)
    if len(data) <= most:
        return data
    length = min(max(_STRETCH_ROWS, 8 * scale), most)
    starts = np.linspace(0, len(data) - length, most // length).astype(np.intp)
    return data.take((starts[:, None] + np.arange(length)).ravel())


def run_lines(
    data: TrainingSet, plan: Plan, options: Options, rng: np.random.Generator, progress: Progress
) -> list[Candidate]:
    """Every fit that the lines find within the plan's largest size and its budget."""
    scale = time_scale(data.rows.y)
    sources, delays = feedback(data.dynamics, data.outputs)
    spacings = [s for s in _SPACINGS if s == 1 or (options.lags == "auto" and 4 * s <= scale)]
    count = int(np.clip(_WORK // data.rows.y.size, _FEWEST_LINES, _MOST_LINES))
    folds = fold_labels(data, options.seed, _FOLDS)
    tasks = []
    for line, stream in enumerate(rng.spawn(count)):
        spacing = spacings[line % len(spacings)]
        space = LagSpace.over(data, (sources < 0) | ((delays - 1) % spacing == 0))
        scales, least = _HORIZONS[
            (line + (line // 3 if len(spacings) == 3 else 0)) % len(_HORIZONS)
        ]
        held = (folds == line % _FOLDS) & (data.given_validation is None)
        horizon = options.horizon or max(int(scales * scale), least)
        search = PlantSearch(RunErrors(space, data.take(~held).rows, horizon), plan.budget, stream)
        checks = RunErrors(space, data.given_validation or data.rows, options.horizon)
        tasks.append(delayed(_run_line)(line, search, plan.sizes, checks, held))
    found: list[Candidate] = []
    results = Parallel(options.jobs or -1, prefer="threads", return_as="generator")(tasks)
    for done, candidates in enumerate(results, 1):
        found += candidates
        progress(done / count)
    return found


def _run_line(
    line: int, search: PlantSearch, sizes: range, checks: RunErrors, held: np.ndarray
) -> list[Candidate]:
    fit, found, fitted_errors = search.linear(), [], []
    own = replace(search.runs, horizon=checks.horizon)
    short = replace(checks, horizon=search.runs.horizon)
    for nodes in range(1, sizes.stop):
        fit = search.grow(fit)
        model = checks.space.model(fit.draft)
        if model.parameters > search.budget:
            break
        squares = checks.run(fit.draft)[1] ** 2
        if held.any():
            seen, unseen = squares[~held].mean(), squares[held].mean()
        else:
            seen, unseen = own.sse(fit.draft) / own.rows.y.size, squares.mean()
        optimism = (unseen + 1e-30) / (seen + 1e-30)
        found.append(Candidate(line, search.runs, fit, model, squares.mean(axis=0), optimism))
        squares = short.run(fit.draft)[1] ** 2
        fitted_errors.append(np.sqrt(fit.sse * np.mean(squares[held] if held.any() else squares)))
        earlier = min(fitted_errors[:-_PATIENCE], default=np.inf)
        if nodes >= sizes.start and min(fitted_errors) > _PROGRESS**2 * earlier:
            break
    return found
