"""The record that a plant is fitted to, and the part of it that the searches use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from rbfpso.fit.lags import Timeline, time_scale
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.plant.checks import Checks, held_out, stretches_of
from rbfpso.methods.specs import bounded
from rbfpso.model import Flags, Floats, Ints, Lag
from rbfpso.options import Options

# A search takes about so many rows, in pieces of at least so many. Both grow for a slow plant.
_SEARCH_ROWS, _SEARCH_TIME_SCALES, _MOST_SEARCH_ROWS = 6144, 8, 16_384
_PIECE_ROWS = 1024
_MOST_THINNING = 8  # with sparse measurements, the search takes up to this many times the rows


@dataclass(frozen=True, eq=False)
class RowsFor:
    """`Timeline.training_set`, with the user's sample period, bounds and validation rows."""

    options: Options
    validation: Timeline | None

    def __call__(self, source: Timeline, lags: Sequence[Lag], for_runs: bool = True) -> TrainingSet:
        data = source.training_set(lags, for_runs, self.options.sample_period, self.validation)
        return replace(data, outputs=bounded(data.outputs, self.options))


@dataclass(frozen=True, eq=False)
class Record:
    """`sample` has every lag on offer, on evenly spread pieces of the record or on all of it."""

    timeline: Timeline
    assumed: Flags  # [timeline]: a steady start that was drawn out. It is fitted but not scored
    rows_for: RowsFor
    origins: Ints  # of all the rows that have those lags
    sample: TrainingSet
    stretches: Ints  # [rows of the sample]. With a validation file, no row is held out
    checks: Checks

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        assumed: Flags,
        rows_for: RowsFor,
        lags: Sequence[Lag],
        horizon: int | None,
    ) -> Self:
        data = sample = rows_for(timeline, lags)
        scale, thinning = time_scale(data.rows.y), 1 / np.isfinite(data.rows.y).mean()
        most = min(max(_SEARCH_ROWS, _SEARCH_TIME_SCALES * scale), _MOST_SEARCH_ROWS)
        length = min(max(_PIECE_ROWS, 2 * scale), most)
        most, length = (int(min(round(thinning), _MOST_THINNING) * n) for n in (most, length))
        if len(data) > most:
            starts = np.linspace(0, len(data) - length, most // length).astype(np.intp)
            sample = data.take((starts[:, None] + np.arange(length)).ravel())
        fitted = sample.rows.origin
        stretches = stretches_of(~assumed[fitted] & (rows_for.validation is None))
        checks = Checks.of(rows_for.validation or timeline, data, fitted, stretches, horizon)
        return cls(timeline, assumed, rows_for, data.rows.origin, sample, stretches, checks)

    @property
    def horizon(self) -> int | None:
        """The length of the user's runs, or None for free ones."""
        return self.checks.horizon

    def for_horizon(self, horizon: int) -> Self:
        return replace(self, checks=replace(self.checks, horizon=horizon))

    def on(self, timeline: Timeline, lags: Sequence[Lag]) -> Self:
        """The same record, with other values in its gaps or with other lags."""
        return self.of(timeline, self.assumed, self.rows_for, lags, self.horizon)

    @property
    def lags(self) -> tuple[Lag, ...]:
        assert self.sample.dynamics is not None
        return self.sample.dynamics.lags

    @cached_property
    def varying_drivers(self) -> list[str]:
        """Those that have a lag, and are not constant."""
        varying = {lag.column for lag in compress(self.lags, self.sample.varying)}
        return [name for name in self.timeline.dataset.inputs if name in varying]

    @cached_property
    def recordings(self) -> list[Floats]:
        """[samples, drivers + targets] each, as they were recorded."""
        firsts = np.flatnonzero(self.timeline.ages == 0)[1:]
        parts = (np.split(each, firsts) for each in (self.timeline.in_model_order, self.assumed))
        return [values[~assumed] for values, assumed in zip(*parts, strict=True)]

    @cached_property
    def time_scale(self) -> int:
        return time_scale(self.sample.rows.y[~self.assumed[self.sample.rows.origin]])

    def held(self, fold: int) -> Flags:
        """[rows of the sample]: those that a fit of this fold must not see."""
        return held_out(self.stretches, fold)
