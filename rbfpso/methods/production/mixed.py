"""A linear mixed model: each unit's weights are drawn from one Gaussian, fitted by EM.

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


@dataclass(frozen=True, eq=False)
class Mixed:
    """One output. Weights are in a basis that is orthonormal over the rows: w = `frame` · v."""

    frame: Floats  # [weights, weights]
    basis: Floats  # [units, rows, weights]: the orthonormal one, times the roots
    root: Floats  # [units, rows]
    mean: Floats
    modes: Floats  # [modes, weights]: orthogonal, the largest first; their squares add up to Σ
    noise: float  # the variance at a weight of 1
    posterior: Floats  # [units, weights, weights]: each unit's covariance, over the noise
    left: Floats  # [units, rows]: the residuals of each unit's own weights, times the roots
    deviance: float  # −2 ln likelihood

    @classmethod
    def fit(cls, basis: Floats, t: Floats, root: Floats, steps: int = 8) -> Self:
        """`basis` is [units, rows, weights] and `t` is [units, rows]."""
        basis, t = basis * root[..., None], t * root
        rows, size = np.count_nonzero(root), basis.shape[2]
        pooled = np.vstack([basis.reshape(-1, size) / rows**0.5, 1e-9 * np.eye(size)])
        frame = np.linalg.inv(np.linalg.qr(pooled, mode="r"))
        basis = basis @ frame
        gram, mean = basis.mT @ basis, np.einsum("urk,ur->k", basis, t) / rows
        # EM shrinks a variance quickly but grows it slowly, so it starts from a wide spread.
        noise = float(np.sum((t - basis @ mean) ** 2) / rows + _LEAST_NOISE) * 1e-2
        modes, each = np.sqrt(1e2 * noise) * np.eye(size), round(rows / len(t))
        for step in range(steps + 1):
            precision = modes @ gram @ modes.T / noise + np.eye(size)
            gain = np.linalg.solve(precision, modes[None]) / noise
            posterior = modes.T @ gain
            # The mean is solved for exactly, by generalised least squares.
            shrinkage, pull = posterior @ gram, basis.mT @ (t - basis @ mean)[..., None]
            shift = np.linalg.lstsq(shrinkage.sum(0), (posterior @ pull).sum(0), rcond=1e-10)[0]
            mean, traits = mean + shift[:, 0], (gain @ (pull - gram @ shift))[..., 0]
            own = traits @ modes
            left = t - (basis @ (mean + own)[..., None])[..., 0]
            if step == steps:
                break
            variances, directions = np.linalg.eigh(own.T @ own / len(t) + noise * posterior.mean(0))
            variances = np.maximum(variances, 1e-14 * variances[-1])
            spare = max(rows - np.einsum("ukk->", shrinkage), 1e-3 * rows)
            noise = max(float(np.sum(left**2) / spare), _LEAST_NOISE)
            # With no rows to spare, noise looks like one more way to differ: the faintest.
            if each <= size and step == steps - 1:
                noise = max(noise, (faintest := variances[-each]) * each)
                variances = np.maximum(variances - faintest, faintest / 10)
            modes = (directions * np.sqrt(variances)).T[::-1]
        misfit = np.sum(left**2) / noise + np.sum(traits**2)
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

        A candidate may pay through its typical weight, or through the spread of that weight.
        """
        columns, size = columns * self.root[..., None], len(self.mean)
        both = np.concatenate([self.basis, columns], axis=2)
        white = both - self.basis @ (self.posterior @ (self.basis.mT @ both))  # V⁻¹, times noise
        pooled = (self.basis.mT @ white).sum(axis=0)
        overlap = np.linalg.lstsq(pooled[:, :size], pooled[:, size:], rcond=1e-13)[0]
        columns = columns - self.basis @ overlap
        white = white[..., size:] - white[..., :size] @ overlap
        mass = np.maximum((columns * white).sum(axis=1), 0) + 1e-10
        pull = (self.left[:, None] @ columns)[:, 0]
        typical = pull.sum(axis=0) / mass.sum(axis=0)
        scatter = np.maximum(((pull - typical * mass) ** 2 / mass).mean(axis=0) / self.noise, 1)
        spread = len(mass) * (scatter - 1 - np.log(scatter))
        return typical**2 * mass.sum(axis=0) / self.noise + spread

    def noise_shape(self, basis: Floats, hurdle: float) -> tuple[Floats, float]:
        """Weights that give a reading's deviation from `basis`, and the least that it may be.

        Each coefficient but the constant's is shrunk by its own significance (James and Stein).
        """
        spare = 1 - (self.basis @ self.posterior * self.basis).sum(axis=2)
        kept = (self.root > 0) & (spare > 0.05)
        if kept.sum() <= basis.shape[2]:
            return np.zeros(basis.shape[2]), self.noise**0.5
        sizes = np.abs(self.left[kept]) / np.sqrt(spare[kept]) / self.root[kept]
        q, r = np.linalg.qr(np.vstack([basis[kept], 1e-6 * np.eye(basis.shape[2])]))
        q = q[: len(sizes)]
        moments = q.T @ sizes
        significance = moments**2 / (q.T**2 @ (sizes - q @ moments) ** 2 + 1e-300)
        moments[1:] *= np.maximum(1 - hurdle / (significance[1:] + 1e-30), 0)
        least = max(float(np.quantile(q @ moments, 0.1)), 0.2 * sizes.mean(), _LEAST_NOISE**0.5)
        scale = max(float(np.mean((sizes / np.maximum(q @ moments, least)) ** 2)) ** 0.5, 1.0)
        return scale * np.linalg.solve(r, moments), scale * least


@dataclass(frozen=True, eq=False)
class Characterised:
    """One output, as it will be for units that were not among these."""

    mixed: Mixed
    noise: Floats  # this and the next are as in a `Spread`
    least_noise: float

    @classmethod
    def of(cls, basis: Floats, t: Floats, real: Flags, hurdle: float) -> Self:
        """Once with even noise, to learn its shape, and then with rows weighted to suit."""
        noise, least = Mixed.fit(basis, t, real.astype(float)).noise_shape(basis, hurdle)
        deviations = np.maximum(basis @ noise, least)
        mixed = Mixed.fit(basis, t, real * deviations.mean() / deviations, steps=32)
        return cls(mixed, *mixed.noise_shape(basis, hurdle))

    def modes(self, floor: float) -> Floats:
        """[modes, weights], with `floor` noise variances added to each one's.

        U units leave the j-th largest variance too small by about (U − j) / U, and turn its
        direction towards themselves by as much again.
        """
        modes, units = self.mixed.modes[:MAX_MODES], len(self.mixed.basis)
        spare = np.maximum(units - 1 - np.arange(len(modes)), units / 4)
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

        With Hᵀ = U S Vᵀ for a unit, the covariance of its whitened residuals is f² + S² along the
        rows of Vᵀ, and f² across them, for a noise factor f. Each unit has a scale of its own.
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
