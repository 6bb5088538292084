"""Inputs on which an export is compared with Python: ordinary ones, and the likeliest to differ."""

import numpy as np
from numpy.typing import NDArray

from rbfpso.model import SCALED_LIMIT, Curve, Flags, Floats, Model, Phase

Probes = NDArray[np.float32]
_FLOAT32 = np.finfo(np.float32)
_FAR = (0.0, -0.0, -1.0, float(_FLOAT32.tiny), 1e19, -1e19, _FLOAT32.max, _FLOAT32.min)
_MOST_TURNS = 100.25  # of an angle: further out, a float32 says too little of the place in a turn
_LEAST_RADIUS = 0.2  # of a phase's two signals, which trace a circle of about 1 in scaled inputs
_POOL = 20  # random rows for each one that is kept as near a centre


def probes(model: Model, count: int = 1000) -> dict[str, Probes]:
    """Seeded [rows, inputs] by kind: `count` in range, and about twice as many of the others."""
    rng = np.random.default_rng(0)
    n = len(model.inputs)
    ranges = np.array([column.range for column in model.inputs], np.float32).T
    limits = np.array([column.limits for column in model.inputs], np.float32).T
    inside = np.clip(_unscale(model, rng.uniform(-1, 1, (count, n))), *ranges)
    corners = np.where(rng.random((count // 8, n)) < 0.5, *ranges)
    bounds = np.vstack([ranges, limits])
    neighbours = [np.nextafter(bounds, side) for side in (_FLOAT32.min, _FLOAT32.max)]
    beyond = _unscale(model, rng.uniform(-1.25, 1.25, (count // 2, n)) * SCALED_LIMIT)
    kinds = {
        "in range": inside,
        "near centres": _unscale(model, _near_centres(model, count // 2, rng)),
        "edge": np.vstack([corners, _put_in_turn(np.vstack([bounds, *neighbours]), inside)]),
        "far": np.vstack([beyond, _put_in_turn(np.array(_FAR)[:, None], inside)]),
        "non-finite": _put_in_turn(np.array([[np.nan], [-np.nan], [np.inf], [-np.inf]]), inside),
    }
    if len(on_pieces := _on_pieces(model, count // 2, rng)):
        kinds["near knots"] = _unscale(model, on_pieces)
    if pins := [pin.inputs for column in model.outputs for pin in column.pins]:
        given = np.repeat(np.array(pins, float), max(count // 20, 1), axis=0)  # None becomes NaN
        rows = np.where(np.isnan(given), np.resize(inside, given.shape), given)
        kinds["pinned"] = np.unique(rows.astype(np.float32), axis=0)
    for i, column in enumerate(model.inputs):
        if column.period:
            far, most = kinds["far"][:, i], _MOST_TURNS * column.period
            np.clip(far, column.offset - most, column.offset + most, out=far)
    return {kind: rows[_has_phases(model, rows)] for kind, rows in kinds.items()}


def _has_phases(model: Model, x: Probes) -> Flags:
    """[rows]: where both of a phase's signals are near their centres, it has no value to check."""
    network, defined = model.network, np.ones(len(x), bool)
    for phase in (each for each in network.derived if isinstance(each, Phase)):
        v = network.variables(model.stages[0].forward(x.T.astype(float)))
        sine, cosine = v[list(phase.sources)] - np.array(phase.centre)[:, None]
        defined &= np.hypot(phase.gain * sine, cosine) >= _LEAST_RADIUS
    return defined | ~np.isfinite(x).all(axis=1)


def _on_pieces(model: Model, count: int, rng: np.random.Generator) -> Floats:
    """Scaled inputs that visit the pieces of each input's curves alike, however narrow they are."""
    n = model.network.n_inputs
    curves = [c for c in model.network.derived if isinstance(c, Curve) and c.source < n]
    z = rng.uniform(-1, 1, (count * bool(curves), n))
    for k, curve in enumerate(curves):
        rows, knots = z[k :: len(curves)], np.arange(len(curve.knots))
        places = rng.uniform(0, knots[-1], len(rows))
        places[::2] = np.rint(places[::2])  # on a knot
        rows[:, curve.source] = np.interp(places, knots, curve.knots)
    return z


def _put_in_turn(values: NDArray[np.floating], ordinary: Probes) -> Probes:
    """For each row of `values`: ordinary rows with one input replaced, then all replaced."""
    n = ordinary.shape[1]
    replaced = np.vstack([np.eye(n, dtype=bool), np.ones(n, bool)])
    rows = np.resize(ordinary, (len(values), n + 1, n))
    return np.where(replaced, values[:, None, :], rows).reshape(-1, n).astype(np.float32)


def _near_centres(model: Model, count: int, rng: np.random.Generator) -> Floats:
    """Scaled inputs at and around each node, since random rows miss a narrow one."""
    network = model.network
    z = rng.uniform(-1, 1, (count, network.n_inputs))
    if network.derived:
        # A curve may have no inverse, so these are the nearest of many random rows.
        pool = rng.uniform(-1, 1, (_POOL * count, network.n_inputs))
        features = (network.feature_map @ network.variables(pool.T)).T
        for node, (centre, width) in enumerate(zip(network.centres, network.widths, strict=True)):
            rows, distances = z[node :: network.nodes], ((features - centre) / width) ** 2
            rows[:] = pool[np.argsort(distances.sum(axis=1))[: len(rows)]]
        return z
    for node, terms in enumerate(network.terms):
        rows = z[node :: network.nodes]
        spread = np.linspace(0, 1.5, len(rows))[:, None] / np.sqrt(max(terms.sum(), 1))
        steps = spread * rng.normal(size=(len(rows), terms.sum())) * network.widths[node, terms]
        features = network.feature_map[terms]
        miss = network.centres[node, terms] + steps - rows @ features.T
        rows += miss @ np.linalg.pinv(features).T
    return np.clip(z, -SCALED_LIMIT, SCALED_LIMIT)


def _unscale(model: Model, z: Floats) -> Probes:
    x = model.stages[0].unscaled(z.T).T
    return np.clip(x, _FLOAT32.min, _FLOAT32.max).astype(np.float32)
