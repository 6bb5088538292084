"""Few points: the smallest network that follows the teacher well within the teacher's own doubt."""

from dataclasses import replace
from itertools import chain

import numpy as np

from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import FEW_LEVELS, twins
from rbfpso.fit.space import Space
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto.ladder import Ladder
from rbfpso.methods.auto.teacher import MOST_POINTS, Teacher, Teaching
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
_MISSED = 6.0  # set points: a part of the box that should hold so many is not empty by chance
_OVERSHOOT = 0.12  # of a label's excess over the target's range: the most that it counts as wrong
_FINEST = 1e-5  # of a target's spread: float32 blurs anything finer
_PROGRESS = 0.85  # growth ends once several nodes leave this share of the gap
_SPARSE = 0.95  # of the error: so much of the teacher's doubt is worth a note


def without_copies(data: TrainingSet, seed: int) -> TrainingSet:
    """With an input held constant if it only restates another, as millivolts do counts.

    The teacher labels the whole box of the inputs, and such a pair keeps to one line across it.
    A polynomial must do as well without it, since the target may lie in the pair's difference.
    """
    pairs = twins(data.rows.x)
    if data.dynamics or data.varying.sum() - len(pairs[:_MOST_INPUTS]) > _MOST_INPUTS:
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
    return bool(small and (on_a_grid or not data.rows.is_log))


def may_be_rough(data: TrainingSet, design: Design) -> bool:
    """Whether what the teacher took for noise might be steps or waves, which folds could show."""
    unexplained = (data.rows.rmse(design.model) > _ROUGH * data.rows.y.std(axis=0)).any()
    checkable = len(data) >= _ROUGH_ROWS and _level_counts(data).min() > FEW_LEVELS
    return bool(unexplained and checkable)


def _level_counts(data: TrainingSet) -> Ints:
    return np.array([len(steps) for steps in data.rows.levels])[data.varying]


class Labels:
    """The teacher's answers all over the box of the inputs, and then at the set points."""

    def __init__(self, teacher: Teacher, rows: Rows, rng: np.random.Generator) -> None:
        inputs = len(teacher.varying)
        points, count = teacher.means[:, :inputs], int(_LABELS * inputs**1.5) // 2
        ends = zip(rows.x.min(axis=0), rows.levels, rows.x.max(axis=0), strict=True)
        spread = [
            _spread_over(np.r_[low, steps[1:-1], high], count, rng) for low, steps, high in ends
        ]
        self.x = np.vstack([np.transpose(spread), np.tile(rows.x[0], (len(points), 1))])
        self.x[-len(points) :, teacher.varying] = points
        self.belief = mean, doubt, _, noise = teacher.predict(self.x)
        self.decades = spans_decades(rows.y)  # [targets]: those whose errors go with their size

        # Inputs that move together leave corners of the box where no measurement would fall.
        centred = self.x[:, teacher.varying] - points.mean(axis=0)
        centred /= np.ptp(centred, axis=0)
        reach = np.square(centred @ np.linalg.pinv(centred[-len(points) :])).sum(axis=1)
        within = reach <= 1.5 * reach[-len(points) :].max()
        excess = np.abs(mean - mean.clip(rows.y.min(axis=0), rows.y.max(axis=0)))
        likely = within & (excess <= _MARGIN * np.ptp(rows.y, axis=0)).all(axis=1)
        likely[-len(points) :] = True
        # Nor would one fall beyond a target's range, unless scattered rows missed that by chance.
        scattered = all(2 * len(rows.levels[i]) > len(points) for i in teacher.varying)
        missed = (1 - likely.sum() / within.sum()) * len(points)
        self._counted = within if scattered and missed < _MISSED else likely
        self._worst = np.where(likely[:, None], np.inf, _OVERSHOOT * excess)

        # The tolerance is the doubt, but less where that is great, as it is often overstated.
        doubt = np.where(likely[:, None], np.sqrt(doubt * np.minimum(doubt, noise)), doubt)
        size = np.where(self.decades, np.abs(mean), mean[likely].std(axis=0)) + 1e-300
        self.tolerance = np.hypot(doubt, size * _FINEST)  # [labels, targets]
        self.tolerance[~likely] *= teacher.settings.off_the_data

    def gap(self, model: Model) -> float:
        """How far the model is from them, where 1 is close: by the RMS, or a third of the worst."""
        gaps = np.abs(model.forward(self.x)[0] - self.belief.mean) / self.tolerance
        return float(max(rms(gaps).max(), gaps.max() / 3) / _CLOSE)

    def errors(self, model: Model) -> Floats:
        """[labels that count, targets]: what the teacher expects of a new measurement there."""
        misses = model.forward(self.x)[0] - self.belief.mean
        return np.minimum(np.hypot(misses, self.belief.std), self._worst)[self._counted]

    def advice(self, model: Model) -> tuple[str, ...]:
        """Where to measure, if the error is mostly the teacher's doubt."""
        doubts = np.minimum(self.belief.doubt, self._worst)[self._counted]
        shares = rms(doubts) / rms(self.errors(model))
        if shares.max() < _SPARSE:
            return ()
        x = self.x[self._counted][doubts[:, shares.argmax()].argmax()]
        place = ", ".join(map("{} = {:.4g}".format, model.input_names, x))
        return (
            "the rows say little of what lies between them, so the validation RMSE may be out by "
            f"several times. Measure near {place} too",
        )

    def scaled(self, data: TrainingSet) -> tuple[TrainingSet, Floats]:
        """As rows in the scaling of `data`, and their tolerances in it."""
        logs, scales = np.array([(column.log, column.scale) for column in data.outputs]).T
        floors = np.where(logs, [column.bounds[0] or 0 for column in data.outputs], -np.inf)
        y = np.maximum(self.belief.mean, floors)
        rows = Rows(self.x, y, np.arange(len(y)))
        return replace(data, rows=rows), self.tolerance / scales / np.where(logs, y, 1)


