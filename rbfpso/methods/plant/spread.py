"""How far the folds' models part on inputs that none of them has seen.

Held-out stretches have inputs much like their neighbours', so models that agree on them may still
differ on the next run. The record's inputs, played backwards, have the same range and pace in a new
order. Each fold's model lacks a quarter of the record, so by the jackknife (Efron and Stein, 1981)
the variance of a fit to all of it is about the mean square difference between two of them.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rbfpso.methods.plant.checks import LONGEST_RUN, STRETCHES, WARMUP
from rbfpso.methods.plant.family import Candidate
from rbfpso.methods.plant.record import Record
from rbfpso.model import Floats
from rbfpso.model.dynamics import held


class Spread:
    """Each run begins as the record did, and then takes the record's inputs from last to first."""

    def __init__(self, record: Record) -> None:
        drivers = len(record.timeline.dataset.inputs)
        u, y = np.hsplit(np.vstack(record.recordings), [drivers])
        self._warmup = y[:WARMUP]
        u = held(np.vstack([u[:WARMUP], u[:LONGEST_RUN][::-1]]))
        self._u = held(u[::-1])[::-1]  # for a driver that is missing at first
        self._scales = record.checks.scales
        self._runs: dict[Candidate, Floats] = {}

    def variance(self, winners: Sequence[Candidate]) -> Floats:
        """[outputs], standardised.

        It is a median over the pairs and then over time. That leaves out where one model is lost
        only because its fold held the one stretch that showed some behaviour.
        """
        squares = np.array([(a - b) ** 2 for a, b in combinations(map(self._run, winners), 2)])
        stretches = np.array_split(squares, min(STRETCHES, squares.shape[1]), axis=1)
        return np.median([np.median(part.mean(axis=1), axis=0) for part in stretches], axis=0)

    def _run(self, candidate: Candidate) -> Floats:
        """[samples, outputs], standardised, after the warm-up."""
        if candidate not in self._runs:
            state = candidate.model.start(self._u, self._warmup)
            state.history[:, len(state.columns) :] = candidate.start
            y = state.advance(self._u, self._warmup)[0]
            self._runs[candidate] = y[len(self._warmup) :] / self._scales
        return self._runs[candidate]
