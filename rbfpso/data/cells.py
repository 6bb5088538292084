"""What the text of one cell means: a number, a time stamp, no value, or just text.

`plain` first strips what people and programs wrap round a number. The `Kind` of a cell does not
depend on the decimal mark, so 1,5 and 1.5 are both numbers. Its value does, and `shown_mark` finds
the mark from a whole column: 1,234 proves neither, but 1,5 or 1.234,5 proves the comma.
"""

import re
import unicodedata
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

_OTHER_MARK = {".": ",", ",": "."}

_NUMBER = {  # by decimal mark; the other mark, a space or an apostrophe may group thousands
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eEdD][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PYTHON = {
    mark: str.maketrans(mark + "dD", ".ee", other + " '") for mark, other in _OTHER_MARK.items()
}
_BARE_NUMBER = re.compile(r"-?[0-9.,]+")
_TYPOGRAPHY = str.maketrans("−–’", "--'")
_BOOKKEEPERS_MINUS = re.compile(r"\((\d[^()]*)\)|([\d.,' ]+)-")
# As in a printed list, [1, 2]; C's {1.5f, 2}; a record that ends in a mark, 1,2; or Excel's ="007".
_WRAPPED = re.compile(
    r"""(?:=?(["'])|[\[({]+ *)?([-+]?\d[\d.,eE+-]*)(?(1)\1|(?:(?<=\d)f)? *[\])};]*)"""
)
_ONE_DIGIT = str.maketrans("023456789", "1" * 9)  # a column's cells then have few forms
_TRUTH = {"true": "1", "false": "0"}

NO_VALUE = re.compile(
    r"|[-+]?(?:nan|inf|infinity|1\.#\w+)|n/?a|<na>|nat|null|none|err(?:or)?|ovf|missing|[-?*.]+"
    r"|#n/a|#[\w/]+[!?]|##+",
    re.IGNORECASE,
)
CLOCK = r"(?:\d+ ?d(?:ays?)?,? )?\d+:\d\d(?::\d\d(?::\d{3})?)?(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    r"|\d\d?\.?[- ][^\W\d]{3,9}\.?[- ]\d{2,4}|(?:[^\W\d]{3,9}[.,]? ){1,2}\d\d?,? \d{4}"
)
STAMP = re.compile(rf"(?:(?:{_DATE}),?[T _]+)?{CLOCK} ?(?:Z|UTC|[-+]\d\d:?\d\d)?|{_DATE}")


class Kind(Enum):
    NUMBER = auto()
    STAMP = auto()
    NO_VALUE = auto()
    TEXT = auto()


def plain(cell: str) -> str:
    """The cell without wrapping or typographic signs, and with any minus in front."""
    if _BARE_NUMBER.fullmatch(cell):
        return cell
    if not cell.isascii():
        # NFKC would turn 10² into 102, so only full-width forms and spaces are folded.
        cell = "".join(unicodedata.normalize("NFKC", c) if _folds(c) else c for c in cell)
        cell = cell.translate(_TYPOGRAPHY)
    cell = cell.strip()
    if negative := _BOOKKEEPERS_MINUS.fullmatch(cell):
        return f"-{negative[1] or negative[2]}"
    if wrapped := _WRAPPED.fullmatch(cell):
        return wrapped[2]
    return _TRUTH.get(cell.lower(), cell)


def _folds(character: str) -> bool:
    return character.isspace() or unicodedata.east_asian_width(character) == "F"


def kind_of(cell: str) -> Kind:
    return _kind_of_form(cell.translate(_ONE_DIGIT))


def kinds_of(cells: Iterable[str]) -> list[Kind]:
    """The same for many cells, none of which holds a NUL, at a fraction of the cost."""
    return list(map(_kind_of_form, "\0".join(cells).translate(_ONE_DIGIT).split("\0")))


@lru_cache(4096)
def _kind_of_form(cell: str) -> Kind:
    cell = plain(cell)
    if _NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell):
        return Kind.NUMBER
    if NO_VALUE.fullmatch(cell):
        return Kind.NO_VALUE
    return Kind.STAMP if STAMP.fullmatch(cell) else Kind.TEXT


def number(cell: str, mark: str) -> float | None:
    """The value of a plain cell that is a number with this decimal mark."""
    return float(cell.translate(_TO_PYTHON[mark])) if _NUMBER[mark].fullmatch(cell) else None


def ambiguous_number(cells: Iterable[str]) -> str:
    """A message on the first plain cell, like 1,234, that each mark reads differently."""
    for cell in cells:
        point, comma = number(cell, "."), number(cell, ",")
        if point is not None and comma is not None and point != comma:
            return (
                f"{cell} is {point:g} with a decimal point but {comma:g} with a decimal comma; say "
                "which with --decimal . or --decimal ,"
            )
    return ""


def shown_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the plain cells of one column prove, if they prove one."""
    cells = list(cells)
    point, comma = ({cell for cell in cells if _NUMBER[mark].fullmatch(cell)} for mark in ".,")
    if len(point) >= len(comma):
        return "." if len(point) > len(comma) else None
    # One mistyped 2,5 among 1.234 and 5.678 does not make thousands of them.
    commas, points = (sum(mark in cell for cell in comma) for mark in ",.")
    return "," if commas >= points or any(cell.count(".") > 1 for cell in comma) else None
