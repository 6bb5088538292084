"""The nodes of a network, in integers.

A node is a bell of r² = Σ (gain · (feature − centre))², summed over its terms. A narrow node takes
each term as a 16-bit distance, of which `scale` make 1:

    d = (feature · gain >> 16) − centre,    r² = Σ d² / scale²

The scale is as fine as lets the largest possible distance fit, so nothing needs an absolute value
or a saturation. That is too coarse for a very sharp node, which is made wide.

A narrow compact bell, (1 − r²)⁴, starts its sum from −scale². It is nonzero only where that sum is
negative, and is then the sum squared twice, with a shift back to 16 bits before each squaring.
"""

import math
from collections.abc import Callable

from rbfpso.exporters.integer.formats import INT32_MAX, NARROW, WIDE, Fixed, Word, point_within
from rbfpso.exporters.integer.listing import Listed
from rbfpso.exporters.overlap import Arrangement, Choice, arranged
from rbfpso.exporters.program import Term
from rbfpso.exporters.routine import (
    Bits,
    Builder,
    Expression,
    NodeSteps,
    Op,
    Operand,
    Set,
    Variable,
)

_FILL = 0.998  # leaves room for rounding the gains and centres
_FACTOR_ROOM = NARROW.top - 8  # the same for what is squared
_NARROW_POINT = 20  # of the r² that a narrow Gaussian takes, which has faded by 16
_WIDE_POINT = 29  # of a wide distance, so 8 fills the word
# About what a Cortex-M0 takes, to decide whether a test that rules nodes out is worth making.
_TERM_CYCLES, _BELL_CYCLES, _CHOICE_CYCLES = 10, 8, 10
_R2, _ROOT = Variable("r2", "unsigned"), Variable("root", "short")

Row = list[tuple[Term, Fixed]]  # a node's terms, and the features that they read


class WeightedSteps(NodeSteps):
    """A node whose last step, squared, is its bell times the size of its weight in the sum."""


class NodeAdder:
    """Adds weighted nodes to the `sums`, one for each output, which count in `scales`."""

    def __init__(
        self,
        builder: Builder,
        word: Word,
        sums: list[Variable],
        scales: list[float],
        feature: Callable[[int], Fixed],
    ) -> None:
        self.builder, self.word, self.sums, self.scales = builder, word, sums, scales
        self.program, self.feature = builder.program, feature
        self.bounds = [0.0] * len(sums)  # of what it has added to each

    def add(self, groups: list[list[NodeSteps]]) -> None:
        name = "wide_" if self.word is WIDE else ""
        if self.program.bell == "gaussian":
            self.builder.add_nodes(name, groups, self._gaussian, gather=True)
            return
        self.builder.add_nodes(name, [g for g in groups if g[1:]], self._compact, gather=False)
        lone = {node.number: self._weighted(node) for node, *others in groups if not others}
        terms = {j: node.terms for j, node in lone.items()}
        self._arranged(lone, arranged(terms, _node_cycles, _CHOICE_CYCLES))

    def _weighted(self, node: NodeSteps) -> NodeSteps:
        if self.word is WIDE or len(self.sums) > 1:
            return node
        height = abs(self.program.sums[0].weights[node.number].value * self.scales[0])
        return weighted_compact(node, [self.feature(term.feature) for term in node.terms], height)

    def _arranged(self, nodes: dict[int, NodeSteps], arrangement: Arrangement) -> None:
        builder = self.builder
        for node in (nodes[item] for item in arrangement if isinstance(item, int)):
            builder.body += [self._heading(node), *node.steps]
            self._compact(node, node.steps[-1].target)
        for choice in (item for item in arrangement if isinstance(item, Choice)):
            feature, top = self.feature(choice.feature), self.word.top
            threshold = round((choice.threshold + feature.excess) * feature.scale)
            builder.body.append("Each of these nodes is 0 on the other side of the test.")
            with builder.when(Op("<", feature.value, min(max(threshold, -top), top))):
                self._arranged(nodes, choice.below)
            with builder.otherwise():
                self._arranged(nodes, choice.above)

    def _heading(self, node: NodeSteps) -> str:
        if not isinstance(node, WeightedSteps):
            return f"Node {node.number}."
        own = self.program.sums[0]
        weight = own.weights[node.number].value * own.column.scale
        return f"Node {node.number}. Its scale and shifts give it the weight {weight:.7g}."

    def _gaussian(self, node: NodeSteps, r2: Variable) -> None:
        word = self.word
        with self.builder.when(Op("<", r2, Bits(word.faded))):
            self._times_weights(node, self.builder.set("node", word.kind, word.op("gaussian", r2)))

    def _compact(self, node: NodeSteps, last: Variable) -> None:
        if isinstance(node, WeightedSteps):
            self.bounds[0] += (math.sqrt(node.height) + 4) ** 2
            is_added = self.program.sums[0].weights[node.number].value * self.scales[0] > 0
            step = NARROW.op("add_square" if is_added else "less_square", self.sums[0], last)
            self.builder.set(self.sums[0].name, "int", step)
        else:
            self._times_weights(node, last)

    def _times_weights(self, node: NodeSteps, bell: Expression) -> None:
        word, j = self.word, node.number
        for o, (total, scale) in enumerate(zip(self.sums, self.scales, strict=True)):
            weight, factor = self.program.sums[o].weights[j], scale * word.divisor / node.height
            size = word.holding(abs(weight.value * factor) + 1)
            self.bounds[o] += size * (node.height + 8) / word.divisor + 1
            value = self.builder.weight(weight, o, word.kind, factor)
            if isinstance(value, int):
                gain = self.program.sums[o].column.scale
                label = f"sum{o}: {weight.value * gain:.7g} node{j}, times {factor / gain:.7g}"
                [value] = Listed.row("weight", label, value)
            self.builder.set(total.name, "int", word.product(total, bell, value))


