"""From an integer result to the caller's floats or integers, within the output's bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rbfpso.exporters.integer.formats import INT32_MAX, Units, shifted
from rbfpso.exporters.routine import Bits, Builder, Expression, Op

OCTAVE_POINT = 23  # of the octaves that a log output is found from
_FLOAT_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Result:
    """An int32, and the least and the most that it can be. Those spare needless comparisons."""

    value: Expression
    least: float
    most: float

    def rescaled(self, shift: int, addend: int) -> "Result":
        """value / 2^shift + addend, held within an int32."""
        least, most = self.least / 2.0**shift - 1, self.most / 2.0**shift
        value = shifted(self.value, shift) + addend
        if max(-least, most) + abs(addend) > INT32_MAX:
            value = Op("saturated", shifted(self.value, max(shift, 0)), 1 << max(-shift, 0), addend)
        return Result(value, max(least + addend, -INT32_MAX), min(most + addend, INT32_MAX))

    def held(self, low: int, high: int) -> "Result":
        value = Op("no_less", self.value, low) if self.least < low else self.value
        value = Op("no_more", value, high) if self.most > high else value
        return Result(value, *np.clip([self.least, self.most], low, high))


class Writer:
    """Of one output: an integer, `ten` of which make 1, or with no `ten` a float."""

    def __init__(self, builder: Builder, output: int, units: Units | None) -> None:
        self.builder, self.output = builder, output
        self.ten = ten = units.outputs[output] if units else None
        self.column = builder.program.sums[output].column
        low, high = self.column.bounds
        self.bounds = -_FLOAT_MAX if low is None else low, _FLOAT_MAX if high is None else high
        self.top = 128 if ten is None else 31 - math.log2(ten)  # log₂ of the most that it can hold

    def power(self, result: Result, share_of: Callable[[Expression], Expression]) -> None:
        """A log output, from its octaves below `top`. `share_of` gives 2^−fraction · 2³¹."""
        result = result.held(2, (252 if self.ten is None else 32) << OCTAVE_POINT)
        octaves = self.builder.set("octaves", "int", result.value)
        share = share_of(Op("&", octaves.cast("unsigned"), Bits(2**OCTAVE_POINT - 1)))
        if self.ten is None:
            self.real(Op("power_float", share, octaves))
            return
        most, least = (2 ** (31 - end / 2**OCTAVE_POINT) for end in (result.least, result.most))
        power = Op("power_integer", share, octaves)
        self.integer(Result(power, math.floor(0.99 * least), min(1.01 * most + 1, INT32_MAX)))

    def integer(self, result: Result) -> None:
        assert self.ten is not None
        ends = (round(Fraction(end) * self.ten) for end in self.bounds)
        low, high = (min(max(end, -INT32_MAX), INT32_MAX) for end in ends)
        self.builder.set("y", "int", result.held(low, high).value, self.output)

    def fixed(self, value: Expression, point: int) -> None:
        """The float nearest to value / 2^point and, if it is fed back, what that rounding loses."""
        fixed = self.builder.set("fixed", "int", value)
        nearest = self.builder.set("value", "float", Op("to_float", fixed, point))
        held = self.real(nearest)
        if self.output in self.builder.program.carried:
            lost = fixed - Op("to_fixed", nearest, point).cast("int")
            lost = lost if held == nearest else Op("if_same", nearest, held, lost)
            self.builder.set("y_residual", "int", lost, self.output)

    def real(self, value: Expression) -> Expression:
        """Returns the float that it has written."""
        if self.column.bounds != (None, None):
            value = self.builder.set(
                "held", "float", Op("clamped", value, *map(float, self.bounds))
            )
        self.builder.set("y", "float", value, self.output)
        return value
