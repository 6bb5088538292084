"""From the caller's floats or integers to the integer core's features.

An input's scale is a power of two times the unit that it arrives in. So centring it takes a shift
and a subtraction, and the rest of its scaling is folded into the coefficients.
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from rbfpso.exporters.integer.formats import INT32_MAX, NARROW, Fixed, Word, point_within
from rbfpso.exporters.program import InputFeature
from rbfpso.exporters.routine import Apart, Bits, Builder, Expression, Op, Set, Variable

FLOAT_BIAS = 127  # of a float32's exponent
_FILL = 0.998  # leaves room for rounding to 16 bits, and for a log's series to overshoot
_NARROW_LOG_POINT = 15
_OUTSIDE = Variable("outside", "unsigned")  # not 0 once an input is out of range


def read_floats(builder: Builder, word: Word, carried: dict[int, float]) -> list[Fixed]:
    """A `carried` sample is read in its output's unit, so that feeding it back loses nothing."""
    features = []
    for k, reading in enumerate(builder.program.readings):
        x, column = Variable("x", "float", reading.slot), reading.column
        if column.log:
            straight = Op("bits", x) << 1
            fixed = _logarithm(reading, word, straight, math.log2(column.offset) + FLOAT_BIAS)
        else:
            # The cap keeps every shift in the conversion under 32.
            cap = min(point_within(max(map(abs, column.limits)), 2.0**56), 126)
            point = min(point_within(reading.reach / reading.gain, _FILL * INT32_MAX), cap)
            point = round(math.log2(carried[k])) if k in carried else point
            raw: Expression = Op("to_fixed", x, point)
            if k in carried:
                sample = raw.cast("int") + Variable("x_residual", "int", reading.slot)
                raw = builder.set(f"past{k}", "int", sample).cast("unsigned")
            scale = Fraction(2) ** point
            fixed = _centred(reading, word, raw, scale, Fraction(column.offset) * scale)
        features.append(replace(fixed, value=builder.set(f"f{k}", word.kind, fixed.value)))
    return features


def read_integers(builder: Builder, word: Word, units: list[Fraction]) -> list[Fixed]:
    """Every feature is computed as if in range; then any that is past a limit is put right."""
    features, held = [], []
    for k, reading in enumerate(builder.program.readings):
        column, unit = reading.column, units[reading.slot]
        x, middle = checked(builder, k, unit), Fraction(column.offset) * unit
        if column.log:
            straight, bias = straight_log(x, *integers_within(column.limits, unit))
            fixed = _logarithm(reading, word, straight, math.log2(middle) + bias)
        else:
            fixed = _centred(reading, word, x, unit, middle)
        feature = builder.set("f", word.kind, fixed.value, k)
        features.append(replace(fixed, value=feature))
        # A limit may lie between two integers, or beyond them all.
        ends = np.clip(column.limits, -(2**31) / float(unit), INT32_MAX / float(unit))
        held.append((feature, [round(reading.feature(float(end)) * fixed.scale) for end in ends]))
    hold(builder, units, held, apart=True)
    return features


def integers_within(bounds: tuple[float, float], unit: Fraction) -> tuple[int, int]:
    """Short of the ends of int32_t, so that no comparison in the header is always false."""
    low, high = (Fraction(bound) * unit for bound in bounds)
    return max(math.ceil(low), -INT32_MAX), min(math.floor(high), INT32_MAX - 1)


def checked(builder: Builder, k: int, unit: Fraction) -> Variable:
    """The integer of reading k, once it has been compared with its range."""
    reading = builder.program.readings[k]
    x, ends = Variable("x", "int", reading.slot), integers_within(reading.column.range, unit)
    builder.set("outside", "unsigned", Op("check", _OUTSIDE if k else Bits(0), x, *ends))
    return x


def hold(
    builder: Builder, units: list[Fraction], held: list[tuple[Variable, list[int]]], apart: bool
) -> None:
    """Sets the status. `held` has each reading's feature, and its values at the two limits."""
    inner, readings = Builder(builder.program), builder.program.readings
    for reading, (feature, values) in inner.rolled("limits", zip(readings, held, strict=True)):
        limits = integers_within(reading.column.limits, units[reading.slot])
        for beyond, limit, value in zip("<>", limits, values, strict=True):
            with inner.when(Op(beyond, Variable("x", "int", reading.slot), limit)):
                inner.body.append(Set(feature, value))
    if held:
        with builder.when(Op("RARELY", Op("!=", _OUTSIDE, Bits(0)))):
            builder.set("status", "short", Op("OUT_OF_RANGE"))
            builder.body += [Apart(inner.body)] if apart else inner.body


def straight_log(q: Variable, lowest: int, highest: int) -> tuple[Op, int]:
    """(log₂ q + bias) · 2²⁴, but straight between powers of two, like a float's bits; and bias."""
    up = 32 - max(highest + 1, 1).bit_length()
    steps = max(32 - up - lowest.bit_length(), 1).bit_length()  # to find the top bit
    return Op("straight_log", q.cast("unsigned") << up, steps), up


def _logarithm(reading: InputFeature, word: Word, straight: Expression, middle: float) -> Fixed:
    if word is NARROW:
        raw, point = word.op("log", straight), _NARROW_LOG_POINT
    else:
        point = min(point_within(reading.reach / reading.gain, _FILL * INT32_MAX), 31)
        raw = word.op("log", straight, point)
    scale = Fraction(2**point)
    fixed = _centred(reading, word, raw, scale, Fraction(middle) * scale)
    slack = fixed.scale * reading.gain * (3e-4 if word is NARROW else 1e-6)  # the series' error
    return replace(fixed, bound=word.holding(fixed.bound + slack))


def _centred(
    reading: InputFeature, word: Word, raw: Expression, unit: Fraction, middle: Fraction
) -> Fixed:
    """From `raw`, which counts in `unit` and need only be right modulo 2³², to fill a word."""
    reach = reading.reach / reading.gain
    reach += 3e-4 * (reading.column.log and word is NARROW)
    shift = min(point_within(reach * float(unit), _FILL * word.top), 31)
    scale = float(unit) * 2.0**shift / reading.gain
    cut = 0 if isinstance(raw, Variable) else 2 ** max(shift, 0)  # a float was cut to a whole count
    if isinstance(raw, Variable):  # a signed integer, whose distance may need a 33rd bit
        if reach * float(unit) > _FILL * INT32_MAX:
            raw, middle, shift = Op("down", raw, 1), (middle - Fraction(1, 2)) / 2, shift + 1
        raw = raw.cast("unsigned")
    up, down = max(shift, 0), max(-shift, 0)
    centre = middle * 2**up - Fraction(2**down - 1, 2)  # so that the shift rounds to nearest
    value = Op("centred", raw << up, Bits(round(centre) % 2**32))
    excess = float(centre - round(centre)) / 2**down / scale
    bound = word.holding(reach * reading.gain * scale + 2 + cut)
    return Fixed(word.factor(value, down), scale, bound, excess)
