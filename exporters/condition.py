"""The refusals that every export shares."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rbfpso.errors import RbfpsoError
from rbfpso.model import FLOAT_TOLERANCE, MAX_CONDITION, Model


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
