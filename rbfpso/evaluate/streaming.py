"""Predicting a file of any size, a block at a time, with the answers that the whole would give.

A table's rows are independent, so each block is simply predicted. A plant's state is carried from
one block to the next by a `_Run`. Its samples lie on a time grid (data/grid.py), so the answers are
then moved back to the rows that were read. Rows before the run can start get no answer.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from rbfpso.data.dataset import Recording
from rbfpso.errors import RbfpsoError
from rbfpso.model import INVALID, Floats, Model, State, Statuses
from rbfpso.model.dynamics import held
from rbfpso.model.state import answers

Answers = tuple[Floats, Statuses]
Piece = tuple[Recording, bool]  # and whether it goes on from the piece before


def predict_pieces(
    model: Model,
    pieces: Iterable[Piece],
    simulate: bool = False,
    warmup: int | None = None,
    std: bool = False,
) -> Iterator[Answers]:
    """One row out for each row in; a row with no answer is NaN, with status 2.

    With lags, each unbroken stretch is a run with a warm-up of its own. It goes on one step ahead
    of the measurements or, with `simulate`, without them. `std` appends the error bars.
    """
    if model.dynamics is None:
        for recording, _ in pieces:
            yield answers(model, recording.values[:, : len(model.inputs)], std)
        return
    width = len(model.outputs) * (2 if std else 1)
    started, waiting = False, 0  # `waiting` counts the rows that were read and not yet answered
    for recording, goes_on in pieces:
        if not goes_on:
            run = _Run(model, simulate, warmup)
        y, status = run.advance(recording.values, std)
        waiting += recording.rows_read
        if not len(y):  # until the start nothing is written, as the file may yet be refused
            continue
        if recording.places is not None:
            y, status = _at_places(y, status, recording.places - (len(recording.values) - len(y)))
        yield _no_answers(width, waiting - len(y))
        yield y, status
        started, waiting = True, 0
    if simulate and waiting and not started:
        raise RbfpsoError(
            f"{recording.source} has no measured {', '.join(model.output_names)} to start a free "
            "run from; add the first values, or start from the training mean with --warmup 0"
        )
    yield _no_answers(width, waiting)


def predict_recordings(
    model: Model,
    recordings: Iterable[Recording],
    simulate: bool = False,
    warmup: int | None = None,
    std: bool = False,
) -> Answers:
    """An answer for each sample. The columns are the inputs, or the drivers, then the outputs."""
    pieces = ((replace(recording, places=None), False) for recording in recordings)
    return joined(predict_pieces(model, pieces, simulate, warmup, std))


def joined(parts: Iterable[Answers]) -> Answers:
    y, status = zip(*parts, strict=True)
    return np.concatenate(y), np.concatenate(status)


def _at_places(y: Floats, status: Statuses, places: Floats) -> Answers:
    """From the samples of the time grid to the rows that were read, from the first sample on."""
    places = places[places >= 0]
    low, high = np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp)
    between = y[low] + (places - low)[:, None] * (y[high] - y[low])
    return between, np.maximum(status[low], status[high])


def _no_answers(width: int, rows: int) -> Answers:
    return np.broadcast_to(np.nan, (rows, width)), np.full(rows, INVALID, np.int32)


class _Run:
    """With a warm-up, it starts once each output that is fed back has been measured.

    An observer estimates the other outputs from any one, so it waits only for that.
    """

    def __init__(self, model: Model, simulate: bool, warmup: int | None) -> None:
        self._simulate, self._started = simulate, False
        self._state = state = State(model)
        self._warmup = state.warmup if warmup is None else warmup  # the rows of it that are left
        self._awaited = state.read & np.isin(state.columns, state.outputs) & (self._warmup > 0)
        if state.observer or state.hidden:
            self._awaited = np.isin(state.columns, state.outputs) & (self._warmup > 0)
        self._latest = np.full(len(state.columns), np.nan)

    def advance(self, values: Floats, std: bool) -> Answers:
        """The answers for these rows, but for those that come before the start."""
        drivers = len(self._state.drivers)
        if not self._started:
            values = values[self._start(values) :]
        u, measured = np.hsplit(values, [drivers])
        y, status = self._state.advance(
            u, measured[: self._warmup if self._simulate else None], std
        )
        y[: self._warmup], status[: self._warmup] = np.nan, INVALID
        self._warmup = max(self._warmup - len(y), 0)
        return y, status

    def _start(self, values: Floats) -> int:
        """Start at the first row by which enough was measured. Returns the rows before it."""
        latest = held(np.vstack([self._latest, values]))[1:]
        measured = np.isfinite(latest[:, self._awaited])
        one_will_do = (self._state.observer or self._state.hidden) and self._awaited.any()
        ready = measured.any(axis=1) if one_will_do else measured.all(axis=1)
        if not ready.any():
            self._latest = latest[-1]
            return len(values)
        first = latest[ready.argmax()]
        if not self._warmup:
            first[len(self._state.drivers) :] = np.nan
        self._state, self._started = State(self._state.model, first), True
        return int(ready.argmax())
