"""The stages of a Model as ONNX operators.

Tensors hold one quantity a row and one sample a column. Broadcasting then runs along the batch,
which runtimes vectorise, and everything else is a matrix product.
"""

from bisect import bisect

import numpy as np
from onnx import TensorProto

from rbfpso.exporters.onnx_builder import Graph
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
    y = _network(graph, model, used, _centre(graph, model, used, _clamp(graph, x, limits)))
    # The offset goes in last, so that a large one costs a single rounding.
    offsets = np.array([[column.offset] for column in model.outputs])
    return graph("Add", y, graph("Add", poison, offsets)), status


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


def _network(graph: Graph, model: Model, used: Ints, centred: str) -> str:
    """The outputs less their offsets."""
    network = model.network
    gains = np.array([1 / column.scale for column in model.inputs])
    scales = np.array([[column.scale] for column in model.outputs])
    mix, shift, precision, centres = _features(model)
    features = graph("Gemm", (mix * gains)[:, used], centred, shift[:, None])
    # −½ p (f − c)² = −½ p f² + p c f − ½ p c², for every node in two products.
    pull = precision * centres
    exponent = graph("Gemm", pull, features, -0.5 * (pull * centres).sum(axis=1, keepdims=True))
    exponent = graph("Gemm", -0.5 * precision, graph("Mul", features, features), exponent)
    y = scales * network.bias[:, None]
    if network.linear is not None:
        y = graph("Gemm", (scales * network.linear.T * gains)[:, used], centred, y)
    return graph("Gemm", scales * network.weights.T, graph("Exp", exponent), y)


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
