"""What every call on floats puts around its arithmetic: the status, and inputs that are safe.

The arithmetic takes inputs within their limits. The usual call only tests that each input is in its
training range. Otherwise the header's `clamp` makes a copy in which each angle is wrapped into its
turn and each other input is clamped to its limits, and it finds the status:

    INVALID       some input is NaN or infinite, and every output is NaN
    OUT_OF_RANGE  some input is outside its training range, even after wrapping
    OK            otherwise

All of these tests are on the floats' bits, so they serve an integer header too. A `count`
names the macro for the number of outputs, which differs where they go on with hidden states.
"""

import numpy as np

from rbfpso.exporters.program import InputFeature, Program
from rbfpso.exporters.routine import Array, Builder, Do, Op, Operand, Routine, Set, Variable
from rbfpso.model import Input

X, Y, HELD, SAFE = (Variable(name, "floats") for name in ("x", "y", "held", "safe"))
STATUS = Variable("status", "short")

_INPUTS = Op("N_INPUTS")
_INVALID = Op("==", STATUS, Op("INVALID"))
_MOST_WRITTEN = 2  # inputs whose clamps are shorter written out than as a table and a loop
_PERIOD_BITS = 12  # of its first part, whose product with up to 4,096 turns is then exact


def range_tests(program: Program) -> list[Op]:
    """All hold if x needs no wrap and no clamp."""
    tests = []
    for reading in program.readings:
        x, (low, high) = _x(reading), _range_within_turn(reading.column)
        if low == 0:
            tests.append(Op("up_to", x, high))
        elif low < 0 <= high:
            tests.append(Op("around_zero", x, low, high))
        else:
            tests.append(Op("within", x, *sorted((low, high), key=abs)))
    return tests


def clamp_routine(program: Program, fixed: bool = False) -> Routine:
    """From an x that fails the `range_tests`, to `held` and the status.

    A `fixed` header must not use floating-point arithmetic.
    """
    builder = Builder(program)
    angles = [reading for reading in program.readings if reading.column.period]
    builder.body.append(_status("OK" if angles else "OUT_OF_RANGE"))
    _hold(builder, fixed, tested=True)
    # An angle is judged once it is wrapped, and any other input before it is clamped.
    for source, is_angle in (("x", False), ("held", True)) if angles else ():
        own = (each for each in program.readings if bool(each.column.period) == is_angle)
        for reading in builder.rolled(f"{source}_ranges", own):
            value = Variable(source, "float", reading.slot)
            inside = Op("between_floats", value, *_floats(reading.column.range))
            with builder.when(Op("&&", Op("==", STATUS, Op("OK")), Op("!", inside))):
                builder.body.append(_status("OUT_OF_RANGE"))
    return builder.body


def make_safe(builder: Builder) -> None:
    """Declares `status` and `safe`, which is x within its limits."""
    builder.body += [Array("held", "float", _INPUTS), _status("OK")]
    builder.set("safe", "floats", X)
    with builder.when(Op("RARELY", Op("!", Op("in_range", X)))):
        builder.set("status", "short", Op("clamp", X, HELD))
        builder.set("safe", "floats", HELD)


def guarded(builder: Builder, call: Op, outputs: str = "y") -> None:
    """`make_safe`, and then the call on `safe`, or NaN in the outputs."""
    make_safe(builder)
    _unless_invalid(builder, [Do(call)], outputs)


def outside_routine(program: Program, count: str) -> Routine:
    """A prediction for an x that fails the `range_tests`."""
    builder = Builder(program)
    builder.body.append(Array("held", "float", _INPUTS))
    builder.set("status", "short", Op("clamp", X, HELD))
    _unless_invalid(builder, [Do(Op("void", Op("inside", HELD, Y)))], "y", count)
    return builder.body


def carrying_routine(program: Program, zero: Operand, count: str) -> Routine:
    """A prediction that passes rounding residuals. An input that is clamped loses its own."""
    builder = Builder(program)
    make_safe(builder)
    with builder.when(Op("RARELY", Op("!=", STATUS, Op("OK")))):
        for reading in (each for each in program.readings if each.past_of is not None):
            with builder.when(_moved(reading)):
                builder.set("x_residual", "float", zero, reading.slot)
    residuals = (Variable(name, "floats") for name in ("x_residual", "y_residual"))
    _unless_invalid(builder, [Do(Op("network", SAFE, Y, *residuals))], "y", count)
    return builder.body


