"""Few points: the smallest network that follows the teacher well within the teacher's own doubt."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import FEW_LEVELS, levels, twins
from rbfpso.fit.search import Search, stalled
from rbfpso.fit.space import Space
from rbfpso.fit.splits import is_log
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto.teacher import MOST_POINTS, Belief, Teacher
from rbfpso.methods.auto.warp import spans_decades, warped, wide
from rbfpso.methods.contract import Design, goal_rmse, rms, size_point
from rbfpso.methods.report import polynomial_errors
from rbfpso.model import Flags, Floats, Ints, Model
from rbfpso.options import Options

_MOST_INPUTS = 4  # in more, a few hundred labels cannot fill the box
_DENSE_LEVELS = 64  # along one input: rows this close check one another
_ROUGH, _ROUGH_ROWS = 0.1, 24  # a share of the target's spread; the rows that it takes to tell
_AS_WELL = 1.3  # a smaller factor between held-out errors may be luck
_LABELS = 160  # times the inputs to the power 1.5
_CLOSE = 0.3  # of the teacher's doubt, in the mean square: it adds 4% to the error
_MARGIN = 0.005  # of a target's range: further out, a label is off the data
_FINEST = 1e-5  # of a target's spread: float32 blurs anything finer
_EVENNESS = 0.3  # the least tolerance, against the mean
_OFF_THE_DATA = 4.0  # times as much tolerance
_PATIENCE, _PROGRESS = 4, 0.85  # growth ends after so many nodes that leave this share of the gap
_TAIL_DEGREE, _STEPS = 3, 30  # the tail that nodes first join, and the tuning after each
_LOG_PRICE = 1.0  # a log is slow on a chip; in the units of `_difficulty`


def without_copies(data: TrainingSet, seed: int) -> TrainingSet:
    """With an input held constant if it only restates another, as millivolts do counts.

    The teacher labels the whole box of the inputs, and such a pair keeps to one line across it.
    A polynomial must do as well without it, since the target may lie in the pair's difference.
    """
    pairs = twins(data.rows.x)
    if data.dynamics is not None or data.varying.sum() > _MOST_INPUTS + min(
        len(pairs), _MOST_INPUTS
    ):
        return data

    def error(table: TrainingSet) -> Floats:
        return polynomial_errors(table, seed)[0]["polynomial"]

    lean, columns = data, np.arange(len(data.inputs))
    for pair in pairs:
        for i in pair[::-1]:
            if lean.varying[list(pair)].all():
                held = np.where(columns == i, data.rows.x[0], lean.rows.x)
                trial = replace(lean, rows=replace(lean.rows, x=held))
                lean = trial if (error(trial) <= _AS_WELL * error(data)).all() else lean
    return lean


def needs_teacher(data: TrainingSet) -> bool:
    """Whether the rows are too sparse, along some input, to check a model between them."""
    if data.dynamics is not None or data.varying.sum() > _MOST_INPUTS:
        return False
    counts = _level_counts(data)
    if (counts > FEW_LEVELS).sum() <= 1 < len(counts):  # sweeps of one input, however fine
        return True
    points = data.rows.set_points.max() + 1
    # On a grid of set inputs, the one that was read zigzags as a signal in a log would.
    on_a_grid = (counts * FEW_LEVELS > points).sum() <= 1 < len(counts)
    small = points <= min(MOST_POINTS, _DENSE_LEVELS ** len(counts))
    return bool(small and (on_a_grid or not is_log(data)))


def may_be_rough(data: TrainingSet, design: Design) -> bool:
    """Whether what the teacher took for noise might be steps or waves, which folds could show."""
    unexplained = (data.rows.rmse(design.model) > _ROUGH * data.rows.y.std(axis=0)).any()
    checkable = len(data) >= _ROUGH_ROWS and _level_counts(data).min() > FEW_LEVELS
    return bool(unexplained and checkable)


def _level_counts(data: TrainingSet) -> Ints:
    return np.array([len(steps) for steps in data.rows.levels])[data.varying]


@dataclass(frozen=True, eq=False)
class Labels:
    """The teacher's answers at the set points and all over the box of the inputs."""

    x: Floats  # [labels, inputs]
    belief: Belief
    likely: Flags  # [labels]: those that stand for a new measurement
    decades: Flags  # [targets]: those whose errors go with their size

    @classmethod
    def of(cls, teacher: Teacher, rows: Rows, rng: np.random.Generator) -> Self:
        inputs = len(teacher.varying)
        points, count = teacher.table.means[:, :inputs], int(_LABELS * inputs**1.5) // 2
        probes = np.column_stack([_spread_over(column, count, rng) for column in rows.x.T])
        x = np.vstack([probes, np.tile(rows.x[0], (len(points), 1))])
        x[len(probes) :, teacher.varying] = points
        belief = teacher.predict(x)
        # Inputs that move together leave corners of the box where no measurement would fall.
        centred = (x[:, teacher.varying] - points.mean(axis=0)) / teacher.table.spans[:inputs]
        reach = np.square(centred @ np.linalg.pinv(centred[len(probes) :])).sum(axis=1)
        low, high = rows.y.min(axis=0), rows.y.max(axis=0)
        beyond = np.maximum(low - belief.mean, belief.mean - high) > _MARGIN * (high - low)
        likely = (reach <= 1.5 * reach[len(probes) :].max()) & ~beyond.any(axis=1)
        likely[len(probes) :] = True
        return cls(x, belief, likely, spans_decades(rows.y))

    @cached_property
    def tolerance(self) -> Floats:
        """[labels, targets]: the doubt, but less where that is great, as it is often overstated."""
        mean, doubt, _, noise = self.belief
        doubt = np.where(self.likely[:, None], np.sqrt(doubt * np.minimum(doubt, noise)), doubt)
        # No label may be so sure that it outweighs all the others.
        size = np.where(self.decades, np.abs(mean), mean[self.likely].std(axis=0)) + 1e-300
        floor = _FINEST + _EVENNESS * np.mean((doubt / size)[self.likely], axis=0)
        return np.hypot(doubt, size * floor) * np.where(self.likely, 1, _OFF_THE_DATA)[:, None]

    def gap(self, model: Model) -> float:
        """How far the model is from them, in tolerances: the RMS, or a third of the worst."""
        gaps = np.abs(model.forward(self.x)[0] - self.belief.mean) / self.tolerance
        return float(max(rms(gaps).max(), gaps.max() / 3))

    def rmse(self, model: Model) -> Floats:
        """[targets]: what the teacher expects of the model at a new measurement."""
        squares = (model.forward(self.x)[0] - self.belief.mean) ** 2 + self.belief.std**2
        return np.sqrt(squares[self.likely].mean(axis=0))

    def scaled(self, data: TrainingSet) -> tuple[TrainingSet, Floats]:
        """As rows in the scaling of `data`, and their tolerances in it."""
        logs, scales = np.array([(column.log, column.scale) for column in data.outputs]).T
        floors = np.where(logs, [column.bounds[0] or 0 for column in data.outputs], -np.inf)
        y = np.maximum(self.belief.mean, floors)
        rows = Rows(self.x, y, np.arange(len(y)))
        return replace(data, rows=rows), self.tolerance / scales / np.where(logs, y, 1)


