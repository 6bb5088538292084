"""A linear mixed model: each unit's weights are drawn from one Gaussian, fitted by EM.

For unit u, with the basis Bᵤ [rows, weights] at its inputs and its standardised targets tᵤ [rows],

    tᵤ = Bᵤ (μ + bᵤ) + eᵤ,    bᵤ ~ N(0, D),    eᵤ ~ N(0, σ² I),

so tᵤ has the covariance Vᵤ = Bᵤ D Bᵤᵀ + σ² I. The maximum likelihood μ, D and σ² come from
alternating (Laird and Ware, "Random-effects models for longitudinal data", 1982):

    Pᵤ = (BᵤᵀBᵤ + σ² D⁻¹)⁻¹                 the posterior covariance of bᵤ is σ² Pᵤ
    μ  = the generalised least squares fit, given every Vᵤ
    bᵤ = Pᵤ Bᵤᵀ (tᵤ − Bᵤ μ)
    D  = the mean over units of bᵤ bᵤᵀ + σ² Pᵤ
    σ² = sumᵤ |tᵤ − Bᵤ (μ + bᵤ)|² / (rows − sumᵤ trace(Pᵤ BᵤᵀBᵤ))

The last has EM's fixed point, and reaches it sooner. D is held as modes M with D = MᵀM, and is
never inverted, since units differ in only a few ways and D is then nearly singular.

Units are padded to one length. A row's `root` is the square root of its weight, and 0 for padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rbfpso.model import Flags, Floats
from rbfpso.model.calibration import SCALE_READINGS
from rbfpso.model.population import MAX_MODES, Spread

_LEAST_NOISE = 1e-10  # a variance, of a standardised target: a chip can do no better
_SEARCH_STEPS, _FINAL_STEPS = 8, 32  # of EM: enough to rank bases, and enough to settle
_STARTING_NOISE = 0.01  # of the variance about the mean unit; the rest is put down to the units
_LEAST_SPARE = 0.05  # of a row's freedom: a residual that keeps less says nothing of the noise
_LEAST_FREEDOM = 0.25  # of the units, for a late mode: it would otherwise be inflated without bound
_FAINTEST_KEPT = 0.1  # of the faintest mode's variance, once the rest is put down to noise
_QUIETEST_SHARE = 0.1  # of the rows: the noise is nowhere taken to be less than in these
_LEAST_OF_MEAN = 0.2  # nor less than this share of its mean


@dataclass(frozen=True, eq=False)
class Mixed:
    """One output. Weights are in a basis that is orthonormal over the rows: w = `frame` · v."""

    frame: Floats  # [weights, weights]
    basis: Floats  # [units, rows, weights]: the orthonormal one, times the roots
    root: Floats  # [units, rows]
    mean: Floats  # μ
    modes: Floats  # M, [modes, weights]: orthogonal, the largest first
    noise: float  # σ², at a weight of 1
    posterior: Floats  # P, [units, weights, weights]
    left: Floats  # [units, rows]: the residuals of each unit's own weights, times the roots
    deviance: float  # −2 ln likelihood, but for a constant

    @classmethod
    def fit(cls, basis: Floats, t: Floats, root: Floats, steps: int = _SEARCH_STEPS) -> Self:
        """`basis` is [units, rows, weights] and `t` is [units, rows]."""
        basis, t = basis * root[..., None], t * root
        rows, size = np.count_nonzero(root), basis.shape[2]
        pooled = np.vstack([basis.reshape(-1, size) / rows**0.5, 1e-9 * np.eye(size)])
        frame = np.linalg.inv(np.linalg.qr(pooled, mode="r"))
        basis = basis @ frame
        gram, mean = basis.mT @ basis, np.einsum("urk,ur->k", basis, t) / rows
        # EM shrinks a variance quickly but grows it slowly, so it starts from a wide spread.
        total = float(np.sum((t - basis @ mean) ** 2) / rows + _LEAST_NOISE)
        noise, modes = _STARTING_NOISE * total, np.sqrt(total) * np.eye(size)
        rows_each = round(rows / len(t))
        for step in range(steps + 1):
            # With bᵤ = Mᵀ aᵤ, this is the posterior precision of the standard normal aᵤ.
            precision = modes @ gram @ modes.T / noise + np.eye(size)
            gain = np.linalg.solve(precision, modes[None]) / noise
            posterior = modes.T @ gain
            shrinkage = posterior @ gram

            # The generalised least squares μ is the one that makes the bᵤ add up to zero.
            projected = basis.mT @ (t - basis @ mean)[..., None]
            total_effect = (posterior @ projected).sum(axis=0)
            shift = np.linalg.lstsq(shrinkage.sum(axis=0), total_effect, rcond=1e-10)[0]
            mean = mean + shift[:, 0]
            scores = (gain @ (projected - gram @ shift))[..., 0]
            effects = scores @ modes
            left = t - (basis @ (mean + effects)[..., None])[..., 0]
            if step == steps:
                break

            covariance = effects.T @ effects / len(t) + noise * posterior.mean(axis=0)
            variances, directions = np.linalg.eigh(covariance)
            variances = np.maximum(variances, 1e-14 * variances[-1])
            freedom = max(rows - np.einsum("ukk->", shrinkage), 1)
            noise = max(float(np.sum(left**2) / freedom), _LEAST_NOISE)
            # With no rows to spare, noise looks like one more way to differ: the faintest.
            if rows_each <= size and step == steps - 1:
                faintest = variances[-rows_each]
                noise = max(noise, faintest * rows_each)
                variances = np.maximum(variances - faintest, _FAINTEST_KEPT * faintest)
            modes = (directions * np.sqrt(variances)).T[::-1]
        misfit = np.sum(left**2) / noise + np.sum(scores**2)
        deviance = float(rows * np.log(noise) + np.linalg.slogdet(precision)[1].sum() + misfit)
        return cls(frame, basis, root, mean, modes, noise, posterior, left, deviance)

    @property
    def weights(self) -> Floats:
        return self.frame @ self.mean

    @property
    def deviations(self) -> Floats:
        """Of each weight, among the units."""
        return np.linalg.norm(self.modes @ self.frame.T, axis=0)

    def gains(self, columns: Floats) -> Floats:
        """[units, rows, candidates] -> [candidates]: the deviance that each would save.

        A candidate c may pay through its typical weight, or through the spread of that weight.
        With the information iᵤ = σ² cᵀ Vᵤ⁻¹ c and the score sᵤ = σ² cᵀ Vᵤ⁻¹ (tᵤ − Bᵤ μ), the
        typical weight is Σ sᵤ / Σ iᵤ. If the units' own sᵤ / iᵤ scatter q times as much as noise
        would make them, a variance of its own saves q − 1 − ln q for each unit.
        """
        columns, size = columns * self.root[..., None], len(self.mean)
        both = np.concatenate([self.basis, columns], axis=2)
        weighted = both - self.basis @ (self.posterior @ (self.basis.mT @ both))  # σ² V⁻¹ both
        # Only the part of a candidate that the present basis cannot follow counts.
        pooled = (self.basis.mT @ weighted).sum(axis=0)
        overlap = np.linalg.lstsq(pooled[:, :size], pooled[:, size:], rcond=1e-13)[0]
        columns = columns - self.basis @ overlap
        weighted = weighted[..., size:] - weighted[..., :size] @ overlap

        information = np.maximum((columns * weighted).sum(axis=1), 0) + 1e-10
        scores = (self.left[:, None] @ columns)[:, 0]
        typical = scores.sum(axis=0) / information.sum(axis=0)
        scatter = ((scores - typical * information) ** 2 / information).mean(axis=0) / self.noise
        scatter = np.maximum(scatter, 1)
        by_spread = len(information) * (scatter - 1 - np.log(scatter))
        return typical**2 * information.sum(axis=0) / self.noise + by_spread

    def noise_shape(self, basis: Floats, threshold: float) -> tuple[Floats, float]:
        """Weights that give a reading's deviation from `basis`, and the least that it may be.

        They are a regression of the residuals' sizes. Each coefficient but the constant's is shrunk
        by 1 − threshold / z², where z is its significance (James and Stein).
        """
        spare = 1 - (self.basis @ self.posterior * self.basis).sum(axis=2)
        kept = (self.root > 0) & (spare > _LEAST_SPARE)
        if kept.sum() <= basis.shape[2]:
            return np.zeros(basis.shape[2]), self.noise**0.5
        sizes = np.abs(self.left[kept]) / np.sqrt(spare[kept]) / self.root[kept]
        q, r = np.linalg.qr(np.vstack([basis[kept], 1e-6 * np.eye(basis.shape[2])]))
        q = q[: len(sizes)]
        coefficients = q.T @ sizes
        variances = q.T**2 @ (sizes - q @ coefficients) ** 2
        significance = coefficients**2 / (variances + 1e-300)
        coefficients[1:] *= np.maximum(1 - threshold / (significance[1:] + 1e-30), 0)
        fitted = q @ coefficients
        floors = np.quantile(fitted, _QUIETEST_SHARE), _LEAST_OF_MEAN * sizes.mean()
        least = float(max(*floors, _LEAST_NOISE**0.5))
        # A mean size is less than a standard deviation.
        scale = max(float(np.mean((sizes / np.maximum(fitted, least)) ** 2)) ** 0.5, 1.0)
        return scale * np.linalg.solve(r, coefficients), scale * least


@dataclass(frozen=True, eq=False)
class Characterised:
    """One output, as it will be for units that were not among these."""

    mixed: Mixed
    noise: Floats  # this and the next are as in a `Spread`
    least_noise: float

    @classmethod
    def of(cls, basis: Floats, t: Floats, real: Flags, threshold: float) -> Self:
        """Once with even noise, to learn its shape, and then with rows weighted to suit."""
        noise, least = Mixed.fit(basis, t, real.astype(float)).noise_shape(basis, threshold)
        deviations = np.maximum(basis @ noise, least)
        mixed = Mixed.fit(basis, t, real * deviations.mean() / deviations, _FINAL_STEPS)
        return cls(mixed, *mixed.noise_shape(basis, threshold))

    def modes(self, floor: float) -> Floats:
        """[modes, weights], with `floor` noise variances added to each one's.

        A new unit differs more along each mode than the U fitted units did. The j-th mode is left
        with only U − j of their degrees of freedom, so its variance is too small by (U − j) / U.
        Its direction was chosen to suit those units too, and the same factor is allowed for that.
        This is a rule of thumb, which `floor` then corrects on left-out units.
        """
        modes, units = self.mixed.modes[:MAX_MODES], len(self.mixed.basis)
        spare = np.maximum(units - 1 - np.arange(len(modes)), _LEAST_FREEDOM * units)
        growth = ((units + 1) / spare) ** 2 + floor * self.mixed.noise / np.vecdot(modes, modes)
        return np.sqrt(growth)[:, None] * modes @ self.mixed.frame.T

    def spread(self, floor: float, noise_factor: float) -> Spread:
        modes = tuple(map(tuple, self.modes(floor).tolist()))
        noise = tuple((noise_factor * self.noise).tolist())
        return Spread(modes, noise, noise_factor * self.least_noise)

    def deviances(
        self,
        basis: Floats,
        t: Floats,
        real: Flags,
        floors: Sequence[float],
        noise_factors: Sequence[float],
    ) -> Floats:
        """[floors, noise factors]: of other units, but for a constant.

        For one unit, H, [modes, rows], holds each mode's effect on each row, in units of that row's
        noise. With H = U S Vᵀ, the covariance of the unit's residuals in those units is f² + S²
        along the rows of Vᵀ, and f² across them, for a noise factor f. Each unit also has a scale.
        """
        root = real / np.maximum(basis @ self.noise, self.least_noise)
        residuals, rows = (t - basis @ self.mixed.weights) * root, real.sum(axis=1)
        noises, deviances = np.square(noise_factors)[:, None], []
        for floor in floors:
            h = self.modes(floor) @ basis.mT * root[:, None]
            _, singular, directions = np.linalg.svd(h, full_matrices=False)
            along = (directions @ residuals[..., None])[..., 0]
            across = residuals - (along[:, None] @ directions)[:, 0]
            variances = noises[..., None] + singular**2  # [factors, units, modes]
            misfit = (along**2 / variances).sum(axis=2) + np.vecdot(across, across) / noises
            volume = np.log(variances / noises[..., None]).sum(axis=2) + rows * np.log(noises)
            # Student's t, whose ν + 2 degrees of freedom give the scale's square a mean of 1.
            surprise = (SCALE_READINGS + 2 + rows) * np.log(SCALE_READINGS + misfit)
            deviances.append((surprise + volume).sum(axis=1))
        return np.array(deviances)
