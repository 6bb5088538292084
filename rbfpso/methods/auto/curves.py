"""Tables of one input: the curves that enter their contest, and the direction that they keep to.

`fit/spline.py` fits a curve for given knots, and adds knots. Here that growth is ended: for few
points at the first curve that follows the labels, and for many rows by the held-out error.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, starmap

import numpy as np

from rbfpso.fit import spline
from rbfpso.fit.monotone import clamped_in_time, is_monotone
from rbfpso.fit.plan import Plan
from rbfpso.fit.repeats import averaged, sampled
from rbfpso.fit.search import stalled
from rbfpso.fit.spline import Samples
from rbfpso.fit.splits import held_out_folds
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.contest import NEGLIGIBLE, Entry, winner
from rbfpso.methods.contract import FINEST, Design, goal_shares, size_point
from rbfpso.methods.specs import Specs, with_directions
from rbfpso.methods.validation import Validation
from rbfpso.model import MAX_CONDITION, Floats, Ints, Model, Network, OutputStage
from rbfpso.model.curves import Curve
from rbfpso.options import Options

_SEARCH_ROWS, _FINAL_ROWS = 4000, 100_000  # these bound the time
_MEMORY_PRICE = 0.3  # of a parameter, against the time of one term of a node
_OVERSHOOT = 1e-3  # of a target's range: what a model may pass it by
_NOISY_OVERSHOOT = 0.01  # the same for a line or a parabola
_PATIENCE = 6  # steps of growth: a ripple gains nothing until there are knots enough for it


def takes_curves(data: TrainingSet, plan: Plan) -> bool:
    """Whether one input varies, and no nodes were asked for."""
    return data.dynamics is None and data.varying.sum() == 1 and 0 in plan.sizes


def directions_of(data: TrainingSet, options: Options) -> Ints:
    """[targets, inputs]: the direction that was asked for, or else that of all the set points."""
    directions = np.zeros((len(data.outputs), len(data.inputs)), np.intp)
    rows = data.rows
    means = averaged(np.hstack([rows.x[:, data.varying], rows.y]), rows.set_points, rows.weights)
    rises = np.diff(means[means[:, 0].argsort(), 1:], axis=0)
    directions[:, data.varying.argmax()] = 1 * (rises >= 0).all(axis=0) - (rises <= 0).all(axis=0)
    specs = Specs.of(options, [c.name for c in data.inputs], [c.name for c in data.outputs])
    if specs is None:
        return directions
    return np.where(specs.directions != 0, specs.directions, directions) * data.varying


def admitted(model: Model, plan: Plan, directions: Ints) -> bool:
    """Whether it is within the plan, float32 can follow it, and it keeps to the directions."""
    exportable = model.condition <= MAX_CONDITION and plan.passed(model) is None
    return exportable and keeps_to(model, directions)


def keeps_to(model: Model, directions: Ints) -> bool:
    """Whether it is monotone, and stays within the table's values.

    A line or a parabola may pass an end reading by more, since all that it leaves there is noise.
    """
    is_simple = not model.nodes and model.network.degrees.max() <= 2
    ends = model.forward(np.transpose([column.range for column in model.inputs]))[0]
    excess = np.abs(ends - ends.clip(*np.transpose([column.range for column in model.outputs])))
    within = excess <= (_NOISY_OVERSHOOT if is_simple else _OVERSHOOT) * model.spans
    return bool(within[:, directions.any(axis=1)].all()) and is_monotone(model, directions)


def cost(model: Model, plan: Plan) -> float:
    """A curve takes about as long with any number of knots, so its memory must count too."""
    return plan.cost(model) + _MEMORY_PRICE * model.parameters


def promising(model: Model, directions: Ints) -> Model:
    """A monotone model that stays so beyond its range, and says so to its exports."""
    if not directions.any():
        return model
    if not model.network.derived:  # a curve runs on straight
        model = clamped_in_time(model, directions, np.random.default_rng(0))
    return with_directions(model, directions)


def samples_of(data: TrainingSet, directions: Ints, tolerance: Floats) -> list[Samples]:
    """One for each target. `tolerance` is in the scaling of `data`, [rows, targets]."""
    source = int(data.varying.argmax())
    column = data.inputs[source]
    order = np.argsort(z := data.z[:, source])
    weights, tolerance = data.rows.weights[order], np.broadcast_to(tolerance, data.t.shape)
    ranges = OutputStage(data.outputs).scaled(np.array([each.range for each in data.outputs]))
    return [
        Samples(
            source,
            z[order],
            t[order],
            weights,
            tolerance[order, k],
            int(directions[k, source]),
            tuple(ranges[k]),
            column.offset == column.range[0] == 0,
        )
        for k, t in enumerate(data.t.T)
    ]


def measured_from_zero(data: TrainingSet) -> TrainingSet | None:
    """With the lone input scaled to run from 0 to 1, if it starts at 0 and so has no logarithm.

    Float32 then resolves its smallest readings, and a curve may be far steeper among them.
    """
    source, inputs = int(data.varying.argmax()), list(data.inputs)
    low, high = inputs[source].range
    if low != 0 or inputs[source].period:
        return None
    inputs[source] = replace(inputs[source], offset=0.0, scale=high)
    return replace(data, inputs=tuple(inputs))


def _level_below_zero(curve: Curve) -> Curve:
    """A curve that starts at 0 may be too steep there to run on straight."""
    if curve.knots[0] != 0:
        return curve
    knots, values = (-1.0, *curve.knots), (curve.values[0], *curve.values)
    return replace(curve, knots=knots, values=values, slopes=((0.0, 0.0), *curve.slopes))


def curve_model(data: TrainingSet, curves: Sequence[Curve]) -> Model:
    """Each target is its own curve."""
    inputs, count = len(data.inputs), len(curves)
    monomials = tuple((inputs + k,) for k in range(count))
    weights = np.vstack([np.zeros(count), np.eye(count)])
    derived = tuple(map(_level_below_zero, curves))
    model = data.model(Network.polynomial(inputs, monomials, weights, derived))
    if model.condition <= MAX_CONDITION:
        return model
    # A steep end that ran on past the range would be too much for float32, so it stops there.
    return replace(model, inputs=tuple(replace(c, limits=c.range) for c in model.inputs))


def curves_until(
    data: TrainingSet,
    targets: Sequence[Samples],
    plan: Plan,
    good_enough: Callable[[Model], bool],
) -> Iterator[Model]:
    """Ever finer curves up to the first that is good enough, and then leaner ones like it."""
    most = np.inf
    for growth in (spline.growing_curves, spline.even_curves):
        for curves in growth(targets):
            model = curve_model(data, curves)
            if model.parameters >= most or plan.passed(model):
                break
            yield model
            if good_enough(model):
                if growth is spline.growing_curves:
                    yield (model := _thinned(data, targets, list(curves), good_enough))
                most = model.parameters
                break


def _thinned(
    data: TrainingSet,
    targets: Sequence[Samples],
    curves: list[Curve],
    good_enough: Callable[[Model], bool],
) -> Model:
    """Growth is greedy, so later knots make some of the earlier ones needless."""
    for k, samples in enumerate(targets):
        while len(curves[k].knots) > 2:
            leaner = [*curves[:k], spline.thinned(samples, curves[k]), *curves[k + 1 :]]
            if not good_enough(curve_model(data, leaner)):
                break
            curves = leaner
    return curve_model(data, curves)


def cross_validated_curve(
    data: TrainingSet, plan: Plan, directions: Ints, options: Options
) -> Design | None:
    """For many rows: with as many knots as held-out rows can tell apart, or as the goal needs."""

    def samples(rows: Rows, most: int) -> list[Samples]:
        rows = rows.take(sampled(np.arange(len(rows.x)), most))
        return samples_of(replace(data, rows=rows), directions, np.array(FINEST))

    folds = held_out_folds(data, options.seed, plan.settings.starts)
    growths = [
        spline.growing_curves(samples(data.rows.take(f.fitted), _SEARCH_ROWS)) for f in folds
    ]
    checks = [replace(data, rows=fold.scored) for fold in folds]
    validation = Validation.on_folds(data, folds)
    entries: list[Entry[tuple[int, Floats]]] = []  # each has its step of growth, and its answers
    for step, curves in enumerate(zip(*growths, strict=False)):
        models = [curve_model(data, each) for each in curves]
        pairs = list(zip(models, checks, strict=True))
        answers = np.vstack([m.forward(check.rows.x)[0] for m, check in pairs])
        scaled = np.hstack([m.network.forward(check.z.T) - check.t.T for m, check in pairs])
        squares = (scaled**2).mean(axis=0) * validation.checks.weights + FINEST**2
        entries.append(Entry((step, answers), squares, step))
        trend = [entry.mean_square for entry in entries]
        if plan.passed(models[0]) or stalled(trend, _PATIENCE, 1 - NEGLIGIBLE):
            break

    stretches = len(folds) * data.rows.time_series
    last, _ = winner(entries, stretches).candidate
    every_row, finest = samples(data.rows, _FINAL_ROWS), None

    def refitted(step: int, curves: Sequence[Curve]) -> Design:
        knots = (np.array(curve.knots) for curve in curves)
        model = curve_model(data, list(map(spline.fitted_curve, every_row, knots)))
        estimate = validation.rmse_of(model, entries[step].candidate[1])
        return Design(model, estimate, (size_point(model, estimate),))

    growth = spline.growing_curves(samples(data.rows, _SEARCH_ROWS))
    steps = list(enumerate(islice(growth, last + 1)))
    # With a goal, the coarsest curve that reaches it. Otherwise the finest that is admitted.
    for design in starmap(refitted, steps if options.goal else reversed(steps)):
        if admitted(design.model, plan, directions):
            finest = design
            if (goal_shares(design, data, options) <= 1).all():
                break
    return finest
