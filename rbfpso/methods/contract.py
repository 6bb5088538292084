"""What a design method is given and what it returns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.predictive import Predictive
from rbfpso.model import Flags, Floats, Model, Network, Setting, SizePoint, StepResponse
from rbfpso.options import ByTarget, Options, Share, limits_by_name

FINEST = 1e-5  # of a target's spread: float32 blurs any smaller error
Progress = Callable[[float], None]  # called with the share of the work that is done


@dataclass(frozen=True)
class Design:
    """A model fitted on every row, and its RMSE on rows that took no part in fitting or tuning.

    `settings` are the values that the method chose for itself; `errors` are any further RMSEs.
    """

    model: Model
    validation_rmse: Floats  # [targets], in the user's units
    sizes: tuple[SizePoint, ...] = ()
    settings: dict[str, Setting] = field(default_factory=dict)
    errors: dict[str, Floats] = field(default_factory=dict)
    outliers: tuple[int, ...] = ()  # positions in the training set
    notes: tuple[str, ...] = ()
    responses: tuple[StepResponse, ...] = ()
    predictive: Predictive | None = None  # without one, `residuals.py` builds it round the model

    def kept(self, rows: Rows) -> Rows:
        """The training rows that were not set aside."""
        if not self.outliers:
            return rows
        return rows.take(np.delete(np.arange(len(rows.x)), self.outliers))


Method = Callable[[TrainingSet, Options, Progress], Design]


def goal_rmse(data: TrainingSet, options: Options) -> Floats | None:
    """[targets]: the RMSE that each must reach, infinite for a target with no goal.

    A share of the reading becomes the RMSE of errors that are that share in the mean square. The
    errors of a logarithm grow with the reading, and any others are taken to be even.
    """
    if options.goal is None:
        return None
    names = [column.name for column in data.outputs]
    goal, sizes = by_target(options.goal, names), np.abs(data.rows.y)
    for k in np.flatnonzero(shares_of(options.goal, names)):
        # Errors are even on the network's scale, so in the user's units they follow these slopes.
        slopes = data.outputs[k].transform.inverse_slope(data.rows.y[:, k])
        goal[k] *= rms(slopes) / rms(slopes / sizes[:, k])
    return goal


def relative_rmse(design: Design, kept: Rows, given: Rows | None) -> Floats:
    """[targets]: the validation error as a share of the reading, spread as it is on the rows."""
    if "relative" in design.errors:
        return design.errors["relative"]
    model, rows = design.model, given or kept
    shares = model.errors(model.forward(rows.x)[0], rows.y) / (np.abs(rows.y) + 1e-100)
    return rows.rms(shares) * design.validation_rmse / (rows.rmse(model) + 1e-300)


def goal_shares(design: Design, data: TrainingSet, options: Options) -> Floats:
    """[targets]: each validation error over its --goal, or 0 where there is none."""
    names = design.model.output_names
    errors, relative = design.validation_rmse, shares_of(options.goal, names)
    if relative.any():
        shares = relative_rmse(design, design.kept(data.rows), data.given_validation)
        errors = np.where(relative, shares, errors)
    return errors / by_target(options.goal or np.inf, names)


def shares_of(given: ByTarget | None, targets: Sequence[str]) -> Flags:
    """[targets]: those for which an option's limit is a share of the reading."""
    limits = limits_by_name({} if given is None else given, targets)
    return np.array([isinstance(limits.get(name), Share) for name in targets])


def by_target(given: ByTarget, targets: Sequence[str]) -> Floats:
    """[targets]: an option's limit for each, infinite for a target that it does not name."""
    limits = limits_by_name(given, targets)
    return np.array([limits.get(name, np.inf) for name in targets], float)


def rms(errors: Floats) -> Floats:
    """Over the rows."""
    return np.sqrt(np.mean(errors**2, axis=0))


def size_point(model: Model | Network, rmse: Floats) -> SizePoint:
    return SizePoint(model.nodes, model.parameters, tuple(rmse.tolist()))


def first_to_reach(errors: Floats, goal: Floats) -> int:
    """The first row of `errors`, [sizes, targets], within the goal; if none is, the nearest."""
    return int(np.maximum((errors / goal).max(axis=1), 1.0).argmin())


def refuse_unused(options: Options, takes: Collection[str]) -> None:
    """Refuse, rather than ignore, an option that only other methods read."""
    for name in options.given("swarm", "iterations", "passes", "width", "horizon"):
        if name not in takes:
            raise RbfpsoError(f"--method {options.method} does not use --{name}")
