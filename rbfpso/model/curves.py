"""Variables that a network derives from its inputs: a curve of one, or the angle between two.

A network's variables are its scaled inputs, followed by these. Each reads only earlier variables.
Arrays of values are [variables, rows], as in every stage.

A curve is a cubic Hermite spline. On the piece from knot a to knot b, with s = (v − a) / (b − a),

    curve(v) = c₀ + c₁ s + c₂ s² + c₃ s³

where the four coefficients follow from the values and the slopes at the piece's two ends (de Boor,
A Practical Guide to Splines, chapter 4). Neighbouring pieces share a value but need not share a
slope, so a curve is continuous and can still hold a sharp corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from rbfpso.limits import MAX_KNOTS
from rbfpso.model.stage import Count, Flags, Floats, Ints, Number

_EVEN_TOLERANCE = 1e-9  # of a piece's width: knots that differ by less are only rounded differently


@dataclass(frozen=True)
class Curve:
    """A continuous piecewise cubic of the variable `source`. Past its end knots it runs straight.

    `slopes` has one pair for each piece: the slope at its start and at its end. Without any, the
    pieces are straight segments.
    """

    source: Count
    knots: Annotated[tuple[Number, ...], Meta(min_length=2, max_length=MAX_KNOTS)]
    values: tuple[Number, ...]
    slopes: tuple[tuple[Number, Number], ...] = ()

    @classmethod
    def through(
        cls, source: int, knots: Floats, values: Floats, slopes: Floats | None = None
    ) -> Self:
        """From arrays. `slopes` is [knots] for a smooth curve, or [pieces, 2] to allow corners."""
        pairs: list[tuple[float, float]] = []
        if slopes is not None:
            ends = np.column_stack([slopes[:-1], slopes[1:]]) if slopes.ndim == 1 else slopes
            pairs = [(start, end) for start, end in ends.tolist()]
        return cls(int(source), tuple(knots.tolist()), tuple(values.tolist()), tuple(pairs))

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)

    @cached_property
    def is_even(self) -> bool:
        """Whether the knots are evenly spaced, so that a piece is found without a search."""
        widths = np.diff(self.knots)
        return bool(np.ptp(widths) <= _EVEN_TOLERANCE * widths.mean())

    @property
    def parameters(self) -> int:
        """Its values, its distinct slopes, and its inner knots unless they are evenly spaced."""
        shared = sum(a[1] == b[0] for a, b in zip(self.slopes, self.slopes[1:], strict=False))
        inner_knots = 0 if self.is_even else len(self.knots) - 2
        return len(self.values) + 2 * len(self.slopes) - shared + inner_knots

    @cached_property
    def coefficients(self) -> Floats:
        """[pieces, 4]: c₀ to c₃ of each piece, for an s that runs from 0 to 1 across it."""
        values = np.array(self.values)
        rise = np.diff(values)
        if not self.slopes:
            return np.column_stack([values[:-1], rise, 0 * rise, 0 * rise])
        start, end = np.transpose(self.slopes) * np.diff(self.knots)
        square, cube = 3 * rise - 2 * start - end, start + end - 2 * rise
        return np.column_stack([values[:-1], start, square, cube])

    @cached_property
    def end_slopes(self) -> tuple[float, float]:
        """Those of the straight lines before the first knot and after the last."""
        if self.slopes:
            return self.slopes[0][0], self.slopes[-1][1]
        chords = (np.diff(self.values) / np.diff(self.knots)).tolist()
        return chords[0], chords[-1]

    def at(self, v: Floats) -> Floats:
        """The curve's value at each of these values of its source."""
        piece, distance = self._place(v)
        constant, first, second, third = self.by_distance
        value = third.take(piece)
        for coefficient in (second, first, constant):
            value *= distance
            value += coefficient.take(piece)
        return value

    def slope_at(self, v: Floats) -> Floats:
        """At a corner, this is the slope of the piece that starts there."""
        piece, distance = self._place(v)
        _, first, second, third = self.by_distance[:, piece]
        return first + distance * (2 * second + 3 * third * distance)

    def forward(self, variables: Floats) -> Floats:
        return self.at(variables[self.source])

    def gradient(self, variables: Floats) -> list[Floats]:
        """The derivative with respect to each of `sources`."""
        return [self.slope_at(variables[self.source])]

    def bounds(self, low: Floats, high: Floats) -> tuple[float, float]:
        """The least and the greatest value while each variable stays between `low` and `high`."""
        ends = low[self.source], high[self.source]
        values = self.at(np.clip([*ends, *self.knots, *self._turning_points], *ends))
        return float(values.min()), float(values.max())

    def rounding_gain(self, errors: Floats, uncentred: Flags) -> float:
        """The error in the value, in units of one rounding, given that of each variable.

        An `uncentred` variable is rounded in proportion to its size, so hardly at all near 0.
        """
        knots = np.array(self.knots)
        # A piece is steepest at one of its ends, or where it turns from convex to concave.
        steepest = np.abs(self.slope_at(self._inflections))
        if self.slopes:
            steepest = np.maximum(steepest, np.abs(self.slopes).max(axis=1))
        if uncentred[self.source]:
            steepest *= np.maximum(np.abs(knots[:-1]), np.abs(knots[1:]))
        return float(steepest.max() * errors[self.source] + np.abs(self.values).max())

    def reading(self, places: Sequence[int], units: Sequence[float]) -> Self:
        """The same function, where variable k is now units[k] times variable places[k]."""
        unit = units[self.source]
        return replace(
            self,
            source=places[self.source],
            knots=tuple(knot / unit for knot in self.knots),
            slopes=tuple((start * unit, end * unit) for start, end in self.slopes),
        )

    def _place(self, v: Floats) -> tuple[Ints, Floats]:
        """Each value's column of `by_distance`, and its distance from that piece's first knot."""
        piece = np.searchsorted(self._starts[1:], v, side="right")
        return piece, v - self._starts.take(piece)

    @cached_property
    def _starts(self) -> Floats:
        return np.array([self.knots[0], *self.knots])

    @cached_property
    def by_distance(self) -> Floats:
        """[4, pieces + 2]: coefficients of the distance, with a straight piece at each end."""
        inner = self.coefficients / np.diff(self.knots)[:, None] ** np.arange(4)
        before = [self.values[0], self.end_slopes[0], 0, 0]
        after = [self.values[-1], self.end_slopes[1], 0, 0]
        return np.vstack([before, inner, after]).T.copy()

    @cached_property
    def _turning_points(self) -> Floats:
        """Where a piece's slope c₁ + 2 c₂ s + 3 c₃ s² is zero, among other points of the pieces."""
        _, first, second, third = self.coefficients.T
        root = np.sqrt(np.maximum(second**2 - 3 * first * third, 0))
        # This form of the quadratic formula also holds where c₃ is zero.
        q = -(second + np.copysign(root, second))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self._within_pieces(np.array([first / q, q / (3 * third)]))

    @cached_property
    def _inflections(self) -> Floats:
        """Where a piece is steepest, if that is not at one of its ends."""
        _, _, second, third = self.coefficients.T
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return self._within_pieces(-second / (3 * third))

    def _within_pieces(self, s: Floats) -> Floats:
        """The source's values at these places in each piece, [..., pieces], as a flat array."""
        return (self.knots[:-1] + np.nan_to_num(s).clip(0, 1) * np.diff(self.knots)).ravel()


