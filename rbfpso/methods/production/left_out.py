"""What calibration does for units that a model has not seen: their errors, and their verdicts.

Each such unit is calibrated from those of its rows that are nearest to a plan's points, and is then
scored on all of its rows. That gives the RMSE for each number of points, the bound on a unit's
worst error, and the number of points that it takes to hold units to a limit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from rbfpso.fit.training_set import Rows
from rbfpso.methods.production.run import SetPoints
from rbfpso.model import Floats, Ints, Model
from rbfpso.model.calibration import MISFIT_BASE, MISFIT_SLOPE, Update
from rbfpso.model.limit import Limit, Limits, allowed_errors, shares_used
from rbfpso.model.population import Population
from rbfpso.model.scaling import differences

Folds = list[tuple[Model, list[Ints]]]  # models, each with the rows of units that it has not seen

_MOST_LISTED_POINTS = 12  # that the summary gives the error for
_PLAN_SIZES = (*range(1, 13), 14, 16, 20, 24, 32, 48, 64)  # in ever larger steps, to bound the time
_MOST_UNITS = 40  # of each fold: more would only take longer
_COVERAGE = 0.95  # of units, whose worst error is within their bound
_LEAST_MARGIN = 1.0  # deviations, so that a noisy unit's bound always grows with its noise
_WRONG_BY = 5.0  # limits: the error in one reference that a plan has to expose
# A plan is to be right about 95% of units. It aims at 98%, as it is chosen on only a few dozen.
_MOST_MISSED = 0.02
_HEADROOM = 0.75  # of the limit is to be used, since a later lot may differ more than these did
_NEARLY_BEST = 1.05  # more points are not worth 5% of the bound


@dataclass(frozen=True, eq=False)
class _Unit:
    """One left-out unit, whitened by the model that did not see it. Arrays end in [rows]."""

    rows: Rows
    h: Floats  # [outputs, modes, rows]
    r: Floats  # [outputs, rows]
    typical: Floats  # [outputs, rows]: the typical unit's answers, on the network's scale
    noise: Floats  # [outputs, rows]: on that scale
    distances: Floats  # [set points, rows]

    @classmethod
    def of(cls, model: Model, rows: Rows, points: SetPoints) -> Self:
        calibrator, basis = model.calibrator, model.calibrator.basis(rows.x)
        [h], [r] = calibrator.whitened(rows.x[None], rows.y[None])
        typical, noise = calibrator.typical.T @ basis, calibrator.population.noise(basis)
        return cls(rows, h, r, typical, noise, points.distances(rows))

    def nearest_rows(self, plan: Ints) -> list[int]:
        """Those that best stand for the planned points. None is repeated until all are used."""
        taken: list[int] = []
        uses = np.zeros(len(self.rows.x))
        for distances in self.distances[plan]:
            taken.append(int(np.where(uses > uses.min(), np.inf, distances).argmin()))
            uses[taken[-1]] += 1
        return taken

    def errors(self, model: Model, update: Update) -> Floats:
        """[outputs, rows], in the user's units."""
        answers = self.typical + self.noise * np.vecdot(update.mean[:, None], self.h.mT)
        return differences(model.outputs, model.stages[2].forward(answers).T, self.rows.y).T

    def deviations(self, model: Model) -> Floats:
        """[outputs, rows]: the noise, in the user's units."""
        return self.noise * model.stages[2].jacobian(self.typical + self.noise * self.r).sum(axis=0)


