"""`--method auto`: few points get a teacher, which is distilled; many get cross-validation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.repeats import uncopied
from rbfpso.fit.search import Search
from rbfpso.fit.space import Space
from rbfpso.fit.splits import is_log
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.between_levels import joined_levels
from rbfpso.methods.auto.finish import finish
from rbfpso.methods.auto.held_out import HeldOutErrors
from rbfpso.methods.auto.outliers import without_outliers
from rbfpso.methods.auto.starts import held_rows, run_starts
from rbfpso.methods.auto.student import distilled, may_be_rough, needs_teacher, without_copies
from rbfpso.methods.auto.warp import with_logs
from rbfpso.methods.contract import Design, Progress, goal_rmse, refuse_unused, size_point
from rbfpso.methods.specs import rescored
from rbfpso.model import Output, SizePoint
from rbfpso.options import Options

_STARTS_SHARE = 0.8  # of the progress bar
_WIGGLE = 2.0  # times the error: labels that correct less cost more at the rows than they gain
_CLEAR_WIN = 0.7  # of the teacher's error: a smaller gain by cross-validation may be luck


def auto(
    data: TrainingSet, options: Options, progress: Progress, settings: Settings | None = None
) -> Design:
    refuse_unused(options, takes=("swarm", "iterations", "passes"))
    judged = data.dynamics is None and not options.keep_outliers
    kept, outliers = without_outliers(data) if judged else (data, np.arange(0))
    if not (originals := uncopied(np.hstack([kept.rows.x, kept.rows.y]))).all():
        kept = kept.take(originals)
    rng, lean = np.random.default_rng(options.seed), without_copies(kept, options.seed)
    design = distilled(lean, options, settings, rng) if needs_teacher(lean) else None
    if design is None or may_be_rough(lean, design):
        plan = Plan.of(options, int(kept.rows.set_points.max()) + 1, len(kept.outputs), settings)
        kept = with_logs(kept, plan, rng)

        def fitted(rows: Rows) -> Design:
            table = replace(kept, rows=rows)
            return _in_users_units(_cross_validated(table, plan, options, rng, progress), table)

        rival = _straightened(fitted(kept.rows), kept, fitted)
        if design is None or np.mean(rival.validation_rmse / design.validation_rmse) < _CLEAR_WIN:
            design = rival
    progress(1.0)
    pairs = zip(design.model.outputs, data.outputs, strict=True)
    outputs = tuple(_covering(fitted, whole.range) for fitted, whole in pairs)
    model = replace(design.model, outputs=outputs)
    return replace(design, model=model, outliers=tuple(outliers.tolist()))


def _straightened(design: Design, data: TrainingSet, fitted: Callable[[Rows], Design]) -> Design:
    """Fitted again, with labels between its inputs' levels, if it wiggles there."""
    labels, astray, _ = joined_levels(data, design.model)
    if (astray <= _WIGGLE * design.validation_rmse).all():
        return design
    again = rescored(design, fitted(data.rows.joined(labels)).model, data)
    before = np.hypot(design.validation_rmse, astray)
    after = np.hypot(again.validation_rmse, joined_levels(data, again.model)[1])
    return replace(again, sizes=()) if np.mean(after / before) < 1 else design


def _covering(column: Output, ends: tuple[float, float]) -> Output:
    """With the range of every row, as far as a log can take it."""
    low = column.range[0] if column.log and ends[0] <= 0 else ends[0]
    return replace(column, range=(low, ends[1]))


def _in_users_units(design: Design, data: TrainingSet) -> Design:
    """Corrected by the rows' own errors, which the estimate cannot honestly be under.

    They also show how much an error in a log counts for: more where the target is large.
    """
    model, logs = design.model, [column.log for column in data.outputs]
    training, factors = data.rows.rmse(model), np.ones(len(logs))
    if any(logs):
        squares = (model.network.forward(data.z.T).T - data.t) ** 2
        nominal = np.sqrt(np.average(squares, 0, data.rows.weight)) * data.target_scales
        factors = np.where(logs, training / (nominal + 1e-300), 1)
    estimate = design.validation_rmse
    if data.given_validation is None:
        estimate = np.maximum(estimate * factors, training)
    sizes = []
    for size in design.sizes:
        chosen = (size.nodes, size.parameters) == (model.nodes, model.parameters)
        rmse = estimate if chosen else size.rmse * factors
        sizes.append(replace(size, rmse=tuple(rmse.tolist())))
    return replace(design, validation_rmse=estimate, sizes=tuple(sizes))


def _cross_validated(
    data: TrainingSet, plan: Plan, options: Options, rng: np.random.Generator, progress: Progress
) -> Design:
    space, scales = Space.standardising(data), data.target_scales
    in_time_order = data.dynamics is None and is_log(data)
    # The more inputs, the emptier the corners of their box, where a high degree runs away.
    degree = min(plan.settings.degree, max(12 - 2 * len(space.transform), 4))
    plan = replace(plan, settings=replace(plan.settings, degree=degree))
    search = Search(plan, space, space.rows(data), rng, in_time_order=in_time_order)
    pool, checks = held_rows(search, options.seed)
    starts = run_starts(search, pool, checks, options.jobs, lambda s: progress(_STARTS_SHARE * s))
    held_out, goal = HeldOutErrors(search, starts, pool), goal_rmse(data, options)
    shortlist = held_out.shortlist(None if goal is None else goal / scales)
    teachers, leeway = held_out.teachers(), goal is None and not in_time_order
    if plan.on_a_chip and leeway and not held_out.sampled:  # the best teachers need not fit on it
        free = replace(search, plan=replace(plan, limits=plan.limits[:1]))
        starts = run_starts(free, pool, checks, options.jobs, lambda share: None)
        teachers = HeldOutErrors(free, starts, pool).teachers()
    model, chosen, estimate = finish(search, held_out, shortlist, teachers, leeway)

    estimate *= scales
    if data.given_validation is not None:
        estimate = data.given_validation.rmse(model)
    sizes = {
        size: SizePoint(size.nodes, parameters, tuple((held_out.rmse(size) * scales).tolist()))
        for size, parameters in held_out.parameters.items()
    }
    sizes[chosen] = size_point(model, estimate)
    return Design(model, estimate, tuple(dict.fromkeys(sizes.values())))
