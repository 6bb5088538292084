"""The frozen Model: its columns, its stages and the calls that users make.

A prediction passes through three stages. docs/equations.md writes them out.

    x -> InputStage -> z -> Network -> t -> OutputStage -> y

x and y are in the user's units, z is about ±1 in range, and t is standardised. The public calls
take and give [rows, columns]. The stages work on the transpose, [columns, rows].
"""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rbfpso.errors import RbfpsoError
from rbfpso.model import file
from rbfpso.model.arrays import as_rows
from rbfpso.model.calibration import Calibrator
from rbfpso.model.drift import correction, stretched
from rbfpso.model.dynamics import Dynamics
from rbfpso.model.network import Network
from rbfpso.model.population import Population
from rbfpso.model.report import Report
from rbfpso.model.response import linearise
from rbfpso.model.scaling import INVALID, Input, InputStage, Output, OutputStage, differences
from rbfpso.model.stage import Floats, Reals, Stage, Statuses
from rbfpso.model.state import State, first_sample, simulate
from rbfpso.model.usage import Budget, Conventions

FLOAT_TOLERANCE = 1e-5  # of the target's range, plus one float32 ulp of the value
MAX_CONDITION = 60.0  # float32 arithmetic errs by up to 1.5e-7 x condition of the range

_BLOCK_ROWS = 16_800  # fewer would queue for the GIL; a power of two would collide in the cache
_THREAD_ROWS = 6 * _BLOCK_ROWS
_JACOBIAN_ROWS = 2100  # each holds a matrix
_THREADS = min(2, os.cpu_count() or 1)  # each short step needs the GIL to start


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network in the user's units.

    `error_bars` is a second, small model of the same inputs, at their widest limits. It predicts
    the standard deviation of a new measurement, so whatever runs or exports a model serves for it.
    """

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    network: Network
    dynamics: Dynamics | None = None
    report: Report = field(default_factory=Report)
    conventions: Conventions = field(default_factory=Conventions)
    budget: Budget | None = None
    error_bars: "Model | None" = None
    population: Population | None = None  # of a production run; the network is its typical unit

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.outputs)

    @property
    def states(self) -> tuple[Output, ...]:
        """The hidden states: the network's outputs after the targets."""
        return self.dynamics.states if self.dynamics else ()

    @cached_property
    def flat(self) -> "Model":
        """The same network with its hidden states as further targets, or itself if it has none.

        It maps a lagged row to everything that a step computes, so its Jacobian holds the state's.
        """
        if not (self.dynamics and self.states):
            return self
        dynamics = Dynamics(self.dynamics.drivers, self.dynamics.lags, self.dynamics.sample_period)
        outputs = self.outputs + self.states
        return replace(self, outputs=outputs, dynamics=dynamics, error_bars=None, report=Report())

    @property
    def unobserved(self) -> "Model":
        """Without its observer, so that a measurement only replaces the last prediction."""
        return replace(self, dynamics=self.dynamics and replace(self.dynamics, observer=None))

    def hiding(self, states: int) -> "Model":
        """With its last `states` outputs as hidden states: the inverse of `flat`."""
        assert self.dynamics is not None
        targets = len(self.outputs) - states
        dynamics = replace(self.dynamics, states=self.outputs[targets:] + self.states)
        return replace(self, outputs=self.outputs[:targets], dynamics=dynamics)

    @property
    def given_names(self) -> tuple[str, ...]:
        """The columns that a caller supplies: the inputs or, with lags, the drivers."""
        return self.dynamics.drivers if self.dynamics else self.input_names

    @property
    def spans(self) -> Floats:
        """[outputs]: the size of each training range."""
        return np.array([column.span for column in self.outputs])

    def spans_at(self, y: Floats) -> Floats:
        """[..., outputs]: what a tolerance is a share of.

        It is the span that the network sees, turned into the user's units by the slope at y.
        """
        y = np.broadcast_to(y, (*np.shape(y)[:-1], len(self.outputs)))
        slopes = [c.transform.inverse_slope(y[..., k]) for k, c in enumerate(self.outputs)]
        return np.stack(slopes, axis=-1) * [column.warped_span for column in self.outputs]

    def errors(self, predicted: Floats, measured: Floats) -> Floats:
        """predicted − measured, [..., outputs]. That of an angle goes the short way round."""
        return differences(self.outputs, predicted, measured)

    @property
    def nodes(self) -> int:
        return self.network.nodes

    @property
    def parameters(self) -> int:
        return self.network.parameters

    @cached_property
    def stages(self) -> tuple[InputStage, Stage, OutputStage]:
        return InputStage(self.inputs), self.network, OutputStage(self.outputs + self.states)

    @cached_property
    def calibrator(self) -> Calibrator:
        if self.population is None:
            raise RbfpsoError("this model knows no units; train it with --unit")
        return Calibrator(self.stages[0], self.network, self.stages[2], self.population)

    @property
    def condition(self) -> float:
        """How much rounding errors are magnified, as a multiple of the target's range."""
        limits = np.array([column.limits for column in self.inputs]).T
        reach = np.abs(self.stages[0].bounds(*limits)).max(axis=0)
        shares = [column.scale / column.warped_span for column in self.flat.outputs]
        uncentred = np.array([not (c.offset or c.period) for c in self.inputs])
        return float((self.network.rounding_gain(reach, uncentred) * shares).max())

    def predict(self, x: ArrayLike, return_status: bool = False, return_std: bool = False) -> Any:
        """Predict from [rows, inputs], or from a data frame, whose columns are bound by name.

        The result is [rows] for one target and [rows, targets] for several. `return_std` adds the
        standard deviation of a new measurement, in the same shape. `return_status` then adds each
        row's status: 0 in range, 1 out of range, 2 not finite (every output is then NaN).
        """
        rows = as_rows(x, self.input_names)
        y, status = self.forward(rows)
        results: list[Any] = [y, self.std(rows, status)] if return_std else [y]
        results = [part[:, 0] for part in results] if len(self.outputs) == 1 else results
        if return_status:
            results.append(status)
        return tuple(results) if len(results) > 1 else results[0]

    def std(self, x: Reals, status: Statuses) -> Floats:
        """[rows, outputs]: the error bars of the predictions that had this status."""
        if self.error_bars is None:
            raise RbfpsoError("this model has no error bars; train it again to get them")
        return np.where(status[:, None] == INVALID, np.nan, self.error_bars.forward(x)[0])

    def jacobian(self, x: ArrayLike) -> Floats:
        """[rows, outputs, inputs]: the slopes, in the user's units. They are 0 past a limit."""
        rows = as_rows(x, self.input_names)
        slopes = np.empty((len(rows), len(self.outputs), len(self.inputs)))
        for start in range(0, len(rows), _JACOBIAN_ROWS):
            values = rows[start : start + _JACOBIAN_ROWS].T.astype(np.float64)
            chain = np.eye(len(values))
            for stage in self.stages:
                chain = stage.jacobian(values).transpose(2, 0, 1) @ chain
                values = stage.forward(values)
            slopes[start : start + _JACOBIAN_ROWS] = chain[..., : len(self.outputs), :]
        slopes[~np.isfinite(rows[:, self.network.used_inputs]).all(axis=1)] = np.nan
        return slopes

    def plan(self, points: int) -> Floats:
        """[points, inputs + outputs]: a typical unit at the points most worth measuring."""
        return self.calibrator.planned_rows(points)

    def calibrate(self, x: ArrayLike, y: ArrayLike) -> "Model":
        """A new model: this one, corrected by a few rows. With a population, they are one unit's.

        A unit that `rbfpso calibrate` would flag gives a warning. With lags, x and y are the
        drivers and the targets of one unbroken recording.
        """
        x, y = as_rows(x, self.given_names), as_rows(y, self.output_names)
        if len(x) != len(y):
            raise RbfpsoError(f"X has {len(x)} rows, but y has {len(y)}")
        if self.dynamics:
            return self.calibrate_on_recordings([np.hstack([x, y]).astype(float)])
        rows = np.flatnonzero(np.isfinite(np.hstack([x[:, self.network.used_inputs], y])).all(1))
        if not len(rows):
            raise RbfpsoError("there is no complete row to calibrate from")
        x, y = x[rows].astype(float), y[rows].astype(float)
        if self.population is None:
            network, outputs, growth, expected, kept, left_out = correction(
                self.inputs, self.network, self.outputs, x, y, rows + 1
            )
            x, y = x[kept], y[kept]
        else:
            found = self.calibrator.calibrate(x, y, np.zeros(len(x), np.intp), 1)
            if why := found.why(0, rows):
                warnings.warn(f"this unit is flagged: {why}", stacklevel=2)
            network, outputs = self.network.with_output_weights(found.weights[0]), self.outputs
            expected, left_out = found.expected_rmse[0], []
            growth = expected / self.calibrator.uncalibrated_rmse
        if bars := self.error_bars:
            bars = replace(bars, outputs=tuple(map(stretched, bars.outputs, growth)))
        new = replace(self, network=network, outputs=outputs, error_bars=bars, population=None)
        before, after = (
            np.sqrt(np.mean(m.errors(m.forward(x)[0], y) ** 2, axis=0)) for m in (self, new)
        )
        errors = {"before": before, "training": after, "validation": expected}
        notes = [f"calibrated from {len(x):,} rows; the validation error is the one to expect"]
        notes += left_out
        if any(c.max_error or c.increasing or c.decreasing or c.pins for c in self.outputs):
            notes.append("the worst error, directions and exact points are no longer guaranteed")
        rmses = {kind: tuple(rmse.tolist()) for kind, rmse in errors.items()}
        return replace(new, report=Report("calibrate", {}, len(x), rmses, notes=tuple(notes)))

    def calibrate_on_recordings(self, recordings: Sequence[Floats]) -> "Model":
        """`calibrate` for a model with lags, from recordings of [samples, drivers + targets]."""
        from rbfpso.model.ageing import aged  # SciPy is slow to import

        found = aged(self, lambda network: replace(self, network=network), recordings)
        network, outputs, dynamics, report, growth = found
        if bars := self.error_bars:
            bars = replace(bars, outputs=tuple(map(stretched, bars.outputs, growth)))
        return replace(
            self,
            network=network,
            outputs=outputs,
            dynamics=dynamics,
            report=report,
            error_bars=bars,
        )

    def forward(self, x: Reals) -> tuple[Floats, Statuses]:
        """[rows, inputs] -> ([rows, outputs], [rows]): the answers that exports must reproduce."""
        y, status = np.empty((len(x), len(self.outputs))), np.zeros(len(x), np.int32)
        if len(x) <= _THREAD_ROWS:
            self._fill(x, y, status)
            return y, status
        from concurrent.futures import ThreadPoolExecutor  # slow to import

        cuts = range(_THREAD_ROWS, len(x), _THREAD_ROWS)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(self._fill, *(np.split(array, cuts) for array in (x, y, status))))
        return y, status

    def _fill(self, x: Reals, y: Floats, status: Statuses) -> None:
        scaling, later = self.stages[0], self.stages[1:]
        for start in range(0, len(x), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            values = np.ascontiguousarray(x[rows].T, np.float64)
            found = scaling.status(values, self.network.used_inputs)
            # Where every input is in range, there is nothing to wrap or clamp.
            values = scaling.scaled(values) if found is None else scaling.forward(values)
            for stage in later:
                values = stage.forward(values)
            y[rows] = values[: len(self.outputs)].T
            if found is not None:
                status[rows], y[rows][found == INVALID] = found, np.nan

    def start(self, u: Floats, measured: Floats) -> State:
        """A history that is steady at the first row of each: [rows, drivers], [rows, outputs]."""
        return State(self, first_sample(u, measured))

    def simulate(
        self,
        u: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        warmup: int | None = None,
        steps: int | None = None,
        return_status: bool = False,
    ) -> Floats | tuple[Floats, Statuses]:
        """Run a model with lags on its own outputs, for each row of u, or for `steps` samples.

        u is [rows, drivers]. Only the first `warmup` rows of y are read, and they are returned as
        they are. The default is all of a y shorter than the run, else the longest lag in use or,
        for hidden states, up to 20 rows after any dead time.
        """
        run, status = simulate(self, u, y, warmup, steps)
        run = run[:, 0] if len(self.outputs) == 1 else run
        return (run, status) if return_status else run

    def transition(self, x: ArrayLike) -> tuple[Floats, Floats]:
        """One step from each lagged row of x, for a filter or a controller of your own.

        Returns the targets and then the next hidden states, [rows, results], and their slopes,
        [rows, results, inputs]. Where x is u[t] and the states, those are [[D, C], [B, A]].
        """
        rows = as_rows(x, self.input_names)
        return self.flat.forward(rows)[0], self.flat.jacobian(rows)

    def linearise(self, u: ArrayLike | None = None, y: ArrayLike | None = None) -> Any:
        """A discrete `scipy.signal.StateSpace` for small changes about the steady state for u.

        A plant that integrates has none of its own, so y gives the outputs' values.
        """
        return linearise(self, u, y)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write model.json, whole or not at all. The same model always gives the same bytes."""
        file.write(vars(self), path)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file. It is plain data: nothing in it is ever run."""
    parts = file.read(path)
    if parts["error_bars"] is not None:
        inputs = tuple(column.for_degree(1) for column in parts["inputs"])
        parts["error_bars"] = Model(inputs, *parts["error_bars"])
    return Model(**parts)
