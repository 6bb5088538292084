"""Complete rows with their scaling: what every design method is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from rbfpso.data.dataset import Dataset
from rbfpso.errors import RbfpsoError
from rbfpso.fit.held_targets import repeated_readings
from rbfpso.fit.repeats import levels, sampled, set_points
from rbfpso.limits import MAX_INPUTS, MAX_ROWS, MAX_TARGETS, check_limit
from rbfpso.model import (
    TRANSFORMS,
    Dynamics,
    Flags,
    Floats,
    Input,
    InputStage,
    Ints,
    Model,
    Network,
    Output,
    OutputStage,
    Transform,
)

MIN_ROWS = 2  # two points give a line
_LEVEL_ROWS = 4000  # show the levels that an input was set to
_LARGEST, _SMALLEST_SPAN = 1e30, 1e-30  # leaves float32 room for the limits and for 1 / scale
_MAX_ROUNDING = 2e-3  # of a column's span, when its values are rounded to float32


@dataclass(frozen=True, eq=False)
class Rows:
    """Complete rows in the user's units.

    `origin` is each row's place in the data, from 0. With lags, rows whose origins are consecutive
    are consecutive samples of one recording.
    """

    x: Floats  # [rows, inputs]
    y: Floats  # [rows, targets]
    origin: Ints  # [rows]
    weight: Floats | None = None  # [rows], all positive, on the user's scale
    unit: Ints | None = None  # [rows]: a place in `unit_names`
    unit_names: tuple[str, ...] = ()  # as written, in order of first appearance
    chronological: bool = False  # whether a time column runs on down the rows
    time_series: bool = False  # whether neighbouring rows share their errors: see time_order.py

    @property
    def weights(self) -> Floats:
        return np.ones(len(self.x)) if self.weight is None else self.weight

    @cached_property
    def levels(self) -> list[Floats]:
        """For each input, the values that it was set to."""
        return list(map(levels, sampled(self._steadied, _LEVEL_ROWS).T))

    @cached_property
    def set_points(self) -> Ints:
        """[rows]: a label from 0 that is shared by repeated readings."""
        return set_points(self._steadied)

    @cached_property
    def _steadied(self) -> Floats:
        """x, with each raw reading of a held target moved to the median of its repeats."""
        if len(self.x) > _LEVEL_ROWS or self.unit is not None:  # each unit has its own readings
            return self.x
        x = self.x.copy()
        for repeats in repeated_readings(self.x, self.y):
            x[repeats.repeated, repeats.column] = repeats.medians[repeats.repeated]
        return x

    def take(self, index: Ints | Flags | slice) -> Self:
        return replace(
            self,
            x=self.x[index],
            y=self.y[index],
            origin=self.origin[index],
            weight=None if self.weight is None else self.weight[index],
            unit=None if self.unit is None else self.unit[index],
        )

    def joined(self, other: "Rows") -> Self:
        """With more rows of the same kind below them."""
        joined: dict[str, Any] = {
            part.name: np.concatenate([own, getattr(other, part.name)])
            for part in fields(self)
            if isinstance(own := getattr(self, part.name), np.ndarray)
        }
        return replace(self, **joined)

    def rmse(self, model: Model) -> Floats:
        """[targets]: weighted, in the user's units."""
        return self.rms(model.errors(model.forward(self.x)[0], self.y))

    def rms(self, errors: Floats) -> Floats:
        """[rows, targets] -> [targets]: the weighted root mean square."""
        return np.sqrt(np.average(errors**2, axis=0, weights=self.weight))


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A network is fitted from `z` to `t`. `given_validation` holds the user's validation rows."""

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    rows: Rows
    dynamics: Dynamics | None = None
    given_validation: Rows | None = None
    computed: frozenset[str] = frozenset()  # inputs that the user does not have, and cannot set
    # Those that a method may give a column.
    transforms: tuple[Transform, ...] = field(default_factory=lambda: TRANSFORMS)

    @classmethod
    def of(
        cls,
        input_names: Sequence[str],
        target_names: Sequence[str],
        rows: Rows,
        dynamics: Dynamics | None = None,
        given_validation: Rows | None = None,
    ) -> Self:
        """Take the ranges and scaling from `rows`, or refuse rows that cannot be fitted."""
        _check(input_names, target_names, rows)
        if given_validation is not None and not len(given_validation.x):
            raise RbfpsoError("the validation data has no complete row")
        lows, highs = rows.x.min(axis=0).tolist(), rows.x.max(axis=0).tolist()
        inputs = tuple(map(Input.spanning, input_names, lows, highs))
        outputs = tuple(map(Output.standardising, target_names, rows.y.T))
        return cls(inputs, outputs, rows, dynamics, given_validation)

    def __len__(self) -> int:
        return len(self.rows.x)

    @cached_property
    def z(self) -> Floats:
        """[rows, inputs]: clamped, transformed and scaled, stored column by column."""
        return InputStage(self.inputs).forward(self.rows.x.T).T

    @cached_property
    def t(self) -> Floats:
        """[rows, targets]: standardised."""
        return OutputStage(self.outputs).scaled(self.rows.y.T).T

    @property
    def target_scales(self) -> Floats:
        """[targets]: turns an error in `t` into the user's units, in the mean square over rows."""
        pairs = zip(self.outputs, self.rows.y.T, strict=True)
        mean_squares = [np.mean(column.transform.inverse_slope(y) ** 2) for column, y in pairs]
        return np.asarray(np.sqrt(mean_squares) * [column.scale for column in self.outputs])

    @cached_property
    def varying(self) -> Flags:
        """[inputs]: those that are not constant. A network must leave the others unused."""
        return np.ptp(self.rows.x, axis=0) > 0

    def take(self, index: Ints | Flags) -> Self:
        """Some of the rows, with the same scaling."""
        return replace(self, rows=self.rows.take(index))

    def model(self, network: Network) -> Model:
        """With limits within which the network's tail stays tame."""
        pairs = zip(self.inputs, network.degrees.tolist(), strict=True)
        inputs = tuple(column.for_degree(degree) for column, degree in pairs)
        return Model(inputs, self.outputs, network, self.dynamics)

    def rmse(self, network: Network) -> Floats:
        """[targets]: the network's error on these rows, in the user's units."""
        return self.rows.rmse(self.model(network))


