"""What a call costs on a chip, counted from its Routine. It needs no compiler.

The call is the one that a budget is for: the float header's on a Cortex-M4F, and elsewhere the
integer header's `_q` call; `_predict`, or with lags `_step`. Counts are for the worst input in
range, at -O2. Flash is for that call alone or, with lags, with `_init` and `_observe`.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from rbfpso.exporters.floats import float_routine
from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.quantise import integer_routine
from rbfpso.exporters.integer.widths import always_wide, wide_parts
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Cell, Loop, Op, Variable, walk
from rbfpso.model import Floats, Input, Model, Output
from rbfpso.model.usage import Chip

CHIPS: tuple[str, ...] = get_args(Chip)
FLOAT_CHIP = "cortex-m4f"

_STEPS = 30_000  # across its range: assumed of a column whose decimals are not yet known
_ALIKE = {  # operations that cost the same as another
    **dict.fromkeys(("+", "-", "*", "fma", "minus", "square", "negative"), "simple"),
    **dict.fromkeys(("at_least", "at_most", "clamped", "no_less", "no_more"), "bound"),
    **dict.fromkeys(("<<", ">>", "down", "narrow"), "shift"),
    **dict.fromkeys(("add_square", "less_square", "add_square16", "less_square16"), "term"),
}
_FREE = (  # or paid for with another part, which they always go with
    *("short", "int", "unsigned", "bits", "&", "<", "check", "centred", "to_fixed", "to_float"),
    *("octaves", "near", "gap", "distance", "if_same"),
)
_SHARED = ("gaussian", "gaussian32", "term32", "mac64")  # a function's flash is paid once


@dataclass(frozen=True)
class Cost:
    """On AVR, instructions are cycles. On RISC-V, whose timings vary, cycles are instructions."""

    instructions: float
    cycles: float
    flash: float  # bytes


class Prices(NamedTuple):
    """What one more of each part adds, to a model with compact bells and a 16-bit core."""

    input: Cost
    log: Cost  # on top of its input
    mix: Cost  # each coefficient
    node: Cost  # without its terms
    term: Cost
    monomial: Cost  # on average; one that extends no other takes more


class Parts(NamedTuple):
    """How many of each priced part a call runs, and how many its code holds."""

    run: Counter[str]
    held: Counter[str]

    @property
    def kind(self) -> str:
        """Code with loops, calls or a state is harder to foresee, and has margins of its own."""
        looped = ("step", "loop", "gaussian", "gaussian16", "mac32", "term32")
        return "looped" if any(self.run[part] for part in looped) else "straight"

    def likely(self, chip: str) -> Cost:
        return Cost(*map(round, (*_price(chip, self.run)[:2], _price(chip, self.held)[2])))

    def ceiling(self, chip: str) -> Cost:
        likely = np.array(astuple(self.likely(chip)))
        table, margin = _table(chip), f"{self.kind} margin"
        most = likely * (1 + table[margin]) + table[f"{margin} a call"]
        most += table[f"{margin} a column"] * (self.run["input"] + 1)
        return Cost(*map(math.ceil, most))


def estimate(model: Model, chip: str, narrow: bool = False) -> Cost:
    """The likeliest cost. `narrow` saves measuring the integer core, by assuming 16 bits."""
    return parts(model, chip == FLOAT_CHIP, wide=frozenset() if narrow else None).likely(chip)


def estimates(model: Model) -> dict[str, Cost]:
    """For every chip."""
    counted = {floats: parts(model, floats) for floats in (True, False)}
    return {chip: counted[chip == FLOAT_CHIP].likely(chip) for chip in CHIPS}


def ceiling(model: Model, chip: str, narrow: bool = False) -> Cost:
    """With room for the compiler's whims and for any decimals: a budget is held to this."""
    return parts(model, chip == FLOAT_CHIP, wide=frozenset() if narrow else None).ceiling(chip)


@cache
def prices(chip: str) -> Prices:
    """For a search to weigh its moves by."""

    def price(**counts: float) -> Cost:
        return Cost(*_price(chip, counts).tolist())

    if chip == FLOAT_CHIP:
        return Prices(
            input=price(input=1, fetched=0.7, simple=1, constant=1),
            log=price(log2_series=1, simple=-1, constant=3),
            mix=price(simple=1, constant=1),
            node=price(twice_positive=1, simple=1, term=1, constant=1),
            term=price(simple=1, term=1, constant=2),
            monomial=price(simple=1.35, constant=1),
        )
    return Prices(
        input=price(input=1, shift=1),
        log=price(log16=1, straight_log=3, shift=1),
        mix=price(mac16=0.75, mul16=0.25, shift=0.25),
        node=price(compact16=1, mac16=1),
        term=price(term=1),
        monomial=price(mac16=1, mul16=0.35, shift=0.7),
    )


def parts(
    model: Model, floats: bool, units: Units | None = None, wide: frozenset[int] | None = None
) -> Parts:
    program = Program.of(model)
    if floats:
        routine = float_routine(program)
    else:
        units = None if model.dynamics else units or _likely_units(model)
        wide = wide_parts(program) if wide is None or always_wide(program) else wide
        routine = integer_routine(program, wide, units)
    used = len(program.readings)
    around = {
        "call": 1,
        "input": used,
        "input from zero": floats * sum(r.column.range[0] == 0 for r in program.readings),
        # The compiler unrolls the clamp of a few inputs, and needs a table to skip any.
        "2 inputs": used == 2,
        "3 inputs or more": used > 2,
        "unused input": used < len(model.inputs),
    }
    if model.dynamics:
        around |= {"step": 1, "ring": len(program.histories), "lag": used}
    run, held, tables = Counter(around), Counter(around), set()
    for item, runs in walk(routine):
        match item:
            case _ if not runs:  # what only an input out of range needs is paid for with the inputs
                continue
            case Op(name="straight_log", arguments=(_, int(count))):
                part = item.name
            case Op(name=name) if name not in _FREE:
                part, count = _ALIKE.get(name, name), 1
            case Cell(table=table):
                part, count = "cell", 1
                tables.add(table)
            case Variable(name="c" | "inputs" as array):
                part, count = "constant" if array == "c" else "fetched", 1
            case Loop():
                part, count = "loop", 1
            case _:
                continue
        run[part] += count * runs
        held[part] += count
    held["table byte"] = sum(np.size(t.values) * (2 if t.stored == "int16" else 4) for t in tables)
    held.update(f"{name} once" for name in _SHARED if held[name])
    return Parts(run, held)


def _likely_units(model: Model) -> Units:
    def unit(column: Input | Output) -> Fraction:
        if column.name in model.conventions.whole_columns:
            return Fraction(1)
        low, high = column.range
        wanted = max(_STEPS / (high - low or 1.0), 10 / low if column.log else 0)
        fitting = Fraction(2**30 / (max(-low, high) or 1.0))
        return min(Fraction(10) ** math.ceil(math.log10(wanted)), fitting)

    return Units([*map(unit, model.inputs)], [*map(unit, model.outputs)], [])


def _price(chip: str, counts: Mapping[str, float]) -> Floats:
    table = _table(chip)
    costs = (table[part] * count for part, count in counts.items() if part in table)
    return sum(costs, np.zeros(3))


@cache
def _table(chip: str) -> dict[str, Floats]:
    """By part: its instructions, cycles and flash. benchmarks/cost_model.py measures them."""
    lines = Path(__file__).with_name("costs.csv").read_text("utf-8").splitlines()
    header, *rows = (line.split(",") for line in lines)
    first = header.index(f"{chip} instructions")
    return {row[0]: np.array(row[first : first + 3], float) for row in rows}
