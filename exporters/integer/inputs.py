"""From the caller's floats or integers to the integer core's features.

An input's scale is a power of two times the unit that it arrives in. So centring it takes a shift
and a subtraction, and the rest of its scaling is folded into the coefficients.

A logarithm starts from a "straight log": the position of the top bit, followed by the bits below it
as a fraction f. A float's own bits are just that. A series then turns f into log₂(1 + f).
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from rbfpso.exporters.integer.formats import (
    INT32_MAX,
    NARROW,
    OUTSIDE,
    WIDE,
    Fixed,
    Word,
    point_within,
    up,
)
from rbfpso.exporters.integer.transforms import in_octaves
from rbfpso.exporters.integer.turns import TURN_ROOM, remainder
from rbfpso.exporters.program import InputFeature
from rbfpso.exporters.routine import Apart, Bits, Builder, Expression, Op, Operand, Set, Variable
from rbfpso.model import Input

FLOAT_BIAS = 127  # of a float32's exponent
_FILL = 0.998  # leaves room for rounding to 16 bits, and for a log's series to overshoot
_NARROW_LOG_POINT = 15
_LOG_ERROR = {NARROW: 3e-4, WIDE: 1e-6}  # octaves: a bound on what each series adds
ROUNDING = Fraction(1, 2)  # of a step: the ends of a range are still in it once they are rounded


def read_floats(builder: Builder, word: Word, past_units: dict[int, float]) -> list[Fixed]:
    """A past output is read in that output's own unit, so that feeding it back loses nothing."""
    features = []
    for k, reading in enumerate(builder.program.readings):
        x, column = Variable("x", "float", reading.slot), reading.column
        if in_octaves(column):
            straight = Op("bits", x) << 1
            fixed = _logarithm(reading, word, straight, math.log2(column.offset) + FLOAT_BIAS)
        else:
            # The cap keeps every shift in the conversion under 32.
            cap = min(point_within(max(map(abs, column.limits)), 2.0**56), 126)
            point = min(point_within(reading.reach / reading.gain, _FILL * INT32_MAX), cap)
            point = round(math.log2(past_units[k])) if k in past_units else point
            raw: Expression = Op("to_fixed", x, point)
            if k in past_units:
                sample = raw.cast("int") + Variable("x_residual", "int", reading.slot)
                raw = builder.set(f"past{k}", "int", sample).cast("unsigned")
            scale = Fraction(2) ** point
            fixed = _centred(reading, word, raw, scale, Fraction(column.offset) * scale)
        features.append(replace(fixed, value=builder.set(f"f{k}", word.kind, fixed.value)))
    return features


class IntegerInputs:
    """The integers that a `_q` call is given, and the status that they earn.

    Every feature is computed as if its input were in range. Only if one was not does `hold` look
    again, and put right those that are past a limit. So the usual case pays one test an input.
    """

    def __init__(self, builder: Builder, units: list[Fraction]) -> None:
        self.builder, self.units = builder, units
        self._outside: Operand = Bits(0)  # its top bit is set once an input is out of range
        self._ranges: list[tuple[Variable, tuple[int, int]]] = []
        self._held_in_range = False  # whether an end of a range, once rounded, is past its limit

    def read(self, k: int) -> tuple[Variable, Fraction]:
        """The integer of reading k, and how many of it make 1. An angle's is within its turn."""
        reading = self.builder.program.readings[k]
        column, unit = reading.column, self.units[reading.slot]
        q, finer = Variable("x", "int", reading.slot), 1
        if column.period:
            q, finer = self._in_turn(k, q, column, unit)
            unit *= finer
        low, high = integers_within(column.range, unit, ROUNDING * finer)
        lowest, highest = integers_within(column.limits, unit)
        if column.period and low <= lowest and high >= highest:
            return q, unit
        self._ranges.append((q, (low, high)))
        self._held_in_range |= low < lowest or high > highest
        checked = Op("check", self._outside, q, max(low, lowest), min(high, highest))
        self._outside = self.builder.set("outside", "unsigned", checked)
        return q, unit

    def hold(self, held: list[tuple[Variable, list[int]]], apart: bool) -> None:
        """Sets the status. `held` has each reading's feature, and its values at the two limits."""
        if not self._ranges:
            return
        builder, inner = self.builder, Builder(self.builder.program)
        pairs = zip(builder.program.readings, held, strict=True)
        limited = [(reading, each) for reading, each in pairs if not reading.column.period]
        for reading, (feature, values) in inner.rolled("limits", limited):
            limits = integers_within(reading.column.limits, self.units[reading.slot])
            for beyond, limit, value in zip("<>", limits, values, strict=True):
                with inner.when(Op(beyond, Variable("x", "int", reading.slot), limit)):
                    inner.body.append(Set(feature, value))
        with builder.when(Op("RARELY", Op(">=", self._outside, OUTSIDE))):
            if self._held_in_range:
                for q, ends in self._ranges:
                    with builder.when(Op(">=", Op("check", Bits(0), q, *ends), OUTSIDE)):
                        builder.set("status", "short", Op("OUT_OF_RANGE"))
            else:
                builder.set("status", "short", Op("OUT_OF_RANGE"))
            builder.body += [Apart(inner.body)] if apart and limited else inner.body

    def _in_turn(self, k: int, q: Variable, column: Input, unit: Fraction) -> tuple[Variable, int]:
        """The wrapped integer, and how many of its steps make one of q's.

        That is more than one only if a turn is not a whole number of steps.
        """
        assert column.period
        period, finer = Fraction(column.period) * unit, 0
        if period.denominator > 1:
            finer = max(point_within(max(map(abs, column.limits)) * float(unit), TURN_ROOM), 0)
        start = Fraction(column.turn_start) * unit
        wrapped = remainder(q, math.ceil(start * 2**finer), period * 2**finer, finer)
        if period.denominator == 1 and period.numerator.bit_count() == 1:  # it is only a mask
            return self.builder.set(f"turn{k}", "int", wrapped), 1
        turn = self.builder.set(f"turn{k}", "int", up(q.cast("unsigned"), finer).cast("int"))
        beyond = Op("check", Bits(0), q, math.ceil(start), math.ceil(start + period) - 1)
        with self.builder.when(Op(">=", beyond, OUTSIDE)):
            self.builder.set(turn.name, "int", wrapped)
        return turn, 2**finer


