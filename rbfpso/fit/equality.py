"""The least change to a model that makes it meet its outputs' pins.

With p the parameters that may move, J the slopes of the outputs with respect to p at the rows, and
C those at the pinned points, where the model is off by e, each step solves

    minimise |J Δp|²  subject to  C Δp = e

by the null-space method (Golub and Van Loan, Matrix Computations, section 6.2). The fit was already
the best on the rows, so this is also the best fit that meets the pins.

A pin that leaves an input out is a whole line or plane, on which the model f must be constant. The
restriction of f to that plane is again a sum of monomials and bells, of the inputs left out. Once
those parts are added, f minus its restriction is among the candidates, so a solution exists.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from rbfpso.fit.repeats import sampled
from rbfpso.limits import MAX_DEGREE
from rbfpso.model import MAX_CONDITION, Curve, Flags, Floats, Model, Network, Pin
from rbfpso.model.tail import by_degree

Parameters = tuple[Floats, Callable[[Floats], Network]]  # their values, and the network for others

_ROWS, _PROBES = 2000, 300  # at which the change is measured; more would only take longer
_PROBE_WEIGHT = 0.05  # of the rows' total: it keeps the change small between and beyond them too
_PLANE_POINTS = 400  # on a pinned plane: more than a model has parts, so they fix all of it
_DRAWN_POINTS, _POINTS_PER_NODE = 4000, 5  # of the first, the highest under each node are added
_RIDGE = 1e-4  # so faint that it only breaks ties
_STEPS = 3  # where curves are free the model is not quite linear in p; each step squares the miss
_NEGLIGIBLE = 1e-12  # of a standardised output: rounding, and no real constraint or weight
_MET = 1e-10  # of the same


def pinned_models(model: Model, x: Floats, weights: Floats) -> Iterator[Model]:
    """Models that meet the pins, with the one that changes least at the rows `x` first.

    The last only shifts and stretches each output, which keeps a monotone model monotone.
    """
    rng = np.random.default_rng(0)
    rows = sampled(np.arange(len(x)), _ROWS)
    box = model.stages[0].forward(np.array([column.range for column in model.inputs]))
    probes = rng.uniform(box[:, 0], box[:, 1], (_PROBES, len(box)))
    z = np.hstack([model.stages[0].forward(x[rows].T), probes.T])
    shares = np.append(weights[rows] / weights[rows].sum(), [_PROBE_WEIGHT / _PROBES] * _PROBES)
    solved = partial(_least_change, model, z, np.sqrt(shares), rng)

    network, pins = model.network, [pin for column in model.outputs for pin in column.pins]
    planes = [pin for pin in pins if None in pin.inputs]
    for pin in planes:
        network = _with_restriction(network, *_fixed_variables(model, pin))
    freed = _output_weights if planes or network.nodes else _weights_and_curves
    for _ in range(len(pins) + 1):  # n pins may need a polynomial of degree n − 1
        if found := solved(freed(network)):
            yield found
            break
        network = _with_higher_powers(network, model, pins)
    if found := solved(_shifts_and_stretches(model.network)):
        yield found


def _least_change(
    model: Model, z: Floats, root_shares: Floats, rng: np.random.Generator, parameters: Parameters
) -> Model | None:
    """None if these parameters cannot meet the pins, or only with weights too large for float32."""
    values, network_of = parameters
    misses = _misses(model, network_of(values), rng)

    def at_rows(values: Floats) -> Floats:
        return (network_of(values).forward(z) * root_shares).ravel()

    for _ in range(_STEPS):
        off = misses(network_of(values))
        if np.abs(off).max() < _NEGLIGIBLE:
            break
        # Every output is linear in each parameter taken alone, so a step of 1 gives its slope.
        moved = values + np.eye(len(values))
        constraints = np.transpose([misses(network_of(each)) - off for each in moved])
        slopes = np.transpose([at_rows(each) for each in moved]) - at_rows(values)[:, None]
        left, singular, right = np.linalg.svd(constraints, full_matrices=len(off) < len(values))
        rank = np.count_nonzero(singular > _NEGLIGIBLE * max(singular[0], 1))
        change = -right[:rank].T @ (left[:, :rank].T @ off / singular[:rank])
        free = right[rank:].T
        # A faint ridge picks the smallest change among those that the rows cannot tell apart.
        slopes = np.vstack([slopes, _RIDGE * np.eye(len(values))])
        values = values + change - free @ np.linalg.lstsq(slopes @ free, slopes @ change)[0]
    pinned = replace(model, network=_without_idle_parts(network_of(values)))
    met = np.abs(_misses(model, pinned.network, rng)(pinned.network)).max() <= _MET
    return pinned if met and pinned.condition <= max(MAX_CONDITION, model.condition) else None


def _misses(
    model: Model, network: Network, rng: np.random.Generator
) -> Callable[[Network], Floats]:
    """How far a network's standardised outputs are from the pins, at points that cover them."""
    checks = []
    for k, column in enumerate(model.outputs):
        for pin in column.pins:
            transform = column.transform
            value = transform.forward(max(pin.value, transform.least), column.offset) / column.scale
            checks.append((k, _points_on(model, network, pin, rng), value))
    return lambda each: np.concatenate([each.forward(z)[k] - value for k, z, value in checks])


