"""A Program in float32 arithmetic, and its slopes."""

import math

import numpy as np

from rbfpso.exporters.program import Bracket, InputFeature, Program, Sum, Term
from rbfpso.exporters.routine import (
    Builder,
    Fetch,
    Loop,
    NodeSteps,
    Op,
    Operand,
    Routine,
    Set,
    Variable,
)

_STEPS = 32  # of a Gaussian's r², to the octave
_FETCHED = 8  # constants at a time: half of the registers that a call need not save
_PLAIN = ("fma", "minus", "*", "+", "square", "add_square", "less_square", "log2_series")
LOG_SERIES = (0.60277499, 0.96140564, 2.885391)  # minimax for log₂((1 + s) / (1 − s)) / s, in s²
_MODERATE = 2.0**30  # a scale this near 1 can be folded into the weights
_NORMAL = (float(np.finfo(np.float32).tiny) * 4, float(np.finfo(np.float32).max) / 4)


def float_routine(program: Program) -> Routine:
    """From x, within its limits, to y. A carried output also passes its rounding residual."""
    return FloatBuilder(program, slopes=False).build()


def slopes_routine(program: Program) -> Routine:
    """From x, within its limits, to y and to dy[output · inputs + input]."""
    return FloatBuilder(program.static, slopes=True).build()


def clamp_routine(program: Program) -> Routine:
    """From any x to `held`, within its limits. An input that is not finite sets the status."""
    builder = Builder(program)
    for reading in builder.rolled("limits", program.readings):
        x = Variable("x", "float", reading.slot)
        with builder.when(Op("!", Op("is_finite", x))):
            builder.set("status", "short", Op("INVALID"))
        held = Op("clamped", x, *map(float, reading.column.limits))
        builder.set("held", "float", held, reading.slot)
    return builder.body


