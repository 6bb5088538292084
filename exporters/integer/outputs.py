"""From an integer result to the caller's floats or integers, within the output's bounds.

An ordinary output is its sum, shifted and offset. An angle is then wrapped into its turn. A log
output arrives as its octaves below the largest number of its type, y = largest · 2^−octaves: the
fraction of the octaves gives the mantissa, and the whole part a shift or a float's exponent.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rbfpso.exporters.integer.formats import INT32_MAX, Units, point_within, shifted
from rbfpso.exporters.integer.turns import TURN_ROOM, remainder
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
        """Within these bounds. A comparison that cannot matter is left out."""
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
        if self.column.period and ten is None:  # rounding to a float must not complete the turn
            start, end = self.column.turn_start, self.column.turn_start + self.column.period
            self.bounds = _float32_above(start), float(np.nextafter(np.float32(end), -np.inf))
        self.top = 128 if ten is None else 31 - math.log2(ten)  # log₂ of the most that it can hold

    def in_steps(self, result: Result, shift: int, addend: int, unit: Fraction) -> Result:
        """value / 2^shift + addend, of which `unit` make 1. An angle is wrapped into its turn."""
        if not self.column.period:
            return result.rescaled(shift, addend)
        period = Fraction(self.column.period) * unit
        first = round(Fraction(self.column.turn_start) * unit)
        # A turn that is not a whole number of steps is taken off before the last bits are dropped.
        kept = 0
        if period.denominator > 1:
            largest = max(-result.least, result.most) / 2.0**shift + abs(addend)
            kept = max(min(point_within(max(largest, float(period)), TURN_ROOM), shift), 0)
        result = result.rescaled(shift - kept, addend << kept)
        return self._wrapped(result, first << kept, period * 2**kept).rescaled(kept, 0)

    def _wrapped(self, result: Result, first: int, period: Fraction) -> Result:
        length = round(period)
        last = first + length - 1
        within_a_turn = first - length <= result.least and result.most <= last + length
        if not within_a_turn or (period == length and length.bit_count() == 1):
            return Result(remainder(result.value, first, period), first, last)
        angle = self.builder.set("angle", "int", result.value)
        with self.builder.when(Op("<", angle, first)):
            self.builder.set("angle", "int", angle + length)
        with self.builder.when(Op(">", angle, last)):
            self.builder.set("angle", "int", angle - length)
        return Result(angle, first, last)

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
        """Writes the output of a `_q` call."""
        assert self.ten is not None
        ends = (round(Fraction(end) * self.ten) for end in self.bounds)
        low, high = (min(max(end, -INT32_MAX), INT32_MAX) for end in ends)
        self.builder.set("y", "int", result.held(low, high).value, self.output)

    def fixed(self, value: Expression, point: int) -> None:
        """The float nearest to value / 2^point and, if it is fed back, what that rounding loses."""
        fixed = self.builder.set("fixed", "int", value)
        nearest = self.builder.set("value", "float", Op("to_float", fixed, point))
        held = self.real(nearest)
        if self.output in self.builder.program.compensated:
            lost = fixed - Op("to_fixed", nearest, point).cast("int")
            lost = lost if held == nearest else Op("if_same", nearest, held, lost)
            self.builder.set("y_residual", "int", lost, self.output)

    def real(self, value: Expression) -> Expression:
        """Returns the float that it has written."""
        if self.bounds != (-_FLOAT_MAX, _FLOAT_MAX):
            value = self.builder.set(
                "held", "float", Op("clamped", value, *map(float, self.bounds))
            )
        self.builder.set("y", "float", value, self.output)
        return value


def _float32_above(value: float) -> float:
    nearest = np.float32(value)
    return float(nearest if float(nearest) >= value else np.nextafter(nearest, np.inf))
