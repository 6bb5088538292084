"""A draft's parameters as one flat vector θ, and the network's derivatives with respect to it.

In the symbols of draft.py, with bell′ⱼ the slope of node j's bell at its exponent, an output t has

    ∂t/∂shiftⱼₖ = weightⱼ bell′ⱼ dⱼₖ,
    ∂t/∂slopeⱼₖ = −fₖ ∂t/∂shiftⱼₖ,
    ∂t/∂mixingₖᵢ = −uᵢ Σⱼ slopeⱼₖ ∂t/∂shiftⱼₖ,

and its derivative by a weight or a coefficient of the tail is the value that this multiplies.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rbfpso.fit.draft import Draft
from rbfpso.model import BELLS, Floats, Reals
from rbfpso.model.tail import polynomial_slopes

SLOPE, SHIFT, MIXING, WEIGHT, LINEAR, PRODUCT, BIAS = KINDS = range(7)


@dataclass(frozen=True, eq=False)
class Pass:
    """One forward pass, with what the derivatives reuse. Rows run along the last axis."""

    u: Reals  # [inputs, rows]
    tail: Reals  # [inputs + products, rows]
    features: Reals  # [features + 1, rows], the last all ones
    distances: Reals  # [terms, rows]: slope · feature − shift
    activations: Reals  # [nodes, rows]
    steepness: Reals  # [nodes, rows]: the derivative of each bell with respect to its exponent
    outputs: Reals  # [outputs, rows]
    scale: Reals | float = 1.0  # [rows]: multiplies the Jacobian

    def scaled(self, scale: Reals) -> "Pass":
        return replace(self, scale=scale)


class Layout:
    """Where each parameter that a draft has sits in θ: slopes, shifts, mixing, then by output.

    An output's own parameters are its weights, its tail and its bias; the others are shared.
    """

    def __init__(self, draft: Draft) -> None:
        self.template = draft
        self.term_node, self.term_feature = np.nonzero(draft.slopes)
        fitted = (
            (draft.mixing != 0) & (draft.mixing != 1) & draft.slopes.T.any(axis=1, keepdims=True)
        )
        self.mixed = np.nonzero(fitted)
        nodes, inputs = draft.nodes, len(draft.linear)
        self._own = draft.output_weights.T != 0
        self._own[:, :nodes] = self._own[:, -1] = True
        counts = [nodes, inputs, len(draft.products), 1]
        self._own_kinds = np.repeat([WEIGHT, LINEAR, PRODUCT, BIAS], counts)
        self.own_rows = np.nonzero(self._own)[1]  # of `Draft.basis`, for each own parameter
        self.terms = len(self.term_node)
        self.shared = 2 * self.terms + len(self.mixed[0])
        self.kinds = np.concatenate(
            [
                np.repeat([SLOPE, SHIFT, MIXING], [self.terms, self.terms, len(self.mixed[0])]),
                self._own_kinds[self.own_rows],
            ]
        )
        self.size = len(self.kinds)
        ends = self.shared + np.append(0, self._own.sum(axis=1).cumsum())
        # For each output, the places in θ that the rows of its Jacobian stand for.
        self.places = [np.r_[: self.shared, start:end] for start, end in pairwise(ends)]
        self._halved_sums = -0.5 * (self.term_node == np.arange(nodes)[:, None])
        self._each_term = np.arange(self.terms)

    def pack(self, draft: Draft) -> Floats:
        terms = self.term_node, self.term_feature
        shared = draft.slopes[terms], draft.shifts[terms], draft.mixing[self.mixed]
        return np.concatenate([*shared, draft.output_weights.T[self._own]])

    def unpack(self, theta: Floats) -> Draft:
        slopes, shifts = np.zeros((2, *self.template.slopes.shape))
        slopes[self.term_node, self.term_feature] = theta[: self.terms]
        shifts[self.term_node, self.term_feature] = theta[self.terms : 2 * self.terms]
        draft = replace(self.template, mixing=self._mixing(theta), slopes=slopes, shifts=shifts)
        return draft.with_output_weights(self._own_table(theta).T)

    def forward(self, theta: Floats, u: Reals, tail: Reals | None = None) -> Pass:
        """Run on u, [inputs, rows], in its precision. `tail` is `Draft.tail(u)`, if known."""
        mixing, own = self._mixing(theta).astype(u.dtype), self._own_table(theta).astype(u.dtype)
        features = np.empty((len(mixing) + 1, u.shape[1]), u.dtype)
        np.matmul(mixing, u, out=features[:-1])
        features[-1] = 1
        distances = self._term_matrix(theta, u.dtype) @ features
        exponents = self._halved_sums.astype(u.dtype) @ (distances * distances)
        activations, steepness = BELLS[self.template.bell].value_and_slope(exponents)
        nodes, tail = len(activations), self.template.tail(u) if tail is None else tail
        outputs = own[:, :nodes] @ activations + own[:, nodes:-1] @ tail + own[:, -1:]
        return Pass(u, tail, features, distances, activations, steepness, outputs)

    def jacobian(self, theta: Floats, run: Pass, output: int) -> Reals:
        """[len(places[output]), rows]: the derivatives of one output."""
        terms, nodes, dtype = self.terms, len(run.activations), run.u.dtype
        jacobian = np.empty((len(self.places[output]), run.u.shape[1]), dtype)
        steepness = run.steepness * run.scale
        by_shift = self._by_shift(theta, run, steepness, output, out=jacobian[terms : 2 * terms])
        np.multiply(by_shift, (-run.features)[self.term_feature], out=jacobian[:terms])
        if self.shared > 2 * terms:
            by_feature = -self._term_matrix(theta, dtype).T @ by_shift
            feature, source = self.mixed
            np.multiply(by_feature[feature], run.u[source], out=jacobian[2 * terms : self.shared])
        own = jacobian[self.shared :]
        np.multiply(run.activations, run.scale, out=own[:nodes])
        np.multiply(run.tail[self._own[output, nodes:-1]], run.scale, out=own[nodes:-1])
        own[-1] = run.scale
        return jacobian

    def input_gradient(self, theta: Floats, run: Pass, output: int) -> Reals:
        """[inputs, rows]: the derivatives of one output with respect to u."""
        draft, own = self.template, self._own_table(theta)[output, len(run.activations) : -1, None]
        term_slopes = self._term_matrix(theta, run.u.dtype)[:, :-1] @ self._mixing(theta)
        by_shift = self._by_shift(theta, run, run.steepness, output)
        gradient = own[: len(run.u)] - term_slopes.T @ by_shift
        if draft.products:
            by_z = polynomial_slopes(draft.products, own[len(run.u) :], draft.z(run.u))[0]
            gradient += by_z if draft.frame is None else draft.frame[:, :-1].T @ by_z
        return gradient

    def _by_shift(
        self, theta: Floats, run: Pass, steepness: Reals, output: int, out: Reals | None = None
    ) -> Reals:
        weights = self._own_table(theta)[output, : len(steepness), None]
        weighted = steepness * weights.astype(run.u.dtype)
        return np.multiply(weighted[self.term_node], run.distances, out=out)

    def _term_matrix(self, theta: Floats, dtype: np.dtype[np.floating]) -> Reals:
        """[terms, features + 1]: takes the features to the distances."""
        matrix = np.zeros((self.terms, len(self.template.mixing) + 1), dtype)
        matrix[self._each_term, self.term_feature] = theta[: self.terms]
        matrix[:, -1] = -theta[self.terms : 2 * self.terms]
        return matrix

    def _mixing(self, theta: Floats) -> Floats:
        mixing = self.template.mixing.copy()
        mixing[self.mixed] = theta[2 * self.terms : self.shared]
        return mixing

    def _own_table(self, theta: Floats) -> Floats:
        """[outputs, nodes + inputs + products + 1]: weights, tail and bias."""
        table = np.zeros(self._own.shape)
        table[self._own] = theta[self.shared :]
        return table
