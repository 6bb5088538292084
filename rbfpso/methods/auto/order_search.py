"""Forward selection of a model's order, for rows or labels that have next to no noise."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from rbfpso.fit.search import STEPS, Search, stalled
from rbfpso.fit.trades import best_after_trades
from rbfpso.fit.tuner import Fit

FULL_STEPS = 2 * STEPS
_TAIL_DEGREE = 3  # trying other degrees as well found no smaller models
_CUBIC_INPUTS = 4  # in more, a cubic has so many terms that a plane is the better start
_REFUSED = 1e30  # in place of an infinite gap, so that a run of them counts as no progress
_PATIENCE = 4  # nodes
_TRADES = 20  # few, as a small table trains quickly without a budget


@dataclass(eq=False)
class OrderSearch(Search):
    def grow(self, fit: Fit, nodes: int = 1) -> Fit:
        """With no noise to hide it, each node is worth tuning to the end."""
        fit = super().grow(fit, nodes)
        return self.polish(fit.draft, FULL_STEPS, fit)

    def tails(self) -> Iterator[Fit]:
        """Polynomials of rising degree."""
        return self.polynomials(self.plan.settings.degree)

    def with_nodes(self) -> Iterator[Fit]:
        """Ever more nodes, on a modest polynomial."""
        degree = _TAIL_DEGREE if len(self.rows.u) <= _CUBIC_INPUTS else 1
        *_, tail = self.polynomials(min(degree, self.plan.settings.degree))
        yield from replace(self).networks(tail)

    def most_accurate(self) -> Fit:
        """The best polynomial, or network if nodes are asked for, after trades in the limits."""
        fits = list(self.tails() if 0 in self.plan.sizes else self.with_nodes()) or [
            self.constant()
        ]
        search = Search(self.plan.with_settings(trades=_TRADES), self.space, self.rows, self.rng)
        return best_after_trades(search, {"best": self.best(*fits)})[1]

    def gaps(
        self, fits: Iterable[Fit], gap: Callable[[Fit], float], progress: float
    ) -> dict[Fit, float]:
        """The gaps of those that the plan allows, as far as the first whose gap is 1 or less.

        It gives up once several more nodes have left over the share `progress` of the gap.
        """
        gaps: dict[Fit, float] = {}
        for fit in fits:
            if fit.draft.nodes in self.plan.sizes and self.allows(fit):
                gaps[fit] = gap(fit)
                grown = [min(value, _REFUSED) for each, value in gaps.items() if each.draft.nodes]
                if gaps[fit] <= 1 or stalled(grown, _PATIENCE, progress):
                    break
        return gaps
