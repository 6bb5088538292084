"""Which integer code a model gets: a table, or the network's own arithmetic.

A model of one input is a table even without `--table`. Its cost then depends on neither knots,
nodes nor logarithms, and only a table can promise that a rising model never falls by one unit.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.listing import with_tables
from rbfpso.exporters.integer.quantise import integer_routine
from rbfpso.exporters.integer.widths import (
    IntegerCore,
    always_wide,
    narrowest_core,
    require_fine_units,
    wide_parts,
)
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Routine
from rbfpso.exporters.table.fitting import NoTableError, fit_table
from rbfpso.exporters.table.pieces import Lookup
from rbfpso.exporters.tolerance import Tolerance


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
    affordable: Callable[[Routine], bool] = lambda _: True,
) -> IntegerCode:
    """For `--fixed`, `--table` or both. A table's last Routine must be `affordable`."""
    if table:
        tolerance = Tolerance.of_tables(program.model)
        lookup, cores = fit_table(program, fixed, units, tolerance, affordable)
        return IntegerCode(cores, lookup, tolerance)
    tolerance = Tolerance.of_integers(program.model)
    if is_tabulated(program):
        if units:
            require_fine_units(program, units)
        with suppress(NoTableError):
            lookup, cores = fit_table(program, fixed, units, tolerance, affordable)
            return IntegerCode(cores, lookup, tolerance)
    cores = [narrowest_core(program)]
    if units:
        cores.append(narrowest_core(program, units, cores[0].wide, affordable))
    listed = [replace(core, routine=with_tables(core.routine)) for core in cores]
    return IntegerCode(listed, None, tolerance)


def likely_routine(
    program: Program, units: Units | None, wide: frozenset[int] | None = None
) -> Routine:
    """The one that `--fixed` would give. Naming the `wide` parts saves measuring anything."""
    if wide is None and is_tabulated(program):
        with suppress(RbfpsoError):
            return fit_table(program, True, units, Tolerance.of_integers(program.model))[1][
                -1
            ].routine
    if wide is None or always_wide(program):
        wide = wide_parts(program)
    return integer_routine(program, wide, units)


def is_tabulated(program: Program) -> bool:
    """A straight line is left alone: it is monotone as it is, and cheaper than any table."""
    model = program.model
    if len(program.readings) != 1 or model.dynamics or model.population:
        return False
    logs = program.readings[0].column.log or any(column.log for column in model.outputs)
    return bool(logs or program.derived or program.nodes or model.network.degrees.max() > 1)
