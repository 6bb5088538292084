"""Wrapping an angle into one turn, in integers.

An integer q stands for q / period turns. Only the fraction of that number matters, and the low 32
bits of a product keep just the fraction:

    turn = q · (2³² / period) − start   (mod 2³²)
    wrapped = turn · period / 2³²       (rounded to nearest)

The factor has 32 more bits after its point, so `turn` is right to 2⁻³¹ of a turn for any int32.
Where the period is a whole number under 2²⁹, the result is therefore exactly the remainder. It
needs no division, which on a small chip would link several hundred bytes of library code.
"""

import math
from fractions import Fraction

from rbfpso.exporters.routine import Bits, Expression, Op

TURN_ROOM = 2**29  # for the ends of a turn, so that a sum or a difference of two still fits


def remainder(value: Expression, first: int, period: Fraction, up: int = 0) -> Expression:
    """value · 2^up, moved by whole periods to `first` or just above. Both count in those steps."""
    length = round(period)
    if period == length and length.bit_count() == 1:
        above = Op("centred", value.cast("unsigned") << up, Bits(first % length))
        return Op("&", above.cast("unsigned"), Bits(length - 1)).cast("int") + first
    whole, fraction = divmod(round(2 ** (64 + up) / period) + 2**31, 2**32)
    start = math.floor((first - Fraction(1, 2)) * 2**32 / period)
    constants = Bits(whole % 2**32), fraction - 2**31, Bits(start % 2**32), Bits(length)
    return Op("in_turn", value, *constants) + first
