"""A file's rows as a rectangle of cells, and the notes that people write around a table in it."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rbfpso.data.cells import Kind, kinds_of, number, plain, shown_mark
from rbfpso.data.dataset import Flags, Floats, Ints, Labels
from rbfpso.data.files.rows import SPACES, separated_rows

_IN_STEP = 0.8  # of the table's rows: columns with cells in fewer are not filled row by row
_FEWEST_ROWS = 3  # of a table, for what follows it to be mere notes
_MOST_RESULTS = 2  # rows of numbers under a name, beside a table; more may be a slow measurement


@dataclass(frozen=True, eq=False)
class Sheet:
    """The rows that are not empty. Arrays are [rows, columns] unless they say otherwise."""

    cells: Labels  # as written; "" beyond the end of a short row
    lines: Ints  # [rows]: where each stands in the file
    comments: Flags  # [rows]
    separator: str
    decimal: str | None  # the user's mark

    @classmethod
    def of(cls, lines: list[str], decimal: str | None) -> Self:
        separator, rows = separated_rows(lines, decimal)
        cells = np.full((len(rows), max((row.width for row in rows), default=0)), "", object)
        for place, row in zip(cells, rows, strict=True):
            place[: row.width] = row.cells[: row.width]
        starts = np.array([row.line for row in rows], np.intp)
        return cls(cells, starts, np.array([row.comment for row in rows], bool), separator, decimal)

    @cached_property
    def _all_cells(self) -> list[str]:
        return self.cells.ravel().tolist()

    @cached_property
    def mark(self) -> str:
        """The decimal mark."""
        return self.decimal or shown_mark(set(self._all_cells)) or "."

    @cached_property
    def numbers(self) -> Floats:
        """NaN where there is none, and all along a comment. A percentage counts as its number."""
        read = {cell: number(plain(cell.rstrip("%")), self.mark) for cell in set(self._all_cells)}
        numbers = np.array([read[cell] for cell in self._all_cells], float)
        numbers = numbers.reshape(self.cells.shape)
        return np.where(np.isfinite(numbers) & ~self.comments[:, None], numbers, np.nan)

    @cached_property
    def has_number(self) -> Flags:
        return ~np.isnan(self.numbers)

    @cached_property
    def has_words(self) -> Flags:
        kinds = kinds_of(self._all_cells) if self.cells.size else []
        is_text = np.array([kind is Kind.TEXT for kind in kinds], bool).reshape(self.cells.shape)
        return is_text & ~self.has_number

    def filled(self, row: int) -> list[str]:
        return [cell for cell in self.cells[row] if cell]

    def written(self, value: float) -> str:
        return f"{value:.12g}".replace(".", self.mark)

    def text(self, rows: Iterable[Sequence[str]]) -> str:
        """These rows as the text of a file, whose numbers are read as this one's would be."""
        separator = "|" if self.separator == SPACES else self.separator
        csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
        return f"sep={separator}\n{text.getvalue()}"

    def own_text(self) -> str:
        """With its comments, and the empty lines that set its paragraphs apart."""
        rows: list[list[str]] = [[] for _ in range(self.lines[-1] + 1)]
        for line, cells, is_comment in zip(self.lines, self.cells, self.comments, strict=True):
            rows[line] = [f"# {cells[0]}" if is_comment else cells[0], *cells[1:]]
        return self.text(rows)


def without_notes(sheet: Sheet) -> tuple[Sheet, str]:
    """The sheet with any notes beside or below its table left blank, and the first of them."""
    is_note = np.zeros(sheet.cells.shape, bool)
    is_note[:, _columns_beside(sheet)] = True
    is_note[_first_row_below(sheet, ~is_note) :] = True
    if first := next(filter(None, sheet.cells[is_note]), ""):
        return replace(sheet, cells=np.where(is_note, "", sheet.cells)), first
    return sheet, ""


def _columns_beside(sheet: Sheet) -> list[int]:
    """Empty columns divide a sheet into strips, and the one with most plain rows is the table.

    Another strip is more of that table, unless it holds labels or results of its own.
    """

    def size(strip: Ints) -> tuple[int, int]:
        numbers = sheet.has_number[:, strip].sum(axis=1)
        return numbers[numbers > sheet.has_words[:, strip].sum(axis=1)].sum(), numbers.sum()

    used = np.flatnonzero((sheet.cells != "")[sheet.has_number.any(axis=1)].any(axis=0))
    strips = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)
    table = max(strips, key=size)
    notes = (strip for strip in strips if strip is not table and _is_note(sheet, strip, table))
    return [column for strip in notes for column in strip]


def _first_row_below(sheet: Sheet, kept: Flags) -> int:
    """Where a list of labelled results starts, after an empty line; it may outnumber the rows."""
    numbers, words = (sheet.has_number & kept).sum(axis=1), (sheet.has_words & kept).sum(axis=1)
    table = np.flatnonzero((numbers > 1) & (numbers > words))
    if len(table) < _FEWEST_ROWS or (below := table[-1] + 1) == len(numbers):
        return len(numbers)
    results = np.flatnonzero(numbers[below:]) + below
    is_apart = sheet.lines[below] > sheet.lines[below - 1] + 1 or not numbers[below]
    # A label stands where the table has numbers.
    labels = sheet.has_words[results][:, sheet.has_number[table].all(axis=0) & kept[0]]
    are_labelled = len(results) and labels.any(axis=1).all() and numbers[results].max() == 1
    return below if is_apart and are_labelled else len(numbers)


def _is_note(sheet: Sheet, strip: Ints, table: Ints) -> bool:
    data_rows = sheet.has_number[:, table].any(axis=1)
    own_rows = sheet.has_number[:, strip].any(axis=1)
    if not own_rows.any():  # a column of remarks is skipped as any text is
        return False
    labels = sheet.cells[own_rows, strip[0]]
    is_labelled = sheet.has_words[own_rows, strip[0]].all() and len(set(labels)) == len(labels)
    in_step = (own_rows & data_rows).sum() >= _IN_STEP * (own_rows | data_rows).sum()
    if in_step:
        return bool(is_labelled and strip[0] > table[0])
    first_data_row = data_rows.argmax()
    has_own_names = sheet.has_words[first_data_row:, strip].any()
    is_sparse = np.ptp(np.flatnonzero(own_rows)) >= 2 * own_rows.sum()
    return bool(is_labelled or own_rows.sum() <= _MOST_RESULTS or (has_own_names and not is_sparse))
