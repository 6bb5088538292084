"""A running model with lags. It behaves as the C calls init, step and observe do."""

from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from rbfpso.errors import RbfpsoError
from rbfpso.model.arrays import as_rows
from rbfpso.model.dynamics import Dynamics, Lag, held, lagged
from rbfpso.model.loop_tables import Memory, ObserverTables, observer_tables
from rbfpso.model.network import Network
from rbfpso.model.scaling import INVALID, OK, Input, InputStage, Output
from rbfpso.model.stage import Floats, Ints, Reals, Statuses

if TYPE_CHECKING:
    from rbfpso.model.recurrence import NetworkTables

_BLOCK_ROWS = 8192  # bounds the memory that lagged rows take


class Predictor(Protocol):
    """What a history needs of the Model that it feeds."""

    @property
    def inputs(self) -> tuple[Input, ...]: ...
    @property
    def outputs(self) -> tuple[Output, ...]: ...
    @property
    def output_names(self) -> tuple[str, ...]: ...
    @property
    def network(self) -> Network: ...
    @property
    def dynamics(self) -> Dynamics | None: ...
    @property
    def flat(self) -> "Predictor": ...
    def forward(self, x: Reals) -> tuple[Floats, Statuses]: ...
    def jacobian(self, x: Reals) -> Floats: ...
    def std(self, x: Reals, status: Statuses) -> Floats: ...


class State:
    """The memory of one running plant: its last samples, its hidden states and its observer's.

    `columns` are what a recording holds: the drivers, then the targets. The run starts steady at
    `first`, [columns], or where that is not finite, at the `resting` values.
    """

    def __init__(self, model: Predictor, first: Floats | None = None) -> None:
        if model.dynamics is None:
            raise RbfpsoError("this needs a model trained with --lags")
        self.model, self.dynamics, self.observer = model, model.dynamics, model.dynamics.observer
        self.drivers = self.dynamics.drivers
        self.outputs = tuple(column.name for column in model.outputs)
        self.columns = self.drivers + self.outputs
        self.hidden = tuple(column.name for column in self.dynamics.states)
        lags = self.dynamics.lags
        self.lags_in_use: list[Lag] = [lags[i] for i in np.flatnonzero(model.network.used_inputs)]
        self.warmup = max((lag.delay for lag in self.lags_in_use), default=0)
        self.warmup = max(self.warmup, self.observer.warmup if self.observer else 0)
        self.read = np.isin(self.columns, [lag.column for lag in self.lags_in_use])  # [columns]
        offsets = {
            lag.column: c.offset for lag, c in zip(lags[::-1], model.inputs[::-1], strict=True)
        }
        offsets |= {column.name: column.offset for column in model.outputs}
        self.resting = np.array([offsets.get(name, 0.0) for name in self.columns])

        first = np.full(len(self.columns), np.nan) if first is None else np.array(first, float)
        level = np.where(np.isfinite(first), first, self.resting)
        level = np.append(level, [column.offset for column in self.dynamics.states])
        self.history = np.tile(level, (max(self.dynamics.longest_lag, 1), 1))
        self._first = first

    @cached_property
    def _loop(self) -> tuple["NetworkTables", ObserverTables, Memory]:
        """With an observer: what the compiled loops take. Asking for it starts the run."""
        from rbfpso.model import recurrence  # Numba is slow to import

        model = self.model
        network = recurrence.network_tables(model.inputs, model.network, model.flat.outputs)
        tables = observer_tables(self.dynamics, model.outputs, self.resting)
        memory = Memory.around(self.history, len(self.drivers), len(self.outputs))
        recurrence.start(network, tables, memory, self._first)
        return network, tables, memory

    @property
    def memory(self) -> Memory:
        """Everything that the next step depends on. Its arrays may be changed in place."""
        if self.observer:
            return self._loop[2]
        return Memory.around(self.history, len(self.drivers), len(self.outputs))

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of each column that is an output or has a lag."""
        pairs = zip(self.dynamics.lags, self.model.inputs, strict=True)
        lagged = {lag.column: column.range for lag, column in pairs}
        return lagged | {column.name: column.range for column in self.model.outputs}

    def advance(
        self, u: Floats, measured: Floats | None = None, std: bool = False
    ) -> tuple[Floats, Statuses]:
        """A step for each row of u, [rows, drivers] -> ([rows, outputs], [rows]).

        `measured`, [at most rows, outputs], is observed after each step, where it is finite.
        Elsewhere the model reads its own outputs. A row that lacks a driver has no answer.
        With `std`, the outputs' error bars follow them, as further columns.
        """
        y, status = np.empty((len(u), len(self.outputs) * (1 + std))), np.empty(len(u), np.int32)
        for start in range(0, len(u), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = u[rows], None if measured is None else measured[rows]
            if self.observer:
                x, predicted, ages = self._observed_run(*block)
                y[rows] = np.hstack([predicted, self._deviations(ages)]) if std else predicted
                found = InputStage(self.model.inputs).status(x.T, self.model.network.used_inputs)
                status[rows] = OK if found is None else found
            else:
                y[rows], status[rows] = answers(self.model, self.lagged_rows(*block), std)
        lost = ~np.isfinite(u[:, self.read[: len(self.drivers)]]).all(axis=1)
        y[lost], status[lost] = np.nan, INVALID
        return y, status

    def lagged_rows(self, u: Floats, measured: Floats | None = None) -> Floats:
        """Advance, and return the model's inputs at each step, [rows, inputs]."""
        if self.observer:
            return self._observed_run(u, measured)[0]
        past, drivers = len(self.history), len(self.drivers)
        values = np.vstack([self.history, np.full((len(u), self.history.shape[1]), np.nan)])
        values[past:, :drivers] = u
        values[:, :drivers] = held(values[:, :drivers])
        outputs = values[past:, drivers:]
        if measured is not None:
            targets = outputs[: len(measured), : len(self.outputs)]
            targets[:] = np.where(np.isfinite(measured), measured, np.nan)
        rows = np.arange(past, len(values))
        x = lagged(values, self.columns + self.hidden, self.dynamics.lags, rows)
        if (unknown := np.isnan(outputs)).any():
            outputs[unknown] = feed_back(self.model, x)[unknown]
        self.history = values[-past:].copy()
        return x

    def observe(self, y: ArrayLike) -> None:
        """Correct the state by the last step's measurements, [outputs], where they are finite."""
        y = np.array(y, float).reshape(len(self.outputs))
        if self.observer:
            from rbfpso.model import recurrence

            recurrence.observe(*self._loop[1:], y[None])
        else:
            latest = self.history[-1, len(self.drivers) : len(self.columns)]
            np.copyto(latest, y, where=np.isfinite(y))

    def residuals(self, y: ArrayLike) -> Floats:
        """[outputs]: y less the last step's prediction, in deviations. Ask before `observe`."""
        if not self.observer:
            raise RbfpsoError("this model has no observer; train it again to get one")
        y, memory = np.array(y, float).reshape(len(self.outputs)), self.memory
        residuals = (y - memory.predictions) / self._deviations(memory.ages[None])[0]
        return np.where(np.isfinite(y), residuals, np.nan)

    def _observed_run(self, u: Floats, measured: Floats | None) -> tuple[Floats, Floats, Ints]:
        from rbfpso.model import recurrence

        measured = np.empty((0, len(self.outputs))) if measured is None else measured
        # Fresh copies all have the one array type that the loop was compiled for.
        return recurrence.advance(
            *self._loop, *(np.array(a, float, order="C") for a in (u, measured))
        )

    def _deviations(self, ages: Ints) -> Floats:
        """[rows, outputs] -> the RMS residual so many samples after each target's measurement."""
        assert self.observer is not None
        octaves = np.log2(np.maximum(ages, 1)).astype(int)
        aided = (ages > 1) & (ages.min(axis=1, keepdims=True) <= 1)
        deviations = np.empty(ages.shape)
        for k, own in enumerate(self.observer.deviations):
            alone = np.take(own.by_age, octaves[:, k], mode="clip")
            deviations[:, k] = np.where(aided[:, k], own.aided, alone)
        return deviations


