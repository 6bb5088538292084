"""Few points: the cheapest model that follows the table's predictive distribution.

Held-out rows cannot check a model between so few points. So an ensemble of fits gives a mean and an
uncertainty everywhere (`posterior/ensemble.py`), which label made-up rows (`labels.py`). The mean,
a line, polynomials, curves and networks are then fitted to those labels and scored on them.
The cheapest whose gap from the labels is 1 or less ships. If there is none, as under a tight
budget, the least validation error wins (`validation.py`).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.repeats import FEW_LEVELS, twins
from rbfpso.fit.space import Space
from rbfpso.fit.training_set import TrainingSet
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto import curves
from rbfpso.methods.auto.labels import Labels
from rbfpso.methods.auto.order_search import OrderSearch
from rbfpso.methods.auto.plain_polynomial import PlainPolynomial
from rbfpso.methods.contest import Entry, winner
from rbfpso.methods.contract import Design, by_target, shares_of, size_point
from rbfpso.methods.posterior.ensemble import Ensemble, EnsembleSettings
from rbfpso.methods.posterior.sensor_law import MOST_POINTS
from rbfpso.methods.transform_choice import (
    judged_by_shares,
    logarithms,
    transformed,
    with_best_transforms,
)
from rbfpso.model import Floats, Ints, Model
from rbfpso.options import Options

_MOST_INPUTS = 4  # in more, a few hundred labels cannot fill the box
_DENSE_POINTS = 128  # along one input: more are so close that they check one another
_AS_WELL = 1.3  # a smaller factor between held-out errors may be luck
_PROGRESS = 0.85  # growth ends once several nodes leave this share of the gap


def without_copies(data: TrainingSet, seed: int) -> TrainingSet:
    """With an input held constant if it only restates another, as millivolts do counts.

    Labels cover the whole box of the inputs, and such a pair keeps to one line across it.
    A polynomial must do as well without it, since the target may lie in the pair's difference.
    """
    pairs = twins(data.rows.x)
    if data.dynamics or data.varying.sum() - len(pairs[:_MOST_INPUTS]) > _MOST_INPUTS:
        return data

    def error(table: TrainingSet) -> Floats:
        return PlainPolynomial.cross_validated(table, seed).rmse

    lean, columns = data, np.arange(len(data.inputs))
    for pair in pairs:
        for i in pair[::-1]:
            if lean.varying[list(pair)].all():
                held = np.where(columns == i, data.rows.x[0], lean.rows.x)
                trial = replace(lean, rows=replace(lean.rows, x=held))
                lean = trial if (error(trial) <= _AS_WELL * error(data)).all() else lean
    return lean


def has_few_points(data: TrainingSet) -> bool:
    """Whether the rows are too sparse, along some input, to check a model between them."""
    if data.dynamics is not None or data.varying.sum() > _MOST_INPUTS:
        return False
    counts = _level_counts(data)
    if (counts > FEW_LEVELS).sum() <= 1 < len(counts):  # sweeps of one input, however fine
        return True
    most = _DENSE_POINTS if len(counts) == 1 else MOST_POINTS
    return bool(data.rows.set_points.max() < most and not data.rows.time_series)


def _level_counts(data: TrainingSet) -> Ints:
    return np.array([len(steps) for steps in data.rows.levels])[data.varying]


def few_point_design(
    data: TrainingSet,
    options: Options,
    settings: Settings | None,
    rng: np.random.Generator,
    ensemble_settings: EnsembleSettings | None = None,
) -> Design:
    ensemble = Ensemble(data.rows, ensemble_settings)
    contest = _Contest(data, options, Labels(ensemble, data), settings)
    models = list(contest.candidates(rng))
    if not models:
        raise contest.plan.refusal()
    model = contest.chosen(models)
    sizes = {(each.nodes, each.parameters): each for each in [*models, model]}
    points = [size_point(each, contest.validation.rmse_of(each)) for each in sizes.values()]
    # The report has its own note on an input of few levels.
    advised = data.given_validation is None and _level_counts(data).min() > FEW_LEVELS
    advised &= not data.computed
    polynomial = PlainPolynomial(contest.validation)
    errors = polynomial.errors()
    if contest.relative.any():
        errors["relative"] = contest.relative_rmse(model)
    why = "the model follows the data as closely as is worthwhile"
    if not contest.will_do(model):
        why = "no larger model was allowed or did better"
    return Design(
        curves.promising(model, contest.directions),
        contest.validation.rmse_of(model),
        tuple(sorted(points, key=lambda point: (point.nodes, point.parameters))),
        settings={"polynomial_degree": list(polynomial.degrees), "growth_stopped": why},
        errors=errors,
        notes=contest.labels.advice(model) if advised else (),
        predictive=ensemble,
    )


class _Contest:
    """The candidates for one table, and their scores on its labels."""

    def __init__(
        self, data: TrainingSet, options: Options, labels: Labels, settings: Settings | None
    ) -> None:
        names = [column.name for column in data.outputs]
        self.data, self.labels, self.validation = data, labels, labels.validation
        self.plan = Plan.of(options, len(labels.x), len(names), settings)
        self.goal = None if options.goal is None else by_target(options.goal, names)
        self.relative = shares_of(options.goal, names)
        self.by_shares = judged_by_shares(data, options)
        self.directions = np.zeros((len(names), len(data.inputs)), np.intp)
        if curves.takes_curves(data, self.plan):
            self.directions = curves.directions_of(data, options)
        self.gap = cache(self._gap)

    def relative_rmse(self, model: Model) -> Floats:
        return self.validation.relative_rmse(model.forward(self.validation.checks.x)[0])

    def _gap(self, model: Model) -> float:
        """1 or less if it meets the goal, or follows the labels. Infinite if it may not ship."""
        if not curves.admitted(model, self.plan, self.directions):
            return np.inf
        if self.goal is not None:
            errors = np.where(
                self.relative, self.relative_rmse(model), self.validation.rmse_of(model)
            )
            if (errors <= self.goal).all():
                return 0.0
        return self.labels.gap(model)

    def candidates(self, rng: np.random.Generator) -> Iterator[Model]:
        """Polynomials and curves, each up to the first that will do. If none does, networks."""
        labels, plan = self.labels, self.plan
        best_axes = labels.covering(with_best_transforms(self.data, self.by_shares, labels.scaled))
        search = self._search(best_axes, rng)
        tried = self._grown(search, search.tails())
        if curves.takes_curves(self.data, plan):
            # Uneven knots can do the work of a logarithm, which is slow on a chip.
            bent = [not column.transform.linear for column in best_axes.outputs]
            needed = bent & (labels.decades | self.by_shares)
            plain = transformed(
                self.data, logarithms(np.append([False] * len(best_axes.inputs), needed))
            )
            plain = labels.covering(plain)
            same = (plain.inputs, plain.outputs) == (best_axes.inputs, best_axes.outputs)
            for scaled in [best_axes] if same else [best_axes, plain]:
                tried += self._curves(scaled)
            if not any(map(self.will_do, tried)) and (steep := curves.measured_from_zero(plain)):
                tried += self._curves(steep)
        if not any(map(self.will_do, tried)):
            tried += self._grown(search, search.with_nodes())
        if plan.on_a_chip and not any(map(self.will_do, tried)):
            tried += self._most_accurate_in_budget(best_axes, rng)
        return (model for model in tried if self.gap(model) < np.inf)

    def chosen(self, models: list[Model]) -> Model:
        """The cheapest that will do. Failing any, the winner by the error to expect."""
        cost = partial(curves.cost, plan=self.plan)

        def entry(model: Model) -> Entry[Model]:
            plain = self.validation.rmse_of(model) / [column.scale for column in self.data.outputs]
            errors = np.where(self.relative, self.relative_rmse(model), plain)
            # Over decades, the large values and the small ones both count.
            errors = np.where(
                self.labels.decades, np.sqrt(errors * self.relative_rmse(model)), errors
            )
            return Entry(model, np.mean(errors**2, keepdims=True), cost(model))

        sufficient = list(filter(self.will_do, models))
        return (
            min(sufficient, key=cost) if sufficient else winner(list(map(entry, models))).candidate
        )

    def will_do(self, model: Model) -> bool:
        """Whether it may ship, and meets the goal or follows the labels."""
        return self.gap(model) <= 1

    def _curves(self, scaled: TrainingSet) -> Iterator[Model]:
        rows, tolerance = self.labels.scaled(scaled)
        targets = curves.samples_of(rows, self.directions, tolerance)
        return curves.curves_until(scaled, targets, self.plan, self.will_do)

    def _grown(self, search: OrderSearch, fits: Iterator[Fit]) -> list[Model]:
        model = cache(search.model)
        return list(map(model, search.gaps(fits, lambda fit: self.gap(model(fit)), _PROGRESS)))

    def _most_accurate_in_budget(self, data: TrainingSet, rng: np.random.Generator) -> list[Model]:
        """No model within the budget follows the labels, so the error to expect will decide.

        That counts every label and target alike, whatever its tolerance, and so does this search.
        """
        data = self.labels.scaled(data)[0]
        space = replace(Space.standardising(data), levels=None)
        search = OrderSearch(self.plan, space, space.rows(data), rng)
        return [search.model(search.most_accurate())]

    def _search(self, data: TrainingSet, rng: np.random.Generator) -> OrderSearch:
        # A label has one weight, so the scales make the targets' tolerances alike.
        typical = np.median(self.labels.scaled(data)[1], axis=0)
        pairs = zip(data.outputs, (typical / typical.min()).tolist(), strict=True)
        outputs = tuple(replace(column, scale=column.scale * factor) for column, factor in pairs)
        data, tolerance = self.labels.scaled(replace(data, outputs=outputs))
        space, precision = (
            replace(Space.standardising(data), levels=None),
            np.mean(tolerance**-2, 1),
        )
        rows = replace(space.rows(data), weight=precision / precision.mean())
        return OrderSearch(self.plan, space, replace(rows, noise=1 / precision.mean()), rng)
