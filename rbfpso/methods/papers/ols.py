"""Nodes of one width, selected from rows of the data by orthogonal least squares.

Each candidate is exp(−d² / 2ρ²) of the distance d from one row. With w its column made orthogonal
to those already chosen, κ = w·w and g = w·t / (κ + λ), the next node is the one with the greatest

    (κ + λ) g² + β ln κ.

The papers' four baselines differ in λ, β and when they stop. Ji, Sun, Wang, Lv and Li ("An improved
particle swarm optimization algorithm of radial basis neural network") let a swarm tune λ, ρ and β.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.fit.node_search import FALL, bells
from rbfpso.fit.selection import Criterion, ForwardSelection
from rbfpso.fit.splits import fold_labels
from rbfpso.fit.swarm import Found, Swarm
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.papers.procedure import Layer, Procedure, Proposal, Task
from rbfpso.model import Floats, Reals

POOL_SIZE = 500  # candidates, at most; time grows with their number
POOL_ROWS = 2048  # the rows that a pool is scored on, at most
POOL_RIDGE = 1e-7  # for each row: turns away nodes that need huge, cancelling weights
_WIDTHS = (0.01, 100.0)  # of --width: beyond these, a node sees one row or is flat
BETA = 1e-3  # Ji's weight of the D-optimality term, here for a standardised target
_LEAST_SHARE = 1e-6  # Ji's ξ: the share of the targets' energy that a ROLS node must explain
_FIRST_REGULARISER = 1e-3  # small, so that the first round is nearly plain least squares
_LARGEST_REGULARISER = 1e12  # as good as dropping the node
_EVIDENCE_ROUNDS = 10  # of updating the regularisers, each of which is a whole selection
JI_SWARM = Swarm(particles=30, updates=30, mutation=0.02)
_TUNED = np.array([(1e-6, 1.0), (0.1, 4.0), (1e-6, 1.0)])  # λ; ρ, in units of √inputs; and β


@dataclass(frozen=True, eq=False)
class Pool:
    """A width of 1 is `unit` along each input."""

    centres: Floats  # [candidates, inputs]
    unit: Floats  # [inputs]

    @classmethod
    def of(cls, task: Task) -> Self:
        """Distinct rows, with widths in standard deviations."""
        rows = task.distinct
        if len(rows) > POOL_SIZE:
            rows = task.rng.choice(rows, POOL_SIZE, replace=False)
        return cls(task.z[rows], np.where(np.ptp(task.z, axis=0) > 0, task.z.std(axis=0), 1.0))

    def distances(self, z: Floats) -> Reals:
        """[rows, inputs] -> [candidates, rows]: squared, and in float32 to halve the traffic."""
        centres, points = self.centres / self.unit, z / self.unit
        squares = np.vecdot(centres, centres)[:, None] + np.vecdot(points, points)
        return np.maximum(squares - 2 * centres @ points.T, 0).astype(np.float32)


def gaussians(distances: Reals, width: float) -> Reals:
    """exp(−d² / 2ρ²)."""
    return bells(distances * float(FALL / width**2))


def fixed_width(task: Task) -> float:
    """--width, or else √inputs, which keeps pace with the distance between two rows."""
    width = task.options.width or task.z.shape[1] ** 0.5
    if not _WIDTHS[0] <= width <= _WIDTHS[1]:
        raise RbfpsoError(
            f"--width is in standard deviations of each input, from {_WIDTHS[0]:g} to "
            f"{_WIDTHS[1]:g}, not {width:g}"
        )
    return float(width)


def d_optimality(regulariser: float, beta: float) -> Criterion:
    """Chen, Hong and Harris: β ln κ turns away columns that the chosen ones nearly span."""
    return lambda selection: selection.gains(regulariser) + beta * np.log(selection.kappa)


@dataclass(frozen=True, eq=False)
class FixedWidth:
    """A task with its pool and width settled. Each public method is one baseline."""

    task: Task
    pool: Pool
    width: float

    def by_aic(self) -> Proposal:
        task, targets = self.task, len(self.task.data.outputs)
        selection, _ = self._select(ForwardSelection.gains)
        scores = [task.aic(selection.residuals(size), size * targets) for size in task.sizes]
        next_is_no_better = np.diff(scores, append=np.inf) >= 0
        return self._proposal(selection, task.sizes[next_is_no_better.argmax()])

    def by_leave_one_out(self) -> Proposal:
        return self._proposal(*self._select(ForwardSelection.leave_one_out_gains))

    def by_d_optimality(self, beta: float = BETA, regulariser: float = 0.0) -> Proposal:
        return self._proposal(*self._select(d_optimality(regulariser, beta)), regulariser)

    def by_evidence(self) -> Proposal:
        """Give each selected node its own λ, and select among them again, until the λ settle."""
        floor = _LEAST_SHARE * np.sum(self.task.data.t**2)
        regularisers = np.full(len(self.pool.centres), _FIRST_REGULARISER)

        def criterion(selection: ForwardSelection) -> Floats:
            return selection.gains(regularisers) - floor

        for _ in range(_EVIDENCE_ROUNDS):
            selection, _ = self._select(criterion)
            updated = evidence_update(selection, regularisers[selection.chosen])
            regularisers[:] = _LARGEST_REGULARISER
            regularisers[selection.chosen] = updated
        return self._proposal(*self._select(criterion), regularisers)

    def _select(self, criterion: Criterion) -> tuple[ForwardSelection, int]:
        """A selection of the largest size, and the size at which the criterion would stop."""
        task, most = self.task, self.task.sizes[-1]
        columns = gaussians(self.pool.distances(task.z), self.width)
        selection = ForwardSelection(columns, task.data.t, POOL_RIDGE * len(task.data), most)
        selection.extend(criterion, task.sizes[0], most)
        stop = len(selection)
        selection.extend(criterion, most, most)
        return selection, stop

    def _proposal(
        self, selection: ForwardSelection, size: int, regularisers: Floats | float = 0.0
    ) -> Proposal:
        """`regularisers` are by candidate."""
        centres = self.pool.centres[selection.chosen]
        widths = np.broadcast_to(self.width * self.pool.unit, centres.shape)
        own = np.broadcast_to(regularisers, len(self.pool.centres))[selection.chosen]
        layers = [Layer(centres[:n], widths[:n], POOL_RIDGE, own[:n]) for n in self.task.sizes]
        return Proposal(layers, size, {"width": self.width})


def evidence_update(selection: ForwardSelection, regularisers: Floats) -> Floats:
    """[chosen]: λᵢ = γᵢ / (N − Σγ) · e·e / gᵢ², where γᵢ = κᵢ / (κᵢ + λᵢ)."""
    kappa = selection.factor.diagonal()[: len(selection)] ** 2
    gamma, projections = kappa / (kappa + regularisers), selection.projections[: len(selection)]
    squares = gamma**2 * np.vecdot(projections, projections) / kappa  # g²
    residuals = selection.residuals(len(selection))
    # Shrinking a weight puts (λ g)² / κ back into the least-squares error.
    error = np.sum(residuals**2) + np.sum(regularisers**2 * squares / kappa)
    noise = error / max(residuals.shape[1] - gamma.sum(), 1.0)
    return np.minimum(gamma * noise / (squares + 1e-100), _LARGEST_REGULARISER)


class Fitness:
    """Ji's (3): the mean square error on `checks` of the network that λ, ρ and β select."""

    def __init__(self, task: Task, pool: Pool, checks: TrainingSet) -> None:
        self._task, self._checks = task, checks
        self._distances = pool.distances(task.z)
        self._check_distances = pool.distances(checks.z[:, task.used])

    def __call__(self, regulariser: float, width: float, beta: float) -> float:
        t, sizes = self._task.data.t, self._task.sizes
        columns = gaussians(self._distances, width)
        selection = ForwardSelection(columns, t, POOL_RIDGE * len(t), sizes[-1])
        selection.extend(d_optimality(regulariser, beta), sizes[0], sizes[-1])
        weights = selection.weights(regulariser)
        columns = gaussians(self._check_distances[selection.chosen], width)
        return float(np.mean((weights[0] + columns.T @ weights[1:] - self._checks.t) ** 2))


