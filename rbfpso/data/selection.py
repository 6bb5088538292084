"""Choosing the inputs and targets among a table's columns, and saying what was left out.

1. Columns with a role, such as the time or the weight, and those in --ignore are put aside.
2. Each other column may get a reason to be skipped: it is an index, text, empty or constant.
3. The default target is the last column without one. If that would be a guess, training stops.
4. The default inputs are the rest, with any counter or time that the target follows (axes.py).
5. grid.py makes recordings of the chosen columns, and codes.py looks for codes among them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rbfpso.data import axes
from rbfpso.data.axes import COUNTER, TIME
from rbfpso.data.clock import NO_TIME, time_columns, unix_step
from rbfpso.data.codes import refuse_codes
from rbfpso.data.dataset import Dataset, Roles, as_texts
from rbfpso.data.grid import bind, run_column
from rbfpso.data.table import Column, Table
from rbfpso.errors import RbfpsoError
from rbfpso.limits import MAX_INPUTS, MAX_TARGETS, check_limit
from rbfpso.names import matching_columns
from rbfpso.options import Options

_DRESSED_NUMBER = re.compile(
    r"(?:[$€£<>~{] ?|.*[^\d][:=>\]] ?|.*[\])] )?"  # $5, <0.5, temp=3, or after a logger's prefix
    r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?"
    r"(?:(?: \D|[%°€*}>]).{0,10}|[^\W\d]{1,4}[23]?(?:/.{1,4})?)?"  # a unit, or a checksum
    r"|0x[\dA-Fa-f]+"
)
_FEWEST_VALUES = 8  # in a mostly blank column, such as a lab value, for it to count
_MOST_CLASSES, _LONGEST_LABEL = 30, 2  # the second in words


@dataclass(frozen=True)
class Selection:
    dataset: Dataset
    validation: Dataset | None
    skipped: dict[str, str]  # the reason, by column
    unasked: list[str]  # those of them that no option told it to skip
    texts: list[str]  # those of these that are skipped for holding text
    notes: list[str]
    sources: tuple[tuple[str, str], ...] = ()  # the name and the SHA-256 of each training file


def select(
    tables: Sequence[Table], checks: Sequence[Table], options: Options, keep_constant: bool = False
) -> Selection:
    """The first table decides the columns; the others, and the validation `checks`, need them."""
    first, roles, choice = tables[0], Roles.of(options), _Choice(tables, options, keep_constant)
    names = [c.name for c in first.columns if c in choice.inputs + choice.targets]
    notes = [f"{t.source}: {note}" for t in [*tables, *checks] for note in t.remarks(names)]
    notes += [
        f"{first.source}: {column.name!r} is read from the {column.name}= lines among the rows"
        for column in choice.inputs
        if column.is_setting
    ]

    def checked(parts: Sequence[Table], roles: Roles, period: float | None) -> Dataset:
        targets = [column.name for column in choice.targets]
        dataset = bind(parts, names, targets, roles, options.lags is not None, period)
        refuse_codes(dataset, names, np.ravel(options.keep).tolist())
        _refuse_many_gaps(dataset)
        notes.extend(dataset.notes)
        return dataset

    dataset, validation = checked(tables, roles, options.sample_period), None
    if checks:  # rows to check on need not be weighted, nor say their unit or run
        lacking = {
            role: None
            for role, name in vars(roles).items()
            if name not in (None, NO_TIME) and not matching_columns(name, checks[0].names)
        }
        validation = checked(checks, replace(roles, **lacking), dataset.period)
    left = [
        column
        for i, column in enumerate(first.columns)
        if column.name not in names and not _is_padding(i, column) and not column.is_setting
    ]
    skipped = {column.name: choice.reasons.get(column, "not in --inputs") for column in left}
    unasked = [column for column in left if column in choice.reasons and column in choice.free]
    texts = [c.name for c in unasked if c.is_text and not axes.axis_reason(c)]
    sources = tuple((Path(t.source).name, t.sha256) for t in tables if t.sha256)
    return Selection(dataset, validation, skipped, [c.name for c in unasked], texts, notes, sources)


class _Choice:
    """The `targets` and `inputs`, and the `reasons` why other columns are no measurements."""

    def __init__(self, tables: Sequence[Table], options: Options, keep_constant: bool) -> None:
        if options.inputs is not None and as_texts(options.ignore):
            raise RbfpsoError("give --inputs or --ignore, not both")
        self.table, self.options, self.lagged = tables[0], options, options.lags is not None
        self.ignored, self.roles = self._named(options.ignore), self._roles()
        self.free = [c for c in self.table.columns if c not in [*self.ignored, *self.roles]]
        self.reasons = {c: why for c in self.table.columns if (why := _reason_to_skip(c))}
        self.reasons |= dict.fromkeys(self.ignored, "in --ignore")
        self.reasons |= {column: f"the {role} column" for column, role in self.roles.items()}
        self.inputs = self._named(options.inputs)
        self.targets = self._named(options.target) or [self._default_target(tables)]
        self.table.numbers(self.targets[0].name)  # a text target is the first thing to complain of
        if options.inputs is None:
            self.inputs = self._default_inputs(tables, keep_constant)
        self._refuse_two_roles()
        check_limit(len(self.inputs), MAX_INPUTS, "inputs")
        check_limit(len(self.targets), MAX_TARGETS, "targets")

    def _named(self, names: str | Sequence[str] | None) -> list[Column]:
        return list(dict.fromkeys(map(self.table.column, as_texts(names))))

    def _roles(self) -> dict[Column, str]:
        """The role of each column that has one."""
        table, options, roles = self.table, self.options, Roles.of(self.options)
        times = time_columns(table, roles.time) if roles.time or self.lagged else []
        found = dict.fromkeys(times, "time")
        given = options.target, options.inputs, options.lagged_columns
        taken = [name for names in given for name in as_texts(names)]
        if self.lagged and (run := run_column(table, roles.run, taken)):
            found[run] = "run"
        named = {"weight": roles.weight, "unit": roles.unit}
        return found | {table.column(n): role for role, n in named.items() if n is not None}

    def _default_target(self, tables: Sequence[Table]) -> Column:
        """The last filled column but for dates and notes, unless that would be a guess."""
        for column in reversed(self.free):
            if column in self.inputs or column.is_setting:
                continue
            self._refuse_dressed_numbers(column)
            is_axis = column.count and not column.is_text and axes.axis_reason(column)
            is_id = axes.is_named_like_an_id(column)
            if is_axis or is_id or unix_step(column) or _is_class(column):
                why = "holds labels" if column.is_text else "looks like a time or an id"
                raise self.table.refusal(
                    f"the last column, {column.name!r}, {why}; say which column of numbers to "
                    "predict with --target"
                )
            if column in self.reasons:
                continue
            if len(self.table) > 1 and _is_constant([t.column(column.name) for t in tables]):
                raise self.table.refusal(
                    f"the last column, {column.name!r}, never changes; say which column to predict "
                    "with --target"
                )
            return column
        raise RbfpsoError(f"{self.table.source} has no column of numbers left to be the target")

    def _default_inputs(self, tables: Sequence[Table], keep_constant: bool) -> list[Column]:
        """Every other column of measurements."""
        others = [column for column in self.free if column not in self.targets]
        for column in others:
            self._refuse_dressed_numbers(column)
            if column in self.reasons or (keep_constant and not column.is_setting):
                continue
            parts = [column] if column.is_setting else [t.column(column.name) for t in tables]
            if _is_constant(parts):
                self.reasons[column] = "constant"
        measured = [column for column in others if column not in self.reasons]
        if self.lagged:
            named = [c for c in self._named(self.options.lagged_columns) if c not in self.targets]
            return list(dict.fromkeys(measured + named))
        seeming = [c for c in others if c.count and self.reasons.get(c) in (COUNTER, TIME)]
        if seeming and not measured:  # a curve against time has nothing else to go by
            return [max(seeming, key=lambda column: self.reasons[column] == TIME)]
        if not measured and sum(map(len, tables)) == 1:  # in one row, every column is constant
            raise RbfpsoError(f"{self.table.source} has too few rows: one, where a line needs two")
        if not measured:
            skipped = "".join(
                f"; {column.name!r} is skipped ({why})"
                for column, why in self.reasons.items()
                if not column.is_setting and column not in self.targets
            )
            raise RbfpsoError(
                f"{self.table.source} has no input column to predict {self.targets[0].name!r} from"
                + (skipped or "; to predict it from its own past, add --lags")
            )
        if all(axes.is_idle_count(measured[0], measured[1:], target) for target in self.targets):
            self.reasons[measured.pop(0)] = COUNTER
        for column in seeming:
            leads = others.index(column) < others.index(measured[0])
            if any(axes.is_swept(column, leads, measured, target) for target in self.targets):
                measured.append(column)
        for column in others if self.options.unit is None else ():
            if column.is_text and any(axes.explains(column, measured, y) for y in self.targets):
                raise self.table.refusal(
                    f"the target depends on the text in {column.name!r}; if that names the unit "
                    f"measured, add --unit {column.name!r}, or else train on each kind apart, or "
                    f"accept a larger error with --ignore {column.name!r}"
                )
        return measured

    def _refuse_two_roles(self) -> None:
        for column in self.inputs + self.targets:
            if (role := self.roles.get(column)) and (role != "time" or self.lagged):
                advice = "; name another with --time, or say --time none" if role == "time" else ""
                raise RbfpsoError(
                    f"{column.name!r} is the {role} column, so it cannot be an input or a "
                    f"target{advice}"
                )
            if column in self.ignored:
                raise RbfpsoError(f"{column.name!r} is in --ignore, but also in --target or --lags")
            if column in self.inputs and column in self.targets and not self.lagged:
                raise RbfpsoError(f"{column.name!r} is both a target and in --inputs")

    def _refuse_dressed_numbers(self, column: Column) -> None:
        """A column like 21.5 °C is a measurement, so passing over it would change the model."""
        if column.is_text and re.match(r"=[\w(+-]", column.example):
            raise self.table.refusal(
                f"{column.name!r} holds formulas with no saved values; save the file from a "
                "spreadsheet program, or --ignore the column and name the --target"
            )
        if column.is_text and _DRESSED_NUMBER.fullmatch(column.example):
            raise self.table.refusal(
                f"{column.name!r} holds cells like {column.example!r}; make them plain numbers, or "
                "--ignore the column"
            )


def _reason_to_skip(column: Column) -> str | None:
    if reason := axes.axis_reason(column):
        return reason
    if column.is_text:
        return f"text, such as {column.example!r}"
    if not column.count:
        return "empty"
    rows = len(column.values)
    if 2 * column.count >= rows:
        return None
    beside_top = np.isnan(column.values[rows // 10 :]).all()  # settings, beside the first rows
    too_few = column.count < _FEWEST_VALUES or _is_constant([column])
    return "nearly empty" if too_few or beside_top else None


def _is_constant(parts: Sequence[Column]) -> bool:
    values = np.concatenate([part.values for part in parts])
    return bool(np.fmin.reduce(values) == np.fmax.reduce(values))


def _is_padding(position: int, column: Column) -> bool:
    """An empty column with no name, as a separator at the end of each line makes."""
    unnamed = column.name in (f"c{position + 1}", f"Unnamed: {position}")
    return unnamed and not column.count and column.written is None


def _is_class(column: Column) -> bool:
    """A few short labels, on most rows. Notes are long, various or seldom."""
    if not column.is_text or 2 * column.texts < len(column.values):
        return False
    labels = set(column.cells.unique()) - {""}
    few = 1 < len(labels) <= min(_MOST_CLASSES, max(column.texts // 2, 2))
    return few and all(len(label.split()) <= _LONGEST_LABEL for label in labels)


def _refuse_many_gaps(dataset: Dataset) -> None:
    """Only the rows in which a target was measured count: it may be a lab value, seldom taken."""
    gaps, is_target = np.isnan(dataset.values), np.isin(dataset.columns, dataset.targets)
    gaps = gaps[~gaps[:, is_target].all(axis=1)] & ~is_target
    if 2 * (lost := np.count_nonzero(gaps.any(axis=1))) > len(gaps):
        counts = gaps.sum(axis=0)
        raise RbfpsoError(
            f"{lost:,} of {len(gaps):,} rows would be lost: {dataset.columns[counts.argmax()]!r} "
            f"has no value in {counts.max():,}; --ignore it, or delete those rows"
        )
