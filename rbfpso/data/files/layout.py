"""Finding the table in the first lines of a file."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

from rbfpso.data.files.cells import Kind, is_ambiguous, plain, shown_mark
from rbfpso.data.files.header import HeaderSearch
from rbfpso.data.files.rows import Row, choose_separator, split_rows
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_COLUMNS, check_limit

_SEP_LINE = re.compile(r'"?sep=([,;|:\t ])"?[,;\t ]*', re.IGNORECASE)
_QUOTED_LENGTH = 50
_SURE_RUN = 3  # rows of numbers, one after another: fewer may belong to a preamble


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...]
    header: tuple[str, ...]  # its filled cells, as written; empty for a file with none
    first_line: int  # of the data, from 0
    above: frozenset[tuple[str, ...]]  # the rows before the data, which a restart may repeat
    has_comments: bool  # False where it is the data rows that start like comments
    stamps: frozenset[int]  # the columns of dates and times
    decimal: str | None  # None where nothing proves it
    doubtful_points: frozenset[int]  # the columns in which 1.234 may well be 1234


def find_layout(lines: list[str], decimal: str | None) -> Layout:
    """The layout of the table that starts somewhere in `lines`. `decimal` is the user's mark."""
    if stated := _SEP_LINE.fullmatch(lines[0]):
        return _layout(["", *lines[1:]], stated[1], decimal)
    separator = choose_separator(lines)
    if separator == "," and _is_one_column(lines, decimal):
        separator = ";"
    return _layout(lines, separator, decimal)


def _is_one_column(lines: list[str], decimal: str | None) -> bool:
    """Whether 21,5 is one number: under a single name, or if the user says so."""
    others = [line for line in lines if line and not re.fullmatch(r"-?\d+(,\d+)?", line.strip())]
    if any("," in line for line in others):
        return False
    return decimal == "," or (len(others) == 1 and len(others[0].split()) == 1)


def _layout(lines: list[str], separator: str, decimal: str | None) -> Layout:
    rows = split_rows(lines, separator)
    numbered = [row for row in rows if Kind.NUMBER in row.kinds]
    if not numbered:
        last = next((line for line in reversed(lines) if line.strip()), "")
        raise RbfpsoError(
            f"no row of plain numbers was found, only lines like {last[:_QUOTED_LENGTH]!r} "
            "(--skip N passes over a long preamble)"
        )
    has_comments = not all(row.comment for row in numbered[len(numbered) // 2 :])
    body = [row for row in rows if not (has_comments and row.comment)]
    numbered = [row for row in body if Kind.NUMBER in row.kinds]
    width = _usual_width(numbered)
    check_limit(width, MAX_COLUMNS, "columns")
    typical = [row for row in numbered if row.width == width]
    numeric = _columns_of(Kind.NUMBER, typical) or [typical[-1].kinds.index(Kind.NUMBER)]
    first = _first_sure_row(body, width, numeric) or typical[0]
    header, first_line = HeaderSearch(lines, separator, width, numeric, first).find(rows)

    data = [row for row in numbered if row.line >= first_line]
    if separator == "," and not header:
        _refuse_ragged(data)
    width = max(len(header), width) if header else min(len(row.cells) for row in typical)
    check_limit(width, MAX_COLUMNS, "columns")
    columns = [[plain(row.cells[i]) for row in data if i < len(row.cells)] for i in range(width)]
    marks = {shown_mark(cells) for cells in columns} - {None}
    doubtful = separator in ";\t" and not decimal and not marks
    return Layout(
        separator=separator,
        names=_names(header, width),
        header=tuple(name for name in header if name),
        first_line=first_line,
        above=frozenset(row.filled for row in rows if row.line < first_line),
        has_comments=has_comments,
        stamps=frozenset(_columns_of(Kind.STAMP, typical)),
        decimal=decimal or (marks.pop() if len(marks) == 1 else None),
        doubtful_points=frozenset(i for i in range(width) if doubtful and _is_grouped(columns[i])),
    )


def _refuse_ragged(rows: list[Row]) -> None:
    """Commas inside some of the numbers shift cells, and with no header nothing else shows it."""
    (usual, _), *others = Counter(len(row.cells) for row in rows).most_common()
    if others and others[0][1] > max(2, len(rows) // 10):
        raise RbfpsoError(
            f"some rows have {usual} cells and others {others[0][0]}; if numbers hold commas, "
            "save the file with semicolons, and otherwise name the columns in a header"
        )


def _usual_width(rows: list[Row]) -> int:
    """Judged by the last third of the rows, because a preamble may hold numbers too."""
    counts = Counter(row.width for row in rows)
    late = Counter(row.width for row in rows[-max(3, len(rows) // 3) :])
    return max(late, key=lambda width: (late[width], counts[width], width))


def _columns_of(kind: Kind, rows: list[Row]) -> list[int]:
    """The columns in which most cells that have a value are of this kind."""
    kinds = zip(*(row.kinds for row in rows), strict=False)
    return [
        i
        for i, column in enumerate(kinds)
        if 2 * column.count(kind) > len(column) - column.count(Kind.NO_VALUE)
    ]


def _first_sure_row(rows: list[Row], width: int, numeric: list[int]) -> Row | None:
    """The first complete row that starts a run of data."""
    for i, row in enumerate(rows):
        if row.width == width and row.count(Kind.NUMBER, numeric) == len(numeric):
            run = rows[i : i + _SURE_RUN]
            seen = {earlier.cells for earlier in rows[:i]}  # a header may come again at any time
            if all(later.count(Kind.NUMBER, numeric) or _is_filler(later, seen) for later in run):
                return row
    return None


def _is_filler(row: Row, seen: set[tuple[str, ...]]) -> bool:
    return row.cells in seen or row.kinds.count(Kind.TEXT) < 2


def _is_grouped(cells: list[str]) -> bool:
    """Whether a column reads like 980 and 1.200: whole numbers beside three decimals."""
    return any(map(str.isdigit, cells)) and any(map(is_ambiguous, cells))


def _names(header: tuple[str, ...], width: int) -> tuple[str, ...]:
    """A column with no name is c1, c2, ..., or before the first name, an index as in pandas."""
    names = [unicodedata.normalize("NFC", name) for name in header]
    names += [""] * (width - len(names))
    first_named = next((i for i, name in enumerate(names) if name), 0)
    return tuple(
        name or (f"Unnamed: {i}" if i < first_named else f"c{i + 1}")
        for i, name in enumerate(names)
    )