def _points_on(model: Model, network: Network, pin: Pin, rng: np.random.Generator) -> Floats:
    """[inputs, points], scaled. On a plane, some lie under each node, however narrow it is."""
    fixed, values = _fixed_variables(model, pin)
    fixed, values = fixed[: network.n_inputs, None], values[: network.n_inputs, None]
    if fixed.all():
        return values
    low, high = model.stages[0].bounds(*np.array([c.limits for c in model.inputs]).T)
    points = rng.uniform(low, high, (_DRAWN_POINTS, len(low))).T
    points = np.where(fixed, values, points)
    heights = network.basis(points)[1 + len(network.monomials) :]
    under_nodes = np.argsort(-heights, axis=1)[:, :_POINTS_PER_NODE].ravel()
    return points[:, np.union1d(np.arange(_PLANE_POINTS), under_nodes)]


def _fixed_variables(model: Model, pin: Pin) -> tuple[Flags, Floats]:
    """[variables] twice: which are the same all over the pin, and their values there."""
    fixed = [value is not None for value in pin.inputs]
    x = [
        c.offset if value is None else value
        for c, value in zip(model.inputs, pin.inputs, strict=True)
    ]
    for each in model.network.derived:
        fixed.append(all(fixed[source] for source in each.sources))
    z = model.stages[0].forward(np.array(x)[:, None])
    return np.array(fixed), model.network.variables(z)[:, 0]


def _with_restriction(network: Network, fixed: Flags, values: Floats) -> Network:
    """The same function, with further parts at a weight of 0, which can cancel it on one plane.

    The plane is where the `fixed` variables hold `values`. Each part becomes a simpler one there.
    With x fixed at 3, for example, x·y² becomes 3·y², so y² is added.
    """
    lowered = (tuple(k for k in monomial if not fixed[k]) for monomial in network.monomials)
    network = _with_monomials(network, [monomial for monomial in lowered if monomial])
    return _with_twin_nodes(network, fixed, values) if network.nodes else network


def _with_twin_nodes(network: Network, fixed: Flags, values: Floats) -> Network:
    """A node's twin reads only the free variables, and on the plane is a multiple of the node.

    There the node's squared distance is a constant c² from its fixed features, plus d² from the
    others. A Gaussian is then a multiple of the same bell of d. A compact bell is

        (1 − (c² + d²) / 8)⁴ = s⁴ (1 − d² / 8s)⁴,    with s = 1 − c² / 8,

    a multiple of a bell that is narrower by √s. If s ≤ 0, the node does not reach the plane.
    """
    # On the plane, each feature is its free part plus a constant, which moves into the centres.
    free_parts = network.feature_map * ~fixed  # [features, variables]
    centres = network.centres - network.feature_map @ (values * fixed)  # [nodes, features]
    varies = free_parts.any(axis=1)  # [features]
    loses_a_part = (free_parts != network.feature_map).any(axis=1)  # [features]

    c_squared = ((centres / network.widths)[:, ~varies] ** 2).sum(axis=1)  # [nodes]
    s = 1 - c_squared / 8 if network.bell == "compact" else np.ones(network.nodes)
    # A node that reads nothing fixed is its own twin, and one that reads nothing free is constant.
    reads = network.terms  # [nodes, features]
    has_twin = reads[:, loses_a_part].any(axis=1) & reads[:, varies].any(axis=1) & (s > 0)
    # An infinite width means that a node does not read that feature.
    twin_widths = np.where(varies, network.widths[has_twin], np.inf) * np.sqrt(s[has_twin, None])
    twin_centres = np.where(np.isfinite(twin_widths), centres[has_twin], 0)

    # The free part of a mix is a new feature. Twins read it in place of the mix.
    is_new = varies & loses_a_part

    def with_twins(of_nodes: Floats, of_twins: Floats, unread: float) -> Floats:
        """[nodes + twins, features + new features]."""
        of_nodes_new = np.full((network.nodes, is_new.sum()), unread)
        of_twins_old, of_twins_new = np.where(is_new, unread, of_twins), of_twins[:, is_new]
        return np.block([[of_nodes, of_nodes_new], [of_twins_old, of_twins_new]])

    features = np.vstack([network.feature_map, free_parts[is_new]])
    return replace(
        network,
        centres=with_twins(network.centres, twin_centres, 0),
        widths=with_twins(network.widths, twin_widths, np.inf),
        weights=np.vstack([network.weights, np.zeros_like(network.weights[has_twin])]),
        projection=features if is_new.any() else network.projection,
    )


