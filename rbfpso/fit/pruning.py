"""Removing the parts that do not pay, by Optimal Brain Surgeon (Hassibi and Stork, 1993).

A part is a node's term, which is a slope and a shift, or else one coefficient of a mix or of the
tail. With Σ = (JᵀJ + Λ)⁻¹ as in tuner.py, setting a part's parameters θₚ to zero while the others
move to make up for it raises the cost, to second order, by

    θₚᵀ Σₚₚ⁻¹ θₚ,    and moves all the parameters by    −Σ₍:,ₚ₎ Σₚₚ⁻¹ θₚ.

That rise, for each parameter and over the noise variance, is the part's saliency: a squared
z-score. A part stays if its saliency is above two thresholds:

- the evidence's, ln(prior variance / posterior variance), raised for a monomial of high degree,
  which was picked as the best of many;
- what its cycles are worth.

The part with the least surplus for its price goes first, and Σ is updated for the next.
"""

import numpy as np
from scipy.linalg.blas import dger

from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import LINEAR, MIXING, PRODUCT, Layout
from rbfpso.fit.plan import PARAMETERS, PartPrices
from rbfpso.fit.tuner import Fit
from rbfpso.model import Floats

_TINY = 1e-150


def prune(
    fit: Fit,
    strictness: float,
    excess: float = 0.0,
    prices: PartPrices = PARAMETERS,
    worth: float = 0.0,
    stiffness: float = 0.0,
    luck: float = 0.0,
) -> Draft:
    """Drop parts until the rest pay, and until the prices of those dropped add up to `excess`.

    `strictness`, `worth` and `luck` are as in `Settings`. `stiffness` damps the moves of the other
    parameters, since far moves leave the region where the second order holds. Every node keeps at
    least one term.
    """
    layout, theta = fit.layout, fit.theta.copy()
    root = fit.covariance_root(stiffness)
    covariance = root.T @ root

    # A part is a pair of places in θ: a term's slope and shift, or a lone parameter twice.
    lone = np.flatnonzero(np.isin(layout.kinds, (MIXING, LINEAR, PRODUCT)))
    first = np.append(np.arange(layout.terms), lone)
    second = np.append(np.arange(layout.terms) + layout.terms, lone)
    is_term = first != second
    penalty = fit.penalties[layout.kinds]
    prior_precision = penalty[first] * penalty[second]
    powers = _powers(layout)[first]  # [parts, inputs]
    for_selection = luck * np.log(powers.shape[1]) * (powers.sum(axis=1) - 1)
    own_price = np.where(layout.kinds[first] == MIXING, prices.mix, prices.monomial)
    own_price = np.where(is_term, prices.term, own_price)
    reads = (powers > 0).astype(float)

    present = np.ones(layout.size, bool)
    while True:
        # The inverse of each part's 2 x 2 block of Σ, written out.
        a, b = theta[first], theta[second]
        var_a, var_b = covariance[first, first], covariance[second, second]
        shared = covariance[first, second] * is_term
        determinant = np.maximum(var_a * var_b - shared**2, _TINY)
        rise = (a * a * var_b + b * b * var_a - 2 * a * b * shared) / (2 * determinant)
        saliency = rise / fit.noise_variance

        log_variance_ratio = np.maximum(-0.5 * np.log(determinant * prior_precision), 1)
        readers = present[first] @ reads  # the parts that read an input share its price
        price = own_price + reads @ (prices.input / np.maximum(readers, 1))
        threshold = np.maximum(
            strictness * log_variance_ratio + for_selection, worth * fit.count * price
        )
        surplus = (saliency - threshold) / price
        surplus[~present[first]] = np.inf
        terms_left = np.bincount(layout.term_node, present[: layout.terms])
        surplus[: layout.terms][terms_left[layout.term_node] <= 1] = np.inf

        least = surplus.min(initial=np.inf)
        if least == np.inf or (least >= 0 and excess <= 0):
            return layout.unpack(theta * present)
        weakest = surplus.argmin()
        excess -= own_price[weakest] + prices.input * (reads[weakest] @ (readers == 1))
        for place in sorted({first[weakest], second[weakest]}):
            _hold_at_zero(place, theta, covariance)
            present[place] = False


def _hold_at_zero(place: int, theta: Floats, covariance: Floats) -> None:
    """Condition θ and Σ, in place, on this parameter's being zero."""
    column = covariance[place].copy()
    if column[place] > _TINY:
        theta -= column * (theta[place] / column[place])
        dger(-1 / column[place], column, column, a=covariance.T, overwrite_a=True)


def _powers(layout: Layout) -> Floats:
    """[parameters, inputs]: how many times each multiplies each input. A term reads its pivot."""
    draft = layout.template
    inputs = np.eye(len(draft.linear))
    own = np.zeros((len(draft.output_weights), len(inputs)))
    own[draft.nodes : draft.nodes + len(inputs)] = inputs
    for row, product in enumerate(draft.products, draft.nodes + len(inputs)):
        for i in product:
            own[row, i] += 1
    pivots = inputs[(draft.mixing == 1).argmax(axis=1)][layout.term_feature]
    return np.vstack([pivots, pivots, inputs[layout.mixed[1]], own[layout.own_rows]])
