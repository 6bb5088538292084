"""The free runs on which an aged plant is corrected and scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import median_filter

from rbfpso.model.likelihood import mistaken, robust_scale, soundness
from rbfpso.model.linearised import Linear
from rbfpso.model.stage import Flags, Floats
from rbfpso.model.state import Predictor, State

LONGEST_RUN = 6000  # samples: a longer recording is fitted in stretches
_MOST_RUNS = 6
_WARMUP = 20  # samples, or a quarter of a shorter recording
_NEIGHBOURS = 15  # whose median a glitch leaves, so that a burst of up to 7 is found
_UNSTABLE_GROWTH = 10.0  # a plant whose errors grow by more within a recording is run in bursts
_EXACT = 1e-6  # of a target's range: no model is taken to err by less


@dataclass(frozen=True)
class Run:
    """The observer is given `measured`, and `truth` is scored."""

    u: Floats
    measured: Floats
    truth: Floats
    warmup: int

    def predict(self, model: Predictor, shift: Floats | None = None) -> Floats:
        """A warm-up cannot know the hidden states well, so a fit may `shift` them after it.

        The offsets that the observer found are then dropped, or the weights would make up for them.
        """
        state, n = State(model, np.append(self.u[0], self.measured[0])), self.warmup
        first = state.advance(self.u[:n], self.measured[:n])[0]
        if shift is not None:
            state.memory.history[-1, len(state.columns) :] += shift
            state.memory.offsets[:] = 0.0
        return np.vstack([first, state.advance(self.u[n:], self.measured[n:])[0]])


def longest_burst(state: State, plant: Linear, samples: int) -> int | None:
    """For how many samples a run may go free, or None for all. A series alone never does."""
    if not state.read[: len(state.drivers)].any():
        return 0
    growth = np.log(np.abs(np.linalg.eigvals(plant.a)).max(initial=1.0))
    steps = np.log(_UNSTABLE_GROWTH) / max(growth, 1e-12)
    return int(steps) if steps < samples else None


def cut_run(state: State, values: Floats, burst: int | None) -> Run:
    """A warm-up and then a free run; or with a `burst`, the two by turns."""
    u, y = np.hsplit(values, [len(state.drivers)])
    warmup = max(state.warmup, min(_WARMUP, len(values) // 4), 1)
    times = np.arange(len(values))[:, None]
    free = (times if burst is None else times % (warmup + burst)) >= warmup
    scored = free if burst != 0 else times >= warmup
    return Run(u, np.where(free, np.nan, y), np.where(scored, y, np.nan), warmup)


def stretches(recordings: Sequence[Floats]) -> list[Floats]:
    """The recordings in parts that are short enough; and of many, a few that are evenly spread."""
    parts = [p for r in recordings for p in np.array_split(r, math.ceil(len(r) / LONGEST_RUN))]
    if sum(map(len, parts)) <= _MOST_RUNS * LONGEST_RUN:
        return parts
    return [parts[k] for k in np.unique(np.linspace(0, len(parts) - 1, _MOST_RUNS).astype(int))]


def without_glitches(model: Predictor, runs: Sequence[Run]) -> tuple[list[Run], int]:
    """The runs, with no score where a measurement is a mistake; and how many those are."""
    truth = np.vstack([run.truth for run in runs])
    errors, count = np.vstack([run.predict(model) for run in runs]) - truth, 0
    for k, least in enumerate(old_errors(State(model), runs)):
        if len(rows := np.flatnonzero(np.isfinite(errors[:, k]))):
            # A model's own errors change slowly, where a glitch stands out from its neighbours.
            leaps = errors[rows, k] - median_filter(errors[rows, k], _NEIGHBOURS, mode="mirror")
            wrong = mistaken(soundness(leaps, max(robust_scale(errors[rows, k]), least)))
            truth[rows[wrong], k], count = np.nan, count + int(wrong.sum())
    parts = np.split(truth, np.cumsum([len(run.u) for run in runs])[:-1])
    return [replace(run, truth=part) for run, part in zip(runs, parts, strict=True)], count


def is_measured(runs: Sequence[Run]) -> Flags:
    """[outputs]."""
    return np.asarray(np.isfinite(np.vstack([run.truth for run in runs])).any(axis=0))


def rmse_of(model: Predictor, runs: Sequence[Run]) -> Floats:
    """[outputs]. That of a target which the recording lacks is the model's old one."""
    errors = np.vstack([run.predict(model) - run.truth for run in runs])
    counts = np.isfinite(errors).sum(axis=0)
    rmse = np.sqrt(np.nansum(errors**2, axis=0) / np.maximum(counts, 1))
    return np.where(counts > 0, rmse, old_errors(State(model), runs))


def old_errors(state: State, runs: Sequence[Run]) -> Floats:
    """[outputs]: what the model was known to err by, on runs as long as these."""
    errors = [column.rmse for column in state.model.outputs]
    if state.observer:
        octave = int(np.log2(max(len(run.u) for run in runs) / 2 + 1))
        errors = [each.by_age[: octave + 1][-1] for each in state.observer.deviations]
    return np.maximum(errors, [_EXACT * column.span for column in state.model.outputs])
