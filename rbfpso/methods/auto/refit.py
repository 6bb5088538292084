"""The last stage of auto: from its free fit to a model that is monotone or meets a worst error.

The fit before is the teacher between the rows, as far as its error bars say that it can be trusted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from rbfpso.errors import NoRoomError
from rbfpso.exporters.cost import ceiling
from rbfpso.fit.minimax import WorstErrors
from rbfpso.fit.monotone import WrongSlopes, box_points, clamped_in_time, tilted, worst_slopes
from rbfpso.fit.objective import Objective
from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.pruning import prune
from rbfpso.fit.search import STEPS
from rbfpso.fit.space import Space
from rbfpso.fit.swarm import Swarm
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto.ladder import FULL_STEPS, Ladder
from rbfpso.methods.auto.sweeps import reassessed, sweeps_of
from rbfpso.methods.contract import Design, goal_rmse, size_point
from rbfpso.methods.error_bars import probes, target_units, with_error_bars
from rbfpso.methods.specs import (
    Specs,
    bounded,
    float32_error,
    rescored,
    with_own_errors,
    worst_errors,
)
from rbfpso.model import Floats, Ints, Model
from rbfpso.options import Options

_AIM = 0.8  # of --max-error: the rest is for the exports to spend
_POWERS = (4, 12, 48)  # of the norm that leads from least squares to minimax
_CREST = 2.0  # about a minimax fit's worst error over the least RMS
_STIFFNESSES = (1e-2, 1e-1, 1, 10, 100, 100)  # the first while growing, since it tunes easily
_MARGIN = 0.1  # of the noise: the slope to aim for, which a penalty never quite reaches
_MINIMAX_ROWS, _MONOTONE_ROWS, _LABELS, _POINTS = 1000, 8000, 300, 500  # these bound the time
_ASTRAY = 1.1  # the most that leaving the teacher counts against a model: the rows come first
_SAG_FOLLOWED = 0.1  # a sweep's curve errs by about this share of its sag
_NOISE_IN_SAGS = 2.0  # pure noise is 1.2 times the sag that it causes, give or take a half
_PROGRESS = 0.95  # growth ends once several nodes leave this share of the gap
_NOISE_FOLLOWED = 0.25  # of its variance, which is uneven: labels are followed closer than that
_EXACT = 1e-14  # a mean square error that float32 would blur
_SETTINGS = Settings(swarm=Swarm(48, 20))  # a knee needs a narrow node, which is harder to find
_TRIMMED = 2.0  # a fit that costs this many times the cheapest is not worth trimming
_SUSPECT = 2.0  # times the free fit's error


class Rank(NamedTuple):
    """Of a finished model. The least is the best."""

    refused: bool  # by the plan
    gap: float  # from what was asked: 1 if it will do
    cost: float

    @property
    def met(self) -> bool:
        return not self.refused and self.gap == 1


@dataclass(eq=False, kw_only=True)
class SpecSearch(Ladder):
    """It grows by least squares, with wrong slopes penalised softly. `finished` does the rest."""

    directions: Ints  # [outputs, inputs]
    points: Floats  # [coordinates, points]: where slopes are penalised
    noise: float
    stiffness: float = _STIFFNESSES[0]
    errors: WorstErrors | None = None  # on a sample of the rows, if there is a worst error to meet

    def objective(self, earlier: Fit | None) -> Objective:
        errors = self.errors or super().objective(earlier)
        if not self.directions.any():
            return errors
        directions = self.directions[:, self.space.data.varying]
        stiffness = self.stiffness * errors.count / _POINTS
        return WrongSlopes(errors, self.points, directions, stiffness, _MARGIN * self.noise)

    def finished(self, fit: Fit, every_row: WorstErrors | None = None) -> Model:
        """Tuned towards minimax on `every_row`, and monotone within the ranges."""
        search = replace(self)
        for power in _POWERS:
            if search.errors and every_row:
                search.errors = replace(search.errors.joined(every_row.worst(fit)), power=power)
                fit = search.polish(fit.draft, FULL_STEPS, fit)
        if not self.directions.any():
            return self.model(fit)
        for search.stiffness in _STIFFNESSES:
            worst, z = worst_slopes(self.model(fit), self.directions, self.rng)
            if worst.min() >= 0:
                break
            search.points = np.hstack([search.points, self.space.u(z)])
            fit = search.polish(fit.draft, FULL_STEPS, fit)
        return tilted(self.model(fit), self.directions, self.rng)

    def best_model(
        self,
        earlier: Model,
        hope: Callable[[Fit], float],
        ranked: Callable[[Fit], tuple[Rank, Model]],
    ) -> Model:
        """Finishing a fit, which `ranked` does, is slow. So `hope` first guesses its gap."""
        found: dict[Fit, tuple[Rank, Model]] = {}

        def rank(fit: Fit) -> Rank:
            if fit not in found:
                found[fit] = ranked(fit)
            return found[fit][0]

        def gap(fit: Fit) -> float:
            if (least := hope(fit)) > 1:
                return least
            return np.inf if rank(fit).refused else rank(fit).gap

        def affordable(fit: Fit) -> bool:
            costs = (self.plan.cost(model) for each, model in found.values() if each.met)
            return self.plan.cost(self.model(fit)) <= _TRIMMED * min(costs, default=np.inf)

        gaps: dict[Fit, float] = {}
        for fits in (self.tails(), self.with_nodes(), self._resumed(earlier)):
            gaps |= (climbed := self.climbed(takewhile(affordable, fits), gap, _PROGRESS))
            for fit in (fit for fit, value in climbed.items() if value <= 1):
                self._trim(fit, lambda leaner: gap(leaner) <= 1)
        if not gaps:
            raise self.plan.refusal()
        # Failing that, the nearest are finished, the smaller first, while they could clearly win.
        close = min(gaps.values()) / _PROGRESS
        for fit in sorted(gaps, key=lambda fit: (max(gaps[fit], close), fit.layout.size)):
            if all(each.refused or gaps[fit] < _PROGRESS * each.gap for each, _ in found.values()):
                rank(fit)
        return min(found.values(), key=lambda pair: pair[0])[1]

    def _resumed(self, model: Model) -> Iterator[Fit]:
        """The model tuned to this objective, and then with ever more nodes."""
        search, fit = replace(self), self.tune(self.space.draft(model.network), 0)
        yield (fit := search.polish(fit.draft, STEPS, fit))
        yield from search.networks(fit)

    def _trim(self, fit: Fit, meets: Callable[[Fit], bool]) -> None:
        """Try fewer nodes, and then fewer parameters, while they meet the spec."""
        while fit.draft.nodes > self.plan.sizes[0]:
            if not meets(smaller := self.settle(self.shrink(fit, STEPS), STEPS)):
                break
            fit = smaller
        cut = max(fit.layout.size // 4, 1)
        while cut:
            leaner = self.polish(prune(fit, 0.0, cut, stiffness=fit.damping), STEPS, fit)
            if leaner.layout.size < fit.layout.size and meets(leaner):
                fit = leaner
            else:
                cut //= 2


class Refit:
    """`data` is what the free fit was made from, with any rows that it set aside."""

    def __init__(self, free: Design, data: TrainingSet, specs: Specs, options: Options) -> None:
        self.free, self.data, self.specs, self.options = free, data, specs, options
        model, self.rng = free.model, np.random.default_rng(options.seed)
        outputs, rows = bounded(model.outputs, options), free.kept(data.rows)
        self.kept = replace(data, inputs=model.inputs, outputs=outputs, rows=rows)
        self.space = replace(Space.standardising(self.kept), levels=None)
        self.plan = Plan.of(options, len(self.kept) + _LABELS, len(outputs), _SETTINGS)
        self.directions = specs.directions * self.kept.varying

    def design(self) -> Design:
        model, notes = replace(self.free.model, outputs=self.kept.outputs), self.free.notes
        between = np.zeros(len(model.outputs))
        if self.directions.any():
            usual = rescored(self.free, model, self.data).validation_rmse  # bounds cost some too
            model = self._monotone(model)
            if (self.kept.rows.rmse(model) > _SUSPECT * usual).any():
                notes += ("being monotone more than doubles the error: check the direction",)
        if np.isfinite(self.specs.max_error).any():
            model, between = self._within_max_error(model)
        if not self._admits(model):
            raise NoRoomError("no model of the size asked for is monotone; allow a little more")
        if self.directions.any():
            model = clamped_in_time(model, self.directions, self.rng)
        design = rescored(self.free, self.specs.stamped(model, self.data), self.data, between)
        size = size_point(model, design.validation_rmse)
        return replace(design, sizes=(size,), notes=notes)

    def _admits(self, model: Model) -> bool:
        return model.nodes in self.plan.sizes and not self.plan.passed(model)

    def _ranked(self, model: Model, gap: float) -> tuple[Rank, Model]:
        chip = gap <= 1 and self.options.mcu
        cost = ceiling(model, chip).instructions if chip else self.plan.cost(model)
        return Rank(not self._admits(model), max(gap, 1), cost), model

    def _goal_share(self, model: Model) -> float:
        """The greatest validation error over its --goal, or 0 if there is none."""
        if (goal := goal_rmse(self.data, self.options)) is None:
            return 0.0
        return float((rescored(self.free, model, self.data).validation_rmse / goal).max())

    def _search(self, teacher: Model) -> SpecSearch:
        space, rows = self.space, self.space.rows(self.kept)
        noise = np.sqrt(np.mean((rows.t - teacher.network.forward(self.kept.z.T)) ** 2)) + 1e-6
        points = space.u(box_points(len(teacher.inputs), _POINTS, self.rng))
        return SpecSearch(
            self.plan, space, rows, self.rng, directions=self.directions, points=points, noise=noise
        )

    def _labels(self, teacher: Model) -> tuple[TrainingSet, Floats]:
        """Its answers between the rows, and their standard deviations."""
        z = probes(self.kept.z.T, self.kept.varying, _LABELS, self.rng).clip(-1, 1)
        x = teacher.stages[0].unscaled(z).T
        y, status = teacher.forward(x)
        doubts = with_error_bars(replace(self.free, model=teacher), self.data).std(x, status)
        return replace(self.kept, rows=Rows(x, y, np.arange(_LABELS))), doubts

    def _monotone(self, free: Model) -> Model:
        """The free fit if it will do. Else the best of it reshaped, and of models grown afresh."""
        search, sweeps = self._search(free), sweeps_of(self.kept, free, self.directions)
        follows_rows = sweeps is None or search.noise <= _NOISE_IN_SAGS * sweeps.sag
        if follows_rows and worst_slopes(free, self.directions, self.rng)[0].min() >= 0:
            return free
        rows = search.rows.sample(_MONOTONE_ROWS, self.rng)
        if sweeps:
            along = self.space.rows(replace(self.kept, rows=sweeps.labels))
            search.noise = min(search.noise, max(sweeps.noise, _SAG_FOLLOWED * sweeps.sag) + 1e-5)
            variance = _NOISE_FOLLOWED * search.noise**2 * len(along) / len(rows)
            rows = replace(rows.joined(along), noise=variance)
            search.points = np.hstack([search.points, along.u])
        labels, doubts = self._labels(free)
        reliance = search.noise / (doubts / target_units(free, labels.rows.y)).mean(axis=1)
        # Together they are worth one row, since they err as the free fit does.
        weight = np.minimum(reliance, 1) ** 2 / _LABELS
        search.rows = rows = rows.joined(replace(self.space.rows(labels), weight=weight))

        def gap(model: Model) -> float:
            if 0 < self._goal_share(model) <= 1:
                return 1.0
            squares = (self.space.draft(model.network)(rows.u) - rows.t) ** 2 @ rows.weights
            optimism = (1 + model.parameters / rows.count) ** 2
            return float((squares.sum() / rows.count + rows.noise) * optimism / _EXACT)

        def ranked(fit: Fit) -> tuple[Rank, Model]:
            return self._ranked(model := search.finished(fit), gap(model))

        model = search.best_model(free, lambda fit: gap(search.model(fit)), ranked)
        self.free = reassessed(self.free, model, sweeps, self.kept) if sweeps else self.free
        return model

    def _within_max_error(self, teacher: Model) -> tuple[Model, Floats]:
        """The cheapest model found that leaves the exports their share, or else the nearest.

        With it comes its RMS distance from the teacher between the rows.
        """
        data, limit = self.kept, self.specs.max_error
        search, (labels, doubts) = self._search(teacher), self._labels(teacher)
        aim = np.clip(limit - float32_error(teacher), 0.1 * limit, _AIM * limit)
        # A target with no limit is held as loosely as any other, or as the teacher allows.
        loosest = (limit / teacher.spans)[np.isfinite(limit)].max() * teacher.spans
        loosest = np.maximum(loosest, 2 * worst_errors(teacher, data))
        allowed = np.where(np.isfinite(limit), aim, loosest)
        between = allowed + 2 * doubts  # a limit finer than the noise needs room to leave the curve
        strictness = target_units(teacher, data.rows.y) / allowed
        unit = np.median(strictness)
        strictness = np.vstack([strictness, target_units(teacher, labels.rows.y) / between]) / unit
        rows = replace(search.rows.joined(self.space.rows(labels)), weight=None)
        every_row = WorstErrors(rows, strictness.T, 2)
        sample = np.r_[self.rng.permutation(len(data))[:_MINIMAX_ROWS], len(data) : len(rows)]
        search.errors = every_row.take(sample)
        search.rows = replace(search.errors.rows, weight=(strictness[sample] ** 2).mean(axis=1))

        def ranked(fit: Fit) -> tuple[Rank, Model]:
            model = self.specs.stamped(search.finished(fit, every_row), data)
            # Its errors say how wide a chip's integer core must be.
            model = with_own_errors(model, data.rows, model.spans)
            astray = (np.abs(model.forward(labels.rows.x)[0] - labels.rows.y) / between).max()
            worst = (worst_errors(model, data) / aim).max()
            return self._ranked(model, max(worst, min(astray, _ASTRAY), self._goal_share(model)))

        def hope(fit: Fit) -> float:
            least = float(unit * np.sqrt(fit.sse / fit.count))  # no worst error is under the RMS
            return least if least <= 1 else _CREST * least

        model = search.best_model(teacher, hope, ranked)
        return model, labels.rows.rmse(model)
