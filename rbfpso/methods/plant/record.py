"""The record that a plant is fitted to: its starts, the runs for its finish, and its validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.fit.lags import time_scale
from rbfpso.fit.plan import Plan
from rbfpso.fit.runs import Blend, LagSpace, RunErrors, run_squares
from rbfpso.fit.splits import fold_labels
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.starts import Check
from rbfpso.methods.plant.search import STEPS, RunSearch
from rbfpso.model import Flags, Floats, Ints

_SEARCH_ROWS, _SEARCH_TIME_SCALES, _MOST_SEARCH_ROWS = 6144, 8, 16_384
_STRETCH_ROWS = 1024
_MOST_THINNING = 8  # with sparse measurements, the search takes up to this many times the rows
_WORK, _FEWEST_STARTS = 18_000, 4  # the work is in starts x values
_START_FOLDS, _FOLDS = 6, 4
_SPACINGS = (8, 4, 2, 1)  # between an output's lags; a wide one resists noise and rounding
_HORIZONS = ((0.4, 64), (2.0, 256), (0.1, 32))  # in time scales, and the least in steps
_LEAST_COUNT = 150.0  # of independent errors: the structure is settled, so the priors can ease
_WHITE = 0.1  # errors that count for this share of their number are taken for noise
_LEAST_SHORT = 0.1  # the least weight of short runs
_VALIDATION_ROWS = 32_768  # in all the folds together, so a long record gets fewer folds


@dataclass(frozen=True, eq=False)
class Record:
    """The rows of `space`, and what may be fitted to them."""

    space: LagSpace
    assumed: Flags  # by origin: a steady start that was never logged: fitted, but not scored
    horizon: int | None  # of the user's runs
    time_scale: int
    plan: Plan
    rng: np.random.Generator

    @classmethod
    def sampled(
        cls, data: TrainingSet, assumed: Flags, horizon: int | None, plan: Plan, seed: int
    ) -> Self:
        """Evenly spread stretches of a long record, which bound the search's time; or all of it."""
        scale, thinning = time_scale(data.rows.y), 1 / np.isfinite(data.rows.y).mean()
        most = min(max(_SEARCH_ROWS, _SEARCH_TIME_SCALES * scale), _MOST_SEARCH_ROWS)
        length = min(max(_STRETCH_ROWS, 2 * scale), most)
        most, length = (int(min(round(thinning), _MOST_THINNING) * n) for n in (most, length))
        if len(data) > most:
            starts = np.linspace(0, len(data) - length, most // length).astype(np.intp)
            data = data.take((starts[:, None] + np.arange(length)).ravel())
        scale, rng = (
            time_scale(data.rows.y[~assumed[data.rows.origin]]),
            np.random.default_rng(seed),
        )
        return cls(LagSpace.standardising(data), assumed, horizon, scale, plan, rng)

    @property
    def data(self) -> TrainingSet:
        return self.space.data

    @cached_property
    def held(self) -> list[Flags]:
        """For each start, the rows that it does not see."""
        most = self.plan.settings.starts if self.plan.sizes[-1] else 0  # linear fits mostly agree
        count = max(min(_WORK // self.data.rows.y.size, most), _FEWEST_STARTS)
        folds = self._folds(self.data, _START_FOLDS)
        return [folds == start % _START_FOLDS for start in range(count)]

    def starts(self, choosing: bool) -> Iterator[tuple[RunSearch, Check]]:
        """They differ in much, since a plant's fit has many local minima."""
        space, rows = self.space, self.data.rows
        spacings = [s for s in _SPACINGS if s == 1 or (choosing and 4 * s <= self.time_scale)]
        delays = np.array([lag.delay for lag in space.lags])
        check = partial(_squares, space, self.data.given_validation or rows, self.horizon)
        for start, rng in enumerate(self.rng.spawn(len(self.held))):
            turn, place = divmod(start, len(spacings))
            runs = RunErrors(space, rows.take(~self.held[start]), self._short(turn + place))
            search = RunSearch.on(self.plan, runs, rng)
            search.offered = (space.sources < 0) | ((delays - 1) % spacings[place] == 0)
            search.order = 1 if start % 3 == 1 else 2  # pruning cannot find a lower order
            search.outputs_first = start % 2 == 0 and self.plan.settings.outputs_first
            yield search, check

    def search(self, rows: Rows, draft: Draft, made_up: Rows | None = None) -> RunSearch:
        """On whole runs, short ones that keep the model right locally, and any made-up ones.

        Each kind has as much say as it has independent errors, for a model like `draft`.
        """
        whole, local = (RunErrors(self.space, rows, each) for each in (self.horizon, self._short()))
        need = 1.0  # for short runs, which resist drift and the noise that a run starts from
        if not draft.nodes and self.horizon is None:
            free = replace(whole)
            memory, measured = free.free_starts(draft), free.count
            free.recount(draft, 0)
            if free.count > _WHITE * measured:  # noise is all that is left
                whole, need = free, float(np.clip(memory, _LEAST_SHORT, 1))
        for runs in (whole, local):
            runs.recount(draft, _LEAST_COUNT)
        say = whole.count / (need * local.count)
        parts = [(1.0, local), (say * local.sse(draft) / whole.sse(draft), whole)]
        if made_up is not None:
            runs = RunErrors(self.space, made_up, None)
            parts.append((parts[1][0] * made_up.weights.mean(), runs))
        return RunSearch.on(
            self.plan, local, self.rng, Blend(parts, whole.count + need * local.count)
        )

    def cross_validated(self, draft: Draft) -> Floats:
        """[rows, outputs]: each stretch's squared errors, once tuned again on the others."""
        measured = np.isfinite(self.data.rows.y).any(axis=1)
        data = self.data.take(measured.cumsum() <= _VALIDATION_ROWS)
        folds, y = self._folds(data, _FOLDS), data.rows.y
        squares = np.full(y.shape, np.nan)
        for fold in range(int(np.clip(_VALIDATION_ROWS // measured.sum(), 1, _FOLDS))):
            # The printed error is for the training range, so the ends of that are never held out.
            others = y[folds != fold]
            ends = (y < np.fmin.reduce(others)) | (y > np.fmax.reduce(others))
            held = (folds == fold) & ~ends.any(axis=1)
            search = self.search(data.rows.take(~held), draft)
            model = search.model(search.resumed(draft, STEPS))
            squares[held] = run_squares(model, data.rows, self.horizon)[held]
        return squares

    def _folds(self, data: TrainingSet, count: int) -> Ints:
        """[rows]: stretches of time, or −1 for the rows that are never held out."""
        labels, logged = np.full(len(data), -1), ~self.assumed[data.rows.origin]
        if data.given_validation is None:
            labels[logged] = fold_labels(data.take(logged), 0, count)
        return labels

    def _short(self, kind: int = 0) -> int:
        """A horizon for runs that are easier to fit than whole ones."""
        scales, least = _HORIZONS[kind % len(_HORIZONS)]
        return self.horizon or max(int(scales * self.time_scale), least)


def _squares(space: LagSpace, rows: Rows, horizon: int | None, draft: Draft) -> Floats:
    return run_squares(space.model(draft), rows, horizon) / space.data.target_scales**2