def read_integers(builder: Builder, word: Word, units: list[Fraction]) -> list[Fixed]:
    """The features of a `_q` call."""
    given, features, held = IntegerInputs(builder, units), [], []
    for k, reading in enumerate(builder.program.readings):
        column, (x, unit) = reading.column, given.read(k)
        middle = Fraction(column.offset) * unit
        if in_octaves(column):
            straight, bias = straight_log(x, *integers_within(column.limits, unit))
            fixed = _logarithm(reading, word, straight, math.log2(middle) + bias)
        else:
            fixed = _centred(reading, word, x, unit, middle)
        feature = builder.set("f", word.kind, fixed.value, k)
        features.append(replace(fixed, value=feature))
        # A limit may lie between two integers, or beyond them all.
        ends = np.clip(column.limits, -(2**31) / float(unit), INT32_MAX / float(unit))
        held.append((feature, [round(reading.feature(float(end)) * fixed.scale) for end in ends]))
    given.hold(held, apart=True)
    return features


def integers_within(
    bounds: tuple[float, float], unit: Fraction, margin: Fraction = Fraction(0)
) -> tuple[int, int]:
    """The first and the last within `margin` steps of the bounds.

    They stop short of the ends of int32_t, so that no comparison in the header is always false.
    """
    low, high = (Fraction(bound) * unit for bound in bounds)
    return max(math.ceil(low - margin), -INT32_MAX), min(math.floor(high + margin), INT32_MAX - 1)


def straight_log(q: Variable, lowest: int, highest: int) -> tuple[Op, int]:
    """(log₂ q + bias) · 2²⁴, but straight between powers of two, like a float's bits; and bias."""
    bias = 32 - max(highest + 1, 1).bit_length()
    steps = max(32 - bias - lowest.bit_length(), 1).bit_length()  # to find the top bit
    return Op("straight_log", up(q.cast("unsigned"), bias), steps), bias


def _logarithm(reading: InputFeature, word: Word, straight: Expression, middle: float) -> Fixed:
    if word is NARROW:
        raw, point = word.op("log", straight), _NARROW_LOG_POINT
    else:
        point = min(point_within(reading.reach / reading.gain, _FILL * INT32_MAX), 31)
        raw = word.op("log", straight, point)
    scale = Fraction(2**point)
    fixed = _centred(reading, word, raw, scale, Fraction(middle) * scale)
    slack = fixed.scale * reading.gain * _LOG_ERROR[word]
    return replace(fixed, bound=word.holding(fixed.bound + slack))


def _centred(
    reading: InputFeature, word: Word, raw: Expression, unit: Fraction, middle: Fraction
) -> Fixed:
    """From `raw`, which counts in `unit` and need only be right modulo 2³², to fill a word."""
    reach = reading.reach / reading.gain
    reach += _LOG_ERROR[NARROW] * (in_octaves(reading.column) and word is NARROW)
    shift = min(point_within(reach * float(unit), _FILL * word.top), 31)
    scale = float(unit) * 2.0**shift / reading.gain
    cut = 0 if isinstance(raw, Variable) else 2 ** max(shift, 0)  # a float was cut to a whole count
    if isinstance(raw, Variable):  # a signed integer, whose distance may need a 33rd bit
        if reach * float(unit) > _FILL * INT32_MAX:
            raw, middle, shift = Op("down", raw, 1), (middle - Fraction(1, 2)) / 2, shift + 1
        raw = raw.cast("unsigned")
    left, down = max(shift, 0), max(-shift, 0)
    centre = middle * 2**left - Fraction(2**down - 1, 2)  # so that the shift rounds to nearest
    wrapped_centre = Bits(round(centre) % 2**32)
    value = word.factor(Op("centred", up(raw, left), wrapped_centre), down)
    if word is NARROW and 0 < left < word.bits:
        value = word.op("centred", raw, Bits(left), wrapped_centre)
    excess = float(centre - round(centre)) / 2**down / scale
    bound = word.holding(reach * reading.gain * scale + 2 + cut)
    return Fixed(value, scale, bound, excess)
