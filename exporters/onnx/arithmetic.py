"""A Program's arithmetic, in as few ONNX operators as float32 allows.

Tensors are [quantities, N]. The steps are those of `Program`:

    features   the inputs, clamped and centred; then curves and phases; then mixes
    t          a polynomial of the features + Σⱼ weightⱼ · bell(rⱼ²)
    y          base + scale · t, or the inverse of its transform; then bounded, or wrapped

A polynomial is evaluated as a quadratic form, and all the rⱼ² as one matrix product of squares, so
the number of operators does not grow with the number of monomials or nodes.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import combinations

import numpy as np

from rbfpso.exporters.onnx.builder import Affine, Graph, Operand
from rbfpso.exporters.onnx.curves import add_curve, add_phase, wrap
from rbfpso.exporters.onnx.transforms import by_transform
from rbfpso.exporters.program import Program
from rbfpso.model import MAX_CONDITION, Curve, Floats, Monomial, Output
from rbfpso.model.tail import by_degree

_CANCELLING_BUDGET = MAX_CONDITION / 2  # the most that sharing squares may add to the condition
_SMALL_OFFSET = 4  # spans; rounding a sum that holds it then takes little of the tolerance
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def add_outputs(graph: Graph, program: Program, x: str, guarded: bool) -> str:
    """x [readings, N], already wrapped -> y [outputs, N].

    If `guarded`, y is NaN wherever x is not finite, which a clamp alone might hide.
    """
    columns = [total.column for total in program.sums]
    offsets, scales, plain = np.array([(c.offset, c.scale, c.transform.linear) for c in columns]).T
    features, one, clamped = _features(graph, program, x)
    t = _sums(graph, program, features, one, clamped) * scales
    bounds = np.array([_bounds(column) for column in columns], float).T  # None becomes NaN
    latest = np.array([np.arange(len(clamped)) == total.latest for total in program.sums], float)

    def checked(values: Operand) -> str:
        return graph.nan_unless_finite(values, len(columns), x, len(program.readings))

    small = all(abs(column.offset) <= _SMALL_OFFSET * column.span for column in columns)
    if small and np.isnan(bounds).all() and plain.all() and not latest.any():
        t += offsets
        return graph.tensor(t, start=checked(t.constant[:, None]) if guarded else "")
    for transform, own in by_transform(columns):
        # An overflow of one output would spread to the others.
        values = transform.inverse(graph, t[own], offsets[own], finite=len(columns) > 1)
        t = t * ~own + np.eye(len(columns))[:, own] @ values
    # The base goes in last, so that a large one costs a single rounding.
    base = latest @ clamped + offsets * plain * (1 - latest.sum(axis=1))
    y = graph.tensor(t)
    if latest.any() or base.constant.any():
        y = graph("Add", y, graph.tensor(base) if latest.any() else base.constant[:, None])
    y = wrap(graph, y, columns)
    if not np.isnan(bounds).all():
        ends = np.where(np.isnan(bounds), [[-_FLOAT32_MAX], [_FLOAT32_MAX]], bounds)
        y = graph.tensor(graph.clamp(Affine.of(y, len(columns)), *ends))
    return checked(y) if guarded else y


def _bounds(column: Output) -> tuple[float | None, float | None]:
    """An angle's are the first and the last float32 of its turn, which rounding may have left."""
    if not column.period:
        return column.bounds
    start, end = column.turn_start, column.turn_start + column.period
    first, last = np.float32(start), np.float32(end)
    first = first if float(first) >= start else np.nextafter(first, last)
    last = last if float(last) < end else np.nextafter(last, first)
    return float(first), float(last)


def _features(graph: Graph, program: Program, x: str) -> tuple[Affine, Affine, Affine]:
    """The features; 1; and the clamped inputs of those that a sum's base or differences read."""
    if not program.readings:
        nothing = Affine.of(x, 1)[[]]
        return nothing, Affine({}, np.ones(1)), nothing
    features, one, clamped = _readings(graph, program, x)
    for each in program.derived:
        sources, reach = features[list(each.sources)], program.reaches[each.sources[0]]
        if isinstance(each, Curve):
            value = add_curve(graph, each, sources, reach)
        else:
            value = add_phase(graph, each, sources, reach)
        features = Affine.stack([features, Affine.of(graph.tensor(value), 1)])
    if program.derived and (program.nodes or program.model.network.degrees.max() > 1):
        features, one = _in_one_tensor(graph, features, program.reaches[: len(features)])
    mixes = np.zeros((len(program.mixes), len(features)))
    for mix, products in zip(mixes, program.mixes, strict=True):
        mix[[p.feature for p in products]] = [p.coefficient for p in products]
    return Affine.stack([features, mixes @ features]), one, clamped


