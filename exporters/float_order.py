"""The prediction in float32, ordered for an FPU that waits for its own results.

It computes what floats.py does, with no loops unless the network is large. The order suits the
Cortex-M4F (Arm DDI 0439, and verify/cycles.py), and costs other chips nothing:

- A product or a sum takes one cycle, but two if the very next instruction needs it. So two chains
  of Horner's rule advance together, and a node's bell waits until the next node's terms.
- A fused multiply-add takes three cycles, so none is used.
- A load takes two cycles, but one straight after another. So coefficients are kept in rows, and as
  many rows are loaded together as the registers can hold: see `Load` in routine.py.
"""

import math

import numpy as np

from rbfpso.exporters.float_outputs import write_output
from rbfpso.exporters.floats import COMPACT_HEIGHT, GAUSSIAN_STEPS, FloatBuilder, Nodes, added
from rbfpso.exporters.horner import HornerStep, bracket_variable, horner_steps
from rbfpso.exporters.overlap import Arrangement, Choice, arranged
from rbfpso.exporters.program import InputFeature, Program, Term
from rbfpso.exporters.routine import (
    Coefficient,
    If,
    Load,
    Loop,
    NodeSteps,
    Op,
    Operand,
    Routine,
    Set,
    Variable,
)
from rbfpso.exporters.uncentring import uncentred

_ROW = 9  # coefficients: a node of four terms. Rows of 7 or 11 were slower, on 19 trained models
_REGISTERS = 14  # of an Arm FPU's 16 that a call need not save, less two for products
_GATHERED_INPUTS = 3  # fewer are loaded together by the compiler anyway
_TERM_CYCLES, _NODE_CYCLES = 6, 7
_CHOICE_CYCLES = 16  # a comparison, two jumps, and the waits of bells that nothing follows
_POLYNOMIAL = (
    "The polynomial, by Horner's rule. A coefficient is named by its monomial: f0e2_f1 is "
    "f0^2 * f1. p0_f0e2 is all that f0^2 multiplies in sum0."
)
_COMPACT_NODES = (
    "The nodes. Each base is peak * (1 - r^2). Where a node has no weight of its own, its peak is "
    "(|weight| / 16)^(1/4). A bell is added after the next node's terms."
)
_GAUSSIAN_NODES = f"The nodes. Each is 2^-(r2 / {GAUSSIAN_STEPS})."


def float_routine(program: Program) -> Routine:
    """From x, within its limits, to y. An output that is fed back also gets its residual."""
    return OrderedBuilder(uncentred(program), shared_curves=True).build()


