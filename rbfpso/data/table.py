"""Named columns of numbers, as a file or a data frame gave them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from rbfpso.data.cells import Kind, ambiguous_number, kind_of, kinds_of, number, plain, shown_mark
from rbfpso.data.dataset import Floats, Ints
from rbfpso.data.reading import Reading
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_COLUMNS, MAX_ROWS, check_limit
from rbfpso.names import find_column, matching_columns

Messages = tuple[tuple[int, str], ...]  # lines among the rows, each with the row below it

_TEXT_SHARE = 0.8  # of the cells that hold anything; below it, text is just a bad cell


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: Floats  # NaN wherever there is no number
    written: pd.Series | None = None  # the cells, if any is text or a stamp, or if asked for
    is_stamps: bool = False  # whether they are dates or times
    texts: int = 0  # the cells that hold text
    example: str = ""  # one of them
    ambiguity: str = ""  # why the numbers may be misread
    unit: str = ""  # from a row of units
    is_setting: bool = False  # whether it comes from lines like gain=2, around the rows
    is_of_a_map: bool = False  # whether it is an axis of a map, or its cells

    @property
    def count(self) -> int:
        return len(self.values) - int(np.count_nonzero(np.isnan(self.values)))

    @property
    def is_text(self) -> bool:
        return self.texts > 0 and self.texts >= _TEXT_SHARE * (self.texts + self.count)

    @property
    def cells(self) -> pd.Series:
        """As written, or all blank in a column of nothing but numbers."""
        return pd.Series("", range(len(self.values))) if self.written is None else self.written

    def rows(self, part: slice | Ints) -> Self:
        written = None if self.written is None else self.written.iloc[part].reset_index(drop=True)
        return replace(self, values=self.values[part], written=written)


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    columns: list[Column]
    messages: Messages = ()
    notes: list[str] = field(default_factory=list)
    sha256: str | None = None  # of the file's bytes, if it was read whole

    def __len__(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def rows(self, start: int, end: int, step: int = 1) -> Self:
        columns = [column.rows(slice(start, end, step)) for column in self.columns]
        messages = tuple((row - start, text) for row, text in self.messages if start <= row <= end)
        return replace(self, columns=columns, messages=messages if step == 1 else ())

    def column(self, name: str) -> Column:
        try:
            return self.columns[find_column(name, self.names)]
        except RbfpsoError as error:
            raise self.refusal(str(error)) from None

    def refusal(self, cause: str) -> RbfpsoError:
        return RbfpsoError(f"{self.source}: {cause}")

    def numbers(self, name: str) -> Floats:
        """The values of a column that is needed, or the reason why there are none to trust."""
        column = self.column(name)
        if column.ambiguity:
            raise self.refusal(f"in {column.name!r}, {column.ambiguity}")
        if column.is_stamps:
            raise self.refusal(f"{column.name!r} holds time stamps, not numbers")
        if column.is_text:
            raise self.refusal(
                f"{column.name!r} holds text, such as {column.example!r}; inputs and targets must "
                "be numbers"
            )
        return column.values

    def remarks(self, names: Sequence[str]) -> list[str]:
        """What a user should know of how these columns were read."""
        return self.notes + [
            f"{column.name!r} has text, such as {column.example!r}, in {column.texts:,} of its "
            "cells, which count as missing"
            for column in map(self.column, names)
            if column.texts
        ]


def join(blocks: Iterable[Table]) -> Table:
    """The blocks of one file, end to end."""
    parts: list[list[Column]] = []
    messages: list[tuple[int, str]] = []
    rows = 0
    for block in blocks:
        parts = parts or [[] for _ in block.columns]
        for part, column in zip(parts, block.columns, strict=True):
            part.append(column)
        messages += [(rows + row, text) for row, text in block.messages]
        rows += len(block)
    columns = [_joined(parts.pop(0)) for _ in range(len(parts))]  # freeing each as it is copied
    return replace(block, columns=columns, messages=tuple(messages))


def _joined(parts: list[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    is_written = any(part.written is not None for part in parts)
    return replace(
        parts[0],
        values=np.concatenate([part.values for part in parts]),
        written=pd.concat([p.cells for p in parts], ignore_index=True) if is_written else None,
        texts=sum(part.texts for part in parts),
        example=next((part.example for part in parts if part.example), ""),
        ambiguity=next((part.ambiguity for part in parts if part.ambiguity), ""),
    )


def frame_table(frame: pd.DataFrame, reading: Reading, labels: Sequence[str]) -> Table:
    """The columns named in `labels` are kept as text."""
    check_limit(len(frame), MAX_ROWS, "rows")
    check_limit(frame.shape[1], MAX_COLUMNS, "columns")
    names = [str(label).strip() for label in frame.columns]
    texts = {i for name in labels for i in matching_columns(name, names)}
    columns = [
        label_column(name, cells) if i in texts else _typed(name, cells, reading)
        for i, (name, (_, cells)) in enumerate(zip(names, frame.items(), strict=True))
    ]
    return Table("the data", columns)


def _typed(name: str, cells: pd.Series, reading: Reading) -> Column:
    if cells.dtype.kind == "c":
        raise RbfpsoError(f"{name!r} must hold real numbers, not complex ones")
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    first = cells.dropna().head(1).tolist() if cells.dtype.kind in "MO" else []
    if first and kind_of(str(first[0])) is Kind.STAMP:
        return stamp_column(name, cells.reset_index(drop=True))
    if first and not isinstance(first[0], Hashable):  # a list in each cell
        cells = cells.astype(str)
    return to_column(name, cells, reading)


def stamp_column(name: str, cells: pd.Series) -> Column:
    stamps = cells.astype(str).where(cells.notna(), "") if cells.hasnans else cells.astype(str)
    return Column(name, np.broadcast_to(np.nan, len(cells)), stamps, is_stamps=True)


def label_column(name: str, cells: pd.Series) -> Column:
    """Cells kept as text, so that 007 is not 7. A frame's 7.0 is 7, as a gap made it a float."""
    index, distinct = pd.factorize(cells)
    texts = [
        str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
        for cell in distinct.tolist()
    ]
    labels = pd.Series(np.array([*texts, ""], object)[index], dtype=object)
    return Column(name, np.broadcast_to(np.nan, len(cells)), labels)


