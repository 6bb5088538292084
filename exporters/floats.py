"""A Program in float32 arithmetic, ordered for an FPU that waits for its own results.

For each output, with features f (see program.py) and a node's r² = Σₖ (gainₖ fₖ + shiftₖ)²:

    sum = polynomial(f) + Σⱼ weightⱼ bell(r²ⱼ)

and the output is the sum in the user's units, held within its bounds or wrapped into its turn.

The order suits the Cortex-M4F (Arm DDI 0439, and verify/cycles.py), and costs other chips nothing:

- A product or a sum takes one cycle, but two if the very next instruction needs it. So two chains
  of Horner's rule advance together, and a node's bell waits until the next node's terms.
- A fused multiply-add takes three cycles, so none is used.
- A load takes two cycles, but one straight after another. So coefficients are loaded a row at a
  time: see `Load` in routine.py.
"""

import math

import numpy as np

from rbfpso.exporters.float_curves import CurveLookup, PhaseAngle
from rbfpso.exporters.float_transforms import IN_FLOATS
from rbfpso.exporters.horner import HornerStep, bracket_variable, horner_steps, spelt
from rbfpso.exporters.overlap import Arrangement, Choice, arranged
from rbfpso.exporters.program import Bracket, InputFeature, Program, Sum, Term
from rbfpso.exporters.routine import (
    Builder,
    Coefficient,
    Load,
    NodeSteps,
    Op,
    Operand,
    Routine,
    Set,
    Variable,
)
from rbfpso.exporters.uncentring import uncentred
from rbfpso.model import Curve, Monomial, Output

GAUSSIAN_STEPS = 32  # of its r², to the octave: the rows of the header's table of 2^−r²
COMPACT_HEIGHT = 16.0  # the compact bell is computed as (2 max(1 − r², 0))⁴

_ROW = 9  # coefficients: a node of four terms. More would need registers that a call must save
_TERM_CYCLES, _NODE_CYCLES = 6, 7
_CHOICE_CYCLES = 16  # a comparison, two jumps, and the waits of bells that nothing follows
_FEWEST_IN_A_LOOP = 3  # nodes: fewer are as short written out
_MODERATE = 2.0**30  # a scale this near 1 can be folded into the weights
_COMPACT_NODES = (
    "The nodes. Each base is top * (1 - r^2). Where a node has no weight of its own, that is in "
    "its top, which is (|weight| / 16)^(1/4). A bell is added after the next node's terms."
)
_GAUSSIAN_NODES = f"The nodes. Each is 2^-(r2 / {GAUSSIAN_STEPS})."


def float_routine(program: Program) -> Routine:
    """From x, within its limits, to y. A carried output also passes its rounding residual."""
    return FloatBuilder(uncentred(program), shared=True).build()


def short_routine(program: Program) -> Routine:
    """The same in fewer lines and bytes, and more cycles."""
    return FloatBuilder(program, short=True).build()


