"""How far an export may stray from Python, as shares of `Model.spans_at`; and shared refusals."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rbfpso.errors import RbfpsoError
from rbfpso.model import FLOAT_TOLERANCE, MAX_CONDITION, Floats, Model

RMSE_GROWTH = 0.03  # the most that integers or a table may add to the model's own RMSE
WORST_TOLERANCE = 1e-3  # the worst difference may always be this, however exact the model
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
    def of_integers(cls, model: Model) -> Self:
        """Rounding errors are independent of the model's own, so the two add in squares."""
        own = np.nan_to_num([c.rmse / c.warped_span for c in model.outputs], posinf=0)
        rms = math.sqrt((1 + RMSE_GROWTH) ** 2 - 1) * own
        return cls(np.maximum(2 * own, WORST_TOLERANCE), np.maximum(rms, FLOAT_TOLERANCE))

    @classmethod
    def of_tables(cls, model: Model) -> Self:
        """As for integers; but where `--max-error` says what matters, all that it leaves."""
        usual, spare = cls.of_integers(model), spare_error(model) / model.spans
        given = np.isfinite(spare) & [not column.log for column in model.outputs]
        worst = np.where(given, np.maximum(usual.worst, spare), usual.worst)
        return cls(worst, np.where(given, worst, usual.rms))


def spare_error(model: Model) -> Floats:
    """[outputs], in the user's units: all that `--max-error` leaves an export, in range.

    Rounding to a `_q` call's unit comes out of it too. It is infinite where there is no such limit.
    """
    return np.array(
        [c.max_error - (c.worst_error or 0) if c.max_error else np.inf for c in model.outputs]
    )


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
