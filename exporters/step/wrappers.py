"""The bodies of a plant's calls that only convert, and leave the work to another call."""

from fractions import Fraction

from rbfpso.exporters.integer.formats import Units, ratio
from rbfpso.exporters.routine import Array, Builder, Kind, Op, Operand, Routine, Variable
from rbfpso.exporters.step.layout import Layout, S, X

_RESIDUAL_UNIT = Fraction(1000)  # `residuals_q` counts in thousandths of a deviation
_U_FLOAT, _Y_FLOAT = Variable("u_float", "floats"), Variable("y_float", "floats")


def integer_call(plant: Layout, call: str, units: Units) -> Routine:
    """The `_q` twin of init, step, observe or residuals. The state itself holds floats."""
    builder = Builder(plant.program)
    if call in ("init", "step"):
        _read_drivers(plant, builder, units)
    builder.body.append(Array(_Y_FLOAT.name, "float", Op("N_OUTPUTS")))
    if call != "step":
        _read_targets(plant, builder, units)

    results = {k: Variable(_Y_FLOAT.name, "float", plant.index(k)) for k in plant.targets}
    if call == "init":
        builder.do(call, S, _U_FLOAT, _Y_FLOAT)
    elif call == "observe":
        builder.do(call, S, _Y_FLOAT)
    elif call == "step":
        builder.set("status", "short", Op(call, S, _U_FLOAT, _Y_FLOAT))
        for result, unit in zip(results.values(), units.outputs, strict=False):
            builder.set("y", "int", Op("to_decimal", result, *ratio(unit)), result.index)
    else:  # the residuals take the measurements' place
        builder.do(call, S, _Y_FLOAT, _Y_FLOAT)
        for result in results.values():
            value = Op("to_decimal", result, *ratio(_RESIDUAL_UNIT))
            builder.set("z", "int", Op("select", Op("is_finite", result), value, 0), result.index)
    return builder.body


def _read_drivers(plant: Layout, builder: Builder, units: Units) -> None:
    size: Operand = Op("N_U") if plant.drivers else 1
    builder.body.append(Array(_U_FLOAT.name, "float", size, zeroed=not plant.drivers))
    for column, unit in enumerate(units.drivers):
        value = Op("from_decimal", plant.given(column), *ratio(1, unit))
        builder.set(_U_FLOAT.name, "float", value, plant.index(column))


def _read_targets(plant: Layout, builder: Builder, units: Units) -> None:
    for target, unit in zip(plant.targets, units.outputs, strict=False):
        given = plant.given(target)
        is_missing, nan = Op("==", given, Op("NOT_MEASURED")), Op("from_bits", Op("NAN_BITS"))
        value = Op("select", is_missing, nan, Op("from_decimal", given, *ratio(1, unit)))
        builder.set(_Y_FLOAT.name, "float", value, given.index)


def targets_call(plant: Layout, call: str) -> Routine:
    """predict, predict_q or jacobian: its twin for a transition, less the hidden states.

    The targets come first among the results, and so do their rows among the slopes.
    """
    builder, inputs = Builder(plant.program), len(plant.model.inputs)
    kind: Kind = "int" if call == "predict_q" else "float"
    # By each array of the caller: the whole one, its size, and how much of it is copied.
    arrays: dict[str, tuple[str, Operand, Operand]] = {
        "y": ("results", Op("N_RESULTS"), Op("N_OUTPUTS"))
    }
    if call == "jacobian":
        arrays["dy"] = "slopes", len(plant.program.sums) * inputs, len(plant.targets) * inputs
    builder.body += [Array(whole, kind, size) for whole, size, _ in arrays.values()]
    twin = {"predict": "transition", "predict_q": "transition_q"}.get(call, "transition_jacobian")
    arguments = [Variable(whole, "floats") for whole, _, _ in arrays.values()]
    builder.set("status", "short", Op(twin, X, *arguments))
    for name, (whole, _, copied) in arrays.items():
        with builder.loop(copied, "k") as k:
            builder.set(name, kind, Variable(whole, kind, k), k)
    return builder.body
