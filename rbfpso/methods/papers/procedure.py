"""What the papers' methods share: the sizes allowed, the hold-out, the goal and the final fit.

1. Some rows are held out, and a method proposes the nodes of each size from the others.
2. Each size gets its output weights by ridge least squares, and its RMSE on the held-out rows.
3. The size is the method's own choice or, with a goal, the first to reach it.
4. That size is fitted again on every row. Its held-out RMSE is the one that is reported.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.fit.condition import conditioned
from rbfpso.fit.plan import chip_limits
from rbfpso.fit.repeats import exact_repeats, set_points
from rbfpso.fit.selection import ridge_factor, shrunk_weights
from rbfpso.fit.splits import hold_out
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.contract import (
    Design,
    Progress,
    first_to_reach,
    goal_rmse,
    refuse_unused,
    size_point,
)
from rbfpso.model import Flags, Floats, Ints, Network, Setting
from rbfpso.options import Options, flag

MIN_NODES = 3  # the smallest size that is tried, unless the options ask for less
_SEARCH_SHARE = 0.9  # of the progress bar
_AUTO_ONLY = ("max_error", "increasing", "decreasing", "weight")
_RIDGE_STEP = 1.5  # each try is one solve, so the steps are small
_BLOCK_ROWS = 4096  # bounds the memory


@dataclass(frozen=True, eq=False)
class Layer:
    """Nodes in the order of selection, with the penalties that they were selected under.

    `ridge` is the cost of a squared weight, for each row. `regularisers` are the λ of ROLS.
    """

    centres: Floats  # [nodes, inputs]
    widths: Floats  # [nodes, inputs]
    ridge: float
    regularisers: Floats | float = 0.0  # [nodes]

    def __len__(self) -> int:
        return len(self.centres)


@dataclass(frozen=True, eq=False)
class Task:
    """What a method is asked: on these rows, to propose a layer of each of these sizes."""

    data: TrainingSet
    used: Flags  # [inputs]
    sizes: range
    options: Options
    rng: np.random.Generator
    progress: Progress = lambda share: None

    @cached_property
    def z(self) -> Floats:
        """[rows, used inputs]."""
        return self.data.z[:, self.used]

    @cached_property
    def distinct(self) -> Ints:
        """One row for each set point."""
        return np.unique(set_points(self.data.rows.x), return_index=True)[1]

    def aic(self, residuals: Floats, parameters: int) -> float:
        """Akaike's criterion, from [targets, rows]. Copies of a row are not further evidence."""
        count = self._evidence * len(residuals)
        # A third of the usual small-sample correction, as a swarm fits its parameters only in part.
        spare = 1 - parameters / (3 * count)
        penalty = 2 * parameters / spare if spare > 0 else np.inf
        return count * np.log(np.mean(residuals**2) + np.finfo(float).tiny) + penalty

    @cached_property
    def _evidence(self) -> int:
        return int(exact_repeats(np.hstack([self.z, self.data.t])).max()) + 1


@dataclass(frozen=True, eq=False)
class Proposal:
    """A layer for each size, and the size that the method's own rule prefers.

    `revise` adapts a layer to more rows. `settings` are the values that the method chose.
    """

    layers: list[Layer]
    size: int
    settings: dict[str, Setting] = field(default_factory=dict)
    revise: Callable[[Task, Layer], Layer] | None = None


@dataclass(frozen=True)
class Procedure:
    """A design method. `propose` sees at most `search_rows` rows, and none that is held out."""

    propose: Callable[[Task], Proposal]
    takes: Collection[str]
    search_rows: int

    def __call__(self, data: TrainingSet, options: Options, progress: Progress) -> Design:
        refuse_unused(options, self.takes)
        for name in options.given(*_AUTO_ONLY):
            raise RbfpsoError(f"--method {options.method} does not use {flag(name)}; auto does")
        goal, used = goal_rmse(data, options), data.varying
        rng = np.random.default_rng(options.seed)
        fitted, held = hold_out(data, options.seed)
        task = Task(self._sample(fitted, rng), used, range(0), options, rng)
        task = replace(task, sizes=_sizes(task), progress=lambda s: progress(_SEARCH_SHARE * s))
        proposal = self.propose(task)

        networks = [fit_weights(layer, fitted, used) for layer in proposal.layers]
        errors = np.array([held.rmse(network) for network in networks])
        choice = task.sizes.index(proposal.size) if goal is None else first_to_reach(errors, goal)
        for limit in chip_limits(options):
            while choice and limit.measure(data.model(networks[choice])) > limit.most:
                choice -= 1
        layer, network = proposal.layers[choice], networks[choice]
        if len(fitted) < len(data):
            del fitted, held  # a large table is not kept twice
            if proposal.revise is not None:
                layer = proposal.revise(replace(task, data=self._sample(data, rng)), layer)
            network = fit_weights(layer, data, used)
        progress(1.0)
        sizes = tuple(map(size_point, networks, errors))
        return Design(data.model(network), errors[choice], sizes, proposal.settings)

    def _sample(self, data: TrainingSet, rng: np.random.Generator) -> TrainingSet:
        if len(data) <= self.search_rows:
            return data
        return data.take(np.sort(rng.choice(len(data), self.search_rows, replace=False)))


def _sizes(task: Task) -> range:
    """The sizes that the options, the parameter budget and the rows all allow."""
    options, targets = task.options, len(task.data.outputs)
    least, most = options.nodes or 1, options.most_nodes
    if options.max_params is not None:
        each = 2 * int(task.used.sum()) + targets
        most = min(most, (options.max_params - targets) // each)
        if most < least:
            raise RbfpsoError(
                f"--max-params {options.max_params} is too few: with --method {options.method}, "
                f"a {least}-node network has {least * each + targets} parameters"
            )
    most = min(most, len(task.distinct))
    if most < least:
        raise RbfpsoError(
            f"--nodes {least} is too many: with --method {options.method}, each node needs a row, "
            f"and {most} distinct rows are left to fit beside the validation rows"
        )
    return range(options.nodes or min(MIN_NODES, most), most + 1)


def fit_weights(layer: Layer, data: TrainingSet, used: Flags) -> Network:
    """Least squares, with the ridge raised until exports can hold their tolerance.

    The layer reads the inputs marked in `used`. Memory does not grow with the rows.
    """
    nodes, targets = len(layer), len(data.outputs)
    centres, widths = np.zeros((nodes, len(used))), np.full((nodes, len(used)), np.inf)
    centres[:, used], widths[:, used] = layer.centres, layer.widths
    network = Network(centres, widths, np.zeros((nodes, targets)), np.zeros(targets))
    gram, moments = np.zeros((1 + nodes, 1 + nodes)), np.zeros((1 + nodes, targets))
    for start in range(0, len(data), _BLOCK_ROWS):
        columns = network.basis(data.z[start : start + _BLOCK_ROWS].T)
        gram += columns @ columns.T
        moments += columns @ data.t[start : start + _BLOCK_ROWS]
    regularisers = np.append(0, np.broadcast_to(layer.regularisers, nodes))  # none on the bias

    def solved(ridge: float) -> Network:
        factor = ridge_factor(gram, ridge)
        weights = shrunk_weights(factor, np.linalg.solve(factor, moments), regularisers)
        return network.with_output_weights(weights)

    return conditioned(solved, data.model, layer.ridge * len(data), _RIDGE_STEP)
