"""The stages of a Model as ONNX operators.

Tensors hold one quantity a row and one sample a column. Broadcasting then runs along the batch,
which runtimes vectorise, and everything else is a matrix product.
"""

from bisect import bisect

import numpy as np
from onnx import TensorProto

from rbfpso.exporters.c.float_sums import float_sum
from rbfpso.exporters.c.plan import Plan
from rbfpso.exporters.onnx_builder import Graph, Operand
from rbfpso.limits import MAX_INPUTS
from rbfpso.model import INVALID, MAX_CONDITION, Flags, Floats, Ints, Model

# The most that expanding the squares may add to the model's condition.
_EXPANSION_BUDGET = MAX_CONDITION / 2


def add_model(graph: Graph, model: Model, x: str) -> tuple[str, str]:
    """x [inputs, N] -> y [outputs, N] and the status [1, N]."""
    # Inputs taken by their log come first. The unused are dropped: they may hold anything.
    order = np.argsort([not column.log for column in model.inputs], kind="stable")
    used = order[model.network.used_inputs[order]]
    if not np.array_equal(used, np.arange(len(model.inputs))):
        x = graph("Gather", x, used, axis=0)
    ranges = np.array([column.range for column in model.inputs])[used]
    limits = np.array([column.limits for column in model.inputs])[used]
    poison = add_poison(graph, x, len(used))
    excess = graph("Abs", graph("Sub", x, _clamp(graph, x, ranges)))
    outside = graph("Greater", graph("MatMul", np.ones((1, len(used))), excess), np.array(0.0))
    status = add_invalid(graph, poison, graph("Cast", outside, to=TensorProto.INT32))
    clamped = _clamp(graph, x, limits)
    centred = _centre(graph, model, used, clamped)
    base, change = _linear(graph, model, used, clamped, centred)
    activations = _activations(graph, model, used, centred)
    change = graph("Gemm", model.network.weights.T, activations, change)
    # The scale is a step of its own: a slope in the user's units may not fit a float32.
    change = graph("Mul", change, np.array([[column.scale] for column in model.outputs]))
    # The base goes in last, so that a large one costs a single rounding.
    return graph("Add", change, graph("Add", poison, base)), status


def add_poison(graph: Graph, x: str, rows: int) -> str:
    """[1, N]: NaN where a column of x is not finite, else 0. Min and Max may swallow a NaN."""
    total = graph("MatMul", np.full((1, rows), 0.5 / MAX_INPUTS), x)  # too small to overflow
    return graph("Sub", total, total)


def add_invalid(graph: Graph, poison: str, status: str) -> str:
    return graph("Where", graph("IsNaN", poison), np.array(INVALID, np.int32), status)


def _clamp(graph: Graph, x: str, bounds: Floats) -> str:
    return graph("Min", graph("Max", x, bounds[:, :1]), bounds[:, 1:])


def _centre(graph: Graph, model: Model, used: Ints, x: str) -> str:
    """x − offset, or ln(x / offset): z but for its scale, which the next product takes in."""
    offsets = np.array([[column.offset] for column in model.inputs])[used]
    logs = sum(model.inputs[i].log for i in used)
    if not logs:
        return graph("Sub", x, offsets)
    if logs == len(used):
        return graph("Log", graph("Div", x, offsets))
    head, tail = (
        graph("Gather", x, rows, axis=0) for rows in np.split(np.arange(len(used)), [logs])
    )
    head = graph("Log", graph("Div", head, offsets[:logs]))
    return graph("Concat", head, graph("Sub", tail, offsets[logs:]), axis=0)


def _activations(graph: Graph, model: Model, used: Ints, centred: str) -> str:
    gains = np.array([1 / column.scale for column in model.inputs])
    mix, shift, precision, centres = _features(model)
    features = graph("Gemm", (mix * gains)[:, used], centred, shift[:, None])
    # −½ p (f − c)² = −½ p f² + p c f − ½ p c², for every node in two products.
    pull = precision * centres
    exponent = graph("Gemm", pull, features, -0.5 * (pull * centres).sum(axis=1, keepdims=True))
    exponent = graph("Gemm", -0.5 * precision, graph("Mul", features, features), exponent)
    return graph("Exp", exponent)


def _linear(
    graph: Graph, model: Model, used: Ints, clamped: str, centred: str
) -> tuple[Operand, Operand]:
    """The bias and linear term as base + scale · change, arranged as in C so that no run drifts."""
    plan = Plan.of(model)
    units = [1 / np.log(2) if column.log else 1 for column in plan.columns]  # C's logs are base 2
    pick = np.equal.outer(plan.slots, used).astype(float)  # from the plan's order to ours
    slopes, anchors = np.zeros((2, len(model.outputs), len(used)))
    offsets, biases = np.zeros((2, len(model.outputs), 1))
    steps, step_slopes = [], []  # differences between two lags of a column
    for i, column in enumerate(model.outputs):
        total = float_sum(model, plan, i)
        biases[i] = total.bias
        if total.anchor is None:
            offsets[i] = column.offset
        else:
            anchors[i] = pick[total.anchor]
        for slope in total.slopes:
            coefficient = slope.coefficient * units[slope.feature]
            if slope.less is None:
                slopes[i] += coefficient * pick[slope.feature]
            else:
                steps.append(pick[slope.feature] - pick[slope.less])
                step_slopes.append(coefficient * np.eye(len(model.outputs))[i])
    change: Operand = graph("Gemm", slopes, centred, biases) if slopes.any() else biases
    if steps:
        differences = graph("MatMul", np.array(steps), clamped)
        change = graph("Gemm", np.array(step_slopes).T, differences, change)
    return graph("Gemm", anchors, clamped, offsets) if anchors.any() else offsets, change


def _features(model: Model) -> tuple[Floats, Floats, Floats, Floats]:
    """Features mix·z + shift, with each node's precision and centre on them, [nodes, features].

    They are the network's own, and one more for each narrow term, centred on that term.
    """
    network = model.network
    narrow = _narrow_terms(model)
    shared = network.terms & ~narrow
    kept = shared.any(axis=0)
    nodes, features = np.nonzero(narrow)
    own = np.zeros((network.nodes, len(nodes)))
    own[nodes, np.arange(len(nodes))] = network.widths[narrow] ** -2.0
    return (
        np.vstack([network.feature_map[kept], network.feature_map[features]]),
        np.concatenate([np.zeros(kept.sum()), -network.centres[narrow]]),
        np.hstack([np.where(shared, network.widths**-2.0, 0.0)[:, kept], own]),
        np.hstack([network.centres[:, kept], np.zeros_like(own)]),
    )


def _narrow_terms(model: Model) -> Flags:
    """[nodes, features]: the terms whose expanded square would cancel too many digits.

    The parts of an expanded square are of size (c / w)², and so is their rounding error. A node's
    parts add up; the errors of different nodes are independent, and add in squares.
    """
    network = model.network
    shares = [column.scale / column.span for column in model.outputs]
    reach = np.abs(network.weights * shares).max(axis=1, keepdims=True)
    loss = reach * (network.centres / network.widths) ** 2
    levels = np.union1d(loss, 0.0)

    def total(most: float) -> float:
        return float(np.linalg.norm(loss.sum(axis=1, where=loss <= most)))

    return loss > levels[bisect(levels, _EXPANSION_BUDGET, key=total) - 1]
