"""The selected columns of the user's data, as read: in order, and with their gaps."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbfpso.options import Options

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]
Labels = NDArray[np.object_]  # of str, as written; "" for a blank cell


def as_texts(value: Any) -> list[str]:
    """None, one value or several."""
    return [] if value is None else [str(value)] if np.isscalar(value) else list(map(str, value))


@dataclass(frozen=True)
class Roles:
    """The names of the columns that describe rows, and so are neither inputs nor targets."""

    time: str | None = None  # None leaves it to be found
    weight: str | None = None
    unit: str | None = None
    run: str | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        """One that is given as values is named like (time), so that it displaces no input."""
        given = {role: getattr(options, role) for role in vars(cls())}
        return cls(**{k: v if isinstance(v, str | None) else f"({k})" for k, v in given.items()})

    @property
    def labels(self) -> tuple[str, ...]:
        """Those to be read as text."""
        return tuple(name for name in (self.unit, self.run) if name is not None)


@dataclass(frozen=True, eq=False)
class Recording:
    """One file or array. A missing value is NaN, and its row keeps its place.

    With lags it is one unbroken stretch, with a row for each sample period.
    """

    values: Floats  # [rows, columns]
    time: Floats | None = None  # [rows]; seconds for date-times, else the column's own unit
    source: str = "the data"
    first_row: int = 0  # its place among the rows of the source
    weight: Floats | None = None  # [rows]; where it is 0, the targets are NaN
    unit: Labels | None = None  # [rows]
    places: Floats | None = None  # [rows read]: where each lies on the time grid, if they moved

    @property
    def rows_read(self) -> int:
        return len(self.values if self.places is None else self.places)

    def source_rows(self, rows: Ints) -> Ints:
        """The place of each of these among the rows of the source, from 0."""
        if self.places is not None:
            rows = np.searchsorted(self.places, rows).clip(max=self.rows_read - 1)
        return self.first_row + rows

    def rows(self, start: int, end: int) -> Self:
        part = slice(start, end)
        return replace(
            self,
            values=self.values[part],
            time=None if self.time is None else self.time[part],
            first_row=self.first_row + start,
            weight=None if self.weight is None else self.weight[part],
            unit=None if self.unit is None else self.unit[part],
        )

    def after(self, rows: int) -> Self:
        """Without the samples of the first `rows` that were read."""
        if not rows or self.places is None:
            return self.rows(rows, len(self.values))
        start = int(np.ceil(self.places[rows - 1])) + 1
        return replace(self.rows(start, len(self.values)), places=self.places[rows:] - start)


@dataclass(frozen=True, eq=False)
class Dataset:
    """`columns` are the inputs and targets in file order; `targets` is in the outputs' order."""

    columns: tuple[str, ...]
    targets: tuple[str, ...]
    recordings: tuple[Recording, ...]
    roles: Roles = Roles()
    chronological: bool = False  # whether a time column runs on down the rows
    period: float | None = None  # between the samples, with lags
    aligned: bool = False  # whether values were interpolated or held, and so depend on other rows
    notes: tuple[str, ...] = ()  # what was done to the rows

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns if name not in self.targets)

    @property
    def values(self) -> Floats:
        """[rows, columns]: the recordings end to end. A lone one is not copied."""
        tables = [recording.values for recording in self.recordings]
        return tables[0] if len(tables) == 1 else np.concatenate(tables)

    @property
    def rows_read(self) -> int:
        return sum(recording.rows_read for recording in self.recordings)
