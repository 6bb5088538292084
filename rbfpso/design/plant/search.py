"""One line of search for a plant: a linear model first, then a node at a time."""

from dataclasses import dataclass, replace

import numpy as np

from rbfpso.design.auto.draft import Draft
from rbfpso.design.auto.layout import WEIGHT, Layout
from rbfpso.design.auto.objective import Objective
from rbfpso.design.auto.pruning import prune
from rbfpso.design.auto.tuner import TYPICAL_VARIANCE, Fit, tune
from rbfpso.design.plant import growth
from rbfpso.design.plant.runs import RunErrors
from rbfpso.design.plant.space import LagSpace
from rbfpso.model import MAX_CONDITION

STEPS = 10
_TOLERANCE = 3e-3
_HORIZON_RATIO = 8
_DOUBT = 1.0  # pruning takes the noise for this much larger, as each lag was the best of many
_PRICE = 3.0  # in noise variances: what a parameter has to gain to be kept
_LEAST_NOISE = 1e-14  # in the priors: what float32 exports resolve


@dataclass(eq=False)
class PlantSearch:
    """`settle` returns fits within the budget, if it can, and conditioned well enough to export."""

    runs: RunErrors
    budget: int
    rng: np.random.Generator

    def linear(self) -> Fit:
        """A second-order linear model, tuned on ever longer runs, with the lags that pay."""
        space, final = self.runs.space, self.runs
        sources, outputs = space.feedback[0][space.lags], len(space.step)
        seeds = np.zeros((len(sources), outputs))
        seeds[sources < 0] = 1e-3
        for output in range(outputs):
            seeds[np.flatnonzero(sources == output)[:2], output] = 1e-3
        draft, horizon = Draft.of_plane(seeds, np.zeros(outputs)), 1
        while horizon < (final.horizon or len(final.rows.x)):
            self.runs = replace(final, horizon=horizon)
            draft = self.start(draft).draft
            horizon *= _HORIZON_RATIO
        self.runs = final
        return self.settle(self._trim(self.start(draft)))

    def grow(self, fit: Fit) -> Fit:
        """One more node."""
        self.runs.recount(fit.draft)
        fit = replace(fit, count=self.runs.count)
        return self.settle(self.tune(growth.add_node(fit, self.runs, self.rng), STEPS // 2, fit))

    def settle(self, fit: Fit) -> Fit:
        """Try more lags and terms, then prune those that do not pay."""
        draft = growth.add_terms(growth.add_coefficients(fit, self.runs), self.runs, fit.sse)
        wider = self._trim(self.tune(draft, STEPS, fit))
        fit = wider if _pays(wider, fit) else self._trim(self.tune(fit.draft, STEPS // 2, fit))
        while (excess := self.runs.space.model(fit.draft).parameters - self.budget) > 0:
            draft = _cut(fit, (excess + 1) // 2)
            if Layout(draft).size == fit.layout.size:
                break
            fit = self.tune(draft, STEPS // 2, fit)
        return bounded(fit, self.runs, self.runs.space)

    def start(self, draft: Draft) -> Fit:
        """Tune on runs that the draft has not met before."""
        self.runs.recount(draft)
        return self.tune(draft, STEPS, None)

    def tune(self, draft: Draft, steps: int, earlier: Fit | None) -> Fit:
        return tune(self.runs, draft, steps, earlier, _TOLERANCE, _LEAST_NOISE / TYPICAL_VARIANCE)

    def _trim(self, fit: Fit) -> Fit:
        """Prune as far as the runs bear out: feedback can make a cut cost more than was foreseen."""
        cut = fit.layout.size - Layout(prune(replace(fit, sse=_DOUBT * fit.sse))).size
        for _ in range(3):
            if not cut:
                break
            pruned = self.tune(_cut(fit, cut), STEPS // 2, fit)
            if _pays(pruned, fit):
                return pruned
            cut //= 2
        return fit


def bounded(fit: Fit, objective: Objective, space: LagSpace) -> Fit:
    """The fit, under priors as much firmer as it takes for float32 to follow the network."""
    noise = _LEAST_NOISE
    while space.model(fit.draft).condition > MAX_CONDITION:
        noise = 4 * max(noise, (fit.penalties * TYPICAL_VARIANCE)[WEIGHT])
        fit = tune(objective, fit.draft, STEPS, fit, _TOLERANCE, noise / TYPICAL_VARIANCE)
    return fit


def _cut(fit: Fit, count: int) -> Draft:
    """Without its `count` least useful parameters and no others: with no noise, they all pay."""
    return prune(replace(fit, sse=0.0), fit.layout.size - count)


def _pays(fit: Fit, rival: Fit) -> bool:
    """Whether a fit is as good as its rival, once each has paid for its parameters."""
    extra = fit.layout.size - rival.layout.size
    return bool(fit.count * np.log((fit.sse + 1e-30) / (rival.sse + 1e-30)) <= -_PRICE * extra)
