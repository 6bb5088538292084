"""The cheapest table that follows a model as closely as it must.

A kind of table is a degree, a way to store its values, and a scale and a kind of grid for its axes.
Each kind offers ever finer grids. The cheapest on offer is filled in and run, bit for bit, against
the model. So the first to pass is the cheapest of them all.
"""

import heapq
import itertools
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.exam import Exam, IntegerCore
from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.transforms import in_octaves
from rbfpso.exporters.integer.widths import Affordable
from rbfpso.exporters.probes import probes
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Routine
from rbfpso.exporters.table import pieces
from rbfpso.exporters.table.grids import knotted_grids, zoned_grids
from rbfpso.exporters.table.lookup import TableBuilder
from rbfpso.exporters.table.pieces import (
    STORAGES,
    Axis,
    Grid,
    Heights,
    Lookup,
    NoTableError,
    Storage,
)
from rbfpso.exporters.table.surface import Surface
from rbfpso.exporters.tolerance import Tolerance
from rbfpso.model import Flags, Ints, Phase

DEGREES = (1, 2, 3)
MAX_BYTES = 24_000  # with its code, it still fits an ATmega328P
_MARGIN = 0.95  # samples can miss the worst input
_SHARES = 0.9 ** np.arange(30)  # of the tolerance, that each axis aims for in turn
_PROBES = 4000


def fit_table(
    program: Program,
    fixed: bool,
    units: Units | None,
    tolerance: Tolerance | None = None,
    affordable: Affordable | None = None,
) -> tuple[Lookup, list[IntegerCore]]:
    """The table, and the Routines that read it: for floats and, with `units`, for the `_q` call.

    The last of them must be `affordable`.
    """
    model = program.model
    if model.dynamics:
        raise RbfpsoError("--table is not for a model with lags; export it without")
    if model.population:
        raise RbfpsoError("a table cannot take a unit's record; leave out --table")
    if (used := len(program.readings)) not in (1, 2):
        raise RbfpsoError(f"--table needs a model that uses one or two inputs, not {used}")
    if any(isinstance(each, Phase) for each in program.derived):
        raise RbfpsoError("a table cannot follow the angle between two inputs; leave out --table")
    search = _Search(program, fixed, units, tolerance or Tolerance.of_tables(model))
    if (lost := search.surface.tightest <= 1e-300).any():
        raise RbfpsoError(
            f"rounding alone would take {model.output_names[lost.argmax()]!r} past its "
            f"--max-error{'; give it more --decimals' if units else ''}"
        )
    offers = [search.offers(kind) for kind in search.kinds()]
    tagged = (zip(own, itertools.repeat(own)) for own in offers)
    for empty, finer_ones in heapq.merge(*tagged, key=lambda offer: search.price(offer[0])):
        table = search.filled(empty)
        routines = search.routines(table)
        if affordable and not affordable(routines[-1]):
            finer_ones.close()
        elif cores := search.cores_if_allowed(table, routines):
            return table, cores
    raise NoTableError(
        f"no table of up to {search.most_bytes:,} bytes follows this model closely enough; "
        "export it without --table, or train it with a looser --max-error"
    )


@dataclass(frozen=True)
class _Kind:
    axes: tuple[Axis, ...]
    degree: int
    storage: Storage
    knotted: bool


