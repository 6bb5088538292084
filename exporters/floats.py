"""A Program in float32 arithmetic, written plainly: few lines and few bytes.

For each output, with features f (see program.py) and a node's r² = Σₖ (gainₖ fₖ + shiftₖ)²:

    sum = polynomial(f) + Σⱼ weightⱼ bell(r²ⱼ)

float_outputs.py then takes the sum to the user's units. Numbers stand in line, and nodes that read
the same features share a loop. The slopes and the error bars are written this way. The prediction
itself is written for speed, by the subclass in float_order.py.
"""

import math

from rbfpso.exporters.float_curves import CurveLookup, PhaseAngle
from rbfpso.exporters.float_outputs import fold_of, write_output
from rbfpso.exporters.float_transforms import IN_FLOATS
from rbfpso.exporters.horner import spelt
from rbfpso.exporters.program import Bracket, InputFeature, Program, Sum, Term
from rbfpso.exporters.routine import Builder, NodeSteps, Op, Operand, Routine, Set, Variable
from rbfpso.model import Curve, Monomial

GAUSSIAN_STEPS = 32  # of its r², to the octave: the rows of the header's table of 2^−r²
COMPACT_HEIGHT = 16.0  # the compact bell is computed as (2 max(1 − r², 0))⁴

Nodes = dict[int, list[Term]]  # by their numbers


def short_routine(program: Program) -> Routine:
    """From x, within its limits, to y."""
    return FloatBuilder(program).build()


