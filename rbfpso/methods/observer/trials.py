"""The runs on which an observer is judged, cut from the training record, and their one measure.

An observer has three jobs: to predict the next sample, to estimate the targets that are not being
measured, and to leave a state from which a free run goes well. Each has a mean square error for
each target, and the cost is the sum over the jobs of the mean logarithm of those. So a gain of a
tenth counts alike in each, whatever the units.

A model errs less on its own record than on new data, so an observer that suited the record would
trust the model too much. Where validation shows that, the runs get the missing error added. It is
the model's own response to drivers that are slightly distorted, since real errors are like that:
they follow the drivers, at the pace of the plant.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rbfpso.methods.observer.kalman import BIAS_DELAY
from rbfpso.model import Flags, Floats, Model, State
from rbfpso.model.loop_tables import Memory, ObserverTables
from rbfpso.model.recurrence import advance, network_tables, start

WARMUPS = (20, 50)  # what users give a free run, beside the model's own default
SENSOR_BIAS = 0.03  # of a driver's deviation: an ordinary sensor's offset, which integrators add up

_SPARED = 20  # a default warm-up takes one in so many samples of a short recording
_LONG_RUNS, _LONG_SAMPLES = 8, 24_000  # the most of them, and in all of them together
_FREE_RUNS, _FREE_SAMPLES = 24, 300  # the number of them, and the most in each
_LATEST_START = 0.8  # of a recording: a later run would be too short to judge
_NUDGE = 1e-4  # a distortion so small that the response to it is linear
_EXACT = 1e-7  # of a target's range: float32 shows no smaller error


@dataclass(frozen=True)
class Run:
    first: Floats  # [drivers + targets], that it starts from
    u: Floats  # [samples, drivers]
    measured: Floats  # [at most samples, targets]: what the observer is given
    truth: Floats  # [samples, targets], NaN where nothing is scored


class Trials:
    """`recordings` are [samples, drivers + targets], with NaN where nothing was measured."""

    def __init__(
        self, model: Model, recordings: Sequence[Floats], biases: Floats, unseen: Floats
    ) -> None:
        """Long runs get `biases`, [drivers], with either sign, and errors of RMS `unseen`."""
        self.recordings, self._biases, self._unseen = recordings, biases, unseen
        self._state = state = State(model)
        self._network = network_tables(model.inputs, model.network, model.flat.outputs)
        self._drivers, self.targets = len(state.drivers), len(state.outputs)
        self.spans, self._floor = model.spans, (_EXACT * model.spans) ** 2
        self.longest = max(map(len, recordings))
        # Each hidden state needs two measurements, and more if they can be spared from the record.
        finding = min(max(2 * len(state.hidden), self.longest // _SPARED), WARMUPS[0])
        # For so many samples, a run reads inputs from before it began. The start covers a lag of 1.
        delays = [lag.delay for lag in state.lags_in_use if lag.column in state.drivers]
        self.dead_time = max((delay for delay in delays if delay > 1), default=0)
        self.hidden_warmup = self.dead_time + finding if state.hidden else 0
        self.warmup = min(max(state.warmup, self.hidden_warmup, 1), self.longest // 2)

    def errors(self, tables: ObserverTables, run: Run) -> Floats:
        """[samples, targets]: the prediction less the truth."""
        memory = Memory.around(np.empty_like(self._state.history), self._drivers, self.targets)
        start(self._network, tables, memory, run.first)
        return advance(self._network, tables, memory, run.u, run.measured)[1] - run.truth

    def mean_squares(self, tables: ObserverTables, runs: Sequence[Run]) -> Floats:
        """[targets]. That of a target which no run scores is a small constant."""
        errors = np.vstack([self.errors(tables, run) for run in runs]).T
        scored = np.isfinite(errors)
        squares = np.where(scored, errors, 0.0) ** 2
        return squares.sum(axis=1) / np.maximum(scored.sum(axis=1), 1) + self._floor

    def cost(
        self, tables: ObserverTables, given: Flags, long: Sequence[Run], free: Sequence[Run]
    ) -> float:
        """`given`, [targets], are those that the runs measure."""
        if not np.isfinite(tables.gains).all():
            return np.inf
        observed = np.log(self.mean_squares(tables, long))
        jobs = observed[given], observed[~given], np.log(self.mean_squares(tables, free))
        return float(sum(job.mean() for job in jobs if len(job)))

    def harm(self, tables: ObserverTables) -> float:
        """By how much, as a logarithm, one step ahead is worse than a free run on the record."""
        every, warmup = np.ones(self.targets, bool), self._warmups()[1]
        parts = [values[: _LONG_SAMPLES // 4] for values in self.recordings[:2]]
        observed, free = (
            self.mean_squares(tables, [self._run(part, every, until, warmup) for part in parts])
            for until in (None, warmup)
        )
        return float(np.maximum(np.log(observed / free), 0).sum())

    def whole(self, warmup: int | None = None) -> list[Run]:
        """Each recording with the unseen errors added, observed throughout or for a warm-up."""
        every, rng = np.ones(self.targets, bool), np.random.default_rng(0)
        recordings = [self._mismatched(values, rng) for values in self.recordings]
        return [self._run(values, every, warmup, self.warmup) for values in recordings]

    def long_runs(self, given: Flags) -> list[Run]:
        """Observed throughout, with biased drivers and a wrong first value of the other targets."""
        rng, runs, left = np.random.default_rng(0), [], _LONG_SAMPLES
        if given.all():  # one step ahead, errors are short-lived, so fewer samples tell as much
            left //= 3
        unscored = self._warmups()[1]
        if self._biases.any():  # the filter needs as long again to find them
            unscored = max(unscored, min(2 * BIAS_DELAY, self.longest // 4))
        guesses = np.vstack(self.recordings)[:, self._drivers :]
        for k, values in enumerate(self._stretches(given, _LONG_RUNS, _LONG_SAMPLES // 4)):
            if left > 0:
                if given.all() and k % 2:  # both the record's errors and the larger ones count
                    values = self._mismatched(values, rng)
                run = self._run(values, given, None, unscored)
                run.u[:] += self._biases * rng.choice([-1, 1], self._drivers)
                guess = np.where(given, run.measured[0], guesses[rng.integers(len(guesses))])
                run.first[self._drivers :] = run.measured[0] = guess
                runs.append(run)
                left -= len(values)
        return runs

    def free_runs(self, given: Flags) -> list[Run]:
        """Observed for a warm-up, and scored after it."""
        warmups = self._warmups()
        stretches = self._stretches(given, _FREE_RUNS, warmups[-1] + _FREE_SAMPLES)
        lengths = np.resize(warmups, len(stretches)).tolist()
        return [self._run(v, given, n, n) for v, n in zip(stretches, lengths, strict=True)]

    def released_runs(self, count: int, samples: int) -> tuple[list[Run], int]:
        """Free runs of up to so many samples, after a long warm-up; and its length."""
        every, warmup = np.ones(self.targets, bool), self._warmups()[-1]
        stretches = self._stretches(every, count, warmup + samples)
        rng = np.random.default_rng(0)
        runs = [self._run(self._mismatched(v, rng), every, warmup, warmup) for v in stretches]
        return runs, warmup

    def _mismatched(self, values: Floats, rng: np.random.Generator) -> Floats:
        """As recorded on a plant that differs from the model by the unseen errors.

        Each driver gets a random change of its zero, its gain and its bend. The model's response to
        that is scaled to the size of those errors, and added to the measurements.
        """
        if not self._unseen.any():
            return values
        u, y = np.hsplit(values, [self._drivers])
        z = (u - np.nanmean(u, axis=0)) / (np.nanstd(u, axis=0) + np.finfo(float).tiny)
        zero, gain, bend = rng.normal(size=(3, self._drivers)) * np.nanstd(u, axis=0)
        distorted = u + _NUDGE * (zero + gain * z + bend * z**2 / 2)
        model = self._state.model
        plain, moved = (State(model, values[0]).advance(each)[0] for each in (u, distorted))
        change = np.nan_to_num(moved - plain)
        sizes = np.sqrt(np.mean(change**2, axis=0))
        return np.hstack([u, y + change * self._unseen / np.where(sizes > 0, sizes, np.inf)])

    def _warmups(self) -> list[int]:
        """The model's own, and then each of `WARMUPS` as far as the record can spare it."""
        return [self.warmup, *(max(min(n, self.longest // 4), self.warmup) for n in WARMUPS)]

    def _stretches(self, given: Flags, count: int, samples: int) -> list[Floats]:
        """They begin at measurements: a few at a recording's first, the others evenly spread."""
        places = []
        for values in self.recordings:
            rows = np.flatnonzero(np.isfinite(values[:, self._drivers :][:, given]).any(axis=1))
            early = rows[: 1 + int(_LATEST_START * len(rows))]
            places.append([(values, row) for row in early.tolist()])
        firsts = [own[0] for own in places if own][: count // 2]
        every = [place for own in places for place in own]
        # Steps of the golden ratio spread any number of starts evenly.
        shares = np.arange(1, 1 + count - len(firsts)) * 0.618034 % 1
        chosen = firsts + [every[int(share * len(every))] for share in shares]
        return [values[row : row + samples] for values, row in chosen]

    def _run(self, values: Floats, given: Flags, warmup: int | None, unscored: int) -> Run:
        """The `given` targets are observed for `warmup` samples, or for all of them if None."""
        u, truth = (np.array(part, order="C") for part in np.hsplit(values, [self._drivers]))
        measured = np.where(given, truth[:warmup], np.nan)
        truth[:unscored] = np.nan
        return Run(np.append(u[0], measured[0]), u, measured, truth)