def _with_higher_powers(network: Network, model: Model, pins: list[Pin]) -> Network:
    """With each monomial times each input that a pin fixes. A power of an angle has a seam."""
    fixed = {i for pin in pins for i, value in enumerate(pin.inputs) if value is not None}
    factors = [i for i in fixed if not model.inputs[i].period]
    raised = [tuple(sorted((*m, i))) for m in ((), *network.monomials) for i in factors]
    return _with_monomials(network, [m for m in raised if len(m) <= MAX_DEGREE])


def _with_monomials(network: Network, monomials: list[tuple[int, ...]]) -> Network:
    new = tuple(m for m in by_degree(monomials) if m not in network.monomials)
    coefficients = np.vstack([network.coefficients, np.zeros((len(new), len(network.bias)))])
    return replace(network, monomials=network.monomials + new, coefficients=coefficients)


def _without_idle_parts(network: Network) -> Network:
    weights = network.output_weights
    network = network.with_output_weights(np.where(np.abs(weights) > _NEGLIGIBLE, weights, 0))
    monomials, nodes = network.coefficients.any(axis=1), network.weights.any(axis=1)
    return replace(
        network,
        monomials=tuple(network.monomials[k] for k in np.flatnonzero(monomials)),
        coefficients=network.coefficients[monomials],
        centres=network.centres[nodes],
        widths=network.widths[nodes],
        weights=network.weights[nodes],
    )


def _output_weights(network: Network) -> Parameters:
    weights = network.output_weights
    return weights.ravel(), lambda values: network.with_output_weights(
        values.reshape(weights.shape)
    )


def _weights_and_curves(network: Network) -> Parameters:
    """The bias, and each curve's values; or with no curve, all the output weights.

    A curve whose ends have one value may be periodic, so they move together.
    """
    curves = [each for each in network.derived if isinstance(each, Curve)]
    if not curves or any(sum(k >= network.n_inputs for k in m) > 1 for m in network.monomials):
        return _output_weights(network)
    weights, weights_of = _output_weights(network)
    closed = [curve.values[0] == curve.values[-1] for curve in curves]
    own = [curve.values[: -1 if ends else None] for curve, ends in zip(curves, closed, strict=True)]
    # A weight on a curve does what its values do, so it stays as it is.
    on_curves = [False, *(max(m) >= network.n_inputs for m in network.monomials)]
    free = ~np.repeat(on_curves, len(network.bias))

    def network_of(values: Floats) -> Network:
        moved, *parts = np.split(values, np.cumsum([free.sum(), *map(len, own)])[:-1])
        changed = {
            curve: replace(curve, values=(*part.tolist(), *part[:1].tolist() * ends))
            for curve, part, ends in zip(curves, parts, closed, strict=True)
        }
        every = weights.copy()
        every[free] = moved
        derived = tuple(
            changed.get(each, each) if isinstance(each, Curve) else each for each in network.derived
        )
        return replace(weights_of(every), derived=derived)

    return np.concatenate([weights[free], *own]), network_of


def _shifts_and_stretches(network: Network) -> Parameters:
    def network_of(values: Floats) -> Network:
        bias, stretch = values.reshape(2, -1)
        return network.with_output_weights(np.vstack([bias, stretch * network.output_weights[1:]]))

    return np.append(network.bias, np.ones(len(network.bias))), network_of
