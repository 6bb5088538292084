"""Plain polynomials: the figure that a network has to beat, and a quick first look at a table.

With Φ, [monomials, rows], the monomials in rising degree, least squares solves Φ Φᵀ w = Φ y. The
Cholesky factor of a leading block of Φ Φᵀ is the leading block of its factor, so one factorisation
gives the polynomial of every degree.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, islice

import numpy as np
from scipy.linalg.lapack import dtrtri

from rbfpso.fit.repeats import sampled
from rbfpso.model import Floats, Ints, Reals
from rbfpso.model.tail import Monomial, monomial_values

_MOST_DEGREE, _MOST_TERMS = 9, 170  # a cubic in 8 inputs
_RIDGE = 1e-13  # of the rows: only enough to survive inputs that move together
_LEVEL_ROWS = 2000  # enough to see an input that takes only a few values
_BLOCK_ROWS = 4096  # bounds the memory


@dataclass(frozen=True, eq=False)
class Basis:
    """Every monomial up to some total degree, lowest first, of the inputs scaled to ±1."""

    middle: Floats
    half: Floats
    monomials: tuple[Monomial, ...]

    @classmethod
    def of(cls, x: Floats, terms: int, levels: list[Floats] | None = None) -> "Basis":
        """The highest degree within `terms`, or 1. An input's power stays below its levels."""
        counts = [len(each) for each in levels or map(np.unique, sampled(x, _LEVEL_ROWS).T)]
        monomials: list[Monomial] = [()]
        for degree in range(1, _MOST_DEGREE + 1):
            every = combinations_with_replacement(
                [i for i, n in enumerate(counts) if n > 1], degree
            )
            allowed = (m for m in every if all(m.count(i) < counts[i] for i in m))
            more = list(islice(allowed, _MOST_TERMS))
            if degree > 1 and len(monomials) + len(more) > min(terms, _MOST_TERMS):
                break
            monomials += more
        half = np.ptp(x, axis=0) / 2
        return cls(x.min(axis=0) + half, np.where(half > 0, half, 1), tuple(monomials))

    def __call__(self, x: Floats) -> Reals:
        """[rows, inputs] -> [monomials, rows]."""
        return monomial_values(self.monomials, ((x - self.middle) / self.half).T)

    @property
    def ends(self) -> Ints:
        """[degrees from 1]: the place of the last monomial of each."""
        return np.cumsum(np.bincount(list(map(len, self.monomials)), minlength=2))[1:] - 1

    def solved(self, gram: Floats, moments: Floats) -> Floats:
        """[degrees, monomials, targets], from the normal equations. One factor serves them all."""
        factor = np.linalg.cholesky(gram + _RIDGE * gram.trace() * np.eye(len(gram)))
        root = dtrtri(factor, lower=True)[0]
        within = np.arange(len(gram)) <= self.ends[:, None]
        return root.T @ (within[..., None] * (root @ moments))

    def evaluated(self, weights: Floats, x: Floats) -> Floats:
        """[monomials, ...] and [rows, inputs] -> [rows, ...], in bounded memory."""
        blocks = np.array_split(x, 1 + len(x) // _BLOCK_ROWS)
        return np.concatenate([self(block).T @ weights for block in blocks])