class _Search:
    def __init__(
        self, program: Program, fixed: bool, units: Units | None, tolerance: Tolerance
    ) -> None:
        self.program, self.model, self.fixed, self.units = program, program.model, fixed, units
        self.surface, budget = Surface(self.model, units, tolerance), self.model.budget
        self.most_bytes = min(MAX_BYTES, (budget and budget.max_flash) or MAX_BYTES)
        self.calls = [None, units] if units else [None]  # the units of each call
        kinds = probes(self.model, _PROBES)
        self.sample = kinds.pop("in range")
        del kinds["non-finite"]
        self.exams = [Exam(self.model, own, [self.sample], [*kinds.values()]) for own in self.calls]
        self.grids = cache(self._grids)  # both sizes of short steps ask for them

    def kinds(self) -> Iterator[_Kind]:
        scales = []
        for reading in self.program.readings:
            ten = float(self.units.inputs[reading.slot]) if self.units else 1.0
            axis = Axis(reading.slot, reading.column, ten, whole=bool(self.units), octaves=False)
            scales.append(
                [axis, replace(axis, octaves=True)] if in_octaves(reading.column) else [axis]
            )
        choices = itertools.product(itertools.product(*scales), DEGREES, STORAGES, (False, True))
        return itertools.starmap(_Kind, choices)

    def price(self, table: Lookup) -> int:
        """Instructions times bytes."""
        return math.prod(table.cost(len(self.model.outputs)))

    def offers(self, kind: _Kind) -> Generator[Lookup, None, None]:
        """Ever finer tables, with no values yet."""
        last, either_size = None, replace(kind, storage=replace(kind.storage, bits=32))
        for share in _SHARES:
            grids = itertools.product(*(self.grids(either_size, axis, share) for axis in kind.axes))
            tables = (Lookup(own, kind.degree, kind.storage) for own in grids)
            table = min(tables, key=self.price, default=None)
            if table is None or table.cost(len(self.model.outputs))[1] > self.most_bytes:
                return
            if table.shape != last:
                last = table.shape
                yield table

    def _grids(self, kind: _Kind, axis: Axis, share: float) -> list[Grid]:
        def too_coarse(ends: Ints) -> Flags:
            long_steps = kind.storage.long_steps
            return self.surface.excess(kind.axes, axis, kind.degree, long_steps, ends) > share

        most_pieces = MAX_BYTES // (2 * kind.degree)
        if not kind.knotted:
            return zoned_grids(axis, too_coarse, most_pieces)
        pins = [pin.inputs[axis.slot] for column in self.model.outputs for pin in column.pins]
        given = np.array([value for value in pins if value is not None])
        return knotted_grids(axis, too_coarse, most_pieces, self.surface.knots(axis), given)

    def filled(self, table: Lookup) -> Lookup:
        surface, axes, degree = self.surface, [grid.axis for grid in table.grids], table.degree
        points = [grid.spread(pieces.lobatto_points(degree)) for grid in table.grids]
        nets = []  # of control points, one for each output
        for values in surface.heights(surface.rows(axes, [u.ravel() for u in points])):
            for u in points:  # each turn moves its axis to the end
                values = pieces.interpolating(values.reshape(*u.shape, -1), degree).T
            nets.append(values.reshape(table.shape))
        in_range = [grid.touching(grid.axis.range, degree) for grid in table.grids]
        for k, grid in enumerate(table.grids):
            for trend in surface.trends(grid.axis, len(axes) == 1):
                part = *in_range[:k], grid.touching(trend.ends, degree), *in_range[k + 1 :]
                pieces.put_in_order(nets[trend.output][part].swapaxes(0, k), degree, trend.rising)
        outputs = zip(nets, surface.tens[:, 0].tolist(), self.model.outputs, strict=True)
        heights = tuple(Heights.rounding(net, ten, table, column) for net, ten, column in outputs)
        return replace(table, heights=heights)

    def routines(self, table: Lookup) -> list[Routine]:
        return [TableBuilder(self.program, self.fixed, own).build(table) for own in self.calls]

    def cores_if_allowed(self, table: Lookup, routines: list[Routine]) -> list[IntegerCore]:
        """The measured Routines; or none if one errs too much, on a sample or across each piece."""
        surface, axes = self.surface, [grid.axis for grid in table.grids]
        # Between the rows that are tried the rounding differs, by up to this share of the range.
        last_bits = np.array([2.0**-heights.point for heights in table.heights]) / surface.spans
        unseen = last_bits * table.degree * len(axes) / 4
        allowed = replace(surface.tolerance, rms=_MARGIN * surface.tolerance.rms)

        def passed(exam: Exam, routine: Routine) -> IntegerCore | None:
            core = exam.measured(routine, allowed, unseen)
            return core if core.within(_MARGIN) else None

        if not all(map(passed, self.exams, routines)):  # the quick test first
            return []
        fractions = np.linspace(0, 1 - 1e-6, 6 * table.degree * (1 if len(axes) > 1 else 8) + 1)
        lines = []
        for grid, axis in zip(table.grids, axes, strict=True):
            across = np.clip(grid.spread(fractions).ravel(), *axis.limits)
            lines.append(np.r_[across, axis.range[0] + 1, axis.range[1] - 1])
        rows = surface.rows(axes, lines).T.astype(np.float32)
        exams = (Exam(self.model, own, [self.sample], [rows]) for own in self.calls)
        cores = [core for core in map(passed, exams, routines) if core]
        return cores if len(cores) == len(routines) else []
