"""The Routine that reads a table. It takes and gives its numbers as the integer core does.

Each input becomes a 32-bit position. The position gives a piece, and 16 bits of the way through it.
The piece's d + 1 control points are then reduced to one by d rounds of

    pointᵢ += (pointᵢ₊₁ − pointᵢ) · way / 2¹⁶,

along one axis and then along the other. That is de Casteljau's algorithm.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import count, pairwise

import numpy as np

from rbfpso.exporters.integer import inputs
from rbfpso.exporters.integer.derived import bisect
from rbfpso.exporters.integer.formats import WIDE, Units, ratio, shifted, top, up
from rbfpso.exporters.integer.outputs import OCTAVE_POINT, Result, Writer
from rbfpso.exporters.integer.transforms import in_octaves
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import (
    Bits,
    Builder,
    Cell,
    Constants,
    Expression,
    Op,
    Routine,
    Variable,
)
from rbfpso.exporters.table import pieces
from rbfpso.exporters.table.pieces import (
    FRACTION_BITS,
    MAX_LEVEL,
    Axis,
    Grid,
    Heights,
    Knots,
    Lookup,
    NoTableError,
    Zones,
)

_FLOAT_EXPONENTS = range(-90, 90)  # 2^k is a float, and so is what it scales
# 2^−f · 2²⁰ in 16 quadratic pieces. Unlike the Gaussian's series, they are monotone to the bit.
_SHARES = 2 ** (20 - (np.arange(16)[:, None] + pieces.lobatto_points(2)) / 16)
_POWERS = Constants(
    "powers",
    "int32",
    [min(round(v), 2**20 - 1) for v in pieces.interpolating(_SHARES, 2)],
    comment="2^(20 - f) for f from 0 to 1: the control points of 16 Bezier pieces of degree 2.",
)


class TableBuilder(Builder):
    """With `units`, a whole `_q` call. Without, from floats within their limits to floats."""

    def __init__(self, program: Program, fixed: bool, units: Units | None) -> None:
        super().__init__(program)
        self.fixed, self.units, self.pointers = fixed, units, count()

    def build(self, table: Lookup) -> Routine:
        self._positions(table)
        self.body.append("Find the piece, and the way through it, from 0 to 65535.")
        numbers, ways = zip(*map(self._locate, count(), table.grids), strict=True)
        # With two inputs, the values are stored row by row, and a row runs along the second.
        row = math.prod(table.shape[1:])
        first = numbers[0] * (table.degree * row) + (numbers[1] * table.degree if row > 1 else 0)
        first = self.set("first", "int", first)
        step = "between32" if table.storage.long_steps else "between"
        points = range(table.degree + 1)
        for o, heights in enumerate(table.heights):
            self.body.append(f"Output {o}, by de Casteljau's algorithm along each axis in turn.")
            values, last_axis = self._from(self._values(o, table), first), []
            for j in points:
                point: Expression = Cell(values, j)
                if row > 1:
                    column = [Cell(values, i * row + j) for i in points]
                    point = self.set(f"line{j}", "int", self._piece(column, ways[0], step))
                last_axis.append(point)
            value = self._piece(last_axis, ways[-1], step)
            self._write(Writer(self, o, self.units), heights, value)
        return self.body

    def _positions(self, table: Lookup) -> None:
        """Sets f[k] for each axis and, in a `_q` call, the status."""
        given, held = self.units and inputs.IntegerInputs(self, self.units.inputs), []
        for k, axis in enumerate(grid.axis for grid in table.grids):
            scaled = f"x[{axis.slot}]" + f" * {axis.ten:g}" * (axis.ten != 1 and not given)
            measure = f"log2({scaled}), straight between powers of two," if axis.octaves else scaled
            self.body.append(
                f"A position is {measure} less {axis.origin:.9g}, times 2^{axis.point}."
            )
            value = self._of_integer(axis, *given.read(k)) if given else self._of_float(axis)
            held.append((self.set("f", "int", value, k), axis.limits.astype(np.int32).tolist()))
        if given:
            given.hold(held, apart=False)

    def _values(self, output: int, table: Lookup) -> Constants:
        heights, octaves = table.heights[output], in_octaves(self.program.sums[output].column)
        quantity = f"-log2(y[{output}])" if octaves else f"y[{output}] * {heights.ten:g}"
        meaning = (
            f"The control points of Bezier pieces of degree {table.degree}, which share their "
            f"ends. Each is {quantity} * 2^{heights.point} - {heights.base}."
        )
        stored = "uint16" if table.bits == 16 else "int32"
        values = heights.values.ravel().tolist()
        return Constants(f"values{output}", stored, values, comment=meaning.replace("- -", "+ "))

    def _of_integer(self, axis: Axis, q: Variable, unit: Fraction) -> Expression:
        """`unit` of q make 1, which for an angle may be more than the axis has."""
        column, finer = axis.column, round(math.log2(unit / Fraction(axis.ten)))
        low, high = inputs.integers_within(column.range, unit)
        if high <= low:
            raise NoTableError(f"{column.name!r} spans under two integers; give it more --decimals")
        if axis.octaves:
            straight, bias = inputs.straight_log(q, *inputs.integers_within(column.limits, unit))
            return _position(axis, straight, 24, bias)
        if finer:
            return _position(axis, q.cast("unsigned"), finer)
        if axis.point >= 0 and axis.origin == round(axis.origin):  # a small one needs no load
            steps = Op("centred", q.cast("unsigned"), Bits(round(axis.origin) % 2**32))
            return up(steps.cast("unsigned"), axis.point).cast("int")
        point = min(axis.point, 0)
        return _position(axis, shifted(q, -point).cast("unsigned"), point)

    def _of_float(self, axis: Axis) -> Expression:
        x, lowest = Variable("x", "float", axis.slot), axis.column.limits[0]
        if axis.octaves:
            bits = Op("bits", x if axis.ten == 1 else Op("times", x, *ratio(axis.ten)))
            return _position(axis, bits, 23, inputs.FLOAT_BIAS)
        if not self.fixed and axis.point in _FLOAT_EXPONENTS:
            return ((x - lowest) * 2.0**axis.point).cast("unsigned").cast("int")
        if axis.ten == 1:
            return _position(axis, Op("to_fixed", x, axis.point), axis.point)
        factor, exponent = math.frexp(axis.ten)  # the distance from the origin is multiplied by it
        point = axis.point + exponent - 1
        start = Bits(math.floor(math.ldexp(min(axis.origin / axis.ten, lowest), point)) % 2**32)
        distance = Op("centred", Op("to_fixed", x, point), start).cast("unsigned")
        return (WIDE.op("high", distance, Bits(factor * 2**32)) << 1).cast("int")

    def _locate(self, k: int, grid: Grid) -> tuple[Expression, Variable]:
        """The piece's number, and the way through it."""
        held = Op("pinned", Variable("f", "int", k))  # or gcc copies what follows for each limit
        position = self.set(f"position{k}", "unsigned", held.cast("unsigned"))
        if isinstance(grid, Zones):
            return self._in_zones(k, grid, position)
        assert isinstance(grid, Knots)
        starts = Constants(
            f"starts{k}",
            "uint32",
            [*map(Bits, grid.edges[:-1])],
            comment="Where each piece starts.",
        )
        piece, (shifts, gains) = bisect(self, f"found{k}", position, starts), grid.stretches()
        meaning = "Each piece's width * 2^shift * (1 + gain / 65536) is 2^32."
        shift = Cell(Constants(f"shifts{k}", "uint8", [*map(Bits, shifts)], comment=meaning), piece)
        gain = Cell(Constants(f"gains{k}", "uint16", [*map(Bits, gains)]), piece)
        way = Op("way", position - Cell(starts, piece), shift, gain)
        return piece, self.set(f"way{k}", "unsigned", way)

    def _in_zones(self, k: int, grid: Zones, position: Variable) -> tuple[Expression, Variable]:
        shifts = (MAX_LEVEL - grid.levels).tolist()
        if not grid.zone_bits:
            return self._split(str(k), top(position, shifts[0]))
        stored, bias = grid.stored_offsets
        offsets = Constants(
            f"offsets{k}",
            stored.dtype.name,
            stored.tolist(),
            comment=f"For each zone: a piece's number is (place >> 16) + offset + {bias}.",
        )
        zone = self.set(f"zone{k}", "unsigned", top(position, grid.zone_shift))
        meaning = "For each zone: its pieces are 2^(16 + shift) positions wide."
        shift = Cell(Constants(f"shifts{k}", "uint8", [*map(Bits, shifts)], comment=meaning), zone)
        piece, way = self._split(str(k), top(position, shift))
        return piece + Cell(offsets, zone) + bias, way

    def _split(self, suffix: str, value: Expression) -> tuple[Expression, Variable]:
        """The high half of a place is a piece's number, and the low half the way through it."""
        place = self.set(f"place{suffix}", "unsigned", value)
        way = self.set(f"way{suffix}", "unsigned", Op("low16", place))
        return (place >> FRACTION_BITS).cast("int"), way

    def _from(self, table: Constants, start: Expression) -> Constants:
        pointer = replace(table, name=f"piece{next(self.pointers)}", start=Cell(table, start))
        self.body.append(pointer)
        return pointer

    def _piece(self, values: Sequence[Expression], way: Variable, step: str) -> Variable:
        """De Casteljau's algorithm: each round interpolates between all pairs of neighbours."""
        points = [self.set(f"v{i}", "int", value) for i, value in enumerate(values)]
        for length in range(len(points), 1, -1):
            for a, b in pairwise(points[:length]):
                self.set(a.name, "int", Op(step, a, b, way))
        return points[0]

    def _share(self, fraction: Expression) -> Expression:
        piece, way = self._split("", top(fraction, 3))
        powers = self._from(_POWERS, piece * 2)
        share = self._piece([Cell(powers, i) for i in range(3)], way, "between")
        return up(share.cast("unsigned"), 11)

    def _write(self, writer: Writer, heights: Heights, value: Variable) -> None:
        result, point = Result(value, heights.values.min(), heights.values.max()), heights.point
        if in_octaves(writer.column):
            octaves = round(math.ldexp(writer.top + math.ldexp(heights.base, -point), OCTAVE_POINT))
            writer.power(result.rescaled(point - OCTAVE_POINT, octaves), self._share)
            return
        if writer.ten is not None:
            point = min(point, 30)  # from there on, every value rounds to 0
            result = result.rescaled(0, heights.base + math.floor(2.0**point / 2))
            writer.integer(writer.in_steps(result, point, 0, writer.ten))
            return
        unit = Fraction(heights.ten) * Fraction(2) ** point
        fixed = writer.in_steps(result, 0, heights.base, unit).value
        if not self.fixed and point in _FLOAT_EXPONENTS:
            writer.real(fixed.cast("float") * 2.0**-point)
        elif heights.ten == 1:
            writer.real(Op("to_float", fixed, point))
        else:
            writer.real(Op("from_decimal", fixed, *ratio(2.0**-point, heights.ten)))


def _position(axis: Axis, raw: Expression, point: int, bias: int = 0) -> Expression:
    """From (the input's coordinate + bias) · 2^point, which need only be right modulo 2³²."""
    start = math.floor(math.ldexp(axis.origin + bias, axis.point))
    return Op("centred", up(raw, axis.point - point), Bits(start % 2**32))
