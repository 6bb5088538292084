"""The loops that feed outputs back. They alone cannot be vectorised, so they are compiled.

`_evaluate` is a Model's forward pass on one row, written out over plain arrays. `run` repeats it on
lagged rows, for fitting. `start`, `advance` and `observe` are a plant with an observer, whose
equations are in observer.py. Numba caches a file's loops until that file changes, so loops that
call each other stay together here.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba import njit

from rbfpso.model.curves import Curve
from rbfpso.model.loop_tables import Memory, ObserverTables
from rbfpso.model.network import Network
from rbfpso.model.observer import MOST_COUNTED, START_ROUNDS
from rbfpso.model.scaling import Input, Output
from rbfpso.model.stage import Floats, Ints
from rbfpso.model.transforms import LOGARITHM, TRANSFORMS

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(loop: Loop, inline: str = "never") -> Loop:
    """Sums may be reordered, which lets them use vector instructions; NaN keeps its meaning."""
    options: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}, "inline": inline}
    try:
        return cast(Loop, njit(cache=True, **options)(loop))
    except RuntimeError:  # a read-only install with no home folder has nowhere for the cache
        return cast(Loop, njit(**options)(loop))


def _inlined(loop: Loop) -> Loop:
    """For what runs once a row: a call would count references to every array that it is given."""
    return compiled(loop, "always")


_LOGARITHM = TRANSFORMS.index(LOGARITHM)


class NetworkTables(NamedTuple):
    """A Model's stages as arrays."""

    inputs: Floats  # [inputs]: both limits, offset, 1 / scale, the place in TRANSFORMS
    derived: Ints  # [derived]: a curve's source, −1, and its rows of `pieces`; or a phase's sources
    pieces: Floats  # a piece's first knot and 4 coefficients; or a phase's centres and gain
    factors: Ints  # [monomials, degree]: variables, padded with the place of a constant 1
    projection: Floats  # [features, variables]
    centres: Floats  # [nodes, features]
    slopes: Floats  # [nodes, features]: 1 / width
    compact: bool
    weights: Floats  # [outputs, 1 + monomials + nodes]
    outputs: Floats  # [outputs]: both bounds (NaN if open), offset, scale, the place in TRANSFORMS


def network_tables(
    inputs: Sequence[Input], network: Network, outputs: Sequence[Output]
) -> NetworkTables:
    def table(rows: Any, width: int) -> Floats:
        return np.array(rows, np.float64, order="C").reshape(len(rows), width)

    derived: list[tuple[int, int, int, int]] = []
    pieces: list[list[float]] = []
    for each in network.derived:
        if isinstance(each, Curve):
            own = _curve_pieces(each).tolist()
            derived.append((each.source, -1, len(pieces), len(pieces) + len(own)))
        else:
            own = [[*each.centre, each.gain, 0.0, 0.0]]
            derived.append((each.sine, each.cosine, len(pieces), len(pieces) + 1))
        pieces += own
    variables = len(inputs) + len(derived)
    degree = max(map(len, network.monomials), default=1)
    factors = [m + (variables,) * (degree - len(m)) for m in network.monomials]
    features = network.centres.shape[1]
    return NetworkTables(
        table(
            [(*c.limits, c.offset, 1 / c.scale, TRANSFORMS.index(c.transform)) for c in inputs], 5
        ),
        np.array(derived, np.intp).reshape(-1, 4),
        table(pieces, 5),
        np.array(factors, np.intp).reshape(-1, degree),
        table(network.feature_map if network.nodes else [], variables),
        table(network.centres, features),
        table(1 / network.widths, features),
        network.bell == "compact",
        table(network.output_weights.T, len(network.output_weights)),
        table([(*c.bounds, c.offset, c.scale, TRANSFORMS.index(c.transform)) for c in outputs], 5),
    )


def _curve_pieces(curve: Curve) -> Floats:
    """[pieces + 2, 5], in powers of the distance from the knot, with a straight piece each end."""
    inner = curve.coefficients / np.diff(curve.knots)[:, None] ** np.arange(4)
    before = [curve.values[0], curve.end_slopes[0], 0, 0]
    after = [curve.values[-1], curve.end_slopes[1], 0, 0]
    return np.column_stack([[curve.knots[0], *curve.knots], np.vstack([before, inner, after])])


@_inlined
def _workspace(net: NetworkTables) -> tuple[Floats, Floats, Floats]:
    """Room for the variables and a constant 1, the features, and the basis."""
    variables = np.ones(len(net.inputs) + len(net.derived) + 1)
    return variables, np.empty(len(net.projection)), np.ones(net.weights.shape[1])


