"""The one measure of every candidate plant: free runs, scored where its fit saw no measurement.

The record is cut into stretches, which are dealt out to the folds in turn. A run starts at each
stretch, as a user's would, from a short warm-up, and goes on for several stretches. So it shows the
cost of a start that is hard to estimate, and of a drift. With a validation file, its recordings are
the runs, and every candidate is fitted to the whole record.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from rbfpso.fit.lags import Timeline
from rbfpso.fit.runs import relative_weights, unfed
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.model import Flags, Floats, Ints, Model
from rbfpso.model.dynamics import lagged
from rbfpso.model.state import State, feed_back

FOLDS = 4  # each is a whole search, and still sees three quarters of the record
STRETCHES = 8  # two for each fold, so that a fold misses no whole regime
WARMUP = 20  # samples that a user measures before a free run
_RUN_STRETCHES = 4  # the length of each run but the first, which covers the record
LONGEST_RUN = 8192  # samples: this bounds the time that scoring takes
_ALWAYS_FITTED, _NEVER_FITTED = -1, -2  # in place of a stretch


@dataclass(frozen=True, eq=False)
class Checks:
    """Runs on a timeline, end to end. `rows` has their measurements, and no inputs."""

    timeline: Timeline
    rows: Rows  # the origins are places in the timeline
    firsts: Ints  # [runs + 1]: each run's first row, and the number of rows
    history: Ints  # [runs]: the unbroken samples before each, for its warm-up
    stretches: Ints  # [rows]
    scales: Floats  # [outputs]
    horizon: int | None

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        data: TrainingSet,
        fitted: Ints,
        stretches: Ints,
        horizon: int | None,
    ) -> Self:
        """On `data`, or on its validation rows, which then lie in `timeline`.

        The search fits only the origins `fitted`, which belong to these `stretches`.
        """
        assert data.dynamics is not None
        rows = data.given_validation or data.rows
        breaks = np.flatnonzero(np.diff(rows.origin, prepend=-2) != 1)
        ends = np.append(breaks[1:], len(rows.origin))
        labels, begins, length = np.full(len(rows.origin), _NEVER_FITTED), breaks, ends - breaks
        if data.given_validation is None:
            labels[np.searchsorted(rows.origin, fitted)] = stretches
            recorded = np.flatnonzero(labels != _ALWAYS_FITTED)
            spread = recorded[np.arange(STRETCHES) * len(recorded) // STRETCHES]
            evenly = np.linspace(0, len(breaks) - 1, 2 * STRETCHES).astype(int)
            begins = np.union1d(spread, np.maximum(breaks[evenly], recorded[0]))
            lengths = np.full(len(begins), -(-len(recorded) * _RUN_STRETCHES // STRETCHES))
            lengths[0] = len(recorded)
            length = np.minimum(lengths, LONGEST_RUN)
        piece = np.searchsorted(breaks, begins, "right") - 1
        runs = list(map(np.arange, begins, np.minimum(begins + length, ends[piece])))
        places = np.concatenate(runs)
        weight = None if rows.weight is None else rows.weight[places]
        y = np.where(labels[places, None] == _ALWAYS_FITTED, np.nan, rows.y[places])
        return cls(
            timeline,
            Rows(np.empty((len(places), 0)), y, rows.origin[places], weight),
            np.cumsum([0, *map(len, runs)]),
            begins - breaks[piece] + data.dynamics.longest_lag,
            labels[places],
            np.array([column.scale for column in data.outputs]),
            horizon,
        )

    @cached_property
    def measured(self) -> Flags:
        """[rows]: those with a measurement of some target."""
        return np.asarray(np.isfinite(self.rows.y).any(axis=1))

    def unseen(self, fold: int) -> Flags:
        """[rows]: the measured ones that a fit of this fold has not seen."""
        return self.measured & (held_out(self.stretches, fold) | (self.stretches == _NEVER_FITTED))

    def warmups(self, least: int = 0) -> list[Ints]:
        """For each run, the places in the timeline of its warm-up.

        That has `least` samples or more, and two measurements, as far as the recording goes back.
        """
        length = max(WARMUP, 2 * self.timeline.spacing, least)
        begins = self.rows.origin[self.firsts[:-1]]
        return list(map(np.arange, begins - np.minimum(self.history, length), begins))

    def runs(self) -> list[Ints]:
        """For each run, its places in the timeline."""
        return [self.rows.origin[first:end] for first, end in pairwise(self.firsts)]

    def of_lags(self, model: Model) -> Floats:
        """`squares` for a model without hidden states, whose runs start from the measured lags."""
        assert model.dynamics is not None
        timeline, places = self.timeline, np.arange(len(self.rows.origin))
        x = lagged(
            timeline.complete, timeline.dataset.columns, model.dynamics.lags, self.rows.origin
        )
        apart = places + np.searchsorted(self.firsts, places, "right")
        x = unfed(model, Rows(x, self.rows.y, apart), self.horizon)
        return self.squares(feed_back(model, x))

    def of_observed(self, model: Model) -> Floats:
        """`squares` for a model whose own observer starts each run, from its warm-up.

        No warm-up is shorter than the model's default, which covers its dead time. Near the start
        of a recording, it may therefore reach into the run.
        """
        timeline, default, predicted = self.timeline, State(model).warmup, []
        drivers = list(map(timeline.dataset.columns.index, timeline.dataset.inputs))
        for warmup, run in zip(self.warmups(default), self.runs(), strict=True):
            places = np.append(warmup, run)
            u = timeline.complete[places][:, drivers]
            measured = timeline.y[places[: max(len(warmup), default)]]
            predicted.append(model.start(u, measured).advance(u, measured)[0][len(warmup) :])
        return self.squares(np.vstack(predicted))

    def squares(self, predicted: Floats) -> Floats:
        """[rows, outputs]: standardised and weighted, and NaN where nothing was measured."""
        squares = ((predicted - self.rows.y) / self.scales) ** 2 * self._weights
        return squares.astype(np.float32)

    @cached_property
    def _weights(self) -> Floats:
        return relative_weights(self.rows)


def stretches_of(recorded: Flags) -> Ints:
    """[rows]: equal stretches of the rows that were recorded. The others are never held out."""
    stretches = np.full(len(recorded), _ALWAYS_FITTED)
    stretches[recorded] = np.arange(recorded.sum()) * STRETCHES // max(recorded.sum(), 1)
    return stretches


def held_out(stretches: Ints, fold: int) -> Flags:
    return (stretches >= 0) & (stretches % FOLDS == fold)
