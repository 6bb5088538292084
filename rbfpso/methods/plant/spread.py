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


def model_variance(winners: Sequence[Candidate], record: Record) -> Floats:
    """[outputs], in the user's units squared.

    Each run begins as the first recording did, and then takes its inputs from last to first. It
    takes no more, since two discharges in a row would empty a cell twice.

    The result is a median over the pairs of models, and then over time. That leaves out where a
    model is lost only because its fold held the one stretch that showed some behaviour.
    """
    u, y = np.hsplit(np.vstack(record.recordings), [len(record.timeline.dataset.inputs)])
    u = held(held(u)[::-1])[::-1]  # a missing value is the last one, or else the next
    samples = min(len(record.recordings[0]), LONGEST_RUN)
    warmup = y[: min(WARMUP, samples)]
    u = np.vstack([u[: len(warmup)], u[:samples][::-1]])
    runs = [_free_run(each, u, warmup) for each in winners]
    squares = np.array([(one - other) ** 2 for one, other in combinations(runs, 2)])
    stretches = np.array_split(squares, min(STRETCHES, squares.shape[1]), axis=1)
    return np.median([np.median(part.mean(axis=1), axis=0) for part in stretches], axis=0)


def _free_run(candidate: Candidate, u: Floats, warmup: Floats) -> Floats:
    """[samples, outputs], after the warm-up."""
    state = candidate.model.start(u, warmup)
    state.history[:, len(state.columns) :] = candidate.start
    return state.advance(u, warmup)[0][len(warmup) :]
