"""A model as the table of an engine control unit: a value at each of the user's breakpoints.

An ECU interpolates such a table bilinearly, so its answer at x is Σₖ hatₖ(x) vₖ, where hatₖ is 1
at breakpoint k and falls straight to 0 at its neighbours. Sampling the model at the breakpoints
leaves every chord on one side of the curve. Instead, v minimises

    Σ weight(x) · (model(x) − Σₖ hatₖ(x) vₖ)²

over a fine grid, which about halves the error. For an output with a promised worst error, the
weights are then raised where the error is largest (Lawson's algorithm), towards the minimax table.
What the model holds to is kept: its bounds, its pinned points, and any direction that it has.
"""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from rbfpso.errors import RbfpsoError
from rbfpso.model import OK, Flags, Floats, Input, Model, Output
from rbfpso.model.scaling import differences, wrapped

MAP_MARK = " (map)"  # ends the name of each target, by which `export` knows its own file
_MOST_BREAKPOINTS = 256
_GRID_POINTS = {1: 4096, 2: 256}  # along each axis, by the number of axes
_LEAST_STEPS = 4  # of the grid, between two breakpoints
_OUTSIDE_WEIGHT = 1e-6  # beyond the training range, the model only settles what is otherwise free
_LAWSON_ROUNDS = 20  # it converges slowly, and later rounds gain little
_DIGITS = 7  # all that an ECU's float32 holds
_NOTABLY_WORSE = 1.1  # times the worst error between the breakpoints


@dataclass(frozen=True, eq=False)
class Map:
    """Errors are the table's differences from the model, in the user's units, for each output."""

    model: Model
    breakpoints: dict[str, Floats]  # the rows' input, and then any columns'
    values: Floats  # [outputs, rows] or [outputs, rows, columns]
    rmse: Floats  # between the breakpoints, inside the training range
    worst: Floats
    worst_in_range: Floats  # over all of the training range, where the table's edges are held

    def text(self) -> str:
        """CSV. Two axes give a matrix for each target, and one gives a column for each."""
        names = [f"{name}{MAP_MARK}" for name in self.model.output_names]
        (side, down), *across = self.breakpoints.items()
        rows: list[Sequence[object]] = []
        if across:
            [(top, along)] = across
            for name, matrix in zip(names, self.values, strict=True):
                if rows:
                    rows.append([])  # an empty line between two matrices
                rows += [[f"{side} \\ {top}: {name}", *along], *np.column_stack([down, matrix])]
        else:
            rows = [[side, *names], *np.column_stack([down, *self.values])]
        content = io.StringIO()
        csv.writer(content, lineterminator="\n").writerows(map(_cell, row) for row in rows)
        return content.getvalue()

    def notes(self) -> list[str]:
        """Its error, in sentences."""
        notes = []
        for k, column in enumerate(self.model.outputs):
            notes.append(
                f"The map of {column.name} differs from the model by {self.rmse[k]:.3g} RMS, and "
                f"by {self.worst[k]:.3g} at worst. That comes on top of the model's own error."
            )
            if self.worst_in_range[k] > _NOTABLY_WORSE * self.worst[k]:
                notes.append(
                    "The breakpoints do not span the training range. Beyond them, where the "
                    f"map's edge is held, it differs by up to {self.worst_in_range[k]:.3g}."
                )
            if column.period:
                notes.append(
                    f"It runs on past a turn: interpolate, then wrap by {column.period:g}."
                )
        return notes


