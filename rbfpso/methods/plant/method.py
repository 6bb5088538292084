"""`auto` for a model that feeds its outputs back: fitted and chosen for its free run.

The starts and the finish are a table's. But a plant's starts differ by factors, so the finish takes
the best of them all, where a table's takes the size that does best on average.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.runs import mean_square, run_squares
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.finish import finish
from rbfpso.methods.auto.starts import LINEAR, Size, run_starts
from rbfpso.methods.contract import (
    Design,
    Progress,
    first_to_reach,
    goal_rmse,
    refuse_unused,
    size_point,
)
from rbfpso.methods.plant.distillation import made_up_runs
from rbfpso.methods.plant.record import Record
from rbfpso.methods.plant.search import FEW_STEPS, STEPS
from rbfpso.model import Flags, Floats, Lag, Model, SizePoint
from rbfpso.options import Options

RowsFor = Callable[[Sequence[Lag]], TrainingSet]

SETTINGS = Settings(
    bell="gaussian",
    degree=2,  # a flow times a temperature is the commonest nonlinearity
    new_monomials=8,
    least_gain=8.0,  # each lag is the best of many, so it must promise more than a table's input
    strictness=1.5,  # and gain more
    distillation=6.0,
    starts=12,
    patience=2,
    progress=0.9,
    worth=5e-4,
    effort=0,  # these three retune a model many times, which takes too long on runs
    overshoot=0,
    trades=0,
)

_FEW_TIME_SCALES = 15  # a record that is no longer is as scarce as can be
_AMPLE = 0.1  # with less scarcity, the teachers err more than the record leaves open
_FINALISTS = 3  # and teachers from each start
_STRETCHES, _STRETCH_ROWS = 8, 20  # that a held-out error is split into, and their least length
# All of these are factors of the mean square error.
_NODE_PRICE, _PARAMETER_PRICE = 1.05, 1.004  # what each has to take off
_NEAR_BEST, _HOPELESS = 1.5**2, 3.0**2  # over what one of the better starts reaches
_CLOSE_CALL = 1.1**2  # within it, the linear model is as good
_EXACT = 1e-12  # float32 shows no less


@dataclass(frozen=True, eq=False)
class Candidate:
    """One size from one start."""

    start: int
    size: Size
    draft: Draft
    model: Model
    squares: Floats  # [rows, outputs]: standardised, on the validation file or else the record

    @property
    def error(self) -> float:
        return float(mean_square(self.squares).mean())


@dataclass(frozen=True, eq=False)
class Finalist:
    """A model fitted to every row of `data`, and its squared errors on rows it has not seen."""

    size: Size
    data: TrainingSet
    model: Model
    squares: Floats  # [rows, outputs]

    @property
    def rmse(self) -> Floats:
        return np.sqrt(mean_square(self.squares))

    @property
    def typical_error(self) -> float:
        """The stretches' geometric mean: on a short record, one alone can decide the RMSE."""
        scored = self.squares[np.isfinite(self.squares).any(axis=1)] / self.data.target_scales**2
        most = 1 if self.data.given_validation else _STRETCHES
        parts = np.array_split(scored, np.clip(len(scored) // _STRETCH_ROWS, 1, most))
        return float(np.exp(np.mean([np.log(mean_square(part).mean()) for part in parts])))


def plant(
    data: TrainingSet,
    assumed: Flags,
    options: Options,
    progress: Progress,
    rows_for: RowsFor | None,
    settings: Settings = SETTINGS,
) -> tuple[TrainingSet, Design, Model]:
    """The rows, the design and its linear rival. With `rows_for`, each has only its own lags."""
    refuse_unused(options, takes=("horizon",))
    goal, measured = goal_rmse(data, options), np.isfinite(data.rows.y).any(axis=1)
    plan = Plan.of(options, int(measured.sum()), len(data.outputs), settings)
    plan = plan if plan.sizes[-1] else plan.with_settings(degree=1)
    record = Record.sampled(data, assumed, options.horizon, plan, options.seed)
    starts = run_starts(list(record.starts(rows_for is not None)), options.jobs, progress)
    found = [
        Candidate(k, size, fit.draft, record.space.model(fit.draft), start.errors[size])
        for k, start in enumerate(starts)
        for size, fit in start.fits.items()
        if size >= LINEAR
    ]
    found.sort(key=lambda candidate: candidate.error)
    allowed = [c for c in found if c.size.nodes in plan.sizes and not plan.passed(c.model)]
    if not allowed:
        raise plan.refusal()
    sizes = {
        size: _point(record, _of(size, allowed)[0]) for size in sorted({c.size for c in allowed})
    }
    ranked, made_up = _ranked(record, found, allowed)

    def finalist(rivals: list[Candidate], made_up: Rows | None = None) -> Finalist:
        return _finalist(record, data, rows_for, rivals[:_FINALISTS], made_up, goal is None)

    linear = finalist(_of(LINEAR, allowed) or _of(LINEAR, found))
    finalists = [linear] * (LINEAR in sizes)
    if goal is not None:
        # The finish often gains a little, so start a size below the first that is there already.
        first = first_to_reach(np.array([point.rmse for point in sizes.values()]), goal)
        for size in list(sizes)[max(first - 1, len(finalists)) :]:
            if not any((each.rmse <= goal).all() for each in finalists):
                finalists.append(finalist(_of(size, allowed), made_up))
        best = finalists[first_to_reach(np.array([each.rmse for each in finalists]), goal)]
    else:
        if ranked and not (
            finalists and _of(LINEAR, found)[0].error < _CLOSE_CALL * found[0].error
        ):
            finalists.append(finalist(ranked, made_up))
        least = min(each.typical_error for each in finalists)
        best = next(f for f in finalists if f.typical_error <= _CLOSE_CALL * least + _EXACT)
    progress(1.0)

    sizes |= {each.size: size_point(each.model, each.rmse) for each in finalists}
    fitted_for = "free run" if options.horizon is None else f"{options.horizon} steps ahead"
    points, baseline = tuple(sizes.values()), {"straight_line": linear.rmse}
    design = Design(best.model, best.rmse, points, {"fitted_for": fitted_for}, baseline)
    return best.data, design, linear.model


def _of(size: Size, candidates: list[Candidate]) -> list[Candidate]:
    return [candidate for candidate in candidates if candidate.size == size]


def _point(record: Record, best: Candidate) -> SizePoint:
    """With its error on the stretches that it never saw, or on all the rows if that is more."""
    error = mean_square(best.squares)
    if record.data.given_validation is None:
        error = np.maximum(error, mean_square(best.squares[record.held[best.start]]))
    return size_point(best.model, np.sqrt(error) * record.data.target_scales)


def _ranked(
    record: Record, found: list[Candidate], allowed: list[Candidate]
) -> tuple[list[Candidate], Rows | None]:
    """The nonlinear ones, by their errors on measured and made-up runs and by size; those runs."""
    by_start = [[c for c in found if c.start == k][:_FINALISTS] for k in range(len(record.held))]
    typical = np.quantile([own[0].error for own in by_start], 0.3)
    scarcity = min(_FEW_TIME_SCALES * record.time_scale / len(record.data), 1.0)
    weight, made_up = record.plan.settings.distillation * scarcity * (scarcity > _AMPLE), None
    if weight:
        teachers = [c.model for own in by_start for c in own if c.error <= _NEAR_BEST * typical]
        made_up = made_up_runs(record, teachers, weight)

    def cost(candidate: Candidate) -> tuple[bool, float]:
        model, error = candidate.model, candidate.error
        if made_up is not None:
            squares = run_squares(model, made_up) / record.data.target_scales**2
            error += weight * mean_square(squares).mean()
        price = _NODE_PRICE**model.nodes * _PARAMETER_PRICE**model.parameters
        # The teachers can favour a model that fits badly, where the good ones disagree widely.
        return bool(candidate.error > _HOPELESS * typical), error * price

    return sorted((c for c in allowed if c.size > LINEAR), key=cost), made_up


def _finalist(
    record: Record,
    data: TrainingSet,
    rows_for: RowsFor | None,
    rivals: list[Candidate],
    made_up: Rows | None,
    leeway: bool,
) -> Finalist:
    """The best of these once it is finished, then fitted to every row and validated."""
    drafts = defaultdict(list)
    for rival in rivals:
        drafts[rival.size].append(rival.draft)
    search = record.search(record.data.rows, rivals[0].draft, made_up)
    noise = search.tune(rivals[0].draft, 0).expected_error
    size, fit = finish(search, drafts, noise, noise / search.errors.count, leeway)

    steps = FEW_STEPS if len(record.data) < len(data) else 4 * STEPS
    used = search.model(fit).network.used_inputs
    if rows_for is not None and used.any():  # fewer lags leave more rows
        assert data.dynamics is not None
        data = rows_for(list(compress(data.dynamics.lags, used)))
    else:
        used = np.ones_like(used)
    space, draft = record.space.narrowed(data, used, fit.draft)
    whole, made_up = (
        replace(record, space=space),
        made_up and replace(made_up, x=made_up.x[:, used]),
    )
    search = whole.search(data.rows, draft, made_up)
    model = search.model(search.polish(draft, steps, search.tune(draft, 0)))
    if data.given_validation is None:
        return Finalist(size, data, model, whole.cross_validated(draft))
    return Finalist(size, data, model, run_squares(model, data.given_validation, record.horizon))
