"""The derived variables of a network, in integers: a curve of one feature, or the phase of two.

A curve finds its piece i, by a product if its knots are even and else by bisection. Then it
evaluates a cubic in Horner form:

    w = (feature − middleᵢ) · gainᵢ / 2^bits,    value = c₀ + w (c₁ + w (c₂ + w c₃))

Each gain is a whole number that stretches its piece over as much of −½ < w < ½ as it can. So a
narrow piece is as accurate as a wide one, and no division is needed.

A phase is folded into the first eighth of the turn, where it is the arctangent of a ratio under 1.
The ratio comes from restoring division, a bit at a time, and the arctangent from a minimax series.
"""

import math

import numpy as np
from numpy.polynomial import polynomial

from rbfpso.exporters.integer.formats import INT32_MAX, NARROW, Fixed, Word, point_within, shifted
from rbfpso.exporters.integer.outputs import Result
from rbfpso.exporters.routine import (
    Builder,
    Cell,
    Constants,
    Expression,
    Op,
    Operand,
    Variable,
)
from rbfpso.model import Curve, Floats, Ints

_NODES = np.cos(np.linspace(0, np.pi, 4))  # where a piece's cubic meets the curve, from 1 to −1
_FILL = 0.998  # leaves room for the rounding of each step
_MOST_BISECTED = 4  # even knots: up to here a search is as quick as a product
_NARROWEST = 64  # steps of the source: an even piece's edge may be two steps from its knot
_WIDE_RATIO_BITS = 24  # a float32's precision; each further bit costs a round of the division


def bisect(builder: Builder, name: str, position: Expression, starts: Constants) -> Variable:
    """The number of the last piece that starts at or before the position.

    The first test picks one of two overlapping blocks whose size is a power of two, so that every
    later test halves a block exactly (Shar's method, in Knuth, volume 3, section 6.2.1).
    """
    count = len(starts.values)
    piece, step = builder.set(name, "short", 0), 1 << (count - 1).bit_length() >> 1
    if step:
        with builder.when(Op(">=", position, starts.values[count - step])):
            builder.set(name, "short", count - step)
    while step := step // 2:
        with builder.when(Op(">=", position, Cell(starts, piece + step))):
            builder.set(name, "short", piece + step)
    return piece


def curve_of(builder: Builder, k: int, curve: Curve, source: Fixed, word: Word) -> Fixed:
    """Feature k, from its source."""
    assert isinstance(source.value, Expression)
    builder.body.append(f"Feature {k} is a curve: find the piece, and evaluate its polynomial.")
    knots = (np.array(curve.knots) + source.excess) * source.scale
    reached = np.count_nonzero(np.abs(knots) < source.bound)
    is_indexed = curve.is_even and reached > _MOST_BISECTED and np.diff(knots).min() > _NARROWEST
    piece, edges = (_even_piece if is_indexed else _any_piece)(builder, k, knots, source, word)

    firsts, lasts = edges[:-1], edges[1:] - 1
    middles = (firsts + lasts + 1) // 2
    gains = word.top // np.maximum(middles - firsts, 1)
    degree = 3 if curve.slopes else 1
    cubics = np.zeros((len(firsts), degree + 1))
    for cubic, first, last, middle, gain in zip(cubics, firsts, lasts, middles, gains, strict=True):
        at = (first + last + (last - first) * _NODES) / 2
        values = curve.at(at / source.scale - source.excess)
        own = polynomial.polyfit(
            (at - middle) * gain / 2**word.bits, values, degree * (last > first)
        )
        cubic[: len(own)] = own

    # Each bracket of the Horner form is a factor of the next product, and so must fit a word.
    reach, largest = builder.program.reaches[k], np.zeros(len(cubics))
    room = reach
    for column in cubics.T[:0:-1]:
        largest = np.abs(column) + largest / 2
        room = max(room, largest.max())
    scale = _FILL * word.top / room
    cubics *= scale
    cubics[:, :-1] += 0.5  # each product is rounded down, by a half on average

    rows = np.column_stack([middles, gains, np.rint(cubics)]).astype(np.int64).tolist()
    meaning = (
        f"Feature {k}. Each piece has its middle, its gain, and the coefficients of 1, w, w^2... "
        f"for w = (feature {curve.source} - middle) * gain / 2^{word.bits}."
    )
    table = Constants(f"curve{k}", f"int{word.bits}", rows, comment=meaning)
    middle, gain, *coefficients = (Cell(table, piece, column) for column in range(degree + 3))
    way = builder.set(f"way{k}", word.kind, (source.value - middle) * gain)
    value: Expression = coefficients.pop()
    for coefficient in reversed(coefficients):
        value = builder.set(f"horner{k}", word.kind, word.high(way, value) + coefficient)
    return Fixed(value, scale, word.holding(reach * scale + 4))


