"""From what a Python caller passes to `train` to the tables that files would give."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from rbfpso.data.files.reader import read_table, unfolded_frame
from rbfpso.data.reading import Reading
from rbfpso.data.table import Table, frame_table
from rbfpso.errors import RbfpsoError

_INDEX = "(index)"  # a frame's index of dates serves as its time column


@dataclass
class TableMaker:
    """Arrays take the names of the first X and y, or else are x1, x2... and y."""

    reading: Reading
    lagged: bool
    labels: Sequence[str]  # the columns to keep as text
    wanted: Sequence[str] = ()  # the targets, where the caller names them
    x_names: list[str] = field(default_factory=list)
    y_names: list[str] = field(default_factory=list)

    def tables(self, X: Any, y: Any, roles: dict[str, Any]) -> list[Table]:
        """One for each recording. `roles` has the values of further columns, by their role."""
        if X is None and y is None:
            raise RbfpsoError("there is no data: both X and y are None")
        if not _is_several(given := y if X is None else X):
            return [self._table(X, y, roles)]
        parts = [[None] * len(given) if part is None else part for part in (X, y, *roles.values())]
        if any(len(part) != len(given) for part in parts):
            names = ", ".join(["X", "y", *roles])
            raise RbfpsoError(f"{names} must each list all {len(given)} recordings")
        return [
            self._table(x, y, dict(zip(roles, values, strict=True)))
            for x, y, *values in zip(*parts, strict=True)
        ]

    def _table(self, x: Any, y: Any, roles: dict[str, Any]) -> Table:
        pieces = []
        if x is not None:
            is_whole = y is None and not roles  # or else its rows must stay as they are
            pieces.append(self._piece(x, "x", self.x_names, self.lagged, is_whole))
            self.x_names = self.x_names or [name for name in pieces[0].names if name != _INDEX]
        if y is not None:
            targets = self._piece(y, "y", self.y_names, self.lagged and x is None)
            if pieces and not self.y_names and _would_replace(pieces[0], targets):
                targets = self._piece(y, "target")  # X has an input called y
            pieces.append(targets)
            self.y_names = self.y_names or [name for name in targets.names if name != _INDEX]
        for role, values in roles.items():
            if np.ndim(values) != 1:
                raise RbfpsoError(f"{role} is a column's name, or one value for each row")
            pieces.append(self._piece({f"({role})": values}, role, (), self.lagged))
        return reduce(_beside, pieces)

    def _piece(
        self,
        data: Any,
        stem: str,
        like: Sequence[str] = (),
        timed: bool = False,
        may_unfold: bool = False,
    ) -> Table:
        if isinstance(data, str | os.PathLike):
            reading = self.reading if may_unfold else replace(self.reading, layout="columns")
            return read_table(data, reading, self.labels, self.wanted)
        if (frame := _to_frame(data, stem)).empty:
            raise RbfpsoError(f"{stem} is empty")
        if may_unfold and not timed and (found := unfolded_frame(frame, self.reading, self.wanted)):
            return found
        if not any(isinstance(label, str) for label in frame.columns):
            width = frame.shape[1]
            own = [stem] if width == 1 and stem != "x" else [f"{stem}{i + 1}" for i in range(width)]
            frame = frame.set_axis(list(like) if len(like) == width else own, axis=1)
        if timed and isinstance(frame.index, pd.DatetimeIndex):
            frame = frame.assign(**{_INDEX: frame.index})
        return frame_table(frame, self.reading, self.labels)


def _to_frame(data: Any, stem: str) -> pd.DataFrame:
    try:
        if isinstance(data, pd.DataFrame | pd.Series | dict):
            return pd.DataFrame(data)
        array = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
        return pd.DataFrame(array, columns=getattr(data, "columns", None), copy=False)
    except (TypeError, ValueError) as error:
        raise RbfpsoError(f"{stem} must be a table or a column of numbers: {error}") from None


def _beside(left: Table, right: Table) -> Table:
    """Row by row. A column of `right` takes the place of one with its name."""
    if len(left) != len(right):
        names = ", ".join(right.names)
        raise RbfpsoError(f"there are {len(left):,} rows of X but {len(right):,} of {names}")
    kept = [column for column in left.columns if column.name not in right.names]
    return replace(left, columns=kept + right.columns)


def _is_several(data: Any) -> bool:
    """Whether this is a list of recordings rather than a list of rows."""
    first = data[0] if isinstance(data, list | tuple) and data else None
    return isinstance(first, str | os.PathLike | pd.Series) or getattr(first, "ndim", 0) == 2


def _would_replace(left: Table, right: Table) -> bool:
    """Whether a column of `left` has the name of one of `right`, and is not just its copy."""
    return any(
        old.name == new.name and not np.array_equal(old.values, new.values, equal_nan=True)
        for old in left.columns
        for new in right.columns
    )
