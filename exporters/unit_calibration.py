"""Making a unit's record on the chip, as Routines. It is `Calibrator.calibrate` in float32.

For each output, reading i gives a row hᵢ, the values of the population's modes, and a residual rᵢ
from the typical unit, both in units of the noise. The unit's share a of each mode minimises

    |a|² + Σᵢ (rᵢ − hᵢ · a)²

and that minimum is the unit's misfit. Rows are taken in one at a time by Givens rotations without
square roots (W. M. Gentleman, Least Squares Computations by Givens Transformations Without Square
Roots, 1973). These keep the factors of I + HᵀH = Uᵀ D U, where D is diagonal and U is a unit upper
triangle, so no reading is stored and no precision is lost to normal equations.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rbfpso.exporters.float_transforms import IN_FLOATS
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Array, Builder, Cell, Constants, Op, Operand, Routine, Variable
from rbfpso.model import Model
from rbfpso.model.calibration import MISFIT_BASE, MISFIT_SLOPE, SCALE_READINGS
from rbfpso.model.record import RecordFormat

_STATUS, _OUTPUT, _POINTS = (Variable(name, "short") for name in ("status", "output", "points"))
_IS_OK = Op("==", _STATUS, Op("OK"))
_FAR_OFF = -1e6  # stands for the transform of a reading that is outside the transform's domain
_MOST_TURNS = 2.0**22  # a float32 of more turns has no angle left in it


def population_table(model: Model) -> list[list[list[float]]]:
    """[outputs, modes + 3, weights]: the modes, the typical unit, the noise, and the reach."""
    calibrator = model.calibrator
    parts = calibrator.population.spreads, calibrator.typical.T, calibrator.reach.T
    return [
        np.vstack([spread.modes, typical, spread.noise, reach]).tolist()
        for spread, typical, reach in zip(*parts, strict=True)
    ]


class CalibrationBuilder(Builder):
    """Each public method gives the body of the function of that name in templates/c/unit.j2."""

    def __init__(self, model: Model) -> None:
        super().__init__(Program.of(model))
        self.model, self.step = model, RecordFormat(model).step
        self.inputs = len(model.inputs)
        self.outputs, self.modes, self.weights = model.calibrator.modes.shape
        self.typical, self.noise, self.reach = range(self.modes, self.modes + 3)  # table's rows

    def reading(self) -> Routine:
        """From x, within its limits, and the reference y: `row` is h, and then r."""
        self.body = [Array("w", "float", self.weights)]
        with self.loop(self.noise + 1) as j:
            with self.loop(self.weights, "k") as k:
                self.set("w", "float", Op("population_at", _OUTPUT, j, k), k)
            self.do("sum", _array("w"), _array("x"), Op("address", _row(j)))

        outputs, spreads = self.model.outputs, self.model.calibrator.population.spreads
        numbers = [
            [column.offset, column.transform.export_unit / column.scale, spread.least_noise]
            for column, spread in zip(outputs, spreads, strict=True)
        ]
        table = Constants("scaling", "float", numbers, comment="Offset, gain and least noise.")
        offset, gain, least_noise = (Cell(table, _OUTPUT, k) for k in range(3))
        self.body.append("The reference on the network's own scale, less the typical unit's.")
        y = Variable("y", "float")
        centred = self._let("centred", Op("minus", y, offset))
        for o in self._only_for([k for k, c in enumerate(outputs) if not c.transform.linear]):
            transform = outputs[o].transform
            value = IN_FLOATS[transform].forward(y, outputs[o].offset)
            self._let("centred", Op("select", Op(">", y, transform.edge), value, _FAR_OFF))
        residual = self._let("residual", centred * gain - _row(self.typical))
        for angle in self._only_for([k for k, column in enumerate(outputs) if column.period]):
            self._near_first(residual, (outputs[angle].period or 0.0) / outputs[angle].scale)
        self.set("row", "float", residual, self.typical)

        is_noisier = Op(">", _row(self.noise), least_noise)
        noise = self._let("noise", Op("select", is_noisier, _row(self.noise), least_noise))
        with self.loop(self.modes + 1) as j:
            self.set("row", "float", Op("/", _row(j), noise), j)
        return self.body

    def _near_first(self, residual: Variable, turn: float) -> None:
        """A unit's zero may be anywhere, so an angle is taken within half a turn of its first."""
        self.body.append("An angle is taken within half a turn of the unit's first residual.")
        first = Variable("first", "float", 0)
        turns = self._let("turns", (residual - first) * (1 / turn))
        with self.when(Op("<", turns * turns, _MOST_TURNS**2)):
            nearest = self._let("nearest", turns + Op("select", Op("<", turns, 0.0), -0.5, 0.5))
            whole = self.set("whole", "int", nearest.cast("int"))
            self._let(residual.name, residual - whole.cast("float") * turn)
        with self.when(Op("==", Variable("point", "short"), 0)):
            self.set("first", "float", residual, 0)

    def calibrate_output(self) -> Routine:
        """From `points` rows of x and y, one output's weights among `w`, and the status."""
        modes = self.modes
        self.body = [
            "`upper` holds U without its diagonal, row by row, each followed by its right side.",
            Array("upper", "float", modes * (modes + 1) // 2),
            Array("diagonal", "float", modes),
            Array("row", "float", self.noise + 1),
            Array("first", "float", 1),
        ]
        self.set("status", "short", Op("OK"))
        misfit = self._let("misfit", 0.0)
        self.set("first", "float", 0.0, 0)
        with self.loop(modes * (modes + 1) // 2) as j:
            self.set("upper", "float", 0.0, j)
        with self.loop(modes) as j:
            self.set("diagonal", "float", 1.0, j)

        with self.loop(_POINTS, "point") as point, self._usable_reading(point):
            self._rotate_in(misfit)
        most = Op("+", MISFIT_BASE, Op("*", MISFIT_SLOPE, _POINTS.cast("float")))
        is_unlike = Op("||", Op("!", Op("is_finite", misfit)), Op(">", misfit, most))
        with self.when(Op("&&", _IS_OK, is_unlike)):
            self.set("status", "short", Op("UNIT_UNLIKE"))
        if any(self.model.calibrator.population.limits):
            self._check_tolerance(misfit)
        with self.when(_IS_OK):
            self._substitute_back()
            self._weights()
        return self.body

    @contextmanager
    def _usable_reading(self, point: Variable) -> Iterator[None]:
        """What is written within this runs once `row` holds the reading, if that is finite."""
        held = _array("held")
        self.body.append(Array("held", "float", self.inputs))
        inputs = self.set(
            "inputs", "floats", Op("address", Variable("x", "float", point * self.inputs))
        )
        reference = self._let("reference", Variable("y", "float", point * self.outputs + _OUTPUT))
        found = self.set("found", "short", Op("clamp", inputs, held))
        with self.when(
            Op("||", Op("==", found, Op("INVALID")), Op("!", Op("is_finite", reference)))
        ):
            self.set("status", "short", Op("INVALID"))
        with self.otherwise():
            self.do("reading", _OUTPUT, point, held, reference, _array("first"), _array("row"))
            yield

    def _rotate_in(self, misfit: Variable) -> None:
        """Each rotation clears one entry of the row, whose `weight` then shrinks."""
        weight, cell = self._let("weight", 1.0), self.set("cell", "short", 0)
        upper = Variable("upper", "float", cell)
        with self.loop(self.modes) as j:
            diagonal = Variable("diagonal", "float", j)
            grown = self._let("grown", diagonal + weight * _row(j) * _row(j))
            cosine = self._let("cosine", Op("/", diagonal, grown))
            sine = self._let("sine", Op("/", weight * _row(j), grown))
            with self.loop(Op("-", self.modes, j), "later") as later:
                k = self.set("k", "short", j + later + 1)
                entry = self._let("entry", _row(k))
                self.set("row", "float", entry - _row(j) * upper, k)
                self.set("upper", "float", cosine * upper + sine * entry, cell)
                self.set("cell", "short", cell + 1)
            self.set("diagonal", "float", grown, j)
            self._let("weight", weight * cosine)
        self._let("misfit", misfit + weight * _row(self.typical) * _row(self.typical))

    def _check_tolerance(self, misfit: Variable) -> None:
        """`Calibrator.most_variances` at each set point, where hᵀ C h = Σ z² / D and Uᵀ z = h."""
        calibrator, scaling = self.model.calibrator, self.model.stages[0]
        x = np.array(calibrator.population.set_points).T
        set_points = scaling.clamped(scaling.wrapped(x)).T.tolist()
        places = Constants("set_points", "float", set_points, comment="Where units are judged.")
        meaning = "By output and set point, the most variance that keeps the tolerance."
        most = Constants("most", "float", calibrator.most_variances().tolist(), comment=meaning)

        self.body.append("The unit must be shown to meet the tolerance at every set point.")
        self.body.append(Array("probe", "float", self.inputs))
        readings = Op("+", SCALE_READINGS, _POINTS.cast("float"))
        own_variance = self._let("own_variance", Op("/", misfit + SCALE_READINGS, readings))
        with self.loop(len(set_points), "place") as place:
            with self.loop(self.inputs) as j:
                self.set("probe", "float", Cell(places, place, j), j)
            self.do("reading", _OUTPUT, 1, _array("probe"), 1.0, _array("first"), _array("row"))
            variance, cell = self._let("variance", 1.0), self.set("cell", "short", 0)
            with self.loop(self.modes) as j:
                diagonal = Variable("diagonal", "float", j)
                self._let("variance", variance + Op("/", _row(j) * _row(j), diagonal))
                with self.loop(Op("-", self.modes, j), "later") as later:
                    k = self.set("k", "short", j + later + 1)
                    upper = Variable("upper", "float", cell)
                    self.set("row", "float", _row(k) - _row(j) * upper, k)
                    self.set("cell", "short", cell + 1)
            is_beyond = Op(">", own_variance * variance, Cell(most, _OUTPUT, place))
            with self.when(Op("&&", _IS_OK, is_beyond)):
                self.set("status", "short", Op("UNIT_UNLIKE"))

    def _substitute_back(self) -> None:
        self.body.append("Back substitution leaves the share of each mode in `row`.")
        cell = self.set("cell", "short", self.modes * (self.modes + 1) // 2)
        upper = Variable("upper", "float", cell)
        with self.loop(self.modes, "solved") as solved:
            j = self.set("j", "short", Op("-", self.modes - 1, solved))
            self.set("cell", "short", cell - 1)
            self.set("row", "float", upper, j)
            with self.loop(solved, "k") as k:
                self.set("cell", "short", cell - 1)
                self.set("row", "float", _row(j) - upper * _row(Op("-", self.modes - 1, k)), j)

    def _weights(self) -> None:
        self.body.append("Each weight is the typical unit's, plus those shares of the modes.")
        self.set("row", "float", 1.0, self.typical)
        with self.loop(self.weights, "k") as k:
            reach = self._let("reach", Op("population_at", _OUTPUT, self.reach, k))
            total = self._let("total", 0.0)
            with self.loop(self.modes + 1, "mode") as mode:
                self._let("total", total + _row(mode) * Op("population_at", _OUTPUT, mode, k))
            with self.when(Op("||", Op(">", total, reach), Op("<", total, Op("negative", reach)))):
                self.set("status", "short", Op("UNIT_UNLIKE"))
            is_tiny = Op("<", total * total, self.step**2)
            self.set(
                "w", "float", Op("select", is_tiny, self.step, total), k * self.outputs + _OUTPUT
            )

    def calibrate(self) -> Routine:
        """The record is written only once every output has passed."""
        weights = _array("weights")
        self.body = [Array("weights", "float", self.weights * self.outputs)]
        self.set("status", "short", Op("INVALID"))
        with self.when(Op(">", _POINTS, 0)):
            self.set("status", "short", Op("OK"))
        with self.loop(self.outputs, "output") as output, self.when(_IS_OK):
            call = Op("calibrate_output", output, _array("x"), _array("y"), _POINTS, weights)
            self.set("status", "short", call)
        with self.when(_IS_OK):
            self.do("write_record", _array("unit"), weights)
        return self.body

    def _only_for(self, outputs: list[int]) -> Iterator[int]:
        """What is written for each of these runs only for that output."""
        for k in outputs:
            with self.when(Op("==", _OUTPUT, k)):
                yield k

    def _let(self, name: str, value: Operand) -> Variable:
        return self.set(name, "float", value)


def _array(name: str) -> Variable:
    return Variable(name, "floats")


def _row(index: Operand) -> Variable:
    return Variable("row", "float", index)
