"""A plant's calls as Routines: init, step, observe and residuals. `model/state.py` is their twin.

The state `s` holds a ring of past samples for each column that the network reads; a hidden state is
a ring of one. With an observer it also holds the offsets, the last predictions, and two counters
for each target. Every value is a float in its column's own unit, in the integer header too. There,
the little arithmetic that is done outside the network goes through `multiply_add`, which works on
the floats' bits.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

from rbfpso.exporters.integer.formats import Units, ratio
from rbfpso.exporters.program import History, Program
from rbfpso.exporters.routine import (
    Array,
    Bits,
    Builder,
    Cell,
    Constants,
    Expression,
    Kind,
    Op,
    Operand,
    Routine,
    Variable,
)
from rbfpso.model import Model, State
from rbfpso.model.observer import MOST_COUNTED, START_ROUNDS, Gains, believable

_RESIDUAL_UNIT = Fraction(1000)  # `residuals_q` counts in thousandths of a deviation
_LARGEST = 3.0e38  # stands for an open bound
_S, _Y = Variable("s", "floats"), Variable("y", "floats")


@dataclass(frozen=True)
class Ring:
    """The member of the state that holds one column's past."""

    member: str
    history: History

    def place(self, delay: int) -> Operand:
        """Of the sample that the next step reads at this lag. A driver's lag 0 gives the newest."""
        if self.history.depth == 1:
            return 0
        newest = Variable(f"s->{self.member}.newest", "short")
        return newest if delay <= 1 else Op("older", newest, delay - 1, self.history.depth)

    def value(self, delay: int) -> Variable:
        return Variable(f"s->{self.member}.value", "float", self.place(delay))

    def residual(self, delay: int, kind: Kind) -> Variable:
        return Variable(f"s->{self.member}.residual", kind, self.place(delay))


