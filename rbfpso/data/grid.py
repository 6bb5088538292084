"""From named columns to recordings, and with lags onto an even time grid, since lags count samples.

Where the rows are the ticks of a clock, each keeps its values and takes the nearest place on the
grid; a lost one leaves a row of NaN. Otherwise the columns are interpolated. Either way a target
has a value only where one was measured within half a period.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from rbfpso.data.clock import is_chronological, read_time
from rbfpso.data.dataset import Dataset, Flags, Floats, Ints, Recording, Roles
from rbfpso.data.table import Column, Table
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_ROWS, check_limit
from rbfpso.names import listing

_RUN_NAME = re.compile(
    r"(?:run|batch|trial|experiment|recording|episode)[ _]?(?:id|no\.?|nr\.?|number|#)?", re.I
)
_JITTER = 0.25  # of a period: how far a step may stray from a whole number of them
_TICKING_SHARE = 0.75  # of the steps, that must not stray; of random ones, half do not
_PERIOD_TOLERANCE = 0.02  # two clocks this close are the same
_PHASE_TICKS = 9  # averaged for the clock's phase: enough to outvote jitter, and follow a drift
_LONGEST_GAP = 500  # periods; what follows a longer one is a recording of its own
_MOST_UPSAMPLING = 20  # beyond it, the period is more likely in another unit than the time
_SHORTEST_RECORDING = 4  # rows, on average: shorter ones mean that the time is no clock
_OR_NO_TIME = "or say --time none if the rows are evenly sampled"


@dataclass(frozen=True)
class _Pace:
    """How often a recording's fastest column is sampled."""

    period: float
    ticks: bool  # whether nearly every step is a whole number of periods

    def matches(self, period: float) -> bool:
        return self.ticks and abs(self.period - period) <= _PERIOD_TOLERANCE * period


def bind(
    tables: Sequence[Table],
    columns: Sequence[str],
    targets: Sequence[str],
    roles: Roles,
    lagged: bool = False,
    period: float | None = None,
    holds: bool = True,
) -> Dataset:
    """One recording for each table or, with lags, for each unbroken stretch on one time grid.

    The `period` is by default that of the longest table. With `holds`, slow inputs are held.
    """
    uncut = [_recording(table, columns, roles, lagged) for table in tables]
    if roles.weight is not None and not any(np.any(recording.weight) for recording in uncut):
        raise RbfpsoError(f"every weight in {roles.weight!r} is zero")
    paces = list(map(_pace, uncut))
    found = [
        (len(recording.values), pace.period)
        for recording, pace in zip(uncut, paces, strict=True)
        if pace
    ]
    period = period or max(found, default=(0, None))[1]
    chronological = not lagged and all(is_chronological(table, roles.time) for table in tables)
    is_target = np.isin(columns, targets)
    recordings, notes, aligned = [], [], False
    for table, recording, pace in zip(tables, uncut, paces, strict=True):
        slow = _slow_columns(recording.values) & ~is_target & (holds and (lagged or chronological))
        if pace and period and pace.period > _MOST_UPSAMPLING * period:
            raise RbfpsoError(
                f"{recording.source} has a sample period of {pace.period:g}, but the model's is "
                f"{period:g}; give both in one unit, {_OR_NO_TIME}"
            )
        parts = _split(table, recording, roles.run, columns, period) if lagged else [recording]
        said = [f"read as {len(parts):,} recordings"] if len(parts) > 1 else []
        if pace and period:
            parts = [_on_grid(part, pace, period, is_target, slow) for part in parts]
            said += _grid_notes(parts, pace, period)
            aligned |= not pace.matches(period)
        else:
            parts = [_hold(part, slow) for part in parts]
        if held := np.array(columns)[slow].tolist():
            said.append(f"the last value of {listing(held)} is held until the next is recorded")
            aligned = True
        recordings += parts
        notes += [f"{recording.source}: {note}" for note in said]
    for part in recordings:
        if part.weight is not None:
            part.values[np.ix_(part.weight == 0, is_target | (not lagged))] = np.nan
    return Dataset(
        tuple(columns),
        tuple(targets),
        tuple(recordings),
        roles=roles,
        chronological=chronological,
        period=period,
        aligned=aligned,
        notes=tuple(notes),
    )


