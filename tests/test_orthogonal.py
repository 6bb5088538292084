"""The orthogonal least squares engine against Gram-Schmidt and direct least squares."""

import numpy as np
import pytest

from rbfpso.fit.selection import ForwardSelection
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.papers.ols import d_optimality, evidence_update
from rbfpso.methods.papers.procedure import Layer, fit_weights
from rbfpso.model import MAX_CONDITION

ROWS, WIDTH = 60, 0.5


def random_case(seed, targets=1):
    """The data, and a pool with a node on each row."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (ROWS, 2))
    y = np.sin(x @ rng.normal(0, 2, (2, targets))) + rng.normal(0, 0.1, (ROWS, targets))
    data = TrainingSet.of("ab", "yzw"[:targets], Rows(x, y, np.arange(ROWS)))
    return data, np.exp(-((data.z[:, None] - data.z) ** 2).sum(axis=2) / (2 * WIDTH**2))


def selected(pool, t, criterion, least, most):
    selection = ForwardSelection(pool.copy(), t, 0.0, most)
    selection.extend(criterion, least, most)
    return selection


def direct_residuals(columns, t, fitted=slice(None)):
    design = np.column_stack([np.ones(len(t)), *columns])
    return t - design @ np.linalg.lstsq(design[fitted], t[fitted])[0]


def gram_schmidt_rols(pool, t, regulariser, beta):
    """The chosen columns, their κ and g, and the residuals."""
    w, residuals = pool - pool.mean(axis=1, keepdims=True), t - t.mean(axis=0)
    chosen, kappas, weights = [], [], []
    while True:
        kappa = (w * w).sum(axis=1) + 1e-300
        g = w @ t / (kappa + regulariser)[:, None]
        merit = (kappa + regulariser) * (g * g).sum(axis=1) + beta * np.log(kappa)
        merit[chosen] = -np.inf
        if merit[best := merit.argmax()] <= 0:
            return chosen, np.array(kappas), np.array(weights), residuals
        chosen.append(best)
        kappas.append(kappa[best])
        weights.append(g[best])
        residuals = residuals - np.outer(w[best], g[best])
        w = w - np.outer(w @ w[best] / kappa[best], w[best])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize(("regulariser", "beta"), [(0.0, 0.05), (1e-3, 0.01), (0.5, 0.3)])
def test_rols_selects_stops_and_predicts_as_gram_schmidt_does(dtype, targets, regulariser, beta):
    data, pool = random_case(0, targets)
    chosen, _, _, residuals = gram_schmidt_rols(pool, data.t, regulariser, beta)
    selection = selected(pool.astype(dtype), data.t, d_optimality(regulariser, beta), 0, ROWS)
    assert 3 < len(chosen) < 40
    assert selection.chosen == chosen
    predicted = np.vstack([np.ones(ROWS), pool[chosen]]).T @ selection.weights(regulariser)
    np.testing.assert_allclose(predicted, data.t - residuals, atol=1e-4)
    layer = Layer(data.z[chosen], np.full((len(chosen), 2), WIDTH), 1e-14, regulariser)
    network = fit_weights(layer, data, data.varying)
    np.testing.assert_allclose(network.forward(data.z.T).T, predicted, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_ols_picks_the_column_that_lowers_the_direct_error_most(seed):
    data, pool = random_case(seed, targets=2)
    chosen = []
    for _ in range(6):
        errors = [np.sum(direct_residuals(pool[[*chosen, j]], data.t) ** 2) for j in range(ROWS)]
        chosen.append(np.argmin(errors))
    selection = selected(pool, data.t, ForwardSelection.gains, 6, 6)
    assert selection.chosen == chosen
    expected = direct_residuals(pool[chosen[:4]], data.t)
    np.testing.assert_allclose(selection.residuals(4).T, expected, atol=1e-9)


def test_leave_one_out_gains_are_those_of_refitting_without_each_row():
    data, pool = random_case(1, targets=2)

    def error(chosen):
        others = ~np.eye(ROWS, dtype=bool)
        left_out = [direct_residuals(pool[chosen], data.t, others[i])[i] for i in range(ROWS)]
        return np.sum(np.square(left_out))

    selection = selected(pool, data.t, ForwardSelection.gains, 3, 3)
    offered = [j for j in range(8) if j not in selection.chosen]
    expected = [error(selection.chosen) - error([*selection.chosen, j]) for j in offered]
    assert selection.leave_one_out_gains()[offered] == pytest.approx(expected)


def test_the_evidence_update_is_the_bayesian_formula():
    data, pool = random_case(2)
    chosen, kappa, g, residuals = gram_schmidt_rols(pool, data.t, 0.2, 0.05)
    gamma = kappa / (kappa + 0.2)
    expected = gamma / (ROWS - gamma.sum()) * np.sum(residuals**2) / g[:, 0] ** 2
    selection = selected(pool, data.t, d_optimality(0.2, 0.05), 0, ROWS)
    assert evidence_update(selection, np.full(len(chosen), 0.2)) == pytest.approx(expected)


def test_weights_of_very_wide_nodes_are_held_just_within_the_bound():
    data, _ = random_case(0)
    network = fit_weights(Layer(data.z[:15], np.full((15, 2), 4.0), 1e-14), data, data.varying)
    assert 0.6 * MAX_CONDITION < data.model(network).condition <= MAX_CONDITION
