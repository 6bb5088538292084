"""A long table, with a time, a tag and a value in each row, as one column for each tag.

    time  tag    value            time  flow  level
    0.0   flow   5.1       ->     0.0   5.1   0.80
    0.0   level  0.80             1.0   5.2   0.79
    1.0   flow   5.2
    1.0   level  0.79

A table is long if it has a time, a column of tags and just one column of measurements. The tags
must also share their times, or take turns, or stand under names such as `tag` and `value`.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rbfpso.data.axes import axis_reason
from rbfpso.data.clock import read_time, time_columns
from rbfpso.data.dataset import Floats, Ints
from rbfpso.data.grid import nearest_places
from rbfpso.data.table import Column, Table
from rbfpso.limits import MAX_COLUMNS
from rbfpso.names import listing, matching_columns

_TAG_NAME = re.compile(
    r"_?(?:tag|name|field|channel|signal|sensor|variable|parameter|topic|key|entity|metric|pid)"
    r"[ _]?(?:name|id)?",
    re.IGNORECASE,
)
_NUMBERED_TAG_NAME = re.compile(r"channel|(?:tag|channel|signal|sensor)[ _]?id", re.IGNORECASE)
_VALUE_NAME = re.compile(r"_?val(?:ue)?", re.IGNORECASE)
_QUALITY_NAME = re.compile(r"quality|status|flags?", re.IGNORECASE)
_SAMPLED_ROWS = 100_000
_MANY_ROWS, _MOST_ROWS = 0.25, 0.9  # as shares of them all


def may_be_long(first: Table, wanted: Sequence[str]) -> bool:
    """By a file's first block, which may hold just one tag."""
    if any(matching_columns(name, first.names) for name in wanted):
        return False
    named = all(any(map(name.fullmatch, first.names)) for name in (_TAG_NAME, _VALUE_NAME))
    return named or pivoted(sample := first.rows(0, _SAMPLED_ROWS)) is not sample


def pivoted(table: Table) -> Table:
    """The table itself, unless its only measurements are of quantities that take turns."""
    columns = [column for column in table.columns if not _QUALITY_NAME.fullmatch(column.name)]
    tags = [c for c in columns if c.is_text or _NUMBERED_TAG_NAME.fullmatch(c.name)]
    if not tags or not (clocks := time_columns(table, None)):
        return table
    tag, *others = sorted(
        tags, key=lambda c: (not _TAG_NAME.fullmatch(c.name), -_cells(c).nunique())
    )
    index, names = pd.factorize(_cells(tag))
    if not 1 < len(names) <= min(MAX_COLUMNS, len(table) // 2):
        return table
    values = [c for c in columns if c not in tags + clocks and _is_measured(c, index)]
    if len(values) != 1:
        return table
    time, value = np.asarray(read_time(table, None)), values[0]
    for other in others:  # a device and a field may name a quantity together
        if _repeat(time, index) and _cells(other).nunique() > 1:
            index, names = pd.factorize(_cells(other) + " " + names[index])
    cycles = np.mean(index[len(names) :] == index[: -len(names)]) > _MOST_ROWS
    in_turn = cycles and np.mean(np.diff(index) == 0) < _MOST_ROWS  # and not in long blocks
    named = (tag.is_text and _TAG_NAME.fullmatch(tag.name)) or _VALUE_NAME.fullmatch(value.name)
    if not (_repeat(time) or in_turn or named):
        return table

    scans = pd.DataFrame({"time": _scan_times(time, index), "tag": index})
    scans["repeat"] = scans.groupby(["time", "tag"], dropna=False).cumcount()
    rows = scans.groupby(["time", "repeat"], dropna=False).ngroup().to_numpy()
    wide = np.full((len(names), rows.max() + 1), np.nan)
    wide[index, rows] = value.values
    columns = [clock.rows(np.unique(rows, return_index=True)[1]) for clock in clocks]
    columns += [
        Column(n, v, ambiguity=value.ambiguity) for n, v in zip(names, wide, strict=True) if n
    ]
    note = f"made a column of each {tag.name!r}: {listing(list(names))}"
    return replace(table, columns=columns, messages=(), notes=[*table.notes, note])


def _repeat(*keys: Floats | Ints) -> bool:
    """Whether many rows share all of these."""
    return bool(pd.DataFrame(dict(enumerate(keys))).duplicated().mean() > _MANY_ROWS)


def _cells(column: Column) -> pd.Series:
    if column.written is not None:
        return column.written.astype(object)
    return pd.Series(column.values).map(lambda value: f"{column.name} {value:g}").astype(object)


def _is_measured(column: Column, tags: Ints) -> bool:
    """Not a counter, nor a number that only stands for the tag."""
    by_tag = pd.Series(column.values).groupby(tags)
    return not axis_reason(column) and bool((by_tag.max() > by_tag.min()).any())


def _scan_times(time: Floats, tags: Ints) -> Floats:
    """Readings taken one after another share the time of the commonest tag's nearest."""
    ticks = np.unique(time[(tags == np.bincount(tags).argmax()) & ~np.isnan(time)])
    if len(ticks) < 2:
        return time
    nearest = ticks[nearest_places(ticks, time)]
    return np.where(np.abs(nearest - time) <= np.median(np.diff(ticks)) / 2, nearest, time)
