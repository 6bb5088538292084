"""The refusal that every export shares."""

from rbfpso.errors import RbfpsoError
from rbfpso.model import FLOAT_TOLERANCE, MAX_CONDITION, Model


def require_conditioned(model: Model) -> None:
    if not model.condition <= MAX_CONDITION:
        raise RbfpsoError(
            f"the model is too ill-conditioned for float32 to hold {FLOAT_TOLERANCE:g} of the "
            f"range (condition {model.condition:.3g}, limit {MAX_CONDITION:g}); train it again"
        )
