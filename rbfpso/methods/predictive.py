"""The predictive distribution: what the data say of a new measurement at any input.

A small table's is `posterior/ensemble.py`, and gives its labels, its validation error and its error
bars. Any other is built round the fitted model, in `residuals.py`. That gives the error bars, and
the labels that keep a monotone or minimax refit in line between the rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rbfpso.model import Floats, Model

RESOLUTION = 1e-7  # of a target's range: no error is finer than float32


class Prediction(NamedTuple):
    """Each part is [rows, targets], in the user's units."""

    mean: Floats
    model_std: Floats  # how far the true curve may be from the mean
    noise: Floats  # the standard deviation of one reading about the true curve

    @property
    def std(self) -> Floats:
        """That of a new measurement about the mean."""
        return np.hypot(self.model_std, self.noise)

    def errors(self, model: Model, x: Floats) -> Floats:
        """The root of the expected square error of `model` on a new measurement at each x."""
        return np.hypot(model.errors(model.forward(x)[0], self.mean), self.std)


Predictive = Callable[[Floats], Prediction]  # of the inputs, [rows, inputs]
