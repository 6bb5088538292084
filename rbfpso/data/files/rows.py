"""Lines as rows of cells, and which of those rows are the table.

1. The separator is the first of tab, semicolon, bar, comma and spaces that cuts lines into numbers.
2. The rows vote for a `Shape`, which is the kind of cell that each column holds.
3. Rows of that shape form blocks, between lines of names. The table is the largest block, with any
   neighbours that continue it.

Only the first and the last lines of a file are judged in this way.
"""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from rbfpso.data.cells import Kind, kinds_of, number, plain

SPACES = " "  # as a separator: any run of spaces and tabs
COMMENT = re.compile(r"[ \t]*(?:#(?!N/A|[\w/]+[!?]|#{2,}[,;\t])|//|% )")  # but not #DIV/0!
PROSE = re.compile(r"[:=] ?[-+]?\d|(?:\.\.\.|!)$")  # a setting or a message
STATEMENT = re.compile(r"\W*[^\W\d][^,;|\t]*(?:= *|: +)[-+]?\d")  # a line like "Range : 400,-1"
SUMMARY = re.compile(
    r'[\s,;|"]*((?:grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median'
    r'|min(?:imum)?|max(?:imum)?|std|st\.? ?dev|count)[:\s]*["\s,;|]',
    re.IGNORECASE,
)

_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # the cells between one may contain any later one
_SEP_LINE = re.compile(r'"?sep=([,;|:\t ])"?[,;\t ]*', re.IGNORECASE)
_GLUED_NUMBERS = re.compile(r"(?=.*\d)(?=.*[,;|\s])[-+\d.eE,;|\s]+")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* [^\d\s]+")
_LINES_TRIED, _ROWS_FOR_RANGES = 40, 100
_DOMINANCE = 4  # a table has this many times the rows of one that is only its preamble or footer
_FEWEST_OF_A_TABLE, _FEWEST_UNNAMED = 8, 3
_ALONE = 0.1  # of a vote, for a row whose neighbour is unlike it
_GLUED = 0.2  # of a vote, for a row in which a cell still holds another separator
_NEARLY_AS_GOOD = 1 / 3  # of the best score: an earlier separator with this much is preferred


@dataclass(frozen=True)
class Row:
    """A row that is not empty. It takes up lines[line:end]."""

    line: int
    end: int
    cells: tuple[str, ...]
    comment: bool

    @cached_property
    def filled(self) -> tuple[str, ...]:
        return tuple(filter(None, self.cells))

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(kinds_of(self.cells))

    @cached_property
    def width(self) -> int:
        """Up to the last cell that holds anything."""
        return max(i + 1 for i, cell in enumerate(self.cells) if cell)

    @cached_property
    def values(self) -> dict[int, float]:
        """By column, and roughly: the file's decimal mark is not known yet."""
        values = (number(plain(cell).replace(",", "."), ".") for cell in self.cells)
        return {i: value for i, value in enumerate(values) if value is not None}