class Plant:
    """`program` is that of `model.flat`, and `macros` name its drivers and then its outputs."""

    def __init__(self, model: Model, program: Program, macros: Sequence[str], fixed: bool) -> None:
        self.model, self.program, self.macros, self.fixed = model, program, macros, fixed
        self.state = State(model)
        self.observer, self.drivers = self.state.observer, len(self.state.drivers)
        self.targets = range(len(model.outputs))
        self.names = self.state.columns + self.state.hidden
        self.rings = {h.column: Ring(macros[h.column].lower(), h) for h in program.histories}
        self.offsets = {
            self.names.index(offset.column): offset
            for offset in (self.observer.offsets if self.observer else ())
        }
        self.corrects = bool(self.observer and self.observer.slots)
        self.starts = bool(
            self.observer and self.corrects and any(any(t.start) for t in self.observer.tables)
        )
        self._residual: Kind = "int" if fixed else "float"
        self._no_residual = 0 if fixed else 0.0

    def init(self) -> Routine:
        builder = Builder(self.program)
        for column, ring in self.rings.items():
            hidden = column >= len(self.state.columns)
            first = self._rest(builder, column) if hidden else self._first(column)
            first = builder.set(f"{ring.member}_first", "float", first)
            if ring.history.depth > 1:
                builder.set(f"s->{ring.member}.newest", "short", 0)
            with builder.loop(ring.history.depth, "k") as k:
                builder.set(f"s->{ring.member}.value", "float", first, k)
                if ring.history.carried:
                    builder.set(f"s->{ring.member}.residual", self._residual, self._no_residual, k)
        if self.observer:
            self._start_observer(builder)
        elif not self.rings:
            builder.set("s->unused", "short", 0)
        return builder.body

    def _first(self, column: int) -> Operand:
        given = self._given(column)
        return Op("select", Op("is_finite", given), given, float(self.state.resting[column]))

    def _rest(self, builder: Builder, column: int) -> Operand:
        """Where a hidden state starts."""
        hidden = column - len(self.state.columns)
        state = self.model.states[hidden]
        if not self.observer:
            return state.offset
        constant, *slopes = self.observer.rest[hidden]
        level: Operand = constant
        for driver, slope in enumerate(slopes):
            if slope:
                distance = self._add(self._first(driver), -float(self.state.resting[driver]))
                level = self._multiply_add(slope, distance, level)
                level = builder.set(f"{self.rings[column].member}_rest", "float", level)
        return Op("clamped", level, *map(float, state.range))

    def _start_observer(self, builder: Builder) -> None:
        for column in self.offsets:
            _assign(builder, self._offset(column), 0.0)
        if self.starts:
            builder.body.append("Move the state until it predicts the first measurements.")
            with builder.loop(START_ROUNDS, "pass"):
                builder.body.append(Array("x", "float", Op("N_INPUTS"), zeroed=True))
                for ring in self.rings.values():
                    for slot, delay in ring.history.delays.items():
                        builder.set("x", "float", ring.value(delay), slot)
                predicted = Variable("s->predicted", "floats")
                builder.do("void", Op("predict", Variable("x", "floats"), predicted))
                builder.do("correct", _S, _Y, -1)
        for target in self.targets:
            measured = Op("is_finite", self._given(self.drivers + target))
            _assign(builder, self._of("predicted", target), self._first(self.drivers + target))
            _assign(builder, self._of("count", target), 0)
            _assign(builder, self._of("age", target), Op("select", measured, 0, MOST_COUNTED))

    def step(self) -> Routine:
        """It sets `status`."""
        builder, carried = Builder(self.program), bool(self.program.carried)
        results = Variable("results", "floats") if self.model.states else _Y
        size = Op("N_RESULTS" if self.model.states else "N_OUTPUTS")
        builder.body.append(Array("x", "float", Op("N_INPUTS"), zeroed=not self.rings))
        builder.body += [Array("results", "float", size)] * bool(self.model.states)
        if carried:
            builder.body.append(Array("x_residual", self._residual, Op("N_INPUTS")))
            builder.body.append(Array("y_residual", self._residual, size, zeroed=True))

        self._fade_offsets(builder)
        present, good = self._read_drivers(builder)
        builder.body.append("The network's inputs, from the rings.")
        for column, ring in self.rings.items():
            for slot, delay in ring.history.delays.items():
                builder.set("x", "float", ring.value(delay) if delay else present[column], slot)
                if ring.history.carried:
                    residual = ring.residual(delay, self._residual)
                    builder.set("x_residual", self._residual, residual, slot)
        arguments = [Variable("x", "floats"), results]
        arguments += [Variable(name, "floats") for name in ("x_residual", "y_residual") * carried]
        plain = "transition" if self.model.states else "predict"
        builder.set("status", "short", Op("predict_finely" if carried else plain, *arguments))

        builder.body.append("The oldest place in each ring becomes the newest.")
        for column, ring in self.rings.items():
            if (depth := ring.history.depth) > 1:
                builder.set(f"s->{ring.member}.newest", "short", ring.place(depth))
            output = Variable(results.name, "float", self._index(column))
            _assign(builder, ring.value(1), present.get(column, output))
            if ring.history.carried:
                lost = Variable("y_residual", self._residual, self._index(column))
                _assign(builder, ring.residual(1, self._residual), lost)
        self._predictions(builder, results.name)
        if good:
            with builder.when(_any([Op("!", each) for each in good])):
                builder.set("status", "short", Op("INVALID"))
                builder.do("fill_nan", _Y, Op("N_OUTPUTS"))
        return builder.body

    def _fade_offsets(self, builder: Builder) -> None:
        builder.body.append("The observer's offsets are held within their limits, and fade.")
        for column, offset in self.offsets.items():
            value: Operand = Op("clamped", self._offset(column), -offset.limit, offset.limit)
            if offset.persistence != 1:
                value = self._multiply(offset.persistence, value)
            _assign(builder, self._offset(column), value)

    def _read_drivers(self, builder: Builder) -> tuple[dict[int, Operand], list[Expression]]:
        """Each one's value for this step, by column; and whether each was finite."""
        builder.body.append("An input that is not finite keeps its last value.")
        present: dict[int, Operand] = {}
        good: list[Expression] = []
        for column, ring in self.rings.items():
            if column < self.drivers:
                given: Operand = self._given(column)
                good.append(builder.set(f"{ring.member}_good", "bool", Op("is_finite", given)))
                if column in self.offsets:
                    given = self._add(given, self._offset(column))
                value = Op("select", good[-1], given, ring.value(1))
                present[column] = builder.set(f"{ring.member}_now", "float", value)
        return present, good

    def _predictions(self, builder: Builder, results: str) -> None:
        builder.body.append("The predictions.")
        for target, output in enumerate(self.model.outputs):
            column = self.drivers + target
            value: Operand = Variable(results, "float", self._index(column))
            if column in self.offsets:
                value = self._add(value, self._offset(column))
                if output.bounds != (None, None):
                    ends = zip(output.bounds, (-_LARGEST, _LARGEST), strict=True)
                    value = Op(
                        "clamped", value, *(far if b is None else float(b) for b, far in ends)
                    )
            if results != "y" or column in self.offsets:
                _assign(builder, self._given(column), value)
            if self.observer:
                _assign(builder, self._of("predicted", target), self._given(column))
                _count_up(builder, self._of("age", target))

    def observe(self) -> Routine:
        builder = Builder(self.program)
        if self.corrects:
            builder.set("count", "short", MOST_COUNTED)
        for target in self.targets:
            given, ring = self._given(self.drivers + target), self.rings.get(self.drivers + target)
            if self.observer:
                with builder.when(Op("is_finite", given)):
                    own, least = self._of("count", target), Variable("count", "short")
                    if self.corrects:
                        _assign(builder, least, Op("select", Op("<", own, least), own, least))
                    _count_up(builder, own)
                    _assign(builder, self._of("age", target), 0)
            elif ring:
                with builder.when(Op("is_finite", given)):
                    _assign(builder, ring.value(1), given)
                    if ring.history.carried:
                        _assign(builder, ring.residual(1, self._residual), self._no_residual)
        if self.corrects:
            builder.do("correct", _S, _Y, Variable("count", "short"))
        return builder.body

    def correct(self) -> Routine:
        """Adds the gain for this `count` of measurements, times the residuals, to the slots."""
        assert self.observer is not None
        builder = Builder(self.program)
        builder.body.append(Array("change", "float", self.observer.slots, zeroed=True))
        measured, residuals = {}, {}
        for target, output in enumerate(self.model.outputs):
            given = self._given(self.drivers + target)
            believed = Op("clamped", given, *believable(output))
            difference = self._less(believed, self._of("predicted", target))
            measured[output.name] = Op("is_finite", given)
            residual = Op("select", measured[output.name], difference, 0.0)
            residuals[output.name] = builder.set(
                f"{self._member(target)}_residual", "float", residual
            )

        builder.body.append("The first table that has every measured output gives the gains.")
        with ExitStack() as later_tables:
            for number, table in enumerate(self.observer.tables, 1):
                others = [test for name, test in measured.items() if name not in table.measured]
                if not others:
                    self._add_table(builder, table, number, residuals)
                    break
                with builder.when(Op("!", _any(others))):
                    self._add_table(builder, table, number, residuals)
                later_tables.enter_context(builder.otherwise())

        builder.body.append("The slots, in the order of the gains' columns.")
        slots = [self.rings[self.names.index(n)].value(lag) for n, lag in self.observer.corrected]
        for k, slot in enumerate(slots + [self._offset(column) for column in self.offsets]):
            _assign(builder, slot, self._add(slot, Variable("change", "float", k)))
        return builder.body

    def _add_table(
        self, builder: Builder, table: Gains, number: int, residuals: Mapping[str, Variable]
    ) -> None:
        assert self.observer is not None
        targets = [self.state.outputs.index(name) for name in table.measured]
        stages = {f"from measurement {stage.after + 1}": stage.gain for stage in table.stages}
        after = [stage.after for stage in table.stages]
        if self.starts:
            zeros = ((0.0,) * self.observer.slots,) * len(targets)
            start = table.start if any(table.start) else zeros
            stages, after = {"at the start": start, **stages}, [-1, *after]
        gains = Constants(
            f"gains{number}",
            "float",
            [[float(gain) for gain in row] for rows in stages.values() for row in rows],
            comment="What a residual adds to each slot, where these are measured: "
            + ", ".join(self._member(target) for target in targets),
            labels=[f"{self._member(target)}, {when}" for when in stages for target in targets],
        )
        stage = builder.set("stage", "short", len(after) - 1)
        if len(after) > 1:
            counts, count = Constants(f"after{number}", "int16", after), Variable("count", "short")
            with builder.when(Op("<", count, after[-1])), builder.loop(len(after) - 1, "k") as k:
                _assign(builder, stage, Op("select", Op("<", count, Cell(counts, k)), stage, k))
        with builder.loop(self.observer.slots, "k") as k:
            change = Variable("change", "float", k)
            for row, name in enumerate(table.measured):
                gain = Cell(gains, stage * len(targets) + row, k)
                _assign(builder, change, self._multiply_add(gain, residuals[name], change))

    def residuals(self) -> Routine:
        """From the measurements `y` to `z`, in deviations."""
        assert self.observer is not None
        builder = Builder(self.program)
        ages = [self._of("age", target) for target in self.targets]
        for target, own in enumerate(self.observer.deviations):
            column, age = self.drivers + target, ages[target]
            z = Variable("z", "float", self._index(column))
            table = Constants(
                f"{self._member(target)}_scales",
                "float",
                [1 / deviation for deviation in own.by_age],
                comment="1 / deviation, from 1, 2, 4 ... samples after the last measurement.",
            )
            with builder.when(Op("is_finite", self._given(column))):
                scale = builder.set("scale", "float", 1 / own.by_age[0])
                with builder.loop(len(own.by_age), "k") as k:
                    younger = Op("==", Op(">>", age.cast("unsigned"), k.cast("unsigned")), Bits(0))
                    _assign(builder, scale, Op("select", younger, scale, Cell(table, k)))
                if others := [Op("<=", other, 1) for other in ages if other is not age]:
                    with builder.when(Op("&&", Op(">", age, 1), _any(others))):
                        _assign(builder, scale, 1 / own.aided)
                residual = self._less(self._given(column), self._of("predicted", target))
                _assign(builder, z, self._multiply(scale, residual))
            with builder.otherwise():
                _assign(builder, z, Op("from_bits", Op("NAN_BITS")))
        return builder.body

    def integer_call(self, call: str, units: Units) -> Routine:
        """The `_q` twin of a call. The state holds floats, so it only converts on the way."""
        builder, arguments = Builder(self.program), [_S]
        if call in ("init", "step"):
            size = Op("N_U") if self.drivers else 1
            builder.body.append(Array("u_float", "float", size, zeroed=not self.drivers))
            arguments.append(Variable("u_float", "floats"))
            for column, unit in enumerate(units.drivers):
                value = Op("from_decimal", self._given(column), *ratio(1, unit))
                builder.set("u_float", "float", value, self._index(column))
        builder.body.append(Array("y_float", "float", Op("N_OUTPUTS")))
        arguments.append(Variable("y_float", "floats"))
        for target in self.targets if call != "step" else ():
            given = self._given(self.drivers + target)
            value = Op("from_decimal", given, *ratio(1, units.outputs[target]))
            lacking = Op("==", given, Op("NOT_MEASURED")), Op("from_bits", Op("NAN_BITS"))
            builder.set("y_float", "float", Op("select", *lacking, value), given.index)

        if call == "step":
            builder.set("status", "short", Op(call, *arguments))
        else:  # the residuals take the measurements' place
            builder.do(call, *arguments, *arguments[-1:] * (call == "residuals"))
        for target in self.targets if call in ("step", "residuals") else ():
            index = self._index(self.drivers + target)
            result = Variable("y_float", "float", index)
            if call == "step":
                builder.set(
                    "y", "int", Op("to_decimal", result, *ratio(units.outputs[target])), index
                )
            else:
                value = Op("to_decimal", result, *ratio(_RESIDUAL_UNIT))
                builder.set("z", "int", Op("select", Op("is_finite", result), value, 0), index)
        return builder.body

    def _index(self, column: int) -> Op:
        return Op(self.macros[column])

    def _member(self, target: int) -> str:
        return self.macros[self.drivers + target].lower()

    def _given(self, column: int) -> Variable:
        return Variable("u" if column < self.drivers else "y", "float", self._index(column))

    def _offset(self, column: int) -> Variable:
        return Variable(f"s->offset.{self.macros[column].lower()}", "float")

    def _of(self, member: str, target: int) -> Variable:
        kind: Kind = "float" if member == "predicted" else "short"
        return Variable(f"s->{member}", kind, self._index(self.drivers + target))

    def _multiply_add(self, a: Operand, b: Operand, c: Operand) -> Op:
        return Op("multiply_add", a, b, c) if self.fixed else Op("+", Op("*", a, b), c)

    def _multiply(self, a: Operand, b: Operand) -> Op:
        return self._multiply_add(a, b, 0.0) if self.fixed else Op("*", a, b)

    def _add(self, a: Operand, b: Operand) -> Op:
        return self._multiply_add(1.0, a, b) if self.fixed else Op("+", a, b)

    def _less(self, a: Operand, b: Operand) -> Op:
        return self._multiply_add(-1.0, b, a) if self.fixed else Op("-", a, b)


