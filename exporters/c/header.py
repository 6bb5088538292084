"""From a Model to the text of one self-contained C header, or of a .h and a .c."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rbfpso.errors import RbfpsoError
from rbfpso.exporters import guard
from rbfpso.exporters.c import banner
from rbfpso.exporters.c.decimals import units_of
from rbfpso.exporters.c.names import index_macros, prefix
from rbfpso.exporters.c.printer import Printer
from rbfpso.exporters.c.self_test import cases, self_test_routine
from rbfpso.exporters.c.text import render_linked
from rbfpso.exporters.cores import IntegerCode, integer_code
from rbfpso.exporters.cost import FLOAT_CHIP, affordable, ceiling, overspent, parts_of
from rbfpso.exporters.float_order import float_routine
from rbfpso.exporters.floats import short_routine
from rbfpso.exporters.integer.exam import IntegerCore
from rbfpso.exporters.integer.formats import NARROW, WIDE, Units, ratio
from rbfpso.exporters.integer.quantise import all_parts
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Apart, walk
from rbfpso.exporters.slopes import slopes_routine
from rbfpso.exporters.step import STATES_AND_TARGETS, TARGETS_ALONE, Plant, with_state_decimals
from rbfpso.exporters.tolerance import Tolerance, require_conditioned
from rbfpso.exporters.units import unit_context
from rbfpso.model import FLOAT_TOLERANCE, Model
from rbfpso.model.record import fingerprint


def to_c(
    model: Model,
    name: str = "model",
    *,
    fixed: bool = False,
    decimals: Mapping[str, int] | None = None,
    table: bool = False,
) -> str:
    """A header in which every identifier starts with `name`.

    `fixed` puts the same calls on an integer core. `decimals` then adds the `_q` calls, whose
    integers mean value × 10^decimals[column]; a column of whole numbers may be left out.
    `table` predicts from polynomial pieces, for a model of one or two inputs.
    """
    return _renderer(model, prefix(name), fixed, decimals, table)(
        part="whole", api="static inline "
    )


def to_source(
    model: Model, name: str = "model", *, stem: str | None = None, **options: Any
) -> dict[Path, str]:
    """`stem`.h and `stem`.c, with external linkage. The options are `to_c`'s."""
    stem = stem or prefix(name)
    if re.search(r"""["'\\/\x00-\x1f]|\?\?""", stem):
        raise RbfpsoError(f"C cannot include a file named {stem!r}; choose another with -o")
    text = partial(_renderer(model, prefix(name), **options), stem=stem, api="")
    return {Path(f"{stem}.h"): text(part="header"), Path(f"{stem}.c"): text(part="source")}


def _renderer(
    model: Model,
    name: str,
    fixed: bool = False,
    decimals: Mapping[str, int] | None = None,
    table: bool = False,
) -> Callable[..., str]:
    if decimals is not None and not fixed:
        raise RbfpsoError("--decimals needs --fixed")
    require_conditioned(model)
    program, macros = Program.of(model.flat), index_macros(model.flat)
    units = None if decimals is None else units_of(program, with_state_decimals(model, decimals))
    cores: list[IntegerCore] = []  # for the float call, and for the `_q` call
    lookup, tolerance = None, Tolerance.of_floats(model)
    if fixed or table:
        code = _integer_code(program, fixed, table, units)
        cores, lookup, tolerance = code.cores, code.table, code.tolerance
    bars = Program.of(model.error_bars) if model.error_bars and not fixed else None
    apart = [item for core in cores for item, _ in walk(core.routine) if isinstance(item, Apart)]
    checks = list(
        cases(model, tolerance.worst[: len(model.outputs)], units, cores if fixed else [])
    )
    printer = Printer(name, macros)
    context = {
        "version": version("rbfpso"),
        "fingerprint": fingerprint(model),
        "model": model,
        "program": program,
        "macros": macros,
        "plant": model.dynamics and Plant(model, program, macros.recorded, fixed),
        "flat": STATES_AND_TARGETS if model.states else TARGETS_ALONE,
        "fixed": fixed,
        "table": lookup,
        "units": units,
        "cores": cores,
        "network": cores[0].routine if cores else float_routine(program),
        "all_wide": cores and cores[0].wide == all_parts(program),
        "hold": apart and apart[0].body,
        "slopes": None if fixed else slopes_routine(program),
        "bars": bars,
        "bars_network": bars and short_routine(bars),
        "unit": model.population and unit_context(model, fixed, units),
        "cases": checks,
        "self_test": self_test_routine(program, checks),
        "statements": printer.statements,
        "printer": printer,
        "guards": guard,
        "sources": banner.source_lines(model),
        "equations": banner.equation_lines(model),
        "promises": banner.promises(model),
        "budget": banner.budget_lines(model),
        "ratio": ratio,
        "FLOAT_TOLERANCE": FLOAT_TOLERANCE,
        "NARROW": NARROW,
        "WIDE": WIDE,
    }
    return lambda **part: render_linked("header.j2", name, **context, **part)


def _integer_code(program: Program, fixed: bool, table: bool, units: Units | None) -> IntegerCode:
    """A budget is for the `_q` call of plain `--fixed`, whose decimals training could not know."""
    model, budget = program.model, program.model.budget
    if table or not (units and budget and budget.chip != FLOAT_CHIP) or model.dynamics:
        return integer_code(program, fixed=fixed, table=table, units=units)

    fits = partial(affordable, model, program)
    code = integer_code(program, fixed=fixed, table=table, units=units, affordable=fits)
    likely = parts_of(model, program, code.cores[-1].routine, False).likely(budget.chip)
    if overspent(likely, budget) and not overspent(ceiling(model, budget.chip), budget):
        raise RbfpsoError(
            f"with these decimals the model would pass its budget on the {budget.chip}; "
            "give each output one more decimal"
        )
    return code
