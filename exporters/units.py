"""A Program that reads its output weights from a unit's record, in floats and in integers.

A record has the weights on the network's own scale. Folding the columns' scales into them would
take a multiplication for each, so those are applied to the inputs and to the sum instead.
"""

import math
from dataclasses import replace

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.floats import LOG_SERIES, FloatBuilder
from rbfpso.exporters.integer.formats import WIDE, NoRoomError, Units, Word, shifted
from rbfpso.exporters.integer.outputs import Result
from rbfpso.exporters.integer.quantise import IntegerBuilder, Total, all_parts
from rbfpso.exporters.program import Bracket, InputFeature, Program, Sum, Weight
from rbfpso.exporters.routine import Builder, Kind, Node, Op, Operand, Variable
from rbfpso.model import Model
from rbfpso.model.calibration import MISFIT_BASE, MISFIT_SLOPE
from rbfpso.model.record import RecordFormat

_REGISTERS = 16  # of an Arm FPU, that a call need not save
_FETCHED = 12  # weights that are loaded into the last of those at once


def unit_context(model: Model, fixed: bool, units: Units | None) -> dict[str, object]:
    """What templates/c/unit.j2 prints. The networks read the record's weights as `w`."""
    form, calibrator = RecordFormat(model), model.calibrator
    # Whatever holds the largest weights that a record may have holds any unit's.
    largest = replace(model, network=model.network.with_output_weights(calibrator.reach))
    scaled, program = Program.of(largest, scaled=True), Program.of(largest)
    tail = (1 + len(model.network.monomials)) * len(model.outputs)
    fetched = range(max(tail - _FETCHED, 0), tail)  # the highest powers are needed first
    try:
        builder = _Integers(program, None, form.step) if fixed else _Floats(scaled, fetched)
        network, network_q = builder.build(), units and _Integers(program, units, form.step).build()
    except NoRoomError:
        raise RbfpsoError("the units are too unlike for integers; leave out --fixed") from None
    typical, modes = form.encode(calibrator.typical), calibrator.modes.shape[1]
    parts = calibrator.population.spreads, calibrator.typical.T, calibrator.reach.T
    return {
        "format": form,
        "network": network,
        "network_q": network_q,
        "basis": _Basis(scaled, fetched).build(),
        "log_series": LOG_SERIES,
        "fetched": fetched,
        "registers": range(_REGISTERS - len(fetched), _REGISTERS),
        "modes": modes,  # in the table below, the typical unit comes straight after them
        "last_mode": modes - 1,
        "noise_row": modes + 1,
        "reach_row": modes + 2,
        "triangle": modes * (modes + 1) // 2,
        "step_squared": form.step**2,
        "shift": 158 + round(math.log2(form.step)),  # less a weight's exponent field
        "gains": [(math.log(2) if column.log else 1) / column.scale for column in model.outputs],
        "misfit": (MISFIT_BASE, MISFIT_SLOPE),
        "typical": form.decode(typical).ravel().tolist(),
        "checksum": int.from_bytes(typical[-4:], "little"),
        "population": [
            np.vstack([spread.modes, weights, spread.noise, reach]).tolist()
            for spread, weights, reach in zip(*parts, strict=True)
        ],
    }


def _place(builder: Builder, weight: Weight, output: int) -> int:
    """In the record."""
    return weight.row * len(builder.program.sums) + output


class _Floats(FloatBuilder):
    def __init__(self, program: Program, fetched: range) -> None:
        super().__init__(program, slopes=False)
        self.fetched = fetched

    def weight(
        self, weight: Weight, output: int, kind: Kind, factor: float, addend: float = 0.0
    ) -> Operand:
        index = _place(self, weight, output)
        return Variable(f"w{index}", kind) if index in self.fetched else Variable("w", kind, index)

    def _centred(self, reading: InputFeature) -> Operand:
        column = reading.column
        if column.log or abs(column.offset) > 2 * column.scale:  # that would round coarsely
            return super()._centred(reading)
        return Op(
            "fma", Variable("x", "float", reading.slot), reading.gain, -reading.gain * column.offset
        )

    def _output(self, output: int, total: Sum) -> None:
        scale, offset = self.folds[output]
        unscaled = self.sums[output]
        value = Op("fma", unscaled, scale, offset) if offset else Op("*", unscaled, scale)
        self.sums[output] = self._let(f"sum{output}", value)
        super()._output(output, total)


