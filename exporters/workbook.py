"""A model as an .xlsx workbook whose cells hold its equations as live formulas.

The first sheet has a row for each prediction: the inputs, the outputs, the status, and then the
steps of `equations.py`. A plant's rows are its samples, and a delayed value is read from the rows
above. Only functions that Excel, LibreOffice and Google Sheets share are used, and no macro.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from openpyxl import Workbook
from openpyxl.styles import Font, PatternFill
from openpyxl.utils import get_column_letter

from rbfpso.exporters.archive import unused_name, xml_safe, zipped
from rbfpso.exporters.c.text import MARK
from rbfpso.exporters.equations import (
    Column,
    Expression,
    Notation,
    Operation,
    Piecewise,
    Step,
    Symbol,
    equations,
    held_input,
    input_columns,
    to_formula,
)
from rbfpso.model import Floats, Model, State
from rbfpso.model.record import fingerprint

_FIRST_ROW = 2  # under the names
_EXAMPLE_ROWS, _EXAMPLE_SAMPLES = 21, 200
_MOST_TERMS = 32  # of a sum in one cell: Excel takes formulas of up to 8,192 characters
_BELOW_ALL = -1e300  # stands for minus infinity
_TO_FILL_IN = PatternFill("solid", fgColor="FFF2CC")
_BOLD, _WORKING, _MONOSPACED = Font(bold=True), Font(color="808080"), Font(name="Courier New")
_PROPERTIES = "docProps/core.xml"


@dataclass(frozen=True)
class _Cells(Notation):
    """Writes expressions as the formulas of one row of the first sheet."""

    letters: dict[str | Symbol, str]  # of each column's or step's place in the sheet
    starts: dict[str, str]  # the cell that holds each plant output's value before the first row
    row: int

    space = ""

    def number(self, value: float) -> str:
        return repr(float(value)).removesuffix(".0").upper()

    def name(self, of: Symbol | Column) -> str:
        if isinstance(of, Symbol):
            return f"{self.letters[of]}{self.row}"
        letter, row = self.letters[of.name], self.row - (of.delay or 0)
        if row < _FIRST_ROW:  # an input was steady before its first sample
            return self.starts.get(of.name, f"{letter}${_FIRST_ROW}")
        return f"{letter}{row}"

    def call(self, function: str, arguments: list[str]) -> str:
        if function == "atan2":  # a spreadsheet takes the cosine first, and fails at the origin
            sine, cosine = arguments
            return f"IF(AND({sine}=0,{cosine}=0),0,ATAN2({cosine},{sine}))"
        return super().call(function.upper(), arguments)


def to_xlsx(model: Model) -> bytes:
    """The bytes of the workbook. Its formulas are computed when it is opened."""
    book = Workbook()
    sheet = book.active
    sheet.title = "Model"
    steps = list(_in_short_sums(equations(model)))
    tables = _add_curves(book, steps)
    starts = _add_starts(book, model) if model.dynamics else {}
    _add_notes(book, model)

    given, targets = list(model.given_names), list(model.output_names)
    # A curve takes two more cells: the row of its table, and the distance from that row's origin.
    aids = {symbol: _curve_aids(symbol) for symbol in tables}
    working = [each for step in steps for each in (*aids.get(step.result, ()), step.result)]
    keys = [each.name if isinstance(each, Column) else each for each in working]
    status = unused_name("status", given + targets + [state.name for state in model.states])
    order = [*given, *targets, status, *(key for key in keys if key not in targets)]
    letters = {key: get_column_letter(place) for place, key in enumerate(order, 1)}

    _append_texts(sheet, [key if isinstance(key, str) else key.name for key in order], _BOLD)
    for row, values in enumerate(_examples(model).tolist(), _FIRST_ROW):
        cells = _Cells(letters, starts, row)
        formulas = _formulas(steps, tables, cells) | {status: _status(model, cells)}
        for name in targets:  # an empty cell would count as 0
            formulas[name] = f"IF({letters[status]}{row}=2,NA(),{formulas[name]})"
        for name, value in zip(given, values, strict=True):
            sheet[f"{letters[name]}{row}"] = value
            sheet[f"{letters[name]}{row}"].fill = _TO_FILL_IN
        for key, formula in formulas.items():
            sheet[f"{letters[key]}{row}"] = f"={formula}"
            sheet[f"{letters[key]}{row}"].font = _BOLD if key in targets else _WORKING
    for key, letter in letters.items():
        sheet.column_dimensions[letter].width = (
            max(13, 3 + len(key)) if key in given + targets else 11
        )
    sheet.freeze_panes = f"A{_FIRST_ROW}"
    return _saved(book)


def _in_short_sums(steps: list[Step]) -> Iterator[Step]:
    """With the terms of any long sum shared out among further steps."""
    parts: list[Step] = []

    def shortened(value: Expression) -> Expression:
        if not isinstance(value, Operation):
            return value
        operands = tuple(map(shortened, value.operands))
        while len(operands) > _MOST_TERMS:
            part = Operation(value.name, operands[:_MOST_TERMS])
            parts.append(Step(Symbol(f"part{len(parts)}"), part))
            operands = (parts[-1].result, *operands[_MOST_TERMS:])
        return Operation(value.name, operands)

    for step in steps:
        known = len(parts)
        value = step.value if isinstance(step.value, Piecewise) else shortened(step.value)
        yield from (*parts[known:], Step(step.result, value))


def _curve_aids(curve: Symbol | Column) -> tuple[Symbol, Symbol]:
    return Symbol(f"{curve.name} row"), Symbol(f"{curve.name} d")


def _formulas(
    steps: list[Step], tables: dict[Symbol | Column, list[str]], cells: _Cells
) -> dict[str | Symbol, str]:
    formulas: dict[str | Symbol, str] = {}
    for step in steps:
        key = step.result.name if isinstance(step.result, Column) else step.result
        if not isinstance(step.value, Piecewise):
            formulas[key] = cells.text(step.value)
            continue
        piece, distance = _curve_aids(step.result)
        argument, (starts, *others) = cells.text(step.value.argument), tables[step.result]
        origin, c0, c1, c2, c3 = (f"INDEX({column},{cells.name(piece)})" for column in others)
        d = cells.name(distance)
        formulas[piece] = f"MATCH({argument},{starts},1)"
        formulas[distance] = f"{argument}-{origin}"
        formulas[key] = f"{c0}+{d}*({c1}+{d}*({c2}+{d}*{c3}))"
    return formulas


def _status(model: Model, cells: _Cells) -> str:
    """As in Python: 2 if an input that is read is no number, 1 if one is out of range, else 0."""
    used = np.flatnonzero(model.network.used_inputs).tolist()
    read = [(input_columns(model)[i], model.inputs[i]) for i in used]
    if not read:
        return "0"
    values = [cells.text(held_input(x, column) if column.period else x) for x, column in read]
    outside = "+".join(
        f"({value}<{cells.number(column.range[0])})+({value}>{cells.number(column.range[1])})"
        for value, (_, column) in zip(values, read, strict=True)
    )
    needed = dict.fromkeys(cells.name(each) for x, _ in read for each in (x, Column(x.name)))
    for name in model.flat.output_names:  # these are this row's results
        needed.pop(cells.name(Column(name)), None)
    return f"IF(COUNT({','.join(needed)})<{len(needed)},2,IF({outside}>0,1,0))"


def _examples(model: Model) -> Floats:
    """[rows, inputs]: a sweep across the ranges or, for a plant, a step in every input."""
    if not model.dynamics:
        spaces = (column.transform.spaced(*column.range, _EXAMPLE_ROWS) for column in model.inputs)
        return np.clip(np.transpose(list(spaces)), *np.transpose([c.range for c in model.inputs]))
    samples = max(_EXAMPLE_SAMPLES, model.dynamics.longest_lag + 2)  # so the last can be copied
    ranges = State(model).ranges
    low, high = np.reshape([ranges.get(name, (0, 0)) for name in model.given_names], (-1, 2)).T
    return low + (high - low) * np.where(np.arange(samples) < samples // 2, 0.5, 0.75)[:, None]


def _add_curves(book: Workbook, steps: list[Step]) -> dict[Symbol | Column, list[str]]:
    """A sheet of every curve's table. Returns the ranges of the six columns of each."""
    curves = {step.result: step.value for step in steps if isinstance(step.value, Piecewise)}
    if not curves:
        return {}
    sheet, tables = book.create_sheet("Curves"), {}
    for symbol, curve in curves.items():
        _append_texts(sheet, [f"{symbol.name} from", "origin", "c0", "c1", "c2", "c3"], _BOLD)
        first = sheet.max_row + 1
        for piece in curve.pieces:
            sheet.append([max(piece.start, _BELOW_ALL), piece.origin, *piece.coefficients])
        tables[symbol] = [f"Curves!${c}${first}:${c}${sheet.max_row}" for c in "ABCDEF"]
    return tables


