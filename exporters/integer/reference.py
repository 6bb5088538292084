"""An integer Routine run in NumPy, bit for bit. Each operation has a namesake in the header."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.integer.formats import INT32_MAX, NARROW, OUTSIDE, WIDE, Word
from rbfpso.exporters.routine import Apart, Cell, If, Loop, Op, Operand, Routine, Set, Variable
from rbfpso.model import OUT_OF_RANGE

Integers = NDArray[np.int64]
Singles = NDArray[np.float32]
_WIDE_LONGEST = 0xB504F333  # the longest distance whose square is under 32


def run(routine: Routine, x: NDArray[Any]) -> NDArray[Any]:
    """[rows, inputs] -> [rows, outputs]: integers for a `_q` call, else floats within limits."""
    columns = np.ascontiguousarray(x.T, np.int64 if x.dtype.kind in "iu" else np.float32)
    values: dict[tuple[str, Any], Any] = {("x", k): c for k, c in enumerate(columns)}
    values |= {("x_residual", k): 0 for k in range(len(columns))}

    def value(operand: Operand | None) -> Any:
        match operand:
            case Op():
                return _OPERATIONS[operand.name](*map(value, operand.arguments))
            case Variable(name, _, index):
                return values[name, value(index)]
            case Cell(table=table, indices=(*row, last)):
                start = value(table.start.indices[0]) if table.start else 0
                return np.array(table.values)[*map(value, row), start + value(last)]
        return operand

    def execute(statements: Routine, rows: Any) -> None:
        for statement in statements:
            match statement:
                case Set(Variable(name, _, index), source):
                    key, new = (name, value(index)), value(source)
                    values[key] = new if rows is True else np.where(rows, new, values.get(key, new))
                case Loop(rounds, body, counter):
                    for j in range(value(rounds)):
                        values[counter.name, None] = j
                        execute(body, rows)
                case Apart(body):
                    execute(body, rows)
                case If(test, body, otherwise):
                    holds = np.asarray(value(test))
                    execute(body, rows & holds)
                    execute(otherwise, rows & ~holds)

    execute(routine, True)
    y = [np.broadcast_to(answer, len(x)) for (name, _), answer in values.items() if name == "y"]
    return np.column_stack(y)


def to_fixed(x: Singles, point: int) -> Integers:
    return np.trunc(np.ldexp(np.asarray(x, float), point)).astype(np.int64)


def to_float(fixed: Integers, point: Integers | int) -> Singles:
    """To nearest, and at a tie away from zero, which the slight stretch brings about."""
    return np.ldexp(fixed * (1 + 2.0**-40), -np.asarray(point, np.int32)).astype(np.float32)


def _mul_high(a: Integers, b: Integers | int, word: Word) -> Integers:
    if word is NARROW:
        return a * b >> 16
    return (np.uint64(a) * np.uint64(b) >> np.uint64(32)).astype(np.int64)  # type: ignore[return-value]


def _from_decimal(q: Integers, factor: int, shift: Integers | int) -> Singles:
    mantissa, exponent = np.frexp(np.abs(q))
    top = _mul_high(np.ldexp(mantissa, 32).astype(np.int64), factor, WIDE)
    return to_float(np.sign(q) * top, shift - exponent)


def _times(x: Singles, factor: int, shift: int) -> Singles:
    mantissa, exponent = np.frexp(x)
    return _from_decimal(to_fixed(mantissa, 31), factor, shift + 31 - exponent)


def _series(fraction: Integers, series: tuple[float, ...], word: Word) -> Integers:
    value = np.zeros_like(fraction)
    for coefficient in word.rounded(series):
        value = _mul_high(coefficient - value, fraction, word)
    return value


def _straight_log(top: Integers, steps: int) -> Integers:
    """Of a positive number. The answer for any other is not used."""
    mantissa, exponent = np.frexp(np.maximum(top, 1).astype(float))
    return np.ldexp(exponent + 2 * mantissa - 2, 24).astype(np.int64)


def _log(straight: Integers, word: Word, point: int) -> Integers:
    fraction = (straight % 2**24 << word.bits) >> 24
    return (straight >> 24 << point) + (
        _series(fraction, word.log, word) >> (word.bits - 1 - point)
    )


def _gaussian(r2: Integers, word: Word, point: int) -> Integers:
    fraction = (r2 % (1 << point) << word.bits) >> point
    node = ((1 << word.bits) - 1 - _series(np.asarray(fraction), word.decay, word)) >> 1
    return node >> np.minimum(r2 >> point, word.bits)


def _wide_term(r2: Integers, feature: Integers, gain: int, centre: int, shift: int) -> Integers:
    length = np.abs((feature * gain >> 32) - centre) << shift
    near = (r2 < 1 << 31) & (length <= _WIDE_LONGEST)
    return np.where(near, r2 + _mul_high(length, length, WIDE), 1 << 31)


def _wide_compact(r2: Integers) -> Integers:
    base = np.maximum((1 << 26) - r2, 0) << 5
    square = _mul_high(base, base, WIDE) << 1
    return _mul_high(square, square, WIDE)


def _signed(value: Integers) -> Integers:
    return (value + 2**31) % 2**32 - 2**31


def _between(a: Integers, b: Integers, way: Integers) -> Integers:
    return a + ((b - a) * way >> 16)


def _way(distance: Integers, shift: Integers, gain: Integers) -> Integers:
    top = (distance << shift) % 2**32 >> 16
    return top + (top * gain >> 16)


def _in_turn(value: Integers, whole: int, fraction: int, start: int, length: int) -> Integers:
    turn = (value * whole % 2**32 + (value * fraction >> 32) - start) % 2**32
    return _mul_high(turn, length, WIDE)


def wrapped_bits(x: Singles, start: float, period: float) -> Singles:
    """An angle, as the float calls of an integer header wrap it into its turn."""
    ends = np.array([start, period], np.float32)
    point = 29 - int(np.frexp(np.abs(ends).max())[1])
    first, length = to_fixed(ends, point)
    fixed = np.trunc(np.ldexp(x.astype(float), point))
    rest = (np.fmod(fixed, length).astype(np.int64) - first) % length + first
    return np.where((rest == fixed) & (x >= ends[0]), x, to_float(rest, point))


def _power_float(share: Integers, octaves: Integers) -> Singles:
    bits = (253 - (octaves >> 23) << 23) + (share + 64 >> 7)
    return np.asarray(bits).astype(np.uint32).view(np.float32)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "negative": operator.neg,
    "*": operator.mul,
    "&": operator.and_,
    "<": operator.lt,
    ">": operator.gt,
    ">=": operator.ge,
    "!=": operator.ne,
    "size": np.abs,
    **dict.fromkeys(("<<", "up"), lambda value, shift: (value << shift) % 2**32),
    **dict.fromkeys((">>", "top", "down", "narrow"), operator.rshift),
    **dict.fromkeys(("short", "pinned", "RARELY"), lambda value: value),
    "int": _signed,
    "unsigned": lambda value: np.asarray(value).astype(np.int64) % 2**32,
    "float": lambda value: value.astype(np.float32),
    "OUT_OF_RANGE": lambda: OUT_OF_RANGE,
    "check": lambda outside, q, low, high: outside | ((q < low) | (q > high)) * OUTSIDE,
    "centred": lambda raw, middle: _signed(raw - middle),
    "centred16": lambda raw, shift, middle: _signed((raw << shift) - middle),
    "bits": lambda x: x.view(np.uint32).astype(np.int64),
    "to_fixed": to_fixed,
    "to_float": to_float,
    "from_decimal": _from_decimal,
    "times": _times,
    "straight_log": _straight_log,
    "log16": lambda straight: _log(straight, NARROW, 15),
    "log32": lambda straight, point: _log(straight, WIDE, point),
    "high32": lambda a, b: _mul_high(a, b, WIDE),
    **dict.fromkeys(("between", "between32"), _between),
    "low16": lambda value: value % 2**16,
    "way": _way,
    "in_turn": _in_turn,
    "mul16": operator.mul,
    "mul32": lambda a, b: a * b >> 32,
    **dict.fromkeys(("mac16", "mac64"), lambda total, a, b: total + a * b),
    "mac32": lambda total, a, b: total + (a * b >> 32),
    "square16": lambda d: d * d,
    "term16": lambda total, f, gain, centre: total + (((f + 1) * gain >> 16) - centre) ** 2,
    "add_square16": lambda total, d: total + d * d,
    "less_square16": lambda total, d: total - d * d,
    "negative_part": lambda value: np.minimum(value, 0),
    "finer": lambda square, shift: np.minimum(square, 1 << (24 - shift)) << shift,
    "term32": _wide_term,
    "compact32": _wide_compact,
    "gaussian16": lambda r2: _gaussian(r2, NARROW, 20),
    "gaussian32": lambda r2: _gaussian(r2, WIDE, 26),
    "saturated": lambda value, up, offset: np.clip(value * up + offset, -(2**31), INT32_MAX),
    "no_less": np.maximum,
    "no_more": np.minimum,
    "power_float": _power_float,
    "power_integer": lambda share, octaves: ((share << 1 >> (octaves >> 23)) + 1) >> 1,
    "clamped": lambda value, low, high: np.clip(value, np.float32(low), np.float32(high)),
    "if_same": lambda a, b, value: np.where(a == b, value, 0),
}
