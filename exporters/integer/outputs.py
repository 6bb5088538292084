"""From an integer result to the caller's floats or integers, within the output's bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rbfpso.exporters.integer.formats import INT32_MAX, shifted
from rbfpso.exporters.routine import Bits, Builder, Op, Operand

OCTAVE_POINT = 23  # of the octaves that a log output is found from
_FLOAT_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Result:
    """An int32, and the least and the most that it can be. Those spare needless comparisons."""

    value: Operand
    least: float
    most: float

    def rescaled(self, shift: int, addend: int) -> "Result":
        """value / 2^shift + addend, held within an int32."""
        least, most = self.least / 2.0**shift - 1, self.most / 2.0**shift
        if max(-least, most) + abs(addend) > INT32_MAX:
            down, up = max(shift, 0), max(-shift, 0)
            value: Operand = Op("saturated", shifted(self.value, down), 1 << up, addend)
        else:
            value = shifted(self.value, shift)
            value = Op("+", value, addend) if addend else value
        return Result(value, max(least + addend, -INT32_MAX), min(most + addend, INT32_MAX))

    def held(self, low: int, high: int) -> "Result":
        value = Op("no_less", self.value, low) if self.least < low else self.value
        value = Op("no_more", value, high) if self.most > high else value
        return Result(value, *np.clip([self.least, self.most], low, high))


class Writer:
    """Of one output: an integer, `ten` of which make 1, or with no `ten` a float."""

    def __init__(self, builder: Builder, output: int, ten: Fraction | None) -> None:
        self.builder, self.output, self.ten = builder, output, ten
        self.column = builder.program.sums[output].column
        self.top = 128 if ten is None else 31 - math.log2(ten)  # log₂ of the most that it can hold

    def power(self, result: Result, share_of: Callable[[Operand], Operand]) -> None:
        """A log output, from its octaves below `top`. `share_of` gives 2^−fraction · 2³¹."""
        result = result.held(2, (252 if self.ten is None else 32) << OCTAVE_POINT)
        octaves = self.builder.set("octaves", "int", result.value)
        share = share_of(Op("&", Op("unsigned", octaves), Bits(2**OCTAVE_POINT - 1)))
        if self.ten is None:
            self.real(Op("power_float", share, octaves))
            return
        most, least = (2 ** (31 - end / 2**OCTAVE_POINT) for end in (result.least, result.most))
        power = Op("power_integer", share, octaves)
        self.integer(Result(power, math.floor(0.99 * least), min(1.01 * most + 1, INT32_MAX)))

    def integer(self, result: Result) -> None:
        assert self.ten is not None
        low, high = (
            side * INT32_MAX
            if end is None
            else min(max(round(Fraction(end) * self.ten), -INT32_MAX), INT32_MAX)
            for end, side in zip(self.column.bounds, (-1, 1), strict=True)
        )
        self.builder.set("y", "int", result.held(low, high).value, self.output)

    def fixed(self, value: Operand, point: int) -> None:
        """The float nearest to value / 2^point and, if it is fed back, what that rounding loses."""
        fixed = self.builder.set("fixed", "int", value)
        nearest = self.builder.set("value", "float", Op("to_float", fixed, point))
        held = self.real(nearest)
        if self.output in self.builder.program.carried:
            lost = Op("-", fixed, Op("int", Op("to_fixed", nearest, point)))
            lost = lost if held == nearest else Op("if_same", nearest, held, lost)
            self.builder.set("y_residual", "int", lost, self.output)

    def real(self, value: Operand) -> Operand:
        """Returns the float that it has written."""
        low, high = self.column.bounds
        if (low, high) != (None, None):
            ends = (
                -_FLOAT_MAX if low is None else float(low),
                _FLOAT_MAX if high is None else float(high),
            )
            value = self.builder.set("held", "float", Op("clamped", value, *ends))
        self.builder.set("y", "float", value, self.output)
        return value