def _recording(table: Table, columns: Sequence[str], roles: Roles, lagged: bool) -> Recording:
    takers: dict[Column, str] = {}
    for name in columns:  # T and t both match a file's only T, but they are different quantities
        if (other := takers.setdefault(table.column(name), name)) != name:
            raise RbfpsoError(f"{table.source} needs a column for each of {other!r} and {name!r}")
    values = np.stack([table.numbers(name) for name in columns]).T
    weight = None if roles.weight is None else _weights(table, roles.weight, values)
    unit = None if roles.unit is None else table.column(roles.unit).cells.to_numpy(object)
    time = read_time(table, roles.time) if lagged else None
    if time is not None and np.isnan(time).any():  # a row with no time lies between its neighbours
        known = pd.Series(time)
        time = np.fmax(known.interpolate(), known.ffill()).bfill().fillna(0).to_numpy()
    return Recording(values, time, table.source, 0, weight, unit)


def _weights(table: Table, name: str, values: Floats) -> Floats:
    """A row that lacks a value anyway needs no weight."""
    weight = table.numbers(name)
    weight = np.where(np.isnan(weight) & np.isnan(values).any(axis=1), 1.0, weight)
    if len(bad := np.flatnonzero(~(weight >= 0))):
        found = "is not a finite number" if np.isnan(weight[bad[0]]) else "is negative"
        raise table.refusal(
            f"the weight in {name!r} {found} at data row {bad[0] + 1:,}; a weight is 0 or more"
        )
    return weight


def _pace(recording: Recording) -> _Pace | None:
    """None if the recording has no time, or too few samples to tell."""
    if recording.time is None:
        return None
    steps = np.diff(recording.time[_fastest(recording.values)])
    if 2 * np.count_nonzero(steps == 0) > len(steps) >= _SHORTEST_RECORDING:
        raise RbfpsoError(
            f"{recording.source}: the time does not tell the rows apart; name a finer one with "
            f"--time, {_OR_NO_TIME}"
        )
    if not len(steps := np.abs(steps[steps != 0])):
        return None
    usual = np.quantile(steps, 0.4, method="lower")  # one period, even with half the rows lost
    # The period is the mean of the steps that span one tick, and are not next to an extra row.
    single = np.abs(steps - usual) < usual / 2
    cut = np.convolve(steps <= usual / 2, np.ones(3))[1:-1] > 0  # in two, by an extra row
    period = steps[single & ~cut].mean() if (single & ~cut).any() else usual
    periods = steps / period
    if np.mean(np.abs(periods - periods.round().clip(1)) <= _JITTER) < _TICKING_SHARE:
        return _Pace(float(f"{np.median(steps):.2g}"), False)
    return _Pace(float(f"{period:.6g}"), True)


def _slow_columns(values: Floats) -> Flags:
    """[columns]: those recorded less often than the rows, and not just blank here and there."""
    slow = np.zeros(values.shape[1], bool)
    for i in np.flatnonzero(np.isnan(values).any(axis=0)):
        spans = np.diff(np.flatnonzero(~np.isnan(values[:, i])), append=len(values))
        slow[i] = len(spans) and len(values) >= 2 * _SHORTEST_RECORDING and np.median(spans) >= 2
    return slow


def _hold(recording: Recording, columns: Flags) -> Recording:
    """These columns keep their last value until the next, as they do in the firmware."""
    if not columns.any():
        return recording
    values = recording.values.copy()
    values[:, columns] = pd.DataFrame(values[:, columns]).ffill()
    return replace(recording, values=values)


def run_column(table: Table, wanted: str | None, taken: Sequence[str]) -> Column | None:
    """The column whose values tell recordings apart: the one `wanted`, or one named like run."""
    if wanted is not None:
        return table.column(wanted)
    named = (c for c in table.columns if _RUN_NAME.fullmatch(c.name) and c.name not in taken)
    # Each value has one block of rows, which a switch called run has not.
    return next((column for column in named if (np.diff(_runs(column)) >= 0).all()), None)


def _runs(column: Column) -> Ints:
    """[rows]: the values, numbered as they appear. A blank cell belongs to the run above it."""
    cells = pd.Series(column.values if column.written is None else column.written)
    numbers = pd.factorize(cells.mask(cells == ""))[0]
    last_filled = np.maximum.accumulate(np.where(numbers >= 0, np.arange(len(numbers)), 0))
    return numbers[last_filled].clip(0)