def jacobian_routine(program: Program, count: str) -> Routine:
    """The slope with an input that is clamped is 0."""
    builder, dy = Builder(program), Variable("dy", "floats")
    make_safe(builder)
    with builder.when(_INVALID):
        builder.do("fill_nan", Y, Op(count))
        builder.do("fill_nan", dy, len(program.sums) * len(program.model.inputs))
    with builder.otherwise():
        builder.do("slopes", SAFE, Y, dy)
    with builder.when(Op("==", STATUS, Op("OUT_OF_RANGE"))):
        clamped = [reading for reading in program.readings if not reading.column.period]
        for reading in builder.rolled("slots", clamped):
            with builder.when(_moved(reading)):
                for o in range(len(program.sums)):
                    builder.set("dy", "float", 0.0, o * len(program.model.inputs) + reading.slot)
    return builder.body


def std_routine(program: Program, bars: Program) -> Routine:
    """The status is the prediction's, unless an input that only the error bars read is invalid."""
    builder = Builder(bars)
    builder.body.append(Array("held", "float", _INPUTS))
    status = Op("select", Op("in_range", X), Op("OK"), Op("clamp", X, HELD))
    builder.set("status", "short", status)
    slots = [{reading.slot for reading in each.readings} for each in (bars, program)]
    _hold(builder, fixed=False, tested=not set.issubset(*slots))
    _unless_invalid(builder, [Do(Op("bars", HELD, Variable("std", "floats")))], "std")
    return builder.body


def _hold(builder: Builder, fixed: bool, tested: bool) -> None:
    """Fills `held`. If the inputs are to be `tested`, one that is not finite sets the status."""
    readings = builder.program.readings
    for angles, table in ((False, "limits"), (True, "turns")):
        own = [reading for reading in readings if bool(reading.column.period) == angles]
        for reading in builder.rolled(table, own) if len(own) > _MOST_WRITTEN else own:
            x, column = _x(reading), reading.column
            if tested:
                with builder.when(Op("!", Op("is_finite", x))):
                    builder.body.append(_status("INVALID"))
            held = (
                _wrapped(x, column, fixed) if angles else Op("clamped", x, *_floats(column.limits))
            )
            builder.set("held", "float", held, reading.slot)


def _wrapped(x: Variable, column: Input, fixed: bool) -> Op:
    assert column.period
    start, end = _floats(column.limits)
    if fixed:
        return Op("wrapped_bits", x, start, float(column.period))
    fraction, exponent = np.frexp(column.period)
    coarse = float(np.ldexp(np.round(fraction * 2**_PERIOD_BITS), exponent - _PERIOD_BITS))
    return Op("wrapped", x, start, end, coarse, column.period - coarse)


def _range_within_turn(column: Input) -> tuple[float, float]:
    """The end of an angle's turn is the start of the next, and must be wrapped."""
    low, high = _floats(column.range)
    if column.period and high >= column.limits[1]:
        high = float(np.nextafter(np.float32(column.limits[1]), np.float32(low)))
    return low, high


def _unless_invalid(
    builder: Builder, statements: Routine, outputs: str, count: str = "N_OUTPUTS"
) -> None:
    with builder.when(_INVALID):
        builder.do("fill_nan", Variable(outputs, "floats"), Op(count))
    with builder.otherwise():
        builder.body += statements


def _moved(reading: InputFeature) -> Op:
    return Op("!=", Op("bits", Variable("safe", "float", reading.slot)), Op("bits", _x(reading)))


def _status(name: str) -> Set:
    return Set(STATUS, Op(name))


def _x(reading: InputFeature) -> Variable:
    return Variable("x", "float", reading.slot)


def _floats(ends: tuple[float, float]) -> tuple[float, float]:
    return float(ends[0]), float(ends[1])