class LeftOutUnits:
    """Only the units with at least half as many rows as the fullest are tried."""

    def __init__(self, rows: Rows, folds: Folds, points: SetPoints) -> None:
        self._most_rows = max(len(unit) for _, units in folds for unit in units)
        self._folds: list[tuple[Model, list[_Unit]]] = []
        for model, units in folds:
            full = [unit for unit in units if 2 * len(unit) >= self._most_rows]
            tried = full[:: 1 + len(full) // (_MOST_UNITS + 1)]
            self._folds.append((model, [_Unit.of(model, rows.take(u), points) for u in tried]))

    def _trials(self, count: int) -> Iterator[tuple[int, Model, _Unit, list[int]]]:
        """Each unit with its fold's number and model, and its rows for a plan of so many points."""
        for fold, (model, units) in enumerate(self._folds):
            plan = model.calibrator.plan(count)
            for unit in units:
                yield fold, model, unit, unit.nearest_rows(plan)

    def rmse_by_points(self) -> Floats:
        """[points, outputs]: the RMSE of a new unit, calibrated from 0, 1, 2... planned points.

        The rows that it is calibrated from count with what fitting them took off their error,
        which is twice their leverage times their noise's variance (Mallows' Cp).
        """
        errors = []
        for count in range(min(_MOST_LISTED_POINTS, self._most_rows) + 1):
            squares = []
            for _, model, unit, used in self._trials(count):
                update = Update.of(unit.h[..., used], unit.r[:, used])
                squares.append(unit.errors(model, update) ** 2)
                optimism = 2 * update.leverage * unit.deviations(model)[:, used] ** 2
                np.add.at(squares[-1].T, used, optimism.T)
            errors.append(np.sqrt(np.hstack(squares).mean(axis=1)))
        return np.array(errors)

    def with_bounds(self, population: Population) -> Population:
        """With the `misses` and the `margin` that bound the worst error of most of these units."""
        misses = self._misses()
        limits = [limit or Limit(1.0) for limit in population.limits or [None] * len(misses)]
        needed = []
        for count in (size for size in _PLAN_SIZES if size <= self._most_rows):
            for _, model, unit, used in self._trials(count):
                calibrator, update = model.calibrator, Update.of(unit.h[..., used], unit.r[:, used])
                allowed = allowed_errors(limits, unit.rows.y).T
                worst = shares_used(unit.errors(model, update), allowed).max(axis=1, keepdims=True)
                with np.errstate(invalid="ignore"):  # a share of a reading of 0 is never met
                    reached = worst * allowed_errors(limits, calibrator.typical_outputs).T
                # The bound holds once it reaches the worst error at any one set point.
                margins = (np.nan_to_num(reached) - misses) / calibrator.deviations(update)
                needed.append(margins.min(axis=1))
        margins = np.maximum(np.quantile(needed, _COVERAGE, axis=0), _LEAST_MARGIN).tolist()
        spreads = (
            replace(spread, misses=tuple(own), margin=margin)
            for spread, own, margin in zip(
                population.spreads, misses.tolist(), margins, strict=True
            )
        )
        return replace(population, spreads=tuple(spreads))

    def _misses(self) -> Floats:
        """[outputs, set points]: the median unit's worst error near each, given all its rows."""
        worst = []
        for model, units in self._folds:
            for unit in units:
                errors = np.abs(unit.errors(model, Update.of(unit.h, unit.r)))
                worst.append(np.zeros((len(unit.distances), len(errors))))
                np.maximum.at(worst[-1], unit.distances.argmin(axis=0), errors.T)
        return np.median(worst, axis=0).T

    def points_for(self, population: Population) -> tuple[int, Floats]:
        """The fewest points that pass sound units and expose a wrong reference, or the best try.

        With them comes, for each output, the share of its limit that nearly all sound units keep
        within. More than 1 means that no plan will do.
        """
        judges = [_bounded_as(model, population) for model, _ in self._folds]
        counts = [size for size in _PLAN_SIZES if size <= 2 * self._most_rows]
        rng, reached, exposes = np.random.default_rng(0), [], []
        for count in counts:
            sound, missed = [], []
            for fold, _, unit, used in self._trials(count):
                own, wrong = _verdicts(judges[fold], unit, used, population.limits, rng)
                sound.append(own)
                missed.append(wrong)
            # So few units cannot show a high quantile themselves, so it is a log-normal's.
            logs = np.log(np.clip(sound, np.finfo(float).eps, 1 / np.finfo(float).eps))
            reached.append(np.exp(logs.mean(axis=0) + ndtri(1 - _MOST_MISSED) * logs.std(axis=0)))
            exposes.append(np.mean(missed) <= _MOST_MISSED)
            if exposes[-1] and reached[-1].max() <= _HEADROOM:
                return count, reached[-1]
        # No plan leaves that much room, so take the first that is nearly as good as any.
        worst = np.max(reached, axis=1)
        worst[~np.array([*exposes[:-1], True])] = np.inf
        enough = _NEARLY_BEST * worst.min()
        best = int((worst <= (min(enough, 1) if worst.min() <= 1 else enough)).argmax())
        return counts[best], reached[best]


def _bounded_as(model: Model, population: Population) -> Model:
    """A fold's model, with the bounds of the model that will be shipped."""
    own = model.calibrator.population
    spreads = (
        replace(spread, misses=shipped.misses, margin=shipped.margin)
        for spread, shipped in zip(own.spreads, population.spreads, strict=True)
    )
    bounded = replace(own, spreads=tuple(spreads), between=population.between)
    return replace(model, population=bounded)


def _verdicts(
    model: Model, unit: _Unit, used: list[int], limits: Limits, rng: np.random.Generator
) -> tuple[Floats, float]:
    """The share of each limit that the unit uses, and how often it passes with a wrong reference.

    Each reference of each limited output is made too high and too low in turn. A row that stands
    for a second reading of its point gets new noise.
    """
    repeated = np.array([row in used[:place] for place, row in enumerate(used)])
    r = unit.r[:, used] + repeated * rng.standard_normal((len(unit.r), len(used)))
    sizes = _WRONG_BY * allowed_errors(limits, unit.rows.y[used]).T
    sizes = shares_used(sizes, unit.deviations(model)[:, used]).ravel()
    mistakes = np.diag(sizes)[np.isfinite(sizes)].reshape(-1, *r.shape)
    update = Update.of(unit.h[..., used], np.concatenate([[r], r + mistakes, r - mistakes]))
    limit_used = model.calibrator.limit_used(update, limits)
    alike = update.misfit <= MISFIT_BASE + MISFIT_SLOPE * len(used)
    passes = np.asarray((alike & (limit_used <= 1)).all(axis=1))
    return limit_used[0], float(passes[1:].mean()) if len(mistakes) else 0.0
