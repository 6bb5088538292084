"""Cells under a row of numbers: a map, a curve by decades, repeated readings, or mere columns.

Numbers may also just name the columns, as wavelengths and channels do, and a first row of data may
rise by chance. `Matrix.verdict` weighs the corner, the two axes and the smoothness of the cells.

    corner | top axis          An axis is "bare" if its cells are only numbers, a "setting" if they
    -------+----------         have a unit or a name, as 10g and T=25 do, and a "count" if it runs
    side   | values            0, 1, 2, which may only number channels or trials.
"""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Self

import numpy as np

from rbfpso.data.axes import TIME, axis_reason
from rbfpso.data.cells import Kind, kinds_of
from rbfpso.data.dataset import Floats, Labels
from rbfpso.data.files.block import FEWEST_LEVELS, Axis, Block, Unfolded
from rbfpso.data.files.rows import SPACES, SUMMARY
from rbfpso.data.files.smoothness import SMOOTH, is_monotone, is_one_curve, roughness
from rbfpso.data.table import Column

# kpa\rpm, "x / y" or load/speed, but not a unit such as km/h or rad/sec.
_TWO_NAMES = re.compile(r"(.*?) *(?:\\+| / |(?<=[^\W\d]{3})/(?=[^\W\d]{3})(?!sec|min|rev)) *(.*)")
_WAVELENGTH = re.compile(r"\W*(?:nm|cm\^?-1|1/cm|cm⁻¹)\W*")
_REPEATS = 0.25  # of the step from one column to the next: the most that repeated readings scatter
_AS_SMOOTH = 1.5  # a column is one of the map's if it makes the cells no rougher than this


class Verdict(Enum):
    ONE_QUANTITY = auto()
    COLUMNS = auto()
    AMBIGUOUS = auto()  # the user must say, with --layout


