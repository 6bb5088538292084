"""`--method auto`: few points get a teacher, which is distilled; many get cross-validation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.repeats import uncopied
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.outliers import without_outliers
from rbfpso.methods.auto.student import distilled, may_be_rough, needs_teacher, without_copies
from rbfpso.methods.auto.table import cross_validated
from rbfpso.methods.auto.warp import with_logs
from rbfpso.methods.between_levels import joined_levels
from rbfpso.methods.contract import Design, Progress, refuse_unused
from rbfpso.methods.specs import rescored
from rbfpso.model import Output
from rbfpso.options import Options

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
            return cross_validated(replace(kept, rows=rows), plan, options, rng, progress)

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