class _Basis(_Floats):
    """`Network.basis`, in place of the sums."""

    def _tail(self, output: int, total: Sum) -> Operand:
        for monomial, weight in total.monomials.items() if output == 0 else ():
            value: Operand = self.features[monomial[-1]] if monomial else 1.0
            if len(monomial) > 1 and (parent := total.monomials.get(monomial[:-1])):
                value, monomial = Op("*", Variable("basis", "float", parent.row), value), ()
            for k in monomial[:-1]:
                value = Op("*", value, self.features[k])
            self.set("basis", "float", value, weight.row)
        return 0.0

    def _add_node(self, node: Node, distance: Variable) -> None:
        row = self.program.sums[0].weights[node.number].row
        self.set("basis", "float", 0.0, row)
        with self.when(Op("near", distance)):
            self.set("basis", "float", Op("gaussian", distance), row)

    def _output(self, output: int, total: Sum) -> None:
        pass


class _Integers(IntegerBuilder):
    """Every part has 32 bits, and every partial sum is in the record's steps."""

    def __init__(self, program: Program, units: Units | None, step: float) -> None:
        super().__init__(program, all_parts(program), units, 1.0)
        self.step = step
        self.share: dict[int, float] = {}  # by output
        self.scaled: dict[int, tuple[Operand, int]] = {}  # by input: z · 2^point, and 32 − point

    def weight(
        self, weight: Weight, output: int, kind: Kind, factor: float, addend: float = 0.0
    ) -> Operand:
        """A node's, for a bell whose height is 2³¹."""
        return Op("*", Op("steps", Variable("w", "float", _place(self, weight, output))), 2)

    def _start(self, output: int, total: Total, groups: dict[Word, list[list[Node]]]) -> None:
        # What is not a power of two in the output's scale is left to `_result`.
        share, exponent = math.frexp(total.gain * total.unit * self.step)
        total.gain, total.shift = total.gain / (share / 2), -exponent - 1
        total.bound = (
            WIDE.holding(
                self.program.swing(self.program.sums[output].horner) / self.step * 2 + 2**18
            )
            / 2
        )
        self.set(f"sum{output}", "int", self._horner(self.program.sums[output].horner, output, 0))
        self.share[output] = share / 2

    def _horner(self, bracket: Bracket, output: int, depth: int) -> Operand:
        value: Operand = 0
        if bracket.constant:
            value = Op("steps", Variable("w", "float", _place(self, bracket.constant, output)))
        for k, inner in bracket.products:
            if k not in self.scaled:
                feature = self._feature(k, WIDE)
                mantissa, point = math.frexp(feature.scale / self.program.readings[k].unit)
                rescaled = Op("rescaled", feature.value, _fraction(0.25 / mantissa))
                self.scaled[k] = self.set(f"z{k}", "int", rescaled), 34 - point
            z, shift = self.scaled[k]
            product = shifted(Op("mul30", z, self._horner(inner, output, depth + 1)), -shift)
            value = self.set(
                f"p{depth}" if depth else f"sum{output}", "int", Op("+", value, product)
            )
        return value

    def _result(self, output: int, total: Total) -> Result:
        offset = total.offset * total.unit
        rounding = WIDE.holding(math.floor((offset % 1 + 0.5) * 2.0**total.shift))
        sum_ = Variable(f"sum{output}", "int")
        self.set(sum_.name, "int", Op("mac32", rounding, sum_, _fraction(self.share[output])))
        total.bound = WIDE.holding(total.bound * abs(self.share[output]) + rounding + 1)
        total.whole = math.floor(offset)
        return super()._result(output, total)


def _fraction(share: float) -> int:
    """The factor by which `mul32` takes this share, which is at most a half."""
    return min(round(share * WIDE.drop), WIDE.top)