def _in_one_tensor(graph: Graph, features: Affine, reaches: list[float]) -> tuple[Affine, Affine]:
    """The same features, and 1. Each later use of them then takes one operator."""
    sizes = 2.0 ** np.round(np.log2(reaches))
    rows = Affine.stack([features * (1 / sizes), Affine({}, np.ones(1))])
    rows = Affine.of(graph.tensor(rows), len(rows))
    return rows[:-1] * sizes, rows[-1:]


def _readings(graph: Graph, program: Program, x: str) -> tuple[Affine, Affine, Affine]:
    """As `_features`, but only the features that are inputs."""
    readings, one = program.readings, Affine({}, np.ones(1))
    columns = [reading.column for reading in readings]
    offsets, plain = np.array([(c.offset, c.transform.linear) for c in columns]).T
    # Gains are powers of two, so that an input is centred with one rounding, whatever its units.
    sizes = [c.scale if c.transform.linear else abs(c.offset) or 1.0 for c in columns]
    gains = 2.0 ** -np.round(np.log2(sizes))

    # One clamp serves every input once centred and, where a plant needs that, once as it is.
    wanted = {k for t in program.sums for d in t.differences for k in (d.feature, d.less)}
    uncentred = sorted(wanted | {t.latest for t in program.sums if t.latest is not None})
    picks = [*range(len(readings)), *uncentred]
    shifts = np.append(offsets * plain, np.zeros(len(uncentred)))
    limits = (np.array([column.limits for column in columns])[picks].T - shifts) * gains[picks]
    if not uncentred and _may_share_limits(program):
        gains = (gains / limits[1]).astype(np.float32).astype(float)
        limits = np.sign(limits)
    rows = (Affine.of(x, len(readings))[picks] + -shifts) * gains[picks]
    # A monomial's factors can be copied from this tensor if it also has a row of ones.
    if has_products := program.model.network.degrees.max() > 1:
        rows, limits = Affine.stack([rows, one]), np.column_stack([limits, [-1.0, 1.0]])
    rows = graph.clamp(rows, *limits)

    features = rows[: len(readings)] * (1 / gains)
    if groups := list(by_transform(columns)):
        # The transformed values join the clamped rows, so that one tensor holds all the features.
        parts = [each.forward(graph, features[own], offsets[own]) for each, own in groups]
        places = np.concatenate([np.flatnonzero(own) for _, own in groups])
        both = graph("Concat", graph.tensor(rows), *map(graph.tensor, parts), axis=0)
        joined = Affine.of(both, len(rows) + len(places))
        rows, transformed = joined[: len(rows)], joined[len(rows) :]
        features = rows[: len(readings)] * (plain / gains)
        features += np.eye(len(features))[:, places] @ transformed
        features *= [1 / column.transform.export_unit for column in columns]
    features *= [reading.gain for reading in readings]
    clamped = np.diag(1 / gains)[:, uncentred] @ rows[len(readings) : len(picks)]
    return features, rows[-1:] if has_products else one, clamped


def _may_share_limits(program: Program) -> bool:
    """Whether every input may be scaled to limits of ±1, so that one operator clamps them all.

    Such a gain is no power of two. The input and its offset are then each rounded before they
    cancel, which magnifies the errors by up to 1 + 2 |offset| / scale.
    """
    columns = [reading.column for reading in program.readings]
    if not all(column.transform.linear for column in columns):
        return False
    offsets, scales = np.array([(column.offset, column.scale) for column in columns]).T
    low, high = np.array([column.limits for column in columns]).T
    rounding = np.spacing(np.maximum(-low, high).astype(np.float32))
    centred = (low < high) & (np.abs((low + high) / 2 - offsets) <= rounding)
    magnified = program.model.condition * (1 + 2 * np.abs(offsets / scales).max())
    return bool(centred.all() and magnified <= MAX_CONDITION)


def _sums(graph: Graph, program: Program, features: Affine, one: Affine, clamped: Affine) -> Affine:
    """[outputs]: each sum's t."""
    sums, outputs = program.sums, np.eye(len(program.sums))
    # Products are taken of features near 1 in size, which in most graphs are a tensor as it stands.
    sizes = np.abs(np.hstack(list(features.matrices.values()))).max(axis=1)
    z = features * (1 / sizes)
    tails = [{m: w.value * sizes[[*m]].prod() for m, w in t.monomials.items()} for t in sums]
    t = _polynomials(graph, tails, Affine.stack([z, one]))
    if steps := [(o, step) for o, total in enumerate(sums) for step in total.differences]:
        pairs = clamped[[d.feature for _, d in steps]] + clamped[[d.less for _, d in steps]] * -1
        units = sizes[[d.feature for _, d in steps]]
        differences = Affine.of(graph.tensor(pairs * (1 / units)), len(steps))
        t += np.transpose([outputs[o] * d.coefficient for o, d in steps]) * units @ differences
    if program.nodes:
        radii = _squared_radii(graph, program, z, sizes)
        if program.bell == "gaussian":
            bells = graph.apply("Exp", radii * -math.log(2))
        else:
            bells = graph.apply("Relu", radii * -1 + 1)
            for _ in range(2):
                bells = graph.product(bells, bells)
        t += np.array([[weight.value for weight in total.weights] for total in sums]) @ bells
    return t


