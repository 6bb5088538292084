"""Taking a model's columns out of a file, by name."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rbfpso.data.clock import NO_TIME
from rbfpso.data.dataset import Dataset, Roles, as_texts
from rbfpso.data.files.reader import read_blocks, read_table
from rbfpso.data.files.source import FilePath
from rbfpso.data.frames import TableMaker
from rbfpso.data.grid import bind
from rbfpso.data.reading import Reading
from rbfpso.data.table import Column, Table, join
from rbfpso.errors import RbfpsoError
from rbfpso.evaluate.streaming import Piece
from rbfpso.model import Model, Source
from rbfpso.names import matching_columns

Tell = Callable[[str], None]  # is given each remark on how a file was read

_ROWS_TO_JUDGE_TIME = 256  # of the block before, to keep the time grid in phase


def read_for_model(
    model: Model,
    path: FilePath,
    reading: Reading,
    *,
    needs_outputs: bool = False,
    time: str | None = None,
    unit: str | None = None,
    tell: Tell = lambda remark: None,
) -> Dataset:
    """The model's inputs (with lags, its drivers), then its outputs: NaN if the file lacks them."""
    roles = Roles(time=time, unit=unit, run=model.conventions.run)
    table = read_table(path, _as_in_training(reading, model), roles.labels, model.given_names)
    if not needs_outputs or _estimates_outputs(model, table):
        table = _with_outputs(table, model)
    dataset = _bind_model(model, table, roles)
    for remark in [*table.remarks(dataset.columns), *dataset.notes]:
        tell(remark)
    return dataset


def read_measurements(
    model: Model,
    data: Any,
    keywords: dict[str, Any],
    time: str | None = None,
    unit: str | None = None,
) -> tuple[Dataset, Source | None, tuple[str, ...]]:
    """The model's columns from a file or a frame; which file it was; and remarks on reading it.

    `keywords` are the fields of a `Reading`, as a Python caller gives them.
    """
    missing: Any = tuple(as_texts(keywords.get("missing")))
    reading = Reading(**keywords | {"missing": missing})
    roles = Roles(time=time, unit=unit, run=model.conventions.run)
    how, wanted = _as_in_training(reading, model), model.given_names + model.output_names
    if isinstance(data, str | os.PathLike):
        table = read_table(data, how, roles.labels, model.given_names)
    else:  # an array has the model's columns in their order
        maker = TableMaker(how, model.dynamics is not None, roles.labels, x_names=list(wanted))
        table, *others = maker.tables(data, None, {})
        if others:
            raise RbfpsoError("give one file or data frame, not a list of them")
    if _estimates_outputs(model, table):
        table = _with_outputs(table, model)
    dataset = _bind_model(model, table, roles)
    source = Source(Path(table.source).name, table.sha256) if table.sha256 else None
    return dataset, source, (*table.remarks(dataset.columns), *dataset.notes)


def read_pieces(
    model: Model,
    path: FilePath,
    reading: Reading,
    simulate: bool,
    time: str | None,
    tell: Tell,
    unit: str | None = None,
) -> Iterator[Piece]:
    """What `predict` needs of those columns, a block at a time, so a file may be of any size.

    A recording whose values must be interpolated or held is read whole.
    """
    roles = Roles(time=time, unit=unit, run=model.conventions.run)
    blocks = read_blocks(path, _as_in_training(reading, model), roles.labels, model.given_names)
    lags = model.dynamics.lags if model.dynamics else ()
    observes = bool(model.dynamics and (model.dynamics.observer or model.states))
    fed_back = observes or any(lag.column in model.output_names for lag in lags)

    def bound(table: Table, holds: bool = True) -> Dataset:
        if simulate or _estimates_outputs(model, table) or not fed_back:
            table = _with_outputs(table, model, blank=not fed_back)
        return _bind_model(model, table, roles, holds)

    table = next(blocks)
    if (dataset := bound(table)).aligned:
        dataset = bound(table := join([table, *blocks]))
    notes = dataset.notes if dataset.aligned else ()
    yield from ((recording, False) for recording in dataset.recordings)
    for block in blocks:
        tail = table.rows(max(len(table) - _ROWS_TO_JUDGE_TIME, 0), len(table))
        table = join([tail, block]) if lags else block
        # A long run of bad cells further down does not make a column text.
        table = replace(table, columns=[replace(c, texts=0) for c in table.columns])
        for recording in bound(table, holds=False).recordings:
            old = max(len(table) - len(block) - recording.first_row, 0)
            if old < recording.rows_read:
                yield recording.after(old), old > 0
    for note in [*table.notes, *notes]:
        tell(note)


def _estimates_outputs(model: Model, table: Table) -> bool:
    """An observer estimates the targets that a file lacks from those that it has."""
    observes = bool(model.dynamics and (model.dynamics.observer or model.states))
    return observes and any(matching_columns(name, table.names) for name in model.output_names)


def _with_outputs(table: Table, model: Model, blank: bool = False) -> Table:
    """With an empty column for each output that the table lacks or, if `blank`, for every one."""
    nothing = np.broadcast_to(np.nan, len(table))
    empty = [n for n in model.output_names if blank or not matching_columns(n, table.names)]
    kept = [column for column in table.columns if column.name not in empty]
    return replace(table, columns=kept + [Column(name, nothing) for name in empty])


def _bind_model(model: Model, table: Table, roles: Roles, holds: bool = True) -> Dataset:
    """The time and run columns of the training data serve again, if the file has them."""
    time = model.conventions.time or ""
    if roles.time is None and (time == NO_TIME or matching_columns(time, table.names)):
        roles = replace(roles, time=time)
    if not matching_columns(roles.run or "", table.names):
        roles = replace(roles, run=None)
    outputs, lagged = model.output_names, model.dynamics is not None
    period = model.dynamics.sample_period if model.dynamics else None
    return bind([table], model.given_names + outputs, outputs, roles, lagged, period, holds)


def _as_in_training(reading: Reading, model: Model) -> Reading:
    """A code that meant no value in the training data still does."""
    return replace(reading, missing=(*reading.missing, *model.conventions.missing))
