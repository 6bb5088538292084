"""Plants with hidden states as a family of the contest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from rbfpso.methods.observer import with_untuned_observer
from rbfpso.methods.plant.checks import FOLDS
from rbfpso.methods.plant.family import Candidate, Family, Search
from rbfpso.methods.plant.record import Record
from rbfpso.methods.plant.states.frame import Frame
from rbfpso.methods.plant.states.likelihood import Runs
from rbfpso.methods.plant.states.search import Room, refitted, search
from rbfpso.methods.plant.states.system import System
from rbfpso.methods.plant.states.warmup import estimated_starts
from rbfpso.model import Floats, Ints

_SHORT_RECORD = 2500  # rows
_MOST_RUNS = 16  # each has a starting state of its own to fit
_MOST_SAMPLES = 65_536  # in the final refit, whose sensitivities are all held in memory


class Form(NamedTuple):
    system: System
    disturbed: bool  # as in `Runs`
    places: Ints  # [samples]: in the timeline, of the runs that it was fitted to
    x: Floats  # [samples, states]: along those runs


@dataclass(frozen=True, eq=False)
class StatesFamily(Family):
    record: Record
    frame: Frame
    room: Room
    rng: np.random.Generator

    def searches(self) -> list[Search]:
        """In a short record, a disturbance can pass for the plant. It is fitted both ways."""
        short = len(self.record.sample) <= _SHORT_RECORD
        kinds = list(product((False, True) if short else (False,), range(FOLDS)))
        rngs = self.rng.spawn(len(kinds))
        return [
            partial(self._candidates, *kind, rng) for kind, rng in zip(kinds, rngs, strict=True)
        ]

    def _candidates(self, disturbed: bool, fold: int, rng: np.random.Generator) -> list[Candidate]:
        record, origins = self.record, self.record.sample.rows.origin
        pieces = self._pieces(origins)
        held = np.isin(np.concatenate(pieces), origins[record.held(fold)])
        runs = replace(self.frame.runs(record.timeline, pieces), disturbed=disturbed).without(held)
        return [self._scored(runs, pieces, each, fold) for each in search(runs, self.room, rng)]

    def refitted(self, rivals: Sequence[Candidate]) -> list[Candidate]:
        pieces, found = self._pieces(self.record.origins), []
        whole = self.frame.runs(self.record.timeline, pieces)
        for system, disturbed, places, x in (rival.form for rival in rivals):
            runs = replace(whole, disturbed=disturbed)
            # A fitted sample that comes before a piece may be the end of another recording.
            nearest = np.searchsorted(places, [piece[0] for piece in pieces]).clip(max=len(x) - 1)
            system = refitted(runs, replace(system, starts=x[nearest]), self.room)
            found.append(self._scored(runs, pieces, system, None))
        return found

    def as_shipped(self, candidate: Candidate) -> list[Candidate]:
        """The search finds each start exactly, by `warmup.py`. A chip has only tables of gains.

        Those can lose a slow state that the exact estimate finds, so the finalists are run again.
        """
        if not candidate.model.states:
            return [candidate]
        recordings, starts = self.recordings(candidate)
        found = []
        for steady in (True, False):
            model = with_untuned_observer(candidate.model, recordings, starts, steady)
            squares = self.record.checks.of_observed(model)
            found.append(replace(candidate, squares=squares, steady=steady))
        return found

    def recordings(self, candidate: Candidate) -> tuple[list[Floats], Floats]:
        """The recorded pieces that it was fitted to, and the state that each began in."""
        places, x = candidate.form.places, candidate.form.x
        recorded = ~self.record.assumed[places]
        places, x = places[recorded], x[recorded]
        firsts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        firsts = np.union1d(firsts, np.flatnonzero(self.record.timeline.ages[places] == 0))
        return np.split(self.record.timeline.in_model_order[places], firsts[1:]), x[firsts]

    def _pieces(self, origins: Ints) -> list[Ints]:
        """The longest unbroken pieces of these rows, each with the samples that its lags read."""
        past = max(lag.delay for lag in self.record.lags)
        pieces = np.split(origins, np.flatnonzero(np.diff(origins) != 1) + 1)
        pieces = sorted(sorted(pieces, key=len)[-_MOST_RUNS:], key=lambda piece: piece[0])
        longest = _MOST_SAMPLES // len(pieces)
        return [np.arange(piece[0] - past, piece[-1] + 1)[:longest] for piece in pieces]

    @cached_property
    def _checks(self) -> tuple[Runs, Runs, Ints]:
        """The warm-ups alone, the runs with their warm-ups, and the checks' rows among those."""
        checks = self.record.checks
        pieces = list(map(np.append, checks.warmups(), checks.runs()))
        whole = self.frame.runs(checks.timeline, pieces)
        lengths = np.diff(whole.firsts) - np.diff(checks.firsts)
        ages = np.arange(len(whole.z)) - np.repeat(whole.firsts[:-1], np.diff(whole.firsts))
        warming = ages < np.repeat(lengths, np.diff(whole.firsts))
        warmups = replace(
            whole,
            z=whole.z[warming],
            y=whole.y[warming],
            weights=whole.weights[:, warming],
            firsts=np.cumsum([0, *lengths]),
        )
        return warmups, whole, np.flatnonzero(~warming)

    def _scored(
        self, runs: Runs, pieces: list[Ints], system: System, fold: int | None
    ) -> Candidate:
        """Its runs on the checks are held within the limits that its model has."""
        basis, y = runs.simulate(system)
        x = basis[:, system.state_columns].copy()
        model = self.frame.model(system, x)
        warmups, whole, scored = self._checks
        starts = np.zeros((len(whole.firsts) - 1, 0))
        if system.states:
            errors = np.where(runs.weights.T > 0, runs.y - y, np.nan)
            starts = estimated_starts(system, x, errors, warmups)
        of_drivers, of_states = np.hsplit(self.frame.limits(system, model), [system.drivers])
        clamped = replace(whole, z=whole.z.clip(*of_drivers))
        t = clamped.simulate(replace(system, starts=starts), of_states.copy())[1][scored]
        offsets, scales = np.array([(c.offset, c.scale) for c in model.outputs]).T
        squares = self.record.checks.squares(offsets + scales * t)
        places = np.concatenate(pieces)
        start = x[np.argmin(self.record.assumed[places])]
        return Candidate(model, squares, Form(system, runs.disturbed, places, x), fold, start)
