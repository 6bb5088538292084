"""`--method auto`: few points are fitted through an ensemble, and many by cross-validation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.repeats import uncopied
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto import curves
from rbfpso.methods.auto.few_points import few_point_design, has_few_points, without_copies
from rbfpso.methods.auto.outliers import without_outliers
from rbfpso.methods.auto.table import cross_validated
from rbfpso.methods.between_levels import joined_levels
from rbfpso.methods.contest import Entry, winner
from rbfpso.methods.contract import Design, Progress, goal_shares, refuse_unused
from rbfpso.methods.specs import rescored
from rbfpso.methods.transform_choice import judged_by_shares, with_best_transforms
from rbfpso.model import Output
from rbfpso.options import Options

_WIGGLE = 2.0  # times the error: labels that correct less cost more at the rows than they gain


def auto(
    data: TrainingSet, options: Options, progress: Progress, settings: Settings | None = None
) -> Design:
    refuse_unused(options, takes=("swarm", "iterations", "passes"))
    judged = data.dynamics is None and not options.keep_outliers
    kept, outliers = without_outliers(data) if judged else (data, np.arange(0))
    if not (originals := uncopied(np.hstack([kept.rows.x, kept.rows.y]))).all():
        kept = kept.take(originals)
    rng, lean = np.random.default_rng(options.seed), without_copies(kept, options.seed)
    if has_few_points(lean):
        design = few_point_design(lean, options, settings, rng)
    else:
        design = _many_point_design(kept, options, settings, rng, progress)
    progress(1.0)
    pairs = zip(design.model.outputs, data.outputs, strict=True)
    outputs = tuple(_covering(fitted, whole.range) for fitted, whole in pairs)
    model = replace(design.model, outputs=outputs)
    return replace(design, model=model, outliers=tuple(outliers.tolist()))


def _many_point_design(
    data: TrainingSet,
    options: Options,
    settings: Settings | None,
    rng: np.random.Generator,
    progress: Progress,
) -> Design:
    """The best of the polynomials and networks or, for one input, a curve if that wins."""
    plan = Plan.of(options, int(data.rows.set_points.max()) + 1, len(data.outputs), settings)
    relative = judged_by_shares(data, options)
    data = with_best_transforms(data, relative, slowness=plan.share_of_a_transform)

    def fitted(rows: Rows) -> Design:
        return cross_validated(replace(data, rows=rows), plan, options, rng, progress)

    design = _straightened(fitted(data.rows), data, fitted)
    if not curves.takes_curves(data, plan):
        return design
    directions = curves.directions_of(data, options)
    if (curve := curves.cross_validated_curve(data, plan, directions, options)) is None:
        return design

    def entry(rival: Design) -> Entry[Design]:
        squares = np.mean((rival.validation_rmse / data.target_scales) ** 2, keepdims=True)
        # Once the goal is reached, only the cost counts.
        reached = options.goal is not None and (goal_shares(rival, data, options) <= 1).all()
        return Entry(rival, squares * (not reached), curves.cost(rival.model, plan))

    rivals = [curve, design] if curves.keeps_to(design.model, directions) else [curve]
    best = winner(list(map(entry, rivals))).candidate
    model, sizes = curves.promising(best.model, directions), design.sizes + curve.sizes
    recorded = dict(design.settings)
    if best is curve:  # which is solved exactly, and not tuned
        recorded.pop("tuning_stopped", None)
    return replace(
        design, model=model, validation_rmse=best.validation_rmse, sizes=sizes, settings=recorded
    )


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
    """With the range of every row, as far as its transform can take it."""
    low = ends[0] if column.transform.admits(ends[0]) else column.range[0]
    return replace(column, range=(low, ends[1]))
