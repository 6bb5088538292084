"""Changes to a draft's structure that tuning cannot make: new nodes, terms and monomials.

Each is a step of forward selection. A candidate parameter with gradient g = Jᵀr and curvature
h = JᵀJ would take g² / h off the sum of squares, to second order. That is the score test, and the
candidates with the greatest gains are added, to be tuned and then perhaps pruned.

- For coefficients, h and g are the Schur complement and the reduced gradient, which allow for
  every other parameter's moving too (Efroymson's stepwise regression, 1960).
- For a node's terms and mixes, which are many, the other parameters are held still.
- A whole node is placed by a particle swarm: see node_search.py.

Arrays of values are [columns, rows], and the symbols are those of draft.py and tuner.py.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import WEIGHT, Layout
from rbfpso.fit.node_search import NodeSearch
from rbfpso.fit.objective import Objective, RowErrors
from rbfpso.fit.swarm import Swarm
from rbfpso.fit.tuner import Fit
from rbfpso.model import BELLS, Flags, Floats, Ints, Monomial, Reals
from rbfpso.model.tail import by_degree, divisors, monomial_values

SEED = 1e-9  # where a new coefficient starts, since exactly zero means absent
_FIRST_TERMS = 8  # a new node keeps this many of its narrowest terms
_SAMPLE_ROWS = 1024  # the swarm only has to place a node, so it needs no more
_MAX_TILT = 0.5  # in widths: how far from a node's middle a new term's centre may start
_GENTLEST = 0.1  # a new term is at most ten times as wide as its feature's spread
_ROUNDING_GAIN = 1e3  # times the whole error: such a gain is rounding, in a fit that is exact


def add_coefficients(
    fit: Fit,
    objective: Objective,
    products: Sequence[Monomial],
    count: int,
    least_gain: float,
    linear: Flags | bool = True,
    mixes: Flags | bool = False,
) -> Draft:
    """The draft with up to `count` more coefficients, picked stepwise.

    On offer are `products`, and the `linear` terms and `mixes` of the inputs so marked. A
    candidate's gain is what it would take off the sum of squares, to second order, once all the
    other parameters had moved to suit it. It must reach `least_gain` noise variances.
    """
    draft = fit.draft
    coefficients = np.vstack([draft.coefficients, np.zeros((len(products), len(draft.bias)))])
    dense = replace(
        draft, products=(*draft.products, *products), coefficients=_seeded(coefficients)
    )
    dense = replace(dense, linear=np.where(linear, _seeded(draft.linear).T, draft.linear.T).T)
    dense = replace(dense, mixing=np.where(mixes, _seeded(draft.mixing), draft.mixing))
    layout = Layout(dense)
    theta, penalty = layout.pack(dense), fit.evidence_penalties()[layout.kinds]
    new = theta == SEED
    equations = objective(layout, theta).normal_equations()
    schur, gradient, _ = eliminate(*equations, penalty, theta, new, 0.0)
    picked, sse_left = np.zeros(len(gradient), bool), fit.sse
    for _ in range(min(count, len(gradient))):
        diagonal = np.maximum(schur.diagonal(), penalty[new])
        gains = gradient**2 / diagonal * ~picked
        best = gains.argmax()
        noise_variance = max(sse_left, 0) / fit.count
        if not least_gain * noise_variance < gains[best] < _ROUNDING_GAIN * fit.sse:
            break
        picked[best], sse_left = True, sse_left - gains[best]
        # One step of Gaussian elimination leaves what each of the others would add to this one.
        multipliers = schur[best] / diagonal[best]
        gradient = gradient - multipliers * gradient[best]
        schur = schur - np.outer(multipliers, schur[best])
    # Zero is absent. Those picked move off SEED, so that the next offer does not take them for new.
    theta[new] = np.where(picked, 2 * SEED, 0.0)
    return layout.unpack(theta)


def eliminate(
    curvature: Floats, descent: Floats, penalty: Floats, theta: Floats, new: Flags, damping: float
) -> tuple[Floats, Floats, Floats]:
    """What is left of the normal equations for the `new` parameters, once the old ones follow.

    That is the Schur complement, [new, new]; the reduced gradient, [new]; and how far each old
    parameter moves back for a unit of each new one, [old, new].
    """
    matrix = curvature + np.diag(penalty + damping * ~new + 1e-12 * curvature.diagonal())
    downhill, coupling = descent - penalty * theta, matrix[np.ix_(~new, new)]
    response = np.linalg.solve(matrix[np.ix_(~new, ~new)], coupling).astype(np.float64)
    schur = matrix[np.ix_(new, new)] - coupling.T @ response
    return schur, downhill[new] - downhill[~new] @ response, response


def _seeded(values: Floats) -> Floats:
    return np.where(values == 0, SEED, values)


def next_products(draft: Draft, degree: int, levels: Ints | None) -> tuple[Monomial, ...]:
    """The absent products that are neighbours of the tail's, or of a bare input."""
    inputs = len(draft.linear)
    most = (degree + 1,) * inputs
    if levels is not None:
        most = tuple(np.minimum(levels, most).tolist())
    parents = [*((i,) for i in range(inputs)), *draft.products]
    near = set[Monomial]().union(*(_neighbours(parent, degree, most) for parent in parents))
    return by_degree(near.difference(draft.products))


