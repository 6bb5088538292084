"""How probable a system makes a record: its free runs, and a model of their errors.

A run's error is taken to be white noise, for each output, or that plus a slow disturbance. A Kalman
filter turns it into innovations e, and with the noise level left free,

    −2 ln likelihood = Σ_outputs count · ln(Σ e²) + a constant.

This is the prediction-error method for an output-error or a Box-Jenkins model (Ljung, System
Identification, 1999). The innovations of a real plant are still not independent, so `count` is the
number of independent ones that they are worth.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Self

import numpy as np

from rbfpso.fit.objective import persistence
from rbfpso.methods.plant.states import loops
from rbfpso.methods.plant.states.system import Layout, System
from rbfpso.model import Flags, Floats, Ints
from rbfpso.model.linearised import can_be_zero

_LEAST_COUNT = 100.0  # with fewer, the priors would allow no part at all
_TIME_CONSTANTS = (3.0, 12.0, 50.0, 200.0)  # of a disturbance, in samples
# How many times less the slowest errors count than the fastest. They may be the model's own fault,
# and a free run is judged on them, so they are never discounted by more than this.
_DISCOUNTS = (5.0, 30.0)
_RUNAWAY = 1e6  # deviations: a trial step may be unstable, and must not overflow
_WELL_FITTED = 0.01  # of the outputs' mean square error: no part is spent on one that is so exact


@dataclass(frozen=True, eq=False)
class Runs:
    """Unbroken stretches of a record, end to end, standardised."""

    z: Floats  # [samples, drivers]
    y: Floats  # [samples, outputs], 0 where there is no measurement
    weights: Floats  # [outputs, samples], 0 where there is no measurement
    firsts: Ints  # [runs + 1]: each run's first sample, and the number of samples
    zeros: Floats  # [drivers]: the z at which each is zero in the user's units
    leading: Ints  # the column of z that stands for each driver: the lag at which it first acts
    bounds: Floats  # [2, outputs]: the outputs saturate there
    disturbed: bool = False  # whether their errors may hold a slow disturbance
    integrating: bool = False  # whether the plant is known to hold an integrator

    def without(self, held: Flags) -> Self:
        """With the measurements of these samples taken away. The runs go on through them."""
        return replace(self, weights=self.weights * ~held)

    def simulate(self, system: System, limits: Floats | None = None) -> tuple[Floats, Floats]:
        """The basis, [samples, columns], and the outputs, [samples, outputs]."""
        parts = system.matrix, system.products, system.mixing, system.slopes, system.shifts
        if limits is None:
            limits = np.outer([-1, 1], np.full(system.states, _RUNAWAY))
        basis, y = loops.run(self.z, self.firsts, system.starts, limits, *parts)
        return basis, y.clip(*self.bounds) if self.saturates else y

    @cached_property
    def can_be_zero(self) -> Flags:
        """[drivers]."""
        return can_be_zero(self.z, self.zeros)

    @cached_property
    def saturates(self) -> bool:
        return bool(np.isfinite(self.bounds).any())


@dataclass(frozen=True, eq=False)
class Noise:
    """The Kalman filter for one output's errors."""

    firsts: Ints
    pole: float
    gains: Floats
    scales: Floats

    @classmethod
    def of(cls, weights: Floats, firsts: Ints, time_constant: float, variance: float) -> Self:
        pole = 1 - 1 / time_constant
        return cls(firsts, pole, *loops.kalman_gains(weights, firsts, pole, variance))

    def whiten(self, values: Floats) -> Floats:
        """[samples, columns], in place."""
        if not self._is_plain:
            loops.whiten(values, self.firsts, self.pole, self.gains, self.scales)
        return values

    @cached_property
    def _is_plain(self) -> bool:
        return bool((self.scales == 1).all() and not self.gains.any())

    def innovations(self, errors: Floats) -> Floats:
        """[samples] -> [samples]."""
        return self.whiten(errors.reshape(-1, 1).copy())[:, 0]

    def deviance(self, errors: Floats) -> float:
        """−2 ln likelihood of these errors, were the filter exactly right."""
        innovations, scales = self.innovations(errors), self.scales[self.scales > 0]
        squares = innovations @ innovations + 1e-30
        return float(len(scales) * np.log(squares) - 2 * np.log(scales).sum())


