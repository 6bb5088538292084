"""The cheapest table that follows a model as closely as it must."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.widths import Exam, IntegerCore
from rbfpso.exporters.probes import probes
from rbfpso.exporters.program import Program
from rbfpso.exporters.table import pieces
from rbfpso.exporters.table.lookup import TableBuilder
from rbfpso.exporters.table.pieces import MAX_STEP, POSITION_BITS, SLIP, Axis, Curve, Grid, Lookup
from rbfpso.exporters.tolerance import Tolerance, spare_error
from rbfpso.model import Floats, Ints

DEGREES = (1, 2, 3)
MAX_BYTES = 24_000  # with its code, it still fits an ATmega328P
_MAX_ZONE_BITS = 8
_MARGIN = 0.95  # samples can miss the worst input
_SHARES = 0.9 ** np.arange(30)  # of the tolerance, that each axis aims for in turn
_WORST_OVER_RMS = 4  # about: a first guess, since every table is then measured
_LINES = 25  # across the other input, on which a piece is judged


def fit_table(
    program: Program, fixed: bool, units: Units | None
) -> tuple[Lookup, list[IntegerCore]]:
    """The table, and the Routines that read it: for floats and, with `units`, for the `_q` call.

    Each degree, word and scale of the axes offers ever finer grids. The cheapest on offer is tried
    next, so the first to pass is the cheapest of them all.
    """
    if program.model.dynamics:
        raise RbfpsoError("--table is not for a model with lags; export it without")
    if program.model.population:
        raise RbfpsoError("a table cannot take a unit's record; leave out --table")
    if (used := len(program.readings)) not in (1, 2):
        raise RbfpsoError(f"--table needs a model that uses one or two inputs, not {used}")
    surface, scales = _Surface(program, fixed, units), []
    for reading in program.readings:
        ten = float(units.inputs[reading.slot]) if units else 1.0
        axis = Axis(reading.slot, reading.column, ten, whole=bool(units), octaves=False)
        scales.append([axis, replace(axis, octaves=True)] if reading.column.log else [axis])
    kinds = itertools.product(itertools.product(*scales), DEGREES, (16, 32))
    offers = heapq.merge(*itertools.starmap(surface.offers, kinds), key=surface.price)
    for table in map(surface.filled, offers):
        if cores := surface.cores_if_allowed(table):
            return table, cores
    raise RbfpsoError(
        f"no table of up to {surface.most_bytes:,} bytes follows this model closely enough; "
        "export it without --table, or train it with a looser --max-error"
    )


class _Surface:
    """What is tabulated is a height for each output, before its bounds: y · ten, or −log₂ y."""

    def __init__(self, program: Program, fixed: bool, units: Units | None) -> None:
        self.program, self.model, self.fixed, self.units = program, program.model, fixed, units
        outputs, budget = self.model.outputs, self.model.budget
        self.logs = np.array([[column.log] for column in outputs])
        self.tens = np.array(units.outputs if units else [1] * len(outputs), float)[:, None]
        self.gains = np.where(self.logs, -1 / math.log(2), self.tens)  # with y, or with ln y
        self.spans = np.abs(self.gains[:, 0]) * [column.warped_span for column in outputs]
        self.most_bytes = min(MAX_BYTES, (budget and budget.max_flash) or MAX_BYTES)
        self.tolerance, self.sample = Tolerance.of_tables(self.model), probes(self.model, 4000)
        self.grids = cache(self._grids)  # both words ask for them
        rounding = np.spacing(np.abs([c.range for c in outputs], dtype=np.float32).max(axis=1))
        rounding = np.maximum(rounding, bool(units) * 0.5 / self.tens[:, 0])
        self.spare = spare_error(self.model) - rounding
        if self.spare.min() <= 0:
            raise RbfpsoError(
                f"rounding alone would take {outputs[self.spare.argmin()].name!r} past its "
                f"--max-error{'; give it more --decimals' if units else ''}"
            )

    def price(self, table: Lookup) -> int:
        """Instructions times bytes."""
        return math.prod(table.cost(len(self.tens)))

    def offers(self, axes: tuple[Axis, ...], degree: int, bits: int) -> Iterator[Lookup]:
        """Ever finer tables, with no values yet."""
        last = None
        for share in _SHARES:
            grids = itertools.product(*(self.grids(axes, axis, degree, share) for axis in axes))
            table = min((Lookup(own, degree, bits) for own in grids), key=self.price, default=None)
            if table is None or table.cost(len(self.tens))[1] > self.most_bytes:
                return
            if table.shape != last:
                last = table.shape
                yield table

    def _grids(self, axes: tuple[Axis, ...], axis: Axis, degree: int, share: float) -> list[Grid]:
        """Halve each piece until it is good enough. Then, a grid for each number of zones."""
        zone, end = 2 ** (POSITION_BITS - _MAX_ZONE_BITS), axis.limits[1] + SLIP
        finest, starts = np.zeros(end // zone + 1, np.int64), np.zeros(1, np.int64)
        for level in range(pieces.MAX_LEVEL + 1):
            width = 2 ** (POSITION_BITS - level)
            for start in starts:
                finest[start // zone : (start + width - 1) // zone + 1] = level
            starts = starts[self._excess(axes, axis, degree, starts, width) > share]
            starts = np.concatenate([starts, starts + width // 2])
            starts = starts[starts <= end]
            if not len(starts) or 2 * degree * len(starts) > MAX_BYTES:
                break
        grids = []
        for bits in () if len(starts) else range(_MAX_ZONE_BITS + 1):
            firsts = np.arange(0, len(finest), 2 ** (_MAX_ZONE_BITS - bits))
            grids.append(Grid(axis, bits, np.maximum.reduceat(finest, firsts)))
        return grids

    def _excess(
        self, axes: Sequence[Axis], axis: Axis, degree: int, starts: Ints, width: int
    ) -> Floats:
        """[pieces]: the error of interpolating along `axis` alone, over what is allowed."""
        others = [other for other in axes if other is not axis]
        fractions = np.r_[pieces.lobatto_points(degree), np.linspace(0, 1, 6 * degree + 1)]
        positions = starts[:, None] + width * fractions
        lines = [np.linspace(other.limits[0], other.limits[1], _LINES) for other in others]
        exact = self._heights(self._rows([axis, *others], [positions.ravel(), *lines]))
        exact = exact.reshape(len(exact), *positions.shape, -1)
        weights = pieces.bernstein(degree, fractions)
        values = np.linalg.inv(weights[: degree + 1]) @ exact[:, :, : degree + 1]
        y, ours = self._outputs(exact), self._outputs(weights @ values)
        # A piece that reaches into the range is judged there by its error anywhere.
        inside = ((starts <= axis.range[1]) & (starts + width >= axis.range[0]))[:, None, None]
        for other, line in zip(others, lines, strict=True):
            inside = inside & (line >= other.range[0]) & (line <= other.range[1])
        spans, worst = self.model.spans_at(y), self.tolerance.worst
        tight = np.minimum(
            np.minimum(worst, _WORST_OVER_RMS * self.tolerance.rms), self.spare / spans
        )
        excess = np.abs(ours - y) / spans / np.where(inside[..., None], tight, worst)
        excess *= (positions <= axis.limits[1] + width / degree / 6)[..., None, None]
        # The largest step anywhere sets the last bit of every value.
        last_bits = np.abs(np.diff(values, axis=2)).max(axis=(2, 3)).T / MAX_STEP / self.spans
        rounding = 2 * degree * len(axes) * last_bits / tight.reshape(-1, len(worst)).min(axis=0)
        return np.maximum(excess.max(axis=(1, 2)), rounding).max(axis=1)

    def filled(self, table: Lookup) -> Lookup:
        axes, degree = [grid.axis for grid in table.grids], table.degree
        nodes = [grid.spread(pieces.lobatto_points(degree)) for grid in table.grids]
        heights, curves = self._heights(self._rows(axes, [u.ravel() for u in nodes])), []
        for column, ten, values in zip(self.model.outputs, self.tens[:, 0], heights, strict=True):
            for u in nodes:  # each turn moves its axis to the end
                values = pieces.interpolating(values.reshape(*u.shape, -1), degree).T
            values = values.reshape(table.shape)
            in_range = values[tuple(grid.in_range(degree) for grid in table.grids)]
            for k, name in enumerate(axis.column.name for axis in axes):
                if name in column.increasing + column.decreasing:
                    rises = (name in column.increasing) != column.log
                    (np.maximum if rises else np.minimum).accumulate(in_range, k, out=in_range)
            curves.append(Curve.rounding(values, float(ten), table, column.log))
        return replace(table, curves=tuple(curves))

    def cores_if_allowed(self, table: Lookup) -> list[IntegerCore]:
        """The measured Routines; or none if one errs too much, on a sample or across each piece."""
        model, axes = self.model, [grid.axis for grid in table.grids]
        fractions = np.linspace(0, 1 - 1e-6, 6 * table.degree * (1 if len(axes) > 1 else 8) + 1)
        lines = []
        for grid, axis in zip(table.grids, axes, strict=True):
            across = np.clip(grid.spread(fractions).ravel(), *axis.limits)
            lines.append(np.r_[across, axis.range[0] + 1, axis.range[1] - 1])
        # Between those rows the rounding differs, by up to this share of the range.
        last_bits = np.array([2.0**-curve.point for curve in table.curves]) / self.spans
        unseen = last_bits * table.degree * len(axes) / 4 / _MARGIN
        allowed = Tolerance(self.tolerance.worst - unseen, _MARGIN * self.tolerance.rms)
        spare = self.spare - unseen * model.spans_at(np.array([c.range[1] for c in model.outputs]))
        if min(allowed.worst.min(), spare.min()) <= 0:
            return []
        for others in ([], [self._rows(axes, lines).T.astype(np.float32)]):  # the quick test first
            cores = []
            for units, left in [(None, spare), (self.units, spare_error(model))][
                : 1 + bool(self.units)
            ]:
                routine = TableBuilder(self.program, self.fixed, units).build(table)
                exam = Exam(model, units, [self.sample["in range"]], others)
                cores.append(exam.measured(routine, allowed, left))
                if not cores[-1].within(_MARGIN):
                    return []
        return cores

    def _rows(self, axes: list[Axis], positions: list[Floats]) -> Floats:
        """[inputs, points]: every combination of the positions."""
        mesh = np.meshgrid(*(a.at(u) for a, u in zip(axes, positions, strict=True)), indexing="ij")
        x = np.repeat([[column.offset] for column in self.model.inputs], mesh[0].size, axis=1)
        x[[axis.slot for axis in axes]] = [values.ravel() for values in mesh]
        return x

    def _heights(self, x: Floats) -> Floats:
        """[outputs, points]. The last piece may pass a limit, so the inputs are not clamped."""
        scaling, network, _ = self.model.stages
        blocks = np.array_split(scaling.scaled(x), x.shape[1] // 2000 + 1, axis=1)
        t = np.hstack([network.forward(np.ascontiguousarray(z)) for z in blocks])
        offsets = [[math.log(c.offset) if c.log else c.offset] for c in self.model.outputs]
        return self.gains * (t * [[column.scale] for column in self.model.outputs] + offsets)

    def _outputs(self, heights: Floats) -> Floats:
        """[outputs, ...] -> [..., outputs], in the user's units and within their bounds."""
        flat = heights.reshape(len(heights), -1)
        y = np.where(self.logs, np.exp2(np.clip(-flat, -200, 200)), flat / self.tens)
        return self.model.stages[2].clamped(y).T.reshape(*heights.shape[1:], -1)
