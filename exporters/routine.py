"""A Program in one arithmetic, as a list of statements.

C prints a Routine, the integer reference runs it, and the cost model counts its operations. So the
three cannot disagree about what is computed. An operation is one of C's own operators, a cast to a
`Kind`, or has a namesake in the header: a function or, in capitals, a macro. Three have names in
place of C's signs: "negative" is −a, "address" is &a, and "select" is a ? b : c.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal, TypeVar

from rbfpso.exporters.program import Program, Term, Weight

# Numbers of 32, 16, 32, 32 and 64 bits; a truth value; and a pointer to floats that are only read.
Kind = Literal["float", "short", "int", "unsigned", "long", "bool", "floats"]
Item = TypeVar("Item")

_MOST_WRITTEN_TERMS = 100  # on Arm, a term takes three times the flash written out as in a table
_FAR_CENTRE = 100.0  # half ranges: in a table, it would coarsen the integers of every other node


class Bits(int):
    """An unsigned constant."""


class Expression:
    """Python's operators build C's own. An integer that changes nothing is left out."""

    def __add__(self, other: "Operand") -> "Expression":
        return self if isinstance(other, int) and not other else Op("+", self, other)

    def __sub__(self, other: "Operand") -> "Expression":
        return Op("-", self, other)

    def __mul__(self, other: "Operand") -> "Expression":
        return self if isinstance(other, int) and other == 1 else Op("*", self, other)

    def __lshift__(self, shift: int) -> "Expression":
        return Op("<<", self, shift) if shift else self

    def __rshift__(self, shift: "Operand") -> "Expression":
        return Op(">>", self, shift) if shift else self

    def cast(self, kind: Kind) -> "Expression":
        return Op(kind, self)


class Op(Expression):
    def __init__(self, name: str, *arguments: "Operand") -> None:
        self.name, self.arguments = name, arguments


@dataclass(frozen=True)
class Variable(Expression):
    """With an `index`, an element of an array. The name may be a member's, as in "s->count"."""

    name: str
    kind: Kind
    index: "Operand | None" = None


@dataclass(eq=False)
class Constants:
    """Constants in flash: a list of numbers, or of rows.

    With a `start`, it is a pointer to that cell of another, and as a statement is declared.
    The `comment` says what the numbers mean, and each row may have a label.
    """

    name: str
    stored: str  # "float", or a type such as "int16"
    values: list[Any]
    start: "Cell | None" = None
    comment: str = ""
    labels: list[str] = field(default_factory=list)
    shared: bool = False  # whether it stands at file scope, for several routines to read


class Cell(Expression):
    def __init__(self, table: Constants, *indices: "Operand") -> None:
        self.table, self.indices = table, indices


@dataclass(frozen=True)
class Coefficient(Expression):
    """One of the values of the `Load` that is named `row`."""

    row: str
    name: str


Operand = Expression | int | float
ROUND = Variable("j", "short")  # of a loop, from 0


@dataclass
class Set:
    target: Variable
    value: Operand


@dataclass
class Do:
    """An operation that is run for its effect. An array is passed as a Variable with no index."""

    call: Op


@dataclass
class Array:
    """Declares a local array. One that is only ever set at constant places needs no declaration."""

    name: str
    kind: Kind
    size: "Operand"
    zeroed: bool = False


@dataclass
class Loop:
    """The `counter` runs from 0. The cost model takes `rounds` that are not constant to be 1."""

    rounds: "Operand"
    body: "Routine"
    counter: Variable = ROUND


@dataclass
class If:
    test: Expression
    body: "Routine"
    otherwise: "Routine" = field(default_factory=list)


@dataclass
class Apart:
    """The header's function `hold`, of the arrays x and f. In line, it would slow the rest."""

    body: "Routine"


@dataclass
class Load:
    """Reads a row of named floats together, which an Arm FPU does at one a cycle.

    The rows whose values are all numbers make up the routine's table of coefficients.
    """

    name: str
    values: dict[str, Operand]

    @property
    def stored(self) -> bool:
        return all(isinstance(value, float) for value in self.values.values())


Statement = Set | Do | Array | Loop | If | Apart | Constants | Load | str  # a str is a comment
Routine = list[Statement]  # it reads the array `x` and writes `y`


def walk(items: Iterable[Statement | Operand], runs: int = 1) -> Iterator[tuple[Any, int]]:
    """Every statement and operand, with how often it runs at most for inputs that are in range."""
    for item in items:
        yield item, runs
        match item:
            case Set(target, value):
                yield from walk((target, value), runs)
            case Op():
                yield from walk(item.arguments, runs)
            case Cell():
                yield from walk(item.indices, runs)
            case Variable(index=Expression() as inner) | Constants(start=Cell() as inner):
                yield from walk([inner], runs)
            case Do(call):
                yield from walk([call], runs)
            case Load(_, values):
                yield from walk(values.values(), runs)
            case Loop(rounds, body):
                yield from walk([rounds], runs)
                yield from walk(body, runs * rounds if isinstance(rounds, int) else runs)
            case If(test, body, otherwise):
                rare = isinstance(test, Op) and test.name == "RARELY"
                yield from walk([test, *body], 0 if rare else runs)
                yield from walk(otherwise, runs)


@dataclass(frozen=True)
class NodeSteps:
    """The last of `steps` gives what the bell is a function of, and `height` is the bell's top."""

    number: int
    terms: list[Term]
    steps: list[Set]
    height: float