def _polynomials(graph: Graph, polynomials: list[dict[Monomial, float]], z: Affine) -> Affine:
    """[polynomials]. The last of z is 1.

    Each monomial is split into two factors of at most half the highest degree. With m the table of
    all those factors, a polynomial is then mᵀ Q m, where Q holds its coefficients.
    """
    monomials = by_degree(m for each in polynomials for m in each)
    weights = np.array([[each.get(m, 0.0) for m in monomials] for each in polynomials])
    if len(monomials[-1]) < 2:
        return weights @ z[[(*m, -1)[0] for m in monomials]]
    half = (len(monomials[-1]) + 1) // 2
    places: dict[Monomial, int] = {}
    cells = []
    for m in reversed(monomials):  # a large batch pays for every row, so factors are reused
        pair = min(_halves(m, half), key=lambda pair: len(set(pair).difference(places)))
        cells.append([places.setdefault(factor, len(places)) for factor in pair])
    forms = np.zeros((len(polynomials), len(places), len(places)))
    forms[:, *np.transpose(cells[::-1])] = weights
    picks = np.array([factor + (-1,) * (half - len(factor)) for factor in places])
    table = reduce(graph.product, (z[column] for column in picks.T))
    products = graph.product(Affine.stack([table] * len(forms)), np.concatenate(forms) @ table)
    return np.eye(len(forms)).repeat(len(places), axis=1) @ products


def _halves(monomial: Monomial, most: int) -> Iterator[tuple[Monomial, Monomial]]:
    """Every way to write it as a product of two whose degree is `most` or less."""
    for degree in range(max(len(monomial) - most, 0), most + 1):
        for factor in sorted(set(combinations(monomial, degree))):
            yield factor, tuple((Counter(monomial) - Counter(factor)).elements())


def _squared_radii(graph: Graph, program: Program, z: Affine, sizes: Floats) -> Affine:
    """[nodes]: r² = Σ p (z − c)², from squares about only a few of the centres, the pivots.

    For c = (1 − λ) a + λ b, (z − c)² = (1 − λ) (z − a)² + λ (z − b)² − (c − a) (b − c). Rounding
    errors grow with the part that cancels. So a feature's first pivots are its outermost centres,
    and the centre that loses the most becomes another, until the total is within the budget.
    """
    terms = sorted(
        (t.feature, t.centre / sizes[t.feature], (t.gain * sizes[t.feature]) ** 2, j)
        for j, terms in enumerate(program.nodes)
        for t in terms
    )
    features, c, p, nodes = map(np.array, zip(*terms, strict=True))
    # How much each node can add to an output, as a share of that output's range.
    shares = [
        [abs(weight.value) * t.column.scale / t.column.warped_span for weight in t.weights]
        for t in program.sums
    ]
    per_width = 2 * math.log(2) if program.bell == "gaussian" else 8  # (c / w)² for p c² = 1
    gains, places = per_width * np.max(shares, axis=0)[nodes], np.arange(len(c))
    # The terms are sorted by feature and then by centre, so these are each feature's outermost.
    pivots = np.union1d(*(features.searchsorted(features + side) - side for side in (0, 1)))
    while True:
        a, b = pivots.searchsorted(places, "right") - 1, pivots.searchsorted(places)
        below, above = c - c[pivots[a]], c[pivots[b]] - c
        losses = gains * p * below * above
        # A node's errors add up; those of different nodes are independent.
        if np.linalg.norm(np.bincount(nodes, losses)) <= _CANCELLING_BUDGET:
            break
        pivots = np.union1d(pivots, losses.argmax())
    share = below / np.where(below, below + above, 1)
    weights = np.zeros((len(program.nodes), len(pivots)))
    np.add.at(weights, (nodes, a), p * (1 - share))
    np.add.at(weights, (nodes, b), p * share)
    distances = z[features[pivots]] + -c[pivots]
    return weights @ graph.product(distances, distances) + -np.bincount(nodes, p * below * above)