def _node_cycles(terms: list[Term]) -> float:
    return _BELL_CYCLES + _TERM_CYCLES * len(terms)


def narrow_gaussians(group: dict[int, list[Term]], features: list[Fixed]) -> list[NodeSteps]:
    rows, nodes = _rows(group, features), []
    point = point_within(1.0, _finest_scale(rows))
    for (j, terms), row in zip(group.items(), rows, strict=True):
        steps = _squares(j, row, 2.0**point, 0, "square")
        total = steps[-1].target if steps else 0
        if (shift := 2 * point - _NARROW_POINT) >= 0:
            steps.append(Set(_R2, Op(">>", Op("unsigned", total), shift)))
        else:
            steps.append(Set(_R2, Op("finer", total, min(-shift, 24))))
        nodes.append(NodeSteps(j, terms, steps, NARROW.top))
    return nodes


def narrow_compacts(group: dict[int, list[Term]], features: list[Fixed]) -> list[NodeSteps]:
    """Bells of 15 bits, to be multiplied by their weights."""
    rows = _rows(group, features)
    scale, shifts = _finest_scale(rows), []
    height = scale**2
    for power in (1, 2, 2):
        shifts.append(max(-point_within(height**power, _FACTOR_ROOM), 0))
        height = height**power / 2 ** shifts[-1]
    first, second, third = shifts
    bell = Set(Variable("node16", "short"), NARROW.factor(Op("square16", _ROOT), third))
    return [
        NodeSteps(j, terms, [*_root(j, row, scale, first, second), bell], max(height, 1e-30))
        for (j, terms), row in zip(group.items(), rows, strict=True)
    ]


def weighted_compact(node: NodeSteps, features: list[Fixed], height: float) -> NodeSteps:
    """The same node with a bell of this height, if it can have one. That saves a product.

    The height is (scale⁴ / 2^(2 first + second))², so the scale is chosen to suit the two shifts.
    Of the two largest second shifts, one costs the scale at most a quarter of a bit.
    """
    [row] = rows = _rows({node.number: node.terms}, features)
    squared, most = math.sqrt(height), _finest_scale(rows) ** 2
    largest = point_within(squared, _FACTOR_ROOM**2)
    choices = []
    for second in (largest, largest - 1):
        base = math.sqrt(squared * 2.0**second)
        first = point_within(base, most)
        choices.append((base * 2.0**first, first, second))
    radius, first, second = max(choices)
    if not (1 <= squared <= _FACTOR_ROOM and first >= 0):
        return node
    steps = _root(node.number, row, math.sqrt(radius), first, second)
    return WeightedSteps(node.number, node.terms, steps, height)


