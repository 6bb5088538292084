"""The frozen Model and its forward pass. A Model is all that an exporter is given."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rbfpso.data.arrays import as_rows
from rbfpso.dynamics import Dynamics, Lag
from rbfpso.forward import INVALID, OK, OUT_OF_RANGE, ForwardPass, Statuses
from rbfpso.network import SCALED_LIMIT, Flags, Floats, Ints, Network
from rbfpso.report import Report
from rbfpso.scaling import Input, Output

__all__ = [
    "FLOAT_TOLERANCE",
    "INVALID",
    "MAX_CONDITION",
    "OK",
    "OUT_OF_RANGE",
    "SCALED_LIMIT",
    "Dynamics",
    "Flags",
    "Floats",
    "Input",
    "Ints",
    "Lag",
    "Model",
    "Network",
    "Output",
    "Statuses",
]

FLOAT_TOLERANCE = 1e-5  # of the target's range, plus one float32 ulp of the value
MAX_CONDITION = 60.0  # float32 arithmetic errs by up to 1.5e-7 x condition of the range


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network in the user's units: clamp, warp, scale, network, unscale."""

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    network: Network
    dynamics: Dynamics | None = None
    report: Report = field(default_factory=Report)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.outputs)

    @property
    def spans(self) -> Floats:
        """[outputs]: the size of each training range, of which every tolerance is a share."""
        return np.array([column.span for column in self.outputs])

    @property
    def nodes(self) -> int:
        return self.network.nodes

    @property
    def parameters(self) -> int:
        return self.network.parameters

    @property
    def condition(self) -> float:
        """How much rounding errors are magnified, as a multiple of the target's range."""
        shares = [column.scale / column.span for column in self.outputs]
        return float((self.network.rounding_gain * shares).max())

    @overload
    def predict(self, x: ArrayLike, return_status: Literal[False] = False) -> Floats: ...
    @overload
    def predict(self, x: ArrayLike, return_status: Literal[True]) -> tuple[Floats, Statuses]: ...
    def predict(
        self, x: ArrayLike, return_status: bool = False
    ) -> Floats | tuple[Floats, Statuses]:
        """Predict from [rows, inputs], or from a data frame, whose columns are bound by name.

        The result is [rows] for one target and [rows, targets] for several. `return_status` adds
        each row's status: 0 in range, 1 out of range, 2 not finite (every output is then NaN).
        """
        y, status = self.forward(as_rows(x, self.input_names))
        y = y[:, 0] if len(self.outputs) == 1 else y
        return (y, status) if return_status else y

    def forward(self, x: NDArray[np.floating]) -> tuple[Floats, Statuses]:
        """[rows, inputs] -> ([rows, outputs], [rows]): the answers that exports must reproduce."""
        return self._forward(x)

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
        they are. The default is all of a y that is shorter than the run, else the longest lag.
        """
        from rbfpso.simulation import simulate_arrays

        run, status = simulate_arrays(self, u, y, warmup, steps)
        run = run[:, 0] if len(self.outputs) == 1 else run
        return (run, status) if return_status else run

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write model.json, whole or not at all."""
        from rbfpso.model_file import save

        save(self, path)

    @cached_property
    def _forward(self) -> ForwardPass:
        return ForwardPass(self.inputs, self.outputs, self.network)
