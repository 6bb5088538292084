"""What a call costs on a chip, counted from its Routine. It needs no compiler.

The call is the one that a budget is for: the float header's on a Cortex-M4F, and elsewhere the
integer header's `_q` call; `_predict`, or with lags `_step`. Counts are for the worst input in
range, at -O2. Flash is for that call alone or, with lags, with `_init` and `_observe`.

`cost_parts.py` counts the call's parts: its operations, and such things as loops and bytes of
tables. `costs.csv` has a price for each on each chip, fitted to runs on the emulators. Then

    likely  = Σ count · price
    ceiling = likely · (1 + margin) + margin a call + margin a column · (inputs + 1)

The cost of integer code also depends on two things that an export settles. `units` are the integer
steps in 1.0 of each column, which `--decimals` sets. `wide` holds those of the polynomial and the
nodes whose factors need 32 bits, where the others have 16.
"""

import csv
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, fields
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.cores import integer_code, is_tabulated, likely_routine
from rbfpso.exporters.cost_parts import counted
from rbfpso.exporters.float_order import float_routine
from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.widths import narrowest_core, wide_parts
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Routine
from rbfpso.exporters.step import priced_parts
from rbfpso.exporters.tolerance import spare_error
from rbfpso.model import Budget, Floats, Input, Model, Output
from rbfpso.model.usage import Chip

CHIPS: tuple[str, ...] = get_args(Chip)
FLOAT_CHIP = "cortex-m4f"
SLOW_CHIP, SLOW_MULTIPLIER = "cortex-m0", 32  # cycles: its maker may choose this in place of 1

_IN_MEMORY = {"feature in memory": 0.5}  # it is so only in a model with many
_LEAST_TABLE = Counter({"between": 1, "cell": 2, "shift": 2, "table byte": 18})
_CURVE_TABLE = {"table byte": 18 * 5 * 4.0}
_HALF_STEP = 0.55  # with a little to spare: an export refuses decimals that round by more
_STEPS = 30_000  # across its range: assumed of a column whose decimals are not yet known


@dataclass(frozen=True)
class Cost:
    """On AVR the first two both count cycles. On RISC-V, whose timings vary, instructions."""

    instructions: float
    cycles: float
    flash: float  # bytes


class Prices(NamedTuple):
    """What one more of each of these adds, to a model with compact bells and 16-bit factors."""

    input: Cost
    transform: Cost  # on top of its input
    curve: Cost  # a cubic one, on 16 even pieces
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
        """Each kind of code has margins of its own. Loops and calls are the hardest to foresee."""
        if self.run["step"]:
            return "plant"
        hard = ("loop", "gaussian", "mac32", "term32", "in_turn")
        if any(self.run[part] for part in hard):
            return "looped"
        return "lookup" if self.held["table byte"] or self.run["angle"] else "straight"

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
    """For every chip. An integer header that has a budget is tuned for that chip alone."""
    own = {floats: parts(model, floats) for floats in (True, False)}
    chips = [c for c in CHIPS if not model.budget or c in (FLOAT_CHIP, model.budget.chip)]
    return {chip: own[chip == FLOAT_CHIP].likely(chip) for chip in chips}


def ceiling(model: Model, chip: str, narrow: bool = False) -> Cost:
    """With room for the compiler's whims and for any decimals: a budget is held to this."""
    if chip == FLOAT_CHIP:
        return parts(model, floats=True).ceiling(chip)
    if narrow:
        return parts(model, floats=False, wide=frozenset()).ceiling(chip)
    costs = [
        parts(model, False, units, planned=True).ceiling(chip) for units in _hardest_units(model)
    ]
    return Cost(*np.max([astuple(cost) for cost in costs], axis=0).tolist())


def overspent(cost: Cost, budget: Budget) -> dict[str, float]:
    """The limits that the cost passes, by their names in a Budget, and the cost of each."""
    spent = {name: getattr(cost, name.removeprefix("max_")) for name in limits(budget)}
    return {name: spent[name] for name, most in limits(budget).items() if spent[name] > most}


def limits(budget: Budget) -> dict[str, int]:
    return {name: most for name, most in vars(budget).items() if isinstance(most, int)}


