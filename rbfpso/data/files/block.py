"""The block of numbers in a sheet, and rows of headings that could be an axis."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rbfpso.data.cells import number, plain
from rbfpso.data.dataset import Floats, Ints, Labels
from rbfpso.data.files.rows import SPACES, could_be_names
from rbfpso.data.files.sheet import Sheet

FEWEST_LEVELS = 3  # of an axis: two numbers rise or fall whatever they are

# A heading that is a number among words, such as 10g, T=25, "Flow at 2 bar" or "5 m/s2".
_LEVEL = re.compile(r"(\D*?)((?:(?<![^\W_])[-+−])?\d+(?:[.,]\d+)?)(\D*(?:[-^]?[123]\W?)?)")


class Unfolded(NamedTuple):
    rows: list[Sequence[str]]  # the names, and then the cells as they were written
    layout: str  # what the user is told that the file was read as
    has_axes: bool = False  # whether its inputs are a map's axes, whatever their names


@dataclass(frozen=True, eq=False)
class Axis:
    """Headings that differ only in a number."""

    values: Floats
    before: str = ""  # the words on either side of that number
    after: str = ""

    @classmethod
    def ending(cls, cells: Sequence[str], mark: str) -> Self:
        """The longest run of such headings at the end of `cells`."""
        values: list[float] = []
        words = "", ""
        for cell in reversed(cells):
            value, around = number(plain(cell), mark), ("", "")
            if value is None and (level := _LEVEL.fullmatch(cell)):
                value = number(plain(level[2]).replace(",", "."), ".")
                around = level[1].strip(), level[3].strip()
            if value is None or np.isinf(value) or (values and around != words):
                break
            values.append(value)
            words = around
        return cls(np.array(values[::-1]), *words)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_bare(self) -> bool:
        return not (self.before or self.after)

    @property
    def is_setting(self) -> bool:
        """Whether each heading is a value with its unit or its name, as 10g and T=25 are."""
        return self.before.endswith(("=", "@", " at")) if self.before else bool(self.after)

    @property
    def is_count(self) -> bool:
        """Whether it may only number the columns or the rows, as 0, 1, 2 and ch1, ch2 do."""
        counts = self.values[0] in (0, 1) and (np.diff(self.values) == 1).all()
        return bool(counts) and not self.is_setting

    @property
    def name(self) -> str:
        is_named = self.before.endswith("=") or not self.after
        return (self.before if is_named else self.after).strip(" _=:@()[]")


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of a sheet, as far as the column `end`."""

    sheet: Sheet
    rows: Ints
    end: int | None = None

    @classmethod
    def of(cls, sheet: Sheet) -> Self | None:
        """From the first row that is over half full of numbers to the last, with its neighbours."""
        counts, words = sheet.has_number.sum(axis=1), sheet.has_words.sum(axis=1)
        wide = np.flatnonzero((2 * counts > counts.max(initial=0)) & (counts > 1))
        if not len(wide):
            return None
        # A map may have gaps, and a folded curve seldom fills its first row or its last.
        is_data, adjoins = (counts > 0) & (words == 0), np.diff(sheet.lines) == 1
        first, last = wide[0], wide[-1]
        while first and is_data[first - 1] and adjoins[first - 1]:
            first -= 1
        while last < len(adjoins) and is_data[last + 1] and adjoins[last]:
            last += 1
        rows = first + np.flatnonzero((2 * counts > words)[first : last + 1])
        return cls(sheet, rows) if len(rows) else None

    @cached_property
    def columns(self) -> Ints:
        """Those that hold numbers."""
        return np.flatnonzero(self.sheet.has_number[self.rows, : self.end].any(axis=0))

    @cached_property
    def cells(self) -> Labels:
        return self.sheet.cells[np.ix_(self.rows, self.columns)]

    @cached_property
    def numbers(self) -> Floats:
        return self.sheet.numbers[np.ix_(self.rows, self.columns)]

    @cached_property
    def labels(self) -> list[str]:
        """The first cell of each row, if every row starts with words."""
        starts = (self.sheet.cells[self.rows] != "").argmax(axis=1)
        is_labelled = self.sheet.has_words[self.rows, starts].all()
        return list(self.sheet.cells[self.rows, starts]) if is_labelled else []

    def below(self, row: int) -> Self:
        return replace(self, rows=self.rows[self.rows > row])

    def headings_above(self, row: int) -> list[list[str]]:
        """The rows above this one that have about a cell for each column, from the top down."""
        width = len(self.columns)
        # Between spaces, the words of a title look like names, unless there are too many.
        most = width if self.sheet.separator == SPACES else np.inf
        rows = (self.sheet.filled(above) for above in range(row))
        return [cells for cells in rows if width - 1 <= len(cells) <= most]

    def has_names_above(self, row: int) -> bool:
        return any(map(could_be_names, self.headings_above(row)))