def wide_nodes(
    group: dict[int, list[Term]], features: list[Fixed], compact: bool
) -> list[NodeSteps]:
    """Each term has a scale of its own, and saturates where the node has faded."""
    steps: dict[int, list[Set]] = {j: [] if features else [Set(_R2, 0)] for j in group}
    for i, feature in enumerate(features):
        terms = {j: row[i] for j, row in group.items()}
        gain = max(term.gain for term in terms.values()) * WIDE.divisor / feature.scale
        largest = max(gain, *(_longest(term, feature) for term in terms.values()))
        shift = min(max(_WIDE_POINT - point_within(largest, _FILL * INT32_MAX), 0), 30)
        # Only an absurd node is too long even so, and then the measured error refuses the export.
        scale = min(2.0 ** (_WIDE_POINT - shift), _FILL * INT32_MAX / (largest or 1.0))
        for j, term in terms.items():
            factor = round(term.gain * scale * WIDE.divisor / feature.scale)
            centre = math.floor(term.gain * (term.centre + feature.excess) * scale)
            label = f"node {j}, feature {term.feature}: scale {scale:.7g}"
            constants = Listed.row("wide_term", label, factor, centre)
            step = WIDE.op("term", _R2 if i else 0, feature.value, *constants, shift)
            steps[j].append(Set(_R2, step))
    bell = [Set(Variable("node32", "int"), WIDE.op("compact", _R2))] if compact else []
    return [
        NodeSteps(j, group[j], steps[j] + bell, 2.0**30 if compact else WIDE.top) for j in group
    ]


def _rows(group: dict[int, list[Term]], features: list[Fixed]) -> list[Row]:
    return [list(zip(terms, features, strict=True)) for terms in group.values()]


def _finest_scale(rows: list[Row]) -> float:
    """At which each distance and each gain fits 16 bits, and each sum of squares 32."""
    longest = [[_longest(*pair) for pair in row] for row in rows]
    gains = [term.gain / feature.scale for row in rows for term, feature in row]
    return min(
        _FILL * NARROW.top / max(1e-9, *(length for row in longest for length in row), 0.0),
        _FILL * math.sqrt(INT32_MAX) / max(1.0, *(math.hypot(*row) for row in longest)),
        NARROW.top / 2**16 / max(1e-300, *gains, 0.0),
    )


def _root(j: int, row: Row, scale: float, first: int, second: int) -> list[Set]:
    """The steps to the square root of a compact bell."""
    [radius] = Listed.row("radius", f"node {j}: scale {scale:.7g}", -round(scale**2))
    steps = _squares(j, row, scale, radius, "inside")
    base = NARROW.factor(Op("negative_part", steps[-1].target if steps else radius), first)
    return [*steps, Set(_ROOT, NARROW.factor(Op("square16", base), second))]


def _squares(j: int, row: Row, scale: float, start: Operand, name: str) -> list[Set]:
    """The steps that add each term's squared distance to `start`."""
    total, steps = start, []
    for term, feature in row:
        gain = term.gain / feature.scale * scale
        centre = term.gain * (term.centre + feature.excess) * scale
        # The shift rounds down. The product is of the feature plus 1, so that on Arm one word can
        # hold both constants, and be both the factor and the addend.
        centre += gain - 0.5 * (gain > 0)
        label = f"node {j}, feature {term.feature}: scale {scale:.7g}"
        constants = Listed.row("term", label, round(gain * 2**16), round(centre))
        step = NARROW.op("term", total, feature.value, *constants)
        steps.append(Set(total := Variable(name, "int"), step))
    return steps


def _longest(term: Term, feature: Fixed) -> float:
    return term.gain * (feature.bound / feature.scale + abs(term.centre))
