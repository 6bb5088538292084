"""The members of a running plant's state `s` in C, and arithmetic on them.

It holds a ring of past samples for each column that the network reads; a hidden state is a ring of
one. A ring keeps its newest sample first, unless it is so long that it `turns`. With an observer
the state also holds the offsets, the last predictions, and two counters for each target. A *column*
is a place among the drivers, the targets and the hidden states, in that order.

Every value is a float in its column's own unit, in the integer header too. There, the little
arithmetic that is done outside the network goes through helpers that work on the floats' bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from rbfpso.exporters.program import History, Program
from rbfpso.exporters.routine import Builder, Expression, Kind, Op, Operand, Variable
from rbfpso.model import Model, State
from rbfpso.model.observer import MOST_COUNTED

S, X, Y = (Variable(name, "floats") for name in "sxy")


@dataclass(frozen=True)
class Ring:
    """The member of the state that holds one column's past."""

    member: str
    history: History
    fixed: bool

    @property
    def newest(self) -> Variable:
        return Variable(f"s->{self.member}.newest", "short")

    def place(self, delay: int) -> Operand:
        """Of the sample that the next step reads at this lag. A driver's lag 0 gives the newest."""
        if not self.history.turns:
            return max(delay - 1, 0)
        return (
            self.newest if delay <= 1 else Op("older", self.newest, delay - 1, self.history.depth)
        )

    def value(self, delay: int) -> Variable:
        return self.value_at(self.place(delay))

    def value_at(self, place: Operand) -> Variable:
        return Variable(f"s->{self.member}.value", "float", place)

    def residual_at(self, place: Operand) -> Variable:
        """What rounding that value to a float has lost. Only a `compensated` ring has it."""
        return Variable(f"s->{self.member}.residual", "int" if self.fixed else "float", place)


class Layout:
    """`program` is that of `model.flat`, and `macros` name its columns."""

    def __init__(self, model: Model, program: Program, macros: Sequence[str], fixed: bool) -> None:
        self.model, self.program, self.macros, self.fixed = model, program, macros, fixed
        self.state = State(model)
        self.observer, self.drivers = self.state.observer, len(self.state.drivers)
        self.targets = range(self.drivers, len(self.state.columns))  # as columns
        self.names = self.state.columns + self.state.hidden
        self.rings = {h.column: Ring(self.member(h.column), h, fixed) for h in program.histories}
        offsets = self.observer.offsets if self.observer else ()
        self.offsets = {self.names.index(offset.column): offset for offset in offsets}
        self.corrects = bool(self.observer and self.observer.slots)
        tables = self.observer.tables if self.observer else ()
        self.starts = self.corrects and any(any(table.start) for table in tables)
        self.residual_kind: Kind = "int" if fixed else "float"
        self.no_residual = 0 if fixed else 0.0

    def index(self, column: int) -> Op:
        """Its place in u, or in y."""
        return Op(self.macros[column])

    def member(self, column: int) -> str:
        return self.macros[column].lower()

    def given(self, column: int) -> Variable:
        return Variable("u" if column < self.drivers else "y", "float", self.index(column))

    def offset(self, column: int) -> Variable:
        return Variable(f"s->offset.{self.member(column)}", "float")

    def predicted(self, target: int) -> Variable:
        return Variable("s->predicted", "float", self.index(target))

    def count(self, target: int) -> Variable:
        return Variable("s->count", "short", self.index(target))

    def age(self, target: int) -> Variable:
        return Variable("s->age", "short", self.index(target))

    def add(self, a: Operand, b: Operand) -> Op:
        return Op("float_sum" if self.fixed else "+", a, b)

    def subtract(self, a: Operand, b: Operand) -> Op:
        return Op("float_difference" if self.fixed else "-", a, b)

    def multiply(self, a: Operand, b: Operand) -> Op:
        return Op("float_product" if self.fixed else "*", a, b)


def assign(builder: Builder, target: Variable, value: Operand) -> None:
    builder.set(target.name, target.kind, value, target.index)


def count_up(builder: Builder, counter: Variable) -> None:
    with builder.when(Op("<", counter, MOST_COUNTED)):
        assign(builder, counter, counter + 1)


def any_of(tests: Sequence[Expression]) -> Expression:
    return reduce(lambda a, b: Op("||", a, b), tests)
