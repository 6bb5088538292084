"""What every simple member of the ensemble returns."""

from collections.abc import Callable
from typing import NamedTuple

from rbfpso.model import Floats


class Smoother(NamedTuple):
    """A function fitted to set points, and how well it predicts each of them from the others."""

    at: Callable[[Floats], Floats]  # [rows, inputs] -> [rows]
    left_out: Floats  # [points]: each one's value, less the prediction of a fit without it
    std: Callable[[Floats], Floats] | None = None  # the uncertainty of `at`, if it knows that


Smoothing = Callable[[Floats, Floats, Floats], Smoother]  # of x, [points, inputs]; y; and weights
