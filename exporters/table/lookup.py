"""The Routine that reads a table. It takes and gives its numbers as the integer core does."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.formats import WIDE, Units, ratio
from rbfpso.exporters.integer.inputs import (
    FLOAT_BIAS,
    checked,
    holding,
    integers_within,
    straight_log,
    when_outside,
)
from rbfpso.exporters.integer.outputs import OCTAVE_POINT, Result, Writer
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import (
    Bits,
    Builder,
    Cell,
    Op,
    Operand,
    Routine,
    Table,
    Variable,
    Window,
)
from rbfpso.exporters.table.pieces import (
    FRACTION_BITS,
    MAX_LEVEL,
    Axis,
    Curve,
    Grid,
    Lookup,
    interpolating,
    lobatto_points,
)

_FLOAT_EXPONENTS = range(-90, 90)  # 2^k is a float, and so is what it scales
# 2^−f · 2²⁰ in 16 quadratic pieces. Unlike the Gaussian's series, they are monotone to the bit.
_SHARES = interpolating(2 ** (20 - (np.arange(16)[:, None] + lobatto_points(2)) / 16), 2)
_POWERS = Table("powers", "int32", [min(round(share), 2**20 - 1) for share in _SHARES])


def table_routine(program: Program, table: Lookup, fixed: bool, units: Units | None) -> Routine:
    """With `units`, a whole `_q` call. Without, from floats within their limits to floats."""
    return _TableBuilder(program, fixed).build(table, units)


class _TableBuilder(Builder):
    def __init__(self, program: Program, fixed: bool) -> None:
        super().__init__(program)
        self.fixed = fixed

    def build(self, table: Lookup, units: Units | None) -> Routine:
        self.body.append("Positions: 32-bit numbers that rise from each input's lowest limit.")
        held = []
        for k, axis in enumerate(grid.axis for grid in table.grids):
            value = (
                self._of_integer(k, axis, units.inputs[axis.slot])
                if units
                else self._of_float(axis)
            )
            held.append((self.set("f", "int", value, k), axis.limits.astype(np.int32).tolist()))
        if units:
            when_outside(self, holding(self.program, units.inputs, held))
        self.body.append("A shift leaves a piece's number above 16 bits of the way through it.")
        first: Operand = 0
        places = []
        for k, (grid, (position, _)) in enumerate(zip(table.grids, held, strict=True)):
            piece, place = self._locate(
                k,
                grid,
                self.set(
                    f"position{k}",
                    "unsigned",
                    Op("unsigned", Op("pinned", position) if units else position),
                ),
            )
            step = Op("*", piece, table.degree * math.prod(table.shape[k + 1 :]))
            first = Op("+", first, step) if k else step
            places.append(place)
        first = self.set("first", "int", first)
        for o, curve in enumerate(table.curves):
            self.body.append(f"Output {o}, by de Casteljau's algorithm.")
            stored, row = "uint16" if table.bits == 16 else "int32", math.prod(table.shape[1:])
            values = self._window(Table(f"values{o}", stored, curve.values.ravel().tolist()), first)
            # Along the first axis on each line of the piece, and then across the lines.
            points = range(table.degree + 1)
            lines = [
                self.set(
                    f"line{j}",
                    "int",
                    self._piece([Cell(values, (i * row + j,)) for i in points], places[0]),
                )
                for j in (points if places[1:] else [0])
            ]
            value = self._piece(lines, places[1]) if places[1:] else lines[0]
            self._write(Writer(self, o, units and units.outputs[o]), curve, value)
        return self.body

    def _of_integer(self, k: int, axis: Axis, unit: Fraction) -> Operand:
        low, high = integers_within(axis.column.range, unit)
        if high <= low:
            raise RbfpsoError(
                f"{axis.column.name!r} spans under two integers; give it more --decimals"
            )
        q = checked(self, k, unit)
        if axis.octaves:
            straight, bias = straight_log(q, *integers_within(axis.column.limits, unit))
            return Op("centred", *_aligned(axis, straight, 24, bias))
        if axis.point >= 0 and axis.origin == round(axis.origin):  # a small one needs no load
            steps = Op("centred", Op("unsigned", q), Bits(round(axis.origin) % 2**32))
            return Op("int", Op("<<", Op("unsigned", steps), axis.point))
        point = min(axis.point, 0)
        return Op("centred", *_aligned(axis, Op("unsigned", WIDE.factor(q, -point)), point, 0))

    def _of_float(self, axis: Axis) -> Operand:
        x, lowest = Variable("x", "float", axis.slot), axis.column.limits[0]
        if axis.octaves:
            bits = Op("bits", x if axis.ten == 1 else Op("times", x, *ratio(axis.ten)))
            return Op("centred", *_aligned(axis, bits, 23, FLOAT_BIAS))
        if not self.fixed and axis.point in _FLOAT_EXPONENTS:
            return Op("int", Op("unsigned", Op("*", Op("-", x, lowest), 2.0**axis.point)))
        if axis.ten == 1:
            return Op("centred", *_aligned(axis, Op("to_fixed", x, axis.point), axis.point, 0))
        factor, exponent = math.frexp(axis.ten)  # the distance from the limit is multiplied by it
        point = axis.point + exponent - 1
        start = Bits(math.floor(math.ldexp(min(axis.origin / axis.ten, lowest), point)) % 2**32)
        distance = Op("unsigned", Op("centred", Op("to_fixed", x, point), start))
        return Op("int", Op("<<", WIDE.op("high", distance, Bits(factor * 2**32)), 1))

    def _locate(self, k: int, grid: Grid, position: Operand) -> tuple[Operand, Operand]:
        """The piece's number; and a place, whose low 16 bits are the way through it."""
        shifts = (MAX_LEVEL - grid.levels).tolist()
        if not grid.zone_bits:
            place = self.set(f"place{k}", "unsigned", Op(">>", position, shifts[0]))
            return Op("int", Op(">>", place, FRACTION_BITS)), place
        bits = 8 if grid.pieces <= 2**8 else 16
        offsets = grid.offsets.astype(f"int{bits}").tolist()
        zone = self.set(f"zone{k}", "unsigned", Op(">>", position, grid.zone_shift))
        shift = Cell(Table(f"shifts{k}", "int8", shifts), (zone,))
        offset = Cell(Table(f"offsets{k}", f"int{bits}", offsets), (zone,))
        place = self.set(f"place{k}", "unsigned", Op(">>", position, shift))
        piece = Op("+", Op("int", Op(">>", place, FRACTION_BITS)), offset)
        # An offset that does not fit is stored wrapped, and then the piece's number wraps too.
        return piece if offsets == grid.offsets.tolist() else Op("&", piece, 2**bits - 1), place

    def _window(self, table: Table, start: Operand) -> Window:
        self.body.append(
            window := Window(f"window{sum(isinstance(s, Window) for s in self.body)}", table, start)
        )
        return window

    def _piece(self, values: Sequence[Operand], place: Operand) -> Variable:
        """De Casteljau's algorithm."""
        points = [self.set(f"v{i}", "int", value) for i, value in enumerate(values)]
        while len(points) > 1:
            points = [
                self.set(a.name, "int", Op("between", a, b, place)) for a, b in pairwise(points)
            ]
        return points[0]

    def _share(self, fraction: Operand) -> Operand:
        place = self.set("way", "unsigned", Op(">>", fraction, 3))
        powers = self._window(_POWERS, Op("*", Op(">>", place, FRACTION_BITS), Bits(2)))
        return Op(
            "<<", Op("unsigned", self._piece([Cell(powers, (i,)) for i in range(3)], place)), 11
        )

    def _write(self, writer: Writer, curve: Curve, value: Operand) -> None:
        result, point = Result(value, curve.values.min(), curve.values.max()), curve.point
        if writer.column.log:
            octaves = round(math.ldexp(writer.top + math.ldexp(curve.base, -point), OCTAVE_POINT))
            return writer.power(result.rescaled(point - OCTAVE_POINT, octaves), self._share)
        if writer.ten:
            point = min(point, 30)  # from there on, every value rounds to 0
            half = math.floor(2.0**point / 2)
            return writer.integer(result.rescaled(0, curve.base + half).rescaled(point, 0))
        value = result.rescaled(0, curve.base).value
        if not self.fixed and point in _FLOAT_EXPONENTS:
            writer.real(Op("*", Op("float", value), 2.0**-point))
        elif curve.ten == 1:
            writer.real(Op("to_float", value, point))
        else:
            writer.real(Op("from_decimal", value, *ratio(2.0**-point, curve.ten)))
        return None


def _aligned(axis: Axis, raw: Operand, point: int, bias: int) -> tuple[Operand, Bits]:
    """Two numbers that differ by the position, modulo 2³². `raw` is (warped + bias) · 2^point."""
    start = math.floor(math.ldexp(axis.origin + bias, axis.point))
    return Op("<<", raw, axis.point - point) if axis.point > point else raw, Bits(start % 2**32)
