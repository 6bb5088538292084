"""The Routine that reads a table. It takes and gives its numbers as the integer core does."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import count, pairwise

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer import inputs
from rbfpso.exporters.integer.formats import WIDE, Units, ratio, shifted
from rbfpso.exporters.integer.outputs import OCTAVE_POINT, Result, Writer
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
from rbfpso.exporters.table.pieces import FRACTION_BITS, MAX_LEVEL, Axis, Curve, Grid, Lookup

_FLOAT_EXPONENTS = range(-90, 90)  # 2^k is a float, and so is what it scales
# 2^−f · 2²⁰ in 16 quadratic pieces. Unlike the Gaussian's series, they are monotone to the bit.
_SHARES = 2 ** (20 - (np.arange(16)[:, None] + pieces.lobatto_points(2)) / 16)
_POWERS = Constants(
    "powers", "int32", [min(round(v), 2**20 - 1) for v in pieces.interpolating(_SHARES, 2)]
)


class TableBuilder(Builder):
    """With `units`, a whole `_q` call. Without, from floats within their limits to floats."""

    def __init__(self, program: Program, fixed: bool, units: Units | None) -> None:
        super().__init__(program)
        self.fixed, self.units, self.pointers = fixed, units, count()

    def build(self, table: Lookup) -> Routine:
        self.body.append("Positions: 32-bit numbers that rise from each input's lowest limit.")
        units, held = self.units, []
        for k, axis in enumerate(grid.axis for grid in table.grids):
            value = self._of_integer(k, axis, units.inputs) if units else self._of_float(axis)
            held.append((self.set("f", "int", value, k), axis.limits.astype(np.int32).tolist()))
        if units:
            inputs.hold(self, units.inputs, held, apart=False)
        self.body.append("A shift leaves a piece's number above 16 bits of the way through it.")
        numbers, places = zip(*map(self._locate, count(), table.grids), strict=True)
        row, points = math.prod(table.shape[1:]), range(table.degree + 1)
        first = numbers[0] * (table.degree * row) + (numbers[1] * table.degree if row > 1 else 0)
        first = self.set("first", "int", first)
        stored = "uint16" if table.bits == 16 else "int32"
        for o, curve in enumerate(table.curves):
            self.body.append(f"Output {o}, by de Casteljau's algorithm along each axis in turn.")
            values = self._from(
                Constants(f"values{o}", stored, curve.values.ravel().tolist()), first
            )
            lines = []
            for j in points if row > 1 else [0]:
                line = self._piece([Cell(values, i * row + j) for i in points], places[0])
                lines.append(self.set(f"line{j}", "int", line) if row > 1 else line)
            self._write(Writer(self, o, units), curve, self._piece(lines, places[-1]))
        return self.body

    def _of_integer(self, k: int, axis: Axis, units: list[Fraction]) -> Expression:
        column, unit = axis.column, units[axis.slot]
        low, high = inputs.integers_within(column.range, unit)
        if high <= low:
            raise RbfpsoError(f"{column.name!r} spans under two integers; give it more --decimals")
        q = inputs.checked(self, k, unit)
        if axis.octaves:
            straight, bias = inputs.straight_log(q, *inputs.integers_within(column.limits, unit))
            return _position(axis, straight, 24, bias)
        if axis.point >= 0 and axis.origin == round(axis.origin):  # a small one needs no load
            steps = Op("centred", q.cast("unsigned"), Bits(round(axis.origin) % 2**32))
            return (steps.cast("unsigned") << axis.point).cast("int")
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
        """The piece's number; and a place, whose low 16 bits are the way through it."""
        held = Op("pinned", Variable("f", "int", k))  # or gcc copies what follows for each limit
        position = self.set(f"position{k}", "unsigned", held.cast("unsigned"))
        shifts = (MAX_LEVEL - grid.levels).tolist()
        if not grid.zone_bits:
            place = self.set(f"place{k}", "unsigned", position >> shifts[0])
            return (place >> FRACTION_BITS).cast("int"), place
        bits = 8 if grid.pieces <= 2**8 else 16
        offsets = Constants(f"offsets{k}", f"int{bits}", grid.offsets.astype(f"int{bits}").tolist())
        zone = self.set(f"zone{k}", "unsigned", position >> grid.zone_shift)
        shift = Cell(Constants(f"shifts{k}", "int8", shifts), zone)
        place = self.set(f"place{k}", "unsigned", position >> shift)
        piece = (place >> FRACTION_BITS).cast("int") + Cell(offsets, zone)
        # An offset that does not fit is stored wrapped, and then the piece's number wraps too.
        wraps = offsets.values != grid.offsets.tolist()
        return Op("&", piece, 2**bits - 1) if wraps else piece, place

    def _from(self, table: Constants, start: Expression) -> Constants:
        pointer = replace(table, name=f"piece{next(self.pointers)}", start=Cell(table, start))
        self.body.append(pointer)
        return pointer

    def _piece(self, values: Sequence[Expression], place: Variable) -> Variable:
        points = [self.set(f"v{i}", "int", value) for i, value in enumerate(values)]
        for length in range(len(points), 1, -1):
            for a, b in pairwise(points[:length]):
                self.set(a.name, "int", Op("between", a, b, place))
        return points[0]

    def _share(self, fraction: Expression) -> Expression:
        place = self.set("way", "unsigned", fraction >> 3)
        powers = self._from(_POWERS, (place >> FRACTION_BITS) * Bits(2))
        return self._piece([Cell(powers, i) for i in range(3)], place).cast("unsigned") << 11

    def _write(self, writer: Writer, curve: Curve, value: Variable) -> None:
        result, point = Result(value, curve.values.min(), curve.values.max()), curve.point
        if writer.column.log:
            octaves = round(math.ldexp(writer.top + math.ldexp(curve.base, -point), OCTAVE_POINT))
            writer.power(result.rescaled(point - OCTAVE_POINT, octaves), self._share)
        elif self.units:
            point = min(point, 30)  # from there on, every value rounds to 0
            half = math.floor(2.0**point / 2)
            writer.integer(result.rescaled(0, curve.base + half).rescaled(point, 0))
        elif not self.fixed and point in _FLOAT_EXPONENTS:
            writer.real((value + curve.base).cast("float") * 2.0**-point)
        elif curve.ten == 1:
            writer.real(Op("to_float", value + curve.base, point))
        else:
            writer.real(Op("from_decimal", value + curve.base, *ratio(2.0**-point, curve.ten)))


def _position(axis: Axis, raw: Expression, point: int, bias: int = 0) -> Expression:
    """From (the warped input + bias) · 2^point, which need only be right modulo 2³²."""
    start = math.floor(math.ldexp(axis.origin + bias, axis.point))
    return Op("centred", raw << (axis.point - point), Bits(start % 2**32))
