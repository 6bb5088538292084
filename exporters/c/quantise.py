"""The integer core's constants: a Plan rounded to words of 16 or 32 bits.

A number with `point` p is stored as round(value · 2^p). Every point and shift is chosen from the
inputs' limits and the model's own coefficients, so that no input can overflow anything.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.c.plan import Plan, Product, Term
from rbfpso.model import Input, Model

Integers = NDArray[np.int64]

FLOAT_BIAS = 127  # of a float32's exponent
_POINTS = range(-96, 127)  # with these, any nonzero int32 is a normal float32
_FULL_SCALE = 2.0**31 - 2.0**16  # leaves room for rounding to 16 bits
_SUM_HEADROOM = 8  # bits: an output adds up at most 256 products


@dataclass(frozen=True)
class Word:
    """The width of features, constants and nodes. Their products and sums are twice as wide.

    The series are minimax fits on 0 ≤ f ≤ 1, as f (c₁ − f (c₂ − …)): nothing in it is negative.
    """

    bits: int
    distance_point: int  # a distance of 4 (16 bits) or 8 (32 bits) fills the word
    node_point: int  # of 32 bits one goes to a sign, since a signed product is faster
    shift_step: int  # an 8-bit chip shifts quickly only by whole bytes
    decay: tuple[float, ...]  # 1 − 2^−f
    log: tuple[float, ...]  # log₂(1 + f) / 2

    def rounded(self, series: tuple[float, ...]) -> list[int]:
        """From the innermost coefficient outwards."""
        return [round(c * 2**self.bits) for c in reversed(series)]


# fmt: off
NARROW = Word(
    bits=16, distance_point=14, node_point=16, shift_step=8,
    decay=(0.6930790, 0.2395470, 0.0533755, 0.0069096),
    log=(0.7209828, 0.3548314, 0.2087978, 0.0981347, 0.0231926),
)
WIDE = Word(
    bits=32, distance_point=29, node_point=31, shift_step=1,
    decay=(0.6931470894, 0.2402247110, 0.0554922973, 0.0095822140, 0.0012774729, 0.0001099360),
    log=(0.7213470357, 0.3606527999, 0.2401341945, 0.1779758158, 0.1339529064, 0.0915453753,
         0.0491126932, 0.0172080569, 0.0028352215),
)
# fmt: on


@dataclass(frozen=True)
class Reading:
    """A feature is the top bits of (x or log₂ x) · 2^point − offset, taken modulo 2³²."""

    point: int
    offset: int
    log: bool


@dataclass(frozen=True)
class FixedProduct:
    """(feature · factor) >> shift."""

    feature: int
    factor: int
    shift: int = 0


@dataclass(frozen=True)
class FixedTerm:
    """The distance is the high word of (|(feature >> drop) − centre| · gain) << shift.

    `drop` coarsens the feature until a centre that lies beyond the limits fits in a word.
    """

    feature: int
    drop: int
    centre: int
    gain: int
    shift: int


@dataclass(frozen=True)
class FixedSum:
    """y · 2^point = offset + ((start + the slopes + Σ (weight · node >> node_shift)) >> shift)."""

    start: int
    slopes: list[FixedProduct]
    weights: list[int]
    node_shift: int
    shift: int
    offset: int
    point: int


@dataclass(frozen=True)
class Core:
    """The parts of a Plan, in the same order. A mix is the rounded high word of its sum."""

    word: Word
    readings: list[Reading]
    mixes: list[list[FixedProduct]]
    table: list[list[FixedTerm]]
    written: list[list[FixedTerm]]
    sums: list[FixedSum]

    @classmethod
    def of(cls, model: Model, plan: Plan, word: Word) -> Self:
        reaches = [max(map(abs, centred_limits(column))) or 1.0 for column in plan.columns]
        finest = [_output_point(model, plan, o, reaches) for o in range(len(model.outputs))]
        # A carried sample keeps its output's point, so that feeding it back loses nothing.
        readings = [
            _reading(column, reach, word, finest[plan.carried[k]] if k in plan.carried else None)
            for k, (column, reach) in enumerate(zip(plan.columns, reaches, strict=True))
        ]
        scales = [2.0 ** (reading.point + word.bits - 32) for reading in readings]
        mixes = []
        for products in plan.mixes:
            mix, scale = _mix(products, reaches, scales, word)
            mixes.append(mix)
            scales.append(scale)
        # The loop over the table has its shifts built in, so each column of terms shares them.
        columns = [_terms(terms, scales, word) for terms in zip(*plan.table, strict=True)]
        return cls(
            word,
            readings,
            mixes,
            [list(row) for row in zip(*columns, strict=True)],
            [[_terms((term,), scales, word)[0] for term in node] for node in plan.written],
            [_sum(model, plan, o, reaches, scales, word, p) for o, p in enumerate(finest)],
        )


def centred_limits(column: Input) -> list[float]:
    """The least and the greatest value of an input's feature."""
    if column.log:
        return [math.log2(limit / column.offset) for limit in column.limits]
    return [limit - column.offset for limit in column.limits]


def point_within(magnitude: float, room: float) -> int:
    """The greatest p for which magnitude · 2^p is under `room`."""
    mantissa, exponent = math.frexp(room / (magnitude or 1.0))
    return exponent - 1 if mantissa > 0.5 else exponent - 2


