"""A Routine as the body of a C function: its tables and declarations, and then its statements."""

import textwrap
from collections import Counter
from typing import Any

from rbfpso.exporters.c.expressions import TYPES, Expressions
from rbfpso.exporters.c.names import IndexMacros
from rbfpso.exporters.c.text import comment, initialiser, literal
from rbfpso.exporters.routine import (
    Apart,
    Array,
    Cell,
    Constants,
    Do,
    Expression,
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

_WIDTH = 100
_INDENT = "    "
_USUAL_ARRAYS = ("x", "y", "dy", "w", "basis", "held", "x_residual", "y_residual")


class Printer:
    """What the templates of one header call."""

    def __init__(self, prefix: str, macros: IndexMacros) -> None:
        self.prefix, self.macros = prefix, macros
        self._with_rows: list[Routine] = []

    def statements(
        self, routine: Routine, given: str = "", parameters: str = "", own_status: bool = False
    ) -> str:
        """Indented by four. `given` and `parameters` are lists of names, with spaces between.

        The function has those variables already, besides the usual arrays. Each of the
        `parameters` that the routine never names is cast to void. The function has declared
        `status` too, unless the routine is to declare its `own_status`.
        """
        items = [item for item, _ in walk(routine)]
        body = _Body(Expressions(self.prefix, self.macros, _in_flash(items)), items)
        outer = {*given.split(), *parameters.split(), *([] if own_status else ["status"])}
        body.declare_tables()
        body.declare_rows(self._type_suffix(routine) if body.rows else "")
        body.declare_arrays(outer)
        body.cast_to_void(parameters.split())
        body.block(routine, 1, outer)
        return "\n".join(body.lines).strip("\n")

    def shared_tables(self, routine: Routine) -> str:
        """The definitions that must stand before the routine's function."""
        cells = (item for item, _ in walk(routine) if isinstance(item, Cell))
        tables = dict.fromkeys(cell.table for cell in cells if cell.table.shared)
        writer = Expressions(self.prefix, self.macros, tables)
        return "".join(textwrap.dedent(_definition(each, writer)) + "\n\n" for each in tables)

    def expression(self, operand: Operand) -> str:
        return Expressions(self.prefix, self.macros).text(operand)

    def _type_suffix(self, routine: Routine) -> str:
        """MISRA wants the name of a type to be unique in the whole file."""
        for place, each in enumerate(self._with_rows):
            if each is routine:
                return f"_{place + 1}" if place else ""
        self._with_rows.append(routine)
        return self._type_suffix(routine)


class _Body:
    """The lines of one function. `items` are all of its statements and operands."""

    def __init__(self, writer: Expressions, items: list[Any]) -> None:
        self.writer, self.items = writer, items
        self.lines: list[str] = []
        self.rows = [item for item in items if isinstance(item, Load)]
        self._targets = [item.target for item in items if isinstance(item, Set)]
        self._assignments = Counter(target.name for target in self._targets)
        mentions = Counter(_root(item.name) for item in items if isinstance(item, Variable))
        self._read = {"status", *(mentions - self._assignments)}  # the template returns the status
        self._row_types: dict[tuple[str, ...], str] = {}  # by the names of the fields

    def declare_tables(self) -> None:
        tables = dict.fromkeys(item.table for item in self.items if isinstance(item, Cell))
        self.lines += [_definition(t, self.writer) for t in tables if not (t.start or t.shared)]

    def declare_rows(self, suffix: str) -> None:
        """A type for each kind of row, and one table of all that are stored."""
        for fields in dict.fromkeys(tuple(row.values) for row in self.rows):
            self._row_types[fields] = name = f"row{len(self._row_types) + 1}{suffix}"
            self._structure(name, [f"float {field};" for field in fields])
        if stored := [row for row in self.rows if row.stored]:
            members = [f"{self._row_types[tuple(row.values)]} {row.name};" for row in stored]
            self._structure(f"rows{suffix}", members)
            self._line(f"static const rows{suffix} coefficients = {{")
            for row in stored:
                numbers = ", ".join(map(literal, row.values.values()))
                self._line(f"/* {row.name} */ {{ {numbers} }},", 2)
            self._line("};")
            self._line(f"const rows{suffix} *table = {self.writer.named('OPAQUE')}(&coefficients);")

    def declare_arrays(self, outer: set[str]) -> None:
        """Those that are only set at constant places: each ends at the last of them."""
        declared = {*outer, *_USUAL_ARRAYS}
        declared |= {item.name for item in self.items if isinstance(item, Array)}
        cells = sorted((t.name, t.index, t.kind) for t in self._targets if isinstance(t.index, int))
        for name, (last, kind) in {name: (index, kind) for name, index, kind in cells}.items():
            if _root(name) not in declared:
                self._line(f"{TYPES[kind]} {name}[{last + 1}];")

    def cast_to_void(self, parameters: list[str]) -> None:
        named = {_root(item.name) for item in self.items if isinstance(item, Variable)}
        for name in (name for name in parameters if name not in named):
            self._line(f"(void){name};")

    def block(self, statements: Routine, depth: int, outer: set[str]) -> None:
        """A variable is declared where it is first set, unless the `outer` blocks have it."""
        text, named, declared = self.writer.text, self.writer.named, set(outer)
        for statement, following in zip(statements, [*statements[1:], ""], strict=False):
            match statement:
                case str() if not isinstance(following, str):  # a comment on nothing is left out
                    self._paragraph()
                    indented = textwrap.indent(_INDENT + comment(statement), _INDENT * (depth - 1))
                    self.lines.append(indented)
                case Set(target, value):
                    is_new = target.index is None and _root(target.name) not in declared
                    declared.add(target.name)
                    declaration = self._declaration(target) if is_new else ""
                    self._line(f"{declaration}{self._assignment(target, value)};", depth)
                    if is_new and target.name not in self._read:
                        self._line(f"(void){target.name};", depth)
                case Do(call):
                    self._line(f"{text(call)};", depth)
                case Array(name, kind, size, zeroed):
                    self._line(f"{TYPES[kind]} {name}[{text(size)}]{' = { 0 }' * zeroed};", depth)
                case Constants(name, stored, _, Cell() as start):
                    first = self.writer.element(start.table.name, start.indices)
                    self._line(f"const {stored}_t *{name} = &{first};", depth)
                    self._line(f"{named('KEEP')}({name});", depth)
                case Apart():
                    self._line(f"{named('hold')}(x, f);", depth)
                case Load():
                    self._load(statement, depth)
                case Loop(rounds, body, Variable(name=j)):
                    self._line(f"for (int {j} = 0; {j} < {text(rounds, True)}; {j}++) {{", depth)
                    self.block(body, depth + 1, declared)
                    self._line("}", depth)
                case If(test, body, otherwise):
                    self._line(f"if ({text(test)}) {{", depth)
                    self.block(body, depth + 1, declared)
                    if otherwise:
                        self._line("} else {", depth)
                        self.block(otherwise, depth + 1, declared)
                    self._line("}", depth)

    def _declaration(self, variable: Variable) -> str:
        if variable.kind == "floats":
            return TYPES["floats"]
        constant = "const " if self._assignments[variable.name] == 1 else ""
        return f"{constant}{TYPES[variable.kind]} "

    def _assignment(self, target: Variable, value: Operand) -> str:
        text = self.writer.text
        match value:
            case Op(name="+" | "-" as sign, arguments=(first, Expression() as second)):
                if first == target:
                    return f"{text(target)} {sign}= {text(second)}"
        return f"{text(target)} = {text(value)}"

    def _load(self, row: Load, depth: int) -> None:
        declaration = f"const {self._row_types[tuple(row.values)]} {row.name}"
        if row.stored:
            self._line(f"{declaration} = {self.writer.named('LOAD')}(table->{row.name});", depth)
        else:
            values = ", ".join(map(self.writer.text, row.values.values()))
            fence = f"{self.writer.named('FENCE')}();"
            for line in (fence, f"{declaration} = {{ {values} }};", fence):
                self._line(line, depth)

    def _structure(self, name: str, members: list[str]) -> None:
        """No line ends between a member's type and its name."""
        words = " ".join(member.replace(" ", "~") for member in members)
        lines = _wrapped(f"typedef struct {{ {words} }}~{name};", 1)
        self.lines += [line.replace("~", " ") for line in lines]

    def _paragraph(self) -> None:
        if self.lines and not self.lines[-1].endswith("{"):
            self.lines.append("")

    def _line(self, text: str, depth: int = 1) -> None:
        self.lines += _wrapped(text, depth)


def _in_flash(items: list[Any]) -> set[Constants]:
    """The compiler folds any other table into the code, as each cell is named by constants."""
    cells = (item for item in items if isinstance(item, Cell))
    found = {cell.table for cell in cells if not all(isinstance(i, int) for i in cell.indices)}
    for item in items:
        if isinstance(item, Constants) and item.start:
            found |= {item, item.start.table}
    return found


def _definition(table: Constants, writer: Expressions) -> str:
    prefix = writer.prefix if table in writer.in_flash else None
    text = initialiser(table.values, writer.table_name(table), table.stored, prefix, table.labels)
    return (
        f"{_INDENT}{comment(table.comment)}\n{_INDENT}{text}" if table.comment else _INDENT + text
    )


def _wrapped(text: str, depth: int) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=_INDENT * depth,
        subsequent_indent=_INDENT * (depth + 1),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _root(name: str) -> str:
    """The variable that a member belongs to."""
    return name.partition("->")[0].partition(".")[0].partition("[")[0]
