"""How far the integer core strays from Python, and so which of its parts must be wide."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.integer import reference
from rbfpso.exporters.integer.formats import INT32_MAX, Units, nearest_int32
from rbfpso.exporters.integer.quantise import TAIL, all_parts, integer_routine
from rbfpso.exporters.probes import Probes, probes
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import Routine
from rbfpso.exporters.tolerance import Tolerance, pins_at, small_readings_at, spare_at, spare_error
from rbfpso.model import OK, Floats, Model

_PROBES = 1000
# Shares of the tolerance that 16 bits may use. A sample can miss the worst input. And a budget is
# met before the decimals are known, so the first choice leaves room for any that come.
_FIRST_MARGIN, _MARGIN = 0.6, 0.85


@dataclass(frozen=True)
class IntegerCore:
    """A Routine with its measured errors, [outputs], as shares of the range."""

    routine: Routine
    worst: Floats
    rms: Floats
    excess: Floats  # the most that it takes of any tolerance
    overspent: Floats  # the same, of what a maximum error leaves
    wide: frozenset[int] = frozenset()  # the parts of a network that have 32-bit factors

    def within(self, margin: float) -> bool:
        return bool((np.maximum(self.excess, self.overspent) <= margin).all())


class Exam:
    """Python's answers for some rows, to measure Routines by: with `units`, those of a `_q` call.

    The RMS error is the greatest on any of the `samples`. The `others` count only for the worst.
    """

    def __init__(
        self, model: Model, units: Units | None, samples: list[Probes], others: list[Probes]
    ) -> None:
        self.model, self.units = model, units
        self.cuts = np.cumsum([len(rows) for rows in samples])
        self.x: NDArray[Any] = np.vstack(samples + others)
        tens = np.array(units.inputs if units else 1, float)
        self.x = nearest_int32(self.x * tens) if units else self.x
        self.y, status = model.forward(self.x / tens)
        self.spans, in_range = model.spans_at(self.y), status[:, None] == OK
        self.spare = np.where(in_range, spare_at(model, self.y), np.inf)
        self.small = np.where(in_range, small_readings_at(model, self.y), np.inf)
        self.pinned = np.where(in_range, pins_at(model, self.x / tens, self.y), np.inf)

    def measured(
        self, routine: Routine, allowed: Tolerance, unseen: Floats | float = 0
    ) -> IntegerCore:
        """Between these rows the errors may be larger by `unseen`, as a share of the range."""
        ours, reachable = answers(self.model, routine, self.x), self.y
        if self.units:
            steps = 1 / np.array(self.units.outputs, float)
            ours, reachable = ours * steps, np.clip(self.y, -(2**31) * steps, INT32_MAX * steps)
        rounding = steps / 2 if self.units else np.spacing(np.abs(ours))  # no Routine can save it
        errors = np.abs(self.model.errors(ours, reachable))
        beyond = np.maximum(errors - rounding, 0)
        shares = beyond / self.spans
        samples = np.split(shares, self.cuts)[:-1]
        rms = np.max([np.sqrt(np.mean(sample**2, axis=0)) for sample in samples], axis=0)
        likely = beyond + unseen * self.spans
        most = np.minimum(allowed.worst * self.spans, self.small)
        taken = np.maximum(likely / most, beyond / self.pinned).max(axis=0)
        overspent = (likely / np.maximum(self.spare - rounding, 1e-300)).max(axis=0)
        excess = np.maximum(taken, rms / allowed.rms)
        return IntegerCore(routine, shares.max(axis=0), rms, excess, overspent)


def answers(model: Model, routine: Routine, x: NDArray[Any]) -> NDArray[Any]:
    """The very bits that the call gives: for finite floats, or for the integers of a `_q` call."""
    if x.dtype.kind == "i":
        return reference.run(routine, x)
    held = np.clip(x, *np.array([column.limits for column in model.inputs], np.float32).T)
    for i, column in enumerate(model.inputs):
        if column.period:
            held[:, i] = reference.wrapped_bits(x[:, i], column.turn_start, column.period)
    return reference.run(routine, held)


def narrowest_core(
    program: Program,
    units: Units | None = None,
    least: frozenset[int] = frozenset(),
    affordable: Callable[[Routine], bool] = lambda _: True,
) -> IntegerCore:
    """The first that holds the tolerance, as the noisiest parts are widened in turn.

    With `units` it is for the `_q` call, and starts from the parts that the float call made wide.
    Rather than pass a budget, it uses all of the tolerance and leaves no margin.
    """
    model, kinds = program.model, probes(program.model, _PROBES)
    if units:
        require_fine_units(program, units)
    # Real data may fill the range, or only the parts of it where the nodes are.
    samples = [kinds.pop("in range"), kinds.pop("near centres")]
    del kinds["non-finite"]
    exam, allowed = Exam(model, units, samples, [*kinds.values()]), Tolerance.of_integers(model)
    barely: IntegerCore | None = None
    for wide in _ladder(program, least):
        core = exam.measured(integer_routine(program, wide, units), allowed)
        if barely and not affordable(core.routine):
            return barely
        if core.within(1.0):
            barely = replace(core, wide=wide)
        if core.within(1.0 if wide == all_parts(program) else _MARGIN if units else _FIRST_MARGIN):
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
    """Those that `narrowest_core` would choose, or all of them if it would refuse."""
    if always_wide(program):
        return all_parts(program)
    try:
        return narrowest_core(program).wide
    except RbfpsoError:
        return all_parts(program)


def require_fine_units(program: Program, units: Units) -> None:
    spare = spare_error(program.model)
    for column, unit, left in zip(program.model.outputs, units.outputs, spare, strict=True):
        if 0.55 / unit > left > 0:
            raise RbfpsoError(
                f"rounding {column.name!r} to steps of {1 / float(unit):g} would break its "
                f"--max-error, of which the fit leaves {left:.2g}; give it at least "
                f"{math.ceil(math.log10(0.55 / left))} decimals"
            )


def _ladder(program: Program, least: frozenset[int]) -> Iterator[frozenset[int]]:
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
