"""Few points: the cheapest model that follows the table's predictive distribution.

Held-out rows cannot check a model between so few points. So an ensemble of fits gives a mean and an
uncertainty everywhere (`posterior/ensemble.py`), which label made-up rows (`labels.py`). The mean,
a line, polynomials, curves and networks are then fitted to those labels and scored on them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from rbfpso.fit.plan import Plan, Settings
from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import FEW_LEVELS, twins
from rbfpso.fit.space import Space
from rbfpso.fit.splits import held_out_folds
from rbfpso.fit.training_set import TrainingSet
from rbfpso.fit.tuner import Fit
from rbfpso.methods.auto import curves
from rbfpso.methods.auto.labels import Labels
from rbfpso.methods.auto.order_search import OrderSearch
from rbfpso.methods.auto.plain_polynomial import PlainPolynomial
from rbfpso.methods.auto.warp import judged_by_shares, warped, with_logs
from rbfpso.methods.contest import Entry, winner
from rbfpso.methods.contract import Design, by_target, rms, shares_of, size_point
from rbfpso.methods.posterior.ensemble import Ensemble, EnsembleSettings
from rbfpso.methods.posterior.sensor_law import MOST_POINTS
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
        return PlainPolynomial(table, held_out_folds(table, seed)).rmse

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
    points = [size_point(each, contest.rmse(each)) for each in sizes.values()]
    # The report has its own note on an input of few levels.
    advised = data.given_validation is None and _level_counts(data).min() > FEW_LEVELS
    errors, degrees = contest.plain_polynomials()
    if contest.relative.any():
        errors["relative"] = contest.relative_rmse(model)
    return Design(
        curves.promising(model, contest.directions),
        contest.rmse(model),
        tuple(sorted(points, key=lambda point: (point.nodes, point.parameters))),
        settings={"polynomial_degree": list(degrees)},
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
        self.data, self.labels = data, labels
        self.plan = Plan.of(options, len(labels.x), len(names), settings)
        self.goal = None if options.goal is None else by_target(options.goal, names)
        self.relative = shares_of(options.goal, names)
        self.by_shares = judged_by_shares(data, options)
        self.directions = np.zeros((len(names), len(data.inputs)), np.intp)
        if curves.takes_curves(data, self.plan):
            self.directions = curves.directions_of(data, options)
        self.gap = cache(self._gap)

    def rmse(self, model: Model) -> Floats:
        """[targets]: the error to expect, which cannot honestly be under that on the rows."""
        if self.data.given_validation is not None:
            return self.data.given_validation.rmse(model)
        expected = rms(self.labels.errors(model.forward(self.labels.x)[0]))
        return np.maximum(expected, self.data.rows.rmse(model))

    def relative_rmse(self, model: Model) -> Floats:
        if (rows := self.data.given_validation) is not None:
            return rms((model.forward(rows.x)[0] - rows.y) / (np.abs(rows.y) + 1e-300))
        return rms(self.labels.relative_errors(model.forward(self.labels.x)[0]))

    def plain_polynomials(self) -> tuple[dict[str, Floats], list[int]]:
        """The errors of a plane and of the best polynomial fitted to the rows, and its degrees."""
        rows, given = self.data.rows, self.data.given_validation
        basis, mean = (
            Basis.of(rows.x, int(rows.set_points.max()) - 1, rows.levels),
            rows.y.mean(axis=0),
        )
        weighted = (monomials := basis(rows.x)) * rows.weights
        fits = basis.solved(weighted @ monomials.T, weighted @ (rows.y - mean))
        answers = basis(self.labels.x if given is None else given.x).T @ fits + mean
        rmse = np.array(
            [
                rms(self.labels.errors(each)) if given is None else given.rms(each - given.y)
                for each in answers
            ]
        )
        best = rmse.argmin(axis=0)
        misses = monomials.T @ fits[best, :, np.arange(len(mean))].T + mean - rows.y
        errors = {
            "straight_line": rmse[0],
            "polynomial": np.maximum(rmse.min(axis=0), rows.rms(misses) * (given is None)),
            "polynomial_training": rms(misses),
            "polynomial_worst": np.abs(misses).max(axis=0),
        }
        return errors, (best + 1).tolist()

    def _gap(self, model: Model) -> float:
        """1 or less if it meets the goal, or follows the labels. Infinite if it may not ship."""
        if not curves.admitted(model, self.plan, self.directions):
            return np.inf
        if self.goal is not None:
            errors = np.where(self.relative, self.relative_rmse(model), self.rmse(model))
            if (errors <= self.goal).all():
                return 0.0
        return self.labels.gap(model)

    def candidates(self, rng: np.random.Generator) -> Iterator[Model]:
        """Polynomials and curves, each up to the first that will do. If none does, networks."""
        labels, plan = self.labels, self.plan
        logged = labels.covering(with_logs(self.data, self.by_shares, labels.scaled))
        search = self._search(logged, rng)
        tried = self._grown(search, search.tails())
        if curves.takes_curves(self.data, plan):
            # Uneven knots can do the work of a logarithm, which is slow on a chip.
            transformed = [not column.transform.linear for column in logged.outputs]
            needed = transformed & (labels.decades | self.by_shares)
            plain = warped(self.data, np.append(np.zeros(len(logged.inputs), bool), needed))
            plain = labels.covering(plain)
            same = (plain.inputs, plain.outputs) == (logged.inputs, logged.outputs)
            for scaled in [logged] if same else [logged, plain]:
                rows, tolerance = labels.scaled(scaled)
                targets = curves.samples_of(rows, self.directions, tolerance)
                tried += curves.curves_until(scaled, targets, plan, lambda m: self.gap(m) <= 1)
        if min(map(self.gap, tried), default=np.inf) > 1:
            tried += self._grown(search, search.with_nodes())
        return (model for model in tried if self.gap(model) < np.inf)

    def chosen(self, models: list[Model]) -> Model:
        """The cheapest that will do. Failing any, the winner by the error to expect."""
        cost = partial(curves.cost, plan=self.plan)

        def entry(model: Model) -> Entry[Model]:
            plain = self.rmse(model) / [column.scale for column in self.data.outputs]
            errors = np.where(self.relative, self.relative_rmse(model), plain)
            # Over decades, the large values and the small ones both count.
            errors = np.where(
                self.labels.decades, np.sqrt(errors * self.relative_rmse(model)), errors
            )
            return Entry(model, np.mean(errors**2, keepdims=True), cost(model))

        sufficient = [model for model in models if self.gap(model) <= 1]
        return (
            min(sufficient, key=cost) if sufficient else winner(list(map(entry, models))).candidate
        )

    def _grown(self, search: OrderSearch, fits: Iterator[Fit]) -> list[Model]:
        model = cache(search.model)
        return list(map(model, search.gaps(fits, lambda fit: self.gap(model(fit)), _PROGRESS)))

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
