"""The first and last stages: how each column passes between the user's units and the network's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from rbfpso.model.stage import Error, Flags, Floats, Name, Number, Positive, Statuses
from rbfpso.model.transforms import IDENTITY, LOGARITHM, Transform

OK, OUT_OF_RANGE, INVALID = 0, 1, 2
SCALED_LIMIT = 2.0  # a scaled input spans ±1 in training, and at most ±2 at its limits

_FLOAT32 = np.finfo(np.float32)


def _nearest(value: Floats | float) -> float:
    return float(np.float32(value))


def _outward(low: float, high: float) -> tuple[float, float]:
    """The tightest float32 interval around [low, high]."""
    below, above = np.clip([low, high], _FLOAT32.min, _FLOAT32.max).astype(np.float32)
    if float(below) > low:
        below = np.nextafter(below, _FLOAT32.min)
    if float(above) < high:
        above = np.nextafter(above, _FLOAT32.max)
    return float(below), float(above)


def _widened(low: float, high: float, transform: Transform, reach: float) -> tuple[float, float]:
    """The float32 interval with the same middle and `reach` times the span, once transformed."""
    margin = (reach - 1) * float(transform.forward(high, low)) / 2
    lowest = max(float(transform.inverse(-margin, low)), min(low, transform.least))
    return _outward(lowest, float(transform.inverse(margin, high)))


@dataclass(frozen=True)
class Input:
    """z = (f(x) − f(offset)) / scale for x within the limits, where f is the transform.

    The range maps to about ±1. Range, limits and offset are float32 values, so every back end
    compares and centres alike.

    An input with a `period` is an angle. Its limits are one turn, and x is first wrapped into
    [limits[0], limits[0] + period). Its range is the arc that the data cover, or all of the turn.
    """

    name: Name
    range: tuple[Number, Number]
    limits: tuple[Number, Number]
    offset: Number
    scale: Positive
    transform: Transform = IDENTITY
    period: Positive | None = None

    @classmethod
    def angle(cls, name: str, period: float, start: float, arc: float) -> Self:
        """The angle whose training values run from `start` over an `arc`, of at most a period."""
        middle = start + arc / 2
        first, _ = _outward(middle - period / 2, middle)
        limits = _outward(first, first + period)
        covered = limits if arc >= period else _outward(start, start + arc)
        return cls(name, covered, limits, _nearest(middle), period / 2, period=float(period))

    @property
    def turn_start(self) -> float:
        """The least value that an angle is wrapped to."""
        return self.limits[0]

    @classmethod
    def spanning(cls, name: str, low: float, high: float, transform: Transform = IDENTITY) -> Self:
        """The input whose training values run from `low` to `high`."""
        low, high = _outward(low, high)
        half = float(transform.forward(high, low)) / 2
        offset = _nearest(transform.inverse(half, low))
        limits = _widened(low, high, transform, SCALED_LIMIT)
        return cls(name, (low, high), limits, offset, half or 1.0, transform)

    @lru_cache(maxsize=1024)  # noqa: B019 (a search asks again and again)
    def for_degree(self, degree: float) -> Self:
        """With limits at which a monomial of this degree is no larger than a bare input at ±2."""
        if self.period:
            return self
        reach = SCALED_LIMIT ** (1 / max(degree, 1))
        return replace(self, limits=_widened(*self.range, self.transform, reach))


@dataclass(frozen=True)
class Pin:
    """A point that an output meets exactly. An input that is None may have any value."""

    inputs: tuple[Number | None, ...]
    value: Number


@dataclass(frozen=True)
class Output:
    """y = f⁻¹(f(offset) + scale · t), where f is the transform; then held within `bounds`.

    The offset and the bounds are float32 values. Exports read how well the model does: they may
    add little to its `rmse`, and with a `max_error`, only what `worst_error` leaves of it.

    An output with a `period` is an angle, and is wrapped into [turn_start, turn_start + period).
    Its range is that turn, and it has neither a transform nor bounds.
    """

    name: Name
    range: tuple[Number, Number]
    offset: Number
    scale: Positive
    transform: Transform = IDENTITY
    bounds: tuple[Number | None, Number | None] = (None, None)
    rmse: Error = 0.0  # the lesser of the training and validation errors, of f(y)
    worst_error: Error | None = None  # on every row that `max_error` must hold for
    max_error: Positive | None = None
    increasing: tuple[Name, ...] = ()  # the inputs that it never falls with, within their ranges
    decreasing: tuple[Name, ...] = ()
    relative: bool = False  # whether `worst_error` and `max_error` are shares of the reading
    period: Positive | None = None
    pins: tuple[Pin, ...] = ()
    # These let an export keep the accuracy of small readings. Both leave out readings of zero.
    worst_share: Error | None = None  # the largest error on a row, as a share of its reading
    least_size: Error = 0.0  # the size of the smallest reading

    def as_angle(self, period: float, centred: bool) -> Self:
        """Wrapped into [0, period) or, if `centred`, into [−period / 2, period / 2)."""
        start = -period / 2 if centred else 0.0
        return replace(self, range=_outward(start, start + period), period=float(period))

    @property
    def turn_start(self) -> float:
        """The least value that an angle is wrapped to."""
        return -self.period / 2 if self.period and self.range[0] < 0 else 0.0

    @classmethod
    def standardising(cls, name: str, values: Floats, transform: Transform = IDENTITY) -> Self:
        """The output that gives the transformed `values` a mean of 0 and a deviation of 1."""
        ends = _outward(float(values.min()), float(values.max()))
        u = transform.forward(values, transform.origin)
        offset = _nearest(transform.inverse(u.mean(), transform.origin))
        # An inverse may overflow, or reach the edge of the domain, so it is always bounded.
        bounds = (None, None) if transform.linear else _widened(*ends, transform, SCALED_LIMIT)
        return cls(name, ends, offset, float(u.std()), transform, bounds)

    @classmethod
    def exponential(cls, name: str, low: float, high: float) -> Self:
        """y = low · exp(t), held from `low` to `high`: a size that must stay positive."""
        ends = _nearest(low), _nearest(high)
        return cls(name, ends, ends[0], 1.0, LOGARITHM, ends)

    @property
    def span(self) -> float:
        return self.range[1] - self.range[0]

    @property
    def warped_span(self) -> float:
        """The span on the scale that the network works on."""
        return float(self.transform.forward(self.range[1], self.range[0]))


def wrapped(angles: Floats, start: float, period: float) -> Floats:
    """Moved by whole periods into [start, start + period). What is not finite becomes NaN."""
    with np.errstate(invalid="ignore"):
        # The first remainder is exact, however large the angle. Subtracting first would round it.
        within = np.mod(np.mod(angles, period) - start, period)
    # An angle a hair below the start is rounded up to a whole period.
    moved = start + np.where(within == period, 0.0, within)
    # One that is already in the turn keeps its every bit, as it does in the exports.
    return np.where((angles >= start) & (angles < start + period), angles, moved)


def differences(outputs: Sequence[Output], predicted: Floats, measured: Floats) -> Floats:
    """predicted − measured, [..., outputs]. That of an angle goes the short way round."""
    difference = np.subtract(predicted, measured, dtype=float)
    for k, column in enumerate(outputs):
        if column.period:
            difference[..., k] = wrapped(difference[..., k], -column.period / 2, column.period)
    return difference


class _Columns:
    """The transforms and scaling of several columns at once."""

    def __init__(self, columns: Sequence[Input | Output], limits: Floats) -> None:
        self.columns = tuple(columns)
        # Plain columns are centred all at once, and the others are transformed one at a time.
        self._transformed = [(i, c) for i, c in enumerate(columns) if not c.transform.linear]
        self._offset = np.array([[c.offset if c.transform.linear else 0.0] for c in columns])
        self._scale = np.array([[column.scale] for column in columns])
        self._gain = 1 / self._scale
        self._turns = [(i, c.turn_start, c.period) for i, c in enumerate(columns) if c.period]
        self._lowest, self._highest = limits.T[:, :, None].copy()

    def wrapped(self, values: Floats) -> Floats:
        """With each angle in its own turn."""
        if self._turns:
            values = values.astype(float)
            for i, start, period in self._turns:
                values[i] = wrapped(values[i], start, period)
        return values

    def scaled(self, values: Floats) -> Floats:
        """From the user's units, with no wrap and no clamp."""
        scaled = np.subtract(values, self._offset, order="C")
        for i, column in self._transformed:
            scaled[i] = column.transform.forward(scaled[i], column.offset)
        scaled *= self._gain
        return scaled

    def unscaled(self, scaled: Floats) -> Floats:
        """To the user's units, with no clamp."""
        values = scaled * self._scale
        for i, column in self._transformed:
            values[i] = column.transform.inverse(values[i], column.offset)
        values += self._offset
        return values

    def clamped(self, values: Floats) -> Floats:
        """A NaN is replaced too."""
        return np.fmin(np.fmax(values, self._lowest), self._highest)

    def _units(self, values: Floats) -> Floats:
        """[columns, columns, rows]: the user's units per scaled unit, or 0 beyond the limits."""
        clamped = self.clamped(values)
        units = self._scale * (values == clamped)
        for i, column in self._transformed:
            units[i] *= column.transform.inverse_slope(clamped[i])
        return np.eye(len(units))[:, :, None] * units


