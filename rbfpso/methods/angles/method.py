"""Training on a table with angles, by turning it into one without.

1. periods.py settles which columns are angles.
2. frame.py takes from each angle target the whole turns that it makes with the inputs.
3. The remainders are fitted twice: as Fourier series (periodic.py), and by the usual method on the
   angles' cosines and sines. Series find sharp harmonics; the usual method finds how an angle and
   other inputs act together. The one with the lower validation error is kept.
4. columns.py makes that model a model of the user's inputs, and the whole turns are added back.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rbfpso.errors import NoRoomError, RbfpsoError
from rbfpso.exporters.cost import ceiling, overspent
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.angles.columns import (
    Column,
    cartesian_columns,
    column_values,
    composed_inputs,
    composed_network,
    periodic_columns,
)
from rbfpso.methods.angles.frame import Frame
from rbfpso.methods.angles.periodic import periodic
from rbfpso.methods.pins import Designer, Pins, Reporter, through_pins
from rbfpso.methods.specs import Specs, bounded
from rbfpso.model import FLOAT_TOLERANCE, Budget, Conventions, Flags, Model, Output
from rbfpso.model.usage import whole_columns
from rbfpso.options import Options, Share, limits_by_name

_FLOAT32_STEP = float(np.finfo(np.float32).eps)
_CLEAR_WIN = 0.9  # of the series' error: the two errors are estimates, made in different ways


def with_angles(
    data: TrainingSet,
    options: Options,
    periods: Mapping[str, float],
    designer: Designer,
    reporter: Reporter,
) -> Model:
    frame = Frame.of(data, periods)
    _refuse_what_has_no_meaning(data, options, periods)
    attempts: list[tuple[_Problem, Designer]] = []
    series = _Problem(frame, periodic_columns(frame), data, options)
    monotone = options.given("increasing", "decreasing")
    if frame.circular and options.method == "auto" and not (options.nodes or monotone):
        attempts.append((series, partial(periodic, followed=frame.followed, fits=series.fits)))
    if not attempts or len(frame.inputs) > 1:
        # Zero is put at the row where the first remainder is largest, which no user's choice moves.
        top = frame.remainders(data.rows.x, data.rows.y)[:, 0].argmax()
        columns = cartesian_columns(frame, frame.variables(data.rows.x[[top]])[:, 0])
        attempts.append((_Problem(frame, columns, data, options), designer))

    models: list[Model] = []
    for problem, fit in attempts:
        data, options = problem.inner_data, problem.inner_options
        try:
            design = through_pins(fit, data, options, problem.inner_pins)
        except NoRoomError:  # one kind of model may have room where the other has none
            if not models and problem is attempts[-1][0]:
                raise
        else:
            models.append(problem.composed(reporter(design, data, options)))
    return models[-1] if _beats(models[-1], models[0]) else models[0]


def _beats(model: Model, rival: Model) -> bool:
    """To meet a goal comes first; then, if both do, to be small; and else to be accurate."""
    if model.report.goal_met != rival.report.goal_met:
        return bool(model.report.goal_met)
    if model.report.goal_met:
        return model.parameters < rival.parameters
    ratios = np.divide(model.report.errors["validation"], rival.report.errors["validation"])
    return bool(np.log(ratios).mean() < np.log(_CLEAR_WIN))


def _refuse_what_has_no_meaning(
    data: TrainingSet, options: Options, periods: Mapping[str, float]
) -> None:
    inputs, targets = ([c.name for c in columns] for columns in (data.inputs, data.outputs))
    if specs := Specs.of(options, inputs, targets):
        for k, i in zip(*np.nonzero(specs.directions), strict=True):
            for name in periods.keys() & {targets[k], inputs[i]}:
                raise RbfpsoError(
                    f"{name!r} is an angle, which comes back to where it began, so --increasing "
                    "and --decreasing cannot hold for it"
                )
    for before, after in zip(data.outputs, bounded(data.outputs, options), strict=True):
        if after.name in periods and after.bounds != before.bounds:
            raise RbfpsoError(f"{after.name!r} is an angle, which wraps and so takes no --bounds")
    for name in options.given("goal", "max_error"):
        for target, limit in limits_by_name(getattr(options, name), targets).items():
            if target in periods and isinstance(limit, Share):
                raise RbfpsoError(
                    f"{target!r} is an angle, whose zero is arbitrary, so its error cannot be "
                    f"{limit} of the reading: give the limit in its own units"
                )


@dataclass(frozen=True, eq=False)
class _Problem:
    """The user's table and options, the same in terms of `columns`, and the way back."""

    frame: Frame
    columns: list[Column]
    data: TrainingSet
    options: Options

    @cached_property
    def inner_data(self) -> TrainingSet:
        rows, given = self._inner_rows(self.data.rows), self.data.given_validation
        for k, target in enumerate(self.frame.targets):
            # A perfect encoder leaves a constant, which no method takes. Float32 cannot see this.
            if target and np.ptp(rows.y[:, k]) < (unseen := 1e-9 * target.period):
                rows.y[:, k] = unseen * np.linspace(-1, 1, len(rows.y))
        names = [column.name for column in self.columns]
        given = None if given is None else self._inner_rows(given)
        # The user cannot be told to measure at some value of a cosine.
        computed = frozenset(column.name for column in self.columns if not column.plain)
        return replace(TrainingSet.of(names, self._targets, rows, None, given), computed=computed)

    @cached_property
    def inner_options(self) -> Options:
        """With a worst error that leaves room for float32 to round a whole turn."""
        if self.options.max_error is None:
            return self.options
        limits = limits_by_name(self.options.max_error, self._targets)
        for name, target in zip(self._targets, self.frame.targets, strict=True):
            if target and name in limits:
                rounding = (FLOAT_TOLERANCE + 2 * _FLOAT32_STEP) * target.period
                if limits[name] <= rounding:
                    raise RbfpsoError(f"--max-error for {name!r} is finer than float32 can promise")
                limits[name] -= rounding
        return replace(self.options, max_error=limits)

    @cached_property
    def pins(self) -> Pins:
        return Pins.of(self.options, self.data)

    @property
    def inner_pins(self) -> Pins:
        frame, (x, y) = self.frame, self.pins
        given, filled = np.isfinite(x), np.where(np.isfinite(x), x, self.data.rows.x[0])

        def known(variable: int) -> Flags:
            return np.asarray(given[:, frame.sources(variable)].all(axis=1))

        for k, target in enumerate(frame.targets):
            for variable in np.flatnonzero(target.windings).tolist() if target else ():
                if (np.isfinite(y[:, k]) & ~known(variable)).any():
                    names = " and ".join(frame.inputs[i].name for i in frame.sources(variable))
                    raise RbfpsoError(
                        f"{self._targets[k]!r} goes round with {names}, so --through must give "
                        "that too"
                    )
        inner_x = column_values(frame, self.columns, filled)
        inner_x[~np.transpose([known(column.variable) for column in self.columns])] = np.nan
        return Pins(inner_x, frame.remainders(filled, y))

    def fits(self, inner: Model) -> bool:
        """Whether the user's model that this becomes would keep to the limits on its size."""
        model, options = self._composed_parts(inner), self.options
        if model.parameters > (options.max_params or np.inf):
            return False
        if options.mcu is None:
            return True
        budget = Budget(
            options.mcu, options.max_instructions, options.max_flash, options.max_cycles
        )
        # A turn of whole counts may be a power of two, which an integer export wraps for nothing.
        names, rows = model.input_names + model.output_names, self.data.rows
        whole = whole_columns(names, [np.hstack([rows.x, rows.y])])
        model = replace(model, budget=budget, conventions=Conventions(whole_columns=whole))
        return not overspent(ceiling(model, budget.chip), budget)

    def composed(self, inner: Model) -> Model:
        """A model, with its report, of the columns, as one of the user's inputs."""
        model = self._composed_parts(inner)
        if bars := inner.error_bars:
            network = composed_network(self.frame, self.columns, bars.inputs, bars.network)
            inputs = tuple(column.for_degree(1) for column in model.inputs)
            bars = replace(bars, inputs=inputs, network=network)
        importance = np.zeros(len(model.inputs))
        for column, share in zip(self.columns, inner.report.importance, strict=True):
            sources = list(self.frame.sources(column.variable))
            importance[sources] += share / len(sources)
        for target in filter(None, self.frame.targets):
            # Beside a whole turn, the remainder is next to nothing.
            for variable in np.flatnonzero(target.windings).tolist():
                importance[list(self.frame.sources(variable))] += self._turn_importance(
                    inner, target.period
                )
        settings = dict(inner.report.settings)
        if self.options.max_error is not None:
            limits = limits_by_name(self.options.max_error, self._targets)
            settings["max_error"] = {name: float(limit) for name, limit in limits.items()}
        shares = tuple((importance / (importance.sum() or 1.0)).tolist())
        report = replace(inner.report, importance=shares, settings=settings)
        return replace(model, report=report, error_bars=bars)

    def _turn_importance(self, inner: Model, period: float) -> float:
        """The variance of an even turn, over that of the remainders."""
        return period**2 / 12 / float(np.mean([column.scale**2 for column in inner.outputs]))

    def _composed_parts(self, inner: Model) -> Model:
        inputs = composed_inputs(self.frame, self.columns, inner.inputs)
        network = composed_network(self.frame, self.columns, inner.inputs, inner.network)
        outputs, bias, linear = [], network.bias.copy(), network.linear.copy()
        for k, (column, target) in enumerate(zip(inner.outputs, self.frame.targets, strict=True)):
            if target:
                assert column.transform.linear  # a remainder has values on both sides of 0
                # The offset must be a float32 value, so the bias takes what rounding leaves of it.
                offset = column.offset + target.level * target.period
                column = replace(column, offset=float(np.float32(offset)))
                bias[k] += (offset - column.offset) / column.scale
                linear[: len(target.windings), k] += (
                    target.windings * target.period / 2 / column.scale
                )
                column = self._as_angle(column).as_angle(target.period, target.centred)
            plain = {each.name for each in inputs if not each.period}
            rising, falling = (
                tuple(name for name in names if name in plain and not target)
                for names in (column.increasing, column.decreasing)
            )
            pins = self.pins.of_output(k)
            outputs.append(replace(column, increasing=rising, decreasing=falling, pins=pins))
        network = replace(network.with_linear(linear), bias=bias)
        return replace(inner, inputs=inputs, outputs=tuple(outputs), network=network)

    def _as_angle(self, column: Output) -> Output:
        """Without what only held for the remainder, and with the user's own limit."""
        limits = limits_by_name(self.options.max_error or {}, self._targets)
        limit = column.max_error and float(limits[column.name])
        return replace(
            column, max_error=limit, bounds=(None, None), worst_share=None, least_size=0.0
        )

    def _inner_rows(self, rows: Rows) -> Rows:
        x = column_values(self.frame, self.columns, rows.x)
        return replace(rows, x=x, y=self.frame.remainders(rows.x, rows.y))

    @property
    def _targets(self) -> list[str]:
        return [column.name for column in self.data.outputs]
