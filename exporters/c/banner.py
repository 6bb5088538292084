"""What the header's first comment says of the model: its data, its equations and its promises.

Every promise says how it is known: on held-out rows, on the training rows, or by construction.
"""

import string
import textwrap

from rbfpso.exporters.c.names import quoted
from rbfpso.exporters.cost import FLOAT_CHIP, limits
from rbfpso.exporters.equations import lines
from rbfpso.model import Model, Output, Pin

_WIDTH = 95  # of a line, after the comment's margin


def source_lines(model: Model) -> list[str]:
    found = []
    for source in model.report.sources:
        digits = "".join(c for c in source.sha256 if c in string.hexdigits)
        found += [f"Trained on {quoted(source.name)}, whose SHA-256 is", f"  {digits}"]
    return found


def budget_lines(model: Model) -> list[str]:
    if not (model.budget and (given := limits(model.budget))):
        return []
    units = {"max_cycles": "cycles", "max_instructions": "instructions", "max_flash": "B of flash"}
    listed = " and ".join(f"{most} {units[name]}" for name, most in given.items())
    call = "the float header's" if model.budget.chip == FLOAT_CHIP else "the _q"
    promise = (
        f"Budget: {call} {'step' if model.dynamics else 'prediction'} takes at most {listed} on "
        f"the {model.budget.chip}, in range, with gcc -O2. That was estimated in training; "
        "`rbfpso verify --mcu` measures it."
    )
    return textwrap.wrap(promise, _WIDTH)


def equation_lines(model: Model) -> list[str]:
    """A curve's table is left to the code."""
    return lines(model, _WIDTH, quote=quoted, curves=False)


def promises(model: Model) -> list[list[str]]:
    """The lines for each output."""
    return [
        [
            line
            for promise in (*_errors(model, o), *_constraints(model, column))
            for line in textwrap.wrap(promise, _WIDTH - 6, subsequent_indent="  ")
        ]
        for o, column in enumerate(model.outputs)
    ]


def _errors(model: Model, output: int) -> list[str]:
    errors, column, found = model.report.errors, model.outputs[output], []
    if "validation" in errors:
        found.append(f"RMSE {errors['validation'][output]:.3g} in validation: expected on new rows")
    if "training" in errors:
        found.append(f"RMSE {errors['training'][output]:.3g} in training: on the fitted rows")
    if "test" in errors:
        found.append(f"RMSE {errors['test'][output]:.3g} in the test: on held-out rows")
    if column.max_error:
        limit = f"{column.max_error:g}"
        if column.relative:
            limit = f"{100 * column.max_error:g}% of the reading"
        found.append(
            f"maximum error {limit}, this code's rounding included: checked on the rows that "
            "training was given, not on held-out ones"
        )
    return found


def _constraints(model: Model, column: Output) -> list[str]:
    found = []
    for verb, names in (("falls", column.increasing), ("rises", column.decreasing)):
        found += [
            f"never {verb} as {quoted(name)} rises within its range: imposed on the fit"
            for name in names
        ]
    for side, bound in zip(("least", "most"), column.bounds, strict=True):
        if bound is not None:
            found.append(f"at {side} {bound:.7g} for any input: enforced by this code")
    if column.period:
        ends = column.turn_start, column.turn_start + column.period
        found.append("an angle, from {:.7g} to under {:.7g}: enforced by this code".format(*ends))
    return found + [_pin(model, pin) for pin in column.pins]


def _pin(model: Model, pin: Pin) -> str:
    pairs = zip(model.input_names, pin.inputs, strict=True)
    where = " and ".join(f"{quoted(name)} is {at:g}" for name, at in pairs if at is not None)
    return f"{pin.value:g} where {where}, to rounding: imposed on the fit"
