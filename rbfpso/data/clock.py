"""Recognising the columns that tell the time, and reading them as numbers.

A column is a clock if its cells are dates or times, if its name can mean nothing else, or if its
values are Unix times. A name such as `time` may also be a setting, like a time of curing, so those
values must "run on" as well: nearly every step goes the same way.
"""

import re
import warnings

import numpy as np
import pandas as pd

from rbfpso.data.cells import CLOCK, Kind, kind_of
from rbfpso.data.dataset import Floats
from rbfpso.data.table import Column, Table
from rbfpso.errors import RbfpsoError

NO_TIME = "none"  # as the name of the time column: the rows are evenly sampled, and that is all

# These apply to a name's words, in lower case.
_UNITS = "[mnuµμ]?s|m?secs?|(?:milli)?seconds?|mins?|minutes|h|hrs?|hours|utc"
_STAMP_WORDS = re.compile(
    rf"(?:time ?stamp|date ?(?:time)?|unix ?time|epoch|uptime|millis|micros)(?: (?:{_UNITS}))?"
)
_TIME_WORDS = re.compile(
    r"(?:.* )?(?:\w*time|elapsed|\w*zeit|tiempo|timestamp|uptime|millis|micros)(?: .*)?"
    rf"|(?:t|temps|test|total|run|in) (?:{_UNITS})|[mu]s|secs?|seconds|ticks?|sample"
)
_TIME_NAMES = ("t", "ts", "TS")  # T and Ts are temperatures
_BY_PLACE = re.compile(r"c(?!1$)\d+|.+ \d")  # as in c3, or the "load 2" of "load=5 1709287200"
_FINEST_SWEEP, _SLOW_PERIODS = 1000, (1800, 3600, 86_400)  # steps, in hertz and in seconds
_RESTARTS = 0.15  # of the steps of a clock may go back, where a file holds many short runs
_SAMPLED_ROWS = 1000  # enough to show whether a time runs on
_ODD_FRACTION = r"(\d:\d\d:\d\d)[,:]"  # as in 10:00:01,250
_DAY = 86_400.0
_UNIX_YEARS = 1.4e9, 2.2e9  # seconds since 1970: the years 2014 and 2039
_SPREADSHEET_YEARS = 20_000, 80_000  # days since 1900: the years 1954 and 2119


def words(column: Column) -> str:
    """TestTime(s) is "test time s". A row of units may say what the name does not."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]|ID)", " ", column.name)
    if re.fullmatch(rf"\W*(?:{_UNITS})\W*", column.unit) or column.unit.startswith("Sec"):
        name += " time"
    elif column.unit and re.fullmatch(r"x(?:.?axis)?|c\d+|Unnamed.*", name, re.IGNORECASE):
        name = column.unit
    return " ".join(re.findall(r"[^\W_]+|#", name.lower()))


def is_clock(column: Column) -> bool:
    """Whether a column is time stamps. A `time` that does not run on is a setting."""
    if column.is_stamps or _STAMP_WORDS.fullmatch(words(column)) or _is_unix_time(column):
        return True
    named = _TIME_WORDS.fullmatch(words(column)) or column.name in _TIME_NAMES
    return bool(named) and runs_on(column.values, _RESTARTS)


def unix_step(column: Column) -> float | None:
    """The usual step in seconds, if an unnamed column may count s, ms, µs or ns since 1970."""
    if _BY_PLACE.fullmatch(column.name):
        low, high = np.fmin.reduce(column.values), np.fmax.reduce(column.values)
        for unit in 1, 1e3, 1e6, 1e9:
            if _UNIX_YEARS[0] * unit < low < high < _UNIX_YEARS[1] * unit:
                time = _changes(column.values[~np.isnan(column.values)]) / unit
                return float(np.median(np.abs(np.diff(time)))) if runs_on(time, _RESTARTS) else None
    return None


def _is_unix_time(column: Column) -> bool:
    """A sweep near 2 GHz has the same values, but not the steps of a time series."""
    step = unix_step(column)
    return step is not None and (step < _FINEST_SWEEP or round(step) in _SLOW_PERIODS)


def _changes(time: Floats) -> Floats:
    """Without the rows that repeat the time of the one before."""
    return time[np.diff(time, prepend=np.nan) != 0]


def runs_on(values: Floats, restarts: float = 0.02) -> bool:
    """Whether most steps go one way, but for a share of `restarts`."""
    steps = np.diff(values[~np.isnan(values)])
    against, along = sorted([np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)])
    return bool(2 * along > len(steps) and against <= restarts * along)


def time_columns(table: Table, wanted: str | None) -> list[Column]:
    """The time column of a model with lags: none, one, or a date and a time of day."""
    if wanted is not None:
        return [] if wanted == NO_TIME else [table.column(wanted)]
    stamps = [column for column in table.columns if column.is_stamps]
    named = [column for column in table.columns if _tells_time(column)]
    if len(stamps) > 1 and ":" not in _first_stamp(stamps[0]):
        return stamps[:2]
    # A stamp that is too coarse to tell the rows apart yields to a column of milliseconds.
    fine = [column for column in stamps if not named or 2 * column.cells.nunique() > len(table)]
    # The best of those is a true time and no count of samples, and stands still least often.
    named.sort(key=lambda c: (words(c) == "sample", np.count_nonzero(np.diff(c.values) <= 0)))
    return (fine or named)[:1]


def _tells_time(column: Column) -> bool:
    if not column.count or column.is_text or column.is_setting:
        return False
    return is_clock(column) or bool(re.fullmatch(rf"time(?: (?:{_UNITS}))?", words(column)))


def read_time(table: Table, wanted: str | None) -> Floats | None:
    """[rows]: in seconds for dates and times, else in the column's own unit."""
    columns = time_columns(table, wanted)
    if not columns:
        return None
    if not columns[0].is_stamps:
        values = table.numbers(columns[0].name)
        return values * (_DAY if _is_spreadsheet_date(columns[0]) else 1)  # a copy frees the table
    if len(columns) == 2:
        return _date_seconds(table, columns[0]) + _clock_seconds(columns[1])
    if re.fullmatch(CLOCK, _first_stamp(columns[0])):
        seconds = _clock_seconds(columns[0])
        known = ~np.isnan(seconds)
        seconds[known] = np.unwrap(seconds[known], period=_DAY)  # past midnight
        return seconds
    return _date_seconds(table, columns[0])