@dataclass(frozen=True, eq=False)
class Matrix:
    row: int  # of the headings
    headings: list[str]  # the corner's cells, and then the top axis
    top: Axis
    sides: list[Axis]  # the columns to the left of the top axis
    body: Block
    has_pages: bool  # whether the headings come again further down

    @classmethod
    def of(cls, row: int, body: Block) -> Self | None:
        """None unless that row ends in numbers that rise or fall, with cells under them."""
        if len(body.rows) < 2:
            return None
        sheet, (headings, body) = body.sheet, _headings(row, body)
        top = Axis.ending(headings, sheet.mark)
        if len(top) < 2 or not len(body.columns):
            return None
        # A long table repeats its headings on each page, perhaps with the other sign.
        sizes = (np.abs(numbers[~np.isnan(numbers)]) for numbers in sheet.numbers[body.rows])
        is_heading = np.array([np.array_equal(each, np.abs(top.values)) for each in sizes])
        is_summary = sheet.has_words[body.rows, body.columns[0]]
        body = replace(body, rows=body.rows[~(is_heading | is_summary)])
        if len(body.rows) < 2:
            return None

        fills_corner = len(top) == len(body.columns) == len(headings) and top.is_bare
        if fills_corner and not body.labels and is_monotone(body.numbers[:, 0]):
            top = replace(top, values=top.values[1:])
        if len(top) > len(body.columns) or not is_monotone(top.values):
            return None
        sides = [Axis(side) for side in body.numbers.T[: -len(top)]]
        labels = Axis.ending(body.labels, sheet.mark)
        if len(labels) == len(body.rows) and labels.is_setting:
            sides.insert(0, labels)
        return cls(row, headings, top, sides, body, bool(is_heading.any()))

    @property
    def values(self) -> Floats:
        return self.body.numbers[:, -len(self.top) :]

    @property
    def cells(self) -> Labels:
        return self.body.cells[:, -len(self.top) :]

    # The corner

    @property
    def corner(self) -> list[str]:
        return self.headings[: -len(self.top)]

    @cached_property
    def two_names(self) -> tuple[str, ...]:
        """Those of the side and of the top, if the corner has both."""
        names = _TWO_NAMES.fullmatch(" ".join(self.corner))
        return names.groups() if names else ()

    @cached_property
    def one_name(self) -> str:
        """Words in the corner, which may as well name the first column of an ordinary table."""
        has_words = self.corner and Kind.TEXT in kinds_of(self.corner)
        return " ".join(self.corner) if has_words and not self.two_names else ""

    @property
    def has_number_in_corner(self) -> bool:
        return bool(self.corner) and set(kinds_of(self.corner)) == {Kind.NUMBER}

    # The evidence

    @cached_property
    def side(self) -> Axis | None:
        """The one column to the left, unless it only numbers or times the rows."""
        if len(self.sides) != 1 or self._side_is_skipped:
            return None
        [side] = self.sides
        numbers_trials = side.is_count and self._are_repeats and roughness(self.values.T) > SMOOTH
        return None if numbers_trials and not self.two_names else side

    @cached_property
    def _side_is_skipped(self) -> str | None:
        """Why training would skip the first column, if the corner names it."""
        is_named = self.one_name and self.sides and self.sides[0].is_bare
        return axis_reason(Column(self.one_name, self.sides[0].values)) if is_named else None

    @cached_property
    def stands_apart(self) -> bool:
        """Whether most headings are too far from the cells below them to be a first row of data."""
        low, high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        beyond = np.maximum(low - self.top.values, self.top.values - high)
        return bool(np.mean(beyond > high - low) > 0.5)

    @cached_property
    def _are_repeats(self) -> bool:
        """Whether each column is one reading taken several times, and those follow the axis."""
        means, scatter = np.nanmean(self.values, axis=0), np.median(np.nanstd(self.values, axis=0))
        return is_monotone(means) and bool(scatter < _REPEATS * np.median(np.abs(np.diff(means))))

    @cached_property
    def _is_smooth_across(self) -> bool:
        return roughness(self.values, self.top.values) < SMOOTH

    @property
    def is_first_row_of_data(self) -> bool:
        """Whether a row of names above shows these numbers to be no headings."""
        if not self.top.is_bare or self.two_names or not self.body.has_names_above(self.row):
            return False
        return self.has_number_in_corner or not (self.stands_apart and self.sides)

    @property
    def is_several_maps(self) -> bool:
        restarts = self.has_pages and self.side and len(set(self.side.values)) < len(self.side)
        return bool(restarts and (self.two_names or self._is_smooth_across))

    @property
    def lacks_a_heading(self) -> bool:
        """Whether it is a map but for one heading, so that its cells reach past its top axis."""
        if len(self.sides) < 2 or not (self.top.is_bare and self.stands_apart):
            return False
        whole = roughness(self.body.numbers[:, 1:])
        is_smooth = whole < min(SMOOTH, _AS_SMOOTH * roughness(self.values))
        first, *others = self.sides
        is_map = is_smooth and roughness(self.body.numbers[:, 1:].T) < SMOOTH
        return is_map and is_monotone(first.values) and not any(s.is_setting for s in others)

    def verdict(self) -> Verdict:
        """Whether the columns are one quantity at several values of an input."""
        top, side = self.top, self.side
        if self.two_names and side:
            return Verdict.ONE_QUANTITY
        are_names = _WAVELENGTH.fullmatch(top.after) or (top.is_count and not top.is_bare)
        if are_names or (len(top) < FEWEST_LEVELS and not top.is_setting):
            return Verdict.COLUMNS
        if not (side and is_monotone(side.values)):
            return self._verdict_without_side()

        across, down = self._is_smooth_across, roughness(self.values.T, side.values) < SMOOTH
        is_smooth = across and down
        if side.is_count and not is_smooth:
            return self._verdict_without_side()
        if top.is_setting:
            return Verdict.ONE_QUANTITY
        if top.is_count:  # channels that read alike, or the gears of a gearbox
            return _ambiguous_if(is_smooth and not side.is_count and not self.has_number_in_corner)
        if not top.is_bare:  # names such as I_25C, I_50C, I_75C
            return _ambiguous_if(is_smooth)
        if self.has_number_in_corner:
            return _ambiguous_if(self.stands_apart and across)
        if is_smooth or (self.stands_apart and not self.one_name):
            return Verdict.ONE_QUANTITY
        return _ambiguous_if(bool(self.one_name) and (across or down))

    def _verdict_without_side(self) -> Verdict:
        """The rows may be repeated readings, or the observations of an ordinary table."""
        top, first_row = self.top, self.body.sheet.cells[self.body.rows[0]]
        is_timed = self._side_is_skipped == TIME or Kind.STAMP in kinds_of(first_row)
        is_axis = top.is_setting or (top.is_bare and (self.one_name or self.stands_apart))
        if is_timed or top.is_count or not is_axis:
            return Verdict.COLUMNS
        has_inputs = len(self.sides) > 1 or (self.side is not None and not self.side.is_count)
        if top.is_setting:
            return (
                Verdict.ONE_QUANTITY if self._are_repeats and not has_inputs else Verdict.AMBIGUOUS
            )
        # Maps one below another, or a map of three inputs, sweep the side axis again and again.
        is_swept = has_inputs and 2 * len(set(self.sides[-1].values)) <= len(self.values)
        return _ambiguous_if(self._are_repeats or (is_swept and self._is_smooth_across))

    # The tables

    def as_decades(self) -> Unfolded | None:
        """A curve whose input is the sum of a row's heading and a column's, if it is one."""
        if len(self.sides) != 1 or len(self.top) < FEWEST_LEVELS or self.has_number_in_corner:
            return None
        side, offsets = self.sides[0].values, np.abs(self.top.values)
        starts = np.unique(side[~np.isnan(side)])
        if len(starts) < 2 or offsets.max() > np.median(np.diff(starts)) * (1 + 1e-9):
            return None
        # Below zero, many tables count away from zero: -20, -21, -22. Those rows run backwards.
        along_rows = np.nansum(np.diff(self.values), axis=1)
        down_column = np.nansum(np.diff(self.values[np.argsort(side), 0]))
        runs_back = (side <= 0) & (starts[0] < 0) & (along_rows * down_column < 0)
        x = (side[:, None] + np.where(runs_back, -1, 1)[:, None] * offsets).round(9)
        known = ~np.isnan(x + self.values)
        if not is_one_curve(x[known], self.values[known], known.nonzero()[0]):
            return None
        inputs, first = np.unique(x[known], return_index=True)
        rows = zip(map(self.body.sheet.written, inputs), self.cells[known][first], strict=True)
        return Unfolded([(self.one_name or "x", "value"), *rows], "one curve, written by decades")

    def as_rows(self) -> Unfolded:
        """A row for each cell that is not empty."""
        written, (rows, columns) = self.body.sheet.written, np.nonzero(self.cells != "")
        top, cells = list(map(written, self.top.values[columns])), self.cells[rows, columns]
        top_name = self.two_names[-1] if self.two_names else self.top.name or self._title_over_top()
        if not (self.side or len(self.sides) > 1 or self._side_is_skipped == TIME):
            names = ["reading", top_name or "level"]
            table = zip(cells, top, strict=True)
            return Unfolded([names, *table], f"repeated readings at {len(self.top)} levels")
        sides = [list(map(written, side.values[rows])) for side in self.sides]
        names = [*self._side_names(), top_name or "top", "value"]
        names = [f"{name} 2" if name in names[:k] else name for k, name in enumerate(names)]
        shape = f"a map of {len(self.cells)} by {len(self.top)}"
        return Unfolded([names, *zip(*sides, top, cells, strict=True)], shape, has_axes=True)

    def _side_names(self) -> list[str]:
        if len(self.sides) == 1:
            own = self.two_names[0] if self.two_names else self.one_name
            return [own or self.sides[0].name or "side"]
        if len(self.corner) == len(self.sides):
            return self.corner
        return [f"side {k + 1}" for k in range(len(self.sides))]

    def _title_over_top(self) -> str:
        """A lone cell just above the axis, and not in the corner, is its name."""
        sheet, above = self.body.sheet, self.row - 1
        if above < 0 or len(set(sheet.filled(above))) != 1:
            return ""
        return next(filter(None, sheet.cells[above, self.body.columns[-len(self.top) :]]), "")


