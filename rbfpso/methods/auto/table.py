"""`auto` on many rows: starts on folds of them, and a finish that all the starts teach."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from rbfpso.fit.distillation import with_made_up_rows
from rbfpso.fit.draft import Draft
from rbfpso.fit.objective import RowErrors
from rbfpso.fit.plan import Plan
from rbfpso.fit.search import Search
from rbfpso.fit.space import Space
from rbfpso.fit.splits import LEAST_INSIDE, fold_labels, within_the_others
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.auto.finish import finish
from rbfpso.methods.auto.held_out import HeldOutErrors
from rbfpso.methods.auto.starts import LINEAR, Check, run_starts
from rbfpso.methods.contract import Design, Progress, goal_rmse, size_point
from rbfpso.model import Flags, Floats, Model
from rbfpso.options import Options

_FOLDS = 8
_SMALL_TABLE = 200  # rows: so few that every fold gets a start
_SEARCH_ROWS, _CHECK_ROWS = 2000, 10_000  # these bound a start's time
_SHAPING_ROWS, _POLYNOMIAL_ROWS = 10_000, 50_000  # the structure is settled on this many
_FINAL_STEPS = 200  # at most: only fits with next to no noise keep gaining for so long
_LARGE_TABLE_STEPS = 3


def cross_validated(
    data: TrainingSet, plan: Plan, options: Options, rng: np.random.Generator, progress: Progress
) -> Design:
    space, goal = Space.standardising(data), goal_rmse(data, options)
    rows, in_time_order = space.rows(data), data.dynamics is None and data.rows.is_log
    # The more inputs, the emptier the corners of their box, where a high degree runs away.
    plan = plan.with_settings(degree=min(plan.settings.degree, max(12 - 2 * len(rows.u), 4)))
    search = Search(plan, space, rows, rng, in_time_order=in_time_order)
    folds = _folds(search, options.seed)

    def tried(search: Search, progress: Progress) -> HeldOutErrors:
        return HeldOutErrors(search, run_starts(_starts(search, folds), options.jobs, progress))

    held_out = teaching = tried(search, progress)
    shortlist = held_out.shortlist(None if goal is None else goal / data.target_scales)
    leeway = goal is None and not in_time_order
    if plan.on_a_chip and leeway and len(rows) <= 2 * _SEARCH_ROWS:  # teachers need not fit on it
        teaching = tried(
            replace(search, plan=replace(plan, limits=plan.limits[:1])), lambda _: None
        )

    shaping = np.isin(np.arange(len(rows)), rng.permutation(len(rows))[:_SHAPING_ROWS])
    taught = rows.take(shaping)
    if max(shortlist) > LINEAR:  # a plane has nothing to learn from others
        taught = with_made_up_rows(taught, teaching.teachers(), plan.settings.distillation, rng)
    useful = _useful_inputs(held_out, folds, rng) | in_time_order
    rows, taught = (replace(part, u=part.u[useful]) for part in (rows, taught))
    search = replace(search, space=space.keep(useful), rows=taught)
    rivals = {
        size: [start.fits[size].draft.keep_inputs(useful) for start in held_out.starts]
        for size in shortlist
    }
    search.recounted(search.tune(rivals[shortlist[0]][0], 0))
    optimism = min(held_out.starts[0].fits[size].expected_error for size in shortlist) / rows.count
    size, fit = finish(search, rivals, held_out.least_mse, optimism, leeway)
    fit, estimate = search.polish(fit.draft, _FINAL_STEPS, fit), held_out.rmse(size)

    if len(unseen := rows.take(~shaping)):
        # So large a table has rows to spare, which tell more than starts that saw only a sample.
        if len(unseen) >= _SHAPING_ROWS and not in_time_order:
            squares = unseen.residuals(fit.layout, fit.theta) ** 2
            estimate = np.sqrt(np.average(squares, axis=1, weights=unseen.weight))
        if leeway and not size.nodes:  # more rows may show higher degrees, and cost little here
            search.rows = rows.sample(_POLYNOMIAL_ROWS, rng)
            degrees = range(size.degree, min(size.degree + 3, plan.settings.degree) + 1)
            fit = reduce(search.raised, degrees, search.tune(fit.draft, 1, fit))
        search.rows = rows
        fit = search.polish(fit.draft, _LARGE_TABLE_STEPS, search.recounted(fit))

    model = search.model(fit)
    scales = _scales(model, data)
    if data.given_validation is None:  # it cannot honestly be under the rows' own error
        estimate = np.maximum(estimate * scales, data.rows.rmse(model))
    else:
        estimate = data.given_validation.rmse(model)
    sizes = held_out.points(scales) | {size: size_point(model, estimate)}
    return Design(model, estimate, tuple(dict.fromkeys(sizes.values())))


def _folds(search: Search, seed: int) -> list[tuple[RowErrors, RowErrors]]:
    """For each start, the rows to fit and those to try it on, whose weights have a mean of 1."""
    rows, data, starts = search.rows, search.space.data, search.plan.settings.starts
    pairs: Iterable[tuple[RowErrors, RowErrors]]
    if data.given_validation is not None:
        given = search.space.rows(replace(data, rows=data.given_validation))
        pairs = [(rows, given)] * starts
    else:
        labels = fold_labels(data, seed, starts if search.in_time_order else _FOLDS)
        if labels.max() < starts - 1:  # too few distinct rows for any to be spared whole
            labels = np.argsort(np.lexsort(rows.u)) % _FOLDS
        count = labels.max() + 1 if len(rows) <= _SMALL_TABLE else starts
        held = [labels == k for k in range(count)]
        if not search.in_time_order:  # later data does leave the range
            inside = [within_the_others(rows.u, fold) for fold in held]
            held = inside if np.sum(inside) >= LEAST_INSIDE * np.sum(held) else held
        pairs = ((rows.take(~fold), rows.take(fold)) for fold in held)
    rng = search.rng
    folds = [
        (fit.sample(_SEARCH_ROWS, rng), check.sample(_CHECK_ROWS, rng)) for fit, check in pairs
    ]
    mean = np.concatenate([check.weights for _, check in folds]).mean()
    return [(fit, replace(check, weight=check.weights / mean)) for fit, check in folds]


def _starts(search: Search, folds: list[tuple[RowErrors, RowErrors]]) -> list[tuple[Search, Check]]:
    space = search.space.without_rows()  # a worker is sent its own rows and no others
    return [
        (replace(search, space=space, rows=fitted, rng=rng), partial(_errors, check))
        for (fitted, check), rng in zip(folds, search.rng.spawn(len(folds)), strict=True)
    ]


def _errors(rows: RowErrors, draft: Draft) -> Floats:
    return (rows.t - draft(rows.u)) * np.sqrt(rows.weights)


def _useful_inputs(
    held_out: HeldOutErrors, folds: list[tuple[RowErrors, RowErrors]], rng: np.random.Generator
) -> Flags:
    """Those whose shuffling measurably raises the error on held rows."""
    parts = []
    for start, (fitted, check) in zip(held_out.starts, folds, strict=True):
        size = min(start.errors, key=lambda size: np.abs(start.errors[size]).sum())
        rises = np.empty(check.u.shape)
        for i, values in enumerate(fitted.u):
            shuffled = replace(check, u=check.u.copy())
            shuffled.u[i] = rng.choice(values, len(check))
            errors = _errors(shuffled, start.fits[size].draft)
            rises[i] = (errors**2 - start.errors[size] ** 2).mean(axis=0)
        parts.append(rises)
    harm = (rises := np.hstack(parts)).mean(axis=1)
    luck = np.sqrt(2 * np.log(2 * len(harm)))  # what the luckiest of so many idle inputs may show
    return (harm > luck * held_out.doubt(rises)) | (harm == harm.max())


def _scales(model: Model, data: TrainingSet) -> Floats:
    """[targets]: what turns a standardised error into the user's units.

    For a log, the rows show it: an error counts for more where the target is large.
    """
    if not any(logs := [column.log for column in data.outputs]):
        return data.target_scales
    squares = (model.network.forward(data.z.T).T - data.t) ** 2
    standardised = np.sqrt(np.average(squares, 0, data.rows.weight)) + 1e-300
    return np.where(logs, data.rows.rmse(model) / standardised, data.target_scales)
