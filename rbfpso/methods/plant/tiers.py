"""A tier, which is one family of plant models up to one size, and its error on held-out runs.

The record is cut into eight stretches of time, and each fold's fits lack two of them:

    stretch                  0 1 2 3 4 5 6 7
    the fold that lacks it   0 1 2 3 0 1 2 3

In each fold, a tier's winner is its candidate that runs best on that fold's two stretches. Joined
over the folds, the winners' errors cover the whole record. With sᵢ the squared error on row i, a
tier's error is

    Σ wᵢ sᵢ / Σ wᵢ,    wᵢ = 1 / max(hᵢ, median h),

where hᵢ is the RMSE that good candidates have on the stretch of row i.

Without the weights, a stretch that holds the record's only overflow or knee would decide alone: no
fit that lacks it can predict it, so every size would look alike. The weights are the same for every
candidate, so one that runs away on a stretch pays in full. A quiet stretch gets no more than the
median weight, or it would hide the errors of all the rest.

`Tier.rmse`, which is printed, takes sᵢ from a winner that was picked on the fold's other stretch.
`Tier.entry`, which chooses, averages that with the winners' own sᵢ, and charges for slow drivers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rbfpso.fit.plan import Plan
from rbfpso.fit.runs import mean_square
from rbfpso.methods.contest import Entry
from rbfpso.methods.plant.checks import FOLDS, STRETCHES, Checks
from rbfpso.methods.plant.family import Candidate, Family
from rbfpso.model import Flags, Floats, Model, State

_GOOD = 0.15  # the quantile of the candidates' errors on a stretch that tells how hard it is
_PARAMETER_PRICE = 1.006  # the factor of the mean square error that each has to take off
_ROUNDING = 1e-12  # a standardised mean square that float32 blurs: the smaller exact fit then wins


def stretch_weights(candidates: Sequence[Candidate], checks: Checks) -> Floats:
    """[rows, 1]: the weights w, with a mean of 1. Rows that no fold was fitted to have 1."""
    hardness = np.full(len(checks.stretches), np.nan)  # the RMSE of good candidates, by row
    for stretch in range(STRETCHES):
        if len(rows := np.flatnonzero(checks.measured & (checks.stretches == stretch))):
            unseeing = [each for each in candidates if each.fold == stretch % FOLDS]
            errors = [mean_square(each.squares[rows]).mean() for each in unseeing]
            hardness[rows] = np.sqrt(np.quantile(errors, _GOOD) + _ROUNDING)
    weights = np.ones(len(hardness))
    if (held_out := np.isfinite(hardness)).any():
        weights[held_out] = 1 / np.maximum(hardness[held_out], np.median(hardness[held_out]))
        weights[held_out] /= weights[held_out].mean()
    return weights[:, None]


def penalised(error: float, model: Model, fitted: bool = False) -> float:
    """A mean square error with a price on each parameter.

    On rows that the model was `fitted` to, each parameter also flatters it, and so pays twice.
    """
    price = _PARAMETER_PRICE**2 if fitted else _PARAMETER_PRICE
    return float((error + _ROUNDING) * price**model.parameters)


@dataclass(frozen=True, eq=False)
class Tier:
    """The candidates of one family up to one size. They must include some from every fold."""

    family: Family
    candidates: Sequence[Candidate]
    checks: Checks
    weights: Floats  # as `stretch_weights` gives them

    @cached_property
    def winners(self) -> list[Candidate]:
        return [self._winner(fold, self.checks.unseen(fold)) for fold in range(FOLDS)]

    @property
    def largest(self) -> Candidate:
        return max(self.winners, key=lambda each: each.size)

    @property
    def is_confirmed(self) -> bool:
        """Whether two folds agree on its largest size. What only one fold wants may be chance."""
        return sum(each.size == self.largest.size for each in self.winners) > 1

    @cached_property
    def nested_squares(self) -> Floats:
        """[rows, outputs]: with each winner picked on one of its stretches, scored on the other.

        The best of many looks better than it is on the rows that it was picked on.
        """
        parts, early = [], self.checks.stretches < STRETCHES // 2
        for fold in range(FOLDS):
            halves = self.checks.unseen(fold) & early, self.checks.unseen(fold) & ~early
            for picking, scored in (halves, halves[::-1]):
                parts.append((self._winner(fold, picking if picking.any() else scored), scored))
        return self._joined(parts)

    @property
    def rmse(self) -> Floats:
        """[outputs], in the user's units."""
        return np.sqrt(mean_square(self.nested_squares)) * self.checks.scales

    def entry(self, plan: Plan, optimism: Mapping[str, float]) -> Entry["Tier"]:
        """`optimism` has a factor of the mean square error for reading each driver."""
        # The winners' own errors flatter a tier, and picks from half of the rows wrong it.
        own = self._joined([(each, self.checks.unseen(k)) for k, each in enumerate(self.winners)])
        squares = (own + self.nested_squares) / 2
        squares = squares[np.isfinite(squares).any(axis=1)]
        # A target that is seldom measured counts as much as one that always is.
        rarities = len(squares) / np.maximum(np.isfinite(squares).sum(axis=0), 1)
        factors = []
        for winner in self.winners:
            read = sorted({lag.column for lag in State(winner.model).lags_in_use})
            factors.append(math.prod(optimism.get(name, 1.0) for name in read))
        cost = float(np.mean([plan.cost(winner.model) for winner in self.winners]))
        return Entry(self, np.mean(factors) * np.nan_to_num(squares * rarities).mean(axis=1), cost)

    def _winner(self, fold: int, rows: Flags) -> Candidate:
        places = np.flatnonzero(rows)
        weights = self.weights[places]

        def score(each: Candidate) -> float:
            return penalised(mean_square(weights * each.squares[places]).mean(), each.model)

        return min((each for each in self.candidates if each.fold == fold), key=score)

    def _joined(self, parts: Sequence[tuple[Candidate, Flags]]) -> Floats:
        """[rows, outputs]: the weighted squares of the candidate that is given each row, or NaN."""
        total = np.sum([np.where(rows[:, None], each.squares, 0) for each, rows in parts], axis=0)
        # No fold has seen the rows of a validation file, so these get the mean over the folds.
        count = np.sum([rows for _, rows in parts], axis=0)
        return np.asarray(self.weights * total / np.where(count, count, np.nan)[:, None])
