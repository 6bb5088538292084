"""The derivatives, pruning and change of coordinates behind the default method."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import Layout
from rbfpso.fit.objective import Evaluation, RowErrors
from rbfpso.fit.pruning import prune
from rbfpso.fit.space import Space
from rbfpso.fit.tuner import Stop, tune


def random_draft(rng, inputs=3, nodes=4, outputs=2):
    def sparse(*shape):
        return rng.uniform(-0.9, 0.9, shape) * (rng.random(shape) < 0.6)

    mixing, slopes = sparse(inputs, inputs), sparse(nodes, inputs)
    np.fill_diagonal(mixing, 1.0)
    slopes[np.arange(nodes), rng.integers(inputs, size=nodes)] = 0.8
    shifts = rng.normal(size=slopes.shape) * (slopes != 0)
    weights, bias = rng.normal(size=(nodes, outputs)), rng.normal(size=outputs)
    draft = Draft(mixing, slopes, shifts, weights, sparse(inputs, outputs), bias)
    draft = draft.with_products(((0, 0), (0, 2), (1, 1, 2)), sparse(3, outputs))
    return replace(draft, bell=rng.choice(["gaussian", "compact"]))


@pytest.mark.parametrize("seed", range(10))
def test_normal_equations_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    draft = random_draft(rng)
    rows = RowErrors(rng.normal(size=(3, 1500)), rng.normal(size=(2, 1500)), rng.random(1500))
    layout = Layout(draft)
    theta = layout.pack(draft)

    def outputs(theta):
        return (layout.unpack(theta)(rows.u) * np.sqrt(rows.weight)).ravel()

    steps = 1e-6 * np.eye(layout.size)
    jacobian = np.array([(outputs(theta + h) - outputs(theta - h)) / 2e-6 for h in steps])
    residuals = (rows.t * np.sqrt(rows.weight)).ravel() - outputs(theta)
    trial = rows(layout, theta)
    curvature, descent = trial.normal_equations()
    assert trial.sse == pytest.approx(residuals @ residuals)
    np.testing.assert_allclose(curvature, jacobian @ jacobian.T, atol=1e-3)
    np.testing.assert_allclose(descent, jacobian @ residuals, atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_a_draft_becomes_the_same_network_with_the_same_count(seed):
    rng = np.random.default_rng(seed)
    draft, z = random_draft(rng), rng.normal(size=(20, 3))
    if seed % 2:
        draft = replace(draft, mixing=np.eye(3))
    centre, transform = rng.normal(size=3), np.diag(rng.uniform(0.5, 3, 3))
    draft = replace(draft, frame=np.column_stack([np.linalg.inv(transform), centre]))
    network = draft.network(centre, transform)
    np.testing.assert_allclose(network.forward(z.T), draft(transform @ (z - centre).T), atol=1e-12)
    assert network.parameters == Layout(draft).size
    assert network.projection is None or not seed % 2
    data = SimpleNamespace(outputs=draft.bias)
    back, u = Space(data, centre, transform).draft(network), rng.normal(size=(3, 20))
    np.testing.assert_allclose(back(u), draft(u), atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_the_gradient_by_the_inputs_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    draft, u = replace(random_draft(rng), frame=rng.normal(size=(3, 4))), rng.normal(size=(3, 30))
    layout = Layout(draft)
    theta = layout.pack(draft)
    expected = [(draft(u + h[:, None]) - draft(u - h[:, None]))[1] / 2e-6 for h in 1e-6 * np.eye(3)]
    gradient = layout.input_gradient(theta, layout.forward(theta, u), 1)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_pruning_finds_the_terms_that_made_the_data():
    rng = np.random.default_rng(0)
    slopes, shifts = np.array([[1.5, 0, 0], [0, 1.0, 1.2]]), np.array([[0.5, 0, 0], [0, -0.4, 0.3]])
    weights = np.array([[1.0], [-2.0]])
    truth = Draft(np.eye(3), slopes, shifts, weights, np.zeros((3, 1)), np.zeros(1))
    u = rng.normal(size=(3, 2000))
    rows = RowErrors(u, truth(u) + 0.01 * rng.normal(size=2000))
    dense = replace(truth, slopes=slopes + 0.05, linear=np.full((3, 1), 0.05))
    fit = tune(rows, dense, 50)
    assert fit.noise_variance == pytest.approx(1e-4, rel=0.1)
    pruned = prune(fit, 0.5, excess=fit.layout.size - Layout(truth).size)
    np.testing.assert_array_equal(pruned.slopes != 0, slopes != 0)
    assert not pruned.linear.any()


def test_a_fit_says_why_it_stopped():
    rng = np.random.default_rng(0)
    truth, u = random_draft(rng), rng.normal(size=(3, 400))
    rows = RowErrors(u, truth(u) + rng.normal(0, 0.01, (2, 400)))
    start = replace(truth, weights=1.5 * truth.weights)
    assert tune(rows, start, 1).stop is Stop.STEP_LIMIT
    assert tune(rows, start, 500).stop is Stop.CONVERGED

    def misleading(layout, theta):
        """Its gradient points uphill."""
        trial = rows(layout, theta)
        curvature, descent = trial.normal_equations()
        return Evaluation(trial.sse, lambda: (curvature, -descent))

    misleading.count = rows.count
    assert tune(misleading, start, 500).stop is Stop.NO_DESCENT