class FloatBuilder(Builder):
    """The tables of `shared_curves` stand at file scope, where other routines can read them."""

    def __init__(self, program: Program, shared_curves: bool = False) -> None:
        super().__init__(program)
        self.shared_curves, self.compact = shared_curves, program.bell == "compact"
        self.unit = 1.0 if self.compact else float(GAUSSIAN_STEPS)  # of a node's r²
        self.features: list[Operand] = []
        self.derived: list[CurveLookup | PhaseAngle] = []
        outputs = range(len(program.sums))
        self.sums: list[Operand] = [Variable(f"sum{o}", "float") for o in outputs]
        # The part of each output's scaling that is multiplied into its coefficients.
        self.folds = [fold_of(program, o) for o in outputs]

    def build(self) -> Routine:
        self.body.append(self._described_features())
        self._features()
        self._polynomials()
        for o, total in enumerate(self.program.sums):
            self._add_differences(o, total)
        self._nodes()
        self.body.append("Back to the units of the training data.")
        for o in range(len(self.sums)):
            self._output(o)
        return self.body

    def _let(self, name: str, value: Operand) -> Variable:
        return self.set(name, "float", value)

    def _coefficients(self, table: str, **values: Operand) -> list[Operand]:
        """The operands that stand for these values. A subclass keeps them in the named table."""
        return list(values.values())

    def _input(self, reading: InputFeature) -> Operand:
        return Variable("x", "float", reading.slot)

    def _output(self, output: int) -> None:
        write_output(self, output, self.sums[output])

    # The features

    def _described_features(self) -> str:
        return "The features."

    def _features(self) -> None:
        features = self.features
        for k, reading in enumerate(self.program.readings):
            read = k in self.program.read_features
            features.append(self._let(f"f{k}", self._centred(reading)) if read else 0.0)
        for k, each in enumerate(self.program.derived, len(features)):
            if isinstance(each, Curve):
                source = features[each.source]
                self.derived.append(CurveLookup(self, k, each, source, self.shared_curves))
            else:
                self.derived.append(PhaseAngle(self, k, each, features))
            features.append(self._let(f"f{k}", self.derived[-1].value))
        for k, (first, *others) in enumerate(self.program.mixes, len(features)):
            mix = features[first.feature]
            for p in others:
                [gain] = self._coefficients("features", **{f"f{k}_by_f{p.feature}": p.coefficient})
                mix = self._let(f"f{k}", Op("+", mix, Op("*", features[p.feature], gain)))
            features.append(mix)

    def _centred(self, reading: InputFeature) -> Operand:
        value, column, name = self._input(reading), reading.column, f"f{len(self.features)}"
        if not column.transform.linear:
            value = IN_FLOATS[column.transform].forward(value, column.offset)
        elif column.offset:
            [centre] = self._coefficients("features", **{f"{name}_centre": column.offset})
            value = Op("minus", value, centre)
        if reading.past_of is not None:
            value = Op("+", value, Variable("x_residual", "float", reading.slot))
        if reading.gain != 1:
            [gain] = self._coefficients("features", **{f"{name}_gain": reading.gain})
            value = Op("*", value, gain)
        return value

    # The polynomials

    def _polynomials(self) -> None:
        self.body.append("The polynomial, by Horner's rule.")
        for o, total in enumerate(self.program.sums):
            self._let(f"sum{o}", self._nested(o, (), total.horner))

    def _nested(self, output: int, outer: Monomial, bracket: Bracket) -> Operand:
        """A whole bracket, which multiplies the monomial `outer`, as one expression."""
        parts = self._constants(output, {outer: bracket}) if bracket.constant else []
        for k, inner in bracket.products:
            parts.append(Op("*", self.features[k], self._nested(output, (*outer, k), inner)))
        return added(parts)

    def _constants(self, output: int, brackets: dict[Monomial, Bracket]) -> list[Operand]:
        """The constant of each bracket, which is the coefficient of the monomial outside it."""
        fold, values = self.folds[output], {}
        for outer, bracket in brackets.items():
            assert bracket.constant
            name = spelt(outer) if len(self.sums) == 1 else f"y{output}_{spelt(outer)}"
            addend = 0.0 if outer else fold.offset
            values[name] = self.weight(bracket.constant, output, "float", fold.scale, addend)
        return self._coefficients("polynomial", **values) if values else []

    def _add_differences(self, output: int, total: Sum) -> None:
        """Add the terms c · (one lag − another) of a plant.

        Two lags of a slow output nearly cancel, so each is kept as a float and the `x_residual`
        that rounding took from it. "minus" is a subtraction that -ffast-math cannot regroup.
        """
        for step in total.differences:
            first, second = (self.program.readings[k] for k in (step.feature, step.less))
            change, residual = (
                Op("minus", Variable(x, "float", first.slot), Variable(x, "float", second.slot))
                for x in ("x", "x_residual")
            )
            name = f"y{output}_f{step.feature}_less_f{step.less}"
            value = step.coefficient * self.folds[output].scale
            [gain] = self._coefficients("polynomial", **{name: value})
            self._let(f"sum{output}", Op("+", self.sums[output], (change + residual) * gain))

    # The nodes

    def _nodes(self) -> None:
        self._looped_nodes(_alike(dict(enumerate(self.program.nodes))))

    def _looped_nodes(self, groups: list[Nodes]) -> None:
        """A loop for each group, whose nodes must read the same features."""
        steps = [[self._node_steps(*node) for node in group.items()] for group in groups]
        self.add_nodes("", steps, self._add_node, gather=False)

    def _node_steps(self, j: int, terms: list[Term]) -> NodeSteps:
        """The last step gives unit · r² for a Gaussian, and 1 − r² for a compact bell."""
        distances = [
            Set(Variable(f"d{place}", "float"), self._distance(term))
            for place, term in enumerate(terms)
        ]
        r2 = added([Op("square", each.target) for each in distances]) if terms else 0.0
        if self.compact:
            base = Set(Variable("base", "float"), Op("-", 1.0, r2))
            return NodeSteps(j, terms, [*distances, base], COMPACT_HEIGHT)
        return NodeSteps(j, terms, [*distances, Set(Variable("r2", "float"), r2)], 1.0)

    def _distance(self, term: Term) -> Operand:
        gain = math.sqrt(self.unit) * term.gain
        return Op("*", self.features[term.feature], gain) + -gain * term.centre

    def _add_node(self, node: NodeSteps, argument: Variable) -> None:
        """`argument` is what the node's last step has set."""
        if self.compact:
            self._add_bell(node, self._let("bell", Op("compact_bell", argument)))
        else:
            with self.when(Op("near", argument)):
                self._add_bell(node, self._let("bell", Op("gaussian", argument)))

    def _add_bell(self, node: NodeSteps, bell: Variable) -> None:
        for o, total in enumerate(self.program.sums):
            if any(weight.value for weight in total.weights):
                scale = self.folds[o].scale / node.height
                weight = self.weight(total.weights[node.number], o, "float", scale)
                self._let(f"sum{o}", Op("+", self.sums[o], bell * weight))


def added(parts: list[Operand] | list[Op]) -> Operand:
    """The sum of one or more, from left to right."""
    *earlier, last = parts
    return Op("+", added(earlier), last) if earlier else last


def _alike(nodes: Nodes) -> list[Nodes]:
    """The nodes in groups that read the same features.

    A node joins an earlier group that reads all of its features and at most one more. It then gets
    a term of gain 0 for that one, which is shorter than writing the node out.
    """
    groups: dict[tuple[int, ...], Nodes] = {}
    for j, terms in sorted(nodes.items(), key=lambda node: -len(node[1])):
        own = tuple(term.feature for term in terms)
        wider = (each for each in groups if set(own) < set(each) and len(each) == len(own) + 1)
        features = next(wider, own) if len(set(own)) == len(own) else own
        if features != own:
            by_feature = dict(zip(own, terms, strict=True))
            terms = [by_feature.get(k, Term(k, 0.0, 0.0)) for k in features]
        groups.setdefault(features, {})[j] = terms
    return [dict(sorted(group.items())) for group in groups.values()]
