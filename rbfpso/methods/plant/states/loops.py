"""The compiled loops of a state-space fit: a run, its sensitivities and the noise filter.

With the basis b = [1, z, x, products, bells] of `system.py`, a step is [x⁺; y] = M b. A parameter θ
moves a step directly, and through the state that the step finds:

    [S⁺; ∂y/∂θ] = ∂(M b)/∂x · S + ∂(M b)/∂θ,    S = ∂x/∂θ.

This is real-time recurrent learning (Williams and Zipser, 1989), for all parameters at once.
"""

import math

import numpy as np

from rbfpso.model import Floats, Ints
from rbfpso.model.recurrence import compiled

_LARGEST = 1e12  # a trial step may be unstable, and its sensitivities must not overflow
_NEGLIGIBLE = 1e-100  # smaller numbers would soon be subnormal, and those are slow


@compiled
def run(
    z: Floats,
    firsts: Ints,
    starts: Floats,
    limits: Floats,
    matrix: Floats,
    products: Ints,
    mixing: Floats,
    slopes: Floats,
    shifts: Floats,
) -> tuple[Floats, Floats]:
    """The basis, [samples, columns], and the outputs, [samples, outputs].

    Run r covers the samples from firsts[r] up to firsts[r + 1], and begins in the state starts[r].
    The states are held within `limits`, [2, states].
    """
    drivers, states = z.shape[1], starts.shape[1]
    first_product = 1 + drivers + states
    first_bell = first_product + len(products)
    basis, y = np.empty((len(z), matrix.shape[1])), np.empty((len(z), len(matrix) - states))
    x, features = np.empty(states), np.empty(len(mixing))
    for r in range(len(starts)):
        for i in range(states):
            x[i] = starts[r, i]
        for t in range(firsts[r], firsts[r + 1]):
            basis[t, 0] = 1.0
            for i in range(drivers):
                basis[t, 1 + i] = z[t, i]
            for i in range(states):
                basis[t, 1 + drivers + i] = min(max(x[i], limits[0, i]), limits[1, i])
            for q in range(len(products)):
                left, right = basis[t, 1 + products[q, 0]], basis[t, 1 + products[q, 1]]
                basis[t, first_product + q] = left * right
            for f in range(len(mixing)):
                total = 0.0
                for i in range(drivers + states):
                    total += mixing[f, i] * basis[t, 1 + i]
                features[f] = total
            for k in range(len(slopes)):
                total = 0.0
                for f in range(len(mixing)):
                    total += (slopes[k, f] * features[f] - shifts[k, f]) ** 2
                basis[t, first_bell + k] = math.exp(-0.5 * min(total, 144.0))
            for row in range(len(matrix)):
                total = 0.0
                for column in range(matrix.shape[1]):
                    total += matrix[row, column] * basis[t, column]
                if row >= states:
                    y[t, row - states] = total
                else:
                    x[row] = total if abs(total) > _NEGLIGIBLE else 0.0
    return basis, y


