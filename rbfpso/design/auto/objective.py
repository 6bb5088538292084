"""What the tuner minimises: any sum of squares, and the one over a table's rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rbfpso.design.auto.layout import Layout, Pass, Reals
from rbfpso.network import Floats

_BLOCK_ROWS = 1024  # a block's Jacobian stays in the cache


@dataclass(frozen=True)
class Trial:
    """The sum of squared residuals r = target − output at one θ.

    `normal_equations` gives JᵀJ and Jᵀr, with J = ∂output/∂θ. Only accepted steps pay for them.
    """

    sse: float
    normal_equations: Callable[[], tuple[Floats, Floats]]


class Objective(Protocol):
    @property
    def count(self) -> float:
        """The number of independent residuals."""

    def __call__(self, layout: Layout, theta: Floats) -> Trial: ...


@dataclass(frozen=True, eq=False)
class RowErrors:
    """The error of each row on its own, computed in the precision of `u`."""

    u: Reals  # [inputs, rows]
    t: Reals  # [outputs, rows]

    @property
    def count(self) -> float:
        return self.t.size

    def __call__(self, layout: Layout, theta: Floats) -> Trial:
        passes = list(self.passes(layout, theta))

        def normal_equations() -> tuple[Floats, Floats]:
            curvature, descent = np.zeros((layout.size, layout.size)), np.zeros(layout.size)
            for output, places in enumerate(layout.places):
                square = np.s_[:, :] if len(self.t) == 1 else np.ix_(places, places)
                for run, residuals in passes:
                    jacobian = layout.jacobian(theta, run, output)
                    curvature[square] += jacobian @ jacobian.T
                    descent[places] += jacobian @ residuals[output]
            return curvature, descent

        return Trial(sum(float(np.vdot(r, r)) for _, r in passes), normal_equations)

    def passes(self, layout: Layout, theta: Floats) -> Iterator[tuple[Pass, Reals]]:
        """The forward pass and the residuals, a block of rows at a time."""
        for start in range(0, self.t.shape[1], _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            run = layout.forward(theta, self.u[:, rows])
            yield run, self.t[:, rows] - run.outputs
