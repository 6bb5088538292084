"""`--through`: points that a model must meet exactly.

The points first join the rows, so that any method brings its model near them and covers them with
its ranges. `fit/equality.py` then makes the least change that meets them exactly. A point that the
rows grossly contradict is refused.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from rbfpso.errors import NoRoomError, RbfpsoError
from rbfpso.fit.equality import pinned_models
from rbfpso.fit.monotone import worst_slopes
from rbfpso.fit.repeats import sampled
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.contract import Design, size_point
from rbfpso.methods.specs import Specs, bounded, promised_directions, rescored, with_directions
from rbfpso.model import Floats, Ints, Model, Pin
from rbfpso.names import find_column
from rbfpso.options import Options

Designer = Callable[[TrainingSet, Options], Design]
Reporter = Callable[[Design, TrainingSet, Options], Model]  # adds the report and the error bars

_MOST_PINS = 16  # more are a table of their own, and should be rows
_ROWS_OF_A_PIN = 100  # at most, for one that leaves an input out
# Meeting a pin adds parts and moves the model. If that breaks a limit, it is trained again for
# these shares of it. At a half there is always room for a twin of every node.
_SHARES_OF_A_LIMIT = (1.0, 0.75, 0.5)
_CLEARLY_WORSE = 2.0  # times an RMSE
_GROSS = 0.01  # of a target's range: a pin that adds such an error is a mistake, and no fine trim
_LEVEL = 1e-9  # a standardised slope that is only the rounding of a level stretch


class Pins(NamedTuple):
    """NaN stands for a column that a point leaves out."""

    x: Floats  # [pins, inputs]
    y: Floats  # [pins, targets]

    @classmethod
    def of(cls, options: Options, data: TrainingSet) -> Self:
        names = [c.name for c in data.inputs] + [c.name for c in data.outputs]
        inputs = len(data.inputs)
        points = [options.through] if isinstance(options.through, Mapping) else options.through
        if not isinstance(points, list | tuple) or not all(isinstance(p, Mapping) for p in points):
            raise RbfpsoError(f"through is like {{'current': 0, 'flux': 0}}, not {points!r}")
        if len(points) > _MOST_PINS:
            raise RbfpsoError(f"--through is given {len(points)} times: the limit is {_MOST_PINS}")
        table = np.full((len(points), len(names)), np.nan)
        for row, point in zip(table, points, strict=True):
            for name, value in point.items():
                if not (isinstance(value, Real) and math.isfinite(value)):
                    raise RbfpsoError(f"--through takes a number for {name!r}, not {value!r}")
                row[find_column(str(name), names)] = value
            if np.isnan(row[:inputs]).all() or np.isnan(row[inputs:]).all():
                raise RbfpsoError(
                    f"--through needs an input and a target, as in {names[0]}=0,{names[inputs]}=0"
                )
        pins = cls(table[:, :inputs], table[:, inputs:])
        pins._refuse_contradictions(names[inputs:])
        for column, values in zip(bounded(data.outputs, options), pins.y.T, strict=True):
            # The bounds were rounded inward to float32, and a pin may lie on one.
            low, high = np.array(column.bounds, float)
            slack = np.spacing(np.abs(values).astype(np.float32))
            for value in values[(values < low - slack) | (values > high + slack)]:
                raise RbfpsoError(f"--through puts {column.name!r} at {value:g}, past its --bounds")
        return pins

    def of_output(self, k: int) -> tuple[Pin, ...]:
        return tuple(
            Pin(tuple(None if math.isnan(value) else value for value in x), y[k])
            for x, y in zip(self.x.tolist(), self.y.tolist(), strict=True)
            if not math.isnan(y[k])
        )

    def _refuse_contradictions(self, targets: list[str]) -> None:
        """Two pins overlap unless an input that both give differs. NaN differs from nothing."""
        overlap = ~(np.abs(self.x[:, None] - self.x) > 0).any(axis=2, keepdims=True)
        disagree = np.abs(self.y[:, None] - self.y) > 0
        for first, second, k in np.argwhere(overlap & disagree):
            raise RbfpsoError(
                f"--through asks {targets[k]!r} to be both {self.y[first, k]:g} and "
                f"{self.y[second, k]:g} at the same point"
            )


def through_pins(designer: Designer, data: TrainingSet, options: Options, pins: Pins) -> Design:
    """The designer's model, meeting the pins and still keeping every other promise."""
    if not len(pins.x):
        return designer(data, options)
    if options.nodes and np.isnan(pins.x).any():
        raise RbfpsoError(
            "a --through that leaves out an input may add nodes, so give --max-nodes, not --nodes"
        )
    extended = _with_pin_rows(designer, data, options, pins)
    specs = Specs.of(options, [c.name for c in data.inputs], [c.name for c in data.outputs])
    nearest = None
    for tighter in _tightened(options):
        design = designer(extended, tighter)
        design = replace(design, outliers=tuple(k for k in design.outliers if k < len(data)))
        model = _pinned(design, design.kept(data.rows), pins, specs)
        if model.nodes > options.most_nodes or model.parameters > (options.max_params or np.inf):
            continue
        if specs:
            model = with_directions(specs.stamped(model, data), promised_directions(model))
        nearest = rescored(design, model, data)
        # The other sizes did not meet the pins, so they are no alternatives to this one.
        nearest = replace(nearest, sizes=(size_point(model, nearest.validation_rmse),))
        if (nearest.validation_rmse > _CLEARLY_WORSE * design.validation_rmse).any():
            note = "the rows disagree with --through, and the error shows it: check its values"
            nearest = replace(nearest, notes=(*nearest.notes, note))
        if all(c.max_error is not None for c in model.outputs if c.worst_error is not None):
            break
    if nearest is None:
        raise NoRoomError("the limit on size leaves no room to meet --through")
    _refuse_gross_conflict(designer, data, options, pins, nearest)
    return nearest


