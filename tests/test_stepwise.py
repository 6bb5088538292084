"""The two-stage engine against direct least squares and Deng's own recursions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbfpso.fit.node_search import Node, NodeSearch
from rbfpso.fit.swarm import Swarm
from rbfpso.methods.papers.two_stage import Regression, grow, refine


def random_case(seed, nodes, targets=1, rows=120, inputs=3):
    rng = np.random.default_rng(seed)
    z = rng.uniform(-1, 1, (rows, inputs))
    t = np.sin(z @ rng.normal(0, 2, (inputs, targets))) + rng.normal(0, 0.1, (rows, targets))
    shapes = rng.uniform(-1, 1, (nodes, inputs)), rng.uniform(0.4, 1.2, (nodes, inputs))
    return z, t, tuple(map(Node, *shapes))


def least_cost(z, t, nodes, ridge=0.0):
    columns = np.column_stack([np.ones(len(z)), *(node(z) for node in nodes)])
    design = np.vstack([columns, ridge**0.5 * np.eye(1 + len(nodes))[1:]])
    wanted = np.vstack([t, np.zeros((len(nodes), t.shape[1]))])
    return np.sum((wanted - design @ np.linalg.lstsq(design, wanted)[0]) ** 2)


def recursions(p, y):
    """A and b by equations 28 and 29."""
    n = len(p)
    a, b = np.zeros((n, n)), np.zeros(n)
    for i in range(n):
        for j in range(i, n):
            a[i, j] = p[i] @ p[j] - sum(a[k, i] * a[k, j] / a[k, k] for k in range(i))
        b[i] = p[i] @ y - sum(a[k, i] * b[k] / a[k, k] for k in range(i))
    return a, b


def swapped(a, b, q):
    """Terms q and q + 1 change places, by equations 33 to 37."""
    new_a, new_b, r, rest = a.copy(), b.copy(), q + 1, slice(q + 2, None)
    new_a[:q, q], new_a[:q, r] = a[:q, r], a[:q, q]
    new_a[q, q] = a[r, r] + a[q, r] ** 2 / a[q, q]
    new_a[q, rest] = a[r, rest] + a[q, r] * a[q, rest] / a[q, q]
    new_a[r, r] = a[q, q] - a[q, r] ** 2 / new_a[q, q]
    new_a[r, rest] = a[q, rest] - a[q, r] * new_a[q, rest] / new_a[q, q]
    new_b[q] = b[r] + a[q, r] * b[q] / a[q, q]
    new_b[r] = b[q] - a[q, r] * new_b[q] / new_a[q, q]
    return new_a, new_b


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10_000),
    chosen=st.integers(0, 5),
    targets=st.integers(1, 3),
    rows=st.sampled_from([30, 300, 20_000]),
    ridge=st.sampled_from([0.0, 0.05]),
)
def test_gains_are_those_of_direct_least_squares(seed, chosen, targets, rows, ridge):
    z, t, nodes = random_case(seed, chosen + 4, targets, rows)
    kept, offered = nodes[:chosen], nodes[chosen:]
    fit, before = Regression.of(z, t, kept, ridge), least_cost(z, t, kept, ridge)
    expected = [before - least_cost(z, t, (*kept, node), ridge) for node in offered]
    assert [fit.gain(node(z)) for node in offered] == pytest.approx(expected, abs=1e-9 * before)
    batch = Regression.of(z, t, offered).layer
    gains = NodeSearch(z).gains(fit.basis, fit.residuals, ridge)(batch.centres, batch.widths)
    assert gains == pytest.approx(expected, abs=1e-4 * before)


@pytest.mark.parametrize("index", range(5))
def test_a_node_moved_last_gains_what_the_papers_swaps_give(index):
    z, t, nodes = random_case(0, 5)
    fit = Regression.of(z, t, nodes)
    a, b = recursions(fit.columns, t[:, 0])
    for q in range(index + 1, 5):
        a, b = swapped(a, b, q)
    assert fit.minus(index).gain(nodes[index](z)) == pytest.approx(b[-1] ** 2 / a[-1, -1])


@pytest.mark.parametrize("seed", range(5))
def test_a_pass_makes_the_replacements_that_direct_least_squares_makes(seed):
    z, t, nodes = random_case(seed, 11, targets=2)
    expected, challengers = list(nodes[:6]), iter(nodes[6:])
    for index, challenger in zip(reversed(range(5)), nodes[6:], strict=True):
        rivals = expected.pop(index), challenger
        expected.append(min(rivals, key=lambda node: least_cost(z, t, [*expected, node])))
    refined = refine(Regression.of(z, t, nodes[:6]), 5, lambda fit: next(challengers))
    assert list(refined.nodes) == expected
    assert np.sum(refined.residuals**2) == pytest.approx(least_cost(z, t, expected))


def test_a_column_already_in_the_basis_gains_nothing_in_float32():
    z, t, _ = random_case(0, 0)
    wide = Node(np.zeros(3), np.full(3, 10.0))
    fit = Regression.of(z, t, (wide,))
    gain = NodeSearch(z).gains(fit.basis, fit.residuals)(wide.centre[None], wide.widths[None])
    assert 0 <= gain[0] < 1e-6 * np.sum(t**2)


def test_the_search_recovers_a_planted_node_in_any_units():
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 1, (400, 2)) * [50, 1e-3] + [101_325, 0]
    planted = Node(np.array([101_340, -2e-4]), np.array([10, 6e-4]))
    search, swarm = NodeSearch(z), Swarm(30, 80)
    empty = Regression.of(z, planted(z)[:, None])
    (found,) = grow(empty, 1, lambda fit: search.best(fit.basis, fit.residuals, swarm, rng)).nodes
    np.testing.assert_allclose((found.centre - planted.centre) / planted.widths, 0, atol=0.03)
    np.testing.assert_allclose(found.widths, planted.widths, rtol=0.03)
