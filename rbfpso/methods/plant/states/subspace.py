"""Linear systems of any order from one singular value decomposition, to start fits from.

This is N4SID (Van Overschee and De Moor, 1994). The next few outputs are regressed on the last few
inputs and outputs and on the inputs to come. The part that the past explains has the rank of the
plant's order, and its leading singular vectors are a state sequence x. Least squares on
x⁺ = A x + B z, y = C x + D z gives the matrices, and A's eigenvectors turn them into sections.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rbfpso.methods.plant.states.likelihood import Runs
from rbfpso.methods.plant.states.poles import Section
from rbfpso.methods.plant.states.system import System
from rbfpso.model import Floats, Ints

_LONGEST_WINDOW = 20  # samples of the past, and of the future: more than the highest order
_ROWS_PER_REGRESSOR = 4  # with fewer, the regression fits the noise
_MOST_REGRESSORS = 160  # this bounds the time that many drivers take
_RIDGE = 1e-8  # for each row: steps and sweeps leave the regressors dependent


def subspace_systems(runs: Runs, inputs: Ints, orders: Sequence[int]) -> Iterator[System]:
    """One for each order that the record can support, driven by these columns of z."""
    z, y, outputs = runs.z[:, inputs], runs.y, runs.y.shape[1]
    measured = np.asarray((runs.weights > 0).all(axis=0))
    regressors = min(measured.sum() // _ROWS_PER_REGRESSOR, _MOST_REGRESSORS)
    window = min(regressors // (2 * len(inputs) + outputs), _LONGEST_WINDOW)
    if window < 1:
        return
    measured[runs.firsts[1:-1]] = False  # no window may span two runs
    whole = np.flatnonzero(sliding_window_view(measured, 2 * window + 1).all(axis=1)) + window
    if len(whole) < 2 * window * (2 * len(inputs) + outputs):
        return

    def stacked(values: Floats, samples: Ints) -> Floats:
        return values[samples[:, None] + np.arange(window)].reshape(len(samples), -1)

    both, ones = np.hstack([z, y]), np.ones((len(whole), 1))
    past, next_past = stacked(both, whole - window), stacked(both, whole - window + 1)
    weights = _regression(np.hstack([past, stacked(z, whole), ones]), stacked(y, whole))
    explained = past @ weights[: past.shape[1]]
    directions = np.linalg.eigh(np.atleast_2d(np.cov(explained.T)))[1][:, ::-1]
    for order in orders:
        if order <= directions.shape[1]:
            to_state = weights[: past.shape[1]] @ directions[:, :order]
            to_state /= (past @ to_state).std(axis=0) + 1e-12
            now = np.hstack([past @ to_state, z[whole], ones])
            matrix = _regression(now, np.hstack([next_past @ to_state, y[whole]])).T
            yield _in_sections(runs, inputs, matrix[:, :order], matrix[:, order:-1])


def hammerstein_systems(runs: Runs, orders: Sequence[int]) -> Iterator[System]:
    """The same, driven by each leading driver and by its square.

    A current heats by its square. A linear fit to such a plant has the wrong poles, and adding one
    product at a time seldom leads from there to the right ones.
    """
    drivers, leading = runs.z.shape[1], runs.leading
    squared = replace(
        runs,
        z=np.hstack([runs.z, runs.z[:, leading] ** 2]),
        zeros=np.append(runs.zeros, runs.zeros[leading] ** 2),
    )
    of_squares = drivers + np.arange(len(leading))
    for wide in subspace_systems(squared, np.append(leading, of_squares), orders):
        linear = np.delete(wide.gains, 1 + of_squares, axis=1)
        yield replace(
            wide,
            zeros=runs.zeros,
            gains=np.hstack([linear, wide.gains[:, 1 + of_squares]]),
            products=np.column_stack([leading, leading]),
            mixing=np.delete(wide.mixing, of_squares, axis=1),
        )


def _regression(x: Floats, y: Floats) -> Floats:
    curvature = x.T @ x + _RIDGE * len(x) * np.eye(x.shape[1])
    return np.asarray(np.linalg.solve(curvature, x.T @ y), float)


def _in_sections(runs: Runs, inputs: Ints, by_state: Floats, by_input: Floats) -> System:
    """The system with [A; C] and [B; D], and with any unstable pole reflected inside."""
    order = by_state.shape[1]
    system = System.constant(runs.zeros, runs.y.shape[1], len(runs.firsts) - 1)
    poles, vectors = np.linalg.eig(by_state[:order])
    columns = []  # of the transform from the sections' states to the given ones
    for pole, vector in zip(poles.astype(complex), vectors.T, strict=True):
        if pole.imag < 0:
            continue
        radius = min(abs(pole), 1 / (abs(pole) + 1e-12), 1 - 1 / len(runs.z))
        section = Section.with_pole(complex(pole * radius / (abs(pole) + 1e-12)))
        system = system.with_section(section)
        if section.states == 1:
            columns.append(vector.real[:, None])
        else:
            own_poles, own_vectors = np.linalg.eig(section.block())
            own = own_vectors[:, own_poles.imag.argmax()]
            parts, own_parts = (np.column_stack([v.real, v.imag]) for v in (vector, own))
            columns.append(parts @ np.linalg.pinv(own_parts))
    transform, gains = np.hstack(columns), system.gains.copy()
    gains[:order, 1 + inputs] = np.linalg.lstsq(transform, by_input[:order])[0]
    gains[order:, 1 + inputs] = by_input[order:]
    gains[order:, system.state_columns] = by_state[order:] @ transform
    return replace(system, gains=gains)
