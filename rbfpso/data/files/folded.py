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

import numpy as np

from rbfpso.data.dataset import Floats, Ints
from rbfpso.data.files.block import FEWEST_LEVELS, Axis, Block, Unfolded
from rbfpso.data.files.matrix import Matrix, Verdict
from rbfpso.data.files.rows import SUMMARY, could_be_names
from rbfpso.data.files.sheet import Sheet
from rbfpso.data.files.smoothness import SMOOTH, VERY_SMOOTH, is_monotone, is_one_curve, roughness
from rbfpso.errors import RbfpsoError
from rbfpso.names import matching_columns

_COPY_NUMBER = re.compile(r"[ ._]?\d+$")  # as in T1, T2, or in pandas' T.1
_FEWEST_WITHOUT_AXES = 7  # columns; fewer may continue one another by chance
_MOST_QUANTITIES = 16  # in a table on its side
_ON_ITS_SIDE = "a table on its side, with a quantity in each row"
_OR_COLUMNS = "or, if each column is a quantity of its own, add --layout columns"


def unfolded(sheet: Sheet, forced: bool, wanted: Sequence[str]) -> Unfolded | None:
    """None for an ordinary table. `forced` is `--layout map`; `wanted` are the columns named."""
    if not forced and wanted and all(re.fullmatch(r"c\d+", name) for name in wanted):
        return None
    if block := Block.of(sheet):
        reader = _Reader(block, forced, () if forced else wanted)
        found = (
            reader.on_its_side()
            or reader.under_an_axis()
            or reader.over_an_axis()
            or reader.side_by_side()
            or reader.without_headings()
        )
        if found:
            return found
    if forced:
        raise RbfpsoError(
            "--layout map needs a row of rising or falling numbers along the top, or groups of "
            "columns with the same names, or a row for each quantity"
        )
    return None


