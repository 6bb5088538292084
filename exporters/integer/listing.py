"""The coefficients of the integer core, gathered into named tables for whoever reviews the header.

A builder marks each coefficient as `Listed`, which is still an int. So the reference and the cost
model see plain numbers. Only for printing are they replaced by cells of tables, at constant places,
which an optimising compiler folds back into the code.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Cell, Constants, If, Op, Routine, Set

_MEANINGS = {
    "mix": "The coefficients of the mixes, each times a scale.",
    "polynomial": "The coefficients of the polynomial, each times a scale.",
    "radius": "Minus the square of each node's scale, which is the distance where its bell ends.",
    "term": "{ gain, centre }: a distance times its scale is (feature + 1) * gain / 2^16 - centre.",
    "wide_term": "{ gain, centre }: a distance times its scale is feature * gain / 2^32 - centre.",
    "weight": "The weights of the nodes, each times a scale.",
}


class Named(NamedTuple):
    """A variable of the header's equations, which is `unit` times a feature of the Program."""

    name: str
    unit: float


def variables_of(program: Program) -> list[Named]:
    """One for each feature."""
    network = program.model.network
    named = [Named(f"z{reading.slot}", reading.unit) for reading in program.readings]
    used = np.flatnonzero(network.used_variables)[len(named) :]
    named += [Named(f"v{k}", 1.0) for k in used]
    rows = network.feature_map[network.terms.any(axis=0)]
    largest = [row[np.abs(row).argmax()] for row in rows if np.count_nonzero(row) > 1]
    for j, (mix, lead) in enumerate(zip(program.mixes, largest, strict=True)):
        named.append(Named(f"m{j}", float(lead) * named[mix[0].feature].unit))
    return named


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
