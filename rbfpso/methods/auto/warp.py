"""Choosing the columns to take by their logarithm."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from rbfpso.fit.plan import Plan
from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import sampled
from rbfpso.fit.search import Search
from rbfpso.fit.space import Space
from rbfpso.fit.training_set import TrainingSet
from rbfpso.model import Flags, Floats, Input, Model, Output

_LEAST_RATIO = 8.0  # over a narrower range a logarithm is nearly a straight line
_DECADES_RATIO = 100.0  # two decades: over fewer, errors are judged in plain units
_SKEW_MARGIN, _SKEW_ROWS = 0.3, 20_000  # what a log must take off the skewness, on a sample
_PILOT_ROWS, _PILOT_NODES = 500, 3  # a pilot only has to rank the choices
_CLEAR_WIN = 0.8  # of the error
_ROUGH = 0.02  # of the value, in the median
_UNEVEN = 1.5  # the smallest quarter's relative error over the rest's; relative noise gives 1


def wide(values: Floats, ratio: float = _LEAST_RATIO) -> Flags:
    """[columns]: those that are positive, and grow by more than this ratio."""
    return (values.min(axis=0) > 1e-30) & (values.max(axis=0) > ratio * values.min(axis=0))


def skewed(values: Floats, ratio: float = _LEAST_RATIO) -> Flags:
    """[columns]: the wide ones that their logs spread more evenly."""
    found = wide(values, ratio)
    sample = sampled(values, _SKEW_ROWS)[:, found]
    found[found] = _skew(np.log(sample)) < _skew(sample) - _SKEW_MARGIN
    return found


def spans_decades(y: Floats) -> Flags:
    """[targets]. One that merely comes near zero does not: its log would have a long low tail."""
    return skewed(y, _DECADES_RATIO)


def with_logs(
    data: TrainingSet, plan: Plan, rng: np.random.Generator, relative: Flags
) -> TrainingSet:
    """Logs on the skewed inputs, unless logs on none or all of the wide ones fit clearly better.

    A target that spans decades has one, unless that fits it only roughly, above all where it is
    small, and clearly worse.
    """
    x, targets = data.rows.x, spans_decades(data.rows.y) & (data.dynamics is None)
    asked = relative & wide(data.rows.y, 2.0)
    choices = list(dict.fromkeys(map(tuple, (skewed(x), np.zeros(len(x.T), bool), wide(x)))))
    if len(choices) == 1 and not targets.any():
        return warped(data, np.append(choices[0], asked))
    order, seed = rng.permutation(len(data)), int(rng.integers(2**32))
    fitted = order[: min(_PILOT_ROWS, len(data) - len(data) // 4 * targets.any())]

    def pilot(inputs: tuple[bool, ...], targets: Flags) -> tuple[float, Model]:
        rival = warped(data, np.append(inputs, targets)).take(fitted)
        space = Space.standardising(rival)
        search = Search(plan, space, space.rows(rival), np.random.default_rng(seed))
        *_, plane = search.polynomials(1)
        fit = search.best(
            plane, *islice(search.networks(plane), _PILOT_NODES * (1 + plan.on_a_chip))
        )
        favoured = inputs == choices[0] and not plan.on_a_chip  # there, a log must pay its way
        return fit.expected_error * (_CLEAR_WIN if favoured else 1), search.model(fit)

    pilots = {inputs: pilot(inputs, targets) for inputs in choices}
    inputs = min(pilots, key=lambda choice: pilots[choice][0])
    if targets.any():
        rows, logged = data.rows.take(order[:_SKEW_ROWS]), pilots[inputs][1]
        relative = np.abs(logged.forward(rows.x)[0] - rows.y) / np.abs(rows.y).clip(1e-30)
        small = rows.y <= np.quantile(rows.y, 0.25, axis=0)
        low, others = (np.sqrt(np.average(relative**2, 0, part)) for part in (small, ~small))
        rough = (np.median(relative, axis=0) > _ROUGH) & (low > _UNEVEN * others)
        plain = pilot(inputs, np.zeros_like(targets))[1]
        targets &= ~(rough & (rows.rmse(plain) < _CLEAR_WIN * rows.rmse(logged)))
    return warped(data, np.append(inputs, targets | asked))


def with_logs_for_labels(
    data: TrainingSet,
    scaled: Callable[[TrainingSet], tuple[TrainingSet, Floats]],
    relative: Flags,
) -> TrainingSet:
    """With logs on the columns where that makes the labels easier to follow."""
    prices = np.ones(len(data.inputs) + len(data.outputs))
    prices[len(data.inputs) :] -= 4 * relative  # such a target should stay positive
    possible = wide(np.hstack([data.rows.x, data.rows.y]), 2.0)

    def cost(logs: Flags) -> float:
        return _difficulty(*scaled(warped(data, logs))) + float(prices @ logs)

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
        total += np.log(np.mean((fitted - wanted) ** 2, axis=(1, 2)) + 1).sum() / 2
    return float(total)


def warped(data: TrainingSet, logs: Flags) -> TrainingSet:
    """With logs on these of the inputs and then the targets, which are scaled by the rows."""
    flags = iter(logs.tolist())
    inputs = tuple(Input.spanning(c.name, *c.range, next(flags)) for c in data.inputs)
    pairs = zip(data.outputs, data.rows.y.T, strict=True)
    outputs = tuple(Output.standardising(c.name, y, next(flags)) for c, y in pairs)
    return replace(data, inputs=inputs, outputs=outputs)


def _skew(x: Floats) -> Floats:
    centred = x - x.mean(axis=0)
    return np.abs(((centred / (centred.std(axis=0) + 1e-300)) ** 3).mean(axis=0))
