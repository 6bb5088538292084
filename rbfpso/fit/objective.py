"""What the tuner minimises: any sum of squares, and the one over a table's rows.

An `Objective` gives r·r at any parameters θ, and on demand the normal equations JᵀJ and Jᵀr. For a
table, rᵢ = √wᵢ (tᵢ − network(uᵢ)) for each row i and output, with wᵢ the row's weight. The sums are
taken a block of rows at a time, so that memory does not grow with the table.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import Layout, Pass
from rbfpso.model import Flags, Floats, Ints, Monomial, Reals

_BLOCK_ROWS = 1024  # a block's Jacobian stays in the cache
_KEPT_ROWS = 32_768  # past this, a forward pass is run again to save its memory


@dataclass(frozen=True)
class Evaluation:
    """The sum of squared residuals r = target − output at one θ.

    `normal_equations` gives JᵀJ and Jᵀr, with J = ∂output/∂θ. Only accepted steps pay for them.
    """

    sse: float
    normal_equations: Callable[[], tuple[Floats, Floats]]


class Objective(Protocol):
    @property
    def count(self) -> float:
        """The number of independent residuals."""

    def __call__(self, layout: Layout, theta: Floats) -> Evaluation: ...


@dataclass(frozen=True, eq=False)
class RowErrors:
    """The weighted error of each row on its own, computed in the precision of `u`.

    An ordinary measurement has a weight of 1. In a time series, it takes `persistence` rows to tell
    as much as one independent row would. Exact labels can be judged as if they had a `noise`
    variance, so that nothing is spent on following them more closely than that.
    """

    u: Reals  # [inputs, rows]
    t: Reals  # [outputs, rows]
    weight: Reals | None = None  # [rows]
    persistence: float = 1.0
    noise: float = 0.0

    @cached_property
    def count(self) -> float:
        rows = len(self) if self.weight is None else float(self.weight.sum())
        return len(self.t) * rows / self.persistence

    @cached_property
    def in_float32(self) -> "RowErrors":
        weight = None if self.weight is None else self.weight.astype(np.float32)
        return replace(
            self, u=self.u.astype(np.float32), t=self.t.astype(np.float32), weight=weight
        )

    @property
    def weights(self) -> Reals:
        return np.ones(len(self)) if self.weight is None else self.weight

    def __len__(self) -> int:
        return self.t.shape[1]

    def take(self, index: Ints | Flags) -> "RowErrors":
        u, t = (np.ascontiguousarray(values[:, index]) for values in (self.u, self.t))
        return replace(self, u=u, t=t, weight=None if self.weight is None else self.weight[index])

    def joined(self, other: "RowErrors") -> "RowErrors":
        """These rows and then the others."""
        u, t = np.hstack([self.u, other.u]), np.hstack([self.t, other.t])
        return replace(self, u=u, t=t, weight=np.append(self.weights, other.weights))

    def sample(self, most: int, rng: np.random.Generator) -> "RowErrors":
        if len(self) <= most:
            return self
        return self.take(np.sort(rng.choice(len(self), most, replace=False)))

    def __call__(self, layout: Layout, theta: Floats) -> Evaluation:
        kept = list(self.passes(layout, theta)) if len(self) <= _KEPT_ROWS else None

        def normal_equations() -> tuple[Floats, Floats]:
            curvature, descent = np.zeros((layout.size, layout.size)), np.zeros(layout.size)
            for run, residuals in kept or self.passes(layout, theta):
                for output, places in enumerate(layout.places):
                    jacobian = layout.jacobian(theta, run, output)
                    square = np.s_[:, :] if len(self.t) == 1 else np.ix_(places, places)
                    curvature[square] += jacobian @ jacobian.T
                    descent[places] += jacobian @ residuals[output]
            return curvature, descent

        sse = sum(float(np.vdot(r, r)) for _, r in kept or self.passes(layout, theta))
        return Evaluation(sse + self.noise * self.count, normal_equations)

    def residuals(self, layout: Layout, theta: Floats) -> Reals:
        """[outputs, rows], whatever a row's weight."""
        return self.t - np.hstack([run.outputs for run, _ in self.passes(layout, theta)])

    def passes(self, layout: Layout, theta: Floats) -> Iterator[tuple[Pass, Reals]]:
        """The forward pass and the weighted residuals, a block of rows at a time."""
        tail = self._tail(layout.template) if len(self) <= _KEPT_ROWS else None
        for start in range(0, len(self), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            run = layout.forward(theta, self.u[:, rows], None if tail is None else tail[:, rows])
            residuals = self.t[:, rows] - run.outputs
            if self.weight is None:
                yield run, residuals
            else:
                root = np.sqrt(self.weight[rows])
                yield run.scaled(root), residuals * root

    def _tail(self, draft: Draft) -> Reals:
        """No step of tuning changes it, so the last one is kept."""
        if draft.products not in self._last_tail:
            self._last_tail.clear()
            self._last_tail[draft.products] = draft.tail(self.u)
        return self._last_tail[draft.products]

    @cached_property
    def _last_tail(self) -> dict[tuple[Monomial, ...], Reals]:
        return {}


def autocorrelation(values: Reals) -> Floats:
    """[rows, columns] -> [rows]: by delay, pooled over the columns, and not centred."""
    power = np.abs(np.fft.rfft(values, 2 * len(values), axis=0)) ** 2
    covariance = np.fft.irfft(power.sum(axis=1))[: len(values)]
    return covariance / (covariance[0] or 1.0)


def persistence(residuals: Reals) -> float:
    """How many successive rows of [rows, outputs] tell as much as one independent row.

    This is Bartlett's 1 + 2 Σ ρ², for errors against a regressor that changes as slowly as they do.
    """
    correlation = autocorrelation(residuals)[: len(residuals) // 10 + 1]
    last = np.flatnonzero(np.abs(correlation) > 3 / np.sqrt(len(residuals))).max(initial=0)
    return float(1 + 2 * np.sum(correlation[1 : last + 1] ** 2))
