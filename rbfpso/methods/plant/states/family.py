"""Plants with hidden states as a family of the contest. `system.py` has their equations.

1. For each fold, `search.py` finds systems of many sizes without that fold's measurements.
2. Each becomes a `Model`, and is scored on the free runs of `checks.py`. The state in which each of
   those begins is estimated from its warm-up, by `warmup.py`.
3. The systems that win their folds are fitted again, with no measurement held out.
4. These finalists are scored once more, with the observer that would start them on a chip.

A piece is an unbroken run of samples: a recording, or a part of one. Each piece that a system is
fitted to has a starting state of its own among the parameters.
"""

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
_SEARCHED_PIECES = 16  # each adds its starting state to the parameters of every fit
_MOST_STARTING_VALUES = 256  # pieces times states, in the final refit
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
        pieces = self._pieces(origins, _SEARCHED_PIECES)
        held = np.isin(np.concatenate(pieces), origins[record.held(fold)])
        runs = replace(self.frame.runs(record.timeline, pieces), disturbed=disturbed).without(held)
        return [self._scored(runs, pieces, each, fold) for each in search(runs, self.room, rng)]

    def refitted(self, rivals: Sequence[Candidate]) -> list[Candidate]:
        states = max(rival.form.system.states for rival in rivals)
        pieces = self._pieces(self.record.origins, _MOST_STARTING_VALUES // max(states, 1))
        whole, found = self.frame.runs(self.record.timeline, pieces), []
        for system, disturbed, places, x in (rival.form for rival in rivals):
            runs = replace(whole, disturbed=disturbed)
            # A piece's start is first guessed from the next sample that the system was fitted to.
            # The one before it may be the end of another recording.
            following = np.searchsorted(places, [piece[0] for piece in pieces]).clip(max=len(x) - 1)
            system = refitted(runs, replace(system, starts=x[following]), self.room)
            found.append(self._scored(runs, pieces, system, None))
        return found

    def as_shipped(self, candidate: Candidate) -> list[Candidate]:
        """The candidate scored with its own observer, from a steady start and an expected one.

        The search estimates each start from the whole warm-up at once. A chip has only tables of
        gains, which can lose a slow state that such an estimate finds.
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

    def _pieces(self, origins: Ints, most: int) -> list[Ints]:
        """The unbroken pieces of these rows, each with the earlier samples that its lags read."""
        past = max(lag.delay for lag in self.record.lags)
        unbroken = np.split(origins, np.flatnonzero(np.diff(origins) != 1) + 1)
        pieces = [np.arange(piece[0] - past, piece[-1] + 1) for piece in unbroken]
        return affordable_pieces(pieces, most, _MOST_SAMPLES)

    @cached_property
    def _checks(self) -> tuple[Runs, Runs, Ints]:
        """The warm-ups alone, the runs with their warm-ups, and the checks' rows among those."""
        checks = self.record.checks
        pieces = list(map(np.append, checks.warmups(), checks.runs()))
        whole = self.frame.runs(checks.timeline, pieces)
        warmup_lengths = np.diff(whole.firsts) - np.diff(checks.firsts)
        ages = np.arange(len(whole.z)) - np.repeat(whole.firsts[:-1], np.diff(whole.firsts))
        warming = ages < np.repeat(warmup_lengths, np.diff(whole.firsts))
        warmups = replace(
            whole,
            z=whole.z[warming],
            y=whole.y[warming],
            weights=whole.weights[:, warming],
            firsts=np.cumsum([0, *warmup_lengths]),
        )
        return warmups, whole, np.flatnonzero(~warming)

    def _scored(
        self, runs: Runs, pieces: list[Ints], system: System, fold: int | None
    ) -> Candidate:
        """The system as a model, with its errors on the checks.

        Those runs clamp the drivers and the states to the model's limits, as the model will.
        """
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
        first_recorded = np.argmin(self.record.assumed[places])
        form = Form(system, runs.disturbed, places, x)
        return Candidate(model, squares, form, fold, x[first_recorded])


def affordable_pieces(pieces: list[Ints], most_pieces: int, most_samples: int) -> list[Ints]:
    """As much of these pieces as the two limits allow, in their order.

    Longer pieces are kept first, by octaves around the median length. Those of one octave are
    thinned evenly, since a series of tests often goes through its operating points in order.
    """
    lengths = np.array([len(piece) for piece in pieces])
    evenly = np.arange(len(pieces)) * 0.618034 % 1  # the golden ratio spreads any number evenly
    octaves_shorter = np.round(np.log2(np.median(lengths) / lengths))
    kept = np.sort(np.lexsort((evenly, octaves_shorter))[:most_pieces])

    # With the k shortest pieces whole, the others can have this many samples each.
    rising = np.sort(lengths[kept])
    shares = (most_samples - (np.cumsum(rising) - rising)) // np.arange(len(kept), 0, -1)
    return [pieces[k][: shares.max()] for k in kept]
