"""From recordings to lagged rows. No lag crosses from one recording into the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Self

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.errors import RbfpsoError
from rbfpso.fit.objective import autocorrelation
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.limits import MAX_INPUTS, MAX_LAG, check_limit
from rbfpso.model import Dynamics, Flags, Floats, Input, Ints, Lag, Output
from rbfpso.model.dynamics import held, lagged
from rbfpso.names import find_column

_MIN_ROWS = 8  # with every lag: fewer could not fill the folds
_SHORT_GAP = 4  # samples, or a quarter of the driver's time scale: over more, it may do anything


@dataclass(frozen=True, eq=False)
class Timeline:
    """Recordings end to end, with the short gaps in their drivers bridged."""

    dataset: Dataset
    values: Floats  # [rows, columns]
    ages: Ints  # [rows]: the samples before each in its recording

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        tables = [recording.values for recording in dataset.recordings]
        values = np.concatenate(tables)
        for start, end in pairwise(np.cumsum([0, *map(len, tables)])):
            for name in dataset.inputs:
                _bridge(values[start:end, dataset.columns.index(name)])
        return cls(dataset, values, np.concatenate([np.arange(len(table)) for table in tables]))

    def column(self, name: str) -> Floats:
        return self.values[:, self.dataset.columns.index(name)]

    @cached_property
    def y(self) -> Floats:
        """[rows, targets], NaN where nothing was measured."""
        return np.column_stack([self.column(name) for name in self.dataset.targets])

    @cached_property
    def in_model_order(self) -> Floats:
        """[rows, drivers + targets]."""
        return np.column_stack([*map(self.column, self.dataset.inputs), self.y])

    @cached_property
    def weights(self) -> Floats:
        """[rows]."""
        given = [r.weight for r in self.dataset.recordings if r.weight is not None]
        return np.concatenate(given) if given else np.ones(len(self.values))

    @cached_property
    def spacing(self) -> int:
        """The usual number of samples between measurements, of the target that has fewest."""
        return max(map(spacing, np.isfinite(self.y.T)))

    @cached_property
    def filled(self) -> Floats:
        """The values, with the targets drawn straight from each measurement to the next."""
        if not np.isnan(self.y).any():
            return self.values
        filled = self.values.copy()
        targets = list(map(self.dataset.columns.index, self.dataset.targets))
        for part in np.split(filled, np.flatnonzero(self.ages == 0)[1:]):
            part[:, targets] = interpolated(part[:, targets])
        return filled

    @cached_property
    def complete(self) -> Floats:
        """The filled values, with the nearest earlier one, or else later one, in each long gap."""
        return np.nan_to_num(held(held(self.filled)[::-1])[::-1])

    def reachable(self, lags: Sequence[Lag], values: Floats) -> Flags:
        """[rows]: those for which every lag reads one of these values that is finite."""
        found = self.ages >= max((lag.delay for lag in lags), default=0)
        finite = np.isfinite(values.T)
        for lag in lags:
            found &= np.roll(finite[self.dataset.columns.index(lag.column)], lag.delay)
        return found

    def rows(self, lags: Sequence[Lag], for_runs: bool) -> Rows:
        """The complete rows or, for runs, also those between one measurement and another.

        There y is NaN. Lags of y that were not measured are estimates, for a run to start from.
        """
        values, measured = self.filled if for_runs else self.values, np.isfinite(self.y)
        found = self.reachable(lags, values)
        if for_runs:
            some = np.asarray(measured.any(axis=1))
            found = _since(np.roll(some, 1), found) & _since(some[::-1], found[::-1])[::-1]
        origin = np.flatnonzero(found if for_runs else found & measured.all(axis=1))
        weight = None if self.dataset.recordings[0].weight is None else self.weights[origin]
        return Rows(
            lagged(values, self.dataset.columns, lags, origin), self.y[origin], origin, weight
        )

    def training_set(
        self,
        lags: Sequence[Lag],
        for_runs: bool,
        period: float | None,
        validation: "Timeline | None",
    ) -> TrainingSet:
        """All the lags of a column share its range, so the scaling is the same for any lags."""
        dataset, rows = self.dataset, self.rows(lags, for_runs)
        dynamics = Dynamics(dataset.inputs, tuple(lags), period or dataset.period)
        if lags and (count := np.isfinite(rows.y).sum(axis=0).min()) < _MIN_ROWS:
            raise RbfpsoError(
                f"too few rows: {count} have {dynamics.longest_lag} unbroken samples before "
                f"them and {_MIN_ROWS} are needed"
            )
        given = validation.rows(lags, for_runs) if validation else None
        whole = replace(rows, y=interpolated(rows.y))
        data = TrainingSet.of([lag.name for lag in lags], dataset.targets, whole, dynamics, given)
        if not for_runs:
            return data
        known = {
            name: values[np.isfinite(values)]
            for name, values in zip(dataset.columns, self.values.T, strict=True)
        }
        ends = {name: (float(values.min()), float(values.max())) for name, values in known.items()}
        inputs = tuple(Input.spanning(lag.name, *ends[lag.column]) for lag in lags)
        outputs = tuple(Output.standardising(name, known[name]) for name in dataset.targets)
        return replace(data, inputs=inputs, outputs=outputs, rows=rows)


def named_lags(dataset: Dataset, wanted: Mapping[str, Sequence[int]]) -> tuple[Lag, ...]:
    """The user's lags in the model's order: by column as in the file, then by rising delay."""
    delays: dict[str, set[int]] = {column: set() for column in dataset.columns}
    for name, values in wanted.items():
        column = dataset.columns[find_column(name, dataset.columns)]
        least = 1 if column in dataset.targets else 0
        for delay in [values] if isinstance(values, Integral) else values:
            if not (isinstance(delay, Integral) and least <= int(delay) <= MAX_LAG):
                role = "the target " if least else ""
                raise RbfpsoError(
                    f"lags of {role}{column!r} are whole numbers from {least} to {MAX_LAG:,}, "
                    f"not {delay!r}"
                )
            delays[column].add(int(delay))
    for column in dataset.inputs:
        if not delays[column]:
            raise RbfpsoError(
                f"the input {column!r} has no lags; give it some with --lags, or --ignore it"
            )
    check_limit(sum(map(len, delays.values())), MAX_INPUTS, "inputs after lags")
    return tuple(Lag(column, delay) for column in delays for delay in sorted(delays[column]))


def interpolated(values: Floats) -> Floats:
    """[samples, columns], drawn straight across each NaN. A column with no value stays so."""
    if not np.isnan(values).any():
        return values
    values, samples = values.copy(), np.arange(len(values))
    for column in values.T:
        if (known := np.isfinite(column)).any():
            column[:] = np.interp(samples, samples[known], column[known])
    return values


def own_correlation(values: Floats) -> Floats:
    """[samples, columns] -> [samples]: by delay, with the same say for each column."""
    values = np.nan_to_num(interpolated(values))
    return autocorrelation((values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300))


def time_scale(values: Floats) -> int:
    """How many samples it takes [samples, columns] to lose half of their correlation."""
    return int((own_correlation(values) < 0.5).argmax())


def half_octaves(most: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12, 16, ... up to `most`: the orders that are worth a try."""
    powers = [2**k for k in range(most.bit_length())]
    return sorted({n for power in powers for n in (power, power + power // 2) if n <= most})


def spacing(known: Flags) -> int:
    """The usual number of samples from one known value to the next."""
    return int(np.median(np.diff(np.flatnonzero(known)))) if known.sum() > 1 else 1


def _bridge(signal: Floats) -> None:
    """Fill the short gaps in place, with the likeliest values."""
    known = np.flatnonzero(finite := np.isfinite(signal))
    if not 1 < len(known) < len(signal):
        return
    longest = max(_SHORT_GAP, 2 * spacing(finite), time_scale(signal[:, None]) // 4)
    lost = np.flatnonzero(~finite)
    lost = lost[np.diff([-1, *known, len(signal)])[np.searchsorted(known, lost)] <= longest + 1]
    signal[lost] = np.interp(lost, known, signal[known])


def _since(event: Flags, found: Flags) -> Flags:
    """The rows of each unbroken stretch of `found`, from its first event on."""
    rows = np.arange(1, len(found) + 1)
    return np.maximum.accumulate(rows * (event & found)) > np.maximum.accumulate(rows * ~found)