def as_transition(prefix: str, code: str) -> str:
    """The calls of `model.flat`, renamed: they give the hidden states after the targets."""
    code = re.sub(rf"\b{prefix}_predict(_q)?\b", rf"{prefix}_transition\1", code)
    code = re.sub(rf"\b{prefix}_jacobian\b", f"{prefix}_transition_jacobian", code)
    return re.sub(rf"\b{prefix.upper()}_N_OUTPUTS\b", f"{prefix.upper()}_N_RESULTS", code)


def priced_parts(model: Model, program: Program) -> tuple[Counter[str], Counter[str]]:
    """For the cost model: what a step runs beside the network; and what all three calls hold."""
    if not model.dynamics:
        return Counter(), Counter()
    observer, rings = model.dynamics.observer, program.histories
    run = Counter(step=1, ring=len(rings), lag=len(program.readings))
    run["deep ring"] = sum(ring.depth > 1 for ring in rings)
    if not observer:
        return run, run
    run["observed target"], run["offset"] = len(model.outputs), len(observer.offsets)
    run["fading offset"] = sum(offset.persistence != 1 for offset in observer.offsets)
    starts = any(any(table.start) for table in observer.tables)
    rows = sum(len(table.measured) * (len(table.stages) + starts) for table in observer.tables)
    held = {
        "observer": 1,
        "slot": observer.slots,
        "start": starts,
        "started lag": starts * len(program.readings),
        "table of gains": sum(len(table.measured) for table in observer.tables),
        "rest slope": sum(slope != 0 for row in observer.rest for slope in row[1:]),
        "table byte": rows * (4 * observer.slots + 2),
    }
    return run, run + Counter(held)


def with_state_decimals(model: Model, decimals: Mapping[str, int]) -> dict[str, int]:
    """No user measures a hidden state, so it gets as many decimals as a float would keep."""
    places = {
        state.name: math.floor(math.log10(2**24 / max(map(abs, state.range))))
        for state in model.states
    }
    return {**places, **decimals}


def _assign(builder: Builder, target: Variable, value: Operand) -> None:
    builder.set(target.name, target.kind, value, target.index)


def _count_up(builder: Builder, counter: Variable) -> None:
    with builder.when(Op("<", counter, MOST_COUNTED)):
        _assign(builder, counter, counter + 1)


def _any(tests: Sequence[Expression]) -> Expression:
    return reduce(lambda a, b: Op("||", a, b), tests)
