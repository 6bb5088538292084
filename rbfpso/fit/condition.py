"""Holding a network's weights small enough for float32 to follow it.

Rounding errs in proportion to the weights, so nodes with huge weights that cancel cannot be
exported. `Model.condition` bounds that error, and a larger ridge penalty lowers it.
"""

from collections.abc import Callable
from typing import TypeVar

from rbfpso.errors import RbfpsoError
from rbfpso.model import MAX_CONDITION, Model

Fitted = TypeVar("Fitted")

_GREATEST_RIDGE = 1e15  # the weights have long been zero by then


def conditioned(
    fitted: Callable[[float], Fitted], model: Callable[[Fitted], Model], ridge: float, step: float
) -> Fitted:
    """The fit under the least of ridge, step · ridge, ... that can be exported in float32."""
    while ridge < _GREATEST_RIDGE:
        if model(fit := fitted(ridge)).condition <= MAX_CONDITION:
            return fit
        ridge = max(step * ridge, 1e-30)
    raise RbfpsoError("no model that float32 can follow was found; check the data for wrong values")
