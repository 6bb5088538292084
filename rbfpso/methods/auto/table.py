"""`auto` on many rows: cross-validation chooses a size, and a final refit gives the model.

1. Each start grows polynomials and networks of every size on the rows of one fold (starts.py).
2. The rows that it did not fit score them, and a contest leaves one or two sizes (held_out.py).
3. Inputs that do not help on those rows are dropped.
4. The starts' models of those sizes are refitted on every row, and on rows labelled by the ensemble
   of all the good models (final_refit.py, and fit/distillation.py).
5. A plain polynomial is scored on the same folds, and ships instead if it is clearly better.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from rbfpso.fit.distillation import with_made_up_rows
from rbfpso.fit.draft import Draft
from rbfpso.fit.objective import RowErrors
from rbfpso.fit.plan import Plan
from rbfpso.fit.search import Search
from rbfpso.fit.space import Space
from rbfpso.fit.splits import Fold, held_out_folds
from rbfpso.fit.training_set import TrainingSet
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto.final_refit import final_refit
from rbfpso.methods.auto.held_out import HeldOutErrors
from rbfpso.methods.auto.plain_polynomial import PlainPolynomial
from rbfpso.methods.auto.starts import LINEAR, Size, run_starts
from rbfpso.methods.contest import Entry, is_close, standard_error
from rbfpso.methods.contract import Design, Progress, goal_rmse, size_point
from rbfpso.methods.validation import Source, Validation
from rbfpso.model import MAX_CONDITION, Flags, Floats, OutputStage, Setting
from rbfpso.options import Options

_START_ROWS = 2000  # these bound a start's time
_SHAPING_ROWS, _POLYNOMIAL_ROWS = 10_000, 50_000  # the structure is settled on this many
# The highest degree is the first less two for each input, but at least the second. The more inputs,
# the emptier the corners of their box, where a high degree runs away.
_DEGREES, _LEAST_DEGREE = 12, 4
_FINAL_STEPS = 200  # at most: only fits with next to no noise keep gaining for so long
_REFIT_GAIN = 1.05  # the final refit beats the starts' RMSE by about so much; a polynomial does not
_MORE_DEGREES = 3  # than the starts chose, which all of a large table may show
_LARGE_TABLE_STEPS = 3  # on all of a large table, from a fit to a sample of it


def cross_validated(
    data: TrainingSet, plan: Plan, options: Options, rng: np.random.Generator, progress: Progress
) -> Design:
    space, goal = Space.standardising(data), goal_rmse(data, options)
    rows = space.rows(data)
    plan = plan.with_settings(
        degree=min(plan.settings.degree, max(_DEGREES - 2 * len(rows.u), _LEAST_DEGREE))
    )
    search = Search(plan, space, rows, rng, in_time_order=data.rows.time_series)
    if plan.on_a_chip:
        *_, plane = search.polynomials(1)
        search.count_from(plane)
    folds = held_out_folds(data, options.seed, plan.settings.starts)
    validation = Validation.on_folds(data, folds)
    held_out = ensemble = _started(search, validation, folds, options, progress)
    shortlist = held_out.shortlist(goal)
    leeway = goal is None and not search.in_time_order
    if plan.on_a_chip and leeway and len(rows) <= 2 * _START_ROWS:
        # The ensemble need not fit on the chip. With more rows, it would have little to add.
        unlimited = replace(search, plan=replace(plan, limits=plan.limits[:1]))
        ensemble = _started(unlimited, validation, folds, options, lambda _: None)

    # The structure is settled on a sample of the rows, and on made-up rows between them.
    # A large table can spare the checks from that sample, and so score the refitted model itself.
    unchecked = np.flatnonzero(~np.isin(data.rows.origin, validation.checks.origin))
    spared = len(unchecked) >= _SHAPING_ROWS and validation.source is Source.HELD_OUT
    shaping = rng.permutation(unchecked if spared else np.arange(len(rows)))[:_SHAPING_ROWS]
    refit_rows = rows.take(np.sort(shaping))
    if max(shortlist) > LINEAR:  # a plane has nothing to learn from others
        refit_rows = with_made_up_rows(
            refit_rows, ensemble.ensemble(), plan.settings.distillation, rng
        )
    useful = _useful_inputs(search, held_out, folds) | search.in_time_order
    search = replace(
        search, space=space.keep(useful), rows=replace(refit_rows, u=refit_rows.u[useful])
    )
    rivals = {
        size: [start.fits[size].draft.keep_inputs(useful) for start in held_out.starts]
        for size in shortlist
    }
    if goal is not None and (held_out.rmse(shortlist[0]) <= goal).all():
        # The goal is met, so the refit may improve the model but not enlarge it.
        search.plan = search.plan.with_most_parameters(held_out.most_parameters(shortlist[0]))
    search.recounted(search.tune(rivals[shortlist[0]][0], 0))
    optimism = min(held_out.starts[0].fits[size].expected_error for size in shortlist) / rows.count
    size, fit = final_refit(search, rivals, held_out.least_mse, optimism, leeway)
    fit = search.polish(fit.draft, _FINAL_STEPS, fit)

    answers = held_out.answers(size)
    if spared:
        answers = search.model(fit).forward(validation.checks.x)[0]
    if len(rows) > _SHAPING_ROWS:
        search.rows = search.space.rows(data)
        fit = _on_every_row(search, fit, size, leeway)
    model = search.model(search.within_limits(fit))
    estimate = validation.rmse_of(model, answers)

    settings: dict[str, Setting] = {"tuning_stopped": fit.stop.value}
    polynomial, sizes = PlainPolynomial(validation, folds), held_out.points()
    if _ships(polynomial, held_out, size, estimate, plan, data, goal):
        model, settings = polynomial.model(), {}
        estimate, size = validation.rmse_of(model, polynomial.answers), Size(0, -1)
    sizes[size] = size_point(model, estimate)
    settings["polynomial_degree"] = list(polynomial.degrees)
    points = tuple(dict.fromkeys(sizes.values()))
    return Design(model, estimate, points, settings, polynomial.errors())


def _started(
    search: Search,
    validation: Validation,
    folds: Sequence[Fold],
    options: Options,
    progress: Progress,
) -> HeldOutErrors:
    space, rng = search.space.without_rows(), search.rng  # a worker is sent only its own rows
    searches = [
        (
            replace(search, space=space, rows=rows.sample(_START_ROWS, rng), rng=own_rng),
            partial(_errors, _scored(search, fold)),
        )
        for fold, own_rng in zip(folds, rng.spawn(len(folds)), strict=True)
        for rows in [search.rows.take(fold.fitted)]
    ]
    return HeldOutErrors(search, run_starts(searches, options.jobs, progress), validation)


def _scored(search: Search, fold: Fold) -> RowErrors:
    rows = search.space.rows(replace(search.space.data, rows=fold.scored))
    return replace(rows, weight=fold.scored.weights)


def _errors(rows: RowErrors, draft: Draft) -> Floats:
    return (rows.t - draft(rows.u)) * np.sqrt(rows.weights)


def _useful_inputs(search: Search, held_out: HeldOutErrors, folds: Sequence[Fold]) -> Flags:
    """Those whose shuffling measurably raises the error on held-out rows."""
    parts = []
    for start, fold in zip(held_out.starts, folds, strict=True):
        size = min(start.errors, key=lambda size: np.abs(start.errors[size]).sum())
        scored = _scored(search, fold)
        rises = np.empty(scored.u.shape)
        for i, values in enumerate(search.rows.u):
            shuffled = replace(scored, u=scored.u.copy())
            shuffled.u[i] = search.rng.choice(values, len(scored))
            errors = _errors(shuffled, start.fits[size].draft)
            rises[i] = (errors**2 - start.errors[size] ** 2).mean(axis=0)
        parts.append(rises)
    harm = (rises := np.hstack(parts)).mean(axis=1)
    luck = np.sqrt(2 * np.log(2 * len(harm)))  # what the luckiest of so many idle inputs may show
    return (harm > luck * standard_error(rises, held_out.least_mse)) | (harm == harm.max())


def _on_every_row(search: Search, fit: Fit, size: Size, leeway: bool) -> Fit:
    """A fit to a sample of a large table, tuned on all of it."""
    rows = search.rows
    if leeway and not size.nodes:  # more rows may show higher degrees, and cost little here
        search.rows = rows.sample(_POLYNOMIAL_ROWS, search.rng)
        degrees = range(
            size.degree, min(size.degree + _MORE_DEGREES, search.plan.settings.degree) + 1
        )
        fit = reduce(search.raised, degrees, search.tune(fit.draft, 1, fit))
        search.rows = rows
    return search.polish(fit.draft, _LARGE_TABLE_STEPS, search.recounted(fit))


def _ships(
    polynomial: PlainPolynomial,
    held_out: HeldOutErrors,
    size: Size,
    estimate: Floats,
    plan: Plan,
    data: TrainingSet,
    goal: Floats | None,
) -> bool:
    """Whether the plain polynomial clearly beats the chosen size, and the options allow it.

    It must win in the user's units, as the summary shows them, and on the fitted axes too: where a
    target is taken by its logarithm, its small values matter as much as its large ones.
    """
    if 0 not in plan.sizes or (goal is not None and (estimate <= goal).all()):
        return False
    own, other = (np.linalg.norm(rmse / data.target_scales) for rmse in (polynomial.rmse, estimate))
    if _REFIT_GAIN * own >= other:
        return False
    scored, stage = held_out.validation.checks, OutputStage(data.outputs)
    errors = stage.scaled(stage.clamped(polynomial.answers.T)) - stage.scaled(scored.y.T)
    rival = Entry(size, (errors**2).mean(axis=0) * scored.weights, np.inf)
    if is_close(held_out.entries[size], rival, held_out.stretches):
        return False
    model = polynomial.model()
    return model.condition <= MAX_CONDITION and plan.passed(model) is None
