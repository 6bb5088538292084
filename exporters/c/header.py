"""From a Model to the text of one self-contained C header, or of a .h and a .c."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rbfpso.errors import RbfpsoError
from rbfpso.exporters import guard
from rbfpso.exporters.c.banner import equation_lines, promises
from rbfpso.exporters.c.decimals import units_of
from rbfpso.exporters.c.names import index_macros, prefix
from rbfpso.exporters.c.printer import Printer
from rbfpso.exporters.c.self_test import cases, self_test_routine
from rbfpso.exporters.c.text import render_linked, without_unused
from rbfpso.exporters.cores import integer_code
from rbfpso.exporters.cost import FLOAT_CHIP, parts
from rbfpso.exporters.floats import float_routine, short_routine
from rbfpso.exporters.integer.formats import NARROW, WIDE, ratio
from rbfpso.exporters.integer.quantise import all_parts
from rbfpso.exporters.integer.widths import IntegerCore
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Apart, walk
from rbfpso.exporters.slopes import slopes_routine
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
    program, macros = Program.of(model), index_macros(model)
    units = None if decimals is None else units_of(program, decimals)
    cores: list[IntegerCore] = []  # for the float call, and for the `_q` call
    lookup, tolerance = None, Tolerance.of_floats(model)
    if fixed or table:
        code = integer_code(program, fixed=fixed, table=table, units=units)
        cores, lookup, tolerance = code.cores, code.table, code.tolerance
        _require_budget(program, cores)
    bars = Program.of(model.error_bars) if model.error_bars and not fixed else None
    apart = [item for core in cores for item, _ in walk(core.routine) if isinstance(item, Apart)]
    checks = list(cases(model, tolerance.worst, units, cores if fixed else []))
    printer = Printer(name, macros)
    context = {
        "version": version("rbfpso"),
        "fingerprint": fingerprint(model),
        "model": model,
        "program": program,
        "macros": macros,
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
        "equations": equation_lines(model),
        "promises": promises(model),
        "ratio": ratio,
        "FLOAT_TOLERANCE": FLOAT_TOLERANCE,
        "NARROW": NARROW,
        "WIDE": WIDE,
    }
    return lambda **part: without_unused(render_linked("header.j2", name, **context, **part))


def _require_budget(program: Program, cores: list[IntegerCore]) -> None:
    core, core_q, budget = cores[0], cores[-1], program.model.budget
    # The decimals may make more of it wide than training could foresee.
    if core_q.wide != core.wide and budget and budget.chip != FLOAT_CHIP:
        most = parts(program.model, False, wide=core_q.wide).ceiling(budget.chip)
        limits = (most.instructions, budget.max_instructions), (most.flash, budget.max_flash)
        if any(limit is not None and cost > limit for cost, limit in limits):
            raise RbfpsoError(
                f"with these decimals the model needs 32-bit arithmetic, which would pass its "
                f"budget on the {budget.chip}; give each output one more decimal"
            )
