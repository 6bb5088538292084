"""From an output's sum to the user's units, in float32.

An output is y = offset + scale · t (see `Sum` in program.py), and is then held within its bounds or
wrapped into its turn. As much as possible of the scale and the offset is folded into the
coefficients, so the routine accumulates

    sum = fold.scale · t + fold.offset

and only the rest is applied here. A bound that no sum can reach is left out.

A plant adds small changes to an output that it feeds back, and float32 would round them away. So
such an output is computed as start + change, and what that addition loses is passed to the next
step as `y_residual`. This is compensated summation (Kahan, 1965).
"""

import math
from typing import NamedTuple

from rbfpso.exporters.float_transforms import IN_FLOATS
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Builder, Op, Operand, Variable
from rbfpso.model import Output

_MODERATE = 2.0**30  # a scale this near 1 can be folded into the coefficients without overflow

Bound = float | None


class Fold(NamedTuple):
    """The parts of an output's scale and offset that its coefficients hold."""

    scale: float
    offset: float


class Unscaled(NamedTuple):
    """An output in the user's units. `bounded` is None if no bound is within its reach."""

    value: Operand
    bounded: Operand | None


def fold_of(program: Program, output: int) -> Fold:
    column = program.sums[output].column
    if not column.transform.linear:
        return Fold(column.scale / column.transform.export_unit, 0.0)
    if output in program.compensated or not 1 / _MODERATE < column.scale < _MODERATE:
        return Fold(1.0, 0.0)
    # An offset that is larger than the span would coarsen the rounding of every addition.
    return Fold(column.scale, column.offset if abs(column.offset) <= column.span else 0.0)


def write_output(builder: Builder, output: int, sum_: Operand, quick: bool = False) -> Unscaled:
    """Writes the statements that set y[output] and, if it is fed back, its residual.

    Unless it must be `quick`, it is held between two bounds by the function that clamps inputs.
    """
    value, low, high = _in_units(builder, output, sum_)
    value, bounded = unscaled = _within_bounds(builder, value, low, high, quick)
    builder.set("y", "float", value if bounded is None else bounded, output)
    if output in builder.program.compensated:
        applied = Op("minus", value, Variable("start", "float"))
        lost = Variable("change", "float") - applied
        if bounded is not None:  # an output that is held at a bound has lost nothing by rounding
            lost = Op("if_same", value, bounded, lost)
        builder.set("y_residual", "float", lost, output)
    return unscaled


def _in_units(builder: Builder, output: int, sum_: Operand) -> tuple[Operand, Bound, Bound]:
    """The output before its bounds, and those of its bounds that it can reach."""
    program = builder.program
    total, fold = program.sums[output], fold_of(program, output)
    column = total.column
    # A change from the last sample has no bound of its own. The factor allows for rounding.
    largest_t = 1.01 * program.sum_swing(total) if total.latest is None else math.inf
    low, high = column.bounds
    if not column.transform.linear:
        value = IN_FLOATS[column.transform].inverse(sum_, column, fold.scale * largest_t)
        return builder.set("value", "float", value), low, high

    if output in program.compensated:
        value = _start_plus_change(builder, output, sum_)
    else:
        value = sum_ if fold.scale == column.scale else Op("*", sum_, column.scale)
        value = value if fold.offset == column.offset else Op("+", value, column.offset)
    reach = column.scale * largest_t + abs(column.offset) * 1e-6  # from the offset
    if column.period:
        value = _within_turn(value, column, reach)
    if low is not None and low < column.offset - reach:
        low = None
    if high is not None and high > column.offset + reach:
        high = None
    return value, low, high


def _start_plus_change(builder: Builder, output: int, sum_: Operand) -> Operand:
    total = builder.program.sums[output]
    start: Operand = total.column.offset
    change: Operand = Op("*", sum_, total.column.scale)
    if total.latest is not None:
        slot = builder.program.readings[total.latest].slot
        start = Variable("x", "float", slot)
        change = Op("+", change, Variable("x_residual", "float", slot))
    start, change = builder.set("start", "float", start), builder.set("change", "float", change)
    # "minus" is the one operation that -ffast-math cannot regroup.
    return builder.set("value", "float", Op("minus", start, Op("negative", change)))


def _within_turn(angle: Operand, column: Output, reach: float) -> Operand:
    """The angle is within `reach` of the column's offset."""
    assert column.period
    start, period = float(column.turn_start), float(column.period)
    turns_below = max(math.ceil((start - column.offset + reach) / period), 0)
    return Op("within_turn", angle, start, period, turns_below)


def _within_bounds(
    builder: Builder, value: Operand, low: Bound, high: Bound, quick: bool
) -> Unscaled:
    if low is None and high is None:
        return Unscaled(value, None)
    bounded: Operand = (value := builder.set("value", "float", value))
    if low is not None and high is not None and not quick:
        bounded = Op("clamped", value, float(low), float(high))
    else:
        bounded = bounded if low is None else Op("at_least", bounded, float(low))
        bounded = bounded if high is None else Op("at_most", bounded, float(high))
    return Unscaled(value, builder.set("bounded", "float", bounded))
