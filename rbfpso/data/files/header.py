"""Telling the row of column names from the titles, units and comments around it."""

import re
from dataclasses import dataclass, replace

from rbfpso.data.files.cells import Kind, number
from rbfpso.data.files.rows import SPACES, Row
from rbfpso.errors import RbfpsoError

_UNIT = re.compile(
    r"[(\[].*[)\]]|[-=]+|[%1]|°.?|deg ?[CF]?|\S{1,4}/\S{1,4}|%RH"
    r"|[pnuµμmchkMG]?(?:[smgAVWNKCFJTLΩ]|Pa|Hz|Nm|bar|[Oo]hm)[23²³]?"
    r"|(?i:rpm|ppm|psi|dB|sec|min|rad|lux|raw|adc|lsb|percent|celsius|kelvin"
    r"|(?:micro|milli|kilo)?"
    r"(?:count|second|degree|volt|amp|ampere|watt|newton|pascal|ohm|(?:met|lit)(?:er|re))s?)"
)
_FEWEST_COMPARED = 8


@dataclass(frozen=True)
class HeaderSearch:
    """What is known of a table before its header is."""

    lines: list[str]
    separator: str
    width: int
    numeric: list[int]  # the columns that hold numbers
    first: Row  # the first row that is surely data

    def find(self, rows: list[Row]) -> tuple[tuple[str, ...], int]:
        """The names, if `rows` up to the first has any, and the line at which the data starts."""
        if _is_header_of_numbers(rows[0], rows[1:]):
            return rows[0].cells, rows[0].end
        above = [self._aligned(row) for row in rows if row.line < self.first.line]
        uncommented = [row for row in above if not row.comment]
        start = self._start_of_data(uncommented)
        for candidates in (uncommented, above):  # numpy.savetxt writes its header as a comment
            headings = self._last_headings([row for row in candidates if row.line < start])
            if fitting := [row for row in headings if self._fits(row)]:
                names = [row for row in fitting if not _is_units(row)] or fitting[:1]
                header = max(names, key=self._likeness)
                # After an early restart, the header found is not the first of its kind.
                earliest = next((row for row in above if row.cells == header.cells), header)
                return header.cells[: header.width], headings[-1].end - header.end + earliest.end
            if headings and candidates is uncommented and headings[-1].end == start:
                self._refuse_misfit(headings[-1])
        return (), start

    def _start_of_data(self, above: list[Row]) -> int:
        """Rows with a missing or a bad cell may come before the first sure one."""
        start = self.first.line
        for row in reversed(above):
            if row.count(Kind.TEXT, self.numeric) or self._is_heading(row):
                break
            if row.width > 1 or row.kinds[0] is not Kind.TEXT:
                start = row.line
        return start

    def _is_heading(self, row: Row) -> bool:
        words, numbers = row.count(Kind.TEXT, self.numeric), row.count(Kind.NUMBER, self.numeric)
        return Kind.STAMP not in row.kinds and (words > numbers or (not numbers and _is_units(row)))

    def _last_headings(self, rows: list[Row]) -> list[Row]:
        """The last run of adjacent rows of words."""
        # Without a separator to give them away, titles look like headers, so they end the search.
        least = 1 if self.separator == SPACES else min(2, self.width)
        wide = [row for row in rows if row.width >= least]
        headings = [row for row in wide if self._is_heading(row)]
        if not headings:  # names like nm,400,500
            last = [row for row in wide[-1:] if not row.comment and row.end == self.first.line]
            return [row for row in last if row.count(Kind.TEXT, self.numeric)]
        run = [headings.pop()]
        while headings and (headings[-1].end == run[0].line or _is_units(run[0])):
            run.insert(0, headings.pop())
        return run

    def _aligned(self, row: Row) -> Row:
        """The row with one name for each column, where there is a way to read it so."""
        if row.width == self.width - 1 and self._has_row_names(row):
            return replace(row, cells=("", *row.cells))
        if self.separator == SPACES and row.width > self.width:
            text = self.lines[row.line].strip().lstrip("#/% " * row.comment)
            for gap in (r"\s*\t\s*|\s{2,}", r"\s+(?![(\[])"):  # wide gaps; units stay with names
                if len(cells := re.split(gap, text)) == self.width:
                    return replace(row, cells=tuple(cells))
        return row

    def _has_row_names(self, header: Row) -> bool:
        """R and pandas write no name above their row names, which a title must not be taken for."""
        if Kind.NUMBER in header.kinds or Kind.STAMP in header.kinds:
            return False
        if 0 not in self.numeric:
            return True
        above, below = self.lines[header.line], self.lines[self.first.line]
        indented = above.startswith(" ") and not below.startswith(" ")
        quoted = above.startswith('"') and below.startswith('"')
        return self.first.cells[0].isdigit() and (quoted or indented or self.separator == "\t")

    def _likeness(self, row: Row) -> tuple[int, ...]:
        """Names are all different and terse. They come above descriptions, but below settings."""
        distinct = min(len(set(row.filled)), self.width)
        wordy = sum(" " in cell for cell in row.cells) + row.kinds.count(Kind.NUMBER)
        may_be_prose = self.width < 3 or self.separator == SPACES
        return (distinct, row.line) if may_be_prose else (distinct, -wordy, -row.line)

    def _fits(self, row: Row) -> bool:
        if self.separator == SPACES:
            return row.width == self.width
        return row.width > self.numeric[-1]

    def _refuse_misfit(self, row: Row) -> None:
        if self.separator != SPACES:
            commas = "save decimal commas with semicolons; " if self.separator == "," else ""
            raise RbfpsoError(
                f"line {row.line + 1} has {row.width} names but the rows below have {self.width} "
                f"cells; {commas}name every column, or pass over a title with --skip {row.end}"
            )


def _is_units(row: Row) -> bool:
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in row.filled) > len(row.filled)


def _is_header_of_numbers(row: Row, below: list[Row]) -> bool:
    """Whether a first line is names like pandas' 0,1,2, or like the wavelengths 400,500,600."""
    if len(row.filled) < 2 or not all(map(str.isdecimal, row.filled)):
        return False
    names = [float(cell) for cell in row.filled]
    columns = list(zip(*(later.cells for later in below), strict=False))
    if names == list(range(len(names))):
        if row.width == 2:  # also a likely point of a curve, but pandas would write it 0.0,1.0
            return bool(columns) and all("." in cell for cells in columns for cell in cells)
        return [each.cells[0] for each in [row, *below[:2]]] != ["0", "1", "2"]  # else a sweep
    far = sum(map(_lies_far_from, names, columns))
    return names == sorted(set(names)) and 2 * far > len(names)


def _lies_far_from(value: float, cells: tuple[str, ...]) -> bool:
    readings = (number(cell.replace(",", "."), ".") for cell in cells)
    values = sorted({reading for reading in readings if reading is not None})
    if len(values) < _FEWEST_COMPARED:
        return False
    return max(values[0] - value, value - values[-1]) > 3 * (values[-1] - values[0])