class FloatBuilder(Builder):
    """Slopes are found in reverse: `gradients[output]` is of its sum, by feature."""

    def __init__(self, program: Program, slopes: bool) -> None:
        super().__init__(program)
        self.slopes, self.compact = slopes, program.bell == "compact"
        self.unit = 1.0 if self.compact else float(_STEPS)  # of a node's r²
        self.features: list[Operand] = []
        self.sums: list[Operand] = []
        self.gradients: list[dict[int, Operand]] = [{} for _ in program.sums]
        self.folds = [self._fold(o, total) for o, total in enumerate(program.sums)]

    def build(self) -> Routine:
        program = self.program
        self.body.append("Features: the centred inputs, then any mixes of them.")
        for k, reading in enumerate(program.readings):
            self.features.append(self._let(f"f{k}", self._centred(reading)))
        for first, *others in program.mixes:
            mix = self.features[first.feature]
            for p in others:
                mix = Op("fma", p.coefficient, self.features[p.feature], mix)
                mix = self._let(f"f{len(self.features)}", mix)
            self.features.append(mix)
        self.body.append("The bias and the polynomial, in Horner form.")
        self.sums = [self._tail(o, total) for o, total in enumerate(program.sums)]
        self._nodes()
        self.body.append("Back to the units of the training data.")
        for o, total in enumerate(program.sums):
            self._output(o, total)
        # A step has its inputs in registers already.
        return _fetching(self.body if program.model.dynamics else _fetching_inputs(self.body))

    def _let(self, name: str, value: Operand) -> Variable:
        return self.set(name, "float", value)

    def _fold(self, output: int, total: Sum) -> tuple[float, float]:
        """The scale and offset that go into the sum. A large offset would coarsen every step."""
        column = total.column
        if column.log:
            return column.scale / math.log(2), 0.0
        small = abs(column.offset) <= column.span and 1 / _MODERATE < column.scale < _MODERATE
        plain = small and output not in self.program.carried
        return (column.scale, column.offset) if plain else (1.0, 0.0)

    def _centred(self, reading: InputFeature) -> Operand:
        value: Operand = Variable("x", "float", reading.slot)
        offset = reading.column.offset
        if reading.column.log:
            octaves = self.set("octaves", "int", Op("octaves", value, offset))
            value = Op("log2_series", value, octaves, offset, *LOG_SERIES)
        elif offset:
            value = Op("minus", value, offset)
        if reading.carried is not None:
            value = Op("+", value, Variable("x_residual", "float", reading.slot))
        return value if reading.gain == 1 else Op("*", value, reading.gain)

    def _tail(self, output: int, total: Sum) -> Operand:
        value = self._bracket(total.horner, output, 0, None)
        for step in total.differences:
            first, second = (self.program.readings[k] for k in (step.feature, step.less))
            change, residual = (
                Op("minus", Variable(x, "float", first.slot), Variable(x, "float", second.slot))
                for x in ("x", "x_residual")
            )
            coefficient = step.coefficient * self.folds[output][0]
            value = self._let(f"sum{output}", Op("fma", coefficient, change + residual, value))
        return self._let(f"sum{output}", value)

    def _bracket(self, bracket: Bracket, output: int, depth: int, path: Operand | None) -> Operand:
        """`path` is the product of the features outside the bracket, if slopes need it."""
        scale, offset = self.folds[output]
        value: Operand | None = None
        if bracket.constant:
            value = self.weight(bracket.constant, output, "float", scale, 0.0 if depth else offset)
        for k, inner in bracket.products:
            feature = inner_path = self.features[k]
            if self.slopes and inner.products and path is not None:
                inner_path = self._let(f"path{depth}", Op("*", path, feature))
            factor = self._bracket(inner, output, depth + 1, inner_path)
            if self.slopes:
                self._pull(output, k, factor, path)
            name = f"p{depth}" if depth else f"sum{output}"
            value = self._let(name, _fma(feature, factor, value))
        assert value is not None
        return value

    def _pull(self, output: int, feature: int, a: Operand, b: Operand | None) -> None:
        """Adds a · b, or a alone, to a gradient."""
        old = self.gradients[output].get(feature)
        new = _fma(a, b, old) if b is not None else a if old is None else Op("+", old, a)
        self.gradients[output][feature] = self._let(f"slope{output}_{feature}", new)

    def _nodes(self) -> None:
        read = sorted({term.feature for terms in self.program.nodes for term in terms})
        for output, gradient in enumerate(self.gradients if self.slopes else []):
            for k in (k for k in read if k not in gradient):
                self._pull(output, k, 0.0, None)
        groups = []
        for group in self.grouped(range(len(self.program.nodes))):
            if self.compact and len(group) == len(self.sums) == 1 and not self.slopes:
                self._add_folded_node(*group.popitem())
            else:
                groups.append([self._node(j, terms, self.unit) for j, terms in group.items()])
        self.add_nodes("", groups, self._add_node, gather=not (self.compact or self.slopes))

    def _node(self, j: int, terms: list[Term], unit: float) -> NodeSteps:
        """The distance is unit · r² for a Gaussian, and unit · (1 − r²) for a compact bell."""
        target = Variable("base" if self.compact else "r2", "float")
        total: Operand | None = unit if self.compact else None
        steps = []
        for i, term in enumerate(terms):
            gain = math.sqrt(unit) * term.gain
            d: Operand = Op("fma", self.features[term.feature], gain, -gain * term.centre)
            if self.slopes:
                steps.append(Set(Variable(f"d{i}", "float"), d))
                d = steps[-1].target
            step = "less_square" if self.compact else "add_square"
            steps.append(Set(target, Op("square", d) if total is None else Op(step, total, d)))
            total = target
        steps = steps or [Set(target, unit if self.compact else 0.0)]
        return NodeSteps(j, terms, steps, 16.0 if self.compact else 1.0)

    def _add_folded_node(self, j: int, terms: list[Term]) -> None:
        """w b⁴ = ±(|w|^¼ b)⁴, so that the weight of a compact node costs no instruction."""
        weight = self.program.sums[0].weights[j].value * self.folds[0][0]
        steps = self._node(j, terms, (abs(weight) / 16) ** 0.25).steps
        self.body += [f"Node {j}, with its weight folded in.", *steps]
        root = Op("square", Op("twice_positive", steps[-1].target))
        self._let("sum0", Op("add_square" if weight > 0 else "less_square", self.sums[0], root))

    def _add_node(self, node: NodeSteps, distance: Variable) -> None:
        if not self.compact:
            with self.when(Op("near", distance)):
                bell = self._let("node", Op("gaussian", distance))
                self._add_weighted(node, bell, bell, -2 * math.log(2) / _STEPS)
        elif self.slopes:
            base = self._let("base", Op("twice_positive", distance))
            cube = self._let("cube", Op("square", base) * base)
            self._add_weighted(node, self._let("node", cube * base), cube, -16.0)
        else:
            bell = self._let("node", Op("square", Op("square", Op("twice_positive", distance))))
            self._add_weighted(node, bell, bell, 0.0)

    def _add_weighted(self, node: NodeSteps, bell: Operand, slope: Operand, factor: float) -> None:
        """The bell changes with a term's distance d by factor · slope · d."""
        for o, total in enumerate(self.program.sums):
            own, scale = total.weights[node.number], self.folds[o][0] / node.height
            self._let(f"sum{o}", Op("fma", self.weight(own, o, "float", scale), bell, self.sums[o]))
            if self.slopes and node.terms:
                pull = self._let("pull", Op("*", slope, own.value * scale * factor))
                for i, term in enumerate(node.terms):
                    d, gain = Variable(f"d{i}", "float"), math.sqrt(self.unit) * term.gain
                    self._pull(o, term.feature, d * gain, pull)

    def _output(self, output: int, total: Sum) -> None:
        column, value, (scale, _) = total.column, self.sums[output], self.folds[output]
        swing = 1.01 * self.program.sum_swing(total) if total.anchor is None else math.inf
        low, high = column.bounds
        rate: Operand | None = None  # of the output with its sum, unless that is 1
        if column.log:
            # Held just past the bounds, a power cannot overflow.
            least, most = _NORMAL
            ends = max((low or 0) * 0.999, least), min((high or math.inf) * 1.001, most)
            factor = 2 ** min(scale * swing, 300)
            if not least < column.offset / factor <= column.offset * factor < most:
                value = _held(value, *(math.log2(end / column.offset) for end in ends))
            value = self._let("value", Op("power", value, column.offset))
            rate = Op("*", value, math.log(2))
        elif output in self.program.carried:
            value = self._carried(total, value)
        elif (scale, column.offset) != (column.scale, self.folds[output][1]):
            value, rate = Op("fma", value, column.scale, column.offset), column.scale
        if not column.log:
            reach = column.scale * swing + abs(column.offset) * 1e-6
            low = None if low is None or low < column.offset - reach else low
            high = None if high is None or high > column.offset + reach else high
        saturates, result = (low, high) != (None, None), value
        if saturates:
            value = self._let("value", value)
            result = self._let("held", _held(value, low, high))
        self.set("y", "float", result, output)
        if output in self.program.carried:
            lost = Variable("change", "float") - Op("minus", value, Variable("start", "float"))
            lost = Op("if_same", value, result, lost) if saturates else lost
            self.set("y_residual", "float", lost, output)
        if self.slopes:
            if saturates:
                rate = Op("if_same", value, result, 1.0 if rate is None else rate)
            rate = self._let("rate", rate) if rate is not None and self.features else None
            self._slopes(output, rate)

    def _carried(self, total: Sum, value: Operand) -> Operand:
        """The output as a start and a change, so that what their sum rounds away can be found."""
        start: Operand = total.column.offset
        residual = None
        if total.anchor is not None:
            slot = self.program.readings[total.anchor].slot
            start, residual = Variable("x", "float", slot), Variable("x_residual", "float", slot)
        start = self._let("start", start)
        change = self._let("change", _fma(value, total.column.scale, residual))
        return self._let("value", Op("minus", start, Op("negative", change)))

    def _slopes(self, output: int, rate: Operand | None) -> None:
        readings, gradient = self.program.readings, self.gradients[output]
        for k, mix in enumerate(self.program.mixes, len(readings)):
            for p in mix:
                self._pull(output, p.feature, gradient[k], None if p is mix[0] else p.coefficient)
        slopes: list[Operand] = [0.0] * len(self.program.model.inputs)
        for k, reading in ((k, r) for k, r in enumerate(readings) if k in gradient):
            slope, gain = gradient[k], reading.gain
            if reading.column.log:
                slope = Op("/", slope, Variable("x", "float", reading.slot))
                gain /= math.log(2)
            slope = slope if gain == 1 else Op("*", slope, gain)
            slopes[reading.slot] = slope if rate is None else Op("*", slope, rate)
        for slot, slope in enumerate(slopes):
            self.set("dy", "float", slope, output * len(slopes) + slot)