def slow_multiplier_cycles(model: Model) -> int:
    """The estimate for a Cortex-M0 that was built with the 32-cycle multiplier."""
    own, table = parts(model, floats=False), _columns()[f"{SLOW_CHIP} multiplications"]
    multiplications = sum(table.get(part, 0) * count for part, count in own.run.items())
    return round(own.likely(SLOW_CHIP).cycles + (SLOW_MULTIPLIER - 1) * multiplications)


@cache
def prices(chip: str) -> Prices:
    """For a search to weigh its moves by.

    The counts are rough averages over models, and negative where one part takes another's place.
    They only steer the search: a budget is checked on the model's real parts.
    """

    def price(**counts: float) -> Cost:
        return Cost(*_price(chip, counts).tolist())

    if chip == FLOAT_CHIP:
        return Prices(
            input=price(input=1, simple=0.7, constant=0.7),
            transform=price(log2_over=1, literal=1, simple=-0.7, constant=-0.7),
            curve=price(piece=1, simple=9, literal=2, cell=5, wait=5, **_CURVE_TABLE),
            mix=price(simple=2, constant=1, row=0.1),
            node=price(compact_bell=1, simple=1, constant=1, row=1),
            term=price(simple=4, constant=2),
            monomial=price(simple=2.3, constant=1, row=0.1, wait=0.3),
        )
    return Prices(
        input=price(input=1, narrow=1),
        transform=price(log16=1, straight_log=3.5, up=1, narrow=1),
        curve=price(between=6, cell=5, up=1, narrow=3),
        mix=price(mac16=0.75, mul16=0.25, narrow=0.25, **_IN_MEMORY),
        node=price(negative_part=1, square16=1, narrow=2, add_square16=1),
        term=price(term16=1, **_IN_MEMORY),
        monomial=price(mac16=1, mul16=0.35, narrow=0.7, **_IN_MEMORY),
    )


def parts(
    model: Model,
    floats: bool,
    units: Units | None = None,
    wide: frozenset[int] | None = None,
    planned: bool = False,
) -> Parts:
    """The parts of the model's call. `units` are guessed if not given, and `wide` is measured.

    Where the call is `planned` for a budget, `wide` leaves room for other decimals than those.
    """
    program = Program.of(model.flat)
    if floats:
        return parts_of(model, program, float_routine(program), floats)
    units = None if model.dynamics else units or _likely_units(model)
    if is_tabulated(program) and units:
        return _parts_of_table(model, program, units, measured=wide is None)
    if planned:
        wide = _planned_parts(program, units)
        if units and _rounding_matters(program):
            with suppress(RbfpsoError):
                wide = narrowest_core(program, units, wide).wide
    return parts_of(model, program, likely_routine(program, units, wide), floats)


def parts_of(model: Model, program: Program, routine: Routine, floats: bool) -> Parts:
    """Those of the routine, and of the call that is put around it."""
    used = len(program.readings)
    ranges = [each.column.range for each in program.readings]
    wraps = any(each.column.period for each in program.readings)
    around = {
        "call": 1,
        "input": used,
        "any input": used > 0,
        "input from zero": floats * sum(low == 0 for low, _ in ranges),
        "input around zero": floats * sum(low < 0 <= high for low, high in ranges),
        # The compiler unrolls the clamp of a few inputs, and needs a table to skip any.
        "2 inputs": used == 2,
        "3 inputs or more": used > 2,
        "unused input": used < len(model.inputs),
        # An angle outside its turn is still in range, and a float call then clamps every input.
        "angle": sum(bool(each.column.period) for each in program.readings),
        "input beside an angle": wraps * (used - 1),
        "output": len(program.sums),
    }
    stepping, holding = priced_parts(model, program)
    own = counted(routine)
    if floats and program.compensated and holding["start"]:
        # `init` predicts too, and the float header puts the network in line in both calls.
        holding += Counter({part: n for part, n in own.held.items() if part != "table byte"})
    return Parts(own.run + Counter(around) + stepping, own.held + Counter(around) + holding)


def affordable(model: Model, program: Program, routine: Routine) -> bool:
    """Whether this `_q` call is sure to keep to the model's budget, if it has one for integers."""
    if not model.budget or model.budget.chip == FLOAT_CHIP:
        return True
    cost = parts_of(model, program, routine, floats=False).ceiling(model.budget.chip)
    return not overspent(cost, model.budget)


