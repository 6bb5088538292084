"""The linear dynamics of hidden states, as sections that are stable for any parameter values.

The state matrix A is block diagonal. A section is one of these blocks:

    integrator      A = 1
    first order     A = 1 − r,                              (r, 2 − r) = 2 softmax(θ, 0)
    second order    A = [[1 − ω², ω(1 − d)], [−ω, 1 − d]],  (ω², 2d, 4 − ω² − 2d) = 4 softmax(θ, 0)

The last is a mass on a spring with damping d, stepped by the semi-implicit Euler rule. Its
characteristic polynomial is z² − (2 − ω² − d) z + (1 − d), and the three positive shares are Jury's
three conditions for its roots to lie inside the unit circle (Jury, Theory and Application of the
z-Transform Method, 1964). So θ covers every stable pair of poles, real or complex, and no other.
For a slow pole θ is the logarithm of a rate, so one step of a fit changes any time constant by a
like factor.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from rbfpso.model import Floats

_LARGEST_LOGIT = 30.0  # beyond it, a share is lost in rounding


@dataclass(frozen=True)
class Section:
    """`logits` are θ: none for an integrator, else one for each state."""

    logits: tuple[float, ...] = ()

    @classmethod
    def with_pole(cls, pole: complex) -> Self:
        """Of first order for a real pole, else of second. It must be inside the unit circle."""
        if pole.imag == 0:
            return cls((math.log((1 - pole.real) / (1 + pole.real)),))
        stiffness, damping = abs(1 - pole) ** 2, 1 - abs(pole) ** 2
        rest = abs(1 + pole) ** 2
        return cls((math.log(stiffness / rest), math.log(2 * damping / rest)))

    @property
    def states(self) -> int:
        return len(self.logits) or 1

    @property
    def integrates(self) -> bool:
        return not self.logits

    def block(self) -> Floats:
        """[states, states]: its part of A."""
        if self.integrates:
            return np.ones((1, 1))
        if self.states == 1:
            return np.array([[1 - 2 * self._shares()[0]]])
        first, second = self._shares()
        frequency, kept = 2 * math.sqrt(first), 1 - 2 * second
        return np.array([[1 - frequency**2, frequency * kept], [-frequency, kept]])

    def slopes(self) -> list[float]:
        """The derivatives of `block`, [logits, states, states], flattened."""
        if self.integrates:
            return []
        if self.states == 1:
            (share,) = self._shares()
            return [-2 * share * (1 - share)]
        first, second = self._shares()
        frequency, kept = 2 * math.sqrt(first), 1 - 2 * second
        by_first = frequency * (1 - first) / 2, 2 * first * second
        by_second = -frequency * second / 2, -2 * second * (1 - second)
        return [
            slope
            for d_frequency, d_kept in (by_first, by_second)
            for slope in (
                -2 * frequency * d_frequency,
                d_frequency * kept + frequency * d_kept,
                -d_frequency,
                d_kept,
            )
        ]

    def _shares(self) -> list[float]:
        powers = [math.exp(min(max(x, -_LARGEST_LOGIT), _LARGEST_LOGIT)) for x in self.logits]
        total = 1 + sum(powers)
        return [power / total for power in powers]
