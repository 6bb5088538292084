"""The integer core in NumPy, bit for bit. Each function has a namesake in the header."""

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.c.plan import Plan
from rbfpso.exporters.c.quantise import (
    FLOAT_BIAS,
    NARROW,
    Core,
    FixedTerm,
    Integers,
    Reading,
    Word,
)

Singles = NDArray[np.float32]
_WIDE_LONGEST = 0xB504F333  # the longest distance whose square is under 32


def predict(
    core: Core, plan: Plan, x: Singles, x_rest: Integers | None = None
) -> tuple[Singles, Integers]:
    """Finite [rows, inputs] and their rests -> [rows, outputs] and theirs."""
    features = []
    for k, (slot, column) in enumerate(zip(plan.slots, plan.columns, strict=True)):
        held = np.clip(x[:, slot], *np.array(column.limits, np.float32))
        rest = (
            x_rest[:, slot] * (held == x[:, slot])
            if x_rest is not None and k in plan.carried
            else 0
        )
        features.append(_read(held, core.readings[k], core.word) + rest)
    totals = _core(core, features)
    points = np.array([total.point for total in core.sums])
    y = _to_float(totals, points)
    return y, totals - _to_fixed(y, points)


def _read(x: Singles, reading: Reading, word: Word) -> Integers:
    fixed = _log2(x, reading.point, word) if reading.log else _to_fixed(x, reading.point)
    return (fixed - reading.offset).astype(np.int32).astype(np.int64) >> (32 - word.bits)


def _to_fixed(x: Singles, point: int | Integers) -> Integers:
    return np.trunc(np.ldexp(x.astype(float), point)).astype(np.int64)


def _to_float(fixed: Integers, point: Integers) -> Singles:
    """To nearest, and at a tie away from zero, which the slight stretch brings about."""
    return np.ldexp(fixed * (1 + 2.0**-40), -point).astype(np.float32)


def _log2(x: Singles, point: int, word: Word) -> Integers:
    mantissa, exponent = np.frexp(x.astype(float))
    fraction = np.ldexp(2 * mantissa - 1, word.bits).astype(np.int64)
    logarithm = _series(fraction, word.log, word) << (32 - word.bits)
    return ((exponent.astype(np.int64) - 1 + FLOAT_BIAS) << point) + (logarithm >> (31 - point))


def _mul_high(a: Integers, b: Integers, word: Word) -> Integers:
    return (a.astype(np.uint64) * b.astype(np.uint64) >> np.uint64(word.bits)).astype(np.int64)


def _series(fraction: Integers, series: tuple[float, ...], word: Word) -> Integers:
    value = np.zeros_like(fraction)
    for coefficient in word.rounded(series):
        value = _mul_high(coefficient - value, fraction, word)
    return value


def _core(core: Core, features: list[Integers]) -> Integers:
    """The inputs' features, each [rows] -> [rows, outputs]."""
    half = 1 << (core.word.bits - 1)
    for mix in core.mixes:
        products = [features[p.feature] * p.factor for p in mix]
        features.append((half + np.sum(products, axis=0)) >> core.word.bits)
    f = np.column_stack(features)
    r2 = np.column_stack([_r2(f, terms, core.word) for terms in core.table + core.written])
    nodes = _gaussian(r2, core.word)
    totals = []
    for output in core.sums:
        total = output.start + (nodes * output.weights >> output.node_shift).sum(axis=1)
        total += sum(f[:, p.feature] * p.factor >> p.shift for p in output.slopes)
        totals.append(output.offset + (total >> output.shift))
    return np.column_stack(totals)


def _r2(f: Integers, terms: list[FixedTerm], word: Word) -> Integers:
    """The header's add_term, over one node's terms."""
    fields = [(t.feature, t.drop, t.centre, t.gain, t.shift) for t in terms]
    feature, drop, centre, gain, shift = np.array(fields, np.int64).reshape(-1, 5).T
    gap = np.abs((f[:, feature] >> drop) - centre)
    if word is NARROW:
        distance = np.minimum(gap * gain << shift >> 16, 0xFFFF)
        return (distance * (distance + 1) >> 8).sum(axis=1)
    distance = _mul_high(gap, gain, word) << shift
    square = _mul_high(distance, distance, word)
    return np.where(distance <= _WIDE_LONGEST, square, 1 << 31).sum(axis=1)


def _gaussian(r2: Integers, word: Word) -> Integers:
    point, ones = 20 if word is NARROW else 26, (1 << word.bits) - 1
    fraction = (r2 % (1 << point) << word.bits) >> point
    node = (ones - _series(fraction, word.decay, word)) >> (word.bits - word.node_point)
    return node >> np.minimum(r2 >> point, word.bits)
