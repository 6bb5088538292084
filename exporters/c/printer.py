"""A Routine as the statements of a C function."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from rbfpso.exporters.c.names import IndexMacros
from rbfpso.exporters.c.text import initialiser, literal
from rbfpso.exporters.routine import (
    Apart,
    Cell,
    Fetch,
    If,
    Loop,
    Op,
    Operand,
    Routine,
    Set,
    Table,
    Variable,
    Window,
    walk,
)

_WIDTH = 100
_TYPES = {
    "float": "float",
    "short": "int",
    "int": "int32_t",
    "unsigned": "uint32_t",
    "long": "int64_t",
}
_INFIX = ("+", "-", "*", "/", "&", "<<", ">>", "<", ">", "!=")
_PREFIX = {"negative": "-", "!": "!"} | {kind: f"({name})" for kind, name in _TYPES.items()}
_GIVEN = ("x", "y", "dy", "w", "basis", "held", "status", "x_residual", "y_residual")


def statements(routine: Routine, name: str, macros: IndexMacros, given: str = "") -> str:
    """Indented by four. An operation that is not C's own is a function, or in capitals a macro."""
    return "\n".join(_Printer(routine, name, macros, (*_GIVEN, given)).lines).strip("\n")


class _Printer:
    def __init__(
        self, routine: Routine, name: str, macros: IndexMacros, given: Sequence[str]
    ) -> None:
        self.m, self.M, self.macros = name, name.upper(), macros
        items = [item for item, _ in walk(routine)]
        targets = [item.target for item in items if isinstance(item, Set)]
        self.assignments = Counter(target.name for target in targets)
        self.lines: list[str] = []
        for table in dict.fromkeys(
            item.table for item in items if isinstance(item, Cell) and isinstance(item.table, Table)
        ):
            self.lines.append(f"    {initialiser(table.values, table.name, table.stored, name)}")
        fetches = [item for item in items if isinstance(item, Fetch)]
        if constants := [value for each in fetches if each.array == "c" for value in each.values]:
            self.lines.append(f"    {initialiser(constants, 'constants', 'float')}")
            self.lines.append("    const float *next = constants;")
        targets += [Variable(each.array, "float", len(each.values) - 1) for each in fetches]
        arrays = {(t.name, t.kind, t.index) for t in targets if isinstance(t.index, int)}
        for (array, kind), last in {(a, kind): k for a, kind, k in sorted(arrays)}.items():
            self.lines += [] if array in given else [f"    {_TYPES[kind]} {array}[{last + 1}];"]
        named = {item.name for item in items if isinstance(item, Variable)}
        self.lines += [] if "x" in named else ["    (void)x;"]
        self._block(routine, 1, {"status"})

    def _block(self, block: Routine, depth: int, declared: set[str]) -> None:
        def line(text: str) -> None:
            indent = "    " * depth
            self.lines += textwrap.wrap(
                text, _WIDTH, initial_indent=indent, subsequent_indent=indent + "    ",
                break_long_words=False, break_on_hyphens=False,
            )  # fmt: skip

        for statement, following in zip(block, [*block[1:], ""], strict=False):
            match statement:
                case str() if not isinstance(following, str):
                    self.lines.append("")
                    line(f"/* {statement} */")
                case Set(target, value):
                    declaration = ""
                    if target.index is None and target.name not in declared:
                        declared.add(target.name)
                        constant = "const " * (self.assignments[target.name] == 1)
                        declaration = f"{constant}{_TYPES[target.kind]} "
                    line(f"{declaration}{self._text(target)} = {self._text(value)};")
                case Window(name, table, start):
                    line(f"const {table.stored}_t *{name} = &{table.name}[{self._text(start)}];")
                    line(f"{self.M}_KEEP({name});")
                case Apart():
                    line(f"{self.m}_hold(x, f);")
                case Fetch("c", values):
                    line(f"{self.m}_fetch{len(values)}(&next, c);")
                case Fetch(_, values):
                    line(f"{self.m}_fetch_inputs{len(values)}(&{self._text(values[0])}, inputs);")
                case Loop(rounds, body):
                    line(f"for (int j = 0; j < {rounds}; j++) {{")
                    self._block(body, depth + 1, set(declared))
                    line("}")
                case If(test, body):
                    line(f"if ({self._text(test)}) {{")
                    self._block(body, depth + 1, set(declared))
                    line("}")

    def _text(self, operand: Operand, nested: bool = False) -> str:
        match operand:
            case Op(name=name, arguments=(a, b)) if name in _INFIX:
                if name in "+-" and isinstance(b, int | float) and b < 0:
                    name, b = "-" if name == "+" else "+", -b
                text = f"{self._text(a, True)} {name} {self._text(b, True)}"
                return f"({text})" if nested else text
            case Op(name=name, arguments=(a,)) if name in _PREFIX:
                return _PREFIX[name] + self._text(a, True)
            case Op(name=name, arguments=arguments):
                listed = f"({', '.join(map(self._text, arguments))})" if arguments else ""
                return f"{self.M if name.isupper() else self.m}_{name}{listed}"
            case Cell(table, indices):
                stored = table.stored if isinstance(table, Table) else table.table.stored
                return f"{self.M}_READ_{stored.upper()}({table.name}{self._indexed(indices)})"
            case Variable(name, _, None):
                return name
            case Variable(name, _, int(index)) if name.removesuffix("_residual") in ("x", "y"):
                macros = self.macros.inputs if name[0] == "x" else self.macros.outputs
                return f"{name}[{self.M}_{macros[index]}]"
            case Variable(name, _, index) if index is not None:
                return name + self._indexed([index])
        return literal(operand)

    def _indexed(self, indices: Sequence[Operand]) -> str:
        return "".join(f"[{self._text(index)}]" for index in indices)
