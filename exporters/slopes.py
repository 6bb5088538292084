"""A Program's outputs and their slopes with its inputs, in float32.

For each output, the chain rule runs in three steps:

1. The gradient of its sum with the features. For a bracket of Horner's rule, B = c + Σⱼ fⱼ Bⱼ,
   ∂B/∂fₖ = Bₖ + Σⱼ fⱼ ∂Bⱼ/∂fₖ, which reuses the inner brackets' values. A node with distances
   dₖ = gainₖ fₖ + shiftₖ adds weight · bell′(r²) · 2 dₖ gainₖ.
2. Back through the mixes, then through the curves and phases, to the inputs' own features.
3. Through the output's scale, transform and bounds, and each input's scale or transform.
"""

import math

from rbfpso.exporters.float_curves import CurveLookup
from rbfpso.exporters.float_outputs import write_output
from rbfpso.exporters.float_transforms import IN_FLOATS
from rbfpso.exporters.floats import GAUSSIAN_STEPS, FloatBuilder, added
from rbfpso.exporters.horner import bracket_variable
from rbfpso.exporters.program import Bracket, Program
from rbfpso.exporters.routine import NodeSteps, Op, Operand, Routine, Variable
from rbfpso.model import Monomial

Gradient = dict[int, Operand]  # by feature; one that is left out has a slope of 0


def slopes_routine(program: Program) -> Routine:
    """From x, within its limits, to y and to dy[output · inputs + input]."""
    return _SlopesBuilder(program.static).build()


class _SlopesBuilder(FloatBuilder):
    def __init__(self, program: Program) -> None:
        super().__init__(program, shared_curves=True)
        self.gradients: list[Gradient] = [{} for _ in program.sums]

    def _add_slope(self, output: int, feature: int, slope: Operand) -> None:
        gradient = self.gradients[output]
        total = Op("+", gradient[feature], slope) if feature in gradient else slope
        gradient[feature] = self._let(f"slope{output}_f{feature}", total)

    def _polynomials(self) -> None:
        self.body.append("The polynomial by Horner's rule, and its slopes with the features.")
        read_by_nodes = {term.feature for terms in self.program.nodes for term in terms}
        for o, total in enumerate(self.program.sums):
            value, gradient = self._bracket(o, (), total.horner)
            self._let(f"sum{o}", value)
            # A node may be in a loop or a branch, so the slopes that it adds to must exist first.
            for k in sorted({*gradient, *read_by_nodes}):
                self._add_slope(o, k, gradient.get(k, 0.0))

    def _bracket(self, output: int, outer: Monomial, bracket: Bracket) -> tuple[Operand, Gradient]:
        parts = self._constants(output, {outer: bracket}) if bracket.constant else []
        slopes: dict[int, list[Operand]] = {}
        for j, inner in bracket.products:
            value, gradient = self._bracket(output, (*outer, j), inner)
            if inner.products:
                value = self._let(bracket_variable(output, (*outer, j)).name, value)
            parts.append(Op("*", self.features[j], value))
            slopes.setdefault(j, []).append(value)
            for k, slope in gradient.items():
                slopes.setdefault(k, []).append(Op("*", self.features[j], slope))
        return added(parts), {k: added(own) for k, own in slopes.items()}

    def _add_node(self, node: NodeSteps, argument: Variable) -> None:
        if self.compact:
            # The bell is b⁴, for b = 2 max(1 − Σ d², 0). Its slope with a d is −16 b³ d.
            twice = self._let("twice", Op("twice_positive", argument))
            cube = self._let("cube", Op("square", twice) * twice)
            self._add_bell(node, self._let("bell", cube * twice))
            self._add_bell_slopes(node, cube, -16.0)
        else:
            with self.when(Op("near", argument)):
                self._add_bell(node, bell := self._let("bell", Op("gaussian", argument)))
                self._add_bell_slopes(node, bell, -2 * math.log(2) / GAUSSIAN_STEPS)

    def _add_bell_slopes(self, node: NodeSteps, shape: Variable, factor: float) -> None:
        """The bell changes with a term's distance d by factor · shape · d."""
        for o, total in enumerate(self.program.sums if node.terms else []):
            weight = total.weights[node.number].value * self.folds[o].scale / node.height
            rate = self._let("node_rate", shape * (weight * factor))
            for place, term in enumerate(node.terms):
                gain = math.sqrt(self.unit) * term.gain
                self._add_slope(o, term.feature, rate * (Variable(f"d{place}", "float") * gain))

    def _output(self, output: int) -> None:
        column = self.program.sums[output].column
        value, bounded = write_output(self, output, self.sums[output])

        rate: Operand | None = None  # of the output with its sum, unless that is 1
        if not column.transform.linear:
            per_unit = IN_FLOATS[column.transform].inverse_slope(value)
            rate = Op("*", per_unit, column.transform.export_unit)
        elif self.folds[output].scale != column.scale:
            rate = column.scale
        if bounded is not None:  # the slope is 0 wherever the output is held at a bound
            rate = Op("if_same", value, bounded, 1.0 if rate is None else rate)

        self._back_to_readings(output)
        gradient = self.gradients[output]
        if rate is not None and gradient:
            rate = self._let("rate", rate)
        slopes: list[Operand] = [0.0] * len(self.program.model.inputs)
        for k, reading in enumerate(self.program.readings):
            if k in gradient:
                slope, gain = gradient[k], reading.gain
                if not (transform := reading.column.transform).linear:
                    x = Variable("x", "float", reading.slot)
                    slope = Op("/", slope, IN_FLOATS[transform].inverse_slope(x))
                    gain /= transform.export_unit
                slope = slope if gain == 1 else Op("*", slope, gain)
                slopes[reading.slot] = slope if rate is None else Op("*", slope, rate)
        for slot, slope in enumerate(slopes):
            self.set("dy", "float", slope, output * len(slopes) + slot)

    def _back_to_readings(self, output: int) -> None:
        program, gradient = self.program, self.gradients[output]
        for k, mix in enumerate(program.mixes, program.features - len(program.mixes)):
            first, *others = mix
            self._add_slope(output, first.feature, gradient[k])
            for p in others:
                self._add_slope(output, p.feature, Op("*", gradient[k], p.coefficient))
        for n, written in reversed(list(enumerate(self.derived))):
            if (k := len(program.readings) + n) in gradient:
                slopes = [written.slope] if isinstance(written, CurveLookup) else written.slopes
                for source, slope in zip(program.derived[n].sources, slopes, strict=True):
                    self._add_slope(output, source, Op("*", gradient[k], slope))