def _parts_of_table(model: Model, program: Program, units: Units, measured: bool) -> Parts:
    """A model of one input is exported as a table, whose size only its errors can settle.

    Until they are `measured` it is priced as the least table, so that a search is not held back by
    the cost of nodes that no chip will compute.
    """
    if not measured:
        around = parts_of(model, program, [], floats=False)
        return Parts(around.run + _LEAST_TABLE, around.held + _LEAST_TABLE)
    try:
        fits = partial(affordable, model, program)
        code = integer_code(program, fixed=True, table=False, units=units, affordable=fits)
        routine = code.cores[-1].routine
    except RbfpsoError:
        routine = likely_routine(program, units)
    return parts_of(model, program, routine, floats=False)


def _planned_parts(program: Program, units: Units | None) -> frozenset[int]:
    """Which of the polynomial and the nodes a budget takes to need 32-bit factors.

    `wide_parts` measures one core and leaves room for any decimals. Where that widens anything, the
    `_q` call is measured with several decimals instead, which needs less room. Its outputs get fine
    steps, which hide none of its error.
    """
    wide = wide_parts(program)
    if not (wide and units):
        return wide
    fine = [
        _within_int32(c, unit * 100)
        for c, unit in zip(program.model.outputs, units.outputs, strict=True)
    ]
    found = []
    for factor in (Fraction(1), Fraction(10), Fraction(1, 10)):
        pairs = zip(program.model.inputs, units.inputs, strict=True)
        inputs = [_within_int32(column, unit * factor) for column, unit in pairs]
        try:
            found.append(narrowest_core(program, Units(inputs, fine, [])).wide)
        except RbfpsoError:
            return wide
        if len(found[-1]) >= len(wide):
            return wide
    return max(found, key=len)


def _within_int32(column: Input | Output, unit: Fraction) -> Fraction:
    return min(unit, Fraction(2**30 / (max(map(abs, column.range)) or 1.0)))


def _rounding_matters(program: Program) -> bool:
    """Rounding an output comes out of what `--max-error` leaves, so it can widen a network."""
    return any(column.max_error for column in program.model.outputs)


def _hardest_units(model: Model) -> list[Units]:
    """The likely ones and, under `--max-error`, the fewest decimals that an export accepts."""
    model = model.flat
    likely, spares = _likely_units(model), spare_error(model).tolist()
    fewest = [
        Fraction(10) ** math.ceil(math.log10(_HALF_STEP / spare))
        if 0 < spare < math.inf and not column.relative
        else unit
        for column, unit, spare in zip(model.outputs, likely.outputs, spares, strict=True)
    ]
    return [likely] if fewest == likely.outputs else [likely, Units(likely.inputs, fewest, [])]


def _likely_units(model: Model) -> Units:
    def unit(column: Input | Output) -> Fraction:
        if column.name in model.conventions.whole_columns:
            return Fraction(1)
        low, high = column.range
        wanted = _STEPS / (high - low or 1.0)
        if not column.transform.linear:  # the network then tells small values apart more finely
            wanted = max(wanted, 10 / float(column.transform.inverse_slope(low)))
        return _within_int32(column, Fraction(10) ** math.ceil(math.log10(wanted)))

    return Units([*map(unit, model.inputs)], [*map(unit, model.outputs)], [])


def _price(chip: str, counts: Mapping[str, float]) -> Floats:
    table = _table(chip)
    if unpriced := [part for part, count in counts.items() if count and part not in table]:
        raise RbfpsoError(
            f"the cost of this model on the {chip} cannot be estimated, as {unpriced[0]!r} has no "
            "price there; measure it with verify --mcu"
        )
    return sum((table[part] * count for part, count in counts.items() if count), np.zeros(3))


@cache
def _table(chip: str) -> dict[str, Floats]:
    """By part: its instructions, cycles and flash."""
    columns = [_columns()[f"{chip} {kind.name}"] for kind in fields(Cost)]
    return {part: np.array([column[part] for column in columns]) for part in columns[0]}


@cache
def _columns() -> dict[str, dict[str, float]]:
    """Prices by chip and kind, and then by part. benchmarks/cost_model.py measures them.

    A cell is empty if no model of the fit had that part on that chip.
    """
    header, *rows = csv.reader(
        Path(__file__).with_name("costs.csv").read_text("utf-8").splitlines()
    )
    return {
        title: {row[0]: float(row[k]) for row in rows if row[k]}
        for k, title in enumerate(header[1:], 1)
    }