@dataclass(frozen=True)
class Phase:
    """The angle of two signals in quadrature, in half turns, from −1 to 1:

        atan2(gain · (variable `sine` − centre₀), variable `cosine` − centre₁) / π

    It jumps by 2 at one place in the turn, so whatever reads it must be periodic, or must wrap.
    """

    sine: Count
    cosine: Count
    centre: tuple[Number, Number]
    gain: Number

    @property
    def sources(self) -> tuple[int, ...]:
        return self.sine, self.cosine

    @property
    def parameters(self) -> int:
        return 3

    def forward(self, variables: Floats) -> Floats:
        return np.arctan2(*self._centred(variables)) / np.pi

    def gradient(self, variables: Floats) -> list[Floats]:
        """The derivative with respect to each of `sources`. At the very centre both are 0."""
        sine, cosine = self._centred(variables)
        squared_radius = sine**2 + cosine**2
        factor = 1 / (np.pi * np.where(squared_radius > 0, squared_radius, np.inf))
        return [self.gain * cosine * factor, -sine * factor]

    def bounds(self, low: Floats, high: Floats) -> tuple[float, float]:
        return -1.0, 1.0

    def rounding_gain(self, errors: Floats, uncentred: Flags) -> float:
        """On the circle that the signals trace, whose radius is about 1 in scaled inputs."""
        return float(1 + (abs(self.gain) * errors[self.sine] + errors[self.cosine]) / np.pi)

    def reading(self, places: Sequence[int], units: Sequence[float]) -> Self:
        """The same function, where variable k is now units[k] times variable places[k]."""
        of_sine, of_cosine = units[self.sine], units[self.cosine]
        return replace(
            self,
            sine=places[self.sine],
            cosine=places[self.cosine],
            centre=(self.centre[0] / of_sine, self.centre[1] / of_cosine),
            gain=self.gain * of_sine / of_cosine,
        )

    def _centred(self, variables: Floats) -> tuple[Floats, Floats]:
        sine = self.gain * (variables[self.sine] - self.centre[0])
        return sine, variables[self.cosine] - self.centre[1]


Derived = Curve | Phase


def derived_bounds(derived: Sequence[Derived], low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """A box of the inputs -> a box of the inputs followed by the derived variables."""
    for each in derived:
        least, most = each.bounds(low, high)
        low, high = np.append(low, least), np.append(high, most)
    return low, high
