"""What a table must follow, and how closely a piece of it does.

What is tabulated is a height for each output, before its bounds or its wrap: y · ten, or −log₂ y.
A piece of degree d interpolates the heights at d + 1 Lobatto points along an axis. Its `excess` is
its largest error along that axis over what the tolerance allows there, so 1 is just good enough.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.transforms import in_octaves
from rbfpso.exporters.table import pieces
from rbfpso.exporters.table.pieces import FRACTION_BITS, MAX_STEP, Axis
from rbfpso.exporters.tolerance import Tolerance, small_readings_at, spare_at
from rbfpso.model import Curve, Flags, Floats, Ints, Model

_WORST_OVER_RMS = 4  # about: a first guess, since every table is then measured
_LINES = 25  # across the other input, on which a piece is judged
_FINE_POINTS = 2048  # along an input, on which the model is seen to be monotone
_FLAT = 1e-12  # of the range: a fall that is only the rounding of doubles
_WAY_ERROR = 3  # the most last bits that are lost in finding the way through a piece


@dataclass(frozen=True)
class Trend:
    """From position ends[0] to ends[1] of an axis, an output's height never falls, or rises."""

    output: int
    rising: bool
    ends: Ints


class Surface:
    def __init__(self, model: Model, units: Units | None, tolerance: Tolerance) -> None:
        self.model, self.tolerance, outputs = model, tolerance, model.outputs
        self.in_octaves = np.array([[in_octaves(column)] for column in outputs])
        self.tens = np.array(units.outputs if units else [1] * len(outputs), float)[:, None]
        self.gains = np.where(self.in_octaves, -1 / math.log(2), self.tens)  # with y, or with ln y
        spans = [column.warped_span if in_octaves(column) else column.span for column in outputs]
        self.spans = np.abs(self.gains[:, 0]) * spans
        self.half_unit = bool(units) * 0.5 / self.tens[:, 0]
        ranges = np.array([column.range for column in outputs]).T
        extremes = np.vstack([ranges, np.clip(0, *ranges)])
        self.tightest = self._allowed(extremes, np.ones(3, bool)).min(axis=0)  # [outputs]
        self.trends = cache(self._trends)

    def rows(self, axes: Sequence[Axis], positions: Sequence[Floats | Ints]) -> Floats:
        """[inputs, points]: every combination of the positions."""
        mesh = np.meshgrid(*(a.at(u) for a, u in zip(axes, positions, strict=True)), indexing="ij")
        x = np.repeat([[column.offset] for column in self.model.inputs], mesh[0].size, axis=1)
        x[[axis.slot for axis in axes]] = [values.ravel() for values in mesh]
        return x

    def heights(self, x: Floats) -> Floats:
        """[outputs, points]. The last piece may pass a limit, so the inputs are not clamped."""
        scaling, network, _ = self.model.stages
        blocks = np.array_split(scaling.scaled(x), x.shape[1] // 2000 + 1, axis=1)
        t = np.hstack([network.forward(np.ascontiguousarray(z)) for z in blocks])
        for row, column in zip(t, self.model.outputs, strict=True):
            u, offset = row * column.scale, column.offset
            row[:] = (
                u + math.log(offset) if in_octaves(column) else column.transform.inverse(u, offset)
            )
        return self.gains * t

    def knots(self, axis: Axis) -> Ints:
        """The positions at which the model's own curves of this input change piece."""
        network = self.model.network
        curves = [c for c in network.derived if isinstance(c, Curve) and c.source == axis.slot]
        knots = [knot for curve in curves for knot in curve.knots]
        z = np.tile(knots, (network.n_inputs, 1))
        return axis.position(self.model.stages[0].unscaled(z)[axis.slot])

    def excess(
        self, axes: Sequence[Axis], axis: Axis, degree: int, long_steps: bool, ends: Ints
    ) -> Floats:
        """[pieces], for pieces along `axis` from ends[0] to ends[1], [2, pieces]."""
        others, (starts, stops) = [other for other in axes if other is not axis], ends
        fractions = np.r_[pieces.lobatto_points(degree), np.linspace(0, 1, 6 * degree + 1)]
        positions = starts[:, None] + (stops - starts)[:, None] * fractions
        lines = [np.linspace(other.limits[0], other.limits[1], _LINES) for other in others]
        exact = self.heights(self.rows([axis, *others], [positions.ravel(), *lines]))
        exact = exact.reshape(len(exact), *positions.shape, -1)  # [outputs, pieces, points, lines]
        weights = pieces.bernstein(degree, fractions)
        values = np.linalg.inv(weights[: degree + 1]) @ exact[:, :, : degree + 1]
        for trend in () if others else self.trends(axis, True):
            within = (starts <= trend.ends[1]) & (stops > trend.ends[0])
            own = values[trend.output, within]
            pieces.put_in_order(own.swapaxes(0, 1), degree, trend.rising)
            values[trend.output, within] = own
        y, ours = self._outputs(exact), self._outputs(weights @ values)

        # A piece that reaches into the range is judged there by its error anywhere.
        inside = ((starts <= axis.range[1]) & (stops >= axis.range[0]))[:, None, None]
        for other, line in zip(others, lines, strict=True):
            inside = inside & (line >= other.range[0]) & (line <= other.range[1])
        allowed = self._allowed(y, inside)  # [pieces, points, lines, outputs]
        excess = np.abs(ours - y) / self.model.spans_at(y) / allowed
        reached = positions <= axis.limits[1] + (stops - starts)[:, None] / degree / 6
        excess = (excess * reached[..., None, None]).max(axis=(1, 2))

        # Rounding grows with the steps between a piece's values, as shares of the range.
        steps = np.abs(np.diff(values, axis=2)).max(axis=(2, 3)).T / self.spans
        rounding = _WAY_ERROR * degree * steps / 2**FRACTION_BITS / allowed.min(axis=(1, 2))
        if not long_steps:  # the largest step anywhere sets the last bit of every value
            rounding = 2 * degree * len(axes) * steps / MAX_STEP / self.tightest
        return np.maximum(excess, rounding).max(axis=1)

    def _allowed(self, y: Floats, inside: Flags) -> Floats:
        """[..., outputs]: the error to aim for, as a share of the range."""
        model, worst = self.model, self.tolerance.worst
        rounding = np.maximum(self.half_unit, np.spacing(np.abs(y)) * 2.0**29)  # a float32's ulp
        local = np.minimum(spare_at(model, y) - rounding, small_readings_at(model, y))
        tight = np.minimum(worst, _WORST_OVER_RMS * self.tolerance.rms)
        tight = np.clip(local / model.spans_at(y), 1e-300, tight)
        return np.where(inside[..., None], tight, worst)

    def _trends(self, axis: Axis, alone: bool) -> list[Trend]:
        """Those that the model promises and, if it has this input `alone`, any that it shows."""
        found: dict[int, Trend] = {}
        for o, column in enumerate(self.model.outputs):
            if axis.column.name in column.increasing + column.decreasing:
                rising = (axis.column.name in column.increasing) != in_octaves(column)
                found[o] = Trend(o, rising, axis.range)
        for ends in (axis.range, axis.limits) if alone else ():
            knots = np.clip(self.knots(axis), *ends)
            positions = np.union1d(np.linspace(ends[0], ends[1], _FINE_POINTS), knots)
            y = self._outputs(self.heights(self.rows([axis], [positions])))
            changes = np.diff(y, axis=0) / self.model.spans_at(y[1:])
            for o, column in enumerate(self.model.outputs):
                rises, falls = changes[:, o].max() > _FLAT, changes[:, o].min() < -_FLAT
                if rises != falls:
                    found[o] = Trend(o, rises != in_octaves(column), ends)
        return list(found.values())

    def _outputs(self, heights: Floats) -> Floats:
        """[outputs, ...] -> [..., outputs], in the user's units and within their bounds."""
        flat = heights.reshape(len(heights), -1)
        y = np.where(self.in_octaves, np.exp2(np.clip(-flat, -120, 120)), flat / self.tens)
        return self.model.stages[2].clamped(y).T.reshape(*heights.shape[1:], -1)