def _split(
    table: Table, recording: Recording, run: str | None, taken: Sequence[str], period: float | None
) -> list[Recording]:
    """At each new run, and wherever the time restarts or pauses for long."""
    rows = {0, len(table)}
    if column := run_column(table, run, taken):
        rows.update((np.flatnonzero(np.diff(_runs(column))) + 1).tolist())
    if recording.time is None:  # a header or a message among the rows may then hide lost samples
        rows.update(row for row, _ in table.messages)
    elif period is not None:
        steps = np.diff(recording.time)
        jumps = np.flatnonzero((steps < 0) | (steps > _LONGEST_GAP * period)) + 1
        if len(jumps) > max(1, len(table) / _SHORTEST_RECORDING):
            raise table.refusal(
                f"the time jumps or runs backwards at {len(jumps):,} of {len(table):,} rows; put "
                f"the oldest row first, {_OR_NO_TIME}"
            )
        rows.update(jumps.tolist())
    return [recording.rows(*ends) for ends in pairwise(sorted(rows))]


def _on_grid(part: Recording, pace: _Pace, period: float, targets: Flags, slow: Flags) -> Recording:
    """`part` has a time that never falls. Its `slow` inputs are held."""
    assert part.time is not None
    snaps = pace.matches(period)
    exact = ((part.time - part.time[0]) / (pace.period if snaps else period)).round(6)
    if snaps and (np.abs(np.diff(exact) - 1) <= _JITTER).all():
        return _hold(part, slow)
    if snaps:
        exact = _without_drift(exact, _fastest(part.values))
    places = np.maximum.accumulate(exact.round()) if snaps else exact
    check_limit(count := int(np.ceil(places[-1])) + 1, MAX_ROWS, "samples on the time grid")
    grid = np.arange(count, dtype=np.float64)
    values = np.full((count, len(targets)), np.nan, order="F")
    for i, column in enumerate(_hold(part, slow).values.T):
        rows = np.flatnonzero(~np.isnan(column))
        if snaps:  # of two rows in one place, the nearer is written last
            rows = rows[np.argsort(-np.abs(exact - places)[rows], kind="stable")]
            values[places[rows].astype(np.intp), i] = column[rows]
        elif len(rows):
            at = places[rows]
            values[:, i] = np.interp(grid, at, column[rows], np.nan, np.nan if targets[i] else None)
            if targets[i]:
                values[np.abs(at[nearest_places(at, grid)] - grid) > 0.5, i] = np.nan
    nearest = nearest_places(places, grid)
    return replace(
        part,
        values=values,
        time=part.time[0] + period * grid,
        weight=None if part.weight is None else part.weight[nearest],
        unit=None if part.unit is None else part.unit[nearest],
        places=places,
    )


def _grid_notes(parts: list[Recording], pace: _Pace, period: float) -> list[str]:
    if not pace.matches(period):
        was = f"sampled every {pace.period:g}" if pace.ticks else "unevenly sampled"
        return [f"{was}, so interpolated to a period of {period:g} (--sample-period)"]
    lost = sum(len(p.values) - len(np.unique(p.places)) for p in parts if p.places is not None)
    extra = sum(part.rows_read - len(part.values) for part in parts) + lost
    counts = {"samples that are lost": lost, "rows between samples, which are left out": extra}
    return [f"{what}: {count:,}" for what, count in counts.items() if count]


def _fastest(values: Floats) -> Flags:
    """[rows]: those of the column with the most values. A row that marks an event is not one."""
    known = ~np.isnan(values)
    return known[:, known.sum(axis=0).argmax()]


def _without_drift(periods: Floats, ticks: Flags) -> Floats:
    """Times in periods, less the clock's slowly changing phase, so that ticks are whole numbers."""
    if not ticks.any():
        return periods
    turns = np.exp(2j * np.pi * periods[ticks])
    mean = np.convolve(turns, np.ones(_PHASE_TICKS))[_PHASE_TICKS // 2 :][: len(turns)]
    phase = np.unwrap(np.angle(mean)) / (2 * np.pi)
    steady = periods - np.interp(periods, periods[ticks], phase)
    return steady - steady[0].round()


def nearest_places(places: Floats, grid: Floats) -> Ints:
    """[grid]: an index into the sorted `places`."""
    return np.searchsorted((places[1:] + places[:-1]) / 2, grid)
