"""Dividing an axis into pieces that are each good enough: as zones, or between free knots."""

import math
from collections.abc import Callable

import numpy as np

from rbfpso.exporters.table.pieces import MAX_LEVEL, POSITION_BITS, Axis, Grid, Knots, Zones
from rbfpso.model import Flags, Floats, Ints

TooCoarse = Callable[[Ints], Flags]  # the ends of some pieces, [2, pieces] -> [pieces]

_MAX_ZONE_BITS = 8
# An edge lies this far below its knot, so that an input at the knot still falls just above the
# edge once it has been rounded to a float32. The value there is then the stored one.
_BELOW = 2**8
_NARROWEST = 4 * _BELOW


def zoned_grids(axis: Axis, too_coarse: TooCoarse, most_pieces: int) -> list[Grid]:
    """Halve each piece until it is good enough. Then, a grid for each number of zones."""
    zone = 2 ** (POSITION_BITS - _MAX_ZONE_BITS)
    finest, starts = np.zeros(axis.end // zone + 1, np.int64), np.zeros(1, np.int64)
    for level in range(MAX_LEVEL + 1):
        width = 2 ** (POSITION_BITS - level)
        for start in starts:
            finest[start // zone : (start + width - 1) // zone + 1] = level
        starts = starts[too_coarse(np.array([starts, starts + width]))]
        starts = np.concatenate([starts, starts + width // 2])
        starts = starts[starts <= axis.end]
        if not len(starts) or len(starts) > most_pieces:
            break
    grids: list[Grid] = []
    for bits in () if len(starts) else range(_MAX_ZONE_BITS + 1):
        firsts = np.arange(0, len(finest), 2 ** (_MAX_ZONE_BITS - bits))
        levels = np.maximum.reduceat(finest, firsts)
        if np.sum(2.0 ** (levels - bits)) <= 2 * most_pieces:
            grids.append(Zones.of(axis, bits, levels))
    return grids


def knotted_grids(
    axis: Axis, too_coarse: TooCoarse, most_pieces: int, knots: Ints, pins: Floats
) -> list[Grid]:
    """Start from the model's own knots, halve what is too coarse, and join what need not be apart.

    An edge stays at each of the `pins`, which are values of the input.
    """
    octave = 2**axis.point if axis.octaves else axis.end  # the axis itself bends at each
    kept = axis.position(pins) - _BELOW
    inner = np.r_[np.r_[knots, axis.range] - _BELOW, np.arange(octave, axis.end, math.ceil(octave))]
    edges = _apart(np.array([0, axis.end]), kept)
    edges = _apart(edges, inner.astype(np.int64))

    ends = np.array([edges[:-1], edges[1:]])
    while (ends := ends[:, too_coarse(ends)]).size:
        if np.diff(ends, axis=0).min() < 2 * _NARROWEST or len(edges) > 2 * most_pieces:
            return []
        middles = ends.sum(axis=0) // 2
        edges = np.union1d(edges, middles)
        ends = np.hstack([[ends[0], middles], [middles, ends[1]]])

    # Every other edge is tried at once, so that no two of the joined pieces overlap.
    first, idle_rounds = 1, 0
    while idle_rounds < 2:
        tried = np.arange(first, len(edges) - 1, 2)
        tried = tried[~np.isin(edges[tried], kept)]
        if len(tried):
            tried = tried[~too_coarse(edges[[tried - 1, tried + 1]])]
        edges, first = np.delete(edges, tried), 3 - first
        idle_rounds = 0 if len(tried) else idle_rounds + 1
    return [Knots(axis, edges)]


def _apart(edges: Ints, more: Ints) -> Ints:
    """The edges, with those of `more` that lie between them and leave no piece too narrow."""
    more = np.unique(more[(more > edges[0]) & (more < edges[-1])])
    above = np.searchsorted(edges, more)
    more = more[np.minimum(edges[above] - more, more - edges[above - 1]) >= _NARROWEST]
    return np.union1d(edges, more[np.diff(more, prepend=edges[0]) >= _NARROWEST])
