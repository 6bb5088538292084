"""The ways in which a plant's output weights may change as it ages.

The *usual* directions are how plants do age: an actuator's gain, a sensor's zero and gain, and the
speed of a state, such as a cell's capacity. The *free* ones are each weight alone. No direction
gives an integrator a leak, or a drift at zero input.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbfpso.model.dynamics import Lag
from rbfpso.model.scaling import Input
from rbfpso.model.stage import Floats
from rbfpso.model.state import Predictor, State

_NO_LEAK = 1e-6  # a state that loses less of itself in a step is an integrator


class Direction(NamedTuple):
    change: Floats  # [1 + monomials + nodes, outputs], as the output weights
    is_usual: bool


class _LinearTerm(NamedTuple):
    lag: Lag
    column: Input
    row: int  # of the output weights


def directions(model: Predictor) -> list[Direction]:
    """Those that change anything."""
    terms, weights = _linear_terms(model), model.network.output_weights
    gains = [_gain_of(driver, terms, weights) for driver in State(model).drivers]
    found = [Direction(change, True) for change in gains]
    for output in range(weights.shape[1]):
        is_own = np.arange(weights.shape[1]) == output
        for column, is_usual in _of_output(model, output, terms, gains):
            found.append(Direction(np.outer(column, is_own), is_usual))
    return [each for each in found if each.change.any()]


def _linear_terms(model: Predictor) -> list[_LinearTerm]:
    rows = {m[0]: row for row, m in enumerate(model.network.monomials, 1) if len(m) == 1}
    inputs = enumerate(zip(State(model).dynamics.lags, model.inputs, strict=True))
    return [
        _LinearTerm(lag, column, rows[slot])
        for slot, (lag, column) in inputs
        if slot in rows and column.transform.linear
    ]


def _gain_of(driver: str, terms: list[_LinearTerm], weights: Floats) -> Floats:
    """Its linear terms, scaled about a reading of zero."""
    change = np.zeros_like(weights)
    for lag, column, row in terms:
        if lag.column == driver:
            change[row] = weights[row]
            change[0] += weights[row] * column.offset / column.scale
    return change


def _of_output(
    model: Predictor, place: int, terms: list[_LinearTerm], gains: list[Floats]
) -> Iterator[tuple[Floats, bool]]:
    """Changes of one output's weights, and whether each is usual. `gains` are the drivers'."""
    output, weights = model.flat.outputs[place], model.network.output_weights[:, place]
    # All its weights give a target's gain. Less those that would only repeat its own last value,
    # they give the speed of a state.
    speed, integrates = weights.copy(), False
    for lag, column, row in terms:
        if lag == Lag(output.name, 1) and weights[row] and output.transform.linear:
            speed[row] -= column.scale / output.scale
            speed[0] -= (column.offset - output.offset) / output.scale
            if abs(speed[row] / weights[row]) < _NO_LEAK:
                speed[row], integrates = 0.0, True
    yield speed, True

    if integrates:
        yield from ((gain[:, place], False) for gain in gains)
        return
    unit = np.eye(len(weights))
    if place < len(model.outputs):  # a hidden state's zero would only repeat a target's
        yield unit[0], True
    for row in range(1, len(weights)):
        yield unit[row] * weights[row], False
