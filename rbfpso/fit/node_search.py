"""The search for the one Gaussian node that lowers a sum of squared residuals the most.

Let Q be an orthonormal basis of the columns already chosen, r the residuals, which are orthogonal
to it, and p a node's values at the rows. Adding p, and solving for all the weights again, gains

    (r·p)² / (p·p − |Q p|² + ridge).

This is equation 25 of Deng, Li, Irwin and Fei (2011). A particle swarm maximises it over the node's
centre and the logarithms of its widths, and one matrix product scores all of its particles.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.introspect import opt_func_info

from rbfpso.fit.swarm import Swarm
from rbfpso.model import Floats, Reals

Gains = Callable[[Floats, Floats], Floats]  # centres, widths [nodes, inputs] -> [nodes]

_CENTRE_REACH = 1.5  # this and the widths are in half ranges of the input
_NARROWEST, _WIDEST = 0.03, 10.0  # from a node that sees a few rows, to one that is flat
_START_WIDTHS = np.log([0.3, 1.2])  # times √inputs, so that a new node sees enough rows
_BLOCK_VALUES = 49_152  # a block's activations stay in the cache
_ROUNDING = 2e-6  # of p·p: what float32 leaves of a column that lies in the basis

# NumPy's exp2 is twice as fast as its exp where it is vectorised, and slower where it is not.
_EXP2_TARGET = opt_func_info("^exp2$", "float32").get("exp2", {}).get("ff", {}).get("current", "")
_POWER = np.exp2 if _EXP2_TARGET and not _EXP2_TARGET.startswith("baseline") else np.exp
FALL = -0.5 / math.log(_POWER(1.0))  # times a squared distance in widths, gives the exponent
_FAINTEST = 80 * FALL  # the square of anything smaller is denormal, and slow


def bells(exponents: Reals) -> Reals:
    """FALL · d², [nodes, rows] -> exp(−½ d²), in place: the innermost step of every search."""
    np.maximum(exponents, _floor(exponents.shape[1]), out=exponents)
    return _POWER(exponents, out=exponents)


@lru_cache(maxsize=8)
def _floor(rows: int) -> Reals:
    """np.maximum is three times as fast against an array as against a number."""
    return np.full(rows, _FAINTEST, np.float32)


@dataclass(frozen=True, eq=False)
class Node:
    """exp(−½ Σₖ ((zₖ − centreₖ) / widthsₖ)²)."""

    centre: Floats  # [inputs]
    widths: Floats  # [inputs]

    def __call__(self, z: Floats) -> Floats:
        """[rows, inputs] -> [rows]."""
        squares = z - self.centre
        squares *= squares
        return np.exp(squares @ (-0.5 / self.widths**2))


class NodeSearch:
    """Built once for inputs z, [rows, inputs], and then asked for any number of nodes.

    In its methods, `basis` is [columns, rows], orthonormal, and spans the columns already chosen.
    `residuals` is [targets, rows] and orthogonal to it. `ridge` is the cost of a squared weight.
    """

    def __init__(self, z: Reals) -> None:
        self._z = z
        self._mean = z.mean(axis=0, dtype=np.float64)
        centred = z.T - self._mean[:, None]
        self._powers = np.array([*centred**2, *centred, np.ones(len(z))], np.float32)
        # A particle is a centre and the logarithms of the widths.
        low, high = z.min(axis=0).astype(np.float64), z.max(axis=0).astype(np.float64)
        middle, self._half = (high + low) / 2, np.where(high > low, (high - low) / 2, 1.0)
        reach = _CENTRE_REACH * self._half
        self._low = np.concatenate([middle - reach, np.log(_NARROWEST * self._half)])
        self._high = np.concatenate([middle + reach, np.log(_WIDEST * self._half)])

    def best(
        self,
        basis: Reals,
        residuals: Reals,
        swarm: Swarm,
        rng: np.random.Generator,
        ridge: float = 0.0,
    ) -> Node:
        """The best node that the swarm finds, starting from rows of the data."""
        rows, inputs = self._z.shape
        gains = self.gains(basis, residuals, ridge)
        centres = self._z[rng.integers(rows, size=swarm.particles)]
        log_widths = rng.uniform(_START_WIDTHS[0], _START_WIDTHS[1], centres.shape)
        start = np.hstack([centres, log_widths + np.log(self._half * np.sqrt(inputs))])

        def cost(particles: Floats) -> Floats:
            return -gains(particles[:, :inputs], np.exp(particles[:, inputs:]))

        found = swarm.minimise(cost, start, self._low, self._high, rng).position
        return Node(found[:inputs], np.exp(found[inputs:]))

    def gains(self, basis: Reals, residuals: Reals, ridge: float = 0.0) -> Gains:
        """What each of many nodes would take off the squared error, in float32 arithmetic."""
        probes = np.vstack([basis, residuals], dtype=np.float32)
        split = len(basis)

        def of_nodes(centres: Floats, widths: Floats) -> Floats:
            overlaps, energy = self._products(self._exponents(centres, widths), probes)
            explained, in_basis = overlaps[:, split:], overlaps[:, :split]
            novelty = np.maximum(energy - np.vecdot(in_basis, in_basis), _ROUNDING * energy)
            return np.vecdot(explained, explained) / (novelty + ridge)

        return of_nodes

    def _exponents(self, centres: Floats, widths: Floats) -> Reals:
        """[nodes, powers]: each node's exponent as coefficients of z², z and 1."""
        shift = centres - self._mean
        square = FALL / (widths * widths)
        scaled_shift = square * shift
        constant = np.vecdot(scaled_shift, shift)[:, None]
        return np.concatenate([square, -2 * scaled_shift, constant], axis=1, dtype=np.float32)

    def _products(self, exponents: Reals, probes: Reals) -> tuple[Floats, Floats]:
        """p·probes, [nodes, probes], and p·p, [nodes], for each node's column p."""
        overlaps, energy = np.zeros((len(exponents), len(probes))), np.zeros(len(exponents))
        step = max(_BLOCK_VALUES // len(exponents), 256)
        for start in range(0, len(self._z), step):
            columns = bells(exponents @ self._powers[:, start : start + step])
            overlaps += columns @ probes[:, start : start + step].T
            energy += np.vecdot(columns, columns)
        return overlaps, energy
