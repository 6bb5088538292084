"""A Program that reads its output weights from a unit's record, in floats and in integers.

A record has the weights on the network's own scale. Folding the columns' scales into them would
take a multiplication for each, so those are applied to the inputs and to the sum instead.
"""

import math
from dataclasses import replace

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.float_order import OrderedBuilder
from rbfpso.exporters.integer.formats import WIDE, Units, Word, WordOverflowError, shifted
from rbfpso.exporters.integer.outputs import Result
from rbfpso.exporters.integer.quantise import IntegerBuilder, Total, all_parts
from rbfpso.exporters.program import Bracket, InputFeature, Program, Weight
from rbfpso.exporters.routine import Builder, Kind, NodeSteps, Op, Operand, Variable
from rbfpso.exporters.unit_calibration import CalibrationBuilder, population_table
from rbfpso.exporters.unit_record import RecordBuilder
from rbfpso.model import Model, Output
from rbfpso.model.record import RecordFormat

_FILL = 0.98  # of a word, for a feature that is derived; the rest is room for rounding
_EXPONENT_OF_TOP_BIT = 127 + 31  # the exponent field of the float 2³¹


def unit_context(model: Model, fixed: bool, units: Units | None) -> dict[str, object]:
    """What templates/c/unit.j2 prints. The networks read the record's weights as `w`."""
    form, calibrator = RecordFormat(model), model.calibrator
    # Whatever holds the largest weights that a record may have holds any unit's.
    largest = replace(model, network=model.network.with_output_weights(calibrator.reach))
    bare = model.network.with_output_weights(calibrator.reach[:, :1])
    unscaled = Model(model.inputs, (Output("t", (-1.0, 1.0), 0.0, 1.0),), bare)
    try:
        network = (_Integers(largest, None, form.step) if fixed else _Floats(largest)).build()
        network_q = units and _Integers(largest, units, form.step).build()
    except WordOverflowError:
        raise RbfpsoError("the units are too unlike for integers; leave out --fixed") from None
    return {
        "format": form,
        "record": RecordBuilder(model),
        "calibration": CalibrationBuilder(model),
        "population": population_table(model),
        "network": network,
        "network_q": network_q,
        "sum": _Floats(unscaled).build(),
        "shift": _EXPONENT_OF_TOP_BIT + round(math.log2(form.step)),
    }


def _place(builder: Builder, weight: Weight, output: int) -> int:
    """In the record."""
    return weight.row * len(builder.program.sums) + output


class _Floats(OrderedBuilder):
    def __init__(self, model: Model) -> None:
        super().__init__(Program.of(model, scaled=True))

    def weight(
        self, weight: Weight, output: int, kind: Kind, factor: float, addend: float = 0.0
    ) -> Operand:
        """The output's scale is left to `_output`. What remains is the height of a compact bell."""
        own, share = (
            Variable("w", kind, _place(self, weight, output)),
            factor / self.folds[output].scale,
        )
        return own if share == 1 else own * share

    def _centred(self, reading: InputFeature) -> Operand:
        column = reading.column
        # Folding a large offset into the shift would round coarsely.
        if not column.transform.linear or abs(column.offset) > 2 * column.scale:
            return super()._centred(reading)
        name = f"f{len(self.features)}"
        values = {f"{name}_gain": reading.gain, f"{name}_shift": -reading.gain * column.offset}
        gain, shift = self._coefficients("features", **values)
        return Op("*", self._input(reading), gain) + shift

    def _output(self, output: int) -> None:
        scale, offset = self.folds[output]
        scaled = Op("*", self.sums[output], scale)
        value = scaled + offset if offset else scaled
        self.sums[output] = self._let(f"sum{output}", value)
        super()._output(output)


class _Integers(IntegerBuilder):
    """Every part has 32 bits, and every partial sum is in the record's steps."""

    def __init__(self, model: Model, units: Units | None, step: float) -> None:
        program = Program.of(model)
        super().__init__(program, all_parts(program), units, _FILL)
        self.step = step
        self.share: dict[int, float] = {}  # by output
        self.scaled: dict[int, tuple[Operand, int]] = {}  # by input: z · 2^point, and 32 − point

    def weight(
        self, weight: Weight, output: int, kind: Kind, factor: float, addend: float = 0.0
    ) -> Operand:
        """A node's. Its factor is a whole number of steps, since a bell's height is 2ⁿ."""
        steps = Op("steps", Variable("w", "float", _place(self, weight, output)))
        return Op("*", steps, round(factor * self.step))

    def _start(self, output: int, total: Total, groups: dict[Word, list[list[NodeSteps]]]) -> None:
        # What is not a power of two in the output's scale is left to `_result`.
        share, exponent = math.frexp(total.gain * total.steps * self.step)
        total.gain, total.shift = total.gain / (share / 2), -exponent - 1
        tail = self.program.sums[output].horner
        total.bound = WIDE.holding(self.program.swing(tail) / self.step * 2 + 2**18) / 2
        self.set(f"sum{output}", "int", self._horner(tail, output, 0))
        self.share[output] = share / 2

    def _horner(self, bracket: Bracket, output: int, depth: int) -> Operand:
        value: Operand = 0
        if bracket.constant:
            value = Op("steps", Variable("w", "float", _place(self, bracket.constant, output)))
        for k, inner in bracket.products:
            if k not in self.scaled:
                feature = self._feature(k, WIDE)
                is_input = k < len(self.program.readings)
                unit = self.program.readings[k].unit if is_input else 1.0
                mantissa, point = math.frexp(feature.scale / unit)
                rescaled = Op("rescaled", feature.value, _fraction(0.25 / mantissa))
                self.scaled[k] = self.set(f"z{k}", "int", rescaled), 34 - point
            z, shift = self.scaled[k]
            product = shifted(Op("mul30", z, self._horner(inner, output, depth + 1)), -shift)
            value = self.set(
                f"p{depth}" if depth else f"sum{output}", "int", Op("+", value, product)
            )
        return value

    def _result(self, output: int, total: Total) -> Result:
        offset = total.offset * total.steps
        rounding = WIDE.holding(math.floor((offset % 1 + 0.5) * 2.0**total.shift))
        sum_ = Variable(f"sum{output}", "int")
        self.set(sum_.name, "int", Op("mac32", rounding, sum_, _fraction(self.share[output])))
        total.bound = WIDE.holding(total.bound * abs(self.share[output]) + rounding + 1)
        total.whole = math.floor(offset)
        return super()._result(output, total)


def _fraction(share: float) -> int:
    """The factor by which `mul32` takes this share, which is at most a half."""
    return min(round(share * WIDE.divisor), WIDE.top)