def _add_starts(book: Workbook, model: Model) -> dict[str, str]:
    """A sheet of the outputs' and states' values before the first sample. Returns their cells."""
    sheet, cells = book.create_sheet("Start"), {}
    _append_texts(sheet, ["column", "before the first sample"], _BOLD)
    for column in model.flat.outputs:
        _append_texts(sheet, [column.name])
        sheet.cell(sheet.max_row, 2, float(column.offset)).fill = _TO_FILL_IN
        cells[column.name] = f"Start!$B${sheet.max_row}"
    sheet.column_dimensions["A"].width = sheet.column_dimensions["B"].width = 24
    return cells


def _add_notes(book: Workbook, model: Model) -> None:
    sheet = book.create_sheet("Equations")
    notes = [
        f"{MARK} the formulas. The model's fingerprint is {fingerprint(model):08X}.",
        "Type inputs into the shaded cells of the sheet Model. Copy its last row down for more.",
        "The status is 0 in range, 1 outside the training range, and 2 without an input.",
        "",
    ]
    for line in notes:
        _append_texts(sheet, [line])
    for line in to_formula(model).splitlines()[1:]:
        _append_texts(sheet, [line], _MONOSPACED)


def _append_texts(sheet: Any, texts: Iterable[str], font: Font | None = None) -> None:
    """A row in which nothing is a formula, even if it starts with an equals sign."""
    cells: Sequence[str] = [xml_safe(text) for text in texts]
    sheet.append(cells)
    for cell in sheet[sheet.max_row][: len(cells)]:
        cell.data_type, cell.quotePrefix = "s", True
        cell.font = font or Font()


def _saved(book: Workbook) -> bytes:
    """Without the time of day, so that one model always gives the same file."""
    content = io.BytesIO()
    book.save(content)
    with zipfile.ZipFile(content) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name != _PROPERTIES}
    properties = (
        '<cp:coreProperties xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:cp="http://'
        'schemas.openxmlformats.org/package/2006/metadata/core-properties">'
        f"<dc:description>{MARK}</dc:description></cp:coreProperties>"
    )
    return zipped({_PROPERTIES: properties.encode()} | files)