@_inlined
def _evaluate(
    net: NetworkTables, work: tuple[Floats, Floats, Floats], x: Floats, y: Floats, row: int
) -> None:
    """x[row], [inputs] -> y[row], [outputs]."""
    inputs, derived, pieces, factors, projection, centres, slopes, compact, weights, outputs = net
    v, features, basis = work
    # The variables v: the inputs, clamped and scaled; then the curves and the phases.
    for i in range(len(inputs)):
        low, high, offset, gain = inputs[i, 0], inputs[i, 1], inputs[i, 2], inputs[i, 3]
        v[i] = _transformed(inputs[i, 4], min(max(x[row, i], low), high), offset) * gain
    for k in range(len(derived)):
        source, is_curve, p, end = v[derived[k, 0]], derived[k, 1] < 0, derived[k, 2], derived[k, 3]
        if is_curve:
            while p + 1 < end and source >= pieces[p + 1, 0]:
                p += 1
            d = source - pieces[p, 0]
            value = pieces[p, 1] + d * (pieces[p, 2] + d * (pieces[p, 3] + d * pieces[p, 4]))
        else:
            sine, cosine = pieces[p, 2] * (source - pieces[p, 0]), v[derived[k, 1]] - pieces[p, 1]
            value = math.atan2(sine, cosine) / math.pi
        v[len(inputs) + k] = value

    # The basis: 1, the monomials of v, and the bells of the features, which are mixes of v.
    for m in range(len(factors)):
        total = v[factors[m, 0]]
        for k in range(1, factors.shape[1]):
            total *= v[factors[m, k]]
        basis[1 + m] = total
    for k in range(len(features)):
        total = 0.0
        for i in range(projection.shape[1]):
            total += projection[k, i] * v[i]
        features[k] = total
    for j in range(len(centres)):
        total = 0.0
        for k in range(len(features)):
            total += ((features[k] - centres[j, k]) * slopes[j, k]) ** 2
        bell = max(1 - total / 8, 0.0) ** 4 if compact else math.exp(-0.5 * min(total, 144.0))
        basis[1 + len(factors) + j] = bell

    # Each output is a weighted sum of the basis, in the user's units and within its bounds.
    for o in range(len(weights)):
        total = 0.0
        for k in range(len(basis)):
            total += weights[o, k] * basis[k]
        total, offset = total * outputs[o, 3], outputs[o, 2]
        value = _untransformed(outputs[o, 4], total, offset)
        y[row, o] = _held(value, outputs[o, 0], outputs[o, 1])


@compiled
def _transformed(transform: float, x: float, offset: float) -> float:
    """`Transform.forward`, which numba cannot call, for the transform at this place."""
    return math.log(x / offset) if transform == _LOGARITHM else x - offset


@compiled
def _untransformed(transform: float, u: float, offset: float) -> float:
    """`Transform.inverse`, likewise."""
    return offset * math.exp(min(u, 200.0)) if transform == _LOGARITHM else offset + u


@compiled
def _held(value: float, low: float, high: float) -> float:
    """An end that is NaN holds nothing."""
    return low if value < low else high if value > high else value


def run(
    inputs: Sequence[Input],
    network: Network,
    outputs: Sequence[Output],
    x: Floats,
    sources: Ints,
    delays: Ints,
) -> Floats:
    """Every stage, a row at a time. A NaN in x becomes output `sources` of `delays` rows before."""
    return _run(network_tables(inputs, network, outputs), x, sources, delays)


@compiled
def _run(net: NetworkTables, x: Floats, sources: Ints, delays: Ints) -> Floats:
    y, work = np.empty((len(x), len(net.weights))), _workspace(net)
    for row in range(len(x)):
        for i in range(x.shape[1]):
            if math.isnan(x[row, i]):
                x[row, i] = y[row - delays[i], sources[i]]
        _evaluate(net, work, x, y, row)
    return y


@_inlined
def _table_for(tables: ObserverTables, measured: Floats, row: int) -> int:
    """The first table that has every target which is finite in measured[row]."""
    table, k = 0, 0
    while k < measured.shape[1]:
        if math.isfinite(measured[row, k]) and not tables.measured[table, k]:
            table, k = table + 1, 0
        else:
            k += 1
    return table


@_inlined
def _correct(
    tables: ObserverTables, memory: Memory, newest: int, count: int, measured: Floats, row: int
) -> None:
    """Add a gain times the residuals to the slots. history[newest] is the last sample.

    The gain is the start's for a count of −1, and otherwise that of the stage with this count.
    """
    history, offsets, predictions, _, _ = memory
    gains, corrected, ends = tables.gains, tables.corrected, tables.believable
    table, stage = _table_for(tables, measured, row), tables.after.shape[1]
    while stage and tables.after[table, stage - 1] > count:
        stage -= 1
    for j in range(len(predictions)):
        if math.isfinite(measured[row, j]):
            residual = _held(measured[row, j], ends[j, 0], ends[j, 1]) - predictions[j]
            for k in range(len(corrected)):
                sample = newest + 1 - corrected[k, 1]
                history[sample, corrected[k, 0]] += gains[table, stage, j, k] * residual
            for k in range(len(offsets)):
                offsets[k] += gains[table, stage, j, len(corrected) + k] * residual


@_inlined
def _observe(
    tables: ObserverTables, memory: Memory, newest: int, measured: Floats, row: int
) -> None:
    count = MOST_COUNTED
    for j in range(measured.shape[1]):
        if math.isfinite(measured[row, j]):
            count = min(count, memory.counts[j])
            memory.counts[j], memory.ages[j] = min(memory.counts[j] + 1, MOST_COUNTED), 0
    _correct(tables, memory, newest, count, measured, row)


