"""A table of polynomial pieces.

Each piece is a Bézier curve, or with two inputs a patch, and shares its edges with its neighbours.
De Casteljau's algorithm evaluates it by linear interpolation alone. Even when rounded, such a step
stays between its two values and is monotone in all its arguments. So nothing can overflow, and
values in order give an output that never turns back. A piece of degree d with the values vᵢ is

    Σᵢ vᵢ · C(d, i) tⁱ (1 − t)^(d − i),    0 ≤ t ≤ 1

(Farin, Curves and Surfaces for CAGD). A table has pieces · d + 1 values along each axis.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.outputs import OCTAVE_POINT
from rbfpso.exporters.integer.transforms import in_octaves
from rbfpso.model import Floats, Input, Ints, Output

POSITION_BITS = 32
FRACTION_BITS = 16  # of the way through a piece
MAX_LEVEL = POSITION_BITS - FRACTION_BITS  # a piece of level L is 2^−L of all positions
SLIP = 2**12  # of a position: more than rounding an input on the chip can move it
MAX_STEP = 2**15 - 8  # between neighbouring values: times a fraction, it must fit 31 bits
_ROOM = 2**29  # for a value, so that steps, rounding and a turn of an angle fit an int32 too


class NoTableError(RbfpsoError):
    """No table of a size that is allowed can follow the model."""


@dataclass(frozen=True)
class Axis:
    """An input's position, (coordinate(x) − origin) · 2^point, which is unsigned within its limits.

    The coordinate is x · `ten`, the integer of a `_q` call. With `octaves` it is that number's bits
    as a float: a log₂ that is straight between powers of two, where pieces end too.
    """

    slot: int
    column: Input
    ten: float
    whole: bool  # whether there is a `_q` call, which is shorter if the origin is an integer
    octaves: bool

    def coordinate(self, x: Floats) -> Floats:
        mantissa, exponent = np.frexp(x * self.ten)
        return exponent + 2 * mantissa - 2 if self.octaves else x * self.ten

    @cached_property
    def origin(self) -> float:
        lowest = float(self.coordinate(np.array(self.column.limits))[0])
        if self.octaves:
            return math.floor(lowest - 1e-6)
        return (
            math.floor(lowest)
            if self.whole and not (in_octaves(self.column) and lowest < 1)
            else lowest
        )

    @cached_property
    def point(self) -> int:
        span = self.coordinate(np.array(self.column.limits))[1] - self.origin
        return POSITION_BITS - math.frexp(span * (1 + 4 * SLIP / 2**POSITION_BITS))[1]

    @cached_property
    def limits(self) -> Ints:
        return self.position(np.array(self.column.limits))

    @property
    def end(self) -> int:
        """No position that a chip computes is this high."""
        return int(self.limits[1]) + SLIP

    @cached_property
    def range(self) -> Ints:
        return self.position(np.array(self.column.range))

    def position(self, x: Floats) -> Ints:
        coordinate = self.coordinate(np.clip(x, *self.column.limits))
        return np.ldexp(coordinate - self.origin, self.point).astype(np.int64)

    def at(self, position: Floats | Ints) -> Floats:
        coordinate = self.origin + np.ldexp(position, -self.point)
        if self.octaves:
            coordinate = np.ldexp(1 + coordinate % 1, np.floor(coordinate).astype(int))
        return coordinate / self.ten


@dataclass(frozen=True, eq=False)
class Grid:
    """The pieces along an axis."""

    axis: Axis
    edges: Ints  # [pieces + 1]: positions, from 0 to past the highest limit

    @property
    def pieces(self) -> int:
        return len(self.edges) - 1

    def touching(self, ends: Ints, degree: int) -> slice:
        """The values of the pieces that hold any position from ends[0] to ends[1]."""
        first, last = np.searchsorted(self.edges, ends, "right")
        return slice((first - 1) * degree, last * degree + 1)

    def spread(self, fractions: Floats) -> Floats:
        """[pieces, fractions]: positions."""
        return self.edges[:-1, None] + np.diff(self.edges)[:, None] * fractions

    def cost(self) -> tuple[int, int]:
        """About the instructions on a Cortex-M0, and the bytes of tables, that find a piece."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Zones(Grid):
    """The top bits of a position pick a zone, whose pieces are equal and a power of two wide.

    So shifts find the piece. One zone is a uniform grid. A piece may be wider than a zone.
    """

    zone_bits: int
    levels: Ints  # of the pieces in each zone

    @classmethod
    def of(cls, axis: Axis, zone_bits: int, levels: Ints) -> Self:
        zone, ends = 2 ** (POSITION_BITS - zone_bits), []
        for k, width in enumerate(2 ** (POSITION_BITS - levels)):
            ends.append(np.arange(k * zone // width * width, (k + 1) * zone, width) + width)
        edges = np.unique(np.concatenate([[0], *ends]))
        return cls(axis, edges[: np.searchsorted(edges, axis.end) + 1], zone_bits, levels)

    @property
    def zone_shift(self) -> int:
        return POSITION_BITS - self.zone_bits

    @cached_property
    def offsets(self) -> Ints:
        """For each zone: a piece's index, less the top `level` bits of its position."""
        starts = np.arange(len(self.levels)) << self.zone_shift
        pieces = np.searchsorted(self.edges, starts, "right") - 1
        return pieces - (starts >> (POSITION_BITS - self.levels))

    @cached_property
    def stored_offsets(self) -> tuple[NDArray[np.signedinteger], int]:
        """Less a bias, in the smallest type that holds them; and that bias, which is mostly 0."""
        kind = next(
            k for k in (np.int8, np.int16, np.int32) if np.ptp(self.offsets) < 2 ** np.iinfo(k).bits
        )
        ends = np.iinfo(kind)
        bias = int(np.clip(0, self.offsets.max() - ends.max, self.offsets.min() - ends.min))
        return (self.offsets - bias).astype(kind), bias

    def cost(self) -> tuple[int, int]:
        stored, bias = self.stored_offsets
        zones = 6 * (self.zone_bits > 0) + (stored.itemsize > 1) + bool(bias)
        return 14 + zones, len(stored) + stored.nbytes


@dataclass(frozen=True, eq=False)
class Knots(Grid):
    """Pieces of any width, found by bisection. They can end on a corner or a pinned point."""

    def stretches(self) -> tuple[Ints, Ints]:
        """For each piece, the shift and the gain that turn its width into 16 bits of the way.

        The way is top + top · gain / 2¹⁶, where top is the high half of distance · 2^shift.
        """
        longest = np.diff(self.edges) - 1
        shifts = POSITION_BITS - np.frexp(longest)[1].astype(np.int64)
        tops = longest << shifts >> FRACTION_BITS
        return shifts, (2**POSITION_BITS - 1) // tops - 2**FRACTION_BITS

    def cost(self) -> tuple[int, int]:
        return 28 + 6 * (self.pieces - 1).bit_length(), 7 * self.pieces


@dataclass(frozen=True)
class Storage:
    """How a table's values are kept."""

    bits: int
    long_steps: bool  # whether neighbours may differ by over MAX_STEP, at twice the products


STORAGES = Storage(16, False), Storage(32, False), Storage(32, True)


@dataclass(frozen=True, eq=False)
class Heights:
    """One output. (`base` + what is interpolated) / 2^point is y · `ten`, or −log₂ y."""

    ten: float
    values: Ints  # along each axis, `degree` for each piece and one more
    base: int
    point: int

    @classmethod
    def rounding(cls, values: Floats, ten: float, table: "Lookup", column: Output) -> Self:
        """With the finest last bit at which the values and their steps fit the table's storage."""
        storage = table.storage
        step = max(np.abs(np.diff(values, axis=k)).max() for k in range(values.ndim))
        least = [
            0.0 if storage.long_steps else step / MAX_STEP,
            np.ptp(values) / (2**storage.bits - 2),
            max(np.abs(values).max(), (column.period or 0) * ten) / _ROOM,
        ]
        point = -math.frexp(max(least))[1]
        point = min(point, OCTAVE_POINT) if in_octaves(column) else point
        # Each round of interpolation rounds down, by half a bit on average.
        rounded = np.rint(np.ldexp(values, point) + table.degree * values.ndim / 2).astype(np.int64)
        base = int(rounded.min()) if storage.bits == 16 else 0
        return cls(ten, rounded - base, base, point)


@dataclass(frozen=True, eq=False)
class Lookup:
    grids: tuple[Grid, ...]
    degree: int
    storage: Storage
    heights: tuple[Heights, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(grid.pieces * self.degree + 1 for grid in self.grids)

    @property
    def bits(self) -> int:
        return self.storage.bits

    def cost(self, outputs: int) -> tuple[int, int]:
        """About the instructions and bytes of a `_q` call on a Cortex-M0."""
        points, inputs = self.degree + 1, len(self.grids)
        interpolations = (1 + points * (inputs - 1)) * self.degree * points // 2
        each = 9 if self.storage.long_steps else 4
        an_output = each * interpolations + points**inputs + 2 * (self.bits == 16) + 3
        finding, edges = np.sum([grid.cost() for grid in self.grids], axis=0).tolist()
        logs = 30 * sum(grid.axis.octaves for grid in self.grids)
        instructions = 8 + finding + logs + outputs * an_output
        values = outputs * math.prod(self.shape) * self.bits // 8
        return instructions, 3 * instructions + edges + values


def put_in_order(values: Floats, degree: int, rising: bool) -> None:
    """Make the values of neighbouring pieces monotone along the first axis, in place.

    Those at the edges lie on the model, so it is the inner ones that give way.
    """
    onward, back = (np.maximum, np.minimum) if rising else (np.minimum, np.maximum)
    edges = onward.accumulate(values[::degree])
    for inner in range(1, degree):
        values[inner::degree] = back(values[inner::degree], edges[1:])
    onward.accumulate(values, out=values)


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
