"""A small table's predictive distribution: several fits, weighted by their leave-one-out errors.

No one kind of fit suits every table. A smooth law is best where there is one, and noise to average
out. Precise data wants a curve through its points, and a knee wants one that bends only there. So
the sensor's law and several simple smoothers are fitted to the set points, and all scored alike.

With eₖᵢ the error of member k at point i when that point is left out, its weight at x is

    wₖ(x) ∝ priorₖ · exp(−Σᵢ cᵢ(x) ln(eₖᵢ² + floorᵢ))

The logarithm lets every point count, however small the errors around it are. The counts cᵢ(x) have
a part that is the same everywhere and a part that fades with the distance from x, so one member can
take a knee and another the straight part. This is stacking with weights that depend on the input,
with a formula in place of a fit, since there are too few points for one.

The mean is Σ wₖ meanₖ, and the model's variance is Σ wₖ (varianceₖ + (meanₖ − mean)²). The errors
of the member that won flatter it, so the published variance takes flatter weights than the mean.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from rbfpso.fit.training_set import Rows
from rbfpso.methods.posterior.members import KINDS, SMOOTHED_POINTS, fitted_members, wide
from rbfpso.methods.posterior.sensor_law import LawSettings, SensorLaw
from rbfpso.methods.posterior.set_points import SetPoints, nearness
from rbfpso.methods.predictive import Prediction
from rbfpso.model import Flags, Floats

_EXACT = 1e-7  # of a target's range: float32 blurs any smaller error
_DECADES = 100.0  # the ratio of a target's ends beyond which its errors go with its size
_MEAN_OVER_MEDIAN = 2.2  # of the square of a normal variable
_LEAST_GROWTH = 0.3  # of a leave-one-out error's square; half-way between points it is 0.5
_FEW_ERRORS = 6.0  # over the readings: what Student's t adds to a variance that so few have shown
_STRAY, _ROUNDS = 4.0, 3  # deviations from the mean, at which a member's weight halves; and passes


@dataclass(frozen=True)
class EnsembleSettings:
    """The choices that shape the distribution. `benchmarks/calibration.py` measures them."""

    law: LawSettings = field(default_factory=LawSettings)
    members: tuple[str, ...] = KINDS
    law_credit: float = 0.9  # log odds for the law, for each unit of its support
    overall: float = 0.5  # the sum of the counts that are the same everywhere, over √points
    nearby: float = 2.5  # the sum of the counts that fade with distance
    reach: float = 4.0  # points along one input, over which they fade by a factor of e
    floor: float = 3.0  # times the best member's usual square error near a point: less may be luck
    overshoot: float = 30.0  # what passing the points of a monotone table counts, against an error
    off_the_grid: float = 0.7  # what a member's own uncertainty between levels counts, likewise
    caution: float = 2.5  # divides ln wₖ in the published variance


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
        self._law = law = SensorLaw(sizes, settings.law, np.random.default_rng(0))
        order = np.argsort(law.means[:, 0], kind="stable")
        x, y = np.hsplit(law.means[order], [len(self.varying)])
        self._points = points = SetPoints(sizes, x, y, law.weights[order])
        self.x = np.tile(rows.x[0], (len(x), 1))
        self.x[:, self.varying] = x * self._x_signs

        self.interpolates = points.is_curve and len(x) < SMOOTHED_POINTS
        self._misses = y - law.predict(x).mean
        between = self._law_at(points.half_a_level_inward())
        fitted = y if self.interpolates else y - self._misses
        self._mixtures = [
            _Mixture(points, k, settings, fitted[:, k], law.left_out(k)[order], between)
            for k in range(y.shape[1])
        ]

    @property
    def monotone(self) -> Flags:
        """[targets]: those whose points only rise or only fall with a lone input."""
        return np.array([mixture.direction != 0 for mixture in self._mixtures])

    def __call__(self, x: Floats) -> Prediction:
        return self.predictions(x)[1]

    def predictions(self, x: Floats) -> tuple[Prediction, Prediction]:
        """As the members claim it; and as it is published, allowing for their being wrong."""
        x = x[:, self.varying] * self._x_signs
        law, steps, scatter = self._law_at(x), self._points.steps_from(x), self._points.scatter(x)
        parts = np.array([mixture.predict(x, steps, law) for mixture in self._mixtures])
        claimed, (mean, model_std, noise) = parts.transpose(1, 2, 3, 0)
        mean = mean * self._y_signs
        published = Prediction(mean, model_std, np.maximum(noise, np.sqrt(scatter)))
        return Prediction(mean, *claimed[1:]), published

    def _law_at(self, x: Floats) -> Prediction:
        law = self._law.predict(x)
        for k, misses in enumerate(self._misses.T if self.interpolates else ()):
            law.mean[:, k] += np.interp(x[:, 0], self._points.x[:, 0], misses)
        return law


class _Mixture:
    """The members for one target. The first is the sensor's law, which the ensemble evaluates.

    It is given the law's values and leave-one-out errors at the points, and its prediction half a
    level from each. Arrays are [members, points] or [members, rows].
    """

    def __init__(
        self,
        points: SetPoints,
        target: int,
        settings: EnsembleSettings,
        law_fitted: Floats,
        law_left_out: Floats,
        law_between: Prediction,
    ) -> None:
        self.points, self.target, self.settings = points, target, settings
        self.y = y = points.y[:, target]
        self.members = list(fitted_members(points, y, settings.members))
        self.fitted = self._answers(points.x, law_fitted)
        self.left_out = np.abs([law_left_out, *(member.left_out for member in self.members)])
        rises = np.diff(y) if points.is_curve else np.zeros(0)
        self.direction = int((rises >= 0).all()) - int((rises <= 0).all())
        # Among several inputs most points are on an edge, so all of them weigh the members.
        self.scored = points.inner | (not points.is_curve)
        self.log_errors = self._log_errors(law_between)

    def predict(self, x: Floats, steps: Floats, law: Prediction) -> Floats:
        """[2, 3, rows]: the parts of the claimed Prediction, and of the published one."""
        law_mean, law_std, law_noise = (part[:, self.target] for part in law)
        answers = self._between_neighbours(x, self._answers(x, law_mean))
        scores = self._log_weights(steps[:, self.scored])
        variances, noises, least = self._variances(
            steps, (softmax(scores, 0) * answers).sum(axis=0)
        )
        # The law knows its own variances. Its errors may show more than those explain.
        unexplained = np.maximum(variances[0] + noises[0] - law_std**2 - law_noise**2, 0)
        noises += law_noise**2 * self.points.averaged_out
        variances[0], noises[0] = law_std**2, law_noise**2

        mean, shares = _consensus(answers, scores, variances + noises)
        variances += (answers - mean) ** 2
        claimed = (shares * [variances, noises]).sum(axis=1)
        variances[0] += unexplained * (len(self.y) >= SMOOTHED_POINTS)
        variances[1:] = np.maximum(variances, least)[1:]
        flatter = softmax(scores / self.settings.caution, axis=0)
        published = (flatter * [variances, noises]).sum(axis=1) * (
            1 + _FEW_ERRORS / self.points.readings
        )
        return np.array([[mean, *np.sqrt(claimed)], [mean, *np.sqrt(published)]])

    def _answers(self, x: Floats, law_mean: Floats) -> Floats:
        return np.array([law_mean, *(member.at(x) for member in self.members)])

    def _between_neighbours(self, x: Floats, answers: Floats) -> Floats:
        """If the points only rise or only fall, a member keeps between its values at them."""
        if not self.direction:
            return answers
        beyond = np.array([-np.inf, np.inf]) * self.direction
        values = np.pad(self.fitted, [(0, 0), (1, 1)], constant_values=[(0, 0), beyond])
        piece = np.searchsorted(self.points.x[:, 0], x[:, 0])
        return np.clip(answers, *np.sort([values[:, piece], values[:, piece + 1]], axis=0))

    def _log_errors(self, law_between: Prediction) -> Floats:
        """[members, scored points]: ln(eₖᵢ² + floorᵢ), with what else counts against a member."""
        points, settings, between = self.points, self.settings, self.points.half_a_level_inward()
        # An end is not left out, but a member that misses it even so is charged for that.
        faults = (self.fitted - self.y) ** 2 * points.weights * ~self.scored
        if points.is_curve:
            answers = self._answers(between, law_between.mean[:, self.target])
            overshoots = answers - self._between_neighbours(between, answers)
            faults += (settings.overshoot * overshoots) ** 2
        else:
            # On a grid, the other sweeps give away a point that is left out, whatever a member
            # does between the levels. Only its own uncertainty there can show that.
            others = (member.std(between) for member in self.members if member.std)
            stds = np.array([law_between.model_std[:, self.target], *others])
            faults += (settings.off_the_grid * stds) ** 2
        steps = points.steps[:, self.scored]
        squares = (self.left_out**2 * points.weights)[:, self.scored]
        np.add.at(
            squares.T, steps.argmin(axis=1), faults.T
        )  # each goes to the nearest scored point
        squares += (_EXACT * np.ptp(self.y)) ** 2 + 1e-300
        usual = np.exp(np.log(squares) @ nearness(steps[self.scored]).T).min(axis=0)
        return np.log(squares + settings.floor * usual)

    def _log_weights(self, steps: Floats) -> Floats:
        """ln wₖ(x), plus a constant. `steps` are the distances to the scored points."""
        settings = self.settings
        counts = settings.nearby * softmax(-steps / settings.reach, axis=1)
        counts += settings.overall / np.sqrt(steps.shape[1])
        scores = -self.log_errors @ counts.T
        scores[0] += np.log(max(len(self.members), 1)) + settings.law_credit * self._law_support()
        return scores

    def _law_support(self) -> float:
        """The law starts with the weight of all the others together, and this adds to it.

        On pure noise an interpolant's error is only a quarter larger than the law's, which a few
        points hardly show. A law that has many degrees of freedom to spare, and leaves residuals of
        one size all along, has explained the table. Among several inputs nothing interpolates.
        """
        if not self.points.is_curve:
            return 0.0
        residuals = np.abs(self.fitted[0] - self.y) * np.sqrt(self.points.weights)
        spare = np.minimum(np.abs(self.fitted[0] - self.y) / (self.left_out[0] + 1e-300), 1).sum()
        # The square of Geary's ratio is 2/π for normal errors, and less if a few stand out.
        evenness = residuals.mean() ** 2 / (np.mean(residuals**2) + 1e-300) * np.pi / 2
        return float(np.sqrt(spare) * min(evenness, 1) ** 2)

    def _variances(self, steps: Floats, mean: Floats) -> Floats:
        """[3, members, rows]: the variances of the curve and of the noise, from nearby errors.

        For a linear smoother, a residual times its leave-one-out error estimates the noise. The
        rest of that error is the curve's, at the distance from the point to its nearest neighbour.
        Its variance is taken to grow in proportion to that distance. The third part is the least
        that may be published for the curve, since a new reading is never exactly an old one.
        """
        y, inner = self.y, self.points.inner
        near = nearness(steps[:, inner]).T

        def local(sizes: Floats) -> Floats:
            """The mean square error and the noise, as shares of the points' sizes."""
            left_out = (self.left_out / sizes)[:, inner]
            residuals = np.abs((self.fitted - y) / sizes)[:, inner]
            # A few small errors may be luck, so no place is taken to be better than a typical one.
            typical = _MEAN_OVER_MEDIAN * np.median(left_out**2, axis=1, keepdims=True)
            total = np.maximum(left_out**2 @ near, typical)
            return np.array([total, (left_out * np.minimum(residuals, left_out)) @ near])

        total, noise = local(np.ones(len(y)))
        if wide(y[:, None], _DECADES)[0]:
            # Large values would swamp the small ones in plain units, and the reverse in shares.
            total, noise = np.minimum([total, noise], local(y) * mean.clip(min=y.min()) ** 2)
        spacings = np.sort(self.points.steps[inner], axis=1)[:, 1] @ near + 1e-9
        growth = np.maximum(steps.min(axis=1) / spacings, noise / (total + 1e-300))
        curve = np.maximum(total - noise, 0)
        return np.array([curve * growth, noise, curve * _LEAST_GROWTH])


def _consensus(answers: Floats, scores: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The mean, and the members' shares in it, reweighted as for Cauchy errors.

    So a member that has done well at the points, but runs wild between them, loses its say there.
    """
    shares = softmax(scores, axis=0)
    usual = np.exp((shares * np.log(variances + 1e-300)).sum(axis=0))
    for _ in range(_ROUNDS):
        squares = (answers - (shares * answers).sum(axis=0)) ** 2
        shares = softmax(scores - np.log(_STRAY**2 * usual + squares), axis=0)
    return (shares * answers).sum(axis=0), shares