def _headings(row: int, body: Block) -> tuple[list[str], Block]:
    """Those over the columns of numbers, less a last one of averages or of the side axis again."""
    sheet = body.sheet
    headings, cells = sheet.filled(row), sheet.cells[row]
    if sheet.separator != SPACES and len(body.columns) and cells[body.columns[-1]]:
        places = [*range(body.columns[0]), *body.columns]
        headings = list(filter(None, cells[places]))
    if sheet.separator == SPACES and len(headings) > len(body.columns) + 1:
        # A unit that follows each number, as in 25 C 50 C, was taken for a cell of its own.
        unit = re.escape(headings[-1])
        joined = re.sub(rf"(?<=\d) (?={unit}(?: |$))", "", " ".join(headings))
        headings = joined.split() if kinds_of(headings[-1:]) == [Kind.TEXT] else headings
    if len(headings) > FEWEST_LEVELS and len(body.columns) > FEWEST_LEVELS:
        is_word = kinds_of(headings[-1:]) == [Kind.TEXT]
        if is_word and (headings[-1] == headings[0] or SUMMARY.match(headings[-1] + " ")):
            return headings[:-1], replace(body, end=int(body.columns[-1]))
    return headings, body


def _ambiguous_if(could_be_a_map: bool) -> Verdict:
    return Verdict.AMBIGUOUS if could_be_a_map else Verdict.COLUMNS
