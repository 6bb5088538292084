"""A network's derived variables in float32: the lookup of a Curve, and the angle of a Phase.

A curve is a table with one row for each piece: its first knot, then the coefficients of

    curve(v) = c₀ + d (c₁ + d (c₂ + d c₃)),   d = v − that knot

The first and the last row are the straight lines before and after the knots. Evenly spaced knots
give the row by one multiplication, and others by a binary search.
"""

import math

import numpy as np

from rbfpso.exporters.routine import Builder, Cell, Constants, Op, Operand, Variable
from rbfpso.model import Curve, Phase

_MOST_OCTAVES = 20  # of a piece's width from 1; its cube must be far from float32's 126


class CurveLookup:
    """Writes the statements that give feature `k`. `value` and `slope` are then expressions."""

    def __init__(self, builder: Builder, k: int, curve: Curve, v: Operand, shared: bool) -> None:
        octaves = round(math.log2(np.diff(curve.knots).mean()))
        self._gain = 2.0**-octaves if abs(octaves) > _MOST_OCTAVES else 1.0
        self._table = _table(k, curve, self._gain, shared)
        find = self._even_piece if curve.is_even else self._searched_piece
        self._piece = find(builder, f"piece{k}", curve, v)
        distance = Op("minus", v, self._cell(0))
        scaled = distance if self._gain == 1 else distance * self._gain
        self._distance = builder.set(f"along{k}", "float", scaled)

    @property
    def value(self) -> Operand:
        return self._horner([self._cell(1 + power) for power in range(self._degree + 1)])

    @property
    def slope(self) -> Operand:
        higher = [self._cell(1 + power) * float(power) for power in range(2, self._degree + 1)]
        slope = self._horner([self._cell(2), *higher])
        return slope if self._gain == 1 else Op("*", slope, self._gain)

    @property
    def _degree(self) -> int:
        return len(self._table.values[0]) - 2

    def _cell(self, column: int) -> Cell:
        return Cell(self._table, self._piece, column)

    def _horner(self, coefficients: list[Operand]) -> Operand:
        first, *higher = coefficients
        return Op("+", first, self._distance * self._horner(higher)) if higher else first

    def _even_piece(self, builder: Builder, name: str, curve: Curve, v: Operand) -> Variable:
        pieces = len(curve.knots) - 1
        gain = pieces / (curve.knots[-1] - curve.knots[0])
        place = Op("*", v, gain) + (1 - gain * curve.knots[0])
        return builder.set(name, "int", Op("piece", place, pieces + 1))

    def _searched_piece(self, builder: Builder, name: str, curve: Curve, v: Operand) -> Variable:
        """The first step leaves a power of two of rows, so that every later one halves them."""
        rows = len(self._table.values)
        left = 1 << (rows - 1).bit_length() - 1
        piece = builder.set(name, "int", 0)
        for step in (rows - left, *(left >> k for k in range(1, left.bit_length()))):
            reached = Op(">=", v, Cell(self._table, piece + step, 0))
            builder.set(name, "int", Op("select", reached, piece + step, piece))
        return piece


def _table(k: int, curve: Curve, gain: float, shared: bool) -> Constants:
    """The coefficients are those of gain · d."""
    degree = 3 if curve.slopes else 1
    inner = curve.coefficients / (gain * np.diff(curve.knots)[:, None]) ** np.arange(4)
    before, after = ([curve.values[end], curve.end_slopes[end] / gain, 0.0, 0.0] for end in (0, -1))
    rows = np.column_stack([[curve.knots[0], *curve.knots], np.vstack([before, inner, after])])
    comment = (
        f"f{k} is a curve of f{curve.source}. A row is one piece: its first knot, then the "
        "coefficients of the distance from that knot, lowest power first."
    )
    values = rows[:, : degree + 2].tolist()
    return Constants(f"curve{k}", "float", values, comment=comment, shared=shared)


class PhaseAngle:
    """Writes the statements that give feature `k`, as `CurveLookup` does."""

    def __init__(self, builder: Builder, k: int, phase: Phase, features: list[Operand]) -> None:
        sine = Op("minus", features[phase.sine], phase.centre[0]) * phase.gain
        cosine = Op("minus", features[phase.cosine], phase.centre[1])
        self._sine = builder.set(f"sine{k}", "float", sine)
        self._cosine = builder.set(f"cosine{k}", "float", cosine)
        self._gain = phase.gain

    @property
    def value(self) -> Operand:
        return Op("half_turns", self._sine, self._cosine)

    @property
    def slopes(self) -> list[Operand]:
        """With the sine's feature, and with the cosine's."""
        by_sine = Op("half_turns_slope", self._sine, self._cosine) * self._gain
        return [by_sine, Op("negative", Op("half_turns_slope", self._cosine, self._sine))]
