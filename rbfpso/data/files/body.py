"""Parsing the text below the header: its rows, the messages among them, and its end.

pandas parses each block of text. A row with no number in it is then either a sample that failed,
such as FAULT,FAULT, which stays as missing values, or a message, such as a boot banner or the names
again, which is taken out. `mend_ending` removes totals and footers from the last block, and blanks
a last cell that was cut off when the recording stopped.
"""

import io
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rbfpso.data.cells import Kind, kind_of
from rbfpso.data.dataset import Flags
from rbfpso.data.files.labelled import SETTING
from rbfpso.data.files.layout import FileLayout
from rbfpso.data.files.rows import (
    COMMENT,
    SPACES,
    SUMMARY,
    Row,
    could_be_names,
    split_rows,
    table_blocks,
)
from rbfpso.data.reading import Reading
from rbfpso.data.table import Column, Messages, Table, label_column, stamp_column, to_column
from rbfpso.errors import RbfpsoError

# Before 3.1, pandas' quick parser misreads digits past the 15th, and the zeros of 0.000... count.
PANDAS_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_LONG_DIGITS, _ONE_DIGIT = b"9" * 16, bytes.maketrans(b"012345678.E", b"9999999999e")
_TEXT = pd.ArrowDtype(pa.large_string())  # which pandas fills quickest
_COMMENT_MARKS = ("#", "//", "% ")
_ASIDE = re.compile(rf"^(?:({COMMENT.pattern})|[^-+\d=\n][^=\n]*=).*", re.MULTILINE)
_DECIMALS = re.compile(r"[.,](\d+(?:[eE][-+]?\d*)?)[^.,]*$")  # with the exponent
_LINES_SEARCHED = 100  # for a footer
_LINES_COMPARED, _FEWEST_COMPARED = 500, 8  # with the last: fewer show no habit


