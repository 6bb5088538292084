"""How each column passes between the user's units and the network's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rbfpso.network import Floats

_FLOAT32 = np.finfo(np.float32)


def _nearest(value: float) -> float:
    return float(np.float32(value))


def _outward(low: float, high: float) -> tuple[float, float]:
    """The tightest float32 interval around [low, high]."""
    below, above = np.clip([low, high], _FLOAT32.min, _FLOAT32.max).astype(np.float32)
    if float(below) > low:
        below = np.nextafter(below, _FLOAT32.min)
    if float(above) < high:
        above = np.nextafter(above, _FLOAT32.max)
    return float(below), float(above)


@dataclass(frozen=True)
class Input:
    """z = (x − offset) / scale, or with `log`, ln(x / offset) / scale, for x within the limits.

    The range maps to about ±1 and the limits to ±2. Range, limits and offset are float32 values, so
    every back end compares and centres alike.
    """

    name: str
    range: tuple[float, float]
    limits: tuple[float, float]
    offset: float
    scale: float
    log: bool = False

    @classmethod
    def spanning(cls, name: str, low: float, high: float, log: bool = False) -> Self:
        """The input whose training values run from `low` to `high`."""
        low, high = _outward(low, high)
        if log:
            half = math.log(high / low) / 2
            lowest = max(low / math.exp(half), min(low, float(_FLOAT32.tiny)))
            limits = _outward(lowest, high * math.exp(half))
            offset = math.sqrt(low * high)
        else:
            half = (high - low) / 2
            limits = _outward(low - half, high + half)
            offset = low + half
        return cls(name, (low, high), limits, _nearest(offset), half or 1.0, log)


@dataclass(frozen=True)
class Output:
    """y = offset + scale · t, where t is the standardised target. The offset is a float32 value."""

    name: str
    range: tuple[float, float]
    offset: float
    scale: float

    @classmethod
    def standardising(cls, name: str, values: Floats) -> Self:
        """The output that gives `values` a mean of zero and a standard deviation of one."""
        bounds = _outward(float(values.min()), float(values.max()))
        return cls(name, bounds, _nearest(values.mean()), float(values.std()))

    @property
    def span(self) -> float:
        return self.range[1] - self.range[0]


class InputScaler:
    """The warp and scaling of several inputs at once."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._logs = [i for i, column in enumerate(inputs) if column.log]
        self._divisor = np.array([[inputs[i].offset] for i in self._logs])
        self._offset = np.array([[0.0 if column.log else column.offset] for column in inputs])
        self._gain = np.array([[1 / column.scale] for column in inputs])

    def __call__(self, x: Floats) -> Floats:
        """[rows, inputs], within the limits -> the same shape, stored column by column."""
        z = np.subtract(x.T, self._offset, order="C")
        if self._logs:
            z[self._logs] = np.log(z[self._logs] / self._divisor)
        z *= self._gain
        return z.T