def answers(model: Predictor, x: Floats, std: bool) -> tuple[Floats, Statuses]:
    """`Model.forward`; with `std`, the outputs' error bars follow them."""
    y, status = model.forward(x)
    return np.hstack([y, model.std(x, status)]) if std else y, status


def first_sample(u: Floats, measured: Floats) -> Floats:
    """[columns]: where the history of a run starts. It is NaN for an array with no rows."""
    return np.hstack([part[0] if len(part) else [np.nan] * part.shape[1] for part in (u, measured)])


def feed_back(model: Predictor, x: Floats) -> Floats:
    """Predict consecutive lagged rows, [rows, inputs] -> [rows, outputs + hidden states].

    A NaN in x stands for an earlier row's prediction, and is replaced by it.
    """
    from rbfpso.model.recurrence import run  # Numba is slow to import

    model = model.flat
    assert model.dynamics is not None
    feedback = model.dynamics.feedback([column.name for column in model.outputs])
    return run(model.inputs, model.network, model.outputs, x, *feedback)


def simulate(
    model: Predictor, u: Any, y: Any, warmup: int | None, steps: int | None
) -> tuple[Floats, Statuses]:
    """`Model.simulate`, on whatever a Python caller passes."""
    state = State(model)
    if y is None and set(state.outputs) <= set(getattr(u, "columns", ())):
        y = u
    for name, value in (("steps", steps), ("warmup", warmup)):
        if value is not None and not (isinstance(value, Integral) and int(value) >= 0):
            raise RbfpsoError(f"{name} takes a whole number from 0, not {value!r}")
    measured = np.empty((0, len(state.outputs))) if y is None else as_rows(y, state.outputs)
    if not state.drivers:
        u = np.empty((steps or len(measured), 0))
    elif u is None:
        raise RbfpsoError(f"a free run needs u, the values of {', '.join(state.drivers)}")
    u = as_rows(u, state.drivers)[:steps]
    if steps is not None and len(u) < steps:
        raise RbfpsoError(f"{steps} steps need as many rows of u, not {len(u)}")
    if warmup is None:
        warmup = len(measured) if len(measured) < len(u) else state.warmup
    if len(measured) < min(warmup, len(u)):
        raise RbfpsoError(f"a warm-up of {warmup} needs as many rows of y, not {len(measured)}")
    given = measured[: min(warmup, len(u))].astype(float)
    run, status = State(model, first_sample(u, given)).advance(u, given)
    known = np.isfinite(given)
    run[: len(given)][known] = given[known]
    status[: len(given)][known.all(axis=1)] = OK
    return run, status
