"""The network proper, between scaled inputs and standardised outputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

SCALED_LIMIT = 2.0  # a scaled input spans ±1 in training, and ±2 at its limits
_FAINTEST_EXPONENT = -700.0  # exp() is many times slower where it underflows


@dataclass(frozen=True, eq=False)
class Network:
    """t = bias + z·linear + Σⱼ weightsⱼ exp(−½ Σₖ ((fₖ − centresⱼₖ) / widthsⱼₖ)²).

    The features f are projection·z, or z where there is no projection. A pruned (node, feature)
    term has an infinite width. Zeros in `linear` and `projection` are absent, and cost nothing.
    """

    centres: Floats  # [nodes, features]
    widths: Floats  # [nodes, features]
    weights: Floats  # [nodes, outputs]
    bias: Floats  # [outputs]
    linear: Floats | None = None  # [inputs, outputs]
    projection: Floats | None = None  # [features, inputs]

    @property
    def nodes(self) -> int:
        return len(self.centres)

    @property
    def n_inputs(self) -> int:
        return (self.centres if self.projection is None else self.projection).shape[1]

    @property
    def terms(self) -> Flags:
        """[nodes, features]: the terms that are not pruned."""
        return np.isfinite(self.widths)

    @property
    def feature_map(self) -> Floats:
        """[features, inputs]: the projection, or the identity where there is none."""
        return np.eye(self.n_inputs) if self.projection is None else self.projection

    @cached_property
    def used_inputs(self) -> Flags:
        """[inputs]: those that can change an output."""
        used = self.feature_map[self.terms.any(axis=0)].any(axis=0)
        return np.asarray(used if self.linear is None else used | self.linear.any(axis=1))

    @property
    def parameters(self) -> int:
        """The fitted numbers that inference needs.

        The widths absorb a feature's scale, so one coefficient in its row of the projection can be
        held at exactly 1; that one is not fitted.
        """
        count = 2 * self.terms.sum() + self.weights.size + self.bias.size
        if self.linear is not None:
            count += np.count_nonzero(self.linear)
        if self.projection is not None:
            count += np.count_nonzero(self.projection) - (self.projection == 1).any(axis=1).sum()
        return int(count)

    @property
    def rounding_gain(self) -> Floats:
        """[outputs]: how many times a relative rounding error can be magnified in the output."""
        # A feature is rounded in proportion to its summands; a bare input matters near the centre.
        summands = np.abs(self.feature_map).sum(axis=1)
        bare = np.count_nonzero(self.feature_map, axis=1) == 1
        near_centre = np.minimum(np.abs(self.centres), SCALED_LIMIT * summands)
        reach = np.where(bare, near_centre, summands)
        # The steepest slope of a Gaussian is exp(−½) / width; independent errors add in squares.
        shift = np.exp(-0.5) * np.linalg.norm(reach / self.widths, axis=1)
        gain = np.abs(self.weights).sum(axis=0) + np.abs(self.bias)
        # With many nodes of one sign, the rounding of each partial sum matters more.
        gain = np.maximum(gain, np.linalg.norm(self.bias + self.weights.cumsum(axis=0), axis=0))
        gain += np.linalg.norm(shift[:, None] * self.weights, axis=0)
        if self.linear is not None:
            gain += SCALED_LIMIT * np.abs(self.linear).sum(axis=0)
        return gain

    @cached_property
    def exponent(self) -> tuple[Floats, Floats, Floats]:
        """Coefficients of f², f and 1, which make all the exponents two matrix products."""
        precision = self.widths**-2.0
        pull = precision * self.centres
        return -0.5 * precision, pull, -0.5 * (pull * self.centres).sum(axis=1, keepdims=True)

    def activations(self, z: Floats) -> Floats:
        """[rows, inputs] -> [rows, nodes]. Fastest when z is stored column by column."""
        features = z.T if self.projection is None else self.projection @ z.T
        square, first, constant = self.exponent
        exponent = square @ (features * features)
        exponent += first @ features
        exponent += constant
        np.maximum(exponent, _FAINTEST_EXPONENT, out=exponent)
        return np.exp(exponent, out=exponent).T

    def __call__(self, z: Floats) -> Floats:
        """[rows, inputs] -> [rows, outputs]."""
        t = self.activations(z) @ self.weights + self.bias
        return t if self.linear is None else t + z @ self.linear