def _refuse_gross_conflict(
    designer: Designer, data: TrainingSet, options: Options, pins: Pins, pinned: Design
) -> None:
    """A mistyped pin would spoil the whole model. One that is trained without it shows that."""
    gross = _GROSS * np.array([column.span for column in data.outputs])
    if (pinned.validation_rmse <= gross).all():
        return
    free = designer(data, options)
    tolerated = np.maximum(_CLEARLY_WORSE * free.validation_rmse, gross)
    spoilt = (pinned.validation_rmse > tolerated) & np.isfinite(pins.y).any(axis=0)
    for k in np.flatnonzero(spoilt).tolist():
        x = np.where(np.isnan(pins.x), np.median(data.rows.x, axis=0), pins.x)
        misses = np.abs(free.model.forward(x)[0] - pins.y)[:, k]
        before, after = free.validation_rmse[k], pinned.validation_rmse[k]
        raise RbfpsoError(
            f"--through contradicts the rows: it is {np.nanmax(misses):.3g} from their "
            f"{data.outputs[k].name!r}, and would raise the RMSE from {before:.3g} to {after:.3g}. "
            "Check its values, or correct the rows' offset"
        )


def _with_pin_rows(
    designer: Designer, data: TrainingSet, options: Options, pins: Pins
) -> TrainingSet:
    """An input that a pin leaves out takes the values that the rows have."""
    blocks = []
    for x, y in zip(*pins, strict=True):
        places = np.unique(np.where(np.isnan(x), sampled(data.rows.x, 10_000), x), axis=0)
        places = sampled(places, min(_ROWS_OF_A_PIN, 1 + len(data) // 3))
        blocks.append(np.hstack([places, np.tile(y, (len(places), 1))]))
    x, y = np.hsplit(np.vstack(blocks), [len(data.inputs)])
    if np.isnan(y).any():  # a row needs every target, so a first model supplies the others
        y = np.where(np.isnan(y), designer(data, options).model.forward(x)[0], y)
    weight = None if data.rows.weight is None else np.full(len(x), data.rows.weight.max())
    added = Rows(x, y, np.full(len(x), -1), weight)
    inputs, targets = ([c.name for c in columns] for columns in (data.inputs, data.outputs))
    extended = TrainingSet.of(inputs, targets, data.rows.joined(added), None, data.given_validation)
    return replace(extended, computed=data.computed)


def _tightened(options: Options) -> Iterator[Options]:
    def share_of(limit: float, share: float) -> float:
        return type(limit)(limit * share) if isinstance(limit, float) else limit * share

    for share in _SHARES_OF_A_LIMIT:
        limits = options.max_error
        if isinstance(limits, Mapping):
            limits = {name: share_of(limit, share) for name, limit in limits.items()}
        elif limits is not None:
            limits = share_of(limits, share)
        yield replace(
            options,
            max_error=limits,
            max_nodes=options.max_nodes
            if options.nodes
            else math.floor(share * options.most_nodes),
            max_params=options.max_params and max(math.floor(share * options.max_params), 1),
        )


def _pinned(design: Design, rows: Rows, pins: Pins, specs: Specs | None) -> Model:
    """The way to meet the pins that fits the rows best, and is monotone where that was asked for.

    A direction that only the data showed is kept too, unless that clearly costs accuracy.
    """
    model = design.model
    outputs = (replace(c, pins=pins.of_output(k)) for k, c in enumerate(model.outputs))
    model = replace(model, outputs=tuple(outputs))
    candidates = list(pinned_models(model, rows.x, rows.weights))
    if not candidates:
        raise RbfpsoError("no model of these data can meet every --through; check their values")
    shown = promised_directions(model)
    asked = 0 * shown if specs is None else specs.directions
    if not (allowed := [each for each in candidates if _is_monotone(each, asked)]):
        raise RbfpsoError("no model was found that meets --through and is also monotone as asked")
    tolerated = _CLEARLY_WORSE * (rows.rmse(allowed[0]) + design.validation_rmse)
    for candidate in allowed:
        if (rows.rmse(candidate) <= tolerated).all() and _is_monotone(candidate, shown):
            return candidate
    return with_directions(allowed[0], asked)


def _is_monotone(model: Model, directions: Ints) -> bool:
    if not directions.any():
        return True
    return bool(worst_slopes(model, directions, np.random.default_rng(0))[0].min() >= -_LEVEL)
