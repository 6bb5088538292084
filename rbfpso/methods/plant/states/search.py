"""The search for a system's form: a few chains that each grow one part at a time.

A chain is a sequence of systems, each of which is the last with the one section, product or bell
that most lowers

    deviance + PRICE · parameters.

Such a greedy path depends on where it starts, so the chains start from unlike seeds: the mean,
subspace fits on the drivers and on their squares, and a rectifier, which is a filter whose output
loses its sign. A chain ends when no part pays, and the weaker ones are dropped as the others grow.
Each system on the way is returned, since stretches that this search never saw will choose the size.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from rbfpso.fit.lags import half_octaves
from rbfpso.methods.plant.states.fitting import PRICE, Fit, pruned, tune
from rbfpso.methods.plant.states.growth import RECTIFIER_STATES, Kind, grown, rectifier, widened
from rbfpso.methods.plant.states.likelihood import Likelihood, Runs
from rbfpso.methods.plant.states.subspace import hammerstein_systems, subspace_systems
from rbfpso.methods.plant.states.system import System

_LOW_ORDER = 3  # a chain also starts from the best within it: a high order may only mimic a curve
# Of a linear fit's mean square error. Squares that leave more may only follow a slow disturbance.
_SQUARES_LEAVE = 0.5
_STEPS, _FEW_STEPS = 10, 5  # of tuning: to settle a system, and to judge a new part
_TRIED = 3  # kinds of part that are really fitted, in each step of a chain
_GENERATIONS = 10  # parts that a chain may add, which bounds the time
_PATIENCE = 2  # draws of parts that may fail, or orders that may gain nothing
_SURVIVING = 0.7  # the share of the chains that go on, from the third generation
_LEAST_LEAK = 1.0  # time constants in a run, under which a state may as well be an integrator
_INTEGRATOR_LOSS = 2.5  # the factor of the mean square error that an integrator may cost
# The effort is in samples times chains or rectifiers, so a short record gets more of each.
_CHAIN_EFFORT, _CHAINS = 12_000, (3, 4)
_RECTIFIER_EFFORT, _RECTIFIERS = 10_000, (2, 32)


@dataclass(frozen=True)
class Room:
    """The numbers of states and of bells that are allowed. With no bells, there are no products."""

    states: range
    bells: range

    def holds(self, system: System) -> bool:
        return system.states in self.states and system.bells in self.bells

    def kinds(self, system: System) -> list[Kind]:
        """The kinds of part that may be added."""
        free_states = self.states[-1] - system.states
        has_room: dict[Kind, bool] = {
            "integrator": free_states >= 1,
            "first order": free_states >= 1,
            "second order": free_states >= 2,
            "product": self.bells[-1] > 0,
            "bell": system.bells < self.bells[-1],
        }
        return [kind for kind, fits in has_room.items() if fits]


def search(runs: Runs, room: Room, rng: np.random.Generator) -> list[System]:
    """Systems of many sizes, all within the room."""
    constant = System.constant(runs.zeros, runs.y.shape[1], len(runs.firsts) - 1)
    orders = sorted({*half_octaves(room.states[-1]), room.states[-1]})
    linear = _while_gaining(runs, constant, subspace_systems(runs, runs.leading, orders))
    best_linear = _ranked(runs, linear)[0]
    best_low = _ranked(runs, [system for system in linear if system.states <= _LOW_ORDER])[0]
    runs = replace(runs, integrating=any(s.integrating.any() for s in (best_linear, best_low)))

    seeds = [constant]
    if room.bells[-1] > 0:
        low_orders = [order for order in orders if order <= _LOW_ORDER]
        squared = _while_gaining(runs, constant, hammerstein_systems(runs, low_orders))
        best_squared = _ranked(runs, squared)[0]
        if _squares(runs, best_squared) < _SQUARES_LEAVE * _squares(runs, best_low):
            seeds = [best_squared]
        if room.states[-1] >= RECTIFIER_STATES:
            seeds.append(_best_rectifier(runs, constant, rng))
    lowest_orders = linear[1:3]  # the first is the mean
    seeds = list(dict.fromkeys([*seeds, best_low, best_linear, *lowest_orders]))

    width = int(np.clip(_CHAIN_EFFORT // len(runs.z), *_CHAINS))
    chains = [seeds[k % len(seeds)] for k in range(width)]
    found, failures = [*linear, *seeds], Counter[System]()
    for generation in range(_GENERATIONS):
        following = []
        for system in chains:
            if (child := _child(runs, system, room, rng)) is not None:
                found.append(child)
                following.append(child)
                continue
            failures[system] += 1
            if failures[system] < _PATIENCE * chains.count(system):
                following.append(system)
        if not following:
            break
        following = _ranked(runs, following)
        chains = following[: max(round(width * _SURVIVING ** (generation - 1)), 1)]

    found = [system for system in dict.fromkeys(found) if system.gains[:, 1:].any()]
    small = [system for system in _ranked(runs, [*found, constant]) if not room.holds(system)]
    if room.states[0] or room.bells[0]:
        found += [_filled(runs, system, room, rng) for system in small[:_TRIED]]
    return [system for system in found if room.holds(system)]


def refitted(runs: Runs, system: System, room: Room) -> System:
    """Tuned on other runs, and without the parameters that do not pay there."""
    likelihood, fit = _with_own_noise(runs, system)
    fit = tune(likelihood, fit.system, 2 * _STEPS, fit.damping)
    smaller = _lightened(likelihood, _integrating_if_slow(likelihood, fit)).system
    return smaller if room.holds(smaller) else fit.system


def _while_gaining(runs: Runs, constant: System, rising: Iterable[System]) -> list[System]:
    """The mean, then these systems of rising order, each tuned, for as long as they gain."""
    systems = [constant]
    for system in rising:
        systems.append(_settled(*_with_own_noise(runs, system)).system)
        if _ranked(runs, systems)[0] not in systems[-1 - _PATIENCE :]:
            break
    return systems


def _best_rectifier(runs: Runs, constant: System, rng: np.random.Generator) -> System:
    likelihood = Likelihood.of(runs, constant)
    count = np.clip(_RECTIFIER_EFFORT // len(runs.z), *_RECTIFIERS)
    fits = [tune(likelihood, rectifier(runs, rng), _STEPS + _FEW_STEPS) for _ in range(count)]
    return _best(fits).system


def _child(runs: Runs, system: System, room: Room, rng: np.random.Generator) -> System | None:
    """The system with one more part, if any pays."""
    likelihood = Likelihood.of(runs, system)
    fit = tune(likelihood, system, 1)
    if not (offers := grown(likelihood, fit, room.kinds(system), rng)):
        return None
    best = _settled(likelihood, _best([tune(likelihood, s, _FEW_STEPS) for s in offers[:_TRIED]]))
    # If pruning took the new part away again, the rest must have gained as much as one would cost.
    margin = 0.0 if best.layout.size > fit.layout.size else PRICE
    return best.system if best.score < fit.score - margin else None


def _filled(runs: Runs, system: System, room: Room, rng: np.random.Generator) -> System:
    """With as many states and bells as the user asked for, whether or not they pay."""
    likelihood = Likelihood.of(runs, system)
    fit = tune(likelihood, system, 0)
    while not room.holds(fit.system):
        kind: Kind = "first order" if fit.system.states < room.states[0] else "bell"
        if not (offers := grown(likelihood, fit, [kind], rng)):
            break
        fit = tune(likelihood, offers[0], _STEPS)
    return fit.system


def _with_own_noise(runs: Runs, system: System) -> tuple[Likelihood, Fit]:
    """Tuned, in turn with the model of its noise."""
    for _ in range(2):
        likelihood = Likelihood.of(runs, system)
        fit = tune(likelihood, system, _FEW_STEPS)
        system = fit.system
    return likelihood, fit


def _settled(likelihood: Likelihood, fit: Fit) -> Fit:
    """Tuned, with the absent parameters that pay, and without those that do not."""
    fit = tune(likelihood, widened(likelihood, fit), _STEPS, fit.damping)
    return _lightened(likelihood, _integrating_if_slow(likelihood, fit))


def _integrating_if_slow(likelihood: Likelihood, fit: Fit) -> Fit:
    """With an integrator in place of a state that hardly leaks within a run, if that fits at all.

    The record cannot show where such a state would settle. Left free, it becomes a clock for the
    record's own course, which fits a little better and means nothing on another. An integrator
    rests when its drivers are zero, as a charge or a position does. Once a linear fit has accepted
    one, no curved fit may go back on that.
    """
    runs, system = likelihood.runs, fit.system
    leaks = [1 - s.block()[0, 0] if len(s.logits) == 1 else np.inf for s in system.sections]
    slow = min(leaks, default=np.inf) * np.diff(runs.firsts).max() < _LEAST_LEAK
    if not (slow and runs.can_be_zero.any()):
        return fit
    integrating = system.with_integrator(int(np.argmin(leaks)), runs.can_be_zero)
    rival = tune(likelihood, integrating, _STEPS)
    fits = (rival.trial.squares < _INTEGRATOR_LOSS * fit.trial.squares).all()
    return rival if fits or runs.integrating else fit


def _lightened(likelihood: Likelihood, fit: Fit) -> Fit:
    """Pruned, unless the fit does not recover from that."""
    if (smaller := pruned(fit)) is fit.system:
        return fit
    return _best([fit, tune(likelihood, smaller, _FEW_STEPS, fit.damping)])


def _best(fits: list[Fit]) -> Fit:
    return min(fits, key=lambda fit: fit.score)


def _ranked(runs: Runs, systems: list[System]) -> list[System]:
    """The best first. Scores compare only under one noise: that of the one which errs least."""
    likelihood = Likelihood.of(runs, min(systems, key=lambda system: _squares(runs, system)))
    return sorted(systems, key=lambda s: likelihood.trial(s).deviance + PRICE * s.complexity)


def _squares(runs: Runs, system: System) -> float:
    """The weighted sum of its free runs' squared errors."""
    return float(np.sum((runs.y - runs.simulate(system)[1]).T ** 2 * runs.weights))