class Builder:
    """What the float and the integer arithmetic share."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.body: Routine = []

    def set(self, name: str, kind: Kind, value: Operand, index: Operand | None = None) -> Variable:
        target = Variable(name, kind, index)
        if value != target:
            self.body.append(Set(target, value))
        return target

    @contextmanager
    def _within(self, block: Routine) -> Iterator[None]:
        outer, self.body = self.body, block
        yield
        self.body = outer

    def do(self, name: str, *arguments: Operand) -> None:
        self.body.append(Do(Op(name, *arguments)))

    def when(self, test: Expression) -> AbstractContextManager[None]:
        """What is written within this runs only if the test holds."""
        self.body.append(branch := If(test, []))
        return self._within(branch.body)

    def otherwise(self) -> AbstractContextManager[None]:
        """Straight after `when`: what is written within this runs only if its test fails."""
        branch = self.body[-1]
        assert isinstance(branch, If)
        return self._within(branch.otherwise)

    @contextmanager
    def loop(self, rounds: Operand, counter: str = "j") -> Iterator[Variable]:
        """What is written within this runs for each value of the counter, from 0."""
        self.body.append(loop := Loop(rounds, [], Variable(counter, "short")))
        with self._within(loop.body):
            yield loop.counter

    def rolled(self, name: str, items: Iterable[Item]) -> Iterator[Item]:
        """What is written for each item must be alike. Several become one loop, with a table."""
        outer, rounds = self.body, []
        for item in items:
            self.body = []
            rounds.append(self.body)
            yield item
        self.body = outer
        outer += [_loop(name, rounds)] if len(rounds) > 1 else rounds[0] if rounds else []

    def weight(
        self, weight: Weight, output: int, kind: Kind, factor: float, addend: float = 0.0
    ) -> Operand:
        """weight · factor + addend. A unit's call reads it from a record instead."""
        value = weight.value * factor + addend
        return float(value) if kind == "float" else round(value)

    def grouped(self, nodes: Sequence[int]) -> list[dict[int, list[Term]]]:
        """Those for a table, each with a term for every feature; then the others, one by one.

        A table takes the Gaussians that read every feature and, in a large network, whichever nodes
        read half of them.
        """
        terms, network = self.program.nodes, self.program.model.network
        read = {j: {term.feature: term for term in terms[j]} for j in nodes}
        large = sum(map(len, terms)) > _MOST_WRITTEN_TERMS
        least = max(len(set().union(*read.values())) / (2 if large else 1), 1)
        near = abs(network.centres).max(axis=1, initial=0) < _FAR_CENTRE
        tabled = [j for j in nodes if near[j] and len(terms[j]) == len(read[j]) >= least]
        if len(tabled) < 2 or not (large or network.bell == "gaussian"):
            return [{j: terms[j]} for j in nodes]
        features = sorted(set().union(*(read[j] for j in tabled)))
        table = {j: [read[j].get(k, Term(k, 0.0, 0.0)) for k in features] for j in tabled}
        return [table, *({j: terms[j]} for j in nodes if j not in tabled)]

    def add_nodes(
        self,
        name: str,
        groups: list[list[NodeSteps]],
        add: Callable[[NodeSteps, Variable], None],
        gather: bool,
    ) -> None:
        """`add` takes a node and its distance. With `gather`, lone nodes share one copy of it."""
        lone = [group[0] for group in groups if len(group) == 1]
        gather = gather and len(lone) > 1
        tables = (f"{name}nodes{f'_{k}' if k > 1 else ''}" for k in count(1))
        for group in (group for group in groups if len(group) > 1 or not gather):
            self.body.append("Nodes in a table." if group[1:] else f"Node {group[0].number}.")
            for node in self.rolled(next(tables) if group[1:] else "", group):
                self.body += node.steps
                add(node, node.steps[-1].target)
        if gather:
            self.body.append("Nodes that read a few features each.")
            for i, node in enumerate(lone):
                *steps, last = node.steps
                distance = Variable(f"{name}distances", last.target.kind, i)
                self.body += [*steps, Set(distance, last.value)]
            for i, node in self.rolled(f"{name}weights", enumerate(lone)):
                add(node, replace(distance, index=i))


def _loop(name: str, rounds: list[Routine]) -> Loop:
    """The statements that the rounds share. Each number that differs is a column of a table."""
    tables: dict[str, Constants] = {}
    cells: dict[object, Cell] = {}

    def cell(column: tuple[float, ...]) -> Cell:
        bits = 16 if max(map(abs, column)) < 2**15 else 32
        stored = "float" if isinstance(column[0], float) else f"int{bits}"
        label = name if stored == "float" else f"{name}{bits}"
        table = tables.setdefault(stored, Constants(label, stored, [[] for _ in rounds]))
        if (stored, column) not in cells:
            cells[stored, column] = Cell(table, ROUND, len(table.values[0]))
            for row, number in zip(table.values, column, strict=True):
                row.append(number)
        return cells[stored, column]

    def index(places: tuple[int, ...]) -> Operand:
        first, stride = places[0], places[1] - places[0]
        if places != tuple(first + stride * j for j in range(len(places))):
            return cell(places)
        return ROUND * stride + first

    def shared(*items: Any) -> Any:
        match first := items[0]:
            case _ if items.count(first) == len(items):
                return first
            case list() | tuple():
                return list(map(shared, *items))
            case Set():
                return Set(*shared(*((item.target, item.value) for item in items)))
            case If():
                return If(*shared(*((item.test, item.body, item.otherwise) for item in items)))
            case Do():
                return Do(shared(*(item.call for item in items)))
            case Op():
                return Op(first.name, *shared(*(item.arguments for item in items)))
            case Variable():
                assert all(item.name == first.name for item in items), "the rounds must be alike"
                return replace(first, index=index(tuple(item.index for item in items)))
        return cell(items)

    return Loop(len(rounds), shared(*rounds))