class OrderedBuilder(FloatBuilder):
    def __init__(self, program: Program, shared_curves: bool = False) -> None:
        super().__init__(program, shared_curves)
        self._rows: dict[str, list[Load]] = {}  # by the name of their table
        self._inputs: dict[int, Operand] = {}  # by slot, if they are loaded as a row

    def build(self) -> Routine:
        free_registers = max(_REGISTERS - self.program.features, _ROW)
        return _with_loads_together(super().build(), free_registers)

    def _coefficients(self, table: str, **values: Operand) -> list[Operand]:
        """From the table's latest row or, if that is full, from a new one."""
        rows = self._rows.setdefault(table, [])
        if not rows or len(rows[-1].values) + len(values) > _ROW:
            rows.append(Load(f"{table}_{len(rows) + 1}" if rows else table, {}))
            self.body.append(rows[-1])
        rows[-1].values |= values
        return [Coefficient(rows[-1].name, name) for name in values]

    def _output(self, output: int) -> None:
        write_output(self, output, self.sums[output], quick=True)

    # The features

    def _described_features(self) -> str:
        program, network = self.program, self.program.model.network
        variables = np.flatnonzero(network.used_variables).tolist()
        names = [f"z{k}" if k < network.n_inputs else f"v{k}" for k in variables]
        names += [f"m{k}" for k in range(len(program.mixes))]
        pairs = ", ".join(f"f{k} for {name}" for k, name in enumerate(names)) or "none"
        return (
            f"The features stand for the equations' variables: {pairs}. Their scales and offsets, "
            "and the output's, are folded into the coefficients."
        )

    def _features(self) -> None:
        program = self.program
        slots = [
            reading.slot
            for k, reading in enumerate(program.readings)
            if k in program.read_features and reading.column.transform.linear
        ]
        if len(slots) >= _GATHERED_INPUTS and not program.compensated:
            self.body.append(Load("inputs", {f"x{i}": Variable("x", "float", i) for i in slots}))
            self._inputs = {i: Coefficient("inputs", f"x{i}") for i in slots}
        super()._features()

    def _input(self, reading: InputFeature) -> Operand:
        return self._inputs.get(reading.slot) or super()._input(reading)

    # The polynomials

    def _polynomials(self) -> None:
        self.body.append(_POLYNOMIAL)
        brackets = [total.horner for total in self.program.sums]
        for step in horner_steps(brackets):
            self._horner_step(step)
        for o, bracket in enumerate(brackets):
            if not bracket.products:  # it is only a bias, which takes no step
                self._let(f"sum{o}", *self._constants(o, {(): bracket}))

    def _horner_step(self, step: HornerStep) -> None:
        """bracket = (its constant, or what it holds so far) + feature · inner bracket."""
        output, outer, bracket = step.output, step.outer, step.bracket
        k, inner = bracket.products[step.product]
        is_first = step.product == 0
        wanted = {outer: bracket} if is_first and bracket.constant else {}
        if not inner.products:
            wanted[(*outer, k)] = inner
        constants = self._constants(output, wanted)
        factor = bracket_variable(output, (*outer, k)) if inner.products else constants.pop()
        own = bracket_variable(output, outer)
        so_far = constants if is_first else [own]
        self._let(own.name, added([*so_far, Op("*", self.features[k], factor)]))

    # The nodes

    def _nodes(self) -> None:
        groups = self.grouped(range(len(self.program.nodes)))
        lone = {j: terms for group in groups if len(group) == 1 for j, terms in group.items()}
        if self.compact:
            self.body.append(_COMPACT_NODES)
            self._compact_nodes(arranged(lone, _node_cycles, _CHOICE_CYCLES))
        else:
            self._gaussian_nodes(lone)
        self._looped_nodes([group for group in groups if len(group) > 1])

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
        """Writes its base, peak · (1 − r²). Returns the statements that then add its bell.

        With one output, w b⁴ = ±(|w|^¼ b)⁴, so the weight is folded into the base's peak.
        """
        weights = self._weights(j)
        [weight] = weights.values() if len(weights) == 1 else [None]
        peak = abs(weight) ** 0.25 if isinstance(weight, float) else 1.0
        [base] = self._coefficients(f"node{j}", peak=peak)
        for term in self.program.nodes[j]:
            base = self._let(f"base{j}", Op("-", base, self._term(j, term, peak)))
        bell: Operand = Op("compact_bell", base)
        if isinstance(weight, float):
            [o] = weights
            total = Variable(f"sum{o}", "float")
            return [Set(total, total + bell if weight > 0 else total - bell)]
        statements: Routine = [Set(shared := Variable(f"bell{j}", "float"), bell)]
        for o, own in weights.items():
            total = Variable(f"sum{o}", "float")
            [factor] = self._coefficients(f"node{j}", **{f"weight{o}": own})
            statements.append(Set(total, total + shared * factor))
        return statements

    def _gaussian_nodes(self, nodes: Nodes) -> None:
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
        factor, shift = self._coefficients(f"node{j}", **values)
        return Op("square", Op("*", self.features[term.feature], factor) + shift)

    def _weights(self, j: int) -> dict[int, Operand]:
        """A compact node's, by output. Those that are 0 are left out."""
        weights = {
            o: self.weight(total.weights[j], o, "float", self.folds[o].scale / COMPACT_HEIGHT)
            for o, total in enumerate(self.program.sums)
        }
        return {o: weight for o, weight in weights.items() if weight != 0}


def _with_loads_together(statements: Routine, registers: int) -> Routine:
    """With each Load moved up to the one before it, while their values fit in the registers.

    It works from the end, since nothing follows the last statements that could fill their waits.
    """
    backwards: Routine = []
    moving: list[Load] = []  # on their way up, first to last
    place = 0  # in `backwards`: where they go if they can rise no further

    def put_down() -> None:
        backwards[place:place] = reversed(moving)
        moving.clear()

    for statement in reversed(statements):
        if isinstance(statement, Load):
            if sum(len(row.values) for row in (statement, *moving)) > registers:
                put_down()
            moving.insert(0, statement)
            place = len(backwards)
            continue
        if isinstance(statement, If | Loop):
            put_down()
        if isinstance(statement, If):
            body = _with_loads_together(statement.body, registers)
            statement = If(
                statement.test, body, _with_loads_together(statement.otherwise, registers)
            )
        backwards.append(statement)
    put_down()
    return backwards[::-1]


def _node_cycles(terms: list[Term]) -> float:
    return _NODE_CYCLES + _TERM_CYCLES * len(terms)