class InputStage(_Columns):
    """Wrap, clamp, transform and scale."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        super().__init__(inputs, np.array([column.limits for column in inputs]))
        self._low, self._high = np.array([column.range for column in inputs]).T[:, :, None].copy()

    def forward(self, x: Floats) -> Floats:
        return self.scaled(self.clamped(self.wrapped(x)))

    def jacobian(self, x: Floats) -> Floats:
        units = self._units(self.wrapped(x))
        return np.divide(1, units, out=units, where=units != 0)

    def bounds(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        ends = np.column_stack([low, high])
        for i, start, period in self._turns:
            ends[i] = start, start + period
        least, most = self.scaled(self.clamped(ends)).T
        return least, most

    def status(self, x: Floats, used: Flags) -> Statuses | None:
        """[rows], from the inputs in use; or None if no input of any row needs a wrap or clamp."""
        x = self.wrapped(x)
        if (inside := (x >= self._low) & (x <= self._high)).all() and not self._turns:
            return None
        finite = np.isfinite(x[used]).all(axis=0)
        return np.where(finite, ~inside[used].all(axis=0), INVALID).astype(np.int32)


class OutputStage(_Columns):
    """Unscale, undo the transform, and saturate or wrap."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        bounds = np.array([column.bounds for column in outputs], float)  # None becomes NaN
        super().__init__(outputs, np.where(np.isnan(bounds), [-np.inf, np.inf], bounds))
        self._saturates = np.isfinite(bounds).any()

    def forward(self, t: Floats) -> Floats:
        y = self.unscaled(t)
        return self.wrapped(self.clamped(y) if self._saturates else y)

    def jacobian(self, t: Floats) -> Floats:
        return self._units(self.unscaled(t))

    def bounds(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        ends = self.forward(np.column_stack([low, high]))
        for i, start, period in self._turns:
            ends[i] = start, start + period
        return ends[:, 0], ends[:, 1]
