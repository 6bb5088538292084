"""The last stage of auto: from its free fit to a model that is monotone or meets a worst error.

The rows come first. Between them, the model follows labels from the free fit's predictive
distribution, each as closely as its uncertainty deserves. Networks and polynomials are grown with a
penalty on wrong slopes (`fit/monotone.py`) and tuned towards minimax (`fit/minimax.py`). For one
input, curves compete with them (`fit/spline.py`).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from typing import NamedTuple, cast

import numpy as np

from rbfpso.errors import NoRoomError
from rbfpso.exporters.cost import ceiling
from rbfpso.fit.minimax import WorstErrors
from rbfpso.fit.monotone import WrongSlopes, box_points, clamped_in_time, tilted, worst_slopes
from rbfpso.fit.objective import Objective
from rbfpso.fit.plan import Plan
from rbfpso.fit.pruning import prune
from rbfpso.fit.repeats import sampled
from rbfpso.fit.search import STEPS
from rbfpso.fit.space import Space
from rbfpso.fit.spline import minimax_curve
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto import curves
from rbfpso.methods.auto.labels import places_for_labels
from rbfpso.methods.auto.order_search import FULL_STEPS, OrderSearch
from rbfpso.methods.contract import FINEST, Design, goal_shares, rms, size_point
from rbfpso.methods.predictive import Prediction
from rbfpso.methods.residuals import Distribution, probes, target_units
from rbfpso.methods.specs import (
    Specs,
    bounded,
    promised_directions,
    rescored,
    with_own_errors,
)
from rbfpso.model import MAX_CONDITION, Floats, Ints, Model
from rbfpso.model.curves import Curve
from rbfpso.options import Options

_AIM = 0.8  # of --max-error: the rest is for the exports to spend
_LEAST_AIM = 0.1  # of --max-error, however much of it float32 may need
_POWERS = (4, 12, 48)  # of the norm that leads from least squares to minimax
_CREST = 2.0  # about a minimax fit's worst error over the least RMS
_STIFFNESSES = (0.01, 1, 100, 100)  # the first while growing; the last again, on new hollows
_MARGIN = 0.1  # of the noise: the slope to aim for, which a penalty never quite reaches
_MINIMAX_ROWS, _MONOTONE_ROWS, _LABELS, _POINTS = 1000, 8000, 300, 500  # these bound the time
_ASTRAY = 1.1  # the most that leaving the labels counts against a model: the rows come first
_PROGRESS = 0.95  # growth ends once several nodes leave this share of the gap
_EXACT = 1e-14  # a mean square error that float32 would blur
_TRIMMED = 2.0  # a fit that costs this many times the cheapest is not worth trimming
_SUSPECT = 2.0  # times the free fit's error


class Rank(NamedTuple):
    """Of a model whose promises are enforced. The least is the best."""

    refused: bool  # by the plan
    gap: float  # from what was asked: 1 if it will do
    cost: float

    @property
    def met(self) -> bool:
        return not self.refused and self.gap == 1


@dataclass(eq=False, kw_only=True)
class SpecSearch(OrderSearch):
    """It grows by least squares, with wrong slopes penalised softly. `enforced` does the rest."""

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

    def enforced(self, fit: Fit, every_row: WorstErrors | None = None) -> Model:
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
        guessed_gap: Callable[[Fit], float],
        ranked: Callable[[Fit], tuple[Rank, Model]],
        rivals: Sequence[tuple[Rank, Model]] = (),
    ) -> Model:
        """Enforcing the promises, which `ranked` does, is slow. So a gap is guessed first.

        `rivals` are ranked models of another kind.
        """
        found: dict[Fit | int, tuple[Rank, Model]] = dict(enumerate(rivals))

        def rank(fit: Fit) -> Rank:
            if fit not in found:
                found[fit] = ranked(fit)
            return found[fit][0]

        def gap(fit: Fit) -> float:
            if (least := guessed_gap(fit)) > 1:
                return least
            return np.inf if rank(fit).refused else rank(fit).gap

        def affordable(fit: Fit) -> bool:
            costs = (curves.cost(model, self.plan) for each, model in found.values() if each.met)
            return curves.cost(self.model(fit), self.plan) <= _TRIMMED * min(costs, default=np.inf)

        gaps: dict[Fit, float] = {}
        for fits in (self.tails(), self.with_nodes(), self._resumed(earlier)):
            gaps |= (tried := self.gaps(takewhile(affordable, fits), gap, _PROGRESS))
            for fit in (fit for fit, value in tried.items() if value <= 1):
                self._trim(fit, lambda leaner: gap(leaner) <= 1)
        if not (gaps or rivals):
            raise self.plan.refusal()
        # Failing that, the nearest are ranked, the smaller first, while they could clearly win.
        close = min(gaps.values(), default=np.inf) / _PROGRESS
        for fit in sorted(gaps, key=lambda fit: (max(gaps[fit], close), fit.layout.size)):
            if all(each.refused or gaps[fit] < _PROGRESS * each.gap for each, _ in found.values()):
                rank(fit)
        return min(found.values(), key=lambda pair: pair[0])[1]

    def _resumed(self, model: Model) -> Iterator[Fit]:
        """The model tuned to this objective, and then with ever more nodes."""
        if model.network.derived:  # a search cannot tune curves
            return
        search, fit = replace(self), self.tune(self.space.draft(model.network), 0)
        yield (fit := search.polish(fit.draft, STEPS, fit))
        yield from search.networks(fit)

    def _trim(self, fit: Fit, meets: Callable[[Fit], bool]) -> None:
        """Try fewer nodes, and then fewer parameters, while they meet the spec."""
        while fit.draft.nodes > self.plan.sizes[0]:
            if not meets(smaller := self.settle(self.shrink(fit, STEPS), STEPS)):
                break
            fit = smaller
        cut = max(fit.layout.size // 2, 1)
        while cut:
            leaner = self.polish(prune(fit, 0.0, cut, stiffness=fit.damping), STEPS, fit)
            if leaner.layout.size < fit.layout.size and meets(leaner):
                fit = leaner
            else:
                cut //= 2


class Refit:
    """`data` is what the free fit was made from, with any rows that it set aside."""

    def __init__(self, free: Design, data: TrainingSet, specs: Specs, options: Options) -> None:
        # A table that only rises has given its free fit a direction already.
        asked, promised = specs.directions, promised_directions(free.model)
        specs = replace(specs, directions=np.where(asked != 0, asked, promised))
        self.free, self.data, self.specs, self.options = free, data, specs, options
        model, self.rng = free.model, np.random.default_rng(options.seed)
        outputs, rows = bounded(model.outputs, options), free.kept(data.rows)
        self.kept = replace(data, inputs=model.inputs, outputs=outputs, rows=rows)
        self.space = replace(Space.standardising(self.kept), levels=None)
        self.plan = Plan.of(options, len(self.kept) + _LABELS, len(outputs))
        self.directions = specs.directions * self.kept.varying

    def design(self) -> Design:
        model, notes = replace(self.free.model, outputs=self.kept.outputs), self.free.notes
        between = np.zeros(len(model.outputs))
        if self.directions.any():
            model = self._monotone(model)
            # Bounds cost some accuracy too, so they are left out of the comparison.
            own = self.kept.rows.rmse(replace(model, outputs=self.free.model.outputs))
            line = self.free.errors.get("straight_line", np.inf)
            if (own > _SUSPECT * np.minimum(self.free.validation_rmse, line)).any():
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
        cost = ceiling(model, chip).cycles if chip else curves.cost(model, self.plan)
        return Rank(not self._admits(model), max(gap, 1), cost), model

    def _goal_share(self, model: Model) -> float:
        """The greatest validation error over its --goal, or 0 if there is none."""
        if self.options.goal is None:
            return 0.0
        return float(
            goal_shares(rescored(self.free, model, self.data), self.data, self.options).max()
        )

    def _search(self, free: Model) -> SpecSearch:
        space, rows = self.space, self.space.rows(self.kept)
        noise = np.sqrt(np.mean((rows.t - free.network.forward(self.kept.z.T)) ** 2)) + FINEST
        points = space.u(box_points(len(free.inputs), _POINTS, self.rng))
        return SpecSearch(
            self.plan, space, rows, self.rng, directions=self.directions, points=points, noise=noise
        )

    def _labels(self) -> tuple[TrainingSet, Prediction]:
        """Made-up rows between the measured ones, and what the free fit predicts there."""
        stages = replace(self.free.model, outputs=self.kept.outputs).stages
        if self.free.predictive:
            x = places_for_labels(self.kept)
        else:
            z = probes(self.kept.z.T, self.kept.varying, _LABELS, self.rng)
            x = stages[0].unscaled(z.clip(-1, 1)).T
        prediction = Distribution(self.free, self.data)(x)
        y = stages[2].clamped(prediction.mean.T).T
        return replace(self.kept, rows=Rows(x, y, np.arange(len(x)))), prediction

    def _monotone(self, free: Model) -> Model:
        """The free fit if it will do. Else the best of it reshaped, and of models grown afresh."""
        if worst_slopes(free, self.directions, self.rng)[0].min() >= 0:
            return free
        search, (labels, prediction) = self._search(free), self._labels()
        rows = search.rows.sample(_MONOTONE_ROWS, self.rng)
        errors = (prediction.std / target_units(free, labels.rows.y)).mean(axis=1)
        # Labels that are only the free fit's answers err as it does, so together they are worth
        # one row. Those of a small table's ensemble know as much as all its rows.
        worth = len(rows) if self.free.predictive else 1
        weight = np.minimum(search.noise / errors, 1) ** 2 * worth / len(labels)
        search.rows = rows = rows.joined(replace(self.space.rows(labels), weight=weight))

        def gap(model: Model) -> float:
            if 0 < self._goal_share(model) <= 1:
                return 1.0
            squares = (self.space.draft(model.network)(rows.u) - rows.t) ** 2 @ rows.weights
            optimism = (1 + model.parameters / rows.count) ** 2
            return float((squares.sum() / rows.count + rows.noise) * optimism / _EXACT)

        def ranked(fit: Fit) -> tuple[Rank, Model]:
            return self._ranked(model := search.enforced(fit), gap(model))

        return search.best_model(free, lambda fit: gap(search.model(fit)), ranked)

    def _within_max_error(self, free: Model) -> tuple[Model, Floats]:
        """The cheapest model found that leaves the exports their share, or else the nearest.

        With it comes its RMS distance from the labels between the rows.
        """
        data, specs, limit = self.kept, self.specs, self.specs.max_error
        search, (labels, prediction) = self._search(free), self._labels()
        aim = np.clip(limit - specs.float32_error(free, data), _LEAST_AIM * limit, _AIM * limit)
        allowed = self._allowed(free, aim, data.rows.y)
        # A limit finer than the noise needs room to leave the labels.
        between = self._allowed(free, aim, labels.rows.y) + 2 * prediction.std
        both = replace(data, rows=replace(data.rows, weight=None).joined(labels.rows))
        tolerance = np.vstack([allowed, between]) / target_units(free, both.rows.y)
        unit = np.median(tolerance[: len(data)])
        every_row = WorstErrors(self.space.rows(both), unit / tolerance.T, 2)
        sample = np.r_[self.rng.permutation(len(data))[:_MINIMAX_ROWS], len(data) : len(both)]
        search.errors = every_row.take(sample)
        search.rows = replace(search.errors.rows, weight=(search.errors.strictness**2).mean(axis=0))

        def ranked(model: Model) -> tuple[Rank, Model]:
            # Its errors say how wide a chip's integer core must be.
            model = specs.stamped(model, data)
            model = with_own_errors(model, data.rows, data.rows.rmse(model))
            astray = (np.abs(model.forward(labels.rows.x)[0] - labels.rows.y) / between).max()
            worst = (specs.worst_errors(model, data) / aim).max()
            return self._ranked(model, max(worst, min(astray, _ASTRAY), self._goal_share(model)))

        def guessed_gap(fit: Fit) -> float:
            least = float(np.sqrt(fit.sse / fit.count) / unit)  # no worst error is under the RMS
            return least if least <= 1 else _CREST * least

        rivals = list(
            map(ranked, self._minimax_curves(both, tolerance, lambda m: ranked(m)[0].met))
        )
        model = search.best_model(
            free, guessed_gap, lambda fit: ranked(search.enforced(fit, every_row)), rivals
        )
        # Many rows check the model themselves, and their labels reach into empty corners.
        return model, labels.rows.rmse(model) * (self.free.predictive is not None)

    def _allowed(self, free: Model, aim: Floats, y: Floats) -> Floats:
        """[rows, targets]: the error that each of these readings may have.

        A target with no limit is held as loosely as any other, or as the free fit allows.
        """
        allowed, limited = aim * self.specs.units(y), np.isfinite(aim)
        loosest = (allowed / free.spans)[:, limited].max() * free.spans / _AIM
        loosest = np.maximum(loosest, 2 * self.specs.worst_errors(free, self.kept))
        return np.where(limited, allowed, loosest)

    def _minimax_curves(
        self, rows: TrainingSet, tolerance: Floats, meets: Callable[[Model], bool]
    ) -> list[Model]:
        """For one input: ever finer curves, as far as the leanest that meets the limit."""
        if not curves.takes_curves(rows, self.plan):
            return []
        sample = sampled(np.arange(len(rows)), _MONOTONE_ROWS)
        targets = curves.samples_of(rows.take(sample), self.directions, tolerance[sample])

        @cache
        def minimax(model: Model) -> Model:
            """Least squares is left as it is if it is out of reach."""
            pairs = list(zip(targets, cast(tuple[Curve, ...], model.network.derived), strict=True))
            if max(rms(each.misses(curve) / each.tolerance) for each, curve in pairs) > 1:
                return model
            knots = [np.unique(np.clip(curve.knots, *each.ends)) for each, curve in pairs]
            return curves.curve_model(rows, list(map(minimax_curve, targets, knots)))

        tried = curves.curves_until(rows, targets, self.plan, lambda model: meets(minimax(model)))
        return [m for m in map(minimax, tried) if m.condition <= MAX_CONDITION]
