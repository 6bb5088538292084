"""Comparing an export's answers with Python's.

A `Trial` is one way of calling one export. Each of its comparisons adds a `Check` to the `Verdict`,
which is what `rbfpso verify` prints.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.probes import probes
from rbfpso.exporters.verify.cycles import MeasuredCost
from rbfpso.exporters.verify.tools import MissingTool, RunError
from rbfpso.model import FLOAT_TOLERANCE, OK, Flags, Floats, Model, Statuses

Values = NDArray[Any]  # float32, or int32 for the `_q` calls
_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Run:
    """Outputs [rows, outputs], statuses [rows] and, on a chip, what the calls cost."""

    y: Values
    status: Statuses
    cost: MeasuredCost | None = None

    @staticmethod
    def joined(runs: Iterable["Run"]) -> "Run":
        """One after another. What they cost is lost."""
        y, status = zip(*((run.y, run.status) for run in runs), strict=True)
        return Run(np.concatenate(y), np.concatenate(status))

    def __getitem__(self, rows: Flags) -> "Run":
        cost = self.cost and replace(self.cost, counts=self.cost.counts[rows])
        return Run(self.y[rows], self.status[rows], cost)

    def status_fault(self, python: Statuses) -> str | None:
        """The first status that is not Python's, in words."""
        for row in np.flatnonzero(self.status != python):
            return f"row {row + 1}: status {self.status[row]}, but {python[row]} in Python"
        return None


@dataclass(frozen=True)
class Check:
    """One line of the verdict. `difference` and `tolerance` are shares of the target's range.

    The same two are also given in the units of the `column` that differed most.
    """

    export: str
    test: str
    rows: int | None = None
    difference: float | None = None
    tolerance: float | None = None
    fault: str | None = None  # None where the check passed
    column: str | None = None
    difference_in_units: float | None = None
    tolerance_in_units: float | None = None


@dataclass(frozen=True)
class Scale:
    """What some differences, [..., columns], are shares of, and the names of those columns."""

    sizes: Floats | float
    names: Sequence[str]


@dataclass(frozen=True)
class Usage:
    """What one call costs on one chip: bytes, and a count of `unit`."""

    export: str
    call: str
    flash: int
    ram: int
    stack: int
    unit: str
    mean: float  # over ordinary inputs
    worst: int  # over all
    worst_in_range: int
    cycles: float | None  # on Arm, the estimate that goes with `mean`
    worst_cycles: int  # in range; on RISC-V these are its instructions
    worst_slow_cycles: int | None  # the same on a Cortex-M0 with the 32-cycle multiplier


@dataclass
class Verdict:
    """`not_checked` has each "export" that this machine lacks the tools for, with the "reason"."""

    checks: list[Check] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    not_checked: list[dict[str, str]] = field(default_factory=list)

    @property
    def faults(self) -> list[Check]:
        return [check for check in self.checks if check.fault]

    @property
    def passed(self) -> bool:
        return not (self.faults or self.not_checked)

    @contextmanager
    def attempt(self, export: str) -> Iterator[None]:
        """An export that does not build, or crashes, has failed: the command has not."""
        try:
            yield
        except MissingTool as error:
            self.not_checked.append({"export": export, "reason": str(error)})
        except RunError as error:
            self.checks.append(Check(export, "build and run", fault=str(error)))


@dataclass(frozen=True, eq=False)
class Encoding:
    """How values cross a call: as float32, or, given each column's 10^decimals, as int32."""

    factors: Floats | None = None

    def encode(self, values: Floats) -> Values:
        if self.factors is None:
            with np.errstate(over="ignore"):
                return values.astype(np.float32)
        counts = np.nan_to_num(np.rint(values * self.factors))
        return np.clip(counts, _INT32.min, _INT32.max).astype(np.int32)

    def decode(self, values: Values) -> Floats:
        return values.astype(float) if self.factors is None else values / self.factors

    def rounding(self, values: Floats) -> Floats:
        """What no export can avoid: one float32 ulp, or the way to the nearest int32."""
        if self.factors is None:
            return np.spacing(np.abs(self.encode(np.nan_to_num(values)))).astype(float)
        return np.maximum(0.5 / self.factors, np.abs(self.decode(self.encode(values)) - values))


