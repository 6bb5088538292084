"""The two widths of the integer core, and numbers with a scale."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.routine import Bits, Expression, Kind, Op, Operand
from rbfpso.model import Floats

INT32_MAX = 2**31 - 1
OUTSIDE = Bits(2**31)  # the bit that the operation `check` sets for an input that is out of range


class WordOverflowError(Exception):
    """A result might not fit its word."""


@dataclass(frozen=True)
class Word:
    """The width of the factors of a product.

    The series are minimax fits on 0 ≤ f ≤ 1, as f (c₁ − f (c₂ − …)): nothing in it is negative.
    """

    bits: int
    kind: Kind
    divisor: int  # of a product: 1 for 16-bit factors, and 2³² where only the high half is kept
    most_shift: int  # from a sum to a factor
    faded: int  # the r² from which a Gaussian adds nothing: 16 or 32, at its point
    decay: tuple[float, ...]  # 1 − 2^−f
    log: tuple[float, ...]  # log₂(1 + f) / 2
    arctangent: tuple[float, ...]  # atan f, as f (c₁ − f² (c₂ − …))

    @property
    def top(self) -> int:
        return (1 << (self.bits - 1)) - 1

    def holding(self, bound: float) -> float:
        """The bound, which must fit."""
        if not bound <= self.top:
            raise WordOverflowError
        return bound

    def op(self, name: str, *arguments: Operand) -> Op:
        """The operation of this width, such as mul16 or mul32."""
        return Op(f"{name}{self.bits}", *arguments)

    def product(self, total: Operand | None, a: Operand, b: Operand) -> Op:
        """total + a · b / divisor."""
        return self.op("mul", a, b) if total is None else self.op("mac", total, a, b)

    def high(self, a: Operand, b: Operand) -> Expression:
        """a · b / 2^bits, rounded down."""
        return self.factor(self.product(None, a, b), self.most_shift)

    def of_fractions(self, a: Operand, b: Operand) -> Expression:
        """a · b / 2^(bits − 1): the product of two fractions that fill a word."""
        return self.factor(self.product(None, a, b), self.most_shift - 1)

    def factor(self, total: Operand, shift: int) -> Expression:
        """A sum, shifted to be a factor."""
        if self.divisor > 1:
            return shifted(total, shift)
        return Op("narrow", total, shift) if shift else Op("short", total)

    def rounded(self, series: tuple[float, ...]) -> list[int]:
        """From the innermost coefficient outwards."""
        return [round(c * 2**self.bits) for c in reversed(series)]


# fmt: off
NARROW = Word(
    bits=16, kind="short", divisor=1, most_shift=16, faded=16 << 20,
    decay=(0.6930790, 0.2395470, 0.0533755, 0.0069096),
    log=(0.7193627, 0.3388913, 0.1605934, 0.0410648),
    arctangent=(0.9998663, 0.3303048, 0.1801593, 0.0851564, 0.0208451),
)
WIDE = Word(
    bits=32, kind="int", divisor=2**32, most_shift=0, faded=32 << 26,
    decay=(0.6931470894, 0.2402247110, 0.0554922973, 0.0095822140, 0.0012774729, 0.0001099360),
    log=(0.7213470357, 0.3606527999, 0.2401341945, 0.1779758158, 0.1339529064, 0.0915453753,
         0.0491126932, 0.0172080569, 0.0028352215),
    arctangent=(0.9999993356, 0.3332986081, 0.1994656588, 0.1390863068, 0.0964220018, 0.0559123656,
                0.0218629849, 0.0040545747),
)
# fmt: on


@dataclass(frozen=True)
class Units:
    """How many of a `_q` call's integers make 1, for each input, output and driver of a plant."""

    inputs: list[Fraction]
    outputs: list[Fraction]
    drivers: list[Fraction]

    @property
    def decimals(self) -> list[int]:
        return [round(math.log10(ten)) for ten in self.inputs + self.outputs + self.drivers]


@dataclass(frozen=True)
class Fixed:
    """An integer of at most `bound` in size, which stands for scale · (a quantity + excess)."""

    value: Operand
    scale: float
    bound: float
    excess: float = 0.0


def nearest_int32(values: Floats) -> NDArray[np.int64]:
    return np.clip(np.rint(values), -INT32_MAX, INT32_MAX).astype(np.int64)


def point_within(magnitude: float, room: float) -> int:
    """The greatest p for which magnitude · 2^p is under `room`."""
    mantissa, exponent = math.frexp(min(room / (magnitude or 1.0), 1e300))
    return exponent - 1 if mantissa > 0.5 else exponent - 2


def shifted(value: Operand, shift: int) -> Expression:
    """value / 2^shift, rounded down."""
    if shift < 0:
        return Op("*", value, 1 << -shift)
    return Op("down", value, shift) if shift or not isinstance(value, Expression) else value


def up(value: Expression, shift: int) -> Expression:
    """value · 2^shift modulo 2³², for an unsigned value."""
    return Op("up", value, Bits(shift)) if shift else value


def top(value: Expression, shift: int | Expression) -> Expression:
    """value / 2^shift, rounded down, for an unsigned value."""
    return Op("top", value, Bits(shift) if isinstance(shift, int) else shift) if shift else value


def rounding(shift: int) -> float:
    """What to add, so that a right shift rounds to nearest."""
    return (2.0**shift - 1) / 2 if shift > 0 else 0.0


def ratio(numerator: Fraction | float, denominator: Fraction | float = 1) -> tuple[Bits, int]:
    """The factor, of 31 bits, and the shift for which factor / 2^shift is nearest."""
    value = Fraction(numerator) / Fraction(denominator)
    shift = point_within(float(value), INT32_MAX)
    return Bits(round(value * Fraction(2) ** shift)), shift