def could_be_names(cells: Sequence[str]) -> bool:
    """Whether these filled cells are several words, and neither a setting nor a message."""
    words = kinds_of(set(cells)).count(Kind.TEXT)
    return words > max(1, len(cells) // 2) and not any(map(PROSE.search, cells))


def split_rows(lines: list[str], separator: str) -> list[Row]:
    """A comment is split too, without its mark."""
    marks = [COMMENT.match(line) for line in lines]
    texts = [line[mark.end() :] if mark else line for line, mark in zip(lines, marks, strict=True)]
    if separator == SPACES:
        texts = [text.replace("\t", " ").strip() for text in texts]
    reader = csv.reader((f"{text}\n" for text in texts), delimiter=separator, skipinitialspace=True)
    rows, line = [], 0
    for record in reader:
        if any(cells := tuple(cell.strip().replace("\n", " ") for cell in record)):
            rows.append(Row(line, reader.line_num, cells, marks[line] is not None))
        line = reader.line_num
    return rows


def separated_rows(lines: list[str], decimal: str | None) -> tuple[str, list[Row]]:
    """The separator, which a first line like sep=; may state, and the rows that it gives."""
    if stated := _SEP_LINE.fullmatch(lines[0]):
        return stated[1], split_rows(["", *lines[1:]], stated[1])
    separator = _choose_separator(lines, decimal)
    return separator, split_rows(lines, separator)


def _choose_separator(lines: list[str], decimal: str | None) -> str:
    """The first separator that cuts lines into numbers and leaves none glued to another."""
    tried = [line for line in lines if re.search(r"\d", line)]
    tried = ([line for line in tried if not STATEMENT.match(line)] or tried)[-_LINES_TRIED:]
    scores = {
        separator: sum(_score(row, separator) for row in split_rows(tried, separator))
        for separator in _SEPARATORS
    }
    good_enough = _NEARLY_AS_GOOD * max(scores.values())
    separator = next(key for key, score in scores.items() if score >= good_enough)
    if separator == "," and _is_one_column(lines, decimal):
        return ";"
    doubled = separator == "\t" and any("\t\t" in line.rstrip() for line in lines)
    if doubled and _evenness(lines, SPACES) > _evenness(lines, "\t"):
        return SPACES  # tabs that line columns up, so that two in a row are no empty cell
    return separator


def _score(row: Row, separator: str) -> float:
    if len(row.cells) < 2:
        return 0
    if Kind.NUMBER not in row.kinds:  # 2.4 V,0.5 A is to be refused for its units
        return all(map(_WITH_UNIT.fullmatch, row.cells))
    pairs = zip(row.cells, row.kinds, strict=True)
    return _GLUED if any(_is_glued(cell, kind, separator) for cell, kind in pairs) else 1


def _is_glued(cell: str, kind: Kind, separator: str) -> bool:
    """Whether a cell still holds the true separator."""
    if kind is Kind.NUMBER:
        # Between commas, "5 200" is more likely the middle of "1,5 200,5" than a number.
        return cell.endswith((",", ";")) or (separator == "," and " " in cell)
    return kind is Kind.TEXT and bool(_GLUED_NUMBERS.fullmatch(cell))


def _is_one_column(lines: list[str], decimal: str | None) -> bool:
    """Whether 21,5 is one number: under a single name, or if the user says so."""
    others = [line for line in lines if line and not re.fullmatch(r"-?\d+(,\d+)?", line.strip())]
    is_named = len(others) == 1 and len(others[0].split()) == 1
    return (is_named or decimal == ",") and not any("," in line for line in others)


def _evenness(lines: list[str], separator: str) -> int:
    """The number of rows that have the most common number of cells."""
    counts = Counter(len(row.cells) for row in split_rows(lines, separator) if not row.comment)
    return max(counts.values(), default=0)


@dataclass(frozen=True)
class Shape:
    """What kind of cell each column holds."""

    kinds: tuple[Kind, ...]

    @classmethod
    def of(cls, rows: list[Row]) -> Self:
        """Rows vote: later ones for more, and those with few words and a like neighbour."""
        votes: dict[tuple[Kind, ...], float] = defaultdict(float)
        neighbours = rows[1:] + rows[-2:]  # the row below, or for the last, the one above
        for place, (row, neighbour) in enumerate(zip(rows, neighbours, strict=False), 1):
            if Kind.NUMBER in row.kinds:
                wordless = 1 - row.kinds.count(Kind.TEXT) / len(row.filled)
                is_alike = len(row.cells) == len(neighbour.cells) and Kind.NUMBER in neighbour.kinds
                votes[row.kinds] += place * wordless**2 * (1 if is_alike else _ALONE)
        kinds, *others = sorted(votes, key=votes.__getitem__, reverse=True)
        for other in others:  # a column that is blank there may be recorded more slowly
            pairs = list(zip(kinds, other, strict=False))
            if len(other) == len(kinds) and all(
                a is b or (Kind.NO_VALUE in (a, b) and b is not Kind.TEXT) for a, b in pairs
            ):
                kinds = tuple(b if a is Kind.NO_VALUE else a for a, b in pairs)
        return cls(kinds)

    def columns(self, *kinds: Kind) -> list[int]:
        return [i for i, kind in enumerate(self.kinds) if kind in kinds]

    @cached_property
    def width(self) -> int:
        return self.columns(Kind.NUMBER, Kind.STAMP, Kind.TEXT)[-1] + 1

    @cached_property
    def measured(self) -> list[int]:
        """The columns in which a word is out of place."""
        return self.columns(Kind.NUMBER, Kind.STAMP)

    def found_in(self, row: Row) -> list[Kind]:
        """The kinds that a row has in those columns."""
        return [row.kinds[i] for i in self.measured if i < len(row.kinds)]

    def is_like(self, row: Row) -> bool:
        pairs = [(self.kinds[i], row.kinds[i]) for i in self.measured if i < len(row.kinds)]
        return any(a is b for a, b in pairs) and all(b in (a, Kind.NO_VALUE) for a, b in pairs)


@dataclass(frozen=True)
class Block:
    """Like rows with no line of names among them, and the other rows since the block before."""

    above: list[Row]
    rows: list[Row]

    @cached_property
    def names(self) -> set[tuple[str, ...]]:
        return {row.filled for row in self.above if could_be_names(row.filled)}

    @cached_property
    def columns(self) -> dict[int, list[float]]:
        """Some of each column's numbers, sorted and distinct."""
        columns = defaultdict(set)
        for row in self.rows[:: len(self.rows) // _ROWS_FOR_RANGES + 1] + self.rows[-1:]:
            for i, value in row.values.items():
                columns[i].add(value)
        return {i: sorted(values) for i, values in columns.items()}

    def are_near(self, row: Row, spans: float) -> dict[int, bool]:
        """By column, whether the row's number is within so many `spans` of the column's range."""
        return {
            i: max(values[0] - value, value - values[-1]) <= spans * (values[-1] - values[0])
            for i, value in row.values.items()
            if (values := self.columns.get(i))
        }

    def resembles(self, row: Row) -> bool:
        """Whether most of the row's numbers, and it has some, are near those of their columns."""
        near = self.are_near(row, spans=1)
        return sum(near.values()) > 0.75 * len(near)

    def continues(self, other: "Block") -> bool:
        """Whether the other is more of this table, and only a message came between."""
        labelled = self.rows[0].kinds[0] is Kind.TEXT
        same = sum(self.resembles(r) and (r.kinds[0] is Kind.TEXT) == labelled for r in other.rows)
        enough = other.names or len(other.rows) >= _FEWEST_UNNAMED
        return bool(enough) and 2 * same > len(other.rows)


def table_blocks(rows: list[Row], shape: Shape) -> list[Block]:
    """The largest, with its neighbours of the same table: a restart repeats the names."""
    blocks: list[Block] = []
    between: list[Row] = []
    for row in rows:
        if not shape.is_like(row):
            between.append(row)
            continue
        wide = (other for other in between if len(other.cells) >= row.width)  # unlike "Heater on"
        if not blocks or any(could_be_names(other.filled) for other in wide):
            blocks.append(Block(between, []))
        blocks[-1].rows.append(row)
        between = []
    if not blocks:
        return []
    largest = max(reversed(blocks), key=lambda block: len(block.rows))
    large = max(_FEWEST_OF_A_TABLE, len(largest.rows) / _DOMINANCE)
    kept = [
        i
        for i, block in enumerate(blocks)
        if block is largest
        or len(block.rows) >= large
        or block.names & largest.names
        or largest.continues(block)
    ]
    return blocks[kept[0] : kept[-1] + 1]
