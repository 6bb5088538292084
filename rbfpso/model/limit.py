"""A limit on the error of one output: in its own unit, or as a share of the reading."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rbfpso.model.stage import Floats, Positive


@dataclass(frozen=True)
class Limit:
    size: Positive
    relative: bool = False

    def __str__(self) -> str:
        return self.format(self.size)

    def format(self, size: float) -> str:
        """An error in the terms of this limit, as text."""
        if size == np.inf:
            return "off at a reading of 0"
        return f"{100 * size:.4g}%" if self.relative else f"{size:.4g}"


Limits = Sequence[Limit | None]  # one for each output


def allowed_errors(limits: Limits, readings: Floats) -> Floats:
    """[..., outputs]: the largest error that passes at each reading; infinite with no limit."""
    allowed = np.full(readings.shape, np.inf)
    for k, limit in enumerate(limits):
        if limit:
            allowed[..., k] = limit.size * (np.abs(readings[..., k]) if limit.relative else 1)
    return allowed


def shares_used(errors: Floats, allowed: Floats) -> Floats:
    """Each error's size over the allowed one, so that more than 1 fails. No error uses none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(errors == 0, 0.0, np.abs(errors) / allowed)
