"""Which integer code a model gets: a table, or the network's own arithmetic.

A model of one input is a table even without `--table`. Its cost then depends on neither knots,
nodes nor logarithms, and only a table can promise that a rising model never falls by one unit.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.exam import IntegerCore
from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.listing import with_tables
from rbfpso.exporters.integer.quantise import integer_routine
from rbfpso.exporters.integer.widths import (
    Affordable,
    always_wide,
    narrowest_core,
    require_fine_units,
    wide_parts,
)
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Routine
from rbfpso.exporters.table.fitting import fit_table
from rbfpso.exporters.table.pieces import Lookup, NoTableError
from rbfpso.exporters.tolerance import Tolerance
from rbfpso.model import FLOAT_TOLERANCE, Floats, Input, Output

_FINE_FOR_FLOATS = 1e-6  # of the range: about what the float header's own rounding comes to
_FINE_SHARE_OF_STEP = 0.1  # of a `_q` unit, whose own rounding is three times that


@dataclass(frozen=True)
class IntegerCode:
    cores: list[IntegerCore]  # for the float call and, with units, for the `_q` call
    table: Lookup | None
    tolerance: Tolerance


def integer_code(
    program: Program,
    *,
    fixed: bool,
    table: bool,
    units: Units | None,
    affordable: Affordable | None = None,
) -> IntegerCode:
    """For `--fixed`, `--table` or both. Where there is a choice, it takes what is `affordable`."""
    if table:
        return _table(program, fixed, units, Tolerance.of_tables, affordable)
    if is_tabulated(program):
        if units:
            require_fine_units(program, units)
        with suppress(NoTableError):
            return _table(program, fixed, units, Tolerance.of_integers, affordable)
    cores = [narrowest_core(program)]
    if units:
        cores.append(narrowest_core(program, units, affordable=affordable))
    listed = [replace(core, routine=with_tables(core.routine)) for core in cores]
    return IntegerCode(listed, None, Tolerance.of_integers(program.model))


def likely_routine(
    program: Program, units: Units | None, wide: frozenset[int] | None = None
) -> Routine:
    """The network's own arithmetic. Naming the `wide` parts saves measuring anything."""
    if wide is None and not always_wide(program):
        with suppress(RbfpsoError):
            wide = narrowest_core(program, units).wide
    if wide is None or always_wide(program):
        wide = wide_parts(program)
    return integer_routine(program, wide, units)


def is_tabulated(program: Program) -> bool:
    """A straight line is left alone: it is monotone as it is, and cheaper than any table."""
    model = program.model
    if len(program.readings) != 1 or model.dynamics or model.population:
        return False
    columns: list[Input | Output] = [program.readings[0].column, *model.outputs]
    transformed = any(not column.transform.linear or column.period for column in columns)
    return bool(transformed or program.derived or program.nodes or model.network.degrees.max() > 1)


def _table(
    program: Program,
    fixed: bool,
    units: Units | None,
    tolerance_of: Callable[..., Tolerance],
    affordable: Affordable | None,
) -> IntegerCode:
    """The first that exists: a fine one within the budget, any within it, and any at all.

    A table spends all of its tolerance, and the usual one has a floor that would blur a very
    precise model. With one input, a finer table costs little.
    """
    usual = tolerance_of(program.model)
    attempts = [(usual, affordable)] * bool(affordable) + [(usual, None)]
    if len(program.readings) == 1:
        attempts.insert(0, (tolerance_of(program.model, _fine_floor(program, units)), affordable))
    for tolerance, condition in attempts[:-1]:
        with suppress(NoTableError):
            lookup, cores = fit_table(program, fixed, units, tolerance, condition)
            return IntegerCode(cores, lookup, usual)
    lookup, cores = fit_table(program, fixed, units, usual)
    return IntegerCode(cores, lookup, usual)


def _fine_floor(program: Program, units: Units | None) -> Floats | float:
    """[outputs]: the RMS error below which the caller could not tell, as a share of the range."""
    if units is None:
        return _FINE_FOR_FLOATS
    largest = np.array([column.range[1] for column in program.model.outputs])
    steps = program.model.spans_at(largest) * np.array(units.outputs, float)
    return np.clip(_FINE_SHARE_OF_STEP / steps, _FINE_FOR_FLOATS / 2, FLOAT_TOLERANCE)
