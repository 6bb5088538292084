"""Measuring an integer Routine against Python, by running its bit-exact reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbfpso.exporters.integer import reference
from rbfpso.exporters.integer.formats import INT32_MAX, Units, nearest_int32
from rbfpso.exporters.probes import Probes
from rbfpso.exporters.routine import Routine
from rbfpso.exporters.tolerance import (
    SQUARED_GROWTH,
    Tolerance,
    pins_at,
    small_readings_at,
    spare_at,
)
from rbfpso.model import OK, Flags, Floats, Model


@dataclass(frozen=True)
class IntegerCore:
    """A Routine with its measured errors, [outputs], beyond the rounding of its result."""

    routine: Routine
    worst: Floats  # as a share of the range
    rms: Floats  # the same
    excess: Floats  # the largest ratio of an error to its tolerance
    overspent: Floats  # the largest ratio of an error to what `--max-error` leaves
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
        errors, rounding = self._errors(routine, slice(None))
        beyond = np.maximum(np.abs(errors) - rounding, 0)
        shares = beyond / self.spans
        samples = np.split(shares, self.cuts)[:-1]
        rms = np.max([np.sqrt(np.mean(sample**2, axis=0)) for sample in samples], axis=0)
        likely = beyond + unseen * self.spans
        most = np.minimum(allowed.worst * self.spans, self.small)
        taken = np.maximum(likely / most, beyond / self.pinned).max(axis=0)
        overspent = (likely / np.maximum(self.spare - rounding, 1e-300)).max(axis=0)
        excess = np.maximum(taken, rms / allowed.rms)
        if self.units:
            excess = np.maximum(excess, self._added(errors, rounding, allowed))
        return IntegerCore(routine, shares.max(axis=0), rms, excess, overspent)

    def _added(self, errors: Floats, half_unit: Floats, allowed: Tolerance) -> Floats:
        """[outputs]: the RMS error that the arithmetic adds to rounding's, over what is allowed.

        Errors beyond half a unit would hide most of it where the unit is coarse. Rounding is part
        of the error that the user gets, so the allowance grows with it as with the model's own.
        """
        rows = slice(self.cuts[0])
        y, spans = self.y[rows], self.spans[rows]
        held = np.abs(y) < INT32_MAX * half_unit  # the others may have saturated
        of_rounding = (np.rint(y / (2 * half_unit)) * 2 * half_unit - y) / spans
        growth = np.mean(held * ((errors[rows] / spans) ** 2 - of_rounding**2), axis=0)
        rounding = np.mean(held * (half_unit / spans) ** 2 / 3, axis=0)
        return np.sqrt(np.maximum(growth, 0) / (allowed.rms**2 + SQUARED_GROWTH * rounding))

    def pin_misses(self, routine: Routine) -> Floats:
        """[outputs]: the mean error at the pinned points, on the network's own scale."""
        pinned = np.isfinite(self.pinned)
        rows = np.asarray(pinned.any(axis=1))
        if not rows.any():
            return np.zeros(len(self.model.outputs))
        errors, rounding = self._errors(routine, rows)
        shares = np.where(pinned[rows] & (np.abs(errors) > rounding), errors, 0) / self.spans[rows]
        scales = [column.warped_span / column.scale for column in self.model.outputs]
        return np.asarray(shares.sum(axis=0) / np.maximum(pinned.sum(axis=0), 1) * scales)

    def _errors(self, routine: Routine, rows: Flags | slice) -> tuple[Floats, Floats]:
        """In the user's units; and the rounding of the result, which no Routine can avoid."""
        ours, y = answers(self.model, routine, self.x[rows]), self.y[rows]
        if not self.units:
            return self.model.errors(ours, y), np.spacing(np.abs(ours))
        steps = 1 / np.array(self.units.outputs, float)
        reachable = np.clip(y, -(2**31) * steps, INT32_MAX * steps)
        return self.model.errors(ours * steps, reachable), steps / 2


def answers(model: Model, routine: Routine, x: NDArray[Any]) -> NDArray[Any]:
    """The very bits that the call gives: for finite floats, or for the integers of a `_q` call."""
    if x.dtype.kind == "i":
        return reference.run(routine, x)
    held = np.clip(x, *np.array([column.limits for column in model.inputs], np.float32).T)
    for i, column in enumerate(model.inputs):
        if column.period:
            held[:, i] = reference.wrapped_bits(x[:, i], column.turn_start, column.period)
    return reference.run(routine, held)