class FloatBuilder(Builder):
    """A `short` routine has its numbers in line, and loops over nodes that read the same features.

    The tables of a `shared` routine's curves are at file scope, where its slopes can read them too.
    """

    def __init__(self, program: Program, short: bool = False, shared: bool = False) -> None:
        super().__init__(program)
        self.short, self.shared, self.compact = short, shared, program.bell == "compact"
        self.unit = 1.0 if self.compact else float(GAUSSIAN_STEPS)  # of a node's r²
        self.features: list[Operand] = []
        self.derived: list[CurveLookup | PhaseAngle] = []
        self.sums: list[Operand] = [Variable(f"sum{o}", "float") for o in range(len(program.sums))]
        self.folds = [self._fold(o, total) for o, total in enumerate(program.sums)]
        self._loads: dict[str, list[Load]] = {}

    def build(self) -> Routine:
        self._features()
        self._polynomials()
        self._nodes()
        self.body.append("Back to the units of the training data.")
        for o, total in enumerate(self.program.sums):
            self._output(o, total)
        return self.body

    def _let(self, name: str, value: Operand) -> Variable:
        return self.set(name, "float", value)

    def _loaded(self, table: str, **values: Operand) -> list[Operand]:
        """These coefficients, from the table's latest row or, if that is full, from a new one."""
        if self.short:
            return list(values.values())
        rows = self._loads.setdefault(table, [])
        if not rows or len(rows[-1].values) + len(values) > _ROW:
            rows.append(Load(f"{table}_{len(rows) + 1}" if rows else table, {}))
            self.body.append(rows[-1])
        rows[-1].values |= values
        return [Coefficient(rows[-1].name, name) for name in values]

    def _fold(self, output: int, total: Sum) -> tuple[float, float]:
        """The scale and offset that go into the sum. A large offset would coarsen every step."""
        column = total.column
        if not column.transform.linear:
            return column.scale / column.transform.export_unit, 0.0
        if output in self.program.carried or not 1 / _MODERATE < column.scale < _MODERATE:
            return 1.0, 0.0
        return column.scale, column.offset if abs(column.offset) <= column.span else 0.0

    # Features

    def _features(self) -> None:
        self.body.append("The features." if self.short else _described_features(self.program))
        features = self.features
        for k, reading in enumerate(self.program.readings):
            read = k in self.program.read_features
            features.append(self._let(f"f{k}", self._centred(reading)) if read else 0.0)
        for k, each in enumerate(self.program.derived, len(features)):
            if isinstance(each, Curve):
                self.derived.append(CurveLookup(self, k, each, features[each.source], self.shared))
            else:
                self.derived.append(PhaseAngle(self, k, each, features))
            features.append(self._let(f"f{k}", self.derived[-1].value))
        for k, (first, *others) in enumerate(self.program.mixes, len(features)):
            mix = features[first.feature]
            for p in others:
                [gain] = self._loaded("features", **{f"f{k}_by_f{p.feature}": p.coefficient})
                mix = self._let(f"f{k}", Op("+", mix, Op("*", features[p.feature], gain)))
            features.append(mix)

    def _centred(self, reading: InputFeature) -> Operand:
        value: Operand = Variable("x", "float", reading.slot)
        offset, name = reading.column.offset, f"f{len(self.features)}"
        if not reading.column.transform.linear:
            value = IN_FLOATS[reading.column.transform].forward(value, offset)
        elif offset:
            value = Op("minus", value, *self._loaded("features", **{f"{name}_centre": offset}))
        if reading.carried is not None:
            value = Op("+", value, Variable("x_residual", "float", reading.slot))
        if reading.gain != 1:
            value = Op("*", value, *self._loaded("features", **{f"{name}_gain": reading.gain}))
        return value

    # The polynomials

    def _polynomials(self) -> None:
        sums = self.program.sums
        if self.short:
            self.body.append("The polynomial, by Horner's rule.")
            for o, total in enumerate(sums):
                self._let(f"sum{o}", self._nested(o, (), total.horner))
        else:
            self.body.append(
                "The polynomial, by Horner's rule. A coefficient is named by its monomial: f0e2_f1 "
                "is f0^2 * f1. p0_f0e2 is all that f0^2 multiplies in sum0."
            )
            for step in horner_steps([total.horner for total in sums]):
                self._horner_step(step)
            for o in (o for o, total in enumerate(sums) if not total.horner.products):
                self._let(f"sum{o}", *self._constants(o, {(): sums[o].horner}))
        for o, total in enumerate(sums):
            self._add_differences(o, total)

    def _constants(self, output: int, brackets: dict[Monomial, Bracket]) -> list[Operand]:
        """The constant of each bracket, which is the coefficient of the monomial outside it."""
        scale, offset = self.folds[output]
        values = {}
        for outer, bracket in brackets.items():
            assert bracket.constant
            name = spelt(outer) if len(self.sums) == 1 else f"y{output}_{spelt(outer)}"
            addend = 0.0 if outer else offset
            values[name] = self.weight(bracket.constant, output, "float", scale, addend)
        return self._loaded("polynomial", **values) if values else []

    def _nested(self, output: int, outer: Monomial, bracket: Bracket) -> Operand:
        """A whole bracket as one expression."""
        parts = self._constants(output, {outer: bracket}) if bracket.constant else []
        for k, inner in bracket.products:
            parts.append(Op("*", self.features[k], self._nested(output, (*outer, k), inner)))
        return added(parts)

    def _horner_step(self, step: HornerStep) -> None:
        output, outer, bracket = step.output, step.outer, step.bracket
        k, inner = bracket.products[step.product]
        wanted = {outer: bracket} if bracket.constant and not step.product else {}
        wanted |= {} if inner.products else {(*outer, k): inner}
        constants = self._constants(output, wanted)
        factor = bracket_variable(output, (*outer, k)) if inner.products else constants.pop()
        own = bracket_variable(output, outer)
        so_far = [own] if step.product else constants
        self._let(own.name, added([*so_far, Op("*", self.features[k], factor)]))

    def _add_differences(self, output: int, total: Sum) -> None:
        for step in total.differences:
            first, second = (self.program.readings[k] for k in (step.feature, step.less))
            change, residual = (
                Op("minus", Variable(x, "float", first.slot), Variable(x, "float", second.slot))
                for x in ("x", "x_residual")
            )
            name = f"y{output}_f{step.feature}_less_f{step.less}"
            [gain] = self._loaded("polynomial", **{name: step.coefficient * self.folds[output][0]})
            self._let(f"sum{output}", Op("+", self.sums[output], (change + residual) * gain))

    # The nodes

    def _nodes(self) -> None:
        groups = self.grouped(range(len(self.program.nodes)))
        lone = {j: terms for group in groups if len(group) == 1 for j, terms in group.items()}
        loops = [group for group in groups if len(group) > 1]
        if self.short:
            loops += _alike(lone)
        elif self.compact:
            self.body.append(_COMPACT_NODES)
            self._compact_nodes(arranged(lone, _node_cycles, _CHOICE_CYCLES))
        else:
            self._gaussian_nodes(lone)
        steps = [[self._node_in_line(*node) for node in group.items()] for group in loops]
        self.add_nodes("", steps, self._add_node, gather=False)

    def _compact_nodes(self, arrangement: Arrangement) -> None:
        waiting: Routine = []  # the last node's bell
        for item in arrangement:
            if isinstance(item, Choice):
                self.body += [*waiting, "Each of these nodes is 0 on the other side of the test."]
                waiting = []
                with self.when(Op("<", self.features[item.feature], item.threshold)):
                    self._compact_nodes(item.below)
                with self.otherwise():
                    self._compact_nodes(item.above)
            else:
                bell = self._compact_node(item)
                self.body += waiting
                waiting = bell
        self.body += waiting

    def _compact_node(self, j: int) -> Routine:
        """Writes its base, top · (1 − r²). Returns the statements that then add its bell.

        With one output, w b⁴ = ±(|w|^¼ b)⁴, so that the weight is folded into the top.
        """
        weights = self._weights(j, COMPACT_HEIGHT)
        [weight] = weights.values() if len(weights) == 1 else [None]
        top = abs(weight) ** 0.25 if isinstance(weight, float) else 1.0
        [value] = self._loaded(f"node{j}", top=top)
        for term in self.program.nodes[j]:
            value = self._let(f"base{j}", Op("-", value, self._term(j, term, top)))
        bell: Operand = Op("compact_bell", value)
        if isinstance(weight, float):
            [o] = weights
            total = Variable(f"sum{o}", "float")
            return [Set(total, total + bell if weight > 0 else total - bell)]
        statements: Routine = [Set(shared := Variable(f"bell{j}", "float"), bell)]
        for o, own in weights.items():
            total = Variable(f"sum{o}", "float")
            [factor] = self._loaded(f"node{j}", **{f"weight{o}": own})
            statements.append(Set(total, total + shared * factor))
        return statements

    def _gaussian_nodes(self, nodes: dict[int, list[Term]]) -> None:
        """Each one's r² is written out, and they share one copy of the bell."""
        self.body.append(_GAUSSIAN_NODES)
        distances = []
        for i, (j, terms) in enumerate(nodes.items()):
            total: Operand = 0.0
            for n, term in enumerate(terms):
                square = self._term(j, term, self.unit)
                total = self._let(f"r2_{j}", Op("+", total, square) if n else square)
            distances.append((NodeSteps(j, terms, [], 1.0), self.set("r2s", "float", total, i)))
        self.body.append("Their bells.")
        for node, distance in self.rolled("weights", distances):
            self._add_node(node, distance)

    def _term(self, j: int, term: Term, unit: float) -> Operand:
        """What the term adds to unit · r²."""
        gain, place = math.sqrt(unit) * term.gain, self.program.nodes[j].index(term)
        values = {f"gain{place}": gain, f"shift{place}": -gain * term.centre}
        factor, shift = self._loaded(f"node{j}", **values)
        return Op("square", Op("*", self.features[term.feature], factor) + shift)

    def _weights(self, j: int, height: float) -> dict[int, Operand]:
        """By output, for a bell of this height. Those that are 0 are left out."""
        weights = {
            o: self.weight(total.weights[j], o, "float", self.folds[o][0] / height)
            for o, total in enumerate(self.program.sums)
        }
        return {o: weight for o, weight in weights.items() if weight != 0}

    def _node_in_line(self, j: int, terms: list[Term]) -> NodeSteps:
        """With its numbers in line, so that a loop can gather them into a table.

        The last step gives unit · r² for a Gaussian, and 1 − r² for a compact bell.
        """
        steps: list[Set] = []
        squares = [Op("square", self._distance(i, term, steps)) for i, term in enumerate(terms)]
        r2 = added(squares) if squares else 0.0
        if self.compact:
            steps.append(Set(Variable("base", "float"), Op("-", 1.0, r2)))
        else:
            steps.append(Set(Variable("r2", "float"), r2))
        return NodeSteps(j, terms, steps, COMPACT_HEIGHT if self.compact else 1.0)

    def _distance(self, place: int, term: Term, steps: list[Set]) -> Operand:
        gain = math.sqrt(self.unit) * term.gain
        return Op("*", self.features[term.feature], gain) + -gain * term.centre

    def _add_node(self, node: NodeSteps, distance: Variable) -> None:
        if self.compact:
            self._add_bell(node, self._let("bell", Op("compact_bell", distance)))
        else:
            with self.when(Op("near", distance)):
                self._add_bell(node, self._let("bell", Op("gaussian", distance)))

    def _add_bell(self, node: NodeSteps, bell: Variable) -> None:
        for o, total in enumerate(self.program.sums):
            if any(weight.value for weight in total.weights):
                scale = self.folds[o][0] / node.height
                weight = self.weight(total.weights[node.number], o, "float", scale)
                self._let(f"sum{o}", Op("+", self.sums[o], bell * weight))

    # The outputs

    def _output(self, output: int, total: Sum) -> None:
        value, result = self._unscaled(output, total)
        self.set("y", "float", result, output)
        if output in self.program.carried:
            lost = Variable("change", "float") - Op("minus", value, Variable("start", "float"))
            lost = lost if result is value else Op("if_same", value, result, lost)
            self.set("y_residual", "float", lost, output)

    def _unscaled(self, output: int, total: Sum) -> tuple[Operand, Operand]:
        """The output before and after its bounds. They are one object if no bound is in reach."""
        column, value, (scale, offset) = total.column, self.sums[output], self.folds[output]
        swing = 1.01 * self.program.sum_swing(total) if total.anchor is None else math.inf
        low, high = column.bounds
        if not column.transform.linear:
            inverse = IN_FLOATS[column.transform].inverse(value, column, scale * swing)
            value = self._let("value", inverse)
        else:
            if output in self.program.carried:
                value = self._carried(total, value)
            else:
                value = value if scale == column.scale else Op("*", value, column.scale)
                value = value if offset == column.offset else Op("+", value, column.offset)
            reach = column.scale * swing + abs(column.offset) * 1e-6
            if column.period:
                value = _within_turn(value, column, reach)
            low = None if low is None or low < column.offset - reach else low
            high = None if high is None or high > column.offset + reach else high
        if (low, high) == (None, None):
            return value, value
        value = self._let("value", value)
        if self.short and low is not None and high is not None:
            return value, self._let("bounded", Op("clamped", value, float(low), float(high)))
        return value, self._let("bounded", _bounded(value, low, high))

    def _carried(self, total: Sum, value: Operand) -> Operand:
        """The output as a start and a change, so that what their sum rounds away can be found."""
        start: Operand = total.column.offset
        change: Operand = Op("*", value, total.column.scale)
        if total.anchor is not None:
            slot = self.program.readings[total.anchor].slot
            start = Variable("x", "float", slot)
            change = Op("+", change, Variable("x_residual", "float", slot))
        start, change = self._let("start", start), self._let("change", change)
        return self._let("value", Op("minus", start, Op("negative", change)))