@compiled
def observe(tables: ObserverTables, memory: Memory, measured: Floats) -> None:
    """Correct the state by those of `measured`, [1, targets], that are finite."""
    _observe(tables, memory, len(memory.history) - 1, measured, 0)


@compiled
def start(net: NetworkTables, tables: ObserverTables, memory: Memory, first: Floats) -> None:
    """Set the memory for a run whose first drivers and targets are `first`. Any may be NaN."""
    history, offsets, predictions, counts, ages = memory
    targets, columns = len(predictions), len(first)
    drivers = columns - targets
    for k in range(columns):
        history[:, k] = first[k] if math.isfinite(first[k]) else tables.resting[k]
    for state in range(len(tables.rest)):
        level = tables.rest[state, 0]
        for k in range(drivers):
            level += tables.rest[state, 1 + k] * (history[0, k] - tables.resting[k])
        history[:, columns + state] = _held(level, tables.ranges[state, 0], tables.ranges[state, 1])
    offsets[:] = 0.0

    # Each round moves the state by the start's gain, towards predicting the first measurements.
    x, y, work = np.empty((1, len(net.inputs))), np.empty((1, len(net.weights))), _workspace(net)
    measured = first[drivers:].reshape(1, targets)
    for _ in range(START_ROUNDS):
        for i in range(x.shape[1]):
            x[0, i] = history[len(history) - max(tables.reads[i, 1], 1), tables.reads[i, 0]]
        _evaluate(net, work, x, y, 0)
        for k in range(targets):
            predictions[k] = y[0, k]
        _correct(tables, memory, len(history) - 1, -1, measured, 0)
    for k in range(targets):
        known = math.isfinite(measured[0, k])
        predictions[k] = measured[0, k] if known else tables.resting[drivers + k]
        counts[k], ages[k] = 0, 0 if known else MOST_COUNTED


@compiled
def advance(
    net: NetworkTables, tables: ObserverTables, memory: Memory, u: Floats, measured: Floats
) -> tuple[Floats, Floats, Ints]:
    """A step for each row of u; each of the first rows is followed by its row of `measured`.

    Returns the network's inputs, [rows, inputs], the predictions, [rows, targets], and how many
    samples before each prediction its target was last measured, [rows, targets].
    """
    _, offsets, predictions, counts, ages = memory
    rows, drivers, targets, past = len(u), u.shape[1], len(predictions), len(memory.history)
    values = np.empty((past + rows, memory.history.shape[1]))
    for row in range(past):
        for k in range(values.shape[1]):
            values[row, k] = memory.history[row, k]
    running = Memory(values, offsets, predictions, counts, ages)
    x, y = np.empty((rows, len(net.inputs))), np.empty((rows, len(net.weights)))
    predicted, aged = np.empty((rows, targets)), np.empty((rows, targets), np.intp)
    work, reads, fading, bounds = _workspace(net), tables.reads, tables.fading, net.outputs
    for row in range(rows):
        # The offsets fade. A driver is read with its own, or keeps its last value if it is lost.
        now = past + row
        for k in range(len(offsets)):
            offsets[k] = fading[k, 0] * _held(offsets[k], -fading[k, 1], fading[k, 1])
        for k in range(drivers):
            good = math.isfinite(u[row, k])
            values[now, k] = u[row, k] + offsets[k] if good else values[now - 1, k]
        for i in range(len(reads)):
            x[row, i] = values[now - reads[i, 1], reads[i, 0]]
        _evaluate(net, work, x, y, row)

        # The results are fed back as they are. Only the predictions get the targets' offsets.
        for k in range(y.shape[1]):
            values[now, drivers + k] = y[row, k]
        for k in range(targets):
            predictions[k] = _held(y[row, k] + offsets[drivers + k], bounds[k, 0], bounds[k, 1])
            ages[k] = min(ages[k] + 1, MOST_COUNTED)
            predicted[row, k], aged[row, k] = predictions[k], ages[k]
        if row < len(measured):
            _observe(tables, running, now, measured, row)
    for row in range(past):
        for k in range(values.shape[1]):
            memory.history[row, k] = values[rows + row, k]
    return x, predicted, aged


@compiled
def propagate(changes: Floats, gains: Floats, sources: Ints, delays: Ints) -> None:
    """Turn direct effects on the outputs into their effects on a free run, in place.

    `changes` is [outputs, past + rows, effects], with the past already done. `gains`, [outputs,
    lags, rows], is each output's derivative with respect to each lag that is fed back.
    """
    past = changes.shape[1] - gains.shape[2]
    for row in range(gains.shape[2]):
        for output in range(len(changes)):
            now = changes[output, past + row]
            for i in range(len(sources)):
                gain = gains[output, i, row]
                if gain != 0:
                    then = changes[sources[i], past + row - delays[i]]
                    for k in range(len(now)):
                        now[k] += gain * then[k]
            for k in range(len(now)):  # unstable runs must not overflow, nor stable ones underflow
                now[k] = min(max(now[k], -1e12), 1e12) if abs(now[k]) > 1e-100 else 0.0