def tune(fitness: Fitness, bounds: Floats, swarm: Swarm, task: Task) -> Found:
    """The best (λ, ρ, β) within `bounds`, [3, 2], searched by their logarithms."""
    low, high = np.log(bounds).T
    scored = 0

    def cost(particles: Floats) -> Floats:
        nonlocal scored
        task.progress(min(scored / (swarm.particles * (swarm.updates + 1)), 1.0))
        scored += len(particles)
        return np.array([fitness(*settings) for settings in np.exp(particles)])

    start = task.rng.uniform(low, high, (swarm.particles, len(low)))
    found = swarm.minimise(cost, start, low, high, task.rng)
    return replace(found, position=np.exp(found.position))


def _by_swarm(task: Task) -> Proposal:
    """The swarm tunes on rows of its own, so that the reported validation error is untuned."""
    options, pool, checks = task.options, Pool.of(task), task.data
    checked = fold_labels(task.data, options.seed) == 0
    if checked.any() and not checked.all():  # else there are too few rows to spare any
        task, checks = replace(task, data=task.data.take(~checked)), task.data.take(checked)
    bounds = _TUNED * [[1], [task.z.shape[1] ** 0.5], [1]]
    swarm = JI_SWARM.resized(options.swarm, options.iterations)
    found = tune(Fitness(task, pool, checks), bounds, swarm, task)
    regulariser, width, beta = found.position.tolist()
    proposal = FixedWidth(task, pool, width).by_d_optimality(beta, regulariser)
    return replace(proposal, settings={"lambda": regulariser, "rho": width, "beta": beta})


def _method(rule: Callable[[FixedWidth], Proposal]) -> Procedure:
    def propose(task: Task) -> Proposal:
        return rule(FixedWidth(task, Pool.of(task), fixed_width(task)))

    return Procedure(propose, takes=("width",), search_rows=POOL_ROWS)


ols = _method(FixedWidth.by_aic)
ols_loo = _method(FixedWidth.by_leave_one_out)
ols_dopt = _method(FixedWidth.by_d_optimality)
rols = _method(FixedWidth.by_evidence)
ipso_rols = Procedure(_by_swarm, takes=("swarm", "iterations"), search_rows=POOL_ROWS)
