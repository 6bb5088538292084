"""What the header's self-test gives each call, and what it must get back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.feedback import feedback_gain
from rbfpso.exporters.integer.exam import IntegerCore, answers
from rbfpso.exporters.integer.formats import Units, nearest_int32
from rbfpso.exporters.probes import Probes, probes
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Array, Builder, Kind, Op, Operand, Routine, Variable
from rbfpso.exporters.tolerance import SLOPE_TOLERANCE, STD_TOLERANCE
from rbfpso.model import FLOAT_TOLERANCE, Flags, Floats, Model, State, Statuses

Values = NDArray[Any]  # floats, or integers for a `_q` call

_MOST_VALUES = 256  # of the rows that visit the nodes
_STEPS = 3
_HALF = 0.5000001  # a tie counts


@dataclass(frozen=True)
class Case:
    """For each row of `inputs`, the call must return its status, and outputs between two rows."""

    call: str
    inputs: Values
    lows: Values
    highs: Values
    statuses: Statuses

    @property
    def integers(self) -> bool:
        return self.inputs.dtype.kind == "i"

    @property
    def rows(self) -> Values:
        """The inputs, the status, and then the least and the most of each answer in turn."""
        ends = np.stack([self.lows, self.highs], axis=-1).reshape(len(self.inputs), -1)
        rows = np.column_stack([self.inputs, self.statuses, ends])
        return rows.astype(np.int64 if self.integers else float)


def self_test_routine(program: Program, cases: list[Case]) -> Routine:
    """Counts the `misses`. It reads each case's rows from a table that is named after its call."""
    builder, model = Builder(program), program.model
    misses = builder.set("misses", "short", 0)

    def count(call: Operand) -> None:
        builder.set("misses", "short", misses + call)

    kinds: dict[str, Kind] = {"": "float", "_q": "int"}
    for q, kind in kinds.items():
        if own := [case for case in cases if case.integers == bool(q)]:
            widest = max(case.rows.shape[1] for case in own)
            answers = max(case.lows.shape[1] for case in own)
            builder.body += [Array(f"row{q}", kind, widest), Array(f"answers{q}", kind, answers)]
    if model.population:
        builder.do("typical_unit", Op("address", _named("unit")))
        count(Op("unit_check", Op("address", _named("unit"))))
    for case in cases:
        _check(builder, case, count)
    for reading in program.readings[:1]:
        builder.set("row", "float", Op("from_bits", Op("NAN_BITS")), reading.slot)
        status = Op("predict", _named("row"), _named("answers"))
        count(Op("select", Op("==", status, Op("INVALID")), 0, 1))
    return builder.body


def _check(builder: Builder, case: Case, count: Callable[[Operand], None]) -> None:
    q = "_q" if case.integers else ""
    row, y, (rows, width) = _named(f"row{q}"), _named(f"answers{q}"), case.rows.shape
    steps, state = case.call.startswith("step"), Op("address", _named("state"))
    measured = _from(row, Op("N_U"))
    arguments: list[Operand] = [row, y]
    if steps:
        arguments.insert(0, state)
    elif case.call == "predict_unit":
        arguments.insert(0, Op("address", _named("unit")))
    elif case.call == "jacobian":
        arguments.append(_from(y, Op("N_OUTPUTS")))

    def read(k: Operand) -> None:
        builder.do(f"read_row{q}", Variable(f"{case.call}_rows", "floats", k), row, width)

    if steps:
        read(0)
        builder.do(f"init{q}", state, row, measured)
    with builder.loop(rows, "k") as k:
        read(k)
        expected = _from(row, case.inputs.shape[1])
        count(Op(f"misses{q}", Op(case.call, *arguments), y, expected, case.lows.shape[1]))
        if steps:
            builder.do(f"observe{q}", state, measured)


def _named(name: str) -> Variable:
    return Variable(name, "floats")


def _from(array: Variable, start: Operand) -> Op:
    return Op("address", replace(array, index=start))


