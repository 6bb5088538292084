"""Calibrating the units of a production run, judging them, and choosing the points to do it from.

A unit's weights are w = typical + Mᵀ a, where the rows of M are the population's modes. Dividing
its n readings by their noise gives the linear model

    r = H a + e,    with a ~ N(0, s² I) and e ~ N(0, s² I),

where r [n] is what the readings differ by from the typical unit's, and H [n, modes] holds the
modes' values there. The posterior of a is Gaussian, with mean C Hᵀ r and covariance s² C, where
C = (I + HᵀH)⁻¹ (Gelman and others, Bayesian Data Analysis, chapter 14).

The scale s is the unit's own: one that is far from typical at the points measured is also further
off, and noisier, between them. With an inverse gamma prior of mean 1, the posterior mean of s² is

    (ν + χ²) / (ν + n),    where χ² = rᵀ (I + H Hᵀ)⁻¹ r is the unit's misfit.

A wrong reference raises χ² too, and with it the error that the unit is told to expect.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rbfpso.errors import RbfpsoError
from rbfpso.model.limit import Limits, allowed_errors, shares_used
from rbfpso.model.network import Network
from rbfpso.model.population import Population, tidied
from rbfpso.model.scaling import InputStage, OutputStage, wrapped
from rbfpso.model.stage import Flags, Floats, Ints

# A sound unit's misfit stays under base + slope · readings. This is wider than χ² would have it,
# since real units have heavier tails, and their spread is known from only a few dozen.
MISFIT_BASE, MISFIT_SLOPE = 20.0, 5.0
SCALE_READINGS = 4.0  # ν: the prior counts as this many readings; s then varies by about a third
_COVERAGE_FACTOR = 2.0  # deviations, as in a calibration certificate: no bound is tighter
_REACH = 12.0  # deviations of a weight: exports leave room for this many
_BLOCK_ROWS = 2048
_EXCHANGE_ROUNDS = 8
_FAR_OFF = 1e30  # stands for a residual that is not finite; its square still is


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
        try:
            covariance = np.linalg.inv(np.eye(h.shape[-2]) + h @ h.mT).astype(float, copy=False)
        except np.linalg.LinAlgError:  # only where HᵀH is so large that adding I changes nothing
            raise RbfpsoError(
                "the model's weights are far too large for its range to be calibrated; "
                "the file may be damaged, so train it again"
            ) from None
        gain = covariance @ h
        mean = (gain @ r[..., None])[..., 0]
        left = r - (mean[..., None] * h).sum(axis=-2)
        return cls(covariance, mean, left, (gain * h).sum(axis=-2))

    @property
    def misfit(self) -> Floats:
        """χ² in the number of rows."""
        return np.vecdot(self.left, self.left) + np.vecdot(self.mean, self.mean)

    @property
    def surprises(self) -> Floats:
        """[..., rows]: each row's residual from what the others predict, in standard deviations.

        Without that row, the misfit would be less by its square.
        """
        return self.left / np.sqrt(np.maximum(1 - self.leverage, 1e-12))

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
    limit_used: Floats  # [units, outputs]: the bound on the worst error, over any limit
    misfit: Floats  # as a share of what a sound unit may have
    bad_row: Ints  # the one row that explains why a unit is flagged, or -1
    storable: Flags  # whether the weights are within reach

    @property
    def beyond_limit(self) -> Flags:
        return np.asarray((self.limit_used > 1).any(axis=1))

    @property
    def flagged(self) -> Flags:
        return (self.misfit > 1) | self.beyond_limit | ~self.storable | (self.points == 0)

    def why(self, unit: int, origin: Ints) -> str:
        """Why it is flagged, or nothing. `origin` is each row's place in the data, from 0."""
        if not self.points[unit]:
            return "no complete reading"
        if self.bad_row[unit] >= 0:
            return f"bad reading in data row {origin[self.bad_row[unit]] + 1}"
        if not self.storable[unit]:
            return "too unlike the characterised units for a record"
        if self.misfit[unit] > 1:
            return "unlike the characterised units, or a bad reading"
        return "cannot be shown to meet the limit" if self.limit_used[unit].max() > 1 else ""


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
        slopes = outputs.jacobian(self.typical.T @ basis).sum(axis=0)
        self.typical_outputs = outputs.forward(self.typical.T @ basis).T  # [set points, outputs]
        self._candidates = modes / noise[:, None]  # Hᵀ, if every set point were measured
        self._noise_variances = (slopes * noise) ** 2  # [outputs, set points], in the user's units
        self._between = np.square(population.between)

        # The mean square error over the set points is s² (trace(C · moments) + noise) + between.
        shares = self._noise_variances * np.array(population.shares)
        self._moments = self._candidates * shares[:, None] @ self._candidates.mT
        self._mean_noise = shares.sum(axis=1)
        spread = np.einsum("ojj->o", self._moments)
        self.uncalibrated_rmse = np.sqrt(spread + self._mean_noise + self._between)

    def basis(self, x: Floats) -> Floats:
        """[rows, inputs] -> [weights, rows]."""
        return self._network.basis(self._inputs.forward(x.T))

    def predict(self, x: Floats, weights: Floats) -> Floats:
        """[rows, outputs], where each row has weights of its own: [rows, weights, outputs]."""
        return self._outputs.forward(np.einsum("kr,rko->or", self.basis(x), weights)).T

    def noise(self, x: Floats) -> Floats:
        """[rows, outputs]: a typical reading's standard deviation, in the user's units."""
        basis = self.basis(x)
        slopes = self._outputs.jacobian(self.typical.T @ basis).sum(axis=0)
        return (slopes * self.population.noise(basis)).T

    def calibrate(
        self, x: Floats, y: Floats, unit: Ints, units: int, limits: Limits = ()
    ) -> Calibration:
        """From complete rows, each of which was measured on `unit`, a number under `units`.

        Without `limits`, the population's own apply.
        """
        limits = limits or self.population.limits
        order, points = np.argsort(unit, kind="stable"), np.bincount(unit, minlength=units)
        starts = points.cumsum() - points
        weights = np.tile(self.typical, (units, 1, 1))
        errors = np.full((units, len(self.modes)), np.nan)
        limit_used = np.full_like(errors, np.nan)
        misfit, bad_row = np.zeros(units), np.full(units, -1)
        # Units with equally many points are solved together.
        for count in np.unique(points[points > 0]).tolist():
            alike = np.flatnonzero(points == count)
            blocks = min(1 + len(alike) * count // _BLOCK_ROWS, len(alike))
            for block in np.array_split(alike, blocks):
                rows = order[starts[block, None] + np.arange(count)]
                update = Update.of(*self.whitened(x[rows], y[rows]))
                weights[block] += np.einsum("uoj,ojk->uko", update.mean, self.modes)
                errors[block] = self.expected_rmse(update, _own_variance(update))
                if limits:
                    limit_used[block] = self.limit_used(update, limits)
                misfit[block] = update.misfit.max(axis=1) / (MISFIT_BASE + MISFIT_SLOPE * count)
                failed = (misfit[block] > 1) | (limit_used[block] > 1).any(axis=1)
                suspect, explains = _suspect_row(update)
                blamed = failed & explains
                bad_row[block[blamed]] = rows[blamed, suspect[blamed]]
        storable = (np.abs(weights) <= self.reach).all(axis=(1, 2))
        return Calibration(weights, points, errors, limit_used, misfit, bad_row, storable)

    def whitened(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Hᵀ, [units, outputs, modes, rows], and r, [units, outputs, rows].

        x and y are [units, rows, columns].
        """
        basis = self.basis(x.reshape(-1, x.shape[2]))
        with np.errstate(all="ignore"):  # a reading that cannot be transformed is simply far off
            residuals = self._outputs.scaled(y.reshape(-1, y.shape[2]).T) - self.typical.T @ basis
        residuals = residuals.reshape(-1, *x.shape[:2])
        for k, column in enumerate(self._outputs.columns):
            if column.period:
                # A unit's zero may be anywhere, so its readings are taken near its own first.
                turn = column.period / column.scale
                first = wrapped(residuals[k, :, :1], -turn / 2, turn)
                residuals[k] = first + wrapped(residuals[k] - first, -turn / 2, turn)
        noise = self.population.noise(basis).reshape(residuals.shape)
        h = (self.modes @ basis).reshape(*self.modes.shape[:2], *x.shape[:2]) / noise[:, None]
        with np.errstate(over="ignore"):
            r = np.fmin(np.fmax(residuals / noise, -_FAR_OFF), _FAR_OFF)
        return h.transpose(2, 0, 1, 3), r.transpose(1, 0, 2)

    def expected_rmse(self, update: Update, variance: Floats | float = 1.0) -> Floats:
        """[units, outputs], for units whose s² is `variance`."""
        unexplained = (update.covariance * self._moments).sum(axis=(2, 3))
        return np.sqrt(variance * (unexplained + self._mean_noise) + self._between)

    def deviations(self, update: Update) -> Floats:
        """[..., outputs, set points]: of a new measurement's error, in the user's units."""
        h = self._candidates
        variances = self._noise_variances * (1 + (update.covariance @ h * h).sum(axis=-2))
        return np.sqrt(_own_variance(update)[..., None] * variances + self._between[:, None])

    def limit_used(self, update: Update, limits: Limits) -> Floats:
        """[..., outputs]: the bound on the worst error, as a share of the limit."""
        deviations, (misses, margins) = self.deviations(update), self._misses_and_margins
        bounds = np.maximum(misses + margins * deviations, _COVERAGE_FACTOR * deviations)
        return shares_used(bounds, allowed_errors(limits, self.typical_outputs).T).max(axis=-1)

    def most_variances(self) -> Floats:
        """[outputs, set points]: the most that s² (1 + hᵀ C h) may be, within the tolerance.

        This is `limit_used` ≤ 1, solved for the one part that depends on the unit. A chip then
        needs one number for each set point, and no square root.
        """
        allowed = allowed_errors(self.population.limits, self.typical_outputs).T
        misses, margins = self._misses_and_margins
        deviations = np.minimum((allowed - misses) / margins, allowed / _COVERAGE_FACTOR).clip(0)
        with np.errstate(divide="ignore", invalid="ignore"):  # an output on its bound has no noise
            variances = (deviations**2 - self._between[:, None]) / self._noise_variances
        return np.asarray(np.nan_to_num(variances).clip(0, _FAR_OFF))

    @property
    def _misses_and_margins(self) -> tuple[Floats, Floats]:
        """[outputs, set points] and [outputs, 1]: see `Spread`."""
        spreads, none = self.population.spreads, [0.0] * len(self.population.set_points)
        misses = np.array([spread.misses or none for spread in spreads])
        return misses, np.array([[spread.margin] for spread in spreads])

    def planned_rows(self, count: int) -> Floats:
        """[count, inputs + outputs]: the typical unit at the planned points, in tidy numbers."""
        rows = tidied(np.hstack([self.population.set_points, self.typical_outputs]))
        x, y = np.vsplit(rows[self.plan(count)].T, [len(self._inputs.columns)])
        rows = np.vstack([x, self._outputs.wrapped(y)]).T  # 359.999 has become 360
        return rows[np.lexsort(rows.T)]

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
        """A point h lowers trace(C · moments) by hᵀ C moments C h / (1 + hᵀ C h)."""
        h = self._candidates
        counts = rounds + np.bincount(chosen, minlength=h.shape[2])
        gain = np.linalg.solve(np.eye(h.shape[1]) + h * counts @ h.mT, h)
        savings = (self._moments @ gain * gain).sum(axis=1) / (1 + (gain * h).sum(axis=1))
        least_error = np.maximum(self._mean_noise + self._between, np.finfo(float).tiny ** 0.5)
        savings = (savings / least_error[:, None]).sum(axis=0)
        return int(np.where(counts > rounds, -1, savings).argmax())


def _own_variance(update: Update) -> Floats:
    """[..., outputs]: the posterior mean of s²."""
    return (SCALE_READINGS + update.misfit) / (SCALE_READINGS + update.left.shape[-1])


def _suspect_row(update: Update) -> tuple[Ints, Flags]:
    """[units] twice: the row that lowers the misfit most by leaving, and whether it is to blame.

    It is if it alone is more than a sound unit may have, and the rest are well within theirs.
    Of two rows, either could be the wrong one.
    """
    count = update.left.shape[-1]
    without = (update.misfit[..., None] - update.surprises**2).max(axis=1)
    stands_out = update.misfit.max(axis=1) - without.min(axis=1) > MISFIT_BASE + MISFIT_SLOPE
    rest_agree = without.min(axis=1) < (MISFIT_BASE + MISFIT_SLOPE * count) / 2
    return without.argmin(axis=1), stands_out & rest_agree & (count > 2)