@dataclass(frozen=True, eq=False)
class Trial:
    """One system's runs."""

    system: System
    basis: Floats  # [samples, columns]
    y: Floats  # [samples, outputs]
    innovations: Floats  # [outputs, samples]
    squares: Floats  # [outputs]: their sums, with the likelihood's floor
    deviance: float  # −2 ln likelihood


@dataclass(frozen=True, eq=False)
class Likelihood:
    runs: Runs
    noises: tuple[Noise, ...]
    counts: Floats  # [outputs]
    floor: Floats  # [outputs]: a sum of squares under which nothing is gained

    @classmethod
    def of(cls, runs: Runs, system: System) -> Self:
        """With the noise that this system's errors have."""
        errors = (runs.y - runs.simulate(system)[1]).T
        noises, counts, levels, sizes = [], [], [], (runs.weights > 0).sum(axis=1)
        for error, weights in zip(errors, runs.weights, strict=True):
            noises.append(Noise.of(weights, runs.firsts, 1.0, 0.0))
            for time, discount in product(_TIME_CONSTANTS, _DISCOUNTS) if runs.disturbed else ():
                rival = Noise.of(weights, runs.firsts, time, (discount - 1) / (2 * time))
                noises[-1] = min(noises[-1], rival, key=partial(Noise.deviance, errors=error))
            innovations = noises[-1].innovations(error)[weights > 0]
            measured = len(innovations)
            independent = measured / persistence(innovations[:, None]) if measured else 0
            counts.append(max(independent, min(measured, _LEAST_COUNT)))
            levels.append(innovations @ innovations / max(measured, 1))
        floor = (_WELL_FITTED * np.mean(levels) + 1e-12) * np.maximum(sizes, 1)
        return cls(runs, tuple(noises), np.array(counts), floor)

    def trial(self, system: System) -> Trial:
        basis, y = self.runs.simulate(system)
        innovations = np.ascontiguousarray((self.runs.y - y).T)
        for noise, errors in zip(self.noises, innovations, strict=True):
            noise.whiten(errors[:, None])
        squares = np.vecdot(innovations, innovations) + self.floor
        return Trial(system, basis, y, innovations, squares, float(self.counts @ np.log(squares)))

    def normal_equations(
        self,
        trial: Trial,
        layout: Layout,
        signals: Floats | None = None,
        feeds: Ints | None = None,
    ) -> tuple[Floats, Floats]:
        """JᵀJ and Jᵀe, in units of the noise: half the deviance's curvature, and its descent.

        Each row (signal, row) of `feeds` adds a parameter after those of the layout: a weight, now
        zero, with which that column of `signals`, [samples, signals], would feed that row.
        """
        system, basis, size = trial.system, trial.basis, layout.size
        entries, factors = layout.entries, layout.factors(system)
        if signals is not None and feeds is not None:
            new = size + np.arange(len(feeds)), feeds[:, 1], basis.shape[1] + feeds[:, 0]
            entries = np.vstack([entries, np.column_stack(new)])
            factors, size = np.append(factors, np.ones(len(feeds))), size + len(feeds)
            basis = np.ascontiguousarray(np.hstack([basis, signals]))
        parts = system.matrix, system.products, system.mixing, system.slopes, system.shifts
        places = entries, factors, layout.terms, layout.mixes, size
        jacobians = loops.sensitivities(basis, self.runs.firsts, system.states, *parts, *places)
        if self.runs.saturates:
            jacobians[((trial.y <= self.runs.bounds[0]) | (trial.y >= self.runs.bounds[1])).T] = 0
        curvature, descent = np.zeros((size, size)), np.zeros(size)
        for output, precision in enumerate(self.counts / trial.squares):
            jacobian = self.noises[output].whiten(jacobians[output])
            curvature += precision * (jacobian.T @ jacobian)
            descent += precision * (trial.innovations[output] @ jacobian)
        return curvature, descent