def cases(
    model: Model, tolerance: Floats, units: Units | None, cores: list[IntegerCore]
) -> Iterator[Case]:
    """One for each call. `cores` are those of an integer header, whose very bits are known."""
    x = _rows(model)
    y, status = model.forward(x)
    ends = [answers(model, cores[0].routine, x)] * 2 if cores else _around(model, y, tolerance)
    targets = len(model.outputs)  # a core also gives any hidden states
    yield Case("predict", x, ends[0][:, :targets], ends[1][:, :targets], status)
    if units:
        tens = np.array(units.inputs, float)
        exact = answers(model, cores[1].routine, q := nearest_int32(x * tens))[:, :targets]
        yield Case("predict_q", q, exact, exact, _rounded_statuses(model, q / tens, 1 / tens))
    x, y, status = x[-3:], y[-3:], status[-3:]
    if model.population:
        yield Case("predict_unit", x, *_around(model, y, tolerance), status)
    if not cores:
        slopes = model.jacobian(np.vstack([x, probes(model, 64)["in range"]]))
        slack = SLOPE_TOLERANCE * np.abs(slopes).max(axis=0)
        sides = ((slopes[: len(x)] + side * slack).reshape(len(x), -1) for side in (-1, 1))
        lows, highs = map(np.hstack, zip(_around(model, y, tolerance), sides, strict=True))
        yield Case("jacobian", x, lows, highs, status)
    if model.error_bars and not cores:
        std = model.std(x, status)
        yield Case("std", x, std * (1 - STD_TOLERANCE), std * (1 + STD_TOLERANCE), status)
    if model.dynamics:
        yield _steps(model, tolerance, None)
        if units:
            yield _steps(model, tolerance, units)


def _rounded_statuses(model: Model, x: Floats, steps: Floats) -> Statuses:
    """To a `_q` call, an input within half a step of its range is in range."""
    turned, half = model.stages[0].wrapped(x.T).T, _HALF * steps
    nearest = np.clip(turned, *np.transpose([column.range for column in model.inputs]))
    return model.forward(np.clip(nearest, turned - half, turned + half))[1]


def _rows(model: Model) -> Probes:
    """A row on the flank of each node, two in range and one far outside."""
    nodes = model.nodes
    kinds = probes(model, 8 * max(nodes, 1))
    flanks = kinds["near centres"][nodes : 2 * nodes][: _MOST_VALUES // len(model.inputs)]
    far = kinds["far"][-1:].copy()
    for slot, column in enumerate(model.inputs):
        if column.period:  # it must be wrapped, and must keep its phase
            far[:, slot] = column.offset - 2.9 * column.period
    groups = flanks, kinds["in range"], far
    flanks, inside, far = (rows[_off_the_seam(model, rows)] for rows in groups)
    return np.vstack([flanks, inside[:2], far])


def _off_the_seam(model: Model, x: Probes) -> Flags:
    """[rows]: whether no output is so near the end of its turn that rounding could wrap it."""
    y, clear = model.forward(x)[0], np.ones(len(x), bool)
    for o, column in enumerate(model.outputs):
        if column.period:
            clear &= np.abs((y[:, o] - column.turn_start) / column.period - 0.5) < 0.49
    return clear


def _steps(model: Model, tolerance: Floats, units: Units | None) -> Case:
    """Each row is u and then a measured y. The first is also the start."""
    state = State(model)
    low, high = np.array([state.ranges.get(name, (0, 0)) for name in state.columns]).T
    shares = np.random.default_rng(0).uniform(0.3, 0.7, (_STEPS, len(low)))
    sent = values = (low + shares * (high - low)).astype(np.float32)
    if units:
        tens = np.array(units.drivers + units.outputs[: len(model.outputs)], float)
        sent = nearest_int32(values * tens)
        values = (sent / tens).astype(np.float32)
    drivers = len(state.drivers)
    u, measured = np.hsplit(values.astype(float), [drivers])
    y, status = model.start(u, measured).advance(u, measured)
    if model.states or state.observer:  # more is fed back than the measurements
        tolerance = tolerance + FLOAT_TOLERANCE * feedback_gain(model, u, measured)
    lows, highs = _around(model, y, tolerance)
    if units:
        lows, highs = nearest_int32(
            np.array([np.floor(lows * tens[drivers:]), np.ceil(highs * tens[drivers:])])
        )
    return Case("step_q" if units else "step", sent, lows, highs, status)


def _around(model: Model, y: Floats, tolerance: Floats) -> tuple[Floats, Floats]:
    slack = tolerance * model.spans_at(y) + 2.0**-22 * np.abs(y)
    return y - slack, y + slack
