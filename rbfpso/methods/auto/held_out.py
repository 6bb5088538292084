"""What the starts' held-out rows say: the error at each size, and the sizes to choose from.

Every size is scored on the same rows, each by the one start that did not fit it. Its validation
error is that of `rbfpso.methods.validation`. Sizes compete, by the rule of
`rbfpso.methods.contest`, on the standardised targets that were fitted, so that each has a say.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.fit.search import Search
from rbfpso.methods.auto.starts import Size, Start
from rbfpso.methods.contest import Entry, is_close, most_accurate, standard_error, winner
from rbfpso.methods.validation import Validation
from rbfpso.model import Floats, OutputStage, SizePoint

_GOOD = 1.5  # times the least mean square error: a worse model would harm the ensemble's mean
_GOAL_MARGIN = 1.05  # the final fit is a little better or worse than the starts' fits


class HeldOutErrors:
    """`entries` are the sizes that the plan allows, cheapest first."""

    def __init__(self, search: Search, starts: Sequence[Start], validation: Validation) -> None:
        self.starts, self.validation, self._plan = starts, validation, search.plan
        self.stretches = len(starts) if search.in_time_order else 0
        self._stage = OutputStage(search.space.data.outputs)
        self._models = {
            size: [search.model(start.fits[size]) for start in starts]
            for size in starts[0].fits
            if size.nodes in self._plan.sizes and all(size in start.fits for start in starts)
        }
        if not self._models:
            raise self._plan.refusal()
        entries = [
            Entry(size, self._squares(size), float(np.mean(list(map(self._plan.cost, models)))))
            for size, models in self._models.items()
        ]
        self.entries = {e.candidate: e for e in sorted(entries, key=lambda entry: entry.cost)}
        self._best = most_accurate(entries)
        self.least_mse = self._best.mean_square

    def answers(self, size: Size) -> Floats:
        """[checks, outputs], in the user's units."""
        checks = self.validation.checks
        errors = self._errors(size) / np.sqrt(checks.weights)
        return self._stage.forward(self._stage.scaled(checks.y.T) - errors).T

    def rmse(self, size: Size) -> Floats:
        """[outputs]: the validation error of this size."""
        return self.validation.rmse(self.answers(size))

    def most_parameters(self, size: Size) -> int:
        """Of any start's model of this size."""
        return max(model.parameters for model in self._models[size])

    def points(self) -> dict[Size, SizePoint]:
        """For the report."""
        return {
            size: SizePoint(
                size.nodes,
                round(np.mean([model.parameters for model in models])),
                tuple(self.rmse(size).tolist()),
            )
            for size, models in self._models.items()
        }

    def shortlist(self, goal: Floats | None) -> list[Size]:
        """The one or two sizes for the final refit to choose from.

        That is the cheapest to reach the goal, if any does. With a budget to spend, it is the best
        polynomial and the best network. Otherwise it is the cheapest that may be the best; and, as
        the final refit has more rows to go by, the best network, or a polynomial as good.
        """
        for margin, size in product((_GOAL_MARGIN, 1.0), self.entries):
            if goal is not None and (margin * self.rmse(size) <= goal).all():
                return [size]
        entries = list(self.entries.values())
        if self.stretches:
            return [winner(entries, self.stretches).candidate]
        cheapest = next(filter(self._may_be_best, entries))
        kinds = ([e for e in entries if bool(e.candidate.nodes) == kind] for kind in (False, True))
        bests = list(map(most_accurate, filter(None, kinds)))  # a polynomial, then a network
        if not self._plan.thrifty:
            return [entry.candidate for entry in bests if self._is_good(entry)]
        as_good = is_close(bests[0], self._best)
        return list(dict.fromkeys([cheapest.candidate, bests[0 if as_good else -1].candidate]))

    def ensemble(self) -> list[Draft]:
        """Every start's models of the sizes that are about as good as the best."""
        good = [size for size, entry in self.entries.items() if self._is_good(entry)]
        return [start.fits[size].draft for start in self.starts for size in good]

    def _may_be_best(self, entry: Entry[Size]) -> bool:
        """The best of so many sizes was also the luckiest, so it is given two standard errors."""
        losses = entry.squares - self._best.squares
        within_luck = losses.mean() <= standard_error(2 * losses, self.least_mse)
        return bool(within_luck) or is_close(entry, self._best)

    def _is_good(self, entry: Entry[Size]) -> bool:
        return entry.mean_square <= _GOOD * self.least_mse

    def _errors(self, size: Size) -> Floats:
        """[outputs, scored rows]: standardised, and times the root of each row's weight."""
        return np.hstack([start.errors[size] for start in self.starts])

    def _squares(self, size: Size) -> Floats:
        return (self._errors(size) ** 2).mean(axis=0)