@dataclass(frozen=True)
class _Reader:
    """Each layout gives the unfolded table, or None if the block is not of it; or it refuses."""

    block: Block
    forced: bool
    wanted: Sequence[str]

    def on_its_side(self) -> Unfolded | None:
        block, labels = self.block, self.block.labels
        if not 1 < len(set(labels)) == len(block.rows) <= len(block.columns) - 2:
            return None
        # Rows like sample 1, sample 2 are observations, and rows like 25 °C, 50 °C are a map's.
        series = Axis.ending(labels, block.sheet.mark)
        is_series = len(series) >= (2 if series.is_setting else FEWEST_LEVELS)
        if is_series or len(labels) > _MOST_QUANTITIES or self._has_names:
            return None
        if self._are_wanted(list(block.cells[0])):
            return None
        kept = [not (k > 1 and SUMMARY.match(label + " ")) for k, label in enumerate(labels)]
        names = [label.rstrip(" :=") for label in np.array(labels)[kept]]
        return Unfolded([names, *block.cells[kept].T.tolist()], _ON_ITS_SIDE)

    def under_an_axis(self) -> Unfolded | None:
        """The axis is the first row that is about full, or one of the rows above that."""
        block, sheet = self.block, self.block.sheet
        counts = sheet.has_number[block.rows].sum(axis=1)
        for row in reversed(range(block.rows[np.argmax(counts >= counts.max() - 1)] + 1)):
            if (matrix := Matrix.of(row, block.below(row))) and (found := self._unfolded(matrix)):
                return found
            names = sheet.filled(row)
            if len(names) == len(block.columns) and (could_be_names(names) or _group_size(names)):
                break
        return None

    def over_an_axis(self) -> Unfolded | None:
        """Engine tuners write the top axis along the bottom, with nothing in its corner."""
        block = self.block
        matrix = Matrix.of(block.rows[-1], replace(block, rows=block.rows[:-1]))
        if not (matrix and matrix.side and matrix.stands_apart) or self._has_names:
            return None
        return self._unfolded(matrix) if matrix.two_names or not matrix.corner else None

    def _unfolded(self, matrix: Matrix) -> Unfolded | None:
        axis = matrix.headings[-len(matrix.top) :]
        if self._are_wanted(axis):
            return None
        if decades := matrix.as_decades():  # its first column is the same either way
            return decades
        if self._are_wanted(matrix.headings) or matrix.is_first_row_of_data:
            return None
        if matrix.is_several_maps:
            raise RbfpsoError(
                "there are several maps, one below another; save each as a file of its own "
                + _OR_COLUMNS
            )
        if matrix.lacks_a_heading:
            raise RbfpsoError(
                f"this looks like a map, but the heading before {axis[0]} is not a number of its "
                f"axis; mend that {_OR_COLUMNS}"
            )
        verdict = Verdict.ONE_QUANTITY if self.forced else matrix.verdict()
        if verdict is Verdict.AMBIGUOUS:
            raise RbfpsoError(
                f"the headings {axis[0]} to {axis[-1]} look like an axis, under which every column "
                "is the same quantity; if so, add --layout map, and if not, --layout columns"
            )
        return matrix.as_rows() if verdict is Verdict.ONE_QUANTITY else None

    def side_by_side(self) -> Unfolded | None:
        block, width = self.block, len(self.block.columns)
        repeating = (row for row in block.headings_above(block.rows[0]) if _group_size(row))
        names = next((row for row in repeating if len(row) == width), [])
        if len(block.rows) < FEWEST_LEVELS or self._are_wanted(names):
            return None
        if names:
            sizes = [_group_size(names)]
        elif self._has_names or _is_map_without_top_axis(self._full_rows):
            return None
        else:
            sizes = [k for k in range(2, width) if width % k == 0]
        for size in sizes:
            stacked = np.vstack(np.hsplit(block.numbers, width // size))
            rows = np.flatnonzero(~np.isnan(stacked).all(axis=1))
            if (self.forced and names) or _join_up(stacked[rows], rows // len(block.rows)):
                stems = [_COPY_NUMBER.sub("", name) for name in names[:size]]
                cells = np.vstack(np.hsplit(block.cells, width // size))[rows].tolist()
                layout = f"{width // size} groups of columns, side by side"
                return Unfolded([stems or _plain_names(size), *cells], layout)
        if names and re.fullmatch(rf"{re.escape(names[0])}(?:\.1)?", names[sizes[0]]):
            raise RbfpsoError(
                f"the columns {', '.join(names[: sizes[0]])} stand {width // sizes[0]} times side "
                "by side, and do not continue one another; if the groups are alike, add --layout "
                "map, and if not, put them one below another with a column for what differs"
            )
        return None

    def without_headings(self) -> Unfolded | None:
        """Numbers alone do not say what they are, so only `--layout map` unfolds them."""
        block = self.block
        if self._has_names or block.sheet.has_words[block.rows].any():
            return None
        full = self._full_rows
        rows, width = full.shape
        if _is_map_without_top_axis(full):
            raise RbfpsoError(
                "the columns look like one quantity, as in a map, but there is no axis along the "
                f"top; add that, and one down the side, {_OR_COLUMNS}"
            )
        if not 1 < rows <= _MOST_QUANTITIES or width <= 2 * len(block.rows):
            return None
        if self.forced:
            return Unfolded([_plain_names(len(block.rows)), *block.cells.T.tolist()], _ON_ITS_SIDE)
        if width >= _FEWEST_WITHOUT_AXES or any(map(is_monotone, full)):
            raise RbfpsoError(
                f"{len(block.rows)} rows of {width} numbers look like a table on its side; if each "
                "row is a quantity, add --layout map, and if each column is, --layout columns"
            )
        return None

    @property
    def _full_rows(self) -> Floats:
        """Those that fill the usual columns and no others. A line of the preamble may be longer."""
        known = ~np.isnan(self.block.numbers)
        usual = known.mean(axis=0) > 0.5
        return self.block.numbers[np.ix_((known == usual).all(axis=1), usual)]

    @property
    def _has_names(self) -> bool:
        return self.block.has_names_above(self.block.rows[0])

    def _are_wanted(self, names: Sequence[str]) -> bool:
        """Whether the user asks only for columns that the table has under these names."""
        return bool(self.wanted) and all(len(matching_columns(n, names)) == 1 for n in self.wanted)


def _is_map_without_top_axis(cells: Floats) -> bool:
    """Whether the cells continue one another both ways, in more than a few columns could by chance.

    A few columns are enough beside a side axis: whole numbers in order, which are not a mere count.
    """
    inner = cells[1:, 1:]  # the first row and the first column may be of another kind
    if cells.shape[1] >= _FEWEST_WITHOUT_AXES:
        last_columns = inner[:, -FEWEST_LEVELS - 1 :]
        return max(map(roughness, (inner, last_columns, inner.T))) < VERY_SMOOTH
    if min(inner.shape) < FEWEST_LEVELS:
        return False
    side, values = cells[:, 0], cells[:, 1:]
    is_axis = is_monotone(side) and (side % 1 == 0).all() and np.abs(np.diff(side)).min() > 1
    return bool(is_axis and max(roughness(values), roughness(values.T, side)) < SMOOTH)


def _group_size(names: Sequence[str]) -> int:
    """After how many columns the names start again, or 0 if they do not."""
    stems = [_COPY_NUMBER.sub("", name) for name in names]
    size = len(set(stems))
    repeats = 1 < size < len(stems) and stems == stems[:size] * (len(stems) // size)
    return size if repeats and could_be_names(stems[:size]) else 0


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
