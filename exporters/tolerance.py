"""How far an export may stray from Python, as shares of `Model.spans_at`; and shared refusals."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rbfpso.errors import RbfpsoError
from rbfpso.model import FLOAT_TOLERANCE, MAX_CONDITION, Floats, Model

RMSE_GROWTH = 0.03  # the most that integers or a table may add to the model's own RMSE
SQUARED_GROWTH = (1 + RMSE_GROWTH) ** 2 - 1  # the same, for the mean square
WORST_TOLERANCE = 1e-3  # the worst difference may always be this, however exact the model
# Of the range, about two float32 ulps at its top. Nothing finer is asked for small readings.
FINEST_TOLERANCE = 2e-7
PIN_TOLERANCE = 1e-6  # of the range: a `_q` call is then exact in up to 500,000 steps across it
SLOPE_TOLERANCE = 1e-3  # of the largest slope of that output with that input
STD_TOLERANCE = 1e-3  # of the value


@dataclass(frozen=True)
class Tolerance:
    """[outputs] each, beyond one float32 ulp or half a unit of a `_q` call."""

    worst: Floats  # on any input
    rms: Floats  # in range

    @classmethod
    def of_floats(cls, model: Model) -> Self:
        return cls(*np.full((2, len(model.outputs)), FLOAT_TOLERANCE))

    @classmethod
    def of_integers(cls, model: Model, floor: Floats | float = FLOAT_TOLERANCE) -> Self:
        """Rounding errors are independent of the model's own, so the two add in squares."""
        own = np.nan_to_num([c.rmse / c.warped_span for c in model.outputs], posinf=0)
        rms = math.sqrt(SQUARED_GROWTH) * own
        return cls(np.maximum(2 * own, WORST_TOLERANCE), np.maximum(rms, floor))

    @classmethod
    def of_tables(cls, model: Model, floor: Floats | float = FLOAT_TOLERANCE) -> Self:
        """As for integers; but where `--max-error` says what matters, all that it leaves."""
        usual, largest = cls.of_integers(model, floor), _sizes(model).max(axis=0)
        spare = spare_at(model, largest) / model.spans_at(largest)
        given = np.isfinite(spare) & [c.relative or c.transform.linear for c in model.outputs]
        worst = np.where(given, np.maximum(usual.worst, spare), usual.worst)
        return cls(worst, np.where(given, worst, usual.rms))


def spare_at(model: Model, y: Floats) -> Floats:
    """[..., outputs], in the user's units: all that `--max-error` leaves an export, in range.

    Rounding to a `_q` call's unit comes out of it too. It is infinite where there is no such limit.
    """
    spare = np.full(np.shape(y), np.inf)
    for k, column in enumerate(model.outputs):
        if column.max_error:
            worst = column.worst_error or 0.0
            spare[..., k] = column.max_error - worst
            if column.relative:  # the true reading may be that much smaller than y
                size = np.maximum(np.abs(y[..., k]), _sizes(model)[0, k])
                spare[..., k] *= size / (1 + worst)
    return spare


def spare_error(model: Model) -> Floats:
    """[outputs]: the least that `spare_at` gives anywhere."""
    return spare_at(model, np.zeros(len(model.outputs)))


def small_readings_at(model: Model, y: Floats) -> Floats:
    """[..., outputs], in the user's units: what keeps the accuracy of the smaller readings.

    An RMSE says little of a model that is as good at 1 lux, for its size, as at 10,000. So in range
    an export may add only half of the model's worst error as a share of the reading. That asks
    nothing of a model whose small readings are lost in its noise. It is infinite for a transformed
    output, whose tolerance shrinks with the reading already, for an angle, and where `--max-error`
    says what matters.
    """
    allowed = np.full(np.shape(y), np.inf)
    for k, column in enumerate(model.outputs):
        plain = column.transform.linear and not (column.period or column.max_error)
        if plain and column.worst_share is not None:
            share = max(column.worst_share / 2, WORST_TOLERANCE)
            size = np.maximum(np.abs(y[..., k]), column.least_size)
            allowed[..., k] = np.maximum(share * size, FINEST_TOLERANCE * column.span)
    return allowed


def pins_at(model: Model, x: Floats, y: Floats) -> Floats:
    """[rows, outputs], in the user's units: what is allowed at a pinned point, else infinite."""
    pinned = np.zeros(y.shape, bool)
    for k, column in enumerate(model.outputs):
        for pin in column.pins:
            given = np.array(pin.inputs, float)  # None becomes NaN
            met = np.isclose(x, given, rtol=2.0**-23, atol=0) | np.isnan(given)
            pinned[:, k] |= met.all(axis=1)
    return np.where(pinned, PIN_TOLERANCE * model.spans_at(y), np.inf)


def _sizes(model: Model) -> Floats:
    """[2, outputs]: the sizes of the smallest reading but zero, and of the largest."""
    ends = np.sort(np.abs([column.range for column in model.outputs])).T
    ends[0] = [column.least_size or end for column, end in zip(model.outputs, ends[0], strict=True)]
    return ends


def require_conditioned(model: Model) -> None:
    if not model.condition <= MAX_CONDITION:
        raise RbfpsoError(
            f"the model is too ill-conditioned for float32 to hold {FLOAT_TOLERANCE:g} of the "
            f"range (condition {model.condition:.3g}, limit {MAX_CONDITION:g}); train it again"
        )


def float32_constants(values: ArrayLike) -> NDArray[np.float32]:
    """The nearest float32 values, none of which may overflow."""
    largest = np.abs(values).max(initial=0)
    if not largest <= float(np.finfo(np.float32).max):
        raise RbfpsoError(
            f"the model needs the constant {largest:.3g}, which is too large for float32; "
            "train it on columns in less extreme units"
        )
    return np.asarray(values, np.float32)