def to_map(model: Model, map: Mapping[str, Sequence[float]]) -> Map:
    """`map` gives rising breakpoints for one or two inputs, and one value for each other input."""
    if model.dynamics:
        raise RbfpsoError("a map has no memory, so --map takes a model without lags")
    axes, held = _axes(model, map)
    columns = dict(zip(model.input_names, model.inputs, strict=True))
    grid = [_finer(axes[name], columns[name], _GRID_POINTS[len(axes)]) for name in axes]
    y, inside = _answers(model, dict(zip(axes, grid, strict=True)), held)
    if not inside.any():
        raise RbfpsoError("the breakpoints and values of --map lie outside the training range")
    corners = np.ix_(*(g.searchsorted(b) for g, b in zip(grid, axes.values(), strict=True)))
    hats = _hats(list(axes.values()), grid)
    lengths = [_lengths(points, columns[name]) for name, points in zip(axes, grid, strict=True)]
    areas = reduce(np.multiply.outer, lengths).ravel()

    tables = []
    for column, own in zip(model.outputs, y, strict=True):
        sampled = own[corners]
        free = ~_pinned(model, column, axes, held)
        misses = own.ravel() - hats @ sampled.ravel()
        # An error counts in proportion to these sizes, which are all 1 for a plain output.
        sizes = (np.abs(own) if column.relative else column.transform.inverse_slope(own)).ravel()
        sizes = np.maximum(sizes, np.finfo(np.float32).eps * column.span)
        change = np.zeros(sampled.shape)
        change[free] = _change(hats[:, free.ravel()], misses, areas, inside, sizes, column)
        tables.append(_kept_to_shape(model, column, axes, sampled, change))
    values = np.vectorize(lambda value: float(f"{value:.{_DIGITS}g}"))(tables)

    errors = np.abs(_interpolated(hats, values) - y.reshape(len(y), -1))[:, inside]
    rmse = np.sqrt(np.average(errors**2, axis=1, weights=areas[inside]))
    return Map(model, axes, values, rmse, errors.max(axis=1), _worst(model, axes, held, values))


def _axes(
    model: Model, given: Mapping[str, Sequence[float]]
) -> tuple[dict[str, Floats], dict[str, float]]:
    """The breakpoints of each axis, and the value of every other input."""
    axes: dict[str, Floats] = {}
    held = {column.name: column.offset for column in model.inputs}
    for name, listed in given.items():
        values = np.atleast_1d(np.array(listed, float))
        if name not in held:
            raise RbfpsoError(f"--map names {name!r}, but the inputs are {', '.join(held)}")
        if not (len(values) and np.isfinite(values).all() and (np.diff(values) > 0).all()):
            raise RbfpsoError(f"the breakpoints of {name!r} must be finite numbers that rise")
        if len(values) > _MOST_BREAKPOINTS:
            raise RbfpsoError(f"--map takes at most {_MOST_BREAKPOINTS} breakpoints for an input")
        held[name] = float(values[0])
        if len(values) > 1:
            axes[name] = values
    if len(axes) not in _GRID_POINTS:
        raise RbfpsoError("--map takes breakpoints for one or two inputs, and one value for others")
    for name, used in zip(model.input_names, model.network.used_inputs, strict=True):
        if used and name not in given:
            raise RbfpsoError(f"--map needs breakpoints for {name!r} too, or one value to hold")
    return axes, held


def _finer(breakpoints: Floats, column: Input, points: int) -> Floats:
    """About so many points, with equally many between each two breakpoints or ends of the range."""
    ends = np.union1d(breakpoints, np.clip(column.range, breakpoints[0], breakpoints[-1]))
    steps = 2 * math.ceil(max(points / (len(ends) - 1), _LEAST_STEPS) / 2)
    inner = np.linspace(ends[:-1], ends[1:], steps, endpoint=False, axis=1)
    return np.union1d(inner, ends)


def _lengths(points: Floats, column: Input) -> Floats:
    """The stretch that each point stands for. None outside the range outweighs those within it."""
    in_range = (column.range[0] <= points) & (points <= column.range[1])
    if column.period or in_range.sum() < 2:
        return np.gradient(points)
    lengths = np.full(len(points), np.diff(points[in_range]).mean())
    lengths[in_range] = np.gradient(points[in_range])
    return lengths


def _rows(model: Model, grid: dict[str, Floats], held: dict[str, float]) -> Floats:
    """[points, inputs], with the last axis varying fastest."""
    columns = held | dict(zip(grid, np.meshgrid(*grid.values(), indexing="ij"), strict=True))
    spread = np.broadcast_arrays(*(columns[name] for name in model.input_names))
    return np.column_stack([column.ravel() for column in spread])


def _answers(model: Model, grid: dict[str, Floats], held: dict[str, float]) -> tuple[Floats, Flags]:
    """[outputs, *axes], with each angle unwrapped; and [points], which are in range."""
    y, status = model.forward(_rows(model, grid, held))
    y = y.T.reshape(-1, *(len(points) for points in grid.values()))
    for k, column in enumerate(model.outputs):
        for axis in range(len(grid)) if column.period else ():
            y[k] = np.unwrap(y[k], period=column.period or 0, axis=axis)
        if column.period and np.abs(np.diff(y[k], axis=0)).max() > column.period / 2:
            raise RbfpsoError(f"{column.name!r} turns round a point, which no map can hold")
    return y, status == OK


