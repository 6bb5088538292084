"""Growing a system by one part: a section, a product or a bell. `system.py` defines those.

Each part on offer is a few signals that could feed some rows, which are states and outputs. With J
the slopes of the run's errors e, let H = JᵀJ and g = Jᵀe be split between the present parameters
(1) and the new weights (2). The new weights would then save a deviance of

    rᵀ S⁻¹ r,    where S = H₂₂ − H₂₁ H₁₁⁻¹ H₁₂ and r = g₂ − H₂₁ H₁₁⁻¹ g₁,

once all the others have moved to suit them. That is Rao's score test, and one pass over the record
gives it for every offer. It is right only to first order, so the best few are then really fitted.

`grown` adds a part in that way, and `widened` switches on weights between the present parts.
`rectifier` builds the one kind of system that the test cannot find.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np
from scipy.signal import lfilter

from rbfpso.fit.draft import pivoted
from rbfpso.methods.plant.states.fitting import (
    CURVED_GAIN,
    PRICE,
    Fit,
    prior,
    row_scales,
    solve,
)
from rbfpso.methods.plant.states.likelihood import Likelihood, Runs
from rbfpso.methods.plant.states.poles import Section
from rbfpso.methods.plant.states.system import Layout, System
from rbfpso.model import Flags, Floats, Ints

Kind = Literal["integrator", "first order", "second order", "product", "bell"]

_BELLS, _PRODUCTS, _FIRST_ORDER, _SECOND_ORDER = 24, 16, 6, 3  # on offer
_SLOPES = (0.4, 3.0)  # of a new bell, in 1 / its feature's deviation
_TWO_TERMS = 0.35  # the share of new bells that have a second term
_DECAYS = (0.05, 1.0)  # of a new resonance, over its frequency: damping ratios of 0.05 to 0.7
_MOST_WEIGHTS = 6  # that one step adds
_FAINT = 1e-3  # of a new weight: it starts with almost no effect, and the fit takes it from there
RECTIFIER_STATES = 3  # a resonance and a lag
# A constant less 3 exp(−½ (0.6 x)²) is roughly a standardised |x|.
_RECTIFIER_DEPTH, _RECTIFIER_SLOPE = 3.0, 0.6


@dataclass(frozen=True, eq=False)
class Offer:
    """`build` makes the grown system from a weight for each signal and row, most of them zero."""

    signals: Floats  # [signals, samples]
    rows: Ints  # that they may feed
    parameters: int  # beside those weights
    build: Callable[[Floats], System]


def grown(
    likelihood: Likelihood, fit: Fit, kinds: Sequence[Kind], rng: np.random.Generator
) -> list[System]:
    """The system with the best part of each of these kinds, the most promising first."""
    parts = _Parts(likelihood, fit, rng)
    draws = {
        "integrator": parts.integrators,
        "first order": parts.first_orders,
        "second order": parts.second_orders,
        "product": parts.products,
        "bell": parts.bells,
    }
    offers = [(kind, offer) for kind in kinds for offer in draws[kind]()]
    if not offers:
        return []
    signals = np.vstack([offer.signals for _, offer in offers])
    rows = [offer.rows for _, offer in offers for _ in offer.signals]
    feeds = np.array([(signal, row) for signal, own in enumerate(rows) for row in own.tolist()])
    equations = likelihood.normal_equations(fit.trial, fit.layout, signals.T, feeds)
    precisions = (CURVED_GAIN * row_scales(fit.trial)[feeds[:, 1]]) ** -2.0
    curvature, descent = _after_the_others(fit, *equations, precisions)

    best: dict[Kind, tuple[float, Offer, Floats]] = {}
    first = 0
    for kind, offer in offers:
        own = slice(first, first := first + len(offer.signals) * len(offer.rows))
        saving, weights = _forward_selection(curvature[own, own], descent[own], at_least=1)
        saving -= PRICE * offer.parameters
        if weights.any() and (kind not in best or saving > best[kind][0]):
            best[kind] = saving, offer, weights.reshape(len(offer.signals), -1)
    ranked = sorted(best.values(), key=lambda each: -each[0])
    return [offer.build(weights) for _, offer, weights in ranked]


def widened(likelihood: Likelihood, fit: Fit) -> System:
    """The system with those zero gains and mixes switched on that the score test says will pay."""
    system = fit.system
    free = np.ones(system.gains.shape, bool)
    # States are linked only within their sections, whose poles can only be stable.
    free[: system.states, system.state_columns] = False
    free[: system.states, _reading_integrators(system)] = False
    # An integrator is offered only the drivers that can be zero, so that it can rest.
    free[system.integrating] = False
    free |= system.gains != 0
    free[system.integrating, 1 : 1 + system.drivers] = likelihood.runs.can_be_zero

    layout = Layout(system, free, True)
    theta, precisions = layout.pack(system), prior(fit.trial, layout)[1]
    new = np.zeros(layout.size, bool)
    new[layout.mix] = ~fit.layout.is_mix[layout.is_mix]
    new[layout.gain] = ~fit.layout.is_gain[layout.is_gain]
    if not new.any():
        return system
    order = np.argsort(new, kind="stable")
    curvature, descent = likelihood.normal_equations(fit.trial, layout)
    equations = _after_the_others(fit, curvature[order][:, order], descent[order], precisions[new])
    weights = _forward_selection(*equations, at_least=0)[1]
    theta[new] = _FAINT * weights
    return layout.unpack(theta) if weights.any() else system


def _reading_integrators(system: System) -> Flags:
    """[columns of gains]: the products and bells that read an integrator. They feed only outputs.

    A leaky state that such a curve fed would shadow the integrator. That fits a record as well as
    the curve itself would, but no warm-up or observer could then tell the two states apart.
    """
    integrators = _integrators(system)
    of_bells = (system.slopes != 0) @ (system.mixing != 0) @ integrators
    linear = np.zeros(1 + system.variables, bool)
    return np.concatenate([linear, integrators[system.products].any(axis=1), of_bells])


def _integrators(system: System) -> Flags:
    """[variables]."""
    return np.append(np.zeros(system.drivers, bool), system.integrating[: system.states])


def rectifier(runs: Runs, rng: np.random.Generator) -> System:
    """A random filter of third order, read through a bell that is upside down at its mean.

    A filter whose sign the sensor loses has no linear effect, so no test would ever add it.
    """
    system = System.constant(runs.zeros, runs.y.shape[1], len(runs.firsts) - 1)
    system = system.with_section(_second_order(runs, rng))
    system = system.with_section(_first_order(runs, rng.uniform(0.5, 1)))
    gains = system.gains.copy()
    gains[: system.states, 1 + rng.choice(runs.leading)] = rng.normal(size=system.states)
    system = replace(system, gains=gains)
    spreads = runs.simulate(system)[0][:, system.state_columns].std(axis=0) + 1e-12
    system = system.rescaled(spreads[[0, 0, 2]])
    mixing = np.append(np.zeros(system.drivers), [1, 0, rng.uniform(-1, 1)])
    weights = np.append(np.zeros(system.states), np.full(runs.y.shape[1], _RECTIFIER_DEPTH))
    system = system.with_bell(mixing[None], np.array([_RECTIFIER_SLOPE]), np.zeros(1), -weights)
    system.gains[:, 0] = weights * (1 + _RECTIFIER_SLOPE**2) ** -0.5  # the bell's mean
    return system


def _after_the_others(
    fit: Fit, curvature: Floats, descent: Floats, precisions: Floats
) -> tuple[Floats, Floats]:
    """The normal equations of the parameters that follow the fit's own, with their prior."""
    old = fit.layout.size
    response = solve(fit.curvature, curvature[:old, old:])
    schur = curvature[old:, old:] - curvature[old:, :old] @ response
    np.fill_diagonal(schur, np.maximum(schur.diagonal(), 0) + precisions)
    return schur, descent[old:] - fit.descent @ response


