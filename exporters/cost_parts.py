"""Counting the priced parts of a Routine: its operations, loads, loops, tables and waits.

`cost.py` multiplies these counts by each chip's prices. There are two of each: how often the worst
call in range runs the part, which gives its time, and how often the code holds it, which gives its
flash. What only an input out of range needs is paid for with the inputs.
"""

import math
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rbfpso.exporters.routine import (
    Cell,
    Coefficient,
    Constants,
    Do,
    If,
    Load,
    Loop,
    Op,
    Operand,
    Routine,
    Set,
    Variable,
    walk,
)

_ALIKE = {  # operations that cost the same as another
    **dict.fromkeys(("+", "-", "*", "minus", "square", "negative"), "simple"),
    **dict.fromkeys(("at_least", "at_most", "clamped", "no_less", "no_more"), "bound"),
    **dict.fromkeys(("<<", ">>"), "shift"),
    "saturated": "in_turn",  # a 64-bit product too; only extreme decimals need it
    **dict.fromkeys(("down", "narrow"), "narrow"),
    **dict.fromkeys(("add_square16", "less_square16"), "add_square16"),
}
_FREE = frozenset(  # or paid for with another part, which they always go with
    (
        *("short", "int", "unsigned", "float", "bits", "&", "<", ">", ">=", "!=", "check"),
        *("centred", "centred16", "to_fixed", "to_float", "near", "pinned", "if_same", "void"),
    )
)
# These are functions, whose flash is paid once however often they are called.
_SHARED = ("gaussian", "gaussian32", "term32", "mac64", "between32")
_CHAIN = {"simple": 1, "compact_bell": 4}  # float instructions, each of which needs the last
_CROWD = 4  # features, in the eight registers that most of a Cortex-M0's instructions can name
_SCRATCH_REGISTERS = 16  # of an Arm FPU, which a call need not save


class Counts(NamedTuple):
    run: Counter[str]
    held: Counter[str]


def counted(routine: Routine) -> Counts:
    tally = _Tally()
    run = tally.block(routine)
    held = tally.held
    held["table byte"] = sum(np.size(t.values) * np.dtype(_size(t)).itemsize for t in tally.tables)
    held.update(f"{name} once" for name in _SHARED if held[name])
    if held["row"]:
        run["table"] = held["table"] = 1
        # Registers are saved in pairs.
        saved = 2 * max(math.ceil((_most_live(routine) - _SCRATCH_REGISTERS) / 2), 0)
        run["saved register"], run["any saved register"] = saved, int(saved > 0)
    else:
        # An integer core keeps a few features in registers, which a Cortex-M0 then runs short of.
        products = run["mac16"] + run["mul16"] + run["term16"]
        run["crowded product"] = products * (tally.features >= _CROWD)
        run["term from a register"] = run["term16"] * (tally.features > 0)
        del run["wait"], held["wait"]
    return Counts(run, held)


class _Tally:
    """Between two Loads, n float instructions whose longest chain is d take max(n, 2 d − 1) cycles.

    That holds because an instruction waits a cycle for the one before it, if it needs its result.
    """

    def __init__(self) -> None:
        self.held: Counter[str] = Counter()
        self.tables: set[Constants] = set()
        self.features = 0
        self._found: list[str] = []
        self._depths: dict[str, int] = {}
        self._instructions = 0

    def block(self, statements: Routine) -> Counter[str]:
        """What the worst pass through these runs."""
        run: Counter[str] = Counter()
        outer, self._found = self._found, []
        for last, statement in pairwise([None, *statements]):
            if isinstance(statement, Set):
                name = statement.target.name
                is_feature = name[0] == "f" and name[1:].isdigit()
                self.features += is_feature and name not in self._depths
                self._depths[name] = self._operand(statement.value)
                if statement.target.index is not None:
                    self._operand(statement.target.index)
            elif isinstance(statement, Load):
                self._end_of_stretch()
                self._found += [] if isinstance(last, Load) else ["row"]
                self._found += ["constant"] * len(statement.values)
            elif isinstance(statement, Do):
                self._operand(statement.call)
            elif isinstance(statement, Loop):
                self._end_of_stretch()
                rounds = statement.rounds if isinstance(statement.rounds, int) else 1
                self._found.append("loop")
                run["round"] += rounds
                run.update({part: n * rounds for part, n in self.block(statement.body).items()})
            elif isinstance(statement, If):
                run += self._branches(statement)
        self._end_of_stretch()
        run.update(self._found)
        self.held.update(self._found)
        self._found = outer
        return run

    def _branches(self, branch: If) -> Counter[str]:
        if isinstance(branch.test, Op) and branch.test.name == "RARELY":
            return self.block(branch.otherwise)
        self._operand(branch.test)
        self._end_of_stretch()
        if not branch.otherwise:
            self._found.append("test")
            return self.block(branch.body)
        self._found.append("choice")
        return max(self.block(branch.body), self.block(branch.otherwise), key=Counter.total)

    def _operand(self, operand: Operand) -> int:
        """Counts its parts. Returns the longest chain of float instructions that it waits for."""
        if isinstance(operand, Op):
            depth = max(map(self._operand, operand.arguments), default=0)
            part = _ALIKE.get(operand.name, operand.name)
            if part == "straight_log" and isinstance(steps := operand.arguments[1], int):
                self._found += [part] * steps
            elif part not in _FREE:
                self._found.append(part)
            self._instructions += _CHAIN.get(part, 0)
            return depth + _CHAIN.get(part, 0)
        if isinstance(operand, Variable):
            if isinstance(operand.index, Cell):
                self._operand(operand.index)
            if operand.name == "f" and operand.index is not None:
                self._found.append("feature in memory")
            return self._depths.get(operand.name, 0)
        if isinstance(operand, Cell):
            self._cell(operand)
        elif isinstance(operand, float):
            self._found.append("literal")
        return 0

    def _cell(self, cell: Cell) -> None:
        """One at constant indices is folded into the code, as any other number is."""
        table = cell.table
        if table.start or not all(isinstance(index, int) for index in cell.indices):
            self._found.append(
                "cell" if _size(table) in ("float32", "int16") else f"{table.stored} cell"
            )
            self.tables.add(table.start.table if table.start else table)

    def _end_of_stretch(self) -> None:
        if self._instructions:
            longest = max(self._depths.values(), default=0)
            self._found += ["wait"] * (2 * longest - 1 - self._instructions)
            self._depths, self._instructions = dict.fromkeys(self._depths, 0), 0


def _most_live(routine: Routine) -> int:
    """The most values that must be kept at once, each from its first mention to its last."""
    first: dict[object, int] = {}
    last: dict[object, int] = {}
    step = 0
    for item, _ in walk(routine):
        mentioned: list[object] = []
        if isinstance(item, Load):
            step += 1
            mentioned = [Coefficient(item.name, name) for name in item.values]
        elif isinstance(item, Set):
            step += 1
        elif isinstance(item, Coefficient) or (isinstance(item, Variable) and item.index is None):
            mentioned = [item]
        for value in mentioned:
            first.setdefault(value, step)
            last[value] = step
    changes = np.zeros(step + 1, int)
    np.add.at(changes, list(first.values()), 1)
    np.add.at(changes, list(last.values()), -1)
    return int(changes.cumsum().max())


def _size(table: Constants) -> str:
    return "float32" if table.stored == "float" else table.stored