def _reading(column: Input, reach: float, word: Word, point: int | None) -> Reading:
    if point is None:
        # The cap keeps every shift in the conversion under 32.
        cap = 31 if column.log else point_within(max(map(abs, column.limits)), 2.0**56)
        room = _FULL_SCALE * (0.999 if column.log else 1)  # the log's series may overshoot
        point = min(point_within(reach, room), cap, _POINTS[-1])
    centre = math.log2(column.offset) + FLOAT_BIAS if column.log else column.offset
    half_step = 2 ** (32 - word.bits) // 2  # so that taking the top bits rounds to nearest
    return Reading(point, (round(centre * 2.0**point) - half_step) % 2**32, column.log)


def _mix(
    products: list[Product], reaches: list[float], scales: list[float], word: Word
) -> tuple[list[FixedProduct], float]:
    """The products, and the scale at which the largest possible mix nearly fills a word."""
    reach = sum(abs(p.coefficient) * (reaches[p.feature] + 1 / scales[p.feature]) for p in products)
    scale = 0.99 * 2 ** (word.bits - 1) / (reach or 1.0)
    return [
        FixedProduct(p.feature, round(p.coefficient / scales[p.feature] * scale * 2**word.bits))
        for p in products
    ], scale


def _terms(terms: tuple[Term, ...], scales: list[float], word: Word) -> list[FixedTerm]:
    """Terms of one feature, with one drop and one shift between them."""
    feature, top = terms[0].feature, 2 ** (word.bits - 1) - 1
    centres = np.array([term.centre for term in terms]) * scales[feature]
    drop = int(np.clip(-point_within(np.abs(centres).max(), top), 0, word.bits - 1))
    centres = (centres - (2**drop - 1) / 2) / 2**drop  # a right shift rounds down
    gains = np.array([term.gain for term in terms]) / scales[feature]
    gains *= 2.0 ** (drop + word.distance_point + word.bits)
    shift = int(np.clip(-point_within(gains.max(), 2 * top), 0, word.bits - 1))
    # Only an absurd node is clipped, and then the measured error refuses the export.
    centres, gains = np.clip(centres, -top, top), np.minimum(gains / 2**shift, 2 * top)
    return [
        FixedTerm(feature, drop, round(centre), round(gain), shift)
        for centre, gain in zip(centres.tolist(), gains.tolist(), strict=True)
    ]


def _output_point(model: Model, plan: Plan, output: int, reaches: list[float]) -> int:
    """The finest at which an int32 holds any value of the output, and any of its own lags."""
    column = model.outputs[output]
    swing = abs(model.network.bias[output]) + np.abs(plan.weights[:, output]).sum()
    swing += np.abs(plan.slopes[:, output]) @ reaches
    lags = [plan.columns[k] for k, source in plan.carried.items() if source == output]
    held = [abs(lag.offset) + abs(limit) for lag in lags for limit in lag.limits]
    point = point_within(max([abs(column.offset) + column.scale * swing, *held]), 0.9 * 2**31)
    if point < _POINTS[0]:
        raise RbfpsoError(f"{column.name!r} comes too near the largest float32 for --fixed")
    return min(point, _POINTS[-1])


def _sum(
    model: Model,
    plan: Plan,
    output: int,
    reaches: list[float],
    scales: list[float],
    word: Word,
    finest: int,
) -> FixedSum:
    column, top = model.outputs[output], 2 ** (word.bits - 1) - 1
    # What one step of a node or of a feature adds to the output.
    weights = plan.weights[:, output] * column.scale / 2**word.node_point
    slopes = plan.slopes[:, output] * column.scale / scales[: len(reaches)]
    weights_point = point_within(np.abs(weights).max() or 2.0**-300, top)
    slope_points = {k: point_within(abs(slopes[k]), top) for k in np.flatnonzero(slopes).tolist()}
    sum_point = min([weights_point, *slope_points.values()]) - _SUM_HEADROOM
    point = min(finest, sum_point)
    sum_point = min(sum_point, point + 2 * word.bits - 2)

    def shift_for(own_point: int) -> int:
        """Keep as many bits of a small factor as its word holds."""
        spare = min(own_point - sum_point, 2 * word.bits - 1)
        return spare - spare % word.shift_step

    def product(feature: int, slope: float) -> FixedProduct:
        shift = shift_for(point_within(abs(slope), top))
        return FixedProduct(feature, round(slope * 2.0 ** (sum_point + shift)), shift)

    constant = column.offset + column.scale * model.network.bias[output]
    products = []
    for k in slope_points:
        products.append(product(k, slopes[k]))
        if k in plan.carried:
            # An integrator magnifies the least error here: add back all that rounding has lost.
            lost = slopes[k] - products[-1].factor * 2.0 ** -(sum_point + products[-1].shift)
            products += [product(k, lost)] if lost else []
            centre = plan.columns[k].offset * scales[k]
            constant -= slopes[k] * (centre - round(centre))
    shift, node_shift = sum_point - point, shift_for(weights_point)
    offset, start = divmod(round(constant * 2.0**sum_point) + 2**shift // 2, 2**shift)
    factors = [round(weight * 2.0 ** (sum_point + node_shift)) for weight in weights.tolist()]
    return FixedSum(start, products, factors, node_shift, shift, offset, point)