@dataclass(frozen=True)
class BlockParser:
    layout: FileLayout
    reading: Reading
    labels: frozenset[int]  # the columns to keep as text

    def __call__(self, text: str) -> Table:
        frame = self._frame(text)
        *columns, overflow = self._columns(frame)
        dropped, messages = self._rows_to_drop(frame, columns)
        if dropped.any():
            *columns, overflow = self._columns(frame := frame[~dropped].reset_index(drop=True))
        # Two lines run together, or with spaces a lost cell, leave numbers in the wrong columns.
        shifted = ~np.isnan(overflow.values)
        if self.layout.separator == SPACES:
            shifted |= frame[len(columns) - 1].isna().to_numpy()
        notes = []
        if shifted.any():
            columns = [replace(c, values=np.where(shifted, np.nan, c.values)) for c in columns]
            notes.append("rows with the wrong number of cells count as missing")
        return Table("", columns, messages, notes)

    def whole(self, path: Path) -> Table | None:
        """A file with nothing but full rows, which pandas reads far faster by itself; else None."""
        layout = self.layout
        texts = self.labels.union(layout.shape.columns(Kind.STAMP, Kind.TEXT))
        types = {i: _TEXT if i in texts else np.float64 for i in range(len(layout.names))}
        try:
            frame = self._read(
                path, header=None, skiprows=layout.first_line, dtype=types, na_filter=False
            )
        except ValueError:
            return None
        # A comment or a header among the rows fails to parse, unless it starts in a text column.
        marks = (*_COMMENT_MARKS, *layout.heading[:1])
        if frame.shape[1] != len(types) or (0 in texts and frame[0].str.startswith(marks).any()):
            return None
        return Table("", self._columns(frame))

    def _read(self, source: Path | io.BytesIO, **how: Any) -> pd.DataFrame:
        return pd.read_csv(
            source,
            sep=r"\s+" if self.layout.separator == SPACES else self.layout.separator,
            decimal=self.layout.decimal or ".",
            compression=None,
            skipinitialspace=self.layout.is_padded,
            **how,
        )

    def _frame(self, text: str) -> pd.DataFrame:
        """The cells, and one column more to show the rows that are too long."""
        layout = self.layout
        # Looking for one character first is far quicker.
        if any(mark[0] in text and mark in text for mark in (*_COMMENT_MARKS, "=")):
            text = _ASIDE.sub(self._set_aside, text)
        names = layout.separator.join(layout.heading)
        if names[:1].isalpha() and names in text:  # a restart may have cut off the line it is on
            text = re.sub(rf"(?m)^[-\d].*(?={re.escape(names)}$)", "nan\n", text)
        places = range(len(layout.names) + 1)
        content = f"{layout.separator.join(map(str, places))}\n{text}".encode()
        digits = b"" if PANDAS_IS_EXACT else content.translate(_ONE_DIGIT)
        is_long = _LONG_DIGITS in digits or b"9e" in digits
        try:
            return self._read(
                io.BytesIO(content),
                header=0,
                names=places,
                usecols=places,  # with which pandas accepts a row of any length
                dtype=dict.fromkeys(self.labels, object),
                na_values=[""],
                keep_default_na=False,
                low_memory=False,
                **({"float_precision": "round_trip"} if is_long else {}),
            )
        except pd.errors.ParserError as error:
            cause = "a quote is never closed" if "inside string" in str(error) else error
            raise RbfpsoError(f"the table cannot be read: {cause}") from None

    def _set_aside(self, line: re.Match[str]) -> str:
        """A comment goes, but a setting like "# gain = 2" stays as one cell, to be a message."""
        text, layout = line[0], self.layout
        if SETTING.search(text) and not any(
            row.filled == layout.heading or (layout.shape.is_like(row) and not row.comment)
            for row in split_rows([text], layout.separator)
        ):
            return '"' + text.replace('"', "") + '"'
        return "" if line[1] and layout.has_comments else text

    def _columns(self, frame: pd.DataFrame) -> list[Column]:
        names = [*self.layout.names, ""]
        return [self._column(i, names[i], cells) for i, cells in frame.items()]

    def _column(self, index: int, name: str, cells: pd.Series) -> Column:
        layout = self.layout
        if index in self.labels:
            return label_column(name, cells)
        if index in layout.shape.columns(Kind.STAMP):
            return stamp_column(name, cells)
        column = to_column(name, cells, self.reading, layout.decimal)
        ambiguity = layout.ambiguities.get(index) or column.ambiguity
        return replace(column, unit=layout.units.get(index, ""), ambiguity=ambiguity)

    def _rows_to_drop(self, frame: pd.DataFrame, columns: list[Column]) -> tuple[Flags, Messages]:
        """The rows that are no data rows at all, and the text of those that are not empty."""
        layout = self.layout
        numberless = np.all([np.isnan(column.values) for column in columns], axis=0)
        # A header that holds numbers is known by its first name.
        is_named = frame[0].dtype.kind == "O" and frame[0].isin(layout.heading[:1]).to_numpy()
        suspects = np.flatnonzero(numberless | is_named)
        dropped, messages = np.zeros(len(frame), bool), {}
        for row, cells in zip(suspects, frame.iloc[suspects].to_numpy(object), strict=True):
            filled = tuple(text for cell in cells if pd.notna(cell) and (text := _text(cell)))
            heads_data = not numberless[row + 1 : row + 2].all()
            if filled in layout.above or (numberless[row] and self._is_remark(filled, heads_data)):
                dropped[row], messages[row] = True, " ".join(filled)
        kept = np.cumsum(~dropped)
        return dropped, tuple((int(kept[row]), text) for row, text in messages.items() if text)

    def _is_remark(self, cells: tuple[str, ...], heads_data: bool) -> bool:
        """Whether a row with no number is empty or prose, and not a sample like FAULT,FAULT."""
        layout, distinct = self.layout, set(cells)
        if len(layout.names) == 1 and "=" not in "".join(cells):
            return False
        is_prose = len(distinct) == len(cells) and all(kind_of(c) is Kind.TEXT for c in cells)
        is_full = len(distinct) >= max(2, len(layout.heading or layout.names))
        if is_full and cells[1:] != layout.heading[1:]:  # as on a line that a restart cut off
            # Below another header, the columns may be in another order or hold other things.
            shares_names = len(distinct & set(layout.heading)) > (layout.separator == SPACES)
            like_names = layout.separator != SPACES and is_prose and could_be_names(cells)
            if shares_names or (heads_data and like_names):
                raise RbfpsoError(
                    f"a second, different header ({', '.join(cells)}) stands among the rows; save "
                    "each table as its own file or, if that line is only a message, delete it"
                )
        return is_prose


