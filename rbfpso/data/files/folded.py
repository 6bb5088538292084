r"""Tables in which one quantity is spread over many columns, rewritten with a row for each value.

    a map             by decades         side by side    a column a load    on its side
    kpa\rpm 1000 2000    C  +0  +1  +2     T  R   T  R      10g 20g 50g      adc 12 140 300
       20    63   68     0  500 502 504    0 68  20 27       19  33  68      mm   0   3   6
       40    69   75    10  520 522 524    5 53  25 22       18  33  69

One rule finds them. The headings must allow the layout: numbers that rise or fall along the top,
names that repeat, or no names at all. The cells must then bear it out, by continuing one another
from column to column (see smoothness.py). Where the two disagree, the file is refused, and
`--layout` settles it. A table is also left as it is if the user asks for its columns by name.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rbfpso.data.axes import axis_reason
from rbfpso.data.cells import number, plain
from rbfpso.data.dataset import Floats, Ints, Labels
from rbfpso.data.files.rows import could_be_names
from rbfpso.data.files.sheet import Sheet
from rbfpso.data.files.smoothness import SMOOTH, VERY_SMOOTH, is_monotone, is_one_curve, roughness
from rbfpso.data.table import Column
from rbfpso.errors import RbfpsoError
from rbfpso.names import matching_columns

# A heading that is a number among words, such as 10g, T=25 or "Flow at 2 bar".
_LEVEL = re.compile(r"(\D*?)((?:(?<![^\W_])[-+−])?\d+(?:[.,]\d+)?)(\D*(?:[-^]?[123]\W?)?)")
_TWO_NAMES = re.compile(r"(.*?) *(?:\\+| / |(?<=[^\W\d]{3})/(?=[^\W\d]{3})(?!sec|min|rev)) *(.*)")
_WAVELENGTH = re.compile(r"\W*(?:nm|cm\^?-1|1/cm|cm⁻¹)\W*")
_COPY_NUMBER = re.compile(r"[ ._]?\d+$")  # as in T1, T2, or in pandas' T.1
_FEWEST_LEVELS = 3  # two numbers rise or fall whatever they are
_FEWEST_WITHOUT_AXES = 7  # columns; fewer may continue one another by chance
_MOST_QUANTITIES = 16  # in a table on its side
_REPEATS = 0.25  # of the step from one column to the next: the most that repeated readings scatter


class Unfolded(NamedTuple):
    rows: list[Sequence[str]]  # the names, and then the cells as they were written
    layout: str  # what the user is told that the file was read as


def unfolded(sheet: Sheet, forced: bool, wanted: Sequence[str]) -> Unfolded | None:
    """None for an ordinary table. `forced` is `--layout map`; `wanted` are the columns named."""
    found = None
    if block := _Block.of(sheet):
        if not forced and wanted and all(re.fullmatch(r"c\d+", name) for name in wanted):
            return None
        reader = _Reader(block, forced, () if forced else wanted)
        found = reader.on_its_side() or reader.under_an_axis() or reader.side_by_side()
        found = found or reader.over_an_axis() or reader.without_axes()
    if forced and not found:
        raise RbfpsoError(
            "--layout map needs a row of rising or falling numbers along the top, or groups of "
            "columns with the same names, or a row for each quantity"
        )
    return found


@dataclass(frozen=True, eq=False)
class _Axis:
    """Headings that differ only in a number."""

    values: Floats
    before: str = ""  # the words on either side of that number
    after: str = ""

    @classmethod
    def ending(cls, cells: Sequence[str], mark: str) -> Self:
        """The longest run of such headings at the end of `cells`."""
        values, words = [], ("", "")
        for cell in reversed(cells):
            value, around = number(plain(cell), mark), ("", "")
            if value is None and (level := _LEVEL.fullmatch(cell)):
                value = number(plain(level[2]).replace(",", "."), ".")
                around = level[1].strip(), level[3].strip()
            if value is None or (values and around != words):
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
    def is_count(self) -> bool:
        """Whether it may only number the columns or the rows, as 0, 1, 2 and ch1, ch2 do."""
        counts = self.values[0] in (0, 1) and (np.diff(self.values) == 1).all()
        return bool(counts) and not self.is_measured

    @property
    def is_measured(self) -> bool:
        """Whether its words say that it is a quantity, as 10g and T=25 do and x10 does not."""
        has_unit = self.after and (not self.before or not self.before[-1].isalpha())
        return bool(has_unit) or self.before.endswith(("=", "@", " at"))

    @property
    def name(self) -> str:
        named = self.before.endswith("=") or not self.after
        return (self.before if named else self.after).strip(" _=:@()[]")


@dataclass(frozen=True, eq=False)
class _Block:
    """The rows of a sheet from its first wide row of numbers to its last, with their neighbours."""

    sheet: Sheet
    rows: Ints

    @classmethod
    def of(cls, sheet: Sheet) -> Self | None:
        counts = sheet.has_number.sum(axis=1)
        wide = np.flatnonzero((2 * counts > counts.max(initial=0)) & (counts > 1))
        if not len(wide):
            return None
        # A map may have gaps, and a curve seldom fills its first row or its last.
        is_data = (counts > 0) & ~sheet.has_words.any(axis=1)
        adjoins = np.diff(sheet.lines) == 1
        first, last = wide[0], wide[-1]
        while first and is_data[first - 1] and adjoins[first - 1] and first - 1 not in wide:
            if not sheet.has_words[: first - 1].any():
                break  # with nothing above it, a short row is a preamble, such as the map's size
            first -= 1
        while last < len(adjoins) and is_data[last + 1] and adjoins[last]:
            last += 1
        rows = np.arange(first, last + 1)
        rows = rows[counts[rows] > sheet.has_words[rows].sum(axis=1) / 2]
        return cls(sheet, rows) if len(rows) else None

    @cached_property
    def columns(self) -> Ints:
        """Those that hold numbers."""
        return np.flatnonzero(self.sheet.has_number[self.rows].any(axis=0))

    @cached_property
    def cells(self) -> Labels:
        return self.sheet.cells[np.ix_(self.rows, self.columns)]

    @cached_property
    def numbers(self) -> Floats:
        return self.sheet.numbers[np.ix_(self.rows, self.columns)]

    @cached_property
    def labels(self) -> list[str]:
        """The first cell of each row, if every row starts with words."""
        sheet = self.sheet
        starts = (sheet.cells[self.rows] != "").argmax(axis=1)
        return list(sheet.cells[self.rows, starts]) * bool(sheet.has_words[self.rows, starts].all())

    @cached_property
    def names(self) -> list[str]:
        """The nearest row above that has words for the columns, or none."""
        above = map(self.sheet.filled, reversed(range(self.rows[0])))
        fitting = (row for row in above if len(row) >= len(self.columns) - 1)
        return next((row for row in fitting if could_be_names(row) or _period(row)), [])

    def without_first_row(self) -> Self:
        return replace(self, rows=self.rows[1:])


@dataclass(frozen=True)
class _Reader:
    """Each layout gives the unfolded table, or None if it is not this one; or it refuses."""

    block: _Block
    forced: bool
    wanted: Sequence[str]

    def on_its_side(self) -> Unfolded | None:
        block, labels = self.block, self.block.labels
        quantities, points = block.numbers.shape
        if not 1 < quantities <= min(_MOST_QUANTITIES, points - 2) or block.names:
            return None
        # Rows like sample 1, sample 2 are observations, and rows like 25 °C, 50 °C are a map's.
        series = _Axis.ending(labels, block.sheet.mark)
        is_series = len(series) >= (2 if series.is_measured else _FEWEST_LEVELS)
        if is_series or not labels or len(set(labels)) < quantities:
            return None
        if _are_named(self.wanted, block.cells[0]):
            return None
        return Unfolded([labels, *block.cells.T], "a table on its side, a quantity in each row")

    def under_an_axis(self) -> Unfolded | None:
        """The axis is the block's own first row, or else one of the headings above it."""
        block, sheet = self.block, self.block.sheet
        for row in reversed(range(block.rows[0] + 1)):
            body = block.without_first_row() if row == block.rows[0] else block
            if (matrix := _Matrix.of(row, body)) and (found := self._unfolded(matrix)):
                return found
            if could_be_names(sheet.filled(row)) and len(sheet.filled(row)) == len(block.columns):
                break
        return None

    def over_an_axis(self) -> Unfolded | None:
        """Engine tuners write the top axis along the bottom, with nothing in its corner."""
        block = self.block
        if len(block.rows) < 2 or block.names:
            return None
        matrix = _Matrix.of(block.rows[-1], replace(block, rows=block.rows[:-1]))
        is_axis = matrix and matrix.side and not matrix.has_one_name and matrix.stands_apart
        return self._unfolded(matrix) if matrix and is_axis and matrix.corner_is_free else None

    def _unfolded(self, matrix: "_Matrix") -> Unfolded | None:
        if _are_named(self.wanted, matrix.headings[len(matrix.corner) :]):
            return None
        if decades := matrix.as_decades():
            return decades
        if _are_named(self.wanted, matrix.headings):
            return None
        if not matrix.corner_is_free and matrix.body_has_names:
            return None
        if matrix.is_several_maps:
            raise RbfpsoError(
                "there are several maps, one below another; save each as a file of its own or, if "
                "each column is a quantity of its own, add --layout columns"
            )
        verdict = self.forced or matrix.is_one_quantity()
        if verdict is None:
            first, last = matrix.headings[-len(matrix.top)], matrix.headings[-1]
            raise RbfpsoError(
                f"the headings {first} to {last} look like an axis, under which every column is "
                "the same quantity; if so, add --layout map, and if not, --layout columns"
            )
        return matrix.as_rows() if verdict else None

    def side_by_side(self) -> Unfolded | None:
        block = self.block
        width, names = len(block.columns), block.names
        if len(block.rows) < _FEWEST_LEVELS or _are_named(self.wanted, names):
            return None
        named = _period(names) if len(names) == width else 0
        sizes = [named] if named else [] if names else range(2, width // 2 + 1)
        for size in (size for size in sizes if width % size == 0):
            groups = np.vstack(np.hsplit(block.numbers, width // size))
            known = ~np.isnan(groups).all(axis=1)
            if _join_up(groups[known], np.flatnonzero(known) // len(block.rows)) or (
                self.forced and named
            ):
                own = [_COPY_NUMBER.sub("", name) for name in names[:size]]
                cells = np.vstack(np.hsplit(block.cells, width // size))[known]
                layout = f"{width // size} groups of columns, side by side"
                return Unfolded([own or _plain_names(size), *cells], layout)
        if named and len(set(names)) == named:
            raise RbfpsoError(
                f"the columns {', '.join(names[:named])} stand {width // named} times side by "
                "side, and do not continue one another; if the groups are alike, add --layout map, "
                "and if not, put them one below another with a column for what differs"
            )
        return None

    def without_axes(self) -> Unfolded | None:
        """Numbers alone do not say what they are, so only `--layout map` unfolds them."""
        block = self.block
        known = ~np.isnan(block.numbers)
        usual = known.mean(axis=0) > 0.5  # of the columns; a line of the preamble may be longer
        full = block.numbers[np.ix_((known == usual).all(axis=1), usual)]
        rows, width = full.shape
        if block.names or block.sheet.has_words[block.rows].any() or min(rows, width) < 2:
            return None
        inner = full[1:, 1:]  # the first row and the first column may be of another kind
        parts = inner, inner[:, -_FEWEST_LEVELS - 1 :], inner.T
        is_smooth = max(map(roughness, parts)) < VERY_SMOOTH
        if width >= _FEWEST_WITHOUT_AXES and is_smooth:
            raise RbfpsoError(
                "the columns look like one quantity, as in a map, but there is no axis along the "
                "top and down the side; add those or, if each column is a quantity of its own, "
                "--layout columns"
            )
        if rows > _MOST_QUANTITIES or width <= 2 * len(block.rows):
            return None
        if self.forced:
            names = _plain_names(len(block.rows))
            return Unfolded([names, *block.cells.T], "a table on its side, a quantity in each row")
        if not any(map(is_monotone, full)) and width < _FEWEST_WITHOUT_AXES:
            return None
        raise RbfpsoError(
            f"{len(block.rows)} rows of {width} numbers look like a table on its side; if each row "
            "is a quantity, add --layout map, and if each column is, --layout columns"
        )


@dataclass(frozen=True, eq=False)
class _Matrix:
    """A row of headings that could be an axis, and the cells under it."""

    row: int
    body: _Block
    headings: list[str]
    top: _Axis
    sides: list[_Axis]  # the columns to the left of the axis
    has_pages: bool  # whether the headings come again further down

    @classmethod
    def of(cls, row: int, body: _Block) -> Self | None:
        sheet, headings = body.sheet, body.sheet.filled(row)
        top = _Axis.ending(headings, sheet.mark)
        # A long table repeats its headings on each page, perhaps with the other sign.
        repeats = [
            np.array_equal(np.abs(numbers[~np.isnan(numbers)]), np.abs(top.values))
            for numbers in sheet.numbers[body.rows]
        ]
        labelled = _Axis.ending(body.labels, sheet.mark)
        is_summary = (
            sheet.has_words[body.rows].any(axis=1)
            & ~sheet.has_number[body.rows, body.columns[:1].sum()]
        )
        body = replace(body, rows=body.rows[~(np.array(repeats, bool) | is_summary)])
        if len(body.rows) < 2 or len(top) < 2:
            return None
        if len(top) == len(body.columns) == len(headings) and top.is_bare and not body.labels:
            without_corner = replace(top, values=top.values[1:])
            top = without_corner if is_monotone(body.numbers[:, 0]) else top
        sides = [_Axis(side) for side in body.numbers.T[: max(len(body.columns) - len(top), 0)]]
        if len(labelled) == len(body.rows) and labelled.is_measured:
            sides.insert(0, labelled)
        fits = len(top) <= len(body.columns) and is_monotone(top.values)
        return cls(row, body, headings, top, sides, any(repeats)) if fits else None

    @property
    def corner(self) -> list[str]:
        return self.headings[: -len(self.top)]

    @cached_property
    def corner_is_free(self) -> bool:
        """Whether the headings have no number of their own above the side axis."""
        return not len(_Axis.ending(self.corner, self.body.sheet.mark)) or self.has_one_name

    @cached_property
    def has_one_name(self) -> bool:
        """Whether the corner has words, which may name the first column of an ordinary table."""
        text = " ".join(self.corner)
        return bool(self.body.sheet.has_words[self.row].any() and text and not self.two_names)

    @cached_property
    def two_names(self) -> tuple[str, ...]:
        """Those of the side and of the top, from a corner like kpa\\rpm."""
        names = _TWO_NAMES.fullmatch(" ".join(self.corner))
        return names.groups() if names else ()

    @property
    def values(self) -> Floats:
        return self.body.numbers[:, -len(self.top) :]

    @property
    def cells(self) -> Labels:
        return self.body.cells[:, -len(self.top) :]

    @cached_property
    def side(self) -> _Axis | None:
        """The one column to the left, unless it only numbers or times the rows."""
        if len(self.sides) != 1:
            return None
        is_named = self.has_one_name and self.sides[0].is_bare
        skipped = is_named and axis_reason(Column(" ".join(self.corner), self.sides[0].values))
        is_trial = self.sides[0].is_count and self.are_repeats and roughness(self.values.T) > SMOOTH
        return None if skipped or (is_trial and not self.two_names) else self.sides[0]

    @cached_property
    def stands_apart(self) -> bool:
        """Whether most headings are too far from the cells below them to be a first row of data."""
        cells = np.ma.masked_invalid(self.values)
        beyond = np.maximum(
            cells.min(axis=0) - self.top.values, self.top.values - cells.max(axis=0)
        )
        return bool(np.ma.filled(beyond > cells.ptp(axis=0), False).mean() > 0.5)

    @cached_property
    def are_repeats(self) -> bool:
        """Whether each column is one reading taken several times, and those follow the axis."""
        cells = np.ma.masked_invalid(self.values)
        means, scatter = cells.mean(axis=0).filled(np.nan), np.ma.median(cells.std(axis=0))
        return is_monotone(means) and scatter < _REPEATS * np.median(np.abs(np.diff(means)))

    @property
    def is_several_maps(self) -> bool:
        if not (self.has_pages and self.side and len(set(self.side.values)) < len(self.side)):
            return False
        return bool(self.two_names) or roughness(self.values, self.top.values) < SMOOTH

    def is_one_quantity(self) -> bool | None:
        """Whether the columns are one quantity at several values of an input. None if in doubt."""
        top, side = self.top, self.side
        if self.two_names and side:
            return True
        if _WAVELENGTH.fullmatch(top.after) or (top.is_count and not top.is_bare):
            return False
        if len(top) < _FEWEST_LEVELS and not top.is_measured:
            return False
        across = roughness(self.values, top.values) < SMOOTH
        if not side or not is_monotone(side.values):
            return self._without_a_side_axis(across)
        down = roughness(self.values.T, side.values) < SMOOTH
        if top.is_count:  # channels that read alike, or the gears of a gearbox
            return None if across and down and not side.is_count and self.corner_is_free else False
        if side.is_count and not (across and down):
            return self._without_a_side_axis(across)
        if top.is_measured:
            return True
        if not top.is_bare:  # names like temp_10, temp_20, temp_30
            return None if across and down else False
        if not self.corner_is_free:  # it may well be a first row of data
            return None if self.stands_apart and across else False
        if not self.has_one_name:
            return self.stands_apart or (across and down and not self.body_has_names)
        return (across and down) or (None if across or down else False)

    @property
    def body_has_names(self) -> bool:
        return bool(replace(self.body, rows=np.array([self.row, *self.body.rows])).names)

    def _without_a_side_axis(self, across: bool) -> bool | None:
        """Rows may then be repeated readings, or the observations of an ordinary table."""
        top = self.top
        is_heading = not top.is_bare or self.has_one_name or self.stands_apart
        if top.is_count or not is_heading or not (top.is_bare or top.is_measured):
            return False
        if top.is_bare and not self.corner and self.body_has_names:
            return False
        has_inputs = len(self.sides) > 1 or (self.side is not None and not self.side.is_count)
        if top.is_measured:
            return True if self.are_repeats and not has_inputs else None
        # Maps one below another, or a map of three inputs, sweep the side axis again and again.
        is_swept = has_inputs and 2 * len(set(self.sides[-1].values)) <= len(self.values)
        return None if self.are_repeats or (is_swept and across) else False

    def as_decades(self) -> Unfolded | None:
        """A curve whose input is the sum of a row's heading and a column's."""
        if len(self.sides) != 1 or len(self.top) < _FEWEST_LEVELS or not self.corner_is_free:
            return None
        side, offsets = self.sides[0].values, np.abs(self.top.values)
        rows = np.unique(side[~np.isnan(side)])
        if len(rows) < 2 or offsets.max() > np.median(np.diff(rows)) * (1 + 1e-9):
            return None
        # Below zero, many tables count away from zero: -20, -21, -22. Their rows run backwards.
        filled = np.ma.masked_invalid(self.values)
        trends = np.ma.filled(np.ma.diff(filled).sum(axis=1), 0.0)
        overall = np.ma.diff(filled[np.argsort(side), 0]).sum()
        runs_back = (side <= 0) & (rows[0] < 0) & (trends * np.ma.filled(overall, 0.0) < 0)
        x = (side[:, None] + np.where(runs_back, -1, 1)[:, None] * offsets).round(9)
        known = ~np.isnan(x + self.values)
        if not is_one_curve(x[known], self.values[known], known.nonzero()[0]):
            return None
        inputs, first = np.unique(x[known], return_index=True)
        cells = zip(map(self.body.sheet.written, inputs), self.cells[known][first], strict=True)
        name = " ".join(self.corner) or "x"
        return Unfolded([(name, "value"), *cells], "a curve by decades, at row + column")

    def as_rows(self) -> Unfolded:
        """A row for each cell that is not empty."""
        sheet = self.body.sheet
        top = [sheet.written(value) for value in self.top.values]
        rows, columns = np.nonzero(self.cells != "")
        top_name = self.two_names[1:] or (self.top.name or self._title_over_top() or "column",)
        table = [[top[k] for k in columns], self.cells[rows, columns]]
        if not self.side and len(self.sides) < 2:
            names = ["reading", *top_name]
            return Unfolded(
                [names, *zip(*table[::-1], strict=True)], "a column of readings a level"
            )
        sides = [[sheet.written(value) for value in side.values[rows]] for side in self.sides]
        names = [*self._side_names(), *top_name, "value"]
        names = [name + " 2" * (name in names[:k]) for k, name in enumerate(names)]
        shape = f"{len(self.cells)} by {len(self.top)}"
        return Unfolded([names, *zip(*sides, *table, strict=True)], f"a map of {shape}")

    def _side_names(self) -> list[str]:
        if len(self.sides) > 1:
            named = len(self.corner) == len(self.sides)
            return self.corner if named else [f"row {k + 1}" for k in range(len(self.sides))]
        own = " ".join(self.corner) * self.has_one_name
        return [next(filter(None, [*self.two_names[:1], own, self.sides[0].name, "row"]))]

    def _title_over_top(self) -> str:
        """A lone cell just above the axis, and not in the corner, is its name."""
        sheet, above = self.body.sheet, self.row - 1
        if above < 0 or len(set(sheet.filled(above))) != 1:
            return ""
        over = sheet.cells[above, self.body.columns[-len(self.top) :]]
        return next(filter(None, over), "")


def _are_named(wanted: Sequence[str], names: Sequence[str] | Labels) -> bool:
    """Whether the user asks for columns that the table has as it stands."""
    return bool(wanted) and all(len(matching_columns(name, list(names))) == 1 for name in wanted)


def _period(names: Sequence[str]) -> int:
    """After how many columns the names start again, or 0 if they do not."""
    stems = [_COPY_NUMBER.sub("", name) for name in names]
    size = len(set(stems))
    repeats = 1 < size < len(stems) and stems == stems[:size] * (len(stems) // size)
    return size if repeats and all(stems) else 0


def _join_up(rows: Floats, group: Ints) -> bool:
    """Whether each group is a sweep of its first column, and all are parts of the same curves."""
    x = rows[:, 0]
    if not all(is_monotone(x[group == k]) or (group == k).sum() == 1 for k in np.unique(group)):
        return False
    known = ~np.isnan(rows + x[:, None])
    curves = zip(rows.T[1:], known.T[1:], strict=True)
    return all(is_one_curve(x[has], y[has], group[has]) for y, has in curves)


def _plain_names(count: int) -> list[str]:
    return ["x", "y"] if count == 2 else [*(f"x{k}" for k in range(1, count)), "y"]
