"""A tier, which is one family of plant models up to one size, and its error on held-out runs.

In each fold, a tier's winner is its candidate that runs best on that fold's two stretches. Joined
over the folds, the winners' errors cover the whole record. With sᵢ the squared error on row i, the
one measure of the contest is

    Σ wᵢ sᵢ / Σ wᵢ + the winners' variance on new inputs, as `spread.py` gives it,
    wᵢ = 1 / the RMSE that good candidates have on the stretch of row i.

Without the weights, a stretch that holds the record's only overflow or knee would decide alone: no
fit that lacks it can predict it, so every size would look alike. The weights are the same for every
candidate, so one that runs away on a stretch pays in full.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rbfpso.fit.plan import Plan
from rbfpso.fit.runs import mean_square
from rbfpso.methods.contest import Entry
from rbfpso.methods.plant.checks import FOLDS, STRETCHES, Checks
from rbfpso.methods.plant.family import Candidate, Family
from rbfpso.methods.plant.record import Record
from rbfpso.methods.plant.spread import Spread
from rbfpso.model import Flags, Floats, State

_GOOD = 0.15  # the quantile of the candidates' errors on a stretch that tells how hard it is
_PARAMETER_PRICE = 1.006  # the factor of the mean square error that each has to take off
# A start that was fitted to the record helps on its held-out stretches, and on no other record. So
# a fit that began at rest, and had no such help, is credited with this factor of its error.
_REST_CREDIT = 0.8
_ROUNDING = (
    1e-12  # a standardised mean square that float32 blurs: of two exact fits, the smaller wins
)


@dataclass(frozen=True, eq=False)
class Measure:
    """What every tier of one contest is scored by."""

    checks: Checks
    weights: Floats  # [rows, 1]: w, with a mean of 1
    spread: Spread | None  # None where runs are short, or the user gave a new one to validate on

    @classmethod
    def of(cls, record: Record, candidates: Sequence[Candidate]) -> Self:
        checks, weights = record.checks, np.ones(len(record.checks.stretches))
        for stretch in range(STRETCHES):
            if len(rows := np.flatnonzero(checks.measured & (checks.stretches == stretch))):
                unseeing = [each for each in candidates if each.fold == stretch % FOLDS]
                errors = [mean_square(each.squares[rows]).mean() for each in unseeing]
                weights[rows] = (np.quantile(errors, _GOOD) + _ROUNDING) ** -0.5
        if (in_stretches := checks.measured & (checks.stretches >= 0)).any():
            weights[in_stretches] /= weights[in_stretches].mean()
        is_open = record.horizon is None and record.rows_for.validation is None
        return cls(checks, weights[:, None], Spread(record) if is_open else None)


def penalised(error: float, candidate: Candidate, fitted: bool = False) -> float:
    """A mean square error, times what counts for and against the candidate.

    On rows that it was `fitted` to, each parameter also flatters it, and so pays twice.
    """
    price = _PARAMETER_PRICE ** (candidate.model.parameters * (2 if fitted else 1))
    return float((error + _ROUNDING) * price * _credit(candidate))


@dataclass(frozen=True, eq=False)
class Tier:
    """Every fold has some of its candidates."""

    family: Family
    candidates: Sequence[Candidate]
    measure: Measure

    @cached_property
    def winners(self) -> list[Candidate]:
        return [self._winner(fold, self.measure.checks.unseen(fold)) for fold in range(FOLDS)]

    @property
    def largest(self) -> Candidate:
        return max(self.winners, key=lambda each: each.size)

    @property
    def is_confirmed(self) -> bool:
        """Whether two folds agree on its largest size. What only one fold wants may be chance."""
        return sum(each.size == self.largest.size for each in self.winners) > 1

    @cached_property
    def squares(self) -> Floats:
        """[rows, outputs]: the measure's terms, and NaN on the rows that are not scored."""
        spread = self.measure.spread
        variance = spread.variance(self.winners) if spread else 0.0
        return self.measure.weights * self._held_out_squares() + variance

    def _held_out_squares(self) -> Floats:
        """[rows, outputs]: the squared errors of winners that never saw those rows.

        The best of many looks better than it is on the rows that it was picked on. So for this,
        each fold's winner is picked on one of its two stretches and scored on the other.
        """
        checks = self.measure.checks
        total, count = np.zeros(checks.rows.y.shape), np.zeros(len(checks.rows.y))
        early = checks.stretches < STRETCHES // 2
        for fold in range(FOLDS):
            halves = checks.unseen(fold) & early, checks.unseen(fold) & ~early
            for picking, scored in (halves, halves[::-1]):
                winner = self._winner(fold, picking if picking.any() else scored)
                total[scored] += winner.squares[scored]
                count[scored] += 1  # a row of a validation file is unseen in every fold
        return total / np.where(count, count, np.nan)[:, None]

    @property
    def rmse(self) -> Floats:
        """[outputs], in the user's units."""
        return np.sqrt(mean_square(self.squares)) * self.measure.checks.scales

    def entry(self, plan: Plan, optimism: Mapping[str, float]) -> Entry["Tier"]:
        """`optimism` has a factor of the mean square error for reading each driver."""
        squares = self.squares[np.isfinite(self.squares).any(axis=1)]
        # A target that is seldom measured counts as much as one that always is.
        rarities = len(squares) / np.maximum(np.isfinite(squares).sum(axis=0), 1)
        factors = []
        for winner in self.winners:
            read = sorted({lag.column for lag in State(winner.model).lags_in_use})
            factors.append(_credit(winner) * math.prod(optimism.get(name, 1.0) for name in read))
        cost = float(np.mean([plan.cost(winner.model) for winner in self.winners]))
        return Entry(self, np.mean(factors) * np.nan_to_num(squares * rarities).mean(axis=1), cost)

    def _winner(self, fold: int, rows: Flags) -> Candidate:
        places = np.flatnonzero(rows)
        weights = self.measure.weights[places]

        def score(candidate: Candidate) -> float:
            return penalised(mean_square(weights * candidate.squares[places]).mean(), candidate)

        return min((each for each in self.candidates if each.fold == fold), key=score)


def _credit(candidate: Candidate) -> float:
    return _REST_CREDIT if candidate.from_rest else 1.0
