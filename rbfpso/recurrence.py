"""The loop that feeds a model's outputs back. It alone cannot be vectorised, so it is compiled."""

import math

import numpy as np
from numba import njit

from rbfpso.model import Floats, Ints, Model


def feedback(model: Model) -> tuple[Ints, Ints]:
    """[inputs] twice: the output that each input repeats, or −1 for a driver, and its delay."""
    assert model.dynamics is not None
    outputs = {name: i for i, name in enumerate(model.output_names)}
    lags = model.dynamics.lags
    return np.array([outputs.get(lag.column, -1) for lag in lags]), np.array(
        [lag.delay for lag in lags]
    )


def feed_back(model: Model, x: Floats) -> Floats:
    """Predict consecutive lagged rows, [rows, inputs] -> [rows, outputs].

    A NaN in x stands for an earlier row's prediction, and is replaced by it.
    """
    network = model.network
    linear = np.zeros((len(model.inputs), len(model.outputs)))
    matrices = (
        [(*column.limits, column.offset, 1 / column.scale, column.log) for column in model.inputs],
        network.feature_map,
        network.centres,
        1 / network.widths,
        network.weights.T,
        (linear if network.linear is None else network.linear).T,
        [
            (o.offset + o.scale * b, o.scale)
            for o, b in zip(model.outputs, network.bias, strict=True)
        ],
    )
    return _run(x, *feedback(model), *(np.ascontiguousarray(m, np.float64) for m in matrices))


# Sums may be reordered, which lets them use vector instructions; NaN keeps its meaning.
@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _run(
    x: Floats,
    sources: Ints,
    delays: Ints,
    input_table: Floats,
    projection: Floats,
    centres: Floats,
    slopes: Floats,
    weights: Floats,
    linear: Floats,
    output_table: Floats,
) -> Floats:
    y = np.empty((len(x), len(weights)))
    z, features, activations = (
        np.empty(x.shape[1]),
        np.empty(len(projection)),
        np.empty(len(centres)),
    )
    for row in range(len(x)):
        for i in range(len(z)):
            if math.isnan(x[row, i]):
                x[row, i] = y[row - delays[i], sources[i]]
            held = min(max(x[row, i], input_table[i, 0]), input_table[i, 1])
            offset = input_table[i, 2]
            z[i] = (math.log(held / offset) if input_table[i, 4] else held - offset) * input_table[
                i, 3
            ]
        for k in range(len(features)):
            total = 0.0
            for i in range(len(z)):
                total += projection[k, i] * z[i]
            features[k] = total
        for j in range(len(activations)):
            total = 0.0
            for k in range(len(features)):
                total += ((features[k] - centres[j, k]) * slopes[j, k]) ** 2
            activations[j] = math.exp(-0.5 * min(total, 1400.0))
        for output in range(len(weights)):
            total = 0.0
            for i in range(len(z)):
                total += linear[output, i] * z[i]
            for j in range(len(activations)):
                total += weights[output, j] * activations[j]
            y[row, output] = output_table[output, 0] + output_table[output, 1] * total
    return y
