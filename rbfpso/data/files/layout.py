"""From the first lines of a file, how to read it: where the table starts, and under what names.

rows.py finds the separator and the table's first block of rows. Above that block may stand titles,
settings, names and units, in any order. The names are the likeliest row of the nearest run of
words that has a cell for each column, and the row below them gives the units. The decimal mark is
whichever the cells prove. The result is a `FileLayout`, with which body.py parses the rest.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from rbfpso.data.cells import Kind, ambiguous_number, plain, shown_mark
from rbfpso.data.files.rows import (
    PROSE,
    SPACES,
    STATEMENT,
    Block,
    Row,
    Shape,
    could_be_names,
    separated_rows,
    table_blocks,
)
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_COLUMNS, check_limit

_UNIT = re.compile(
    r"[(\[].*[)\]]|[-=]+|[%1]|°.?|deg ?[CF]?|\S{1,4}/\S{1,4}|%RH"
    r"|[pnuµμmchkMG]?(?:[smgAVWNKCFJTLΩ]|Pa|Hz|Nm|bar|[Oo]hm)[23²³]?"
    r"|(?i:rpm|ppm|psi|dB|sec|min|rad|lux|raw|adc|lsb|percent|celsius|kelvin"
    r"|(?:micro|milli|kilo)?"
    r"(?:count|second|degree|volt|amp|ampere|watt|newton|pascal|ohm|(?:met|lit)(?:er|re))s?)"
)
_ROWS_FOR_MARKS = 300
_FEWEST_WAVELENGTHS = 4  # if they have fractions or a word before them; fewer rise by chance
_FEWEST_COMPARED = 8  # distinct values: fewer show no range for a name to lie outside


@dataclass(frozen=True)
class FileLayout:
    separator: str
    is_padded: bool  # whether spaces may lead a cell, which halves the speed of parsing
    shape: Shape
    first_line: int  # of the data
    names: tuple[str, ...]
    heading: tuple[str, ...]  # the header's filled cells, as written
    units: dict[int, str]  # by column, from the row below the names
    above: frozenset[tuple[str, ...]]  # the rows before the data, which a restart may repeat
    has_comments: bool  # False where it is the data rows that start like comments
    decimal: str | None  # None where nothing proves it
    ambiguities: dict[int, str]  # by column, why its 1.234 may well be 1234


def find_layout(lines: list[str], decimal: str | None) -> FileLayout:
    """The layout of the table that starts somewhere in `lines`. `decimal` is the user's mark."""
    separator, rows = separated_rows(lines, decimal)
    if not (numbered := [row for row in rows if Kind.NUMBER in row.kinds]):
        last = next((line for line in reversed(lines) if line.strip()), "")
        raise RbfpsoError(f"no row of plain numbers was found, only lines like {last[:50]!r}")
    has_comments = not all(row.comment for row in numbered[len(numbered) // 2 :])
    comments = [row for row in rows if has_comments and row.comment]
    body = [row for row in rows if not (has_comments and row.comment)]
    shape = Shape.of(body)
    blocks = table_blocks(body, shape)
    header, units, first_line = _HeaderSearch(lines, separator, shape, blocks[0]).find(comments)

    data = [row for block in blocks for row in block.rows if row.line >= first_line]
    data = data[:: len(data) // _ROWS_FOR_MARKS + 1]
    if not header:
        _refuse_numeric_preamble(blocks)
        _refuse_ragged(data if separator == "," else [])
    width = max(len(header), shape.measured[-1] + 1) if header else len(shape.kinds)
    check_limit(width, MAX_COLUMNS, "columns")
    columns = [[plain(row.cells[i]) for row in data if i < len(row.cells)] for i in range(width)]
    marks = {shown_mark(cells) for cells in columns} - {None}
    # Where a comma would be free to be the mark, 1.200 beside 980 may have a thousands point.
    undecided = columns if separator in ";\t" and not decimal and not marks else []
    return FileLayout(
        separator=separator,
        is_padded=any(f"{separator} " in line or ' "' in line for line in lines),
        shape=shape,
        first_line=first_line,
        names=_names(header, width),
        heading=tuple(filter(None, header)),
        units=dict(enumerate(units)),
        above=frozenset(row.filled for row in rows if row.line < first_line),
        has_comments=has_comments,
        decimal=decimal or (marks.pop() if len(marks) == 1 else None),
        ambiguities={
            i: ambiguous_number(c) for i, c in enumerate(undecided) if any(map(str.isdigit, c))
        },
    )


def _refuse_numeric_preamble(blocks: list[Block]) -> None:
    """Rows without names, and then named ones of another width: either may be the table."""
    for block in blocks[1:]:
        for names in block.above:
            if names.width == block.rows[0].width != blocks[0].rows[-1].width:
                raise RbfpsoError(
                    f"rows of numbers with no names come before the names in line {names.end}; "
                    f"if the table starts there, give --skip {names.line}"
                )


def _refuse_ragged(rows: list[Row]) -> None:
    """Commas inside some of the numbers shift cells, and with no header nothing else shows it."""
    counts = Counter(len(row.cells) for row in rows).most_common()
    if len(counts) > 1 and counts[1][1] > max(2, len(rows) // 10):
        raise RbfpsoError(
            f"some rows have {counts[0][0]} cells and others {counts[1][0]}; if numbers hold "
            "commas, save the file with semicolons, and otherwise name the columns in a header"
        )


def _names(header: tuple[str, ...], width: int) -> tuple[str, ...]:
    """A column with no name is c1, c2, ..., or before the first name, an index as in pandas."""
    names = [unicodedata.normalize("NFC", name) for name in header]
    names += [""] * (width - len(names))
    first_named = next((i for i, name in enumerate(names) if name), 0)
    return tuple(
        name or (f"Unnamed: {i}" if i < first_named else f"c{i + 1}")
        for i, name in enumerate(names)
    )


@dataclass(frozen=True)
class _HeaderSearch:
    """For the nearest line of names above a table's first block, among titles and units."""

    lines: list[str]
    separator: str
    shape: Shape
    block: Block

    def find(self, comments: list[Row]) -> tuple[tuple[str, ...], tuple[str, ...], int]:
        """The names and the units, either of which may be empty, and the first line of data."""
        first = self.block.rows[0]
        if not self.block.above and _is_header_of_numbers(first, Block([], self.block.rows[1:])):
            return first.cells, (), first.end
        # A capture may begin in the middle of a line.
        last = self.shape.measured[-1]
        start = next((row for row in self.block.rows if len(row.cells) > last), first).line
        for row in reversed(self.block.above):
            if not self._is_bad_data(row):
                break
            start = row.line
        # numpy.savetxt writes its names as a comment.
        for above in (_without_settings(self.block.above, start), comments):
            run = self._nearest_run([self._aligned(row) for row in above if row.line < start])
            if fitting := [row for row in run if self._fits(row)]:
                names = max(fitting, key=self._likeness)
                units = next((row.cells for row in run if row.line > names.line), ())
                end = max(row.end for row in self.block.above + comments if row.line < start)
                return names.cells[: names.width], units, end
            if run and above is not comments and run[-1].end == start:
                self._refuse_misfit(run[-1])
        return (), (), start

    def _is_bad_data(self, row: Row) -> bool:
        """Rows with missing cells, or a word in one, may come before the first sound one."""
        if len(row.cells) < self.shape.width:
            return False
        if Kind.TEXT not in self.shape.found_in(row):
            return Kind.TEXT not in row.kinds and not _is_units(row)
        return bool(self.block.names) and self.block.resembles(row) and not self._is_heading(row)

    def _is_heading(self, row: Row) -> bool:
        words, numbers = map(self.shape.found_in(row).count, (Kind.TEXT, Kind.NUMBER))
        return Kind.STAMP not in row.kinds and (words > numbers or (not numbers and _is_units(row)))

    def _nearest_run(self, rows: list[Row]) -> list[Row]:
        """The last run of adjacent rows of words, which may hold numbers, as in nm,400,500."""
        # Without a separator to give them away, titles look like names, so they end the search.
        if self.separator == SPACES:
            wide = [row for row in rows if not STATEMENT.match(self.lines[row.line])]
        else:
            wide = [row for row in rows if row.width >= min(2, self.shape.width)]
        headings = [row for row in wide if self._is_heading(row)]
        run = headings[-1:]
        for row in reversed(headings[:-1]):
            if row.end != run[0].line and not _is_units(run[0]) and could_be_names(run[0].filled):
                break
            run.insert(0, row)
        numbered = [row for row in wide if not row.comment and _has_numbered_names(row)]
        if len(numbered) == 1 and numbered[0].end == (run or self.block.rows)[0].line:
            return numbered + run
        return run

    def _aligned(self, row: Row) -> Row:
        """The row with one name for each column, where there is a way to read it so."""
        if row.width == self.shape.width - 1 and self._has_row_names(row):
            return replace(row, cells=("", *row.cells))
        if self.separator in (SPACES, "\t") and not self._fits(row):
            text = self.lines[row.line].strip().lstrip("#/% " if row.comment else "")
            gaps = [r"\s*\t\s*|\s{2,}", r"\s+(?![(\[])"]  # wide ones; units stay with names
            for gap in gaps if self.separator == SPACES else gaps[:1]:
                if len(cells := re.split(gap, text)) == self.shape.width:
                    return replace(row, cells=tuple(cells))
        return row

    def _has_row_names(self, header: Row) -> bool:
        """R and pandas write no name above their row names, which a title must not be taken for."""
        if Kind.NUMBER in header.kinds or Kind.STAMP in header.kinds or header.width < 2:
            return False
        if self.shape.kinds[0] is not Kind.NUMBER:
            return True
        first = self.block.rows[0]
        above, below = self.lines[header.line], self.lines[first.line]
        indented = above.startswith(" ") and not below.startswith(" ")
        quoted = above.startswith('"') and below.startswith('"')
        return first.cells[0].isdigit() and (quoted or indented or self.separator == "\t")

    def _likeness(self, row: Row) -> tuple[int, ...]:
        """A key that is greatest for the row of names, among the rows of one run.

        It starts with a rank: 2 for words, 1 for a word and numbers, as in nm,400,500, 0 for units
        and −1 for a setting. Among words, names are all different and terse. They come above
        descriptions, but below titles.
        """
        width = self.shape.width
        if _is_units(row) and not _has_numbered_names(row):
            return (0, -row.line)
        if not self._is_heading(row):
            return (1,) if width > 2 or row.cells[1] == "1" else (-1,)
        distinct = len(set(row.cells[:width]) - {""})
        if width < 3 or self.separator == SPACES:
            return (2, distinct, could_be_names(row.filled), row.line)
        wordy = sum(" " in cell for cell in row.cells) + row.kinds.count(Kind.NUMBER)
        line, data = self.lines[row.line], self.lines[self.block.rows[0].line]
        gap = f"{self.separator} "  # between all the parts of a title like "Bench 3, run 2, Ann"
        is_title = line.count(gap) >= row.width - 1 and gap not in data
        return (2, distinct, not is_title, row.width == width, -wordy, -row.line)

    def _fits(self, row: Row) -> bool:
        if all(map(PROSE.search, row.filled)):
            return False
        if self.separator == SPACES:
            return row.width == self.shape.width
        return row.width > self.shape.columns(Kind.NUMBER)[-1]

    def _refuse_misfit(self, row: Row) -> None:
        if self.separator != SPACES and could_be_names(row.filled):
            commas = "save decimal commas with semicolons; " if self.separator == "," else ""
            raise RbfpsoError(
                f"line {row.line + 1} has {row.width} names but the rows below have "
                f"{self.shape.width} cells; {commas}name every column, or pass over a title with "
                f"--skip {row.end}"
            )


def _without_settings(rows: list[Row], start: int) -> list[Row]:
    """Operator,Ann is no line of names in a paragraph that ends like Gain,2 or Width,10,mm."""
    taken = {row.line for row in rows} | {start}
    for before, last in pairwise(rows):
        values = [i for i, kind in enumerate(last.kinds) if kind in (Kind.NUMBER, Kind.STAMP)]
        is_setting = values == [1] and last.width <= 3 and last.line < start
        if is_setting and before.end == last.line and last.end not in taken:
            rows = [row for row in rows if row.line > last.line or row.width > last.width]
    return rows


def _is_units(row: Row) -> bool:
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in row.filled) > len(row.filled)


def _has_numbered_names(row: Row) -> bool:
    """A word, then rising whole numbers: channels or wavelengths."""
    numbers = [int(cell) for cell in row.filled[1:] if cell.isdecimal()]
    rising = numbers == sorted(set(numbers)) and 2 * len(numbers) >= len(row.filled)
    return row.kinds[0] is Kind.TEXT and rising


def _is_header_of_numbers(row: Row, below: Block) -> bool:
    """Whether a first line is names like pandas' 0,1,2, or like the wavelengths 400,500,600."""
    names = list(row.values.values())
    are_whole = all(row.cells[i].isdecimal() for i in row.values)
    if len(names) < (2 if are_whole and len(names) == len(row.filled) else _FEWEST_WAVELENGTHS):
        return False
    if names == list(range(len(names))):
        if row.width == 2:  # also a likely point of a curve, but pandas would write it 0.0,1.0
            return bool(below.rows) and all("." in cell for r in below.rows for cell in r.filled)
        return [each.cells[0] for each in [row, *below.rows[:2]]] != ["0", "1", "2"]  # else a sweep
    far = sum(
        not is_near and len(below.columns[i]) >= _FEWEST_COMPARED
        for i, is_near in below.are_near(row, spans=3).items()
    )
    return names == sorted(set(names)) and 2 * far > len(names)
