"""The monomials of a network's polynomial, which RBF methods call its tail.

    tail(z) = Σₘ aₘ monomialₘ(z),    where a monomial is a product of variables, such as z₀² z₂

Each monomial is computed as a shorter one times one variable, so a whole degree takes one
multiplication of arrays. The slopes come from the product rule: leaving out one factor of a
monomial gives a shorter monomial, which adds to the derivative by that factor.

z is [variables, rows], and the coefficients a are [monomials, outputs].
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from rbfpso.model.stage import Floats, Ints, Reals

Monomial = tuple[int, ...]  # the inputs that it multiplies, in rising order: (0, 0, 2) is z₀² z₂


_LONG_ROWS = 2048  # from here on, gathering rows costs more than a call for each


def monomial_values(monomials: tuple[Monomial, ...], z: Reals) -> Reals:
    """[inputs, rows] -> [monomials, rows], in the precision of z."""
    values, places = _table(monomials, z)
    return values[places]


def polynomial_values(monomials: tuple[Monomial, ...], coefficients: Floats, z: Reals) -> Floats:
    """[outputs, rows]: Σ coefficients · monomials."""
    values, places = _table(monomials, z)
    spread = np.zeros((coefficients.shape[1], len(values)))
    spread[:, places] = coefficients.T
    return spread @ values


def _table(monomials: tuple[Monomial, ...], z: Reals) -> tuple[Reals, Ints]:
    """The values of the monomials and of those that they are built from, and their places."""
    size, degrees, places = _products(monomials)
    values = np.empty((size, z.shape[1]), z.dtype)
    values[0] = 1
    for rows, parents, factors in degrees:
        if z.shape[1] < _LONG_ROWS:
            np.multiply(values[parents], z[factors], out=values[rows])
            continue
        for row, parent, factor in zip(
            values[rows], parents.tolist(), factors.tolist(), strict=True
        ):
            np.multiply(values[parent], z[factor], out=row)
    return values, places


def polynomial_slopes(monomials: tuple[Monomial, ...], coefficients: Floats, z: Reals) -> Floats:
    """[outputs, inputs, rows]: the derivatives of Σ coefficients · monomials."""
    lowered, source, by, target = _derivatives(monomials)
    table = np.zeros((coefficients.shape[1], len(z), len(lowered)))
    np.add.at(table.transpose(1, 2, 0), (by, target), coefficients[source])
    return table @ monomial_values(lowered, z)


def divisors(monomial: Monomial) -> list[Monomial]:
    """The monomial without each of its factors in turn."""
    return [monomial[:k] + monomial[k + 1 :] for k in range(len(monomial))]


def by_degree(monomials: Iterable[Monomial]) -> tuple[Monomial, ...]:
    """Each once, the lowest degrees first."""
    return tuple(sorted(sorted(set(monomials)), key=len))


@lru_cache(maxsize=256)
def _products(monomials: tuple[Monomial, ...]) -> tuple[int, list[tuple[slice, Ints, Ints]], Ints]:
    """The plan of `_table`: its number of rows, the work of each degree, and each monomial's row.

    A degree's work is the rows that it fills, the rows of their shorter parents, and the variables
    that multiply those. Row 0 is the constant 1.
    """
    levels: list[dict[Monomial, None]] = [
        {} for _ in range(max(map(len, monomials), default=0) + 1)
    ]
    for monomial in monomials:
        while monomial and monomial not in levels[len(monomial)]:
            levels[len(monomial)][monomial] = None
            monomial = monomial[:-1]
    place: dict[Monomial, int] = {(): 0}
    degrees = []
    for same in levels[1:]:
        rows = slice(len(place), len(place) + len(same))
        parents = np.array([place[monomial[:-1]] for monomial in same])
        factors = np.array([monomial[-1] for monomial in same])
        degrees.append((rows, parents, factors))
        place.update(zip(same, range(rows.start, rows.stop), strict=True))
    return len(place), degrees, np.array([place[m] for m in monomials], np.intp)


@lru_cache(maxsize=256)
def _derivatives(monomials: tuple[Monomial, ...]) -> tuple[tuple[Monomial, ...], Ints, Ints, Ints]:
    """The product rule: each factor of monomial `source` is an input `by`, and leaves `target`."""
    lowered = by_degree(divisor for monomial in monomials for divisor in divisors(monomial))
    parts = [
        (k, i, lowered.index(divisor))
        for k, monomial in enumerate(monomials)
        for i, divisor in zip(monomial, divisors(monomial), strict=True)
    ]
    source, by, target = np.array(parts, np.intp).reshape(-1, 3).T
    return lowered, source, by, target