def _hats(breakpoints: list[Floats], grid: list[Floats]) -> sparse.csr_array:
    """[points, cells]: each cell's share in the answer. Past the breakpoints, the edge is held."""
    by_axis = [
        sparse.csr_array(np.transpose([np.interp(points, knots, v) for v in np.eye(len(knots))]))
        for knots, points in zip(breakpoints, grid, strict=True)
    ]
    return sparse.csr_array(reduce(sparse.kron, by_axis))


def _interpolated(hats: sparse.csr_array, values: Floats) -> Floats:
    """[outputs, points]."""
    return (hats @ values.reshape(len(values), -1).T).T


def _pinned(model: Model, column: Output, axes: dict[str, Floats], held: dict[str, float]) -> Flags:
    """[*axes]: the cells that lie on one of the output's pinned points."""
    x = _rows(model, axes, held)
    pinned = np.zeros(len(x), bool)
    for pin in column.pins:
        at = np.array(pin.inputs, float)  # None becomes NaN
        pinned |= (np.isnan(at) | np.isclose(x, at, rtol=1e-6, atol=0)).all(axis=1)
    return pinned.reshape([len(breakpoints) for breakpoints in axes.values()])


def _change(
    hats: sparse.csr_array,
    misses: Floats,
    areas: Floats,
    inside: Flags,
    sizes: Floats,
    column: Output,
) -> Floats:
    """What to add to the free cells so as to cancel `misses`, the sampled table's errors.

    `hats` is [points, free cells]. The other arrays are [points].
    """
    if not hats.shape[1]:
        return np.zeros(0)
    emphasis = np.ones(len(misses))
    for _ in range(_LAWSON_ROUNDS if column.max_error else 1):
        weights = areas * np.maximum(emphasis * inside, _OUTSIDE_WEIGHT) / sizes**2
        weighted = hats.T * weights
        change = spsolve(sparse.csc_array(weighted @ hats), weighted @ misses)
        emphasis *= inside * np.abs(misses - hats @ change) / sizes
        emphasis /= emphasis.max() or 1
    return change


def _kept_to_shape(
    model: Model, column: Output, axes: dict[str, Floats], sampled: Floats, change: Floats
) -> Floats:
    """The sampled table, with as much of the change as keeps the model's shape."""
    for axis, (name, breakpoints) in enumerate(axes.items()):
        period = model.inputs[model.input_names.index(name)].period
        if period and math.isclose(np.ptp(breakpoints), period, rel_tol=1e-6):
            along = np.moveaxis(change, axis, 0)  # the two ends are one angle
            along[0] = along[-1] = (along[0] + along[-1]) / 2
    low, high = column.bounds
    table = np.clip(sampled + change, -np.inf if low is None else low, high)
    # Where the samples only rise or only fall along an axis, a step that would turn back has the
    # cells at its ends returned to the samples, until none does.
    while True:
        turned = np.zeros(table.shape, bool)
        for axis in range(table.ndim):
            steps = np.diff(sampled, axis=axis)
            sign = int((steps >= 0).all()) - int((steps <= 0).all())
            wrong = np.moveaxis(sign * np.diff(table, axis=axis) < 0, axis, 0)
            ends = np.moveaxis(turned, axis, 0)
            ends[:-1] |= wrong
            ends[1:] |= wrong
        if not turned.any():
            return table
        table = np.where(turned, sampled, table)


def _worst(model: Model, axes: dict[str, Floats], held: dict[str, float], values: Floats) -> Floats:
    """[outputs]: the largest difference from the model anywhere in the training range."""
    grid = {}
    for name, breakpoints in axes.items():
        column = model.inputs[model.input_names.index(name)]
        points = np.linspace(*column.range, _GRID_POINTS[len(axes)])
        if column.period:  # the ECU is given the angle in the breakpoints' own turn
            points = wrapped(points, breakpoints[0], column.period)
        grid[name] = points
    table = _interpolated(_hats(list(axes.values()), list(grid.values())), values).T
    y, _ = model.forward(_rows(model, grid, held))
    return np.abs(differences(model.outputs, table, y)).max(axis=0)


def _cell(value: object) -> str:
    """Text that a spreadsheet would run is marked as text."""
    if not isinstance(value, str):
        return repr(float(value)).removesuffix(".0")  # type: ignore[arg-type]
    text = "".join(c if c.isprintable() else " " for c in value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
