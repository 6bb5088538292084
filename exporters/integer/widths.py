"""Which parts of the integer core must have 32-bit factors.

The parts are the polynomial and each node. All start with 16 bits. They are ranked by the rounding
noise that each is likely to add, and ever more of them are widened until the measured error is
within the tolerance.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer.exam import Exam, IntegerCore
from rbfpso.exporters.integer.formats import Units
from rbfpso.exporters.integer.quantise import TAIL, all_parts, integer_routine
from rbfpso.exporters.probes import probes
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Routine
from rbfpso.exporters.tolerance import Tolerance, spare_error
from rbfpso.model import Floats

_PROBES = 1000
# Shares of the tolerance that 16 bits may use, since a sample can miss the worst input. A budget is
# planned on the float call's widths, which must leave room for any decimals that come.
_FLOAT_MARGIN, _MARGIN = 0.6, 0.85
HALF_STEP = 0.55  # of a `_q` unit: its rounding, and a little for the arithmetic before it

Affordable = Callable[[Routine], bool]  # whether a call fits the model's budget on its chip


def narrowest_core(
    program: Program,
    units: Units | None = None,
    least: frozenset[int] = frozenset(),
    affordable: Affordable | None = None,
) -> IntegerCore:
    """The first that holds the tolerance, as the noisiest parts are widened in turn.

    With `units` it is for the `_q` call. It widens no fewer parts than `least` has.
    Rather than pass a budget, it uses all of the tolerance and leaves no margin.
    """
    model, kinds = program.model, probes(program.model, _PROBES)
    if units:
        require_fine_units(program, units)
    # Real data may fill the range, or only the parts of it where the nodes are.
    samples = [kinds.pop("in range"), kinds.pop("near centres")]
    del kinds["non-finite"]
    exam, allowed = Exam(model, units, samples, [*kinds.values()]), Tolerance.of_integers(model)
    margin = _MARGIN if units else _FLOAT_MARGIN
    barely: IntegerCore | None = None
    for wide in _widenings(program, least):
        routine = integer_routine(program, wide, units)
        if (misses := exam.pin_misses(routine)).any():
            routine = integer_routine(_less_bias(program, misses), wide, units)
        core = exam.measured(routine, allowed)
        if barely and affordable and not affordable(core.routine):
            return barely
        if core.within(1.0):
            barely = replace(core, wide=wide)
        if core.within(1.0 if wide == all_parts(program) else margin):
            return replace(core, wide=wide)
    o = int(np.maximum(core.excess, core.overspent).argmax())
    limit = f"{allowed.worst[o]:.0e} and {allowed.rms[o]:.1e} are allowed"
    if core.overspent[o] > core.excess[o]:
        limit = f"--max-error leaves only {spare_error(model)[o]:.2g}"
    raise RbfpsoError(
        f"even 32-bit integers cannot follow {model.output_names[o]!r}: they err by "
        f"{core.worst[o]:.1e} of its range at worst and {core.rms[o]:.1e} RMS, where {limit}; "
        "export it without --fixed"
    )


def always_wide(program: Program) -> bool:
    """No export can foresee how far feedback will pile up errors, or what a unit's weights are."""
    return program.feeds_back or program.model.population is not None


def wide_parts(program: Program) -> frozenset[int]:
    """Those that a budget must allow for: enough for any decimals, or else all of them."""
    if always_wide(program):
        return all_parts(program)
    try:
        return narrowest_core(program).wide
    except RbfpsoError:
        return all_parts(program)


def require_fine_units(program: Program, units: Units) -> None:
    spare = spare_error(program.model)
    for column, unit, left in zip(program.model.outputs, units.outputs, spare, strict=True):
        if HALF_STEP / unit > left > 0:
            raise RbfpsoError(
                f"rounding {column.name!r} to steps of {1 / float(unit):g} would break its "
                f"--max-error, of which the fit leaves {left:.2g}; give it at least "
                f"{math.ceil(math.log10(HALF_STEP / left))} decimals"
            )


def _less_bias(program: Program, shifts: Floats) -> Program:
    """Taking off the error at a pinned point makes it exact there, with no wider arithmetic."""
    sums = []
    for total, shift in zip(program.sums, shifts.tolist(), strict=True):
        bias = replace(total.monomials[()], value=total.monomials[()].value - shift)
        sums.append(replace(total, monomials=total.monomials | {(): bias}))
    return replace(program, sums=sums)


def _widenings(program: Program, least: frozenset[int]) -> Iterator[frozenset[int]]:
    """Ever more of the parts, in the order of the noise that each is likely to add."""
    noise = {TAIL: 0.0} | dict.fromkeys(range(len(program.nodes)), 0.0)
    tolerance = Tolerance.of_integers(program.model).rms
    for total, allowed in zip(program.sums, tolerance, strict=True):
        share = total.column.scale / total.column.warped_span / allowed
        noise[TAIL] += share * program.swing(total.horner) * bool(total.horner.products)
        for j, (terms, weight) in enumerate(zip(program.nodes, total.weights, strict=True)):
            longest = [t.gain * (program.reaches[t.feature] + abs(t.centre)) for t in terms]
            noise[j] += share * abs(weight.value) * math.hypot(1.0, *longest)
    order, count = sorted(noise, key=lambda part: -noise[part]), len(least)
    while count < len(order) and not always_wide(program):
        yield frozenset(order[:count])
        count += 1 + count // 2
    yield frozenset(order)
