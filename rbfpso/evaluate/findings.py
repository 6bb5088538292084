"""A model held against measurements: its errors, and with limits, whether it passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rbfpso.data.dataset import Dataset, Labels
from rbfpso.evaluate.scores import Comparison, Score
from rbfpso.evaluate.units import Records
from rbfpso.model import Flags, Floats, Ints, Model, Source
from rbfpso.model.limit import Limit, Limits, allowed_errors, shares_used


@dataclass(frozen=True)
class Judgement:
    """One output against its limit. `worst` is a share of the reading if the limit is one."""

    limit: Limit
    worst: float
    worst_row: int  # as a data row, counted from 1
    rows_beyond: int


@dataclass(frozen=True)
class Group:
    """One unit, or one run of a plant. Its errors are by output, and NaN if it has no rows."""

    name: str
    rows: int
    rmse: dict[str, float]
    max_error: dict[str, float]
    rows_beyond: int
    fault: str  # why it cannot be judged, if it cannot
    passed: bool | None  # None without a limit


@dataclass(frozen=True, eq=False)
class Findings:
    """What `rbfpso evaluate` finds. A row is beyond a limit if its error is larger than it."""

    model: Model
    dataset: Dataset
    comparison: Comparison
    limits: Limits = ()
    simulate: bool = False
    warmup: int | None = None
    records: Records | None = None
    model_file: Source | None = None
    data_file: Source | None = None
    remarks: tuple[str, ...] = ()  # on how the data were read

    @property
    def passed(self) -> bool | None:
        """None without a limit. A unit that cannot be judged does not pass."""
        if not self.limits:
            return None
        return not self.beyond.any() and all(unit.passed for unit in self.units)

    @cached_property
    def scores(self) -> dict[str, Score]:
        return {self.model.output_names[k]: score for k, score in self.comparison.scores().items()}

    @property
    def rows(self) -> int:
        """How many have both a prediction and a measurement."""
        return int(self.comparison.scored.sum())

    @property
    def left_out(self) -> int:
        return max(self.dataset.rows_read - self.rows, 0)

    @cached_property
    def data_rows(self) -> Ints:
        """[rows]: where each is in the data, counted from 1."""
        recordings = self.dataset.recordings
        return 1 + np.concatenate([r.source_rows(np.arange(len(r.values))) for r in recordings])

    @cached_property
    def unit_names(self) -> Labels:
        """[rows]: with records, each row's unit."""
        return np.concatenate([r.unit for r in self.dataset.recordings if r.unit is not None])

    @cached_property
    def limit_used(self) -> Floats:
        """[rows, outputs]: each error as a share of its limit; 0 where either is missing."""
        allowed = allowed_errors(self.limits, self.comparison.measured)
        return np.nan_to_num(shares_used(self.comparison.errors, allowed), posinf=np.inf)

    @cached_property
    def beyond(self) -> Flags:
        """[rows]."""
        return np.asarray((self.limit_used > 1).any(axis=1))

    @cached_property
    def judgements(self) -> dict[str, Judgement]:
        """Of each output that has a limit."""
        found = {}
        for k, limit in enumerate(self.limits):
            if limit:
                name, used = self.model.output_names[k], self.limit_used[:, k]
                worst, row = float(used.max()) * limit.size, int(self.data_rows[used.argmax()])
                found[name] = Judgement(limit, worst, row, int((used > 1).sum()))
        return found

    @cached_property
    def units(self) -> list[Group]:
        """With records, each unit that the data name, in their order."""
        if self.records is None:
            return []
        labels, names = pd.factorize(self.unit_names)
        return [
            replace(unit, fault="no record") if unit.name in self.records.missing else unit
            for unit in self._groups(labels, list(names))
            if unit.name
        ]

    @cached_property
    def runs(self) -> list[Group]:
        """For a plant, each unbroken stretch of the data."""
        if self.model.dynamics is None:
            return []
        recordings = self.dataset.recordings
        labels = np.repeat(range(len(recordings)), [len(each.values) for each in recordings])
        names = [f"rows {r.first_row + 1} to {r.first_row + r.rows_read}" for r in recordings]
        # A stretch that ends within its warm-up has no verdict.
        return [g if g.rows else replace(g, passed=None) for g in self._groups(labels, names)]

    def _groups(self, labels: Ints, names: Sequence[str]) -> list[Group]:
        sizes = pd.DataFrame(np.abs(self.comparison.errors), columns=self.model.output_names)
        rmses = (sizes**2).groupby(labels).mean() ** 0.5
        worst = sizes.groupby(labels).max()
        counts, beyond = (
            np.bincount(labels[flags], minlength=len(names)).tolist()
            for flags in (self.comparison.scored, self.beyond)
        )
        limited = [name for name, limit in zip(sizes, self.limits, strict=False) if limit]
        judged = (worst[limited].notna().all(axis=1) & worst.notna().any(axis=1)).tolist()
        errors = zip(rmses.to_dict("records"), worst.to_dict("records"), strict=True)
        return [
            Group(
                names[k],
                counts[k],
                rmse,
                largest,
                beyond[k],
                fault="" if judged[k] else "no complete reading",
                passed=(judged[k] and not beyond[k]) if self.limits else None,
            )
            for k, (rmse, largest) in enumerate(errors)
        ]

    @property
    def verdict(self) -> str:
        """One sentence that starts with PASS or FAIL, or nothing without a limit."""
        if not self.limits:
            return ""
        limits = "the limits" if len(self.judgements) > 1 else "the limit"
        if self.units:
            failed, count = sum(not unit.passed for unit in self.units), len(self.units)
            if failed:
                return f"FAIL: {failed:,} of {count:,} units did not meet {limits}."
        elif not self.passed:
            return f"FAIL: {self.beyond.sum():,} of {self.rows:,} rows did not meet {limits}."
        return f"PASS: every one of the {self.rows:,} rows met {limits}."
