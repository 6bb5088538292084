"""Parsing the text below the header, a block at a time."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rbfpso.data.columns import ambiguity, to_column
from rbfpso.data.files.cells import Kind, is_ambiguous, kind_of
from rbfpso.data.files.layout import Layout
from rbfpso.data.files.rows import COMMENT, SPACES
from rbfpso.data.files.source import FilePath
from rbfpso.data.reading import Reading
from rbfpso.data.table import Column, Table
from rbfpso.errors import RbfpsoError
from rbfpso.network import Flags

_LARGE_BYTES = 1 << 22


@dataclass(frozen=True)
class BlockParser:
    source: str
    layout: Layout
    reading: Reading
    keep_stamps: bool

    def __call__(self, text: str) -> Table:
        frame = self._frame(text)
        *columns, overflow = self._columns(frame)
        numberless = np.logical_and.reduce([np.isnan(column.values) for column in columns])
        dropped, restarts = self._rows_to_drop(frame, numberless)
        if dropped.any():
            *columns, overflow = self._columns(frame := frame[~dropped])
        # Two lines run together, or with spaces a lost cell, leave numbers in the wrong columns.
        shifted = ~np.isnan(overflow.values)
        if self.layout.separator == SPACES:
            shifted |= frame[len(columns) - 1].isna().to_numpy()
        if shifted.any():
            columns = [replace(c, values=np.where(shifted, np.nan, c.values)) for c in columns]
        before = np.cumsum(~dropped)[restarts] if restarts else ()
        notes = ["rows with the wrong number of cells count as missing"] * bool(shifted.any())
        return Table(self.source, columns, tuple(map(int, before)), notes)

    def whole(self, path: FilePath) -> Table | None:
        """A large file of nothing but numbers, which pandas reads faster by itself; else None."""
        layout = self.layout
        if layout.first_line > 1 or layout.doubtful_points or not _is_large_and_ended(path):
            return None
        try:
            frame = pd.read_csv(
                path,
                sep=_pandas_separator(layout),
                decimal=layout.decimal or ".",
                compression=None,
                header=None,
                skiprows=layout.first_line,
                dtype=np.float64,
                na_filter=False,
            )
        except ValueError:
            return None
        if frame.shape[1] != len(layout.names):
            return None
        return Table(self.source, self._columns(frame))

    def _frame(self, text: str) -> pd.DataFrame:
        """The cells, and one column more to show the rows that are too long."""
        layout = self.layout
        if layout.has_comments and any(
            mark[0] in text and mark in text for mark in ("#", "//", "% ")
        ):
            text = "\n".join(line for line in text.split("\n") if not COMMENT.match(line))
        labels = range(len(layout.names) + 1)
        header = layout.separator.join(map(str, labels))
        try:
            return pd.read_csv(
                io.BytesIO(f"{header}\n{text}".encode()),
                sep=_pandas_separator(layout),
                decimal=layout.decimal or ".",
                header=0,
                names=labels,
                usecols=labels,  # with which pandas accepts a row of any length
                dtype=dict.fromkeys(layout.stamps | layout.doubtful_points, object),
                na_values=[""],
                keep_default_na=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            cause = "a quote is never closed" if "inside string" in str(error) else error
            raise RbfpsoError(f"the table cannot be read: {cause}") from None

    def _columns(self, frame: pd.DataFrame) -> list[Column]:
        names = [*self.layout.names, ""]
        return [self._column(i, names[i], frame[i]) for i in frame.columns]

    def _column(self, index: int, name: str, cells: pd.Series) -> Column:
        if index in self.layout.stamps:
            stamps = np.array(cells if self.keep_stamps else [], np.dtypes.StringDType())
            return Column(name, np.broadcast_to(np.nan, len(cells)), stamps=stamps)
        stated = self.reading.decimal is not None
        column = to_column(name, cells, self.reading.missing, self.layout.decimal, stated)
        if index in self.layout.doubtful_points:
            unsure = next(filter(is_ambiguous, cells.dropna()), None)
            return replace(column, doubt=ambiguity(unsure)) if unsure else column
        return column

    def _rows_to_drop(self, frame: pd.DataFrame, numberless: Flags) -> tuple[Flags, list[int]]:
        """The rows that are no data rows at all, and the positions of the repeated headers."""
        layout = self.layout
        dropped, restarts = np.zeros(len(frame), bool), []
        # A header may hold numbers too, and is then known by its first name.
        suspects = (
            numberless | frame[0].isin(layout.header[:1]).to_numpy()
            if frame[0].dtype.kind == "O"
            else numberless
        )
        if not suspects.any():
            return dropped, restarts
        last_numbers = len(frame) - 1 - numberless[::-1].argmin()
        for row, cells in zip(
            np.flatnonzero(suspects), frame[suspects].to_numpy(object), strict=True
        ):
            filled = tuple(text for cell in cells if pd.notna(cell) and (text := _text(cell)))
            kinds = [kind_of(cell) for cell in filled]
            if filled and filled == layout.header:
                restarts.append(int(row))
            is_remark = len(layout.names) > 1 and kinds in ([], [Kind.TEXT])
            dropped[row] = is_remark or filled in layout.above
            if not dropped[row] and Kind.TEXT in kinds and numberless[row]:
                if row > last_numbers:
                    dropped[row] = set(kinds) == {Kind.TEXT} and len(filled) > 1  # a footer
                elif self._is_another_header(filled, kinds):
                    raise RbfpsoError(
                        f"a second, different header ({', '.join(filled)}) stands among the rows; "
                        "save each table as its own file, or pass over the first with --skip N"
                    )
        return dropped, restarts

    def _is_another_header(self, cells: tuple[str, ...], kinds: list[Kind]) -> bool:
        layout = self.layout
        if len(set(cells)) < max(2, len(layout.header or layout.names)):
            return False
        if cells[1:] == layout.header[1:]:  # the same one, on the line that a restart cut off
            return False
        shares_a_name = not set(cells).isdisjoint(layout.header)
        return shares_a_name or (layout.separator != SPACES and set(kinds) == {Kind.TEXT})


def _pandas_separator(layout: Layout) -> str:
    return r"\s+" if layout.separator == SPACES else layout.separator


def _is_large_and_ended(path: FilePath) -> bool:
    file = Path(path)
    if str(path) == "-" or not file.is_file() or file.stat().st_size < _LARGE_BYTES:
        return False
    with file.open("rb") as stream:
        stream.seek(-1, io.SEEK_END)
        return stream.read() == b"\n"


def _text(cell: object) -> str:
    return f"{cell:g}" if isinstance(cell, float) else str(cell).strip()