def _spread_over(column: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` values spread evenly over the range, and as many over the gaps between levels."""
    places = np.clip(np.linspace(-0.03, 1.03, count), 0, 1)  # the ends take a few more
    steps = np.concatenate([[column.min()], levels(column)[1:-1], [column.max()]])
    by_gap = np.interp(places + 0.3 / count, np.linspace(0, 1, len(steps)), steps)
    return rng.permutation(np.append(steps[0] + places * np.ptp(steps), by_gap))


def distilled(
    data: TrainingSet, options: Options, settings: Settings | None, rng: np.random.Generator
) -> Design:
    teacher = Teacher.of(data.rows.x, data.rows.y, data.rows.weight, rng)
    labels = Labels.of(teacher, data.rows, rng)
    plan = Plan.of(options, len(labels.x), len(data.outputs), settings)
    search, goal = _search(labels, _with_logs(data, labels), plan, rng), goal_rmse(data, options)

    def estimate(model: Model) -> Floats:
        if data.given_validation is not None:
            return data.given_validation.rmse(model)
        return np.maximum(labels.rmse(model), data.rows.rmse(model))

    models: list[Model] = []
    gaps: list[float] = []
    for fit in _fits(search):
        if fit.draft.nodes in plan.sizes and search.allows(fit):
            models.append(search.model(fit))
            gaps.append(labels.gap(models[-1]))
            if goal is not None and (estimate(models[-1]) <= goal).all():
                gaps[-1] = 0.0
            grown = [gap for model, gap in zip(models, gaps, strict=True) if model.nodes]
            if gaps[-1] <= _CLOSE or stalled(grown, _PATIENCE, _PROGRESS):
                break
    if not models:
        raise plan.refusal()
    close = [each for each, gap in zip(models, gaps, strict=True) if gap <= min(gaps) / _PROGRESS]
    model = min(close, key=plan.cost)
    sizes = {(m.nodes, m.parameters): m for m in [*models, model]}
    points = (size_point(each, estimate(each)) for each in sizes.values())
    return Design(model, estimate(model), tuple(points), belief=teacher.measurement)


def _fits(search: Search) -> Iterator[Fit]:
    """Polynomials of rising degree, and then more and more nodes on a modest one."""
    tails = []
    for fit in search.polynomials(search.plan.settings.degree):
        tails.append(fit)
        yield fit
    fit = tails[min(_TAIL_DEGREE, len(tails) - 1)]
    while fit.draft.nodes < search.plan.sizes[-1]:
        fit = search.grow(fit)
        yield (fit := search.polish(fit.draft, _STEPS, fit))


def _search(labels: Labels, data: TrainingSet, plan: Plan, rng: np.random.Generator) -> Search:
    # A label has one weight, so the scales make the targets' tolerances alike.
    typical = np.median(labels.scaled(data)[1], axis=0)
    pairs = zip(data.outputs, (typical / typical.min()).tolist(), strict=True)
    outputs = tuple(replace(column, scale=column.scale * factor) for column, factor in pairs)
    data, tolerance = labels.scaled(replace(data, outputs=outputs))
    space, precision = replace(Space.standardising(data), levels=None), np.mean(tolerance**-2, 1)
    noise = _CLOSE**2 / precision.mean()
    rows = replace(space.rows(data), weight=precision / precision.mean(), noise=noise)
    return Search(plan, space, rows, rng)


def _with_logs(data: TrainingSet, labels: Labels) -> TrainingSet:
    """With logs on the columns where that makes the labels easier to follow."""
    prices = np.full(len(data.inputs) + len(data.outputs), _LOG_PRICE)
    prices[len(data.inputs) :] -= 4 * _LOG_PRICE * labels.decades
    possible = wide(np.hstack([data.rows.x, data.rows.y]), 2.0)

    def cost(logs: Flags) -> float:
        return _difficulty(*labels.scaled(warped(data, logs))) + float(prices @ logs)

    logs = min([np.zeros_like(possible), possible], key=cost)
    for flip in np.diag(possible)[possible]:
        logs = min([logs, logs ^ flip], key=cost)
    return warped(data, logs)


def _difficulty(data: TrainingSet, tolerance: Floats) -> float:
    """The log of the gap that a polynomial leaves, summed over its degrees and the targets."""
    basis = Basis.of(data.z, len(data) // 8)
    total, values = 0.0, basis(data.z)
    for t, spread in zip(data.t.T, tolerance.T, strict=True):
        weighted, wanted = values / spread, (t / spread)[:, None]
        fitted = weighted.T @ basis.solved(weighted @ weighted.T, weighted @ wanted)
        total += np.log(np.mean((fitted - wanted) ** 2, axis=(1, 2)) + _CLOSE**2).sum() / 2
    return float(total)
