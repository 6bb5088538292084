"""A table of polynomial pieces.

Each piece is a Bézier curve, or with two inputs a patch, and shares its edges with its neighbours.
De Casteljau's algorithm evaluates it by linear interpolation alone. Even when rounded, such a step
stays between its two values and is monotone in all its arguments. So nothing can overflow, and
values in order give an output that never turns back.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rbfpso.model import Floats, Input, Ints

POSITION_BITS = 32
FRACTION_BITS = 16  # of the way through a piece
MAX_LEVEL = POSITION_BITS - FRACTION_BITS  # a piece of level L is 2^−L of all positions
SLIP = 2**12  # of a position: more than rounding an input on the chip can move it
MAX_STEP = 2**15 - 8  # between neighbouring values: times a fraction, it must fit 31 bits


@dataclass(frozen=True)
class Axis:
    """An input's position, (warped(x) − origin) · 2^point, which is unsigned within its limits.

    The warp is x · `ten`, the integer of a `_q` call. With `octaves` it is that number's bits as a
    float: a log₂ that is straight between powers of two, where pieces end too.
    """

    slot: int
    column: Input
    ten: float
    whole: bool  # whether there is a `_q` call, which is shorter if the origin is an integer
    octaves: bool

    def warped(self, x: Floats) -> Floats:
        mantissa, exponent = np.frexp(x * self.ten)
        return exponent + 2 * mantissa - 2 if self.octaves else x * self.ten

    @cached_property
    def origin(self) -> float:
        lowest = float(self.warped(np.array(self.column.limits))[0])
        if self.octaves:
            return math.floor(lowest - 1e-6)
        return math.floor(lowest) if self.whole and not (self.column.log and lowest < 1) else lowest

    @cached_property
    def point(self) -> int:
        span = self.warped(np.array(self.column.limits))[1] - self.origin
        return POSITION_BITS - math.frexp(span * (1 + 4 * SLIP / 2**POSITION_BITS))[1]

    @cached_property
    def limits(self) -> Ints:
        return self.position(np.array(self.column.limits))

    @cached_property
    def range(self) -> Ints:
        return self.position(np.array(self.column.range))

    def position(self, x: Floats) -> Ints:
        warped = self.warped(np.clip(x, *self.column.limits))
        return np.ldexp(warped - self.origin, self.point).astype(np.int64)

    def at(self, position: Floats | Ints) -> Floats:
        warped = self.origin + np.ldexp(position, -self.point)
        if self.octaves:
            warped = np.ldexp(1 + warped % 1, np.floor(warped).astype(int))
        return warped / self.ten


@dataclass(frozen=True, eq=False)
class Grid:
    """The pieces along an axis. The top bits of a position pick a zone, whose pieces are equal.

    One zone is a uniform grid. A piece may be wider than a zone.
    """

    axis: Axis
    zone_bits: int
    levels: Ints  # of the pieces in each zone

    @cached_property
    def edges(self) -> Ints:
        """[pieces + 1]"""
        zone, ends = 2**self.zone_shift, []
        for k, width in enumerate(2 ** (POSITION_BITS - self.levels)):
            ends.append(np.arange(k * zone // width * width, (k + 1) * zone, width) + width)
        edges = np.unique(np.concatenate([[0], *ends]))
        return edges[: np.searchsorted(edges, self.axis.limits[1] + SLIP) + 1]

    @property
    def pieces(self) -> int:
        return len(self.edges) - 1

    @property
    def zone_shift(self) -> int:
        return POSITION_BITS - self.zone_bits

    @cached_property
    def offsets(self) -> Ints:
        """For each zone: a piece's index, less the top `level` bits of its position."""
        starts = np.arange(len(self.levels)) << self.zone_shift
        pieces = np.searchsorted(self.edges, starts, "right") - 1
        return pieces - (starts >> (POSITION_BITS - self.levels))

    def in_range(self, degree: int) -> slice:
        """The values of the pieces that the training range touches."""
        first, last = np.searchsorted(self.edges, self.axis.range, "right")
        return slice((first - 1) * degree, last * degree + 1)

    def spread(self, fractions: Floats) -> Floats:
        """[pieces, fractions]: positions."""
        return self.edges[:-1, None] + np.diff(self.edges)[:, None] * fractions


@dataclass(frozen=True, eq=False)
class Curve:
    """One output. (`base` + what is interpolated) / 2^point is y · `ten`, or −log₂ y."""

    ten: float
    values: Ints  # along each axis, `degree` for each piece and one more
    base: int
    point: int

    @classmethod
    def rounding(cls, values: Floats, ten: float, table: "Lookup", log: bool) -> "Curve":
        """With the finest last bit at which values fit their word and steps fit `MAX_STEP`."""
        step = max(np.abs(np.diff(values, axis=k)).max() for k in range(values.ndim))
        least = step / MAX_STEP, np.ptp(values) / (2**table.bits - 2), np.abs(values).max() / 2**29
        point = -math.frexp(max(least))[1]
        point = min(point, 23) if log else point
        # Each round of interpolation rounds down, by half a bit on average.
        rounded = np.rint(np.ldexp(values, point) + table.degree * values.ndim / 2).astype(np.int64)
        base = int(rounded.min()) if table.bits == 16 else 0
        return cls(ten, rounded - base, base, point)


@dataclass(frozen=True, eq=False)
class Lookup:
    grids: tuple[Grid, ...]
    degree: int
    bits: int  # of a stored value
    curves: tuple[Curve, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(grid.pieces * self.degree + 1 for grid in self.grids)

    def cost(self, outputs: int) -> tuple[int, int]:
        """About the instructions and bytes of a `_q` call on a Cortex-M0."""
        points, inputs = self.degree + 1, len(self.grids)
        interpolations = (1 + points * (inputs - 1)) * self.degree * points // 2
        instructions = 8 + outputs * (
            4 * interpolations + points**inputs + 2 * (self.bits == 16) + 3
        )
        instructions += sum(14 + 6 * (g.zone_bits > 0) + 30 * g.axis.octaves for g in self.grids)
        zones = sum(2 * len(grid.levels) for grid in self.grids)
        values = outputs * math.prod(self.shape) * self.bits // 8
        return instructions, 3 * instructions + zones + values


def lobatto_points(degree: int) -> Floats:
    """Where a piece meets the model. They include both ends, so that pieces join."""
    return (1 - np.cos(np.linspace(0, np.pi, degree + 1))) / 2


def bernstein(degree: int, fractions: Floats) -> Floats:
    """[fractions, degree + 1]: the weight of each of a piece's values."""
    t, powers = fractions[:, None], np.arange(degree + 1)
    return t**powers * (1 - t) ** powers[::-1] * [math.comb(degree, k) for k in powers]


def interpolating(heights: Floats, degree: int) -> Floats:
    """[pieces, degree + 1, ...] at the Lobatto points -> [pieces · degree + 1, ...] values."""
    inverse = np.linalg.inv(bernstein(degree, lobatto_points(degree)))
    values = np.einsum("vk,pk...->pv...", inverse, heights)
    return np.concatenate([*values[:, :-1], values[-1, -1:]])
