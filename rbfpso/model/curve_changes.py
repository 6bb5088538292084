"""Smooth changes to a network's curves, as columns that a linear regression can weigh.

An output that is one curve has only two weights, a bias and a gain, so no change in its weights
could follow a drifting input. But a curve is linear in its values and slopes. Each change here is
another curve on the same knots, so any sum of them is one curve again, which costs what it did.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rbfpso.model.curves import Curve
from rbfpso.model.network import Network
from rbfpso.model.stage import Flags, Floats


@dataclass(frozen=True)
class CurveChange:
    """Adding `shape` to an output means adding shape / `gain` to the network's curve at `place`."""

    place: int  # in `Network.derived`
    gain: float
    shape: Curve


def curve_changes(network: Network, output: int, periodic: Flags) -> list[CurveChange]:
    """For each curve that only this output reads, by a term of its own.

    `periodic`, [variables], marks those whose curves must meet themselves after one turn.
    """
    in_nodes = np.count_nonzero(network.feature_map[network.terms.any(axis=0)], axis=0)
    sources = {source for each in network.derived for source in each.sources}
    changes = []
    for place, curve in enumerate(network.derived):
        variable = network.n_inputs + place
        gains = network.linear[variable]
        shared = in_nodes[variable] or variable in sources or np.count_nonzero(gains) > 1
        alone = network.variable_degrees[variable] == 1 and gains[output] and not shared
        if isinstance(curve, Curve) and alone:
            shapes = _shapes(curve, bool(periodic[curve.source]))
            changes += [CurveChange(place, float(gains[output]), shape) for shape in shapes]
    return changes


def with_changes(network: Network, changes: list[CurveChange], weights: Floats) -> Network:
    derived = list(network.derived)
    for change, weight in zip(changes, weights.tolist(), strict=True):
        curve, factor = derived[change.place], weight / change.gain
        assert isinstance(curve, Curve)
        values = np.add(curve.values, factor * np.array(change.shape.values))
        slopes = np.add(curve.slopes, factor * np.array(change.shape.slopes))
        derived[change.place] = Curve.through(
            curve.source, np.array(curve.knots), values, slopes if curve.slopes else None
        )
    return replace(network, derived=tuple(derived))


def _shapes(curve: Curve, periodic: bool) -> Iterator[Curve]:
    """A tilt, a bow, and what a zero or gain of the source does; or else two harmonics."""
    v = np.array(curve.knots)
    if periodic:  # one turn of the source is 2 long
        pairs = [(np.sin(k * v), k * np.cos(k * v)) for k in (np.pi, 2 * np.pi)]
        pairs += [(np.cos(k * v), -k * np.sin(k * v)) for k in (np.pi, 2 * np.pi)]
    else:
        slope = curve.slope_at(v)
        moved = [slope, v * slope]
        pairs = [(v, np.ones(len(v))), (v * v, 2 * v), *((m, np.gradient(m, v)) for m in moved)]
    for values, slopes in pairs:
        yield Curve.through(curve.source, v, values, slopes if curve.slopes else None)
