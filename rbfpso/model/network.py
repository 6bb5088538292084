"""The stage between scaled inputs and standardised outputs: bells and a polynomial tail."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from rbfpso.model.bells import BELLS, BellName
from rbfpso.model.curves import Derived, derived_bounds
from rbfpso.model.stage import Flags, Floats
from rbfpso.model.tail import (
    Monomial,
    by_degree,
    monomial_values,
    polynomial_slopes,
    polynomial_values,
)


@dataclass(frozen=True, eq=False)
class Network:
    """t = bias + Σₘ coefficientsₘ monomialₘ(v) + Σⱼ weightsⱼ bell(−½ Σₖ ((fₖ − cⱼₖ) / wⱼₖ)²).

    The variables v are the scaled inputs z, followed by any `derived` curves and phases of them.
    The features f are projection·v, or v where there is no projection; c and w are the centres and
    widths. A pruned (node, feature) term has an infinite width. Zeros in `coefficients` and
    `projection` are absent, and cost nothing. There may be no nodes, and no monomials.
    """

    centres: Floats  # [nodes, features]
    widths: Floats  # [nodes, features]
    weights: Floats  # [nodes, outputs]
    bias: Floats  # [outputs]
    monomials: tuple[Monomial, ...] = ()
    coefficients: Floats = field(default_factory=lambda: np.zeros(0))  # [monomials, outputs]
    projection: Floats | None = None  # [features, variables]
    bell: BellName = "gaussian"
    derived: tuple[Derived, ...] = ()

    def __post_init__(self) -> None:
        shape = len(self.monomials), len(self.bias)
        object.__setattr__(self, "coefficients", self.coefficients.reshape(shape))

    @classmethod
    def polynomial(
        cls,
        inputs: int,
        monomials: tuple[Monomial, ...],
        weights: Floats,
        derived: tuple[Derived, ...] = (),
    ) -> Self:
        """No nodes. `weights`, [1 + monomials, outputs], starts with the bias."""
        none = np.zeros((0, inputs + len(derived)))
        return cls(none, none, weights[:0], weights[0], monomials, weights[1:], derived=derived)

    @property
    def nodes(self) -> int:
        return len(self.centres)

    @property
    def n_inputs(self) -> int:
        return self.n_variables - len(self.derived)

    @property
    def n_variables(self) -> int:
        return (self.centres if self.projection is None else self.projection).shape[1]

    @property
    def terms(self) -> Flags:
        """[nodes, features]: the terms that are not pruned."""
        return np.isfinite(self.widths)

    @property
    def feature_map(self) -> Floats:
        """[features, variables]: the projection, or the identity where there is none."""
        return np.eye(self.n_variables) if self.projection is None else self.projection

    @cached_property
    def linear(self) -> Floats:
        """[variables, outputs]: the coefficients of the monomials of degree 1."""
        linear = np.zeros((self.n_variables, len(self.bias)))
        for monomial, row in zip(self.monomials, self.coefficients, strict=True):
            if len(monomial) == 1:
                linear[monomial] = row
        return linear

    def with_linear(self, linear: Floats) -> Self:
        """With these coefficients of degree 1 in place of its own."""
        rows = dict(zip(self.monomials, self.coefficients.tolist(), strict=True))
        rows |= {(i,): row for i, row in enumerate(linear.tolist())}
        kept = by_degree(monomial for monomial, row in rows.items() if any(row))
        return replace(self, monomials=kept, coefficients=np.array([rows[m] for m in kept]))

    @cached_property
    def degrees(self) -> Floats:
        """[inputs]: the highest degree of a monomial that holds each or a curve of it, or 0."""
        return self._passed_to_sources(self.variable_degrees)[: self.n_inputs]

    @cached_property
    def variable_degrees(self) -> Floats:
        """[variables]: the highest degree of a monomial that holds each, or 0."""
        degrees = [0] * self.n_variables
        for monomial in compress(self.monomials, map(any, self.coefficients.tolist())):
            for i in monomial:
                degrees[i] = max(degrees[i], len(monomial))
        return np.array(degrees, float)

    @cached_property
    def used_inputs(self) -> Flags:
        """[inputs]: those that can change an output."""
        return self.used_variables[: self.n_inputs]

    @cached_property
    def used_variables(self) -> Flags:
        """[variables]: those that can change an output."""
        in_a_node = self.feature_map[self.terms.any(axis=0)].any(axis=0)
        return self._passed_to_sources(self.variable_degrees + in_a_node) > 0

    def _passed_to_sources(self, marks: Floats) -> Floats:
        """[variables]: each one's mark, raised to the highest of those derived from it."""
        marks = marks.copy()
        for k, each in reversed(list(enumerate(self.derived, self.n_inputs))):
            for source in each.sources:
                marks[source] = max(marks[source], marks[k])
        return marks

    @property
    def parameters(self) -> int:
        """The fitted numbers that inference needs.

        The widths absorb a feature's scale, so one coefficient in its row of the projection can be
        held at exactly 1; that one is not fitted.
        """
        count = 2 * self.terms.sum() + self.weights.size + self.bias.size
        count += np.count_nonzero(self.coefficients)
        count += sum(each.parameters for each in self.derived)
        if self.projection is not None:
            count += np.count_nonzero(self.projection) - (self.projection == 1).any(axis=1).sum()
        return int(count)

    @cached_property
    def output_weights(self) -> Floats:
        """[1 + monomials + nodes, outputs]: what multiplies each row of `basis`."""
        return np.vstack([self.bias, self.coefficients, self.weights])

    def with_output_weights(self, weights: Floats) -> Self:
        bias, coefficients, nodes = np.split(weights, [1, 1 + len(self.monomials)])
        return replace(self, bias=bias[0], coefficients=coefficients, weights=nodes)

    def variables(self, z: Floats) -> Floats:
        """[inputs, rows] -> [variables, rows]."""
        if not self.derived:
            return z
        v = np.empty((self.n_variables, z.shape[1]))
        v[: len(z)] = z
        for k, each in enumerate(self.derived, len(z)):
            v[k] = each.forward(v)
        return v

    def basis(self, z: Floats) -> Floats:
        """[inputs, rows] -> [1 + monomials + nodes, rows]: the outputs are linear in these."""
        v = self.variables(z)
        return np.vstack([monomial_values(((), *self.monomials), v), self._activations(v)])

    def forward(self, z: Floats) -> Floats:
        v = self.variables(z)
        t = polynomial_values(((), *self.monomials), self.output_weights[: -self.nodes or None], v)
        if self.nodes:
            t += self.weights.T @ self._activations(v)
        return t

    def jacobian(self, z: Floats) -> Floats:
        """By the chain rule, from the outputs back through exponents, features and variables."""
        v = self.variables(z)
        square, first = np.hsplit(self._exponent[:, :-1], 2)
        _, bell_slopes = BELLS[self.bell].value_and_slope(self._exponent @ self._powers(v))
        by_exponent = self.weights.T[:, :, None] * bell_slopes
        by_feature = first.T @ by_exponent + 2 * (square.T @ by_exponent) * (self.feature_map @ v)
        by_variable = self.feature_map.T @ by_feature
        by_variable += polynomial_slopes(self.monomials, self.coefficients, v)
        for k, each in reversed(list(enumerate(self.derived, len(z)))):
            for source, slope in zip(each.sources, each.gradient(v), strict=True):
                by_variable[:, source] += by_variable[:, k] * slope
        return by_variable[:, : len(z)]

    def bounds(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        low, high = derived_bounds(self.derived, low, high)
        swing = self._tail_reach(np.maximum(np.abs(low), np.abs(high)))
        return (
            self.bias - swing + np.minimum(self.weights, 0).sum(axis=0),
            self.bias + swing + np.maximum(self.weights, 0).sum(axis=0),
        )

    def rounding_gain(self, reach: Floats, uncentred: Flags) -> Floats:
        """[outputs]: how many times a relative rounding error can be magnified, for |z| ≤ reach.

        `uncentred`, [inputs], are those whose z is the reading times a constant.
        """
        through_derived = self._gain_through_derived(uncentred)
        reach = np.abs(derived_bounds(self.derived, -reach, reach)).max(axis=0)
        # A feature is rounded in proportion to its summands; a bare input matters near the centre.
        summands = np.abs(self.feature_map).sum(axis=1)
        bare = np.count_nonzero(self.feature_map, axis=1) == 1
        near_centre = np.minimum(np.abs(self.centres), np.abs(self.feature_map) @ reach)
        spread = np.linalg.norm(np.where(bare, near_centre, summands) / self.widths, axis=1)
        gain = np.abs(self.weights).sum(axis=0) + np.abs(self.bias)
        # With many nodes of one sign, the rounding of each partial sum matters more.
        gain = np.maximum(gain, np.linalg.norm(self.bias + self.weights.cumsum(axis=0), axis=0))
        # The errors of different nodes are independent, and add in squares.
        gain += BELLS[self.bell].steepest * np.linalg.norm(spread[:, None] * self.weights, axis=0)
        return gain + self._tail_reach(reach) + through_derived

    def _gain_through_derived(self, uncentred: Flags) -> Floats:
        """[outputs]: a steep curve magnifies the rounding of the variable that it reads."""
        inputs = len(uncentred)
        errors, uncentred = np.ones(inputs), np.pad(uncentred, (0, len(self.derived)))
        for each in self.derived:
            errors = np.append(errors, each.rounding_gain(errors, uncentred))
        errors[:inputs] = 0  # the inputs' own rounding is counted with the nodes and the tail
        in_monomials = np.array([errors[list(monomial)].sum() for monomial in self.monomials])
        in_nodes = np.linalg.norm(np.abs(self.feature_map) @ errors / self.widths, axis=1)
        of_nodes = BELLS[self.bell].steepest * np.linalg.norm(self.weights.T * in_nodes, axis=1)
        return in_monomials @ np.abs(self.coefficients) + of_nodes

    def _tail_reach(self, reach: Floats) -> Floats:
        largest = monomial_values(self.monomials, reach[:, None])[:, 0].astype(float)
        return largest @ np.abs(self.coefficients)

    @cached_property
    def _exponent(self) -> Floats:
        """[nodes, 2 · features + 1]: times `_powers`, this gives each node's exponent."""
        precision = self.widths**-2.0
        first = precision * self.centres
        constant = -0.5 * (first * self.centres).sum(axis=1, keepdims=True)
        return np.hstack([-0.5 * precision, first, constant])

    @cached_property
    def _bell_argument(self) -> Floats:
        """The same, for the argument of the bell's profile."""
        coefficients = BELLS[self.bell].gain * self._exponent
        coefficients[:, -1] += BELLS[self.bell].shift
        return coefficients

    def _powers(self, v: Floats) -> Floats:
        """[2 · features + 1, rows]: the features' squares, the features, and ones."""
        count = self.centres.shape[1]
        powers = np.empty((2 * count + 1, v.shape[1]))
        if self.projection is None:
            powers[count:-1] = v
        else:
            np.matmul(self.projection, v, out=powers[count:-1])
        np.square(powers[count:-1], out=powers[:count])
        powers[-1] = 1
        return powers

    def _activations(self, v: Floats) -> Floats:
        """[nodes, rows]."""
        if not self.nodes:
            return np.empty((0, v.shape[1]))
        return np.asarray(BELLS[self.bell].profile(self._bell_argument @ self._powers(v)))
