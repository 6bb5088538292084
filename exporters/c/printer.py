"""A Routine as the statements of a C function."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from rbfpso.exporters.c.names import IndexMacros
from rbfpso.exporters.c.text import comment, initialiser, literal
from rbfpso.exporters.routine import (
    Apart,
    Array,
    Cell,
    Coefficient,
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
_TYPES = {
    "float": "float",
    "short": "int",
    "int": "int32_t",
    "unsigned": "uint32_t",
    "long": "int64_t",
    "bool": "bool",
    "floats": "const float *",
}
_INFIX = (
    *("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"),
    *("<", ">", "<=", ">=", "==", "!=", "&&", "||"),
)
_PREFIX = {"negative": "-", "address": "&", "!": "!", "~": "~"}
_PREFIX |= {kind: f"({name})" for kind, name in _TYPES.items()}
_GIVEN = ("x", "y", "dy", "w", "basis", "held", "status", "x_residual", "y_residual")


class Printer:
    """An operation that is not C's own is a function with the `prefix`, or in capitals a macro."""

    def __init__(self, prefix: str, macros: IndexMacros) -> None:
        self.m, self.M, self.macros = prefix, prefix.upper(), macros
        self.with_tables: list[Routine] = []

    def statements(
        self, routine: Routine, given: str = "", parameters: str = "", own_status: bool = False
    ) -> str:
        """Indented by four. The other two are lists of names, with spaces between.

        `given` are the variables and arrays that the function has besides the usual ones. So are
        the `parameters`, and each of those that the routine never names is cast to void. The
        function has declared `status` too, unless the routine is to declare its `own_status`.
        """
        outer = {*_GIVEN, *given.split(), *parameters.split()}
        items = [item for item, _ in walk(routine)]
        tables = dict.fromkeys(item.table for item in items if isinstance(item, Cell))
        # The compiler folds a table into the code if each cell is named by constants.
        self.indexed = {item.table for item in items if isinstance(item, Cell) and _varies(item)}
        pointers = [item for item in items if isinstance(item, Constants) and item.start]
        self.indexed |= {*pointers, *(each.start.table for each in pointers if each.start)}
        lines = [self._definition(table) for table in tables if not (table.start or table.shared)]
        lines += self._coefficients(routine, [item for item in items if isinstance(item, Load)])
        targets = [item.target for item in items if isinstance(item, Set)]
        cells = sorted((t.name, t.index, t.kind) for t in targets if isinstance(t.index, int))
        arrays = {name: f"{_TYPES[kind]} {name}[{last + 1}];" for name, last, kind in cells}
        declared = outer | {item.name for item in items if isinstance(item, Array)}
        lines += [text for name, text in arrays.items() if _root(name) not in declared]
        named = {_root(item.name) for item in items if isinstance(item, Variable)}
        lines += [f"(void){name};" for name in parameters.split() if name not in named]
        self.assignments = Counter(target.name for target in targets)
        self.lines = [f"    {line}" for line in lines]
        self._block(
            routine, 1, {*given.split(), *parameters.split(), *(() if own_status else ["status"])}
        )
        return "\n".join(self.lines).strip("\n")

    def shared_tables(self, routine: Routine) -> str:
        """The definitions that must stand before the routine's function."""
        cells = (item for item, _ in walk(routine) if isinstance(item, Cell))
        tables = dict.fromkeys(cell.table for cell in cells if cell.table.shared)
        self.indexed = set(tables)
        return "".join(textwrap.dedent(f"    {self._definition(each)}\n\n") for each in tables)

    def expression(self, operand: Operand) -> str:
        return self._text(operand)

    def _coefficients(self, routine: Routine, rows: list[Load]) -> list[str]:
        """A type for each kind of row, and one table of all that are stored."""
        self.row_types: dict[tuple[str, ...], str] = {}
        if not rows:
            return []
        # MISRA wants the name of a type to be unique in the whole file.
        if not any(routine is each for each in self.with_tables):
            self.with_tables.append(routine)
        place = next(k for k, each in enumerate(self.with_tables) if each is routine)
        lines, suffix = [], f"_{place + 1}" if place else ""
        for row in rows:
            if tuple(row.values) not in self.row_types:
                self.row_types[tuple(row.values)] = name = f"row{len(self.row_types) + 1}{suffix}"
                lines += _structure(name, [f"float {field};" for field in row.values])
        if stored := [row for row in rows if row.stored]:
            members = [f"{self.row_types[tuple(row.values)]} {row.name};" for row in stored]
            lines += [
                *_structure(f"rows{suffix}", members),
                f"static const rows{suffix} coefficients = {{",
            ]
            for row in stored:
                numbers = ", ".join(map(literal, row.values.values()))
                lines += _wrapped(f"/* {row.name} */ {{ {numbers} }},", "    ", _WIDTH - 4)
            lines += [
                "};",
                f"const rows{suffix} *table = {self.M}_OPAQUE(&coefficients);",
            ]
        return lines

    def _name(self, table: Constants) -> str:
        return f"{self.m}_{table.name}" if table.shared else table.name

    def _definition(self, table: Constants) -> str:
        prefix = self.m if table in self.indexed else None
        text = initialiser(table.values, self._name(table), table.stored, prefix, table.labels)
        return f"{comment(table.comment)}\n    {text}" if table.comment else text

    def _block(self, block: Routine, depth: int, declared: set[str]) -> None:
        def line(text: str) -> None:
            self.lines += _wrapped(text, "    " * depth)

        for statement, following in zip(block, [*block[1:], ""], strict=False):
            match statement:
                case str() if not isinstance(following, str):
                    self.lines += [] if self.lines and self.lines[-1].endswith("{") else [""]
                    self.lines += textwrap.indent(
                        f"    {comment(statement)}", "    " * (depth - 1)
                    ).split("\n")
                case Set(target, value):
                    declaration = ""
                    if target.index is None and _root(target.name) not in declared:
                        declared.add(target.name)
                        declaration = _TYPES[target.kind]
                        if target.kind != "floats":
                            constant = "const " * (self.assignments[target.name] == 1)
                            declaration = f"{constant}{declaration} "
                    line(f"{declaration}{self._assignment(target, value)};")
                case Do(call):
                    line(f"{self._text(call)};")
                case Array(name, kind, size, zeroed):
                    line(f"{_TYPES[kind]} {name}[{self._text(size)}]{' = { 0 }' * zeroed};")
                case Constants(name, stored, _, Cell() as start):
                    first = self._element(start.table.name, start.indices)
                    line(f"const {stored}_t *{name} = &{first};")
                    line(f"{self.M}_KEEP({name});")
                case Apart():
                    line(f"{self.m}_hold(x, f);")
                case Load(name, values):
                    if name.startswith("node") and not self.lines[-1].endswith(("{", "*/")):
                        self.lines.append("")
                    row = f"const {self.row_types[tuple(values)]} {name}"
                    if statement.stored:
                        line(f"{row} = {self.M}_LOAD(table->{name});")
                    else:
                        line(f"{self.M}_FENCE();")
                        line(f"{row} = {{ {', '.join(map(self._text, values.values()))} }};")
                        line(f"{self.M}_FENCE();")
                case Loop(rounds, body, Variable(name=j)):
                    line(f"for (int {j} = 0; {j} < {self._text(rounds, True)}; {j}++) {{")
                    self._block(body, depth + 1, set(declared))
                    line("}")
                case If(test, body, otherwise):
                    line(f"if ({self._text(test)}) {{")
                    self._block(body, depth + 1, set(declared))
                    if otherwise:
                        line("} else {")
                        self._block(otherwise, depth + 1, set(declared))
                    line("}")

    def _assignment(self, target: Variable, value: Operand) -> str:
        match value:
            case Op(name="+" | "-" as sign, arguments=(first, Expression() as second)) if (
                first == target
            ):
                return f"{self._text(target)} {sign}= {self._text(second)}"
        return f"{self._text(target)} = {self._text(value)}"

    def _text(self, operand: Operand, nested: bool = False) -> str:
        match operand:
            case Op(name=name, arguments=(a, b)) if name in _INFIX:
                if name in "+-" and isinstance(b, int | float) and b < 0:
                    name, b = "-" if name == "+" else "+", -b
                text = f"{self._text(a, True)} {name} {self._text(b, True)}"
                return f"({text})" if nested else text
            case Op(name="select", arguments=arguments):
                text = "{} ? {} : {}".format(*(self._text(each, True) for each in arguments))
                return f"({text})" if nested else text
            case Op(name="void", arguments=(a,)):
                return f"(void){self._text(a, True)}"
            case Op(name=name, arguments=(a,)) if name in _PREFIX:
                return _PREFIX[name] + self._text(a, True)
            case Op(name=name, arguments=arguments):
                listed = f"({', '.join(map(self._text, arguments))})" if arguments else ""
                return f"{self.M if name.isupper() else self.m}_{name}{listed}"
            case Cell(table=table, indices=indices) if table not in self.indexed:
                return self._element(table.name, indices)
            case Cell(table=table, indices=indices):
                element = self._element(self._name(table), indices)
                return f"{self.M}_READ_{table.stored.upper()}({element})"
            case Coefficient(row, name):
                return f"{row}.{name}"
            case Variable(name, _, None):
                return name
            case Variable(name, _, int(index)) if name.removesuffix("_residual") in ("x", "y"):
                macros = self.macros.inputs if name[0] == "x" else self.macros.outputs
                return f"{name}[{self.M}_{macros[index]}]"
            case Variable(name, _, index) if index is not None:
                return self._element(name, [index])
        return literal(operand)

    def _element(self, array: str, indices: Sequence[Operand]) -> str:
        return array + "".join(f"[{self._text(index)}]" for index in indices)


def _wrapped(text: str, indent: str, width: int = _WIDTH) -> list[str]:
    return textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent + "    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _structure(name: str, members: list[str]) -> list[str]:
    """No line ends between a member's type and its name."""
    words = " ".join(member.replace(" ", "~") for member in members)
    lines = _wrapped(f"typedef struct {{ {words} }}~{name};", "", _WIDTH - 4)
    return [line.replace("~", " ") for line in lines]


def _root(name: str) -> str:
    """The variable that a member belongs to."""
    return name.partition("->")[0].partition(".")[0].partition("[")[0]


def _varies(cell: Cell) -> bool:
    return not all(isinstance(index, int) for index in cell.indices)
