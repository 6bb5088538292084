"""The worst error as an objective: the p-norm of the errors, which nears it as p rises (Pólya)."""

from dataclasses import dataclass, replace

import numpy as np

from rbfpso.fit.layout import Layout
from rbfpso.fit.objective import Evaluation, RowErrors
from rbfpso.fit.tuner import Fit
from rbfpso.model import Floats, Ints

_EXCHANGED = 100  # rows, at most
_NEGLIGIBLE = 1e-6  # of the worst row's weight


@dataclass(frozen=True, eq=False)
class WorstErrors:
    """N (mean |e|ᵖ)^(2/p), where e is an error times its `strictness`. At p = 2 it is Σ e².

    With w = (|e| / the p-mean)^(p − 2), the descent is Σ w J e and the curvature (p − 1) Σ w J Jᵀ.
    """

    rows: RowErrors
    strictness: Floats  # [outputs, rows]
    power: float

    @property
    def count(self) -> float:
        return self.strictness.size

    def take(self, index: Ints) -> "WorstErrors":
        return replace(self, rows=self.rows.take(index), strictness=self.strictness[:, index])

    def joined(self, other: "WorstErrors") -> "WorstErrors":
        strictness = np.hstack([self.strictness, other.strictness])
        return replace(self, rows=self.rows.joined(other.rows), strictness=strictness)

    def worst(self, fit: Fit) -> "WorstErrors":
        """The rows that a fit to a sample must take in next, as in Remez's exchange."""
        errors = np.abs(self.rows.residuals(fit.layout, fit.theta) * self.strictness).max(axis=0)
        return self.take(np.argsort(-errors)[: min(_EXCHANGED, len(errors) // 20)])

    def __call__(self, layout: Layout, theta: Floats) -> Evaluation:
        errors = self.rows.residuals(layout, theta) * self.strictness
        worst = np.abs(errors).max() + 1e-30
        weights = np.maximum(np.abs(errors) / worst, 1e-300 ** (1 / self.power)) ** (self.power - 2)
        mean = np.mean(weights * (errors / worst) ** 2) + 1e-30

        def normal_equations() -> tuple[Floats, Floats]:
            curvature, descent = np.zeros((layout.size, layout.size)), np.zeros(layout.size)
            for output, places in enumerate(layout.places):
                near = weights[output] > _NEGLIGIBLE
                roots = np.sqrt(weights[output, near] * mean ** (2 / self.power - 1))
                run = layout.forward(theta, self.rows.u[:, near])
                run = run.scaled(roots * self.strictness[output, near])
                jacobian = layout.jacobian(theta, run, output)
                curvature[np.ix_(places, places)] += (self.power - 1) * (jacobian @ jacobian.T)
                descent[places] += jacobian @ (roots * errors[output, near])
            return curvature, descent

        return Evaluation(self.count * worst**2 * mean ** (2 / self.power), normal_equations)