def _text(cell: object) -> str:
    return f"{cell:g}" if isinstance(cell, float) else str(cell).strip()


def mend_ending(text: str, layout: FileLayout, notes: list[str]) -> str:
    """The last block without its footer or totals, and without a last cell that was cut short."""
    lines, separator = text.rsplit("\n", _LINES_COMPARED), layout.separator
    if lines[-1].strip() and _is_cut(lines[-1], lines[1:-1], layout):
        gaps = "\t " if separator == SPACES else separator
        last_cell = '"[^"]*$' if lines[-1].count('"') % 2 else f"[^{gaps}]*$"
        lines[-1] = re.sub(last_cell, "nan", lines[-1], count=1)
        notes.append("the last line is cut off, so its last cell counts as missing")
    end = len(lines)
    while end and (SUMMARY.match(lines[end - 1]) or not lines[end - 1].strip(' \t,;|"')):
        end -= 1
    labels = [match[1] for line in lines[end:] if (match := SUMMARY.match(line))]
    if labels and end and not any(map(SUMMARY.match, lines[:end])):  # else they label data rows
        notes.append(f"left out the summary below the table ({', '.join(labels)})")
        del lines[end:]
    head = max(len(lines) - _LINES_SEARCHED, 0)
    if (end := head + _end_of_table(lines[head:], layout)) < len(lines):
        notes.append(f"left out the lines below the table, from {lines[end][:30]!r}")
    return "\n".join(lines[:end])


def _rows(lines: list[str], layout: FileLayout) -> list[Row]:
    rows = split_rows(lines, layout.separator)
    return [row for row in rows if not (layout.has_comments and row.comment)]


def _end_of_table(lines: list[str], layout: FileLayout) -> int:
    """Where a footer with numbers in it begins, such as a small table of results."""
    shape, rows = layout.shape, _rows(lines, layout)
    blocks = table_blocks(rows, shape)
    below = [row for row in rows if blocks and row.line > blocks[-1].rows[-1].line]
    if any(row.filled == layout.heading for row in below):
        return len(lines)
    for row in below:
        is_labelled = Kind.TEXT in shape.found_in(row)[:1] and not blocks[-1].resembles(row)
        is_other = shape.is_like(row) or len(row.cells) != len(shape.kinds) or is_labelled
        if Kind.NUMBER in row.kinds and is_other:
            return below[0].line
    return len(lines)


def _is_cut(last: str, earlier: list[str], layout: FileLayout) -> bool:
    """Whether a line with no line end has fewer cells, or digits, than every row before it."""
    if last.count('"') % 2:
        return True
    cells = last.split(None if layout.separator == SPACES else layout.separator)
    rows = [row.cells for row in _rows(earlier, layout) if layout.shape.is_like(row)]
    if len(rows) < _FEWEST_COMPARED or not re.search(r"\d", cells[-1]):
        return False
    if len(cells) < min(map(len, rows)):
        return True
    column = [row[-1].strip() for row in [*rows, cells] if re.search(r"\d", row[-1])]
    if len(column) <= _FEWEST_COMPARED or cells[-1].endswith('"'):
        return False
    if all(map(str.isdecimal, column)):
        *above, end = map(float, column)
        return 0 < 5 * end < min(above) and above != sorted(above, reverse=True)  # or a sweep down
    lengths = [len("".join(_DECIMALS.findall(cell))) for cell in column]
    return lengths[-1] < min(lengths[:-1])