@compiled
def sensitivities(
    basis: Floats,
    firsts: Ints,
    states: int,
    matrix: Floats,
    products: Ints,
    mixing: Floats,
    slopes: Floats,
    shifts: Floats,
    entries: Ints,
    factors: Floats,
    terms: Ints,
    mixes: Ints,
    size: int,
) -> Floats:
    """∂y/∂θ, [outputs, samples, size].

    θ begins with the slopes of `terms` (bell, feature), their shifts, the `mixes` (feature,
    variable) and each run's start. A row of `entries` (parameter, row, column) says that a later
    parameter moves that entry of the matrix by its factor. `basis` may have further columns, which
    the matrix does not read yet.
    """
    rows, variables = len(matrix), mixing.shape[1]
    first_state, first_product = 1 + variables - states, 1 + variables
    first_bell = first_product + len(products)
    first_mix = 2 * len(terms)
    first_start = first_mix + len(mixes)
    found = np.empty((rows - states, len(basis), size))
    now, following = np.zeros((states, size)), np.zeros((rows, size))
    features, by_feature = np.empty(len(mixing)), np.empty(len(mixing))
    by_distance, by_variable = np.empty(len(terms)), np.empty(variables)
    for r in range(len(firsts) - 1):
        now[:] = 0.0
        for i in range(states):
            now[i, first_start + r * states + i] = 1.0
        for t in range(firsts[r], firsts[r + 1]):
            for f in range(len(mixing)):
                total = 0.0
                for i in range(variables):
                    total += mixing[f, i] * basis[t, 1 + i]
                features[f] = total
            for j in range(len(terms)):
                k, f = terms[j, 0], terms[j, 1]
                distance = slopes[k, f] * features[f] - shifts[k, f]
                by_distance[j] = -distance * basis[t, first_bell + k]
            for row in range(rows):
                # The slopes of this row with respect to each feature, and then each state.
                for f in range(len(mixing)):
                    by_feature[f] = 0.0
                for j in range(len(terms)):
                    k, f = terms[j, 0], terms[j, 1]
                    by_feature[f] += matrix[row, first_bell + k] * by_distance[j] * slopes[k, f]
                for i in range(first_state - 1, variables):
                    total = matrix[row, 1 + i]
                    for f in range(len(mixing)):
                        total += by_feature[f] * mixing[f, i]
                    by_variable[i] = total
                for q in range(len(products)):
                    weight = matrix[row, first_product + q]
                    left, right = products[q, 0], products[q, 1]
                    by_variable[left] += weight * basis[t, 1 + right]
                    by_variable[right] += weight * basis[t, 1 + left]

                # Through the state.
                for p in range(size):
                    following[row, p] = 0.0
                for i in range(states):
                    gain = by_variable[first_state - 1 + i]
                    if gain != 0:
                        for p in range(size):
                            following[row, p] += gain * now[i, p]

                # Directly, for the parameters inside the bells.
                for j in range(len(terms)):
                    by_term = matrix[row, first_bell + terms[j, 0]] * by_distance[j]
                    following[row, j] += by_term * features[terms[j, 1]]
                    following[row, len(terms) + j] -= by_term
                for j in range(len(mixes)):
                    value = basis[t, 1 + mixes[j, 1]]
                    following[row, first_mix + j] += by_feature[mixes[j, 0]] * value
            for e in range(len(entries)):
                following[entries[e, 1], entries[e, 0]] += factors[e] * basis[t, entries[e, 2]]
            for output in range(rows - states):
                for p in range(size):
                    found[output, t, p] = following[states + output, p]
            for i in range(states):
                for p in range(size):
                    bounded = min(max(following[i, p], -_LARGEST), _LARGEST)
                    now[i, p] = bounded if abs(bounded) > _NEGLIGIBLE else 0.0
    return found


@compiled
def kalman_gains(
    weights: Floats, firsts: Ints, pole: float, variance: float
) -> tuple[Floats, Floats]:
    """[samples] twice: the gain, and 1 / the deviation of the innovation, or 0 if unmeasured.

    The error is white noise of variance 1 / weight, plus a disturbance d⁺ = pole · d + noise whose
    own variance is `variance`.
    """
    gains, scales = np.zeros(len(weights)), np.zeros(len(weights))
    for r in range(len(firsts) - 1):
        uncertainty = variance
        for t in range(firsts[r], firsts[r + 1]):
            if weights[t] > 0:
                precision = weights[t] / (weights[t] * uncertainty + 1)
                gains[t], scales[t] = uncertainty * precision, math.sqrt(precision)
                uncertainty *= 1 - gains[t]
            uncertainty = pole**2 * uncertainty + (1 - pole**2) * variance
    return gains, scales


@compiled
def whiten(values: Floats, firsts: Ints, pole: float, gains: Floats, scales: Floats) -> None:
    """Replace each column of `values`, [samples, columns], by its scaled innovations."""
    disturbance = np.empty(values.shape[1])
    for r in range(len(firsts) - 1):
        disturbance[:] = 0.0
        for t in range(firsts[r], firsts[r + 1]):
            gain, scale = gains[t], scales[t]
            for p in range(values.shape[1]):
                innovation = values[t, p] - disturbance[p]
                following = pole * (disturbance[p] + gain * innovation)
                disturbance[p] = following if abs(following) > _NEGLIGIBLE else 0.0
                values[t, p] = scale * innovation
