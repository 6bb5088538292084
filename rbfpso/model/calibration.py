"""Calibrating the units of a production run, and choosing the points to do it from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rbfpso.model.network import Network
from rbfpso.model.population import Population
from rbfpso.model.scaling import InputStage, OutputStage
from rbfpso.model.stage import Flags, Floats, Ints

# A sound unit's misfit stays under base + slope · readings. This is wider than χ² would have it,
# since real units have heavier tails, and their spread is known from only a few dozen.
MISFIT_BASE, MISFIT_SLOPE = 20.0, 5.0
_REACH = 12.0  # deviations of a weight: exports leave room for this many
_BLOCK_ROWS = 16_384
_EXCHANGE_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Update:
    """What readings tell of a, where r = H a + e and both a and e are standard normal.

    Here r is what the readings differ by from the typical answers, and H holds the values of the
    modes in which they may differ, both in units of the noise. Leading axes are separate problems.
    """

    covariance: Floats  # C = (I + HᵀH)⁻¹
    mean: Floats  # C Hᵀ r
    left: Floats  # r − H a
    leverage: Floats  # the diagonal of H C Hᵀ

    @classmethod
    def of(cls, h: Floats, r: Floats) -> Self:
        """From Hᵀ, [..., modes, rows], and r, [..., rows]."""
        covariance = np.linalg.inv(np.eye(h.shape[-2]) + h @ h.mT).astype(float, copy=False)
        gain = covariance @ h
        mean = (gain @ r[..., None])[..., 0]
        left = r - (mean[..., None] * h).sum(axis=-2)
        return cls(covariance, mean, left, (gain * h).sum(axis=-2))

    @property
    def misfit(self) -> Floats:
        """χ² in the number of rows."""
        return np.vecdot(self.left, self.left) + np.vecdot(self.mean, self.mean)

    def deviance(self, rows: Ints | int, freedom: float) -> Floats:
        """−2 ln likelihood, but for a constant, where the scale is uncertain too (Student's t)."""
        volume: Floats = np.linalg.slogdet(self.covariance).logabsdet
        return (freedom + rows) * np.log(freedom + self.misfit) - volume


@dataclass(frozen=True, eq=False)
class Calibration:
    """The result for each of many units."""

    weights: Floats  # [units, weights, outputs]
    points: Ints
    expected_rmse: Floats  # [units, outputs]: of new measurements, in the user's units
    misfit: Floats  # as a share of the limit
    bad_row: Ints  # the one row that a flagged unit would pass without, or -1
    storable: Flags  # whether the weights are within reach

    @property
    def flagged(self) -> Flags:
        return (self.misfit > 1) | ~self.storable | (self.points == 0)

    def why(self, unit: int, origin: Ints) -> str:
        """Why it is flagged, or nothing. `origin` is each row's place in the data, from 0."""
        if not self.points[unit]:
            return "no complete reading"
        if self.bad_row[unit] >= 0:
            return f"bad reading in data row {origin[self.bad_row[unit]] + 1}"
        if not self.storable[unit]:
            return "too unlike the characterised units for a record"
        return "unlike the characterised units, or a bad reading" * bool(self.misfit[unit] > 1)


class Calibrator:
    def __init__(
        self, inputs: InputStage, network: Network, outputs: OutputStage, population: Population
    ) -> None:
        self._inputs, self._network, self._outputs = inputs, network, outputs
        self.population, self.modes = population, population.modes
        self.typical = network.output_weights
        self.reach = np.abs(self.typical) + _REACH * np.linalg.norm(self.modes, axis=1).T
        basis = self.basis(np.array(population.set_points))
        modes, noise = self.modes @ basis, population.noise(basis)
        self._candidates = modes / noise[:, None]
        # The mean square error over the set points is trace(C · moments) + floor.
        slopes = outputs.jacobian(self.typical.T @ basis).sum(axis=0)
        shares = slopes**2 * np.array(population.shares)
        self._moments = modes * shares[:, None] @ modes.mT
        self._floor = np.vecdot(shares, noise**2) + np.square(population.between)
        self.uncalibrated_rmse = np.sqrt(np.einsum("ojj->o", self._moments) + self._floor)

    def basis(self, x: Floats) -> Floats:
        """[rows, inputs] -> [weights, rows]."""
        return self._network.basis(self._inputs.forward(x.T))

    def predict(self, x: Floats, weights: Floats) -> Floats:
        """[rows, outputs], where each row has weights of its own: [rows, weights, outputs]."""
        return self._outputs.forward(np.einsum("kr,rko->or", self.basis(x), weights)).T

    def calibrate(self, x: Floats, y: Floats, unit: Ints, units: int) -> Calibration:
        """From complete rows, each of which was measured on `unit`, a number under `units`."""
        order, points = np.argsort(unit, kind="stable"), np.bincount(unit, minlength=units)
        starts = points.cumsum() - points
        weights = np.tile(self.typical, (units, 1, 1))
        errors = np.full((units, len(self.modes)), np.nan)
        misfit, bad_row = np.zeros(units), np.full(units, -1)
        for count in np.unique(points[points > 0]).tolist():
            alike = np.flatnonzero(points == count)
            for block in np.array_split(alike, min(1 + len(alike) * count // _BLOCK_ROWS, units)):
                rows = order[starts[block, None] + np.arange(count)]
                update = self._update(x[rows], y[rows])
                weights[block] += np.einsum("uoj,ojk->uko", update.mean, self.modes)
                errors[block] = (update.covariance * self._moments).sum(axis=(2, 3)) + self._floor
                limit = MISFIT_BASE + MISFIT_SLOPE * count
                misfit[block] = update.misfit.max(axis=1) / limit
                savings = update.left**2 / np.maximum(1 - update.leverage, 1e-12)
                without = (update.misfit[..., None] - savings).max(axis=1)  # each row in turn
                blamed = (misfit[block] > 1) & (without.min(axis=1) < limit / 2) & (count > 2)
                bad_row[block[blamed]] = rows[blamed, without.argmin(axis=1)[blamed]]
        storable = (np.abs(weights) <= self.reach).all(axis=(1, 2))
        return Calibration(weights, points, np.sqrt(errors), misfit, bad_row, storable)

    def whitened(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Hᵀ, [outputs, modes, rows], and r, [outputs, rows]."""
        basis = self.basis(x)
        noise = self.population.noise(basis)
        with np.errstate(all="ignore"):  # a reading that has no log is simply far off
            residuals = (self._outputs.scaled(y.T) - self.typical.T @ basis) / noise
        return self.modes @ basis / noise[:, None], np.fmin(np.fmax(residuals, -1e30), 1e30)

    def _update(self, x: Floats, y: Floats) -> Update:
        """By unit and output, from [units, rows, columns]."""
        h, r = self.whitened(x.reshape(-1, x.shape[2]), y.reshape(-1, y.shape[2]))
        h = h.reshape(*h.shape[:2], *x.shape[:2]).transpose(2, 0, 1, 3)
        return Update.of(h, r.reshape(len(r), *x.shape[:2]).transpose(1, 0, 2))

    def plan(self, count: int) -> Ints:
        """The set points that leave the least mean square error, by Fedorov's exchange.

        None is repeated until all have been used.
        """
        rounds, count = divmod(count, len(self.population.shares))
        chosen: list[int] = []
        for _ in range(count):
            chosen.append(self._best_beside(chosen, rounds))
        for _ in range(_EXCHANGE_ROUNDS):
            before = set(chosen)
            for _ in range(count):
                chosen = [*chosen[1:], self._best_beside(chosen[1:], rounds)]
            if set(chosen) == before:
                break
        return np.array(chosen + rounds * list(range(len(self.population.shares))), np.intp)

    def _best_beside(self, chosen: list[int], rounds: int) -> int:
        h = self._candidates
        counts = rounds + np.bincount(chosen, minlength=h.shape[2])
        gain = np.linalg.solve(np.eye(h.shape[1]) + h * counts @ h.mT, h)
        savings = (self._moments @ gain * gain).sum(axis=1) / (1 + (gain * h).sum(axis=1))
        savings = (savings / np.maximum(self._floor, 1e-300)[:, None]).sum(axis=0)
        return int(np.where(counts > rounds, -1, savings).argmax())
