"""The cheapest table that follows a model as closely as it must."""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.widths import Exam, IntegerCore
from rbfpso.exporters.probes import Probes, probes
from rbfpso.exporters.program import Program
from rbfpso.exporters.table.lookup import table_routine
from rbfpso.exporters.table.pieces import (
    MAX_LEVEL,
    MAX_STEP,
    POSITION_BITS,
    SLIP,
    Axis,
    Curve,
    Grid,
    Longs,
    Lookup,
    bernstein,
    interpolating,
    lobatto_points,
)
from rbfpso.exporters.tolerance import Tolerance, spare_error
from rbfpso.model import Flags, Floats, Model, Output

DEGREES = (1, 2, 3)
MAX_BYTES = 24_000  # with its code, it still fits an ATmega328P
_MAX_ZONE_BITS = 8
_MARGIN = 0.95  # samples can miss the worst input
_SHARES = 0.9 ** np.arange(30)  # of the tolerance, that each axis aims for in turn
_WORST_OVER_RMS = 4  # about: a first guess, since every table is then measured
_LINES = 25  # across the other input, on which a piece is judged


class Surface:
    """What is tabulated: each output before its bounds, in the `_q` call's units or as a log₂."""

    def __init__(self, model: Model, units: Units | None) -> None:
        self.model, outputs = model, model.outputs
        self.logs = np.array([[column.log] for column in outputs])
        self.tens = np.array(units.outputs if units else [1] * len(outputs), float)[:, None]
        self.gains = np.where(self.logs, 1 / math.log(2), self.tens)  # of a height, with y or ln y
        self.spans = self.gains * [[column.warped_span] for column in outputs]
        self.tolerance = Tolerance.of_tables(model)
        rounding = np.spacing(np.abs([c.range for c in outputs], dtype=np.float32).max(axis=1))
        self.spare = spare_error(model) - np.maximum(rounding, bool(units) * 0.5 / self.tens[:, 0])
        if self.spare.min() <= 0:
            raise RbfpsoError(
                f"rounding alone would take {outputs[self.spare.argmin()].name!r} past its "
                f"--max-error{'; give it more --decimals' if units else ''}"
            )

    def rows(self, axes: list[Axis], positions: list[Floats]) -> Floats:
        """[inputs, points]: every combination of the positions."""
        mesh = np.meshgrid(*(a.at(u) for a, u in zip(axes, positions, strict=True)), indexing="ij")
        x = np.repeat([[column.offset] for column in self.model.inputs], mesh[0].size, axis=1)
        x[[axis.slot for axis in axes]] = [values.ravel() for values in mesh]
        return x

    def heights(self, x: Floats) -> Floats:
        """[outputs, points]. The last piece may pass a limit, so the inputs are not clamped."""
        scaling, network, _ = self.model.stages
        blocks = np.array_split(scaling.scaled(x), x.shape[1] // 2000 + 1, axis=1)
        t = np.hstack([network.forward(np.ascontiguousarray(z)) for z in blocks])
        for row, column, gain in zip(t, self.model.outputs, self.gains[:, 0], strict=True):
            row[:] = gain * (
                row * column.scale + (math.log(column.offset) if column.log else column.offset)
            )
        return t

    def outputs(self, heights: Floats) -> Floats:
        """[outputs, points], in the user's units and within their bounds."""
        y = np.where(self.logs, np.exp2(np.clip(heights, -200, 200)), heights / self.tens)
        return self.model.stages[2].clamped(y)

    def allowed(self, y: Floats, in_range: Flags) -> Floats:
        """[outputs, points]: about the worst error that will pass."""
        spans, worst = self.model.spans_at(y.T), self.tolerance.worst
        tight = np.minimum(worst, _WORST_OVER_RMS * self.tolerance.rms)
        return np.where(in_range, np.minimum(tight * spans, self.spare).T, (worst * spans).T)


def fit_table(
    program: Program, fixed: bool, units: Units | None
) -> tuple[Lookup, list[IntegerCore]]:
    """The table, and the Routines that read it: for floats and, with `units`, for the `_q` call.

    Each degree, word and scale of the axes offers ever finer grids. The cheapest on offer is tried
    next, so the first to pass is the cheapest of them all.
    """
    model = program.model
    if model.dynamics:
        raise RbfpsoError("--table is not for a model with lags; export it without")
    if model.population:
        raise RbfpsoError("a table cannot take a unit's record; leave out --table")
    if (used := len(program.readings)) not in (1, 2):
        raise RbfpsoError(f"--table needs a model that uses one or two inputs, not {used}")
    surface, sample, scales = Surface(model, units), probes(model, 4000)["in range"], []
    for reading in program.readings:
        ten = float(units.inputs[reading.slot]) if units else 1.0
        octaves = {False, reading.column.log}
        scales.append(
            [Axis(reading.slot, reading.column, ten, bool(units), each) for each in octaves]
        )
    offers: list[Iterator[tuple[int, Lookup]]] = []
    for axes, degree in itertools.product(itertools.product(*scales), DEGREES):
        choices = map(partial(_choices, surface, list(axes), degree), _SHARES)
        copies = itertools.tee(itertools.takewhile(all, choices))
        offers += map(partial(_offers, model, degree), (16, 32), copies)
    for _, empty in heapq.merge(*offers, key=lambda offer: offer[0]):
        table = _filled(surface, empty)
        if cores := _if_allowed(program, surface, table, sample, fixed, units):
            return table, cores
    raise RbfpsoError(
        f"no table of up to {_most_bytes(model):,} bytes follows this model closely enough; "
        "export it without --table, or train it with a looser --max-error"
    )


def _most_bytes(model: Model) -> int:
    return min(MAX_BYTES, (model.budget and model.budget.max_flash) or MAX_BYTES)


def _cost(table: Lookup, outputs: int) -> tuple[int, int]:
    """About the instructions and bytes of a `_q` call on a Cortex-M0."""
    points, lines = table.degree + 1, 1 + (table.degree + 1) * (len(table.grids) - 1)
    interpolations = lines * table.degree * points // 2
    offset = 2 * (table.bits == 16)
    instructions = 8 + outputs * (4 * interpolations + points ** len(table.grids) + offset + 3)
    instructions += sum(14 + 6 * (g.zone_bits > 0) + 30 * g.axis.octaves for g in table.grids)
    zones = sum(2 * len(grid.levels) for grid in table.grids)
    values = outputs * math.prod(table.shape) * table.bits // 8
    return instructions, 3 * instructions + zones + values


def _offers(
    model: Model, degree: int, bits: int, choices: Iterator[list[list[Grid]]]
) -> Iterator[tuple[int, Lookup]]:
    """Ever finer tables with no values yet, each with its price: instructions times bytes."""
    outputs, last = len(model.outputs), None
    for choice in choices:
        tables = (Lookup(grids, degree, bits) for grids in itertools.product(*choice))
        table = min(tables, key=lambda table: math.prod(_cost(table, outputs)))
        instructions, size = _cost(table, outputs)
        if size > _most_bytes(model):
            return
        if table.shape != last:
            last = table.shape
            yield instructions * size, table


def _choices(surface: Surface, axes: list[Axis], degree: int, share: float) -> list[list[Grid]]:
    return [_grids(surface, axes, axis, degree, share) for axis in axes]


def _grids(surface: Surface, axes: list[Axis], axis: Axis, degree: int, share: float) -> list[Grid]:
    """Halve each piece until it is good enough. Then, a grid for each number of zones."""
    finest = np.zeros(2**_MAX_ZONE_BITS, np.int64)
    starts = np.zeros(1, np.int64)
    for level in range(MAX_LEVEL + 1):
        width, zone = 2 ** (POSITION_BITS - level), 2 ** (POSITION_BITS - _MAX_ZONE_BITS)
        for start in starts:
            finest[start // zone : (start + width - 1) // zone + 1] = level
        starts = starts[_excess(surface, axes, axis, degree, starts, width) > share]
        starts = np.concatenate([starts, starts + width // 2])
        starts = starts[starts <= axis.limits[1] + SLIP]
        if not len(starts) or 2 * degree * len(starts) > MAX_BYTES:
            break
    if len(starts):
        return []
    finest = finest[: (axis.limits[1] + SLIP) // zone + 1]
    sizes = {bits: 2 ** (_MAX_ZONE_BITS - bits) for bits in range(_MAX_ZONE_BITS + 1)}
    return [
        Grid(axis, bits, np.maximum.reduceat(finest, np.arange(0, len(finest), size)))
        for bits, size in sizes.items()
    ]


def _excess(
    surface: Surface, axes: list[Axis], axis: Axis, degree: int, starts: Longs, width: int
) -> Floats:
    """[pieces]: the error of interpolating along `axis` alone, over what is allowed."""
    others = [other for other in axes if other is not axis]
    fractions = np.r_[lobatto_points(degree), np.linspace(0, 1, 6 * degree + 1)]
    positions = starts[:, None] + width * fractions
    lines = [np.linspace(other.limits[0], other.limits[1], _LINES) for other in others]
    x = surface.rows([axis, *others], [positions.ravel(), *lines])
    shape = (len(surface.model.outputs), *positions.shape, -1)
    exact = surface.heights(x).reshape(shape)
    inverse = np.linalg.inv(bernstein(degree, fractions[: degree + 1]))
    values = inverse @ exact[:, :, : degree + 1]
    y, ours = (
        surface.outputs(heights.reshape(len(exact), -1))
        for heights in (exact, bernstein(degree, fractions) @ values)
    )
    # A piece that reaches into the range is judged there by its error anywhere.
    low, high = axis.position(np.array(axis.column.range))
    x[axis.slot] = axis.column.offset
    touches = (starts <= high) & (starts + width >= low)
    lows, highs = np.array([column.range for column in surface.model.inputs]).T[..., None]
    inside = ((x >= lows) & (x <= highs)).all(axis=0).reshape(shape[1:]) & touches[:, None, None]
    counted = (positions <= axis.limits[1] + width / degree / 6)[..., None]
    excess = (np.abs(ours - y) / surface.allowed(y, inside.ravel())).reshape(shape) * counted
    # The largest step anywhere sets the last bit of every value.
    finest = surface.allowed(y, np.array(True)) / surface.model.spans_at(y.T).T * surface.spans
    last_bits = np.abs(np.diff(values, axis=2)).max(axis=(2, 3)) / MAX_STEP
    rounding = 2 * degree * len(axes) * last_bits / finest.min(axis=1, keepdims=True)
    return np.maximum(excess.max(axis=(2, 3)), rounding).max(axis=0)


def _filled(surface: Surface, table: Lookup) -> Lookup:
    axes, degree = [grid.axis for grid in table.grids], table.degree
    nodes = [grid.spread(lobatto_points(degree)) for grid in table.grids]
    heights, curves = surface.heights(surface.rows(axes, [u.ravel() for u in nodes])), []
    for column, ten, values in zip(surface.model.outputs, surface.tens[:, 0], heights, strict=True):
        for u in nodes:  # each turn moves its axis to the end
            values = interpolating(values.reshape(*u.shape, -1), degree).T
        values = values.reshape(table.shape)
        in_range = values[tuple(_in_range(grid, degree) for grid in table.grids)]
        for k, axis in enumerate(axes):
            if axis.column.name in column.increasing:
                np.maximum.accumulate(in_range, axis=k, out=in_range)
            if axis.column.name in column.decreasing:
                np.minimum.accumulate(in_range, axis=k, out=in_range)
        curves.append(_rounded(column, float(ten), -values if column.log else values, table))
    return replace(table, curves=tuple(curves))


def _in_range(grid: Grid, degree: int) -> slice:
    """The values of the pieces that the training range touches."""
    first, last = np.searchsorted(
        grid.edges, grid.axis.position(np.array(grid.axis.column.range)), "right"
    )
    return slice((first - 1) * degree, last * degree + 1)


def _rounded(column: Output, ten: float, values: Floats, table: Lookup) -> Curve:
    """With the finest last bit at which values fit their word and steps fit `MAX_STEP`."""
    step = max(np.abs(np.diff(values, axis=k)).max() for k in range(values.ndim))
    last_bit = max(
        step / MAX_STEP, np.ptp(values) / (2**table.bits - 2), np.abs(values).max() / 2**29
    )
    point = -math.frexp(last_bit)[1]
    point = min(point, 23) if column.log else point
    # Each round of interpolation rounds down, by half a bit on average.
    rounded = np.rint(np.ldexp(values, point) + table.degree * values.ndim / 2).astype(np.int64)
    base = int(rounded.min()) if table.bits == 16 else 0
    return Curve(ten, rounded - base, base, point)


def _if_allowed(
    program: Program,
    surface: Surface,
    table: Lookup,
    sample: Probes,
    fixed: bool,
    units: Units | None,
) -> list[IntegerCore]:
    """The measured Routines, or none if any errs too much: on the sample, or across each piece."""
    model, axes = program.model, [grid.axis for grid in table.grids]
    fractions = np.linspace(0, 1 - 1e-6, 6 * table.degree * (1 if len(axes) > 1 else 8) + 1)
    lines = []
    for grid, axis in zip(table.grids, axes, strict=True):
        ends = axis.position(np.array(axis.column.range)) + np.array([1, -1])
        lines.append(np.r_[np.clip(grid.spread(fractions).ravel(), *axis.limits), ends])
    # Between those rows the rounding differs, by up to this share of the range.
    last_bits = np.array([2.0**-curve.point for curve in table.curves])
    unseen = last_bits / surface.spans[:, 0] * table.degree * len(axes) / 4
    allowed = Tolerance(surface.tolerance.worst - unseen / _MARGIN, _MARGIN * surface.tolerance.rms)
    spare = surface.spare - unseen / _MARGIN * model.spans_at(
        np.array([c.range[1] for c in model.outputs])
    )
    if min(allowed.worst.min(), spare.min()) <= 0:
        return []
    calls = [(None, spare), *([(units, spare_error(model))] if units else [])]
    for others in ([], [surface.rows(axes, lines).T.astype(np.float32)]):  # the quick test first
        cores = [
            Exam(model, own, [sample], others).measured(
                table_routine(program, table, fixed, own), allowed, left
            )
            for own, left in calls
        ]
        if not all(core.within(_MARGIN) for core in cores):
            return []
    return cores