def _any_piece(
    builder: Builder, k: int, knots: Floats, source: Fixed, word: Word
) -> tuple[Variable, Ints]:
    """The piece's number, and the edges of all pieces. The last is past the source's bound."""
    assert isinstance(source.value, Expression)
    bound = math.ceil(source.bound)
    edges = np.unique(np.clip([-bound, *np.ceil(knots), bound + 1], -bound, bound + 1).astype(int))
    meaning = f"The value of feature {k}'s source at which each piece starts."
    starts = Constants(f"starts{k}", f"int{word.bits}", edges[:-1].tolist(), comment=meaning)
    return bisect(builder, f"piece{k}", source.value, starts), edges


def _even_piece(
    builder: Builder, k: int, knots: Floats, source: Fixed, word: Word
) -> tuple[Variable, Ints]:
    """The same for even knots, where the number is (source · gain / drop + offset) >> shift.

    The edges are where that changes, which is within a step or two of the knots.
    """
    bound, width = math.ceil(source.bound), float(np.mean(np.diff(knots)))
    knots = knots[np.abs(knots) < bound]
    count = len(knots) + 1
    # The gain fills a word, unless the sum would then pass 32 bits.
    shift = point_within(word.divisor / width, word.top)
    shift = min(shift, point_within(2 * bound / width + 2, INT32_MAX))
    gain = round(word.divisor / width * 2**shift)
    offset = round(count / 2 * 2**shift - knots.mean() * gain / word.divisor)
    inner = [-((offset - (i << shift)) * word.divisor // gain) for i in range(1, count)]
    edges = np.array([-bound, *np.clip(inner, 1 - bound, bound), bound + 1])
    least, most = (((end * gain // word.divisor) + offset) >> shift for end in (-bound, bound))
    number = Result(shifted(word.product(offset, source.value, gain), shift), least, most)
    return builder.set(f"piece{k}", "short", number.held(0, count - 1).value.cast("short")), edges


def phase_of(builder: Builder, k: int, sine: Operand, cosine: Operand, word: Word) -> Fixed:
    """Feature k, from two int32 values that share a scale."""
    builder.body.append(f"Feature {k} is a phase: the arctangent of the lesser over the greater.")
    signed = builder.set(f"sine{k}", "int", sine), builder.set(f"cosine{k}", "int", cosine)
    across, along = (builder.set(f"{v.name}_size", "unsigned", Op("size", v)) for v in signed)
    rest = builder.set(f"rest{k}", "unsigned", across)
    divisor = builder.set(f"divisor{k}", "unsigned", along)
    with builder.when(Op(">", across, along)):
        builder.set(rest.name, "unsigned", along)
        builder.set(divisor.name, "unsigned", across)

    bits = word.bits - 1 if word is NARROW else _WIDE_RATIO_BITS
    ratio = builder.set(f"ratio{k}", word.kind, 0)
    with builder.loop(bits):
        builder.set(rest.name, "unsigned", rest << 1)
        builder.set(ratio.name, word.kind, ratio * 2)
        with builder.when(Op(">=", rest, divisor)):
            builder.set(rest.name, "unsigned", rest - divisor)
            builder.set(ratio.name, word.kind, ratio + 1)
    builder.set(ratio.name, word.kind, ratio * 2 ** (word.bits - 1 - bits))

    # The series gives twice the angle, so that the last product need only keep its high half.
    quarter = round(_FILL * word.top / 2)
    series = [round(c * 4 * quarter / math.pi) for c in reversed(word.arctangent)]
    square = builder.set(f"square{k}", word.kind, word.of_fractions(ratio, ratio))
    value: Operand = series[0]
    for coefficient in series[1:]:
        step = Op("-", coefficient, word.of_fractions(square, value))
        value = builder.set(f"series{k}", word.kind, step)
    angle = builder.set(f"angle{k}", word.kind, word.high(ratio, value) + 1)
    for test, mirror in [
        (Op(">", across, along), quarter),
        (Op("<", signed[1], 0), 2 * quarter),
        (Op("<", signed[0], 0), 0),
    ]:
        with builder.when(test):
            mirrored = Op("-", mirror, angle) if mirror else Op("negative", angle)
            builder.set(angle.name, word.kind, mirrored)
    return Fixed(angle, 2 * quarter, 2 * quarter + 2)
