"""Call a C header from Python, on the host or on an emulated chip."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rbfpso.exporters.verify.header import Header
from rbfpso.exporters.verify.program import Program, ProgramError
from rbfpso.exporters.verify.targets import find_target
from rbfpso.model import Statuses

Values = NDArray[Any]  # float32, or int32 for the `_q` calls


@dataclass(frozen=True)
class Cost:
    """Bytes of flash, static RAM and stack; and for each row, a count of `unit`."""

    flash: int
    ram: int
    stack: int
    counts: NDArray[np.uint32]
    unit: str  # "instructions", or "cycles" on AVR


@dataclass(frozen=True)
class Run:
    """Outputs [rows, outputs], statuses [rows] and, on a chip, what the calls cost."""

    y: Values
    status: Statuses
    cost: Cost | None = None

    def rows(self, chosen: NDArray[np.bool_]) -> "Run":
        cost = self.cost and replace(self.cost, counts=self.cost.counts[chosen])
        return Run(self.y[chosen], self.status[chosen], cost)


class Runner:
    """Builds `header` with -std=c99 -O2 and then `flags`, for "host" or one of `CHIPS`.

    Rows of floats go to the float calls, and rows of integers to the `_q` calls.
    """

    def __init__(
        self,
        header: str,
        target: str = "host",
        *,
        flags: Sequence[str] = (),
        compiler: str | None = None,
    ) -> None:
        self.header = Header(header)
        self._target = find_target(target, compiler)
        self._flags = flags

    def self_test(self) -> int:
        """What the header's self-test returns."""
        run = self._run(["self_test"], np.zeros(1, int), np.zeros((1, 1)), np.arange(1))
        return int(run.status[0])

    def predict(self, x: ArrayLike) -> Run:
        """One call for each row of x, [rows, inputs]."""
        x = np.asarray(x)
        return self._run(["predict"], np.zeros(len(x), int), x, np.arange(len(x)))

    def simulate(self, u: ArrayLike, y: ArrayLike, observed: ArrayLike) -> Run:
        """Init from the first sample; then step at every sample, and observe where `observed`.

        u is [samples, drivers], y [samples, outputs] and `observed` [samples]. With one more
        leading axis on u and y they are separate runs, whose results follow one another.
        """
        samples = np.concatenate([u, y], axis=-1, dtype=np.asarray(y).dtype)
        samples = samples.reshape(-1, *samples.shape[-2:])
        step, init, observe = range(3)
        script = [(init, 0)]
        for t, seen in enumerate(np.asarray(observed)):
            script += [(step, t), (observe, t)] if seen else [(step, t)]
        picks, times = np.array(script).T
        picks = np.tile(picks, len(samples))
        rows = samples[:, times].reshape(len(picks), -1)
        run = self._run(["step", "init", "observe"], picks, rows, np.flatnonzero(picks == init))
        return run.rows(picks == step)

    def _run(
        self, calls: list[str], picks: NDArray[np.intp], rows: Values, starts: NDArray[np.intp]
    ) -> Run:
        """Give each row to calls[pick]. The program may be restarted at any row in `starts`."""
        integers = rows.dtype.kind in "iu"
        dtype = "<i4" if integers else "<f4"
        outputs = self.header.macros["N_OUTPUTS"]
        script = np.empty(len(rows), [("pick", "u1"), ("arguments", dtype, rows.shape[1:])])
        script["pick"], script["arguments"] = picks, rows
        with TemporaryDirectory(prefix="rbfpso-") as folder:
            program = Program(
                Path(folder),
                self._target,
                self._flags,
                self.header.text,
                name=self.header.name,
                calls=calls,
                value="int32_t" if integers else "float",
                suffix="_q" if integers else "",
                width=rows.shape[1],
                drivers=rows.shape[1] - outputs,
                outputs=outputs,
            )
            on_chip = bool(self._target.emulator)
            capacity = program.free_flash() // script.itemsize if on_chip else len(rows)
            if np.diff(starts, append=len(rows)).max() > capacity:
                raise self._target.too_small()
            batches = _batches(starts, len(rows), capacity)
            replies = [program.run(script[batch].tobytes()) for batch in batches]
            words = np.concatenate([reply[:-1] for reply in replies])
            if len(words) != len(rows) * (outputs + 2):
                raise ProgramError("the program stopped before it had answered every row")
            answers = words.reshape(len(rows), -1)
            status, counts = answers[:, outputs:].T
            cost = None
            if on_chip:
                stack = max(int(reply[-1]) for reply in replies)
                cost = Cost(*program.footprint(calls), stack, counts, self._target.counts)
        return Run(answers[:, :outputs].view(dtype), status.astype(np.int32), cost)


def _batches(starts: NDArray[np.intp], rows: int, capacity: int) -> Iterator[slice]:
    """Cut `rows` at some of `starts`, into pieces of at most `capacity`."""
    cuts = np.append(starts, rows)
    first = 0
    while first < rows:
        last = int(cuts[np.searchsorted(cuts, first + capacity, side="right") - 1])
        yield slice(first, last)
        first = last
