"""What makes a model dynamic: which past sample each of its inputs is, and its hidden states.

A hidden state is an output of the network that is never measured, and is fed back at lag 1. With
drivers u, targets y and states x, one pass through the network gives

    (y[t], x[t]) = network(u[t], u[t-1], ..., y[t-1], ..., x[t-1])

So x[t-1] is the state that a step finds and x[t] the one that it leaves. The textbook's x⁺ = A x +
B u, y = C x + D u is the network whose inputs are u[t] and x[t-1], with linear monomials alone.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import compress
from typing import Annotated

import numpy as np
from msgspec import Meta

from rbfpso.limits import MAX_INPUTS, MAX_LAG
from rbfpso.model.observer import Observer
from rbfpso.model.scaling import Output
from rbfpso.model.stage import Flags, Floats, Ints, Name, Positive

MAX_STATES = 16

_BLOCK_ROWS = 4096  # a block of lagged rows stays in the cache while its columns are filled


@dataclass(frozen=True)
class Lag:
    """The value of `column`, `delay` samples ago."""

    column: Name
    delay: Annotated[int, Meta(ge=0, le=MAX_LAG)]

    @property
    def name(self) -> str:
        return f"{self.column}[t-{self.delay}]" if self.delay else f"{self.column}[t]"


@dataclass(frozen=True)
class Dynamics:
    """`lags[i]` is the model's input i; its column is a driver, a target or a hidden state.

    `drivers` are the selected non-target columns in file order: the `u` of a step, whether or not
    a lag reads them. `sample_period` is in the time column's unit, seconds for date-times.
    `states` scale the network's outputs that follow the targets. Each one's offset is its resting
    value, and the limits of the input that reads it keep it bounded. Without an `observer`, a
    measurement only takes the place of the last prediction.
    """

    drivers: Annotated[tuple[Name, ...], Meta(max_length=MAX_INPUTS)]
    lags: tuple[Lag, ...]
    sample_period: Positive | None = None
    states: Annotated[tuple[Output, ...], Meta(max_length=MAX_STATES)] = ()
    observer: Observer | None = None

    @property
    def longest_lag(self) -> int:
        return max(lag.delay for lag in self.lags)

    def depths(self, used: Flags) -> dict[str, int]:
        """The longest lag of each column that the network reads; `used` is [inputs]."""
        depths: dict[str, int] = {}
        for lag in compress(self.lags, used):
            depths[lag.column] = max(lag.delay, depths.get(lag.column, 0))
        return depths

    def check_hidden(self, targets: Sequence[str], used: Flags) -> None:
        """Raise ValueError unless the hidden states and the observer suit the network."""
        hidden = [state.name for state in self.states]
        if any(lag.delay != 1 for lag in self.lags if lag.column in hidden):
            raise ValueError("a hidden state is read at a lag other than 1")
        if self.observer:
            self.observer.check(self.drivers, targets, len(hidden), self.depths(used))

    def hidden_parts(self) -> list[object]:
        """The states and the observer as plain values, for a fingerprint. Empty without them."""
        states = [(s.range, s.offset, s.scale, s.transform.key, s.bounds) for s in self.states]
        return [*states, astuple(self.observer)] if self.observer else [*states]

    def feedback(self, outputs: Sequence[str]) -> tuple[Ints, Ints]:
        """[inputs] twice: the output that each input repeats, or −1 for a driver, and its delay."""
        places = {name: i for i, name in enumerate(outputs)}
        sources = [places.get(lag.column, -1) for lag in self.lags]
        return np.array(sources), np.array([lag.delay for lag in self.lags])


def lagged(values: Floats, columns: Sequence[str], lags: Sequence[Lag], rows: Ints) -> Floats:
    """[samples, columns] -> [len(rows), lags]: what each lag reads at those samples."""
    x = np.empty((len(rows), len(lags)))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        for i, lag in enumerate(lags):
            x[block, i] = values[rows[block] - lag.delay, columns.index(lag.column)]
    return x


def held(values: Floats) -> Floats:
    """[samples, columns], with each value that is not finite replaced by the last that was."""
    latest = np.maximum.accumulate(np.arange(len(values))[:, None] * np.isfinite(values))
    return np.take_along_axis(values, latest, axis=0)