def _described_features(program: Program) -> str:
    network = program.model.network
    variables = np.flatnonzero(network.used_variables).tolist()
    names = [f"z{k}" if k < network.n_inputs else f"v{k}" for k in variables]
    names += [f"m{k}" for k in range(len(program.mixes))]
    pairs = ", ".join(f"f{k} for {name}" for k, name in enumerate(names)) or "none"
    return (
        f"The features stand for the equations' variables: {pairs}. Their scales and offsets, "
        "and the output's, are folded into the coefficients."
    )


def added(parts: list[Operand] | list[Op]) -> Operand:
    """The sum of one or more, from left to right."""
    *earlier, last = parts
    return Op("+", added(earlier), last) if earlier else last


def _node_cycles(terms: list[Term]) -> float:
    return _NODE_CYCLES + _TERM_CYCLES * len(terms)


def _alike(nodes: dict[int, list[Term]]) -> list[dict[int, list[Term]]]:
    """The nodes, in groups that read the same features, where enough do."""
    groups: dict[tuple[int, ...], dict[int, list[Term]]] = {}
    for j, terms in nodes.items():
        groups.setdefault(tuple(term.feature for term in terms), {})[j] = terms
    loops = [group for group in groups.values() if len(group) >= _FEWEST_IN_A_LOOP]
    return loops + [{j: nodes[j]} for j in nodes if not any(j in group for group in loops)]


def _within_turn(angle: Operand, column: Output, reach: float) -> Operand:
    """The angle is within `reach` of the column's offset."""
    assert column.period
    start, period = float(column.turn_start), float(column.period)
    turns_below = max(math.ceil((start - column.offset + reach) / period), 0)
    return Op("within_turn", angle, start, period, turns_below)


def _bounded(value: Operand, low: float | None, high: float | None) -> Operand:
    value = value if low is None else Op("at_least", value, float(low))
    return value if high is None else Op("at_most", value, float(high))
