"""A small table's predictive distribution: several fits, weighted by their leave-one-out errors.

No one kind of fit suits every table. A smooth law is best where there is one, and noise to average
out. Precise data wants a curve through its points, and a knee wants one that bends only there. So
the sensor's law and several simple smoothers are fitted to the set points, and all scored alike.
The law is no formula, but an average of very smooth Gaussian processes (`sensor_law.py`).

With eₖᵢ the error of member k at point i when that point is left out, its weight at x is

    wₖ(x) ∝ priorₖ · exp(−Σᵢ cᵢ(x) ln(eₖᵢ² + floorᵢ))

The logarithm lets every point count, however small the errors around it are. The counts cᵢ(x) have
a part that is the same everywhere and a part that fades with the distance from x, so one member can
take a knee and another the straight part. This is stacking with weights that depend on the input
(Yao and others, Bayesian Hierarchical Stacking, 2022), with a formula in place of a fit, since
there are too few points for one.

The mean is Σ wₖ meanₖ, and the model's variance is Σ vₖ (varianceₖ + (meanₖ − mean)²). The errors
of the member that won flatter it, so the weights vₖ are flatter than the wₖ.

Distances are called `steps`. They go by rank, so that neighbouring set points are about 1 apart.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from rbfpso.fit.spread import grows_by_decades
from rbfpso.fit.training_set import Rows
from rbfpso.methods.posterior.members import KINDS, fitted_members
from rbfpso.methods.posterior.sensor_law import LawSettings, SensorLaw
from rbfpso.methods.posterior.set_points import SMOOTHED_POINTS, SetPoints, nearness
from rbfpso.methods.predictive import RESOLUTION, Prediction
from rbfpso.model import Floats

_MEAN_OVER_MEDIAN = 2.2  # of the square of a normal variable
_TINY = 1e-300  # keeps a logarithm or a quotient finite


@dataclass(frozen=True)
class EnsembleSettings:
    """The choices that shape the distribution. `benchmarks/ablation.py` measures them."""

    law: LawSettings = field(default_factory=LawSettings)
    stream: int = 0  # of the law's random numbers; another shows how much is left to chance
    members: tuple[str, ...] = KINDS
    overall: float = 0.5  # the sum of the counts that are the same everywhere, over √points
    nearby: float = 2.5  # the sum of the counts that fade with distance
    reach: float = 4.0  # points along one input, over which they fade by a factor of e
    floor: float = 3.0  # times the best member's usual square error near a point: less may be luck
    off_the_grid: float = 0.5  # what a member's variance between levels counts, against an error
    caution: float = 2.5  # ln vₖ is ln wₖ over this
    few_readings: float = 6.0  # over their number: what Student's t adds to a variance from so few


class Ensemble:
    """Called with inputs, [rows, inputs], it gives their Prediction.

    `x` has the set points. With one input and very few of them, the ensemble `interpolates`: its
    mean passes through each. It depends on the rows alone, and not on a training run's seed.
    """

    def __init__(self, rows: Rows, settings: EnsembleSettings | None = None) -> None:
        settings, self.varying = settings or EnsembleSettings(), np.flatnonzero(np.ptp(rows.x, 0))
        # A negative column is taken by its size, so that it may have a logarithm too.
        x = rows.x[:, self.varying]
        self._x_signs, self._y_signs = (np.where(v.max(axis=0) > 0, 1, -1) for v in (x, rows.y))
        sizes = Rows(x * self._x_signs, rows.y * self._y_signs, rows.origin, rows.weight)
        self._law = law = SensorLaw(sizes, settings.law, np.random.default_rng(settings.stream))
        order = np.argsort(law.means[:, 0], kind="stable")
        x, y = np.hsplit(law.means[order], [len(self.varying)])
        self._points = points = SetPoints(sizes, x, y, law.weights[order])
        self.x = np.tile(rows.x[0], (len(x), 1))
        self.x[:, self.varying] = x * self._x_signs

        self.interpolates = points.has_one_input and len(x) < SMOOTHED_POINTS
        self._law_misses = y - law.predict(x).mean
        fitted = y if self.interpolates else y - self._law_misses
        between = law.predict(points.half_a_level_inward()).model_std
        self._mixtures = [
            _Mixture(points, k, settings, fitted[:, k], law.left_out(k)[order], between[:, k])
            for k in range(y.shape[1])
        ]

    def __call__(self, x: Floats) -> Prediction:
        x = x[:, self.varying] * self._x_signs
        law, steps = self._law_at(x), self._points.steps_from(x)
        by_target = [mixture.predict(x, steps, law) for mixture in self._mixtures]
        mean, model_std, noise = np.stack(by_target, axis=-1)
        noise_of_repeats = np.sqrt(self._points.scatter(x))
        return Prediction(mean * self._y_signs, model_std, np.maximum(noise, noise_of_repeats))

    def _law_at(self, x: Floats) -> Prediction:
        """If the ensemble interpolates, what the law misses at the points is added to its mean."""
        law = self._law.predict(x)
        if not self.interpolates:
            return law
        misses = [np.interp(x[:, 0], self._points.x[:, 0], each) for each in self._law_misses.T]
        return law._replace(mean=law.mean + np.transpose(misses))


class _Mixture:
    """The members for one target. The first is the sensor's law, which the ensemble evaluates.

    It is given the law's values and leave-one-out errors at the points, and the law's standard
    deviation half a level from each. Arrays are [members, points] or [members, rows].
    """

    def __init__(
        self,
        points: SetPoints,
        target: int,
        settings: EnsembleSettings,
        law_fitted: Floats,
        law_left_out: Floats,
        law_std_between: Floats,
    ) -> None:
        self._points, self._target, self._settings = points, target, settings
        self._y = y = points.y[:, target]
        self._members = list(fitted_members(points, y, settings.members))
        self._fitted = np.array([law_fitted, *(member.at(points.x) for member in self._members)])
        self._residuals = np.abs(self._fitted - y)
        self._left_out = np.abs([law_left_out, *(member.left_out for member in self._members)])
        # Among several inputs most points are on an edge, so all of them weigh the members.
        self._scored = points.inner | (not points.has_one_input)
        self._log_errors = self._floored_log_errors(law_std_between)

    def predict(self, x: Floats, steps: Floats, law: Prediction) -> Floats:
        """[3, rows]: the parts of a Prediction. `steps` are the distances to the points."""
        law_mean, law_std, law_noise = (part[:, self._target] for part in law)
        answers = np.array([law_mean, *(member.at(x) for member in self._members)])
        answers = self._between_neighbours(x, answers)
        log_weights = self._log_weights(steps[:, self._scored])
        mean = (softmax(log_weights, axis=0) * answers).sum(axis=0)

        of_curve, of_noise = self._variances(steps, mean, law_std**2, law_noise**2)
        weights = softmax(log_weights / self._settings.caution, axis=0)
        weights *= 1 + self._settings.few_readings / self._points.readings
        model_variance = (weights * (of_curve + (answers - mean) ** 2)).sum(axis=0)
        noise_variance = (weights * of_noise).sum(axis=0)
        return np.array([mean, np.sqrt(model_variance), np.sqrt(noise_variance)])

    def _between_neighbours(self, x: Floats, answers: Floats) -> Floats:
        """If the points only rise or only fall, a member keeps between its values at them."""
        rises = np.diff(self._y)
        direction = int((rises >= 0).all()) - int((rises <= 0).all())
        if not (direction and self._points.has_one_input):
            return answers
        beyond = np.array([-np.inf, np.inf]) * direction
        values = np.pad(self._fitted, [(0, 0), (1, 1)], constant_values=[(0, 0), beyond])
        piece = np.searchsorted(self._points.x[:, 0], x[:, 0])
        return np.clip(answers, *np.sort([values[:, piece], values[:, piece + 1]], axis=0))

    def _floored_log_errors(self, law_std_between: Floats) -> Floats:
        """[members, scored points]: ln(eₖᵢ² + floorᵢ), with what else counts against a member."""
        points, scored = self._points, self._scored
        steps = points.steps[:, scored]
        squares = (self._left_out**2 * points.weights)[:, scored]
        if points.has_one_input:
            # An end is not left out, but a member that misses it even so is charged next to it.
            for end in np.flatnonzero(~scored):
                neighbour = steps[end].argmin()
                squares[:, neighbour] += self._residuals[:, end] ** 2 * points.weights[end]
        else:
            # On a grid, the other sweeps give away a point that is left out, whatever a member
            # does between the levels. Only its own uncertainty there can show that.
            between = points.half_a_level_inward()
            others = (member.std(between) for member in self._members if member.std)
            squares += self._settings.off_the_grid * np.square([law_std_between, *others])
        squares += (RESOLUTION * np.ptp(self._y)) ** 2 + _TINY
        usual = np.exp(np.log(squares) @ nearness(steps[scored]).T).min(axis=0)
        return np.log(squares + self._settings.floor * usual)

    def _log_weights(self, steps: Floats) -> Floats:
        """ln wₖ(x), plus a constant. `steps` are the distances to the scored points."""
        counts = self._settings.nearby * softmax(-steps / self._settings.reach, axis=1)
        counts += self._settings.overall / np.sqrt(steps.shape[1])
        log_weights = -self._log_errors @ counts.T
        log_weights[0] += np.log(max(len(self._members), 1)) + self._law_support()
        return log_weights

    def _law_support(self) -> float:
        """The law starts with the weight of all the others together. This adds to its log odds.

        On pure noise an interpolant's error is only a quarter larger than the law's, which a few
        points hardly show. A law that has many degrees of freedom to spare, and leaves residuals of
        one size all along, has explained the table. Among several inputs nothing interpolates.
        """
        if not self._points.has_one_input:
            return 0.0
        # A residual over its leave-one-out error is 1 less the point's leverage.
        spare_freedom = np.minimum(self._residuals[0] / (self._left_out[0] + _TINY), 1).sum()
        # The square of Geary's ratio is 2/π for normal errors, and less if a few stand out.
        residuals = self._residuals[0] * np.sqrt(self._points.weights)
        evenness = residuals.mean() ** 2 / (np.mean(residuals**2) + _TINY) * np.pi / 2
        return float(np.sqrt(spare_freedom) * min(evenness, 1) ** 2)

    def _variances(
        self, steps: Floats, mean: Floats, law_variance: Floats, law_noise: Floats
    ) -> tuple[Floats, Floats]:
        """Each [members, rows]: the variances of the curve and of the noise, from nearby errors.

        For a linear smoother, a residual times its leave-one-out error estimates the noise. The
        rest of that error is the curve's, at the distance from the point to its nearest neighbour.
        Its variance is taken to grow in proportion to that distance.
        """
        points, inner = self._points, self._points.inner
        near = nearness(steps[:, inner]).T  # [inner points, rows]
        total, noise = self._local_squares(near, np.ones(len(self._y)))
        if grows_by_decades(self._y[:, None])[0]:
            # Large values would swamp the small ones in plain units, and the reverse in shares.
            by_shares = self._local_squares(near, self._y) * mean.clip(min=self._y.min()) ** 2
            total, noise = np.minimum([total, noise], by_shares)
        spacings = np.sort(points.steps[inner], axis=1)[:, 1] @ near + 1e-9
        # At a point itself, a fit is as unsure as the share of its error that is noise.
        growth = np.maximum(steps.min(axis=1) / spacings, noise / (total + _TINY))
        curve = np.maximum(total - noise, 0) * growth

        # The law has its own variances. That of its curve is raised to whatever its errors show
        # beyond its noise, if there are points enough: max(its own, curve + noise − its noise).
        if len(self._y) >= SMOOTHED_POINTS:
            law_variance = np.maximum(law_variance, curve[0] + noise[0] - law_noise)
        # The other members saw only means. A mean of n repeats lacks 1 − 1/n of a reading's noise.
        noise += law_noise * points.averaged_out
        curve[0], noise[0] = law_variance, law_noise
        return curve, noise

    def _local_squares(self, near: Floats, sizes: Floats) -> Floats:
        """[2, members, rows]: the mean square error and the noise, as shares of these sizes."""
        left_out = (self._left_out / sizes)[:, self._points.inner]
        residuals = (self._residuals / sizes)[:, self._points.inner]
        # A few small errors may be luck, so no place is taken to be better than a typical one.
        typical = _MEAN_OVER_MEDIAN * np.median(left_out**2, axis=1, keepdims=True)
        total = np.maximum(left_out**2 @ near, typical)
        return np.array([total, (left_out * np.minimum(residuals, left_out)) @ near])
