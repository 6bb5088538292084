"""Taking known columns out of tables, by name: for training, and for running a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rbfpso.data.clock import NO_TIME, read_time
from rbfpso.data.dataset import Dataset, Recording
from rbfpso.data.files.reader import read_blocks, read_table
from rbfpso.data.files.source import FilePath
from rbfpso.data.names import matching_columns
from rbfpso.data.reading import Reading
from rbfpso.data.table import Column, Table
from rbfpso.model import Floats, Model

Tell = Callable[[str], None]  # is given each remark on how a file was read


def bind(
    tables: Sequence[Table],
    columns: Sequence[str],
    targets: Sequence[str],
    lagged: bool = False,
    time: str | None = None,
) -> Dataset:
    """One recording for each table and, with lags, one more for each restart of its logger."""
    recordings = []
    for table in tables:
        values = np.stack([table.numbers(name) for name in columns]).T
        seconds = read_time(table, time) if lagged else None
        for start, end in pairwise([0, *(_breaks(table, seconds) if lagged else ()), len(table)]):
            times = None if seconds is None else seconds[start:end]
            recordings.append(Recording(values[start:end], times, table.source, start))
    return Dataset(tuple(columns), tuple(targets), tuple(recordings))


def _breaks(table: Table, seconds: Floats | None) -> list[int]:
    """A header or a message among the rows may hide lost samples, unless the time runs on."""
    rows = sorted(set(table.restarts) - {0, len(table)})
    return [row for row in rows if seconds is None or not seconds[row] > seconds[row - 1]]


def read_for_model(
    model: Model,
    path: FilePath,
    reading: Reading,
    *,
    needs_outputs: bool = False,
    time: str | None = None,
    tell: Tell = lambda remark: None,
) -> Dataset:
    """The model's inputs (with lags, its drivers), then its outputs: NaN if the file lacks them."""
    lagged = model.dynamics is not None
    table = read_table(path, _as_in_training(reading, model), keep_stamps=lagged)
    if not needs_outputs:
        nothing = np.broadcast_to(np.nan, len(table))
        absent = [name for name in model.output_names if not matching_columns(name, table.names)]
        table = replace(table, columns=table.columns + [Column(name, nothing) for name in absent])
    trained_on = str(model.report.settings.get("time", ""))
    if time is None and (trained_on == NO_TIME or matching_columns(trained_on, table.names)):
        time = trained_on
    inputs = model.dynamics.drivers if model.dynamics else model.input_names
    dataset = bind([table], inputs + model.output_names, model.output_names, lagged, time)
    for remark in table.remarks(dataset.columns):
        tell(remark)
    return dataset


def input_blocks(model: Model, path: FilePath, reading: Reading, tell: Tell) -> Iterator[Floats]:
    """[rows, inputs] of a model without lags, a block at a time, so a file may be of any size."""
    for i, block in enumerate(read_blocks(path, _as_in_training(reading, model))):
        # A long run of bad cells further down does not make a column text.
        yield np.stack([block.numbers(name, any_text=i > 0) for name in model.input_names]).T
    for note in block.notes:
        tell(note)


def _as_in_training(reading: Reading, model: Model) -> Reading:
    """A code that meant no value in the training data still does."""
    codes = model.report.settings.get("missing")
    known = map(str, codes) if isinstance(codes, list) else ()
    return replace(reading, missing=(*reading.missing, *known))