def to_column(name: str, cells: pd.Series, reading: Reading, mark: str | None = None) -> Column:
    """`mark` is the decimal mark of the file as a whole; a column may prove another."""
    if cells.dtype.kind in "biuf":
        return Column(name, _without_codes(cells.to_numpy(np.float64), reading.missing))
    # Each spelling is read once. The last one stands for the cells that are empty.
    index, distinct = pd.factorize(cells)
    spellings = [str(cell).strip().replace("\0", "") for cell in distinct.tolist()] + [""]
    kinds = kinds_of(spellings)
    numbers = {i: plain(spellings[i]) for i, kind in enumerate(kinds) if kind is Kind.NUMBER}
    mark = reading.decimal or shown_mark(numbers.values()) or mark
    readings = np.full(len(spellings), np.nan)
    readings[list(numbers)] = np.array([number(n, mark or ".") for n in numbers.values()], float)
    is_text = np.isnan(readings) & [kind is not Kind.NO_VALUE for kind in kinds]
    if absent := {plain(code).casefold() for code in reading.missing}:
        is_text &= [plain(cell).casefold() not in absent for cell in spellings]
    texts = np.flatnonzero(is_text)  # the middle one is more typical than the first
    return Column(
        name,
        _without_codes(readings[index], reading.missing),
        pd.Series(np.array(spellings, object)[index], dtype=object) if len(texts) else None,
        texts=int(is_text[index].sum()),
        example=spellings[texts[(len(texts) - 1) // 2]][:60] if len(texts) else "",
        ambiguity="" if mark else ambiguous_number(n for n in numbers.values() if "," in n),
    )


def _without_codes(values: Floats, missing: Sequence[str]) -> Floats:
    """The user's codes are compared as numbers, so that -200 also stands for -200.0."""
    absent = np.isinf(values)
    for code in {number(plain(code).replace(",", "."), ".") for code in missing} - {None}:
        with np.errstate(over="ignore"):
            absent |= (values == code) | (values == np.float32(code))  # as a float32 holds it
    return np.where(absent, np.nan, values) if absent.any() else values
