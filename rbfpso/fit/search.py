"""Growing a model from a constant, tuning and pruning it as it goes, on any objective.

One step of growth is

1. add the monomials, terms and mixes that promise most, and a node (growth.py);
2. tune every parameter (tuner.py);
3. prune the parts that do not pay, and as many more as the plan's limits call for (pruning.py);
4. tune again, with a ridge large enough for float32 to follow the weights (condition.py).

Fits are compared by `Fit.expected_error`. Choosing among the sizes is left to the caller.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rbfpso.fit import growth
from rbfpso.fit.condition import conditioned
from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import KINDS, LINEAR, PRODUCT, WEIGHT, Layout
from rbfpso.fit.objective import Objective, RowErrors, persistence
from rbfpso.fit.plan import Plan
from rbfpso.fit.pruning import prune
from rbfpso.fit.space import Space
from rbfpso.fit.tuner import FIRST_DAMPING, Fit, tune
from rbfpso.model import MAX_CONDITION, Model

STEPS, FEW_STEPS = 15, 3  # of tuning: after a new node, and after a small change
_SLOW_GAIN = 0.3  # after a new node, tuning goes on only while the cost still falls this fast
_TOLERANCE = 2e-3  # of the cost: tuning stops once a few steps gain less
_STIFFNESSES = (0.02, 1.0, 30.0)  # of pruning, in turn: times the damping that tuning needed
_RECOVERED = 1.25  # of the expected error before pruning
_FLOAT32_NOISE = 1e-7  # times the rows: a noise variance under it is lost in a float32 JᵀJ
_LEAST_PENALTY = 1e-14  # about the noise variance of float32 itself
_RIDGE_STEP = 3.0  # each try is a whole tuning, so the steps are large
_PRODUCTS_TRIED = 32  # an exact trial costs the square of their number
_STEPWISE_MONOMIALS, _STEPWISE_ROUNDS = 24, 3  # in each round, and for each degree of a polynomial


def stalled(errors: list[float], patience: int, progress: float) -> bool:
    """Whether the last `patience` errors have left over this share of the least before them."""
    return len(errors) > patience and min(errors) > progress * min(errors[:-patience])


@dataclass(eq=False)
class Search:
    """The fits that it yields, grows or settles can be exported in float32.

    They are within the plan's limits if their nodes leave room: `allows` tells. It minimises the
    error on `rows`. For another objective, a subclass overrides the methods under the last heading.
    """

    plan: Plan
    space: Space
    rows: RowErrors
    rng: np.random.Generator
    ridge: float = _LEAST_PENALTY  # the least penalty on weights, which bounds them
    in_time_order: bool = False  # whether neighbouring rows may share their errors
    _last: tuple[Fit, Space, Model] | None = field(default=None, init=False, repr=False)

    def constant(self) -> Fit:
        """The mean, from which every search starts."""
        return self.tune(self.space.constant(self.plan.settings.bell), FEW_STEPS)

    def polynomials(self, most: int) -> Iterator[Fit]:
        """With no nodes: the fit of degree 0, then those of up to 1, 2, ... `most`."""
        search = replace(self)  # the ridge that a high degree needs must not hold back later fits
        yield (fit := search.constant())
        for degree in range(1, most + 1):
            yield (fit := search.raised(fit, degree))

    def networks(self, fit: Fit, singly: float = np.inf) -> Iterator[Fit]:
        """Ever more nodes than `fit`, as far as the plan allows: past `singly`, two at a time."""
        while (room := self.plan.sizes[-1] - fit.draft.nodes) > 0:
            if not self.allows(fit := self.grow(fit, min(room, 1 + (fit.draft.nodes >= singly)))):
                return
            yield fit

    def raised(self, fit: Fit, degree: int) -> Fit:
        """With whatever monomials pay, up to this degree."""
        for _ in range(_STEPWISE_ROUNDS):
            count = max(_STEPWISE_MONOMIALS, len(fit.draft.linear)) * len(fit.draft.bias)
            before, draft = fit, self.with_monomials(fit, degree, count)
            if draft.products == fit.draft.products and (draft.linear == fit.draft.linear).all():
                break
            fit = self.recounted(self.tune(draft, 1, replace(fit, damping=0.0)))
            fit = self.pruned(self.tune(draft, 1, fit), 1)
            if fit.sse > before.sse / 4:  # else this round took most of the error for noise
                break
        return fit

    def grow(self, fit: Fit, nodes: int = 1) -> Fit:
        """More nodes, and whatever other parts now pay."""
        self.ridge = max(self.ridge / 2, _LEAST_PENALTY)
        fit = self.recounted(fit)
        draft = self.with_more_parts(fit)
        for _ in range(nodes):
            draft = self.with_node(draft, fit)
        if not fit.draft.nodes:  # a polynomial needed no damping, but nodes do
            fit = replace(fit, damping=FIRST_DAMPING * fit.sse)
        fit = self.tune(draft, 0, fit)  # the priors must see the node before they judge it
        return self.pruned(self.tune(draft, STEPS, fit, _SLOW_GAIN), FEW_STEPS)

    def shrink(self, fit: Fit, steps: int = FEW_STEPS) -> Fit:
        """One node fewer."""
        return self.polish(growth.drop_node(fit, self.rng), steps, fit)

    def replace_node(self, fit: Fit) -> Fit:
        """Trade a weak node for a new one, if that is better."""
        return self.best(fit, self.grow(self.shrink(fit)))

    def settle(self, fit: Fit, steps: int) -> Fit:
        """Try more parts, then prune those that do not pay."""
        return self.pruned(self.tune(self.with_more_parts(fit), steps, fit), steps)

    def pruned(self, fit: Fit, steps: int) -> Fit:
        """Prune, and if tuning does not recover from that, let the other parameters move less."""
        tries = []
        for factor in _STIFFNESSES:
            tries.append(self.polish(self._cut(fit, factor * fit.damping), steps, fit))
            if tries[-1].expected_error < _RECOVERED * fit.expected_error or not fit.draft.nodes:
                break
        return min(tries, key=lambda rival: rival.expected_error)

    def polish(self, draft: Draft, steps: int, earlier: Fit) -> Fit:
        """Tune, with weights held as small as it takes for float32 to follow the network."""
        fit = self.tune(draft, steps, earlier)
        if self.model(fit).condition <= MAX_CONDITION:
            return fit

        def under(ridge: float) -> Fit:
            nonlocal fit
            self.ridge = ridge
            return (fit := self.tune(fit.draft, STEPS, fit))

        least = max(self.ridge, fit.penalties[WEIGHT])
        return conditioned(under, self.model, _RIDGE_STEP * least, _RIDGE_STEP)

    def resumed(self, draft: Draft, steps: int) -> Fit:
        """Tune a draft from other rows, with priors that suit its parameters from the start."""
        return self.tune(draft, steps, self.tune(draft, 0))

    def tune(
        self, draft: Draft, steps: int, earlier: Fit | None = None, tolerance: float = _TOLERANCE
    ) -> Fit:
        least = np.full(len(KINDS), _LEAST_PENALTY)
        least[[WEIGHT, LINEAR, PRODUCT]] = self.ridge
        return tune(self.objective(earlier), draft, steps, earlier, tolerance, least)

    def model(self, fit: Fit) -> Model:
        """The last one is kept, since it is asked for its condition, its cost and its limits."""
        if self._last is None or self._last[0] is not fit or self._last[1] is not self.space:
            self._last = fit, self.space, self.space.model(fit.draft)
        return self._last[2]

    def allows(self, fit: Fit) -> bool:
        """Whether it is within every limit of the plan."""
        return self.plan.passed(self.model(fit)) is None

    def count_from(self, fit: Fit) -> None:
        """From now on, check the plan's limits quickly, and exactly only for this fit."""
        self.plan = self.plan.counting_from(self.model(fit))

    def within_limits(self, fit: Fit) -> Fit:
        """Pruned as far as it takes for its measured cost to be within the limits, if it can be."""
        while True:
            self.count_from(fit)
            if self.allows(fit):
                return fit
            smaller = self.polish(self._cut(fit, fit.damping), STEPS, fit)
            if smaller.layout.size >= fit.layout.size:
                if fit.draft.nodes <= self.plan.sizes[0]:
                    return fit
                smaller = self.shrink(fit, STEPS)
            fit = smaller

    def best(self, *fits: Fit) -> Fit:
        """The one with the least expected error, of those that the plan allows if any."""
        return min(fits, key=lambda fit: (not self.allows(fit), fit.expected_error))

    def _cut(self, fit: Fit, stiffness: float) -> Draft:
        """Without the parts that do not pay, and as many more as the limits call for."""
        settings = self.plan.settings
        cut = partial(prune, fit, settings.strictness, stiffness=stiffness, luck=settings.luck)
        draft = cut(0.0, self.plan.prices, settings.worth)
        if not (passed := self.plan.passed(self.space.model(draft))):
            return draft
        # Prices are only estimates, so the cut deepens until the cost is within every limit.
        limit = passed[0]
        excess = limit.measure(self.model(fit)) - limit.most
        while Layout(draft).size > draft.nodes * (2 + len(draft.bias)) + len(draft.bias):
            draft = cut(excess, limit.prices)
            if not (passed := self.plan.passed(self.space.model(draft))):
                break
            excess += max(passed[1], limit.prices.mix)
        return draft  # perhaps with only one term of each node, which is as far as pruning goes

    def with_more_parts(self, fit: Fit) -> Draft:
        """With the most promising monomials, terms and mixes, not yet tuned."""
        draft = self.with_monomials(fit, self.plan.settings.degree, self.new_monomials(fit))
        return self.with_terms(draft, fit)

    def new_monomials(self, fit: Fit) -> int:
        return self.plan.settings.new_monomials + len(fit.draft.bias) - 1

    # What depends on the objective.

    def objective(self, earlier: Fit | None) -> Objective:
        """In float32, which is twice as fast, where the noise of an `earlier` fit hides that."""
        rounding = _FLOAT32_NOISE * len(self.rows)
        noisy = earlier is not None and earlier.sse / earlier.count > rounding
        return self.rows.in_float32 if noisy else self.rows

    def recounted(self, fit: Fit) -> Fit:
        """With its count of independent residuals brought up to date."""
        if not self.in_time_order:
            return fit
        residuals = self.rows.residuals(fit.layout, fit.theta).T
        self.rows = replace(self.rows, persistence=persistence(residuals))
        return replace(fit, count=self.rows.count)

    def with_node(self, draft: Draft, fit: Fit) -> Draft:
        swarm = self.plan.settings.swarm
        return growth.add_node(draft, self.rows, fit.penalties[WEIGHT], swarm, self.rng)

    def with_terms(self, draft: Draft, fit: Fit) -> Draft:
        settings = self.plan.settings
        count = max(settings.new_terms, len(draft.linear)) + len(draft.bias) - 1
        wider = growth.add_terms(draft, self.rows, fit.noise_variance, count)
        return wider if settings.mixes else replace(wider, mixing=draft.mixing)

    def with_monomials(self, fit: Fit, degree: int, count: int) -> Draft:
        products = growth.next_products(fit.draft, degree, self.space.levels)
        tried = _PRODUCTS_TRIED * (1 if fit.draft.nodes else 4)
        products = growth.likeliest_products(fit, self.rows, products, tried)
        # One at a time, a plane's inputs would take each other for noise, so all are offered.
        gain = self.plan.settings.least_gain * (degree > 1)
        return growth.add_coefficients(fit, self.objective(fit), products, count, gain)