def static_rows(dataset: Dataset) -> Rows:
    """The rows of all the recordings that have no missing value."""
    values = dataset.values
    weights = [each.weight for each in dataset.recordings if each.weight is not None]
    units = [each.unit for each in dataset.recordings if each.unit is not None]
    complete = np.isfinite(values).all(axis=1)
    origin = np.flatnonzero(complete & (np.concatenate(units) != "") if units else complete)
    unit, unit_names = pd.factorize(np.concatenate(units)[origin]) if units else (None, ())
    inputs, targets = (
        np.array([dataset.columns.index(name) for name in names], np.intp)
        for names in (dataset.inputs, dataset.targets)
    )
    x, y = values[np.ix_(origin, inputs)], values[np.ix_(origin, targets)]
    weight = np.concatenate(weights)[origin] if weights else None
    return Rows(x, y, origin, weight, unit, tuple(unit_names), dataset.chronological)


def _check(input_names: Sequence[str], target_names: Sequence[str], rows: Rows) -> None:
    check_limit(len(input_names), MAX_INPUTS, "inputs")
    check_limit(len(target_names), MAX_TARGETS, "targets")
    check_limit(len(rows.x), MAX_ROWS, "rows")
    if not input_names:
        raise RbfpsoError("there is no input column to predict from")
    if len(rows.x) < MIN_ROWS:
        raise RbfpsoError(f"too few rows: {len(rows.x)} are complete and {MIN_ROWS} are needed")
    for name, values in zip(target_names, rows.y.T, strict=True):
        if values.min() == values.max():
            raise RbfpsoError(f"the target {name!r} is constant ({values[0]:g}): nothing to fit")
    if (rows.x == rows.x[0]).all():
        raise RbfpsoError("every input is constant: nothing to predict from")
    for name, values in zip([*input_names, *target_names], [*rows.x.T, *rows.y.T], strict=True):
        _check_fits_float32(name, values)


def _check_fits_float32(name: str, values: Floats) -> None:
    """Exports take and return float32, so what it cannot resolve would be wrong on the device."""
    low, high = float(values.min()), float(values.max())
    span = high - low
    if max(-low, high) > _LARGEST or 0 < span < _SMALLEST_SPAN:
        raise RbfpsoError(f"{name!r} runs from {low:g} to {high:g}, beyond float32; rescale it")
    if span and np.abs(values.astype(np.float32) - values).max() > _MAX_ROUNDING * span:
        raise RbfpsoError(
            f"{name!r} varies by only {span:g} around {low:.10g}, finer than float32 resolves; "
            "subtract an offset from it"
        )