def _fetching_inputs(statements: Routine) -> Routine:
    """With the first few inputs fetched together, if enough of them are centred."""
    centring: dict[int, tuple[Set, Operand]] = {}
    for statement in statements:
        match statement:
            case Set(value=Op(name="minus", arguments=(Variable("x", index=int(slot)), offset))):
                centring[slot] = statement, offset
    slots = [slot for slot in centring if slot < min(centring) + _FETCHED]
    if len(slots) < _FETCHED // 2:
        return statements
    for slot in slots:
        statement, offset = centring[slot]
        statement.value = Op("minus", Variable("inputs", "float", slot - slots[0]), offset)
    inputs: list[Operand] = [Variable("x", "float", k) for k in range(slots[0], slots[-1] + 1)]
    return [Fetch("inputs", inputs), *statements]


def _fetching(statements: Routine) -> Routine:
    """With the constants of plain arithmetic fetched together, for as many statements as fit."""

    def fetched(operand: Operand, constants: list[Operand]) -> Operand:
        if isinstance(operand, float):
            constants.append(operand)
            return Variable("c", "float", len(constants) - 1)
        if isinstance(operand, Op) and operand.name in _PLAIN:
            return Op(operand.name, *(fetched(part, constants) for part in operand.arguments))
        return operand

    found: Routine = []
    room: list[Operand] | None = None
    for statement in statements:
        own: list[Operand] = []
        if isinstance(statement, Set) and isinstance(statement.value, Op):
            fetched(statement.value, own)
        if own and isinstance(statement, Set):
            if room is None or len(room) + len(own) > _FETCHED:
                found.append(Fetch("c", room := []))
            statement = Set(statement.target, fetched(statement.value, room))
        room = None if isinstance(statement, Loop) else room
        found.append(statement)
    return found


def _fma(a: Operand, b: Operand, c: Operand | None) -> Op:
    return Op("*", a, b) if c is None else Op("fma", a, b, c)


def _held(value: Operand, low: float | None, high: float | None) -> Operand:
    value = value if low is None else Op("at_least", value, float(low))
    return value if high is None else Op("at_most", value, float(high))
