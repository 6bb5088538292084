"""The engine's search, on a plant's runs: where it starts, and how it finds nodes and lags.

The model is y[t] = f(u[t − d], ..., y[t − 1], ...), and it reads its own outputs. So its error is
rugged in the parameters, and the more so the longer the run (Ribeiro and others, On the smoothness
of nonlinear system identification, 2019). The search therefore begins with a linear f, fitted one
step ahead and then on ever longer runs. A new node cannot be placed by its fit to the residuals, as
in a table, since feedback spreads its effect. Many random ones are ranked by a score test instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, combinations_with_replacement
from typing import Self

import numpy as np

from rbfpso.fit import growth
from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import SLOPE, WEIGHT, Layout
from rbfpso.fit.objective import Objective, RowErrors
from rbfpso.fit.plan import Plan
from rbfpso.fit.pruning import prune
from rbfpso.fit.runs import Blend, LagSpace, RunErrors
from rbfpso.fit.search import Search
from rbfpso.fit.tuner import Fit
from rbfpso.model import Flags, Floats

STEPS, FEW_STEPS = 10, 5  # of tuning: to settle a model, and to judge a change to it
_TOLERANCE = 3e-3  # of the error: looser than a table's, since each step is a whole run
_LEAST_COUNT = 30.0  # with fewer independent errors, the priors would allow no node at all
_HORIZON_RATIO = 8  # between the lengths of the runs that a first fit goes through
_ROUNDS = 2  # lags that pay only together come in over several
_MOST_FACTORS = 6  # columns whose products are tried
_RIVALS, _FINALISTS = 96, 3  # nodes drawn, and those of them that are really run
_LEAST_SLOPE, _SLOPE_RATIO = 0.3, 10.0  # of a drawn term, in 1 / standard deviations
_TWO_TERMS = 0.6  # the share of drawn nodes that have a second term
_MOST_FEATURES = 5  # beside one for each output
_FAINT_SLOPES = (0.15, 0.05, 0.015, 0.005)  # tried in turn, until a new term upsets no run
_FAINTEST_SLOPE = 1e-4  # that a term is kept at, since a slope of 0 means no term
_SAMPLE_ROWS = 512  # among which the centres of new nodes are drawn


@dataclass(eq=False, kw_only=True)
class RunSearch(Search):
    """It minimises `errors`. New nodes are judged on `runs`, and drawn where `rows` lie."""

    space: LagSpace
    runs: RunErrors
    errors: RunErrors | Blend
    offered: Flags  # [coordinates]: the lags that it may use
    order: int = 2  # of the linear model that it starts from

    @classmethod
    def on(
        cls, plan: Plan, runs: RunErrors, rng: np.random.Generator, blend: Blend | None = None
    ) -> Self:
        space = runs.space
        u = space.coordinates(runs.rows.x[:: len(runs.rows.x) // _SAMPLE_ROWS + 1])
        rows, errors, every = RowErrors(u, u[:0]), blend or runs, np.ones(len(u), bool)
        return cls(plan, space=space, rows=rows, rng=rng, runs=runs, errors=errors, offered=every)

    def polynomials(self, most: int) -> Iterator[Fit]:
        yield self.constant()
        yield (fit := self.linear())
        for degree in range(2, most + 1):
            yield (fit := self.raised(fit, degree))

    def linear(self) -> Fit:
        """Fitted one step ahead, and then on ever longer runs."""
        sources, draft = self.space.sources, self.space.constant(self.plan.settings.bell)
        draft.linear[sources < 0] = 1e-3
        for output in range(len(draft.bias)):
            own = np.flatnonzero((sources == output) & self.offered)
            draft.linear[own[: self.order], output] = 1e-3
        horizon = 1
        while horizon < min(self.runs.horizon or np.inf, len(self.runs.rows.x)):
            shorter = self.on(self.plan, replace(self.runs, horizon=horizon), self.rng)
            shorter.runs.recount(draft, _LEAST_COUNT)
            draft, horizon = shorter.tune(draft, STEPS).draft, horizon * _HORIZON_RATIO
        self.runs.recount(draft, _LEAST_COUNT)
        unlimited = replace(self, plan=self.plan.widened(1e6))  # or it may cut a whole driver
        return self.raised(unlimited.pruned(self.tune(draft, STEPS), FEW_STEPS), 1)

    def raised(self, fit: Fit, degree: int) -> Fit:
        for _ in range(_ROUNDS):
            draft = self.with_monomials(fit := self.recounted(fit), degree, self.new_monomials(fit))
            fit = self.best(self.pruned(self.tune(draft, STEPS, fit), FEW_STEPS), fit)
        return fit

    def grow(self, fit: Fit, nodes: int = 1) -> Fit:
        """Each part is tuned before the next is chosen, as feedback upsets what was foreseen."""
        self.ridge = type(self).ridge  # the last fit may have needed more
        for _ in range(nodes):
            fit = self.recounted(fit)
            fit = self.tune(self.with_node(fit.draft, fit), FEW_STEPS, fit)
        return self.pruned(self.tune(self.with_more_parts(fit), STEPS, fit), FEW_STEPS)

    def pruned(self, fit: Fit, steps: int) -> Fit:
        """A limit is neared by halves: lags that are much alike each look dispensable."""
        while (passed := self.plan.passed(self.model(fit))) and passed[1] > passed[0].prices.term:
            draft = prune(fit, 0, passed[1] / 2, passed[0].prices)
            if Layout(draft).size == fit.layout.size:
                break
            fit = self.tune(draft, FEW_STEPS, fit)
        return super().pruned(fit, steps)

    def tune(
        self, draft: Draft, steps: int, earlier: Fit | None = None, tolerance: float = _TOLERANCE
    ) -> Fit:
        fit = super().tune(draft, steps, earlier, tolerance)
        # An idle node's slopes can shrink to exactly zero, which would take the node away.
        vanished = (fit.layout.kinds == SLOPE) & (np.abs(fit.theta) < _FAINTEST_SLOPE)
        return replace(
            fit, theta=np.where(vanished, np.copysign(_FAINTEST_SLOPE, fit.theta), fit.theta)
        )

    def objective(self, earlier: Fit | None) -> Objective:
        return self.errors

    def recounted(self, fit: Fit) -> Fit:
        if self.errors is self.runs:
            self.runs.recount(fit.draft, _LEAST_COUNT)
        return replace(fit, count=self.errors.count)

    def with_monomials(self, fit: Fit, degree: int, count: int) -> Draft:
        """More lags, mixes, and products of each column's strongest lag: the others add little."""
        readable, gain = self.offered, self.plan.settings.least_gain
        strength = np.where(self.space.is_level, np.inf, np.abs(fit.draft.linear).sum(axis=1))
        ranked = np.argsort(strength).tolist()
        strongest = {self.space.lags[i].column: i for i in ranked if strength[i] and readable[i]}
        factors = sorted([i for i in ranked if i in strongest.values()][-_MOST_FACTORS:])
        every = chain(*(combinations_with_replacement(factors, d) for d in range(2, degree + 1)))
        new = [product for product in every if product not in fit.draft.products]
        return growth.add_coefficients(fit, self.errors, new, count, gain, self.offered, readable)

    def with_node(self, draft: Draft, fit: Fit) -> Draft:
        """The best of many random nodes, once all the other parameters have moved to suit it."""
        rivals, size = self._random_nodes(draft), fit.layout.size
        equations = self.runs.normal_equations(fit.layout, fit.theta, *self.runs.run(draft), rivals)
        penalty = fit.penalties[np.append(fit.layout.kinds, [WEIGHT] * _RIVALS)]
        theta, new = np.append(fit.theta, np.zeros(_RIVALS)), np.arange(size + _RIVALS) >= size
        schur, gradient, response = growth.eliminate(*equations, penalty, theta, new, fit.damping)
        weights = gradient / np.maximum(schur.diagonal(), fit.penalties[WEIGHT])
        tried, before = [], self.runs.sse(draft)
        for i in np.argsort(-weights * gradient)[:_FINALISTS]:
            read = np.append(draft.slopes.any(axis=0), np.zeros(len(draft.linear), bool))
            read |= rivals.slopes[i] != 0
            for weight in weights[i] * np.array([1.0, 0.3, 0.05]):  # first order can overshoot
                grown = fit.layout.unpack(fit.theta - weight * response[:, i])
                mixing = np.vstack([grown.mixing, np.eye(len(draft.linear))])[read]
                slopes, shifts = (
                    np.vstack([np.pad(old, ((0, 0), (0, len(draft.linear)))), added[i]])[:, read]
                    for old, added in ((grown.slopes, rivals.slopes), (grown.shifts, rivals.shifts))
                )
                heights = np.vstack([grown.weights, weight * rivals.weights[i]])
                grown = replace(grown, mixing=mixing, slopes=slopes, shifts=shifts, weights=heights)
                tried.append((self.runs.sse(grown), grown))
                if tried[-1][0] < before:
                    break
        return min(tried, key=lambda pair: pair[0])[1]

    def with_terms(self, draft: Draft, fit: Fit) -> Draft:
        """With every node reading every feature, so faintly that its runs hardly change."""
        absent = (draft.slopes == 0) & draft.slopes.any(axis=0)
        for slope in _FAINT_SLOPES if absent.any() else ():
            faint = slope / _spread(draft.mixing @ self.rows.u)
            wider = replace(draft, slopes=np.where(absent, faint, draft.slopes))
            if self.runs.sse(wider) < 2 * self.runs.sse(draft):
                return wider
        return draft

    def _random_nodes(self, draft: Draft) -> Draft:
        """Of one or two terms, on the draft's features or, while there is room, on bare lags."""
        rng, read, outputs = self.rng, draft.slopes.any(axis=0), len(draft.bias)
        # Half of a bare lag's odds are shared by its kind, and half follow its linear coefficient.
        is_output = (self.space.sources >= 0).astype(int)
        strength = np.abs(draft.linear).sum(axis=1)
        bare = (1 / np.bincount(is_output)[is_output] + strength / (strength.sum() or 1)) / 2
        bare *= self.offered
        odds = np.append(read / max(read.sum(), 1), bare * (read.sum() < _MOST_FEATURES + outputs))
        mixing = np.vstack([draft.mixing, np.eye(len(bare))])
        features = mixing @ self.rows.u
        spread = _spread(features)

        first, second = rng.choice(len(mixing), (2, _RIVALS), p=odds / odds.sum())
        second = np.where(rng.random(_RIVALS) < _TWO_TERMS, second, first)
        terms = np.eye(len(mixing), dtype=bool)
        slopes = _LEAST_SLOPE * _SLOPE_RATIO ** rng.random((_RIVALS, len(mixing))) / spread
        slopes *= terms[first] | terms[second]
        centres = rng.choice(features.T, _RIVALS) + 0.5 * spread * rng.normal(size=slopes.shape)
        weights = np.eye(outputs)[rng.integers(outputs, size=_RIVALS)]
        return replace(
            draft, mixing=mixing, slopes=slopes, shifts=slopes * centres, weights=weights
        )


def _spread(features: Floats) -> Floats:
    return np.maximum(features.std(axis=1), 1e-3)