@lru_cache(maxsize=4096)
def _neighbours(parent: Monomial, degree: int, levels: tuple[int, ...]) -> list[Monomial]:
    """One factor more or fewer; or for an input's own power two more, as an odd curve skips one.

    An input that was measured at k levels cannot show more than its power k − 1.
    """
    near = [*divisors(parent), *(tuple(sorted((*parent, i))) for i in range(len(levels)))]
    near += [(*parent, parent[0], parent[0])] * (parent[0] == parent[-1])
    return [m for m in near if 1 < len(m) <= degree and all(m.count(i) < levels[i] for i in m)]


def likeliest_products(
    fit: Fit, rows: RowErrors, products: tuple[Monomial, ...], count: int
) -> tuple[Monomial, ...]:
    """The `count` of these that follow the residuals best, each on its own."""
    if len(products) <= count:
        return products
    rows = rows.in_float32
    residuals = rows.residuals(fit.layout, fit.theta)
    values = monomial_values(products, fit.draft.z(rows.u))
    values -= values.mean(axis=1, keepdims=True)
    overlaps = values @ (residuals * rows.weights).T.astype(np.float32)
    gains = (overlaps**2).sum(axis=1) / (np.vecdot(values, values) + 1e-12)
    return tuple(products[k] for k in np.sort(np.argsort(-gains)[:count]))


def add_node(
    draft: Draft, rows: RowErrors, penalty: float, swarm: Swarm, rng: np.random.Generator
) -> Draft:
    """The draft with the node that a swarm finds best for its residuals."""
    sample = rows.sample(_SAMPLE_ROWS, rng)
    columns, weights = draft.basis(sample.u), draft.output_weights
    residuals = (sample.t - weights.T @ columns) * np.sqrt(np.minimum(sample.weights, 1))
    # A node is judged by what it adds to the present columns, so those are made orthonormal.
    columns = columns[_present(draft).any(axis=1)]
    gram = columns @ columns.T
    gram[np.diag_indices_from(gram)] += penalty + 1e-9 * gram.diagonal()
    basis = np.linalg.inv(np.linalg.cholesky(gram)) @ columns
    residuals -= (residuals @ basis.T) @ basis
    features = draft.mixing @ sample.u
    node = NodeSearch(features.T).best(basis, residuals, swarm, rng, penalty)
    slopes = 1 / node.widths
    slopes[np.argsort(-features.std(axis=1) * slopes)[_FIRST_TERMS:]] = 0
    grown = draft.with_node(slopes, slopes * node.centre, np.zeros(len(rows.t)))
    return solve_weights(grown, rows, penalty)


def solve_weights(draft: Draft, rows: RowErrors, penalty: float) -> Draft:
    """The draft with the best weights, tail and bias for its nodes."""
    columns = draft.basis(rows.u)
    weighted = columns if rows.weight is None else columns * rows.weight
    gram, moments = weighted @ columns.T, weighted @ rows.t.T
    gram[np.diag_indices_from(gram)] += penalty + 1e-12 * gram.diagonal()
    solution = np.zeros(moments.shape)
    for output, present in enumerate(_present(draft).T):
        solution[present, output] = np.linalg.solve(
            gram[np.ix_(present, present)], moments[present, output]
        )
    return draft.with_output_weights(solution)


def drop_node(fit: Fit, rng: np.random.Generator) -> Draft:
    """The draft without a node, most likely one that the others can stand in for.

    The nodes' saliencies, as in pruning.py, are multiplied by random factors, so that a search
    that tries again does not always drop the same one.
    """
    layout, theta = fit.layout, fit.theta.copy()
    linear = np.arange(layout.size) >= layout.shared  # the nodes' shapes are held as they are
    matrix = fit.curvature[np.ix_(linear, linear)]
    ridge = fit.penalties[layout.kinds[linear]] + 1e-7 * matrix.diagonal()
    covariance = np.linalg.inv(matrix + np.diag(ridge))
    is_weight = layout.kinds[linear] == WEIGHT
    saliency = theta[linear] ** 2 / covariance.diagonal()
    losses = np.bincount(layout.own_rows[is_weight], saliency[is_weight])
    weakest = np.argmin(losses * rng.lognormal(size=len(losses)))
    places = np.flatnonzero(layout.own_rows == weakest)
    multipliers = np.linalg.solve(covariance[np.ix_(places, places)], theta[linear][places])
    theta[linear] -= covariance[:, places] @ multipliers
    return layout.unpack(theta).keep_nodes(np.arange(len(losses)) != weakest)