@dataclass(frozen=True, eq=False)
class Trial:
    """One way of calling one export, and the error it is allowed, as a share of each range."""

    verdict: Verdict
    label: str
    model: Model
    worst: Floats | float = FLOAT_TOLERANCE
    rms: Floats | float = FLOAT_TOLERANCE
    inputs: Encoding = Encoding()
    outputs: Encoding = Encoding()
    drivers: Encoding = Encoding()
    bare: bool = False  # it has no status
    quantised: bool = False  # it is a table or the integer core, whose precision was a choice

    @property
    def integers(self) -> bool:
        return self.outputs.factors is not None

    def takes(self, values: Floats) -> Flags:
        """By row. An integer is always finite, and a bare graph promises nothing for the rest."""
        return np.asarray(np.isfinite(values).all(axis=-1) | (not (self.integers or self.bare)))

    def probes(self, count: int) -> Values:
        """Rows of every kind that it takes, encoded."""
        x = np.vstack(list(probes(self.model, count).values())).astype(float)
        return self.inputs.encode(x[self.takes(x)])

    def lenient(self, python: Run, run: Run, x: Floats) -> Run:
        """Python's answers for x, but in range where a `_q` call says so of a rounded end point."""
        if self.inputs.factors is None:
            return python
        half = 0.5000001 / self.inputs.factors
        low, high = np.array([column.range for column in self.model.inputs]).T
        turned = self.model.stages[0].wrapped(x.T).T
        near = ((turned >= low - half) & (turned <= high + half))[:, self.model.network.used_inputs]
        return replace(python, status=np.where(near.all(1) & (run.status == OK), OK, python.status))

    def record(self, test: str, fault: str | None, rows: int | None = None) -> None:
        self.verdict.checks.append(Check(self.label, test, rows, fault=fault))

    def measure(
        self,
        test: str,
        rows: int,
        differences: Floats,
        tolerance: Floats | float,
        describe: Callable[..., str],
        other_fault: str | None = None,
        scale: Scale | None = None,
    ) -> None:
        """Record the worst difference. If it is too large, `describe` is given its index."""
        tolerances = np.broadcast_to(tolerance, differences.shape)
        failed = (differences > tolerances).any()
        ranked = differences / tolerances if failed else differences
        worst = np.unravel_index(np.argmax(ranked), ranked.shape)
        figures = float(differences[worst]), float(tolerances[worst])
        fault = describe(*worst) if failed else other_fault
        check = Check(self.label, test, rows, *figures, fault)
        if scale:
            size = float(np.nan_to_num(np.broadcast_to(scale.sizes, differences.shape)[worst]))
            check = replace(
                check,
                column=str(np.broadcast_to(scale.names, differences.shape)[worst]),
                difference_in_units=figures[0] * size,
                tolerance_in_units=figures[1] * size,
            )
        self.verdict.checks.append(check)

    def compare(
        self,
        test: str,
        run: Run,
        python: Run,
        tolerance: Floats | float,
        names: Sequence[str] = (),
        scales: Floats | None = None,
    ) -> None:
        """Values that are not outputs have `names`, and their errors are shares of `scales`."""
        names, answers = names or self.model.output_names, self.outputs.decode(run.y)

        def describe(row: int, i: int) -> str:
            ours, theirs = answers[row, i], python.y[row, i]
            return f"row {row + 1}: {names[i]} is {ours:.9g}, but {theirs:.9g} in Python"

        fault = None if self.bare else run.status_fault(python.status)
        errors = self._errors(run.y, python.y, scales)
        scale = Scale(self.model.spans_at(python.y) if scales is None else scales, names)
        self.measure(test, len(errors), errors, tolerance, describe, fault, scale)

    def compare_rms(self, test: str, run: Run, python: Run) -> None:
        """Where less is allowed on average than at the worst."""

        def describe(i: int) -> str:
            return f"it adds too much to the model's own error in {self.model.output_names[i]}"

        if np.any(self.rms < self.worst):
            rms = np.sqrt(np.mean(self._errors(run.y, python.y) ** 2, axis=0))
            scale = Scale(np.median(self.model.spans_at(python.y), axis=0), self.model.output_names)
            self.measure(f"{test}, RMS", len(run.y), rms, self.rms, describe, scale=scale)

    def count(self, call: str, ordinary: Run, *runs: Run) -> None:
        """Record the mean cost over `ordinary`, and the worst over `runs`. The host has none."""
        if cost := ordinary.cost:
            costs = [run.cost for run in runs if run.cost]
            counts = np.concatenate([each.counts for each in costs])
            in_range = np.concatenate([run.status for run in runs]) == OK
            stack, mean = max(each.stack for each in costs), float(cost.counts.mean())
            worst = int(counts.max()), int(counts[in_range].max(initial=0))
            figures = cost.flash, cost.ram, stack, cost.unit, mean, *worst, cost.cycles
            cycles = np.concatenate([each.row_cycles for each in costs])[in_range]
            slow = [own for each in costs if (own := each.row_slow_cycles) is not None]
            slowest = int(np.concatenate(slow)[in_range].max(initial=0)) if slow else None
            usage = Usage(self.label, call, *figures, int(cycles.max(initial=0)), slowest)
            self.verdict.usage.append(usage)

    def _errors(self, encoded: Values, y: Floats, scales: Floats | None = None) -> Floats:
        """[rows, outputs]: beyond rounding, as shares of the range; infinite for a lone NaN."""
        answers = self.outputs.decode(encoded)
        differences = self.model.errors(answers, y) if scales is None else answers - y
        errors = np.maximum(np.abs(differences) - self.outputs.rounding(y), 0)
        errors /= self.model.spans_at(y) if scales is None else scales
        errors[np.isnan(errors)] = np.inf
        return np.where(np.isnan(answers) & np.isnan(y), 0, errors)
