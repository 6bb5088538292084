"""The two-stage method of Deng, Li, Irwin and Fei (2011), and its baselines on the same engine.

With P the columns of the nodes so far, r the residuals of their least-squares fit and Q an
orthonormal basis of P, one more column p lowers the sum of squares by

    gain(p) = (rᵀ p)² / (pᵀ p − |Qᵀ p|² + ridge).

The first stage adds the node with the greatest gain that a search finds. The second takes each node
out in turn and searches again, and keeps the better of the two. `forward-pso` has no second stage,
and `tss` searches only among the rows, with one width.

Deng's matrix A is the Cholesky factor of PᵀP with its rows scaled, so the library's factorisation
stands in for the recursions (28) to (37). Inputs are [rows, inputs], and columns [nodes, rows].
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rbfpso.fit.node_search import Node, NodeSearch
from rbfpso.fit.selection import ridge_factor
from rbfpso.fit.swarm import Swarm
from rbfpso.methods.papers.ols import POOL_ROWS, Pool, fixed_width
from rbfpso.methods.papers.procedure import Layer, Procedure, Proposal, Task
from rbfpso.model import Floats

_SEARCH_ROWS = 8192  # bounds a swarm's time; the weights are fitted on every row
_MOST_REVIEWS = 15  # in a pass over a network that was refined when it had one node fewer
# A weight of 10 standard deviations costs 1% of the squared error. That turns away cancelling
# nodes, which export badly, and far nodes whose tails fit a few rows and explode beyond them.
_RIDGE_SHARE = 1e-4
_LEAST_RIDGE = 1e-8  # for each row


@dataclass(frozen=True, eq=False)
class Regression:
    """The ridge least-squares fit of a bias and some nodes.

    The ridge acts as one extra row for each node. A new column is zero in those rows, so `basis`
    and `residuals` leave them out and still give its gain exactly.
    """

    z: Floats  # [rows, inputs]
    t: Floats  # [targets, rows]
    ridge: float
    nodes: tuple[Node, ...]
    columns: Floats  # [1 + nodes, rows]

    @classmethod
    def of(cls, z: Floats, t: Floats, nodes: tuple[Node, ...] = (), ridge: float = 0.0) -> Self:
        """`t` is [rows, targets]."""
        columns = np.vstack([np.ones(len(z)), *(node(z) for node in nodes)])
        return cls(z, np.ascontiguousarray(t.T), ridge, nodes, columns)

    @property
    def layer(self) -> Layer:
        centres, widths = zip(*((node.centre, node.widths) for node in self.nodes), strict=True)
        return Layer(np.array(centres), np.array(widths), self.ridge / len(self.z))

    @cached_property
    def basis(self) -> Floats:
        """[1 + nodes, rows]."""
        return np.linalg.inv(ridge_factor(self.columns @ self.columns.T, self.ridge)) @ self.columns

    @cached_property
    def residuals(self) -> Floats:
        """[targets, rows]."""
        return self.t - (self.t @ self.basis.T) @ self.basis

    def gain(self, column: Floats) -> float:
        """How much one more column would lower the cost: Deng's (30), in float64."""
        explained, in_basis = self.residuals @ column, self.basis @ column
        return float(explained @ explained / (column @ column - in_basis @ in_basis + self.ridge))

    def plus(self, node: Node, column: Floats) -> Self:
        return replace(self, nodes=(*self.nodes, node), columns=np.vstack([self.columns, column]))

    def minus(self, index: int) -> Self:
        nodes = self.nodes[:index] + self.nodes[index + 1 :]
        return replace(self, nodes=nodes, columns=np.delete(self.columns, index + 1, axis=0))


Finder = Callable[[Regression], Node]  # proposes the node to add


def grow(fit: Regression, size: int, find: Finder) -> Regression:
    """The first stage: forward selection."""
    while len(fit.nodes) < size:
        ridge = max(_RIDGE_SHARE * float(np.mean(fit.residuals**2)), _LEAST_RIDGE)
        fit = replace(fit, ridge=ridge * len(fit.z))
        node = find(fit)
        fit = fit.plus(node, node(fit.z))
    return fit


def refine(fit: Regression, reviews: int, find: Finder) -> Regression:
    """One pass of the second stage, over the `reviews` nodes that have stood the longest.

    Each moves to the last place, where it stays only if it gains at least as much as a challenger.
    """
    for index in reversed(range(reviews)):
        rest = fit.minus(index)
        challenger = find(rest)
        rivals = [(fit.nodes[index], fit.columns[index + 1]), (challenger, challenger(fit.z))]
        fit = rest.plus(*max(rivals, key=lambda rival: rest.gain(rival[1])))
    return fit


@dataclass(frozen=True)
class Stages:
    """Where new nodes come from, the default number of passes, and what AIC charges a node."""

    finder: Callable[[Task], Finder]
    passes: int
    fitted_per_input: int

    def propose(self, task: Task) -> Proposal:
        """Refine at every size, each grown from the last, and prefer the lowest AIC."""
        find, passes = self.finder(task), self._passes(task)
        each = self.fitted_per_input * task.z.shape[1] + len(task.data.outputs)
        fit = Regression.of(task.z, task.data.t)
        layers: list[Layer] = []
        scores = []
        for size in task.sizes:
            fit = grow(fit, size, find)
            reviews = min(size - 1, _MOST_REVIEWS) if layers else max(size - 1, 1)
            for _ in range(passes):
                fit = refine(fit, reviews, find)
            layers.append(fit.layer)
            scores.append(task.aic(fit.residuals, each * size))
            task.progress(sum(map(len, layers)) / sum(task.sizes))
        return Proposal(layers, task.sizes[np.argmin(scores)], revise=self.revise)

    def revise(self, task: Task, layer: Layer) -> Layer:
        find, nodes = self.finder(task), tuple(map(Node, layer.centres, layer.widths))
        fit = Regression.of(task.z, task.data.t, nodes, layer.ridge * len(task.data))
        for _ in range(self._passes(task)):
            fit = refine(fit, len(layer), find)
        return fit.layer

    def _passes(self, task: Task) -> int:
        return self.passes if task.options.passes is None else task.options.passes


def by_swarm(task: Task) -> Finder:
    """Any centre, and a width for each input."""
    options, search = task.options, NodeSearch(task.z)
    swarm = Swarm().resized(options.swarm, options.iterations)
    return lambda fit: search.best(fit.basis, fit.residuals, swarm, task.rng, fit.ridge)


def from_pool(task: Task) -> Finder:
    """The best candidate that is not yet in the network, all of one width."""
    pool, search = Pool.of(task), NodeSearch(task.z)
    widths = np.broadcast_to(fixed_width(task) * pool.unit, pool.centres.shape)

    def find(fit: Regression) -> Node:
        gains = search.gains(fit.basis, fit.residuals, fit.ridge)(pool.centres, widths)
        for node in fit.nodes:
            gains[(pool.centres == node.centre).all(axis=1)] = -np.inf
        return Node(pool.centres[gains.argmax()], widths[0])

    return find


two_stage = Procedure(
    Stages(by_swarm, passes=3, fitted_per_input=2).propose,
    takes=("swarm", "iterations", "passes"),
    search_rows=_SEARCH_ROWS,
)
forward_pso = Procedure(
    Stages(by_swarm, passes=0, fitted_per_input=2).propose,
    takes=("swarm", "iterations"),
    search_rows=_SEARCH_ROWS,
)
tss = Procedure(
    Stages(from_pool, passes=5, fitted_per_input=1).propose,
    takes=("width", "passes"),
    search_rows=POOL_ROWS,
)