def _spread_over(steps: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` values spread evenly over the range, and as many over the gaps between the steps."""
    places = np.clip(np.linspace(-0.03, 1.03, count), 0, 1)  # the ends take a few more
    by_gap = np.interp(places + 0.3 / count, np.linspace(0, 1, len(steps)), steps)
    return rng.permutation(np.append(steps[0] + places * np.ptp(steps), by_gap))


def distilled(
    data: TrainingSet,
    options: Options,
    settings: Settings | None,
    rng: np.random.Generator,
    teaching: Teaching | None = None,
) -> Design:
    teacher = Teacher(data.rows, teaching or Teaching(), rng)
    labels, goal = Labels(teacher, data.rows, rng), goal_rmse(data, options)
    plan = Plan.of(options, len(labels.x), len(data.outputs), settings)
    search = _search(labels, _with_logs(data, labels, teacher.settings.log_price), plan, rng)

    def estimate(model: Model) -> Floats:
        if data.given_validation is not None:
            return data.given_validation.rmse(model)
        return np.maximum(rms(labels.errors(model)), data.rows.rmse(model))

    def gap(fit: Fit) -> float:
        model = search.model(fit)
        return 0.0 if goal is not None and (estimate(model) <= goal).all() else labels.gap(model)

    climbed = search.climbed(chain(search.tails(), search.with_nodes()), gap, _PROGRESS)
    if not (gaps := {search.model(fit): value for fit, value in climbed.items()}):
        raise plan.refusal()
    model = min((m for m in gaps if gaps[m] <= min(gaps.values()) / _PROGRESS), key=plan.cost)
    sizes = {(m.nodes, m.parameters): m for m in [*gaps, model]}
    points = tuple(size_point(each, estimate(each)) for each in sizes.values())
    # The report has its own note on an input of few levels.
    advised = data.given_validation is None and _level_counts(data).min() > FEW_LEVELS
    notes = labels.advice(model) if advised else ()
    return Design(model, estimate(model), points, notes=notes, belief=teacher.measurement)


def _search(labels: Labels, data: TrainingSet, plan: Plan, rng: np.random.Generator) -> Ladder:
    # A label has one weight, so the scales make the targets' tolerances alike.
    typical = np.median(labels.scaled(data)[1], axis=0)
    pairs = zip(data.outputs, (typical / typical.min()).tolist(), strict=True)
    outputs = tuple(replace(column, scale=column.scale * factor) for column, factor in pairs)
    data, tolerance = labels.scaled(replace(data, outputs=outputs))
    space, precision = replace(Space.standardising(data), levels=None), np.mean(tolerance**-2, 1)
    noise = _CLOSE**2 / precision.mean()
    rows = replace(space.rows(data), weight=precision / precision.mean(), noise=noise)
    return Ladder(plan, space, rows, rng)


def _with_logs(data: TrainingSet, labels: Labels, price: float) -> TrainingSet:
    """With logs on the columns where that makes the labels easier to follow."""
    prices = np.full(len(data.inputs) + len(data.outputs), price)
    prices[len(data.inputs) :] -= 4 * labels.decades  # such a target should stay positive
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