def _forward_selection(curvature: Floats, descent: Floats, at_least: int) -> tuple[float, Floats]:
    """The deviance that the weights which pay would save, less their price; and those weights.

    The weight that saves most is taken, and eliminated from the equations of the others.
    """
    schur, gradient, total = curvature, descent, 0.0
    chosen: list[int] = []
    while len(chosen) < min(len(descent), _MOST_WEIGHTS):
        savings = gradient**2 / np.maximum(schur.diagonal(), 1e-9 * curvature.diagonal())
        savings[chosen] = -1
        best = int(savings.argmax())
        if not (savings[best] > PRICE or len(chosen) < at_least) or not schur[best, best] > 0:
            break
        chosen.append(best)
        total += savings[best] - PRICE
        column = schur[best] / schur[best, best]
        schur, gradient = schur - column[:, None] * schur[best], gradient - column * gradient[best]
    weights = np.zeros(len(descent))
    if chosen:
        weights[chosen] = solve(curvature[chosen][:, chosen], descent[chosen])
    return total, weights


class _Parts:
    """Draws the offers for one fit."""

    def __init__(self, likelihood: Likelihood, fit: Fit, rng: np.random.Generator) -> None:
        self.runs, self.system, self.rng = likelihood.runs, fit.system, rng
        self.basis = np.ascontiguousarray(fit.trial.basis.T)
        self.variables = self.basis[1 : 1 + self.system.variables]
        self.outputs = np.arange(self.system.states, len(self.system.gains))
        self.rows = np.flatnonzero(~self.system.integrating)
        readable = self.system.used_variables.copy()
        readable[self.runs.leading] = True
        self.readable = np.flatnonzero(readable)
        self.drivers = self.readable[self.readable < self.system.drivers]

    def products(self) -> Iterator[Offer]:
        present = set(map(tuple, self.system.products.tolist()))
        pairs = [p for p in combinations_with_replacement(self.readable, 2) if p not in present]
        for pair in self.rng.permutation(pairs)[:_PRODUCTS]:
            signal = self.variables[pair].prod(axis=0, keepdims=True)
            rows = self.outputs if _integrators(self.system)[pair].any() else self.rows
            yield Offer(signal, rows, 2, partial(self._with_product, pair, rows))

    def bells(self) -> Iterator[Offer]:
        """Of a bare variable, a feature that exists, an output's linear part, or a state's rate.

        Friction, a rate limit, and cooling that is slower than heating all depend on a rate.
        """
        system = self.system
        linear = system.gains[self.outputs, 1 : 1 + system.variables]
        of_states = linear * (np.arange(system.variables) >= system.drivers)
        rates = system.matrix[: system.states, 1 : 1 + system.variables].copy()
        rates[:, system.drivers :] -= np.eye(system.states)
        mixed = np.vstack([system.mixing, linear, of_states, rates])
        mixed = pivoted(mixed[mixed.any(axis=1)])[0]
        bare = np.eye(system.variables)[self.readable]
        odds = np.concatenate([np.full(len(each), 1 / max(len(each), 1)) for each in (bare, mixed)])
        mixing = np.vstack([bare, mixed])
        features = mixing @ self.variables
        spreads = features.std(axis=1) + 1e-9
        for pair in self.rng.choice(len(mixing), (_BELLS, 2), p=odds / odds.sum()):
            twins = (mixing[pair[0]] == mixing[pair[1]]).all()
            terms = pair[: 1 + (self.rng.random() < _TWO_TERMS and not twins)]
            slopes, shifts, signal = self._bell(features[terms], spreads[terms])
            rows = self.outputs if mixing[terms][:, _integrators(system)].any() else self.rows
            build = partial(self._with_bell, mixing[terms], slopes, shifts, rows)
            yield Offer(signal, rows, 2 * len(terms), build)

    def integrators(self) -> Iterator[Offer]:
        drivers = self.drivers[self.runs.can_be_zero[self.drivers]]
        if len(drivers):
            sources = self.variables[drivers] - self.runs.zeros[drivers, None]
            yield from self._filtered(Section(), 1 + drivers, sources)

    def first_orders(self) -> Iterator[Offer]:
        """They cover every time scale evenly."""
        places = (np.arange(_FIRST_ORDER) + self.rng.random()) / _FIRST_ORDER
        return self._leaky([_first_order(self.runs, place) for place in places])

    def second_orders(self) -> Iterator[Offer]:
        return self._leaky([_second_order(self.runs, self.rng) for _ in range(_SECOND_ORDER)])

    def _leaky(self, sections: list[Section]) -> Iterator[Offer]:
        """These may be fed by drivers, products and bells."""
        columns = np.append(1 + self.drivers, np.arange(1 + self.system.variables, len(self.basis)))
        columns = columns[~_reading_integrators(self.system)[columns]]
        sources = self.basis[columns] - self.basis[columns].mean(axis=1, keepdims=True)
        for section in sections:
            yield from self._filtered(section, columns, sources)

    def _bell(self, features: Floats, spreads: Floats) -> tuple[Floats, Floats, Floats]:
        """Random slopes, shifts that centre it on a random sample, and its signal."""
        slopes = _log_uniform(self.rng.random(len(features)), *_SLOPES) / spreads
        shifts = slopes * features[:, self.rng.integers(features.shape[1])]
        distances = slopes[:, None] * features - shifts[:, None]
        return slopes, shifts, np.exp(-0.5 * np.minimum((distances**2).sum(axis=0), 144))[None]

    def _responses(self, section: Section, sources: Floats) -> Floats:
        """[states · sources, samples]: the first state, were each source to feed each state."""
        block = section.block()
        if section.states == 1:
            denominator, numerators = [1, -block[0, 0]], [[0, 1.0]]
        else:
            determinant = block[0, 0] * block[1, 1] - block[0, 1] * block[1, 0]
            denominator = [1, -np.trace(block), determinant]
            numerators = [[0, 1, -block[1, 1]], [0, 0, block[0, 1]]]
        runs = np.split(sources, self.runs.firsts[1:-1], axis=1)
        return np.vstack(
            [np.hstack([lfilter(top, denominator, run) for run in runs]) for top in numerators]
        )

    def _filtered(self, section: Section, columns: Ints, sources: Floats) -> Iterator[Offer]:
        responses = self._responses(section, sources)
        spreads = responses.std(axis=1, keepdims=True) + 1e-12
        for output in self.outputs.tolist():
            build = partial(self._with_section, section, columns, spreads, output)
            yield Offer(responses / spreads, np.array([output]), 2 * section.states, build)

    def _feeding(self, rows: Ints, weights: Floats) -> Floats:
        """[1, rows that may be fed] -> a faint column of gains."""
        column = np.zeros(len(self.system.gains))
        column[rows] = _FAINT * weights[0]
        return column

    def _with_product(self, pair: Ints, rows: Ints, weights: Floats) -> System:
        return self.system.with_product(pair, self._feeding(rows, weights))

    def _with_bell(
        self, mixing: Floats, slopes: Floats, shifts: Floats, rows: Ints, weights: Floats
    ) -> System:
        return self.system.with_bell(mixing, slopes, shifts, self._feeding(rows, weights))

    def _with_section(
        self, section: Section, columns: Ints, spreads: Floats, output: int, weights: Floats
    ) -> System:
        old, system = self.system, self.system.with_section(section)
        feeds = (weights / spreads).reshape(section.states, -1)
        gains, new = system.gains.copy(), slice(old.states, system.states)
        # The new states' columns come before those of the products and bells, which move right.
        gains[new, columns + section.states * (columns > old.variables)] = feeds
        if not section.integrates:  # its bias cancels the means of what feeds it
            gains[new, 0] = -feeds @ self.basis[columns].mean(axis=1)
        # Only the link from its first state to the output starts faint.
        gains[output + section.states, 1 + old.variables] = _FAINT
        return replace(system, gains=gains)


def _first_order(runs: Runs, place: float) -> Section:
    """From as slow as the record is long, at 0, to a mere delay, at 1."""
    return Section.with_pole(complex(1 - _log_uniform(place, 1 / len(runs.z), 1.0)))


def _second_order(runs: Runs, rng: np.random.Generator) -> Section:
    """A random resonance, from one cycle in the record to one in three samples.

    The square root favours the fast ones.
    """
    frequency = _log_uniform(rng.random() ** 0.5, min(6 / len(runs.z), 1), 2.0)
    decay = _log_uniform(rng.random(), *_DECAYS)
    return Section.with_pole(complex(np.exp(frequency * (1j - decay))))


def _log_uniform(place: Floats | float, low: float, high: float) -> Floats:
    return np.asarray(low * (high / low) ** place)
