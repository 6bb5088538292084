"""The coefficients of the integer core, gathered into named tables for whoever reviews the header.

A builder marks each coefficient as `Listed`, which is still an int. So the reference and the cost
model see plain numbers. Only for printing are they replaced by cells of tables, at constant places,
which an optimising compiler folds back into the code.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from rbfpso.exporters.routine import Cell, Constants, If, Op, Routine, Set

_MEANINGS = {
    "mix": "The coefficients of the mixes of features, each times its scale.",
    "polynomial": "The coefficients of the polynomial in the features, each times its scale.",
    "radius": "For each compact node, minus the square of the scale of its distances.",
    "term": "{ gain, centre }: a distance times its scale is (f + 1) * gain / 2^16 - centre.",
    "wide_term": "{ gain, centre }: a distance times its scale is f * gain / 2^32 - centre.",
    "weight": "The weights of the nodes, each times its scale.",
}


@dataclass(frozen=True, eq=False)
class _Row:
    table: str
    label: str
    values: tuple[int, ...]


class Listed(int):
    """A number that stands in a `column` of a labelled row."""

    own_row: _Row
    column: int

    @classmethod
    def row(cls, table: str, label: str, *values: int) -> list[Self]:
        row, numbers = _Row(table, label, values), [cls(value) for value in values]
        for column, number in enumerate(numbers):
            number.own_row, number.column = row, column
        return numbers


def with_tables(routine: Routine) -> Routine:
    """Rows are listed in the order of their first use. Loops have tables of their own already."""
    tables: dict[str, Constants] = {}
    places: dict[_Row, int] = {}

    def cell(number: Listed) -> Cell:
        row = number.own_row
        # A factor of 16 bits is passed as an int, which on some chips has no more.
        bits = 16 if max(map(abs, row.values)) < 2**15 else 32
        name, meaning = f"{row.table}{bits}", _MEANINGS[row.table]
        table = tables.setdefault(name, Constants(name, f"int{bits}", [], comment=meaning))
        if row not in places:
            places[row] = len(table.values)
            table.values.append([*row.values] if row.values[1:] else row.values[0])
            table.labels.append(row.label)
        return Cell(table, places[row], *[number.column] * bool(row.values[1:]))

    def rewritten(item: Any) -> Any:
        match item:
            case Listed():
                return cell(item)
            case Op():
                return Op(item.name, *map(rewritten, item.arguments))
            case Set():
                return replace(item, value=rewritten(item.value))
            case If():
                return If(
                    item.test, [*map(rewritten, item.body)], [*map(rewritten, item.otherwise)]
                )
        return item

    return [*map(rewritten, routine)]
