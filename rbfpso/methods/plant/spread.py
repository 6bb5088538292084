"""How far the folds' models part on inputs that none of them has seen.

Held-out stretches have inputs much like their neighbours', so models that agree on them may still
differ on the next run. The record's inputs, played backwards, have the same range and pace in a new
order. Each fold's model lacks a quarter of the record, so by the jackknife (Efron and Stein, 1981)
the variance of a fit to all of it is about the mean square difference between two of them.

A step test played backwards has only the same few levels again, and a curve may do anything between
those. So a driver that was stepped is stepped anew, through levels that cover its range evenly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import numpy as np

from rbfpso.methods.plant.checks import LONGEST_RUN, STRETCHES, WARMUP
from rbfpso.methods.plant.family import Candidate
from rbfpso.methods.plant.record import Record
from rbfpso.methods.plant.step_tests import is_stepped
from rbfpso.model import Floats
from rbfpso.model.dynamics import held


@dataclass(frozen=True, eq=False)
class NewRun:
    """A made-up run. It begins as the first recording did, with that recording's warm-up."""

    drivers: Floats  # [samples, drivers]
    warmup: Floats  # [samples, outputs]
    has_new_levels: bool
    _responses: dict[Candidate, Floats] = field(default_factory=dict)

    @classmethod
    def like(cls, record: Record) -> Self:
        """The first recording's drivers backwards, with new levels for those that were stepped.

        The run is no longer than that, since two discharges in a row would empty a cell twice.
        """
        u, y = np.hsplit(np.vstack(record.recordings), [len(record.timeline.dataset.inputs)])
        u = held(held(u)[::-1])[::-1]  # a missing value is the last one, or else the next
        samples = min(len(record.recordings[0]), LONGEST_RUN)
        warmup, new = y[: min(WARMUP, samples)], u[:samples][::-1].copy()
        stepped = [k for k, driver in enumerate(u.T) if is_stepped(driver)]
        for turn, k in enumerate(stepped):
            new[:, k] = u[:, k].min() + np.ptp(u[:, k]) * _even_steps(samples, turn)
        return cls(np.vstack([u[: len(warmup)], new]), warmup, bool(stepped))

    def variance(self, winners: Sequence[Candidate]) -> Floats:
        """[outputs]: the mean square difference of two folds' models here, in the user's units.

        It is a median over the pairs of models, and then over time. That leaves out where a model
        is lost only because its fold held the one stretch that showed some behaviour. With new
        levels it is a mean over time, since a user may hold a driver at any of them.
        """
        runs = [self._response(each) for each in winners]
        squares = np.array([(one - other) ** 2 for one, other in combinations(runs, 2)])
        count = 1 if self.has_new_levels else min(STRETCHES, squares.shape[1])
        stretches = np.array_split(squares, count, axis=1)
        return np.median([np.median(part.mean(axis=1), axis=0) for part in stretches], axis=0)

    def _response(self, candidate: Candidate) -> Floats:
        """[samples, outputs], after the warm-up. A candidate may win in many tiers."""
        if candidate not in self._responses:
            state = candidate.model.start(self.drivers, self.warmup)
            state.history[:, len(state.columns) :] = candidate.start
            run = state.advance(self.drivers, self.warmup)[0]
            self._responses[candidate] = run[len(self.warmup) :]
        return self._responses[candidate]


def _even_steps(samples: int, turn: int) -> Floats:
    """[samples]: one level in 0..1 for each stretch. Each `turn` takes them in another order."""
    levels = (np.random.default_rng(turn).permutation(STRETCHES) + 0.5) / STRETCHES
    return np.asarray(levels[np.arange(samples) * STRETCHES // samples])
