"""The operands of a Routine as C expressions.

An operation that is not C's own is a function with the model's prefix or, in capitals, a macro.
Every operand that is itself an operation is bracketed, as MISRA asks.
"""

from collections.abc import Collection, Sequence

from rbfpso.exporters.c.names import IndexMacros
from rbfpso.exporters.c.text import literal
from rbfpso.exporters.routine import Cell, Coefficient, Constants, Op, Operand, Variable

TYPES = {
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
_PREFIX = {"negative": "-", "address": "&", "!": "!", "~": "~", "void": "(void)"}
_PREFIX |= {kind: f"({name})" for kind, name in TYPES.items()}


class Expressions:
    """The tables that are `in_flash` must be read through a macro, which an AVR needs."""

    def __init__(
        self, prefix: str, macros: IndexMacros, in_flash: Collection[Constants] = ()
    ) -> None:
        self.prefix, self.macros, self.in_flash = prefix, macros, in_flash

    def named(self, name: str) -> str:
        """A function or a macro of the header."""
        return f"{self.prefix.upper() if name.isupper() else self.prefix}_{name}"

    def table_name(self, table: Constants) -> str:
        return self.named(table.name) if table.shared else table.name

    def element(self, array: str, indices: Sequence[Operand]) -> str:
        return array + "".join(f"[{self.text(index)}]" for index in indices)

    def text(self, operand: Operand, nested: bool = False) -> str:
        match operand:
            case Op():
                return self._operation(operand, nested)
            case Cell(table=table, indices=indices):
                element = self.element(self.table_name(table), indices)
                reader = self.named(f"READ_{table.stored.upper()}")
                return f"{reader}({element})" if table in self.in_flash else element
            case Coefficient(row, name):
                return f"{row}.{name}"
            case Variable(name, _, None):
                return name
            case Variable(name, _, int(index)) if name.removesuffix("_residual") in ("x", "y"):
                macros = self.macros.inputs if name[0] == "x" else self.macros.outputs
                return f"{name}[{self.named(macros[index])}]"
            case Variable(name, _, index) if index is not None:
                return self.element(name, [index])
        return literal(operand)

    def _operation(self, operation: Op, nested: bool) -> str:
        name, arguments = operation.name, operation.arguments
        if name in _PREFIX:
            return _PREFIX[name] + self.text(arguments[0], True)
        if name == "select":
            text = "{} ? {} : {}".format(*(self.text(each, True) for each in arguments))
        elif name in _INFIX:
            a, b = arguments
            if name in ("+", "-") and isinstance(b, int | float) and b < 0:
                name, b = "-" if name == "+" else "+", -b
            text = f"{self.text(a, True)} {name} {self.text(b, True)}"
        else:
            listed = f"({', '.join(map(self.text, arguments))})" if arguments else ""
            return self.named(name) + listed
        return f"({text})" if nested else text