def is_chronological(table: Table, wanted: str | None) -> bool:
    """Whether a time column runs on down the rows, though it may be too coarse to tick."""
    # A Unix time is known by its steps, which a sample of the rows does not keep.
    name = wanted or next((c.name for c in table.columns if _is_unix_time(c)), None)
    try:
        time = read_time(table.rows(0, len(table), len(table) // _SAMPLED_ROWS + 1), name)
    except RbfpsoError:
        if wanted is not None:
            raise
        return False
    return time is not None and runs_on(_changes(time))


def _is_spreadsheet_date(column: Column) -> bool:
    """A spreadsheet's date that lost its format is a count of days since 1900."""
    earliest, latest = _SPREADSHEET_YEARS
    is_named = column.name.lower().startswith("date")
    return is_named and earliest < np.fmax.reduce(column.values) < latest


def _first_stamp(column: Column) -> str:
    return next((cell.strip() for cell in column.cells if kind_of(cell) is Kind.STAMP), "")


def _clock_seconds(column: Column) -> Floats:
    """Times like 18:00, 18:00:01.5, 18.00.01, 6:00 PM or, as Excel shortens them, 00:01.5."""
    pattern = r"(\d+)[:.](\d\d)(?:[:.](\d\d))?(?:[.,:](\d+))? ?([AaPp])?"
    parts = column.cells.str.extract(pattern)
    hour, minute, second = (parts[i].astype(float) for i in range(3))
    fraction, half = ("0." + parts[3]).astype(float), parts[4].str.lower()
    hour = hour.where(half.isna(), hour % 12 + 12 * (half == "p"))
    whole = 3600 * hour + 60 * minute + second.fillna(0)
    shortened = second.isna() & fraction.notna()
    return np.array(whole.where(~shortened, whole / 60) + fraction.fillna(0), np.float64)


def _date_seconds(table: Table, column: Column) -> Floats:
    """01/02 is read both ways: the right one reads more cells, or else spans less time."""
    first, cells = _first_stamp(column), column.cells.str.strip()
    if re.search(_ODD_FRACTION, first):
        first = re.sub(_ODD_FRACTION, r"\1.", first)
        cells = cells.str.replace(_ODD_FRACTION, r"\1.", regex=True)
    with warnings.catch_warnings(action="ignore"):  # of the order that is only being tried
        guess = pd.tseries.api.guess_datetime_format
        formats = (
            ["ISO8601"]
            if re.match(r"\d{4}-\d\d-\d\d([T ]|$)", first)
            else [guess(first, dayfirst=day_first) or "mixed" for day_first in (False, True)]
        )
        readings = [_parse(cells, form, i == 1) for i, form in enumerate(formats)]
    best = min(readings, key=lambda t: (np.isnan(t).sum(), np.fmax.reduce(t) - np.fmin.reduce(t)))
    if 2 * np.isnan(best).sum() > len(best):
        raise table.refusal(
            f"the dates in {column.name!r}, such as {first!r}, cannot be read; write them like "
            "2024-01-31 14:30:00, or say --time none"
        )
    return best


def _parse(cells: pd.Series, form: str, day_first: bool) -> Floats:
    """Seconds since the first date, which keeps the precision of short steps."""
    dates = pd.to_datetime(cells, format=form, dayfirst=day_first, errors="coerce", utc=True)
    return (dates - dates.min()).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