def _present(draft: Draft) -> Flags:
    """[rows of the basis, outputs]: the weights that are fitted."""
    present = draft.output_weights != 0
    present[: draft.nodes] = present[-1] = True
    return present


def add_terms(draft: Draft, rows: RowErrors, noise: float, count: int) -> Draft:
    """The draft with the `count` absent node terms and mixes that promise most."""
    u, share = rows.u, rows.weights
    residuals = (rows.t - draft(u)) * share
    steepness, features = BELLS[draft.bell].value_and_slope(draft.exponents(u))[1], draft.mixing @ u

    # Adding δ(row) to the exponent of node j changes the sse by Σ δ² curvatureⱼ − 2 δ gradientⱼ.
    gradient = steepness * (draft.weights @ residuals)
    curvature = steepness**2 * share * (draft.weights**2).sum(axis=1, keepdims=True)
    term_gains, slopes, middles, tilts = _best_new_terms(gradient, curvature, features, noise)

    gains = [
        term_gains * (draft.slopes == 0),
        _mixing_gains(draft, steepness, u, residuals, share, noise) * (draft.mixing == 0),
    ]
    ranked = np.sort(np.concatenate([gain.ravel() for gain in gains]))[::-1]
    best_left_out = ranked[count] if count < len(ranked) else 0.0
    terms, mixing = (gain > best_left_out for gain in gains)
    return replace(
        draft,
        slopes=np.where(terms, slopes, draft.slopes),
        shifts=np.where(terms, slopes * middles + tilts, draft.shifts),
        # The weight is raised to leave the node's height as it was at each new term's middle.
        weights=draft.weights * np.exp(0.5 * (terms * tilts**2).sum(axis=1, keepdims=True)),
        mixing=np.where(mixing, SEED, draft.mixing),
    )


def _mixing_gains(
    draft: Draft, steepness: Reals, u: Reals, residuals: Floats, share: Reals, noise: float
) -> Floats:
    """[features, inputs]: what mixing each input into each feature would take off the sse."""
    features = draft.mixing @ u
    gradient, curvature = np.zeros((2, *features.shape))
    for weights, errors in zip(draft.weights.T, residuals, strict=True):
        by_feature = (draft.slopes * draft.shifts).T * weights @ steepness
        by_feature -= (draft.slopes**2).T * weights @ steepness * features
        gradient += by_feature * errors
        curvature += by_feature**2 * share
    return (gradient @ u.T) ** 2 / (curvature @ (u * u).T + noise)


def _best_new_terms(
    gradient: Floats, curvature: Floats, features: Floats, noise: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each [nodes, features]: a new term's gain for each parameter, its slope, middle and tilt.

    A term adds δ = β g − ½ a g² to the node's exponent, with g = f − middle and a = slope² ≥ 0.
    That is linear in β and a. They are fitted by weighted least squares, with `curvature`, [nodes,
    rows], as the weights, in a line and a parabola of f that are orthogonal under them.
    """
    squares = features * features
    total = curvature.sum(axis=1, keepdims=True) + 1e-12
    # The weighted means of f, f², f³ and f⁴.
    m1, m2, m3, m4 = (
        curvature @ power.T / total
        for power in (features, squares, squares * features, squares * squares)
    )
    line_variance = np.maximum(m2 - m1**2, 1e-6)
    square_on_line = (m3 - m1 * m2) / line_variance  # the slope of the regression of f² on f
    parabola_variance = np.maximum(m4 - m2**2 - square_on_line**2 * line_variance, 0)

    along_constant = gradient.sum(axis=1, keepdims=True)
    along_line = gradient @ features.T - m1 * along_constant
    along_parabola = gradient @ squares.T - m2 * along_constant - square_on_line * along_line
    # The noise variance acts as a prior of variance 1 on β and on a.
    beta = along_line / (total * line_variance + noise)
    a = np.maximum(-2 * along_parabola / (total * parabola_variance + 4 * noise), 0)
    gains = (beta * along_line - 0.5 * a * along_parabola) / 2

    beta -= 0.5 * a * (2 * m1 - square_on_line)  # from the orthogonal parabola back to g²
    spread = np.maximum(features.std(axis=1), _GENTLEST)
    slopes = np.maximum(np.sqrt(a), np.abs(beta) / _MAX_TILT)
    slopes = np.clip(slopes, _GENTLEST / spread, 1 / spread)
    return gains, slopes, m1, np.clip(beta / slopes, -_MAX_TILT, _MAX_TILT)
