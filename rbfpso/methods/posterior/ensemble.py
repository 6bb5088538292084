"""A small table's predictive distribution: several fits, weighted by their leave-one-out errors.

No one kind of fit suits every table. A smooth law is best where there is one, and noise to average
out. Precise data wants a curve through its points, and a knee wants one that bends only there. So
each kind is fitted to the set points, on plain and logarithmic axes, and all are scored alike.

With eₖᵢ the error of member k at point i when that point is left out, its weight at x is

    wₖ(x) ∝ priorₖ · exp(−Σᵢ cᵢ(x) ln(eₖᵢ² + floorᵢ))

The logarithm lets every point count, however small the errors around it are. The counts cᵢ(x) have
a part that is the same everywhere and a part that fades with the distance from x, so one member can
take a knee and another the straight part. This is stacking with weights that depend on the input
(Yao and others, Bayesian Hierarchical Stacking, 2022), with a formula in place of their fit.

The mean is Σ wₖ meanₖ. The model's variance is Σ wₖ (varianceₖ + (meanₖ − mean)²), with flatter
weights, so that it allows for the choice having been wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, product

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from rbfpso.fit.repeats import FEW_LEVELS, averaged, exact_repeats, sampled
from rbfpso.fit.training_set import Rows
from rbfpso.methods.posterior import interpolants
from rbfpso.methods.posterior.adaptive_spline import adaptive_spline
from rbfpso.methods.posterior.matern import matern_process
from rbfpso.methods.posterior.sensor_law import MOST_POINTS, LawSettings, SensorLaw
from rbfpso.methods.posterior.smoother import Smoother, Smoothing
from rbfpso.methods.predictive import Prediction
from rbfpso.model import Flags, Floats

_LOG_RATIO = 4.0  # of a column's ends: over a narrower range, a logarithm changes too little
_SMOOTHED_POINTS = 5  # with fewer, noise cannot be told from a bend
_FLOOR = 3.0  # times the best member's typical square error near a point: less may be luck
_CAUTION = 2.5  # divides ln wₖ in the variance, since the winner's errors flatter it
_ERROR_REACH = 2.5  # points along one input, over which a point's error speaks for its surroundings
_MEAN_OVER_MEDIAN = 2.2  # of the square of a normal variable
_DECADES = 100.0  # the ratio of a target's ends beyond which its errors go with its size
_EXACT = 1e-7  # of a target's range: float32 blurs any smaller error


@dataclass(frozen=True)
class EnsembleSettings:
    """The choices that shape the distribution. `benchmarks/calibration.py` measures them."""

    law: LawSettings = field(default_factory=LawSettings)
    members: tuple[str, ...] = ("matern", "spline", "segments", "cubic", "rational")
    law_odds: float = 3.0  # the log of the law's prior weight, against any other member's
    overall: float = 0.5  # the sum of the counts that are the same everywhere, over √points
    nearby: float = 2.5  # the sum of the counts that fade with distance
    reach: float = 4.0  # points along one input, over which they fade by a factor of e


class Ensemble:
    """Called with inputs, [rows, inputs], it gives their Prediction.

    `x`, `y` and `weights` are the set points', in rising order of the first input that varies.
    With one input and very few of them, it `interpolates`: its mean passes through each.
    It depends on the rows alone: not on their order, and not on the seed of a training run.
    """

    def __init__(self, rows: Rows, settings: EnsembleSettings | None = None) -> None:
        self.settings = settings or EnsembleSettings()
        # A negative column is taken by its size, so that it may have a logarithm too.
        self._x_signs, self._y_signs = (
            np.where(v.max(axis=0) > 0, 1, -1) for v in (rows.x, rows.y)
        )
        sizes = Rows(rows.x * self._x_signs, rows.y * self._y_signs, rows.origin, rows.weight)
        self._law = law = SensorLaw(sizes, self.settings.law, np.random.default_rng(0))
        self.varying, order = law.varying, np.argsort(law.means[:, 0], kind="stable")
        self._x, self._y = np.hsplit(law.means[order], [len(law.varying)])
        self.weights = law.weights[order]
        self.x = np.tile(rows.x[0], (len(order), 1))
        self.x[:, self.varying] = self._x * self._x_signs[self.varying]
        self.y = self._y * self._y_signs

        self._levels = [sizes.levels[i] for i in self.varying]
        self._repeats = _repeats(sizes)
        self._averaged_out = 1 - len(order) / len(rows.x)  # the share of the noise that means lose
        # Leaving out the end of a sweep would score extrapolation, which the model never needs.
        swept = [len(levels) > FEW_LEVELS or len(self._levels) == 1 for levels in self._levels]
        places = self._places(self._x)[:, swept]
        half_steps = places.max(axis=0) / [2 * len(v) for v in compress(self._levels, swept)]
        inner = ((places > half_steps) & (places < places.max(axis=0) - half_steps)).all(axis=1)
        self._scored = inner if inner.any() else ~inner
        self.interpolates = len(self.varying) == 1 and len(order) < _SMOOTHED_POINTS
        self._members = [list(self._fitted_members(y)) for y in self._y.T]
        self._left_out = [
            np.array([law.left_out(k)[order], *(member.left_out for member in members)])
            for k, members in enumerate(self._members)
        ]
        self._at_points = self._answers(self._x)[1]
        self._directions = [_direction(y) * (len(self.varying) == 1) for y in self._y.T]

    def __call__(self, x: Floats) -> Prediction:
        return self.predictions(x)[1]

    def predictions(self, x: Floats) -> tuple[Prediction, Prediction]:
        """As the members claim it; and as it is published, allowing for their being wrong."""
        x = (x * self._x_signs)[:, self.varying]
        law, means = self._answers(x)
        steps = cdist(self._places(x), self._places(self._x[self._scored]))
        scatter, claimed, cautious = self._scatter(x), [], []
        for k, answers in enumerate(means):
            scores, answers = self._scores(k, steps), self._between_neighbours(k, x, answers)
            mean = np.vecdot(softmax(scores, axis=0), answers, axis=0)
            variances, noises = self._variances(k, x, mean, steps)
            # The law knows its own variances. Its errors may show more than those explain.
            own, noise = law.model_std[:, k] ** 2, law.noise[:, k] ** 2
            unexplained = np.maximum(variances[0] + noises[0] - own - noise, 0)
            noises += noise * self._averaged_out
            variances[0], noises[0] = own, noise
            variances += (answers - mean) ** 2
            claimed.append(_mixed(mean, softmax(scores, axis=0), variances, noises))
            variances[0] += unexplained * (not self.interpolates)
            noises = np.maximum(noises, scatter[:, k])
            cautious.append(_mixed(mean, softmax(scores / _CAUTION, axis=0), variances, noises))
        return self._signed(claimed), self._signed(cautious)

    def _signed(self, by_target: list[Floats]) -> Prediction:
        mean, model_std, noise = np.transpose(by_target, (1, 2, 0))
        return Prediction(mean * self._y_signs, model_std, noise)

    def _fitted_members(self, y: Floats) -> Iterator[Smoother]:
        """Every kind that the points allow, besides the sensor's law."""
        x, kinds = self._x, dict[str, Smoothing]()
        if len(y) >= _SMOOTHED_POINTS and min(map(len, self._levels)) > FEW_LEVELS:
            kinds["matern"] = matern_process
        if x.shape[1] == 1:
            kinds["segments"] = partial(interpolants.interpolated, interpolants.straight_segments)
            kinds["cubic"] = partial(interpolants.interpolated, interpolants.monotone_cubic)
            if abs(np.sign(np.diff(y)).sum()) == len(y) - 1:
                kinds["rational"] = partial(
                    interpolants.interpolated, interpolants.rational_quadratic
                )
            if len(y) >= _SMOOTHED_POINTS:
                kinds["spline"] = adaptive_spline
        if len(y) < 3 or not np.ptp(y):
            return
        wide_x, wide_y = _wide(x), bool(_wide(y[:, None])[0])
        for name in (name for name in self.settings.members if name in kinds):
            yield kinds[name](x, y, self.weights)
            for log_x, log_y in product(range(1 + wide_x.any()), range(1 + wide_y)):
                if (log_x or log_y) and name != "spline":
                    yield _on_log_axes(kinds[name], x, y, self.weights, wide_x & bool(log_x), log_y)

    def _answers(self, x: Floats) -> tuple[Prediction, list[Floats]]:
        """The law's prediction; and for each target, every member's mean, [members, rows]."""
        every_input = np.zeros((len(x), len(self._x_signs)))
        every_input[:, self.varying] = x
        law = self._law.predict(every_input)
        if self.interpolates:
            points = np.zeros((len(self._x), len(self._x_signs)))
            points[:, self.varying] = self._x
            for k, misses in enumerate((self._y - self._law.predict(points).mean).T):
                law.mean[:, k] += np.interp(x[:, 0], self._x[:, 0], misses)
        return law, [
            np.array([mean, *(member.at(x) for member in members)])
            for mean, members in zip(law.mean.T, self._members, strict=True)
        ]

    def _between_neighbours(self, target: int, x: Floats, answers: Floats) -> Floats:
        """If the points only rise or only fall, a member keeps between its values at them."""
        if not self._directions[target]:
            return answers
        beyond = np.array([-np.inf, np.inf]) * self._directions[target]
        values = np.pad(self._at_points[target], [(0, 0), (1, 1)], constant_values=beyond)
        piece = np.searchsorted(self._x[:, 0], x[:, 0])
        return np.clip(answers, *np.sort([values[:, piece], values[:, piece + 1]], axis=0))

    def _places(self, x: Floats) -> Floats:
        """[rows, inputs]: positions by rank, in which neighbouring set points are about 1 apart."""
        shares = [
            np.interp(values, levels, np.linspace(0, 1, len(levels)))
            for values, levels in zip(x.T, self._levels, strict=True)
        ]
        return np.transpose(shares) * (len(self._x) ** (1 / len(shares)) - 1)

    def _scores(self, target: int, steps: Floats) -> Floats:
        """[members, rows]: ln wₖ(x) plus a constant. `steps` are distances to the scored points."""
        settings, y = self.settings, self._y[:, target]
        # A member is also charged for missing the points that it was given. The miss at a point
        # that is not scored goes to the nearest that is.
        places = self._places(self._x[self._scored])
        nearest = cdist(self._places(self._x), places).argmin(axis=1)
        squares = (self._left_out[target] ** 2 * self.weights)[:, self._scored]
        np.add.at(squares.T, nearest, ((self._at_points[target] - y) ** 2 * self.weights).T)
        squares += (_EXACT * np.ptp(y)) ** 2 + 1e-300
        usual = (np.log(squares) @ _near(cdist(places, places)).T).min(axis=0)
        logs = np.log(squares + _FLOOR * np.exp(usual))
        counts = settings.nearby * softmax(-steps / settings.reach, axis=1)
        counts += settings.overall / np.sqrt(steps.shape[1])
        scores = -logs @ counts.T
        scores[0] += settings.law_odds
        return scores

    def _scatter(self, x: Floats) -> Floats:
        """[rows, targets]: the variance of nearby repeats, which shows the noise directly."""
        repeated, variances, freedom = self._repeats
        if not len(repeated):
            return np.zeros((len(x), variances.shape[1]))
        steps = cdist(self._places(x), self._places(repeated[:, self.varying]))
        near = _near(steps)
        return near * freedom @ variances / (near @ freedom)[:, None]

    def _variances(self, target: int, x: Floats, mean: Floats, steps: Floats) -> Floats:
        """[2, members, rows]: the variances of the curve and of the noise, from nearby errors.

        For a linear smoother, a residual times its leave-one-out error estimates the noise. The
        rest of that error is the curve's, at the distance from the point to its nearest neighbour.
        Its variance is taken to grow in proportion to that distance.
        """
        y, near = self._y[:, target], _near(steps).T
        # Over decades, an error says more of its surroundings as a share of the value.
        decades = _wide(y[:, None], _DECADES)[0]
        sizes, size = (y, mean.clip(min=y.min())) if decades else (np.ones(len(y)), 1.0)
        left_out = np.abs(self._left_out[target] / sizes)[:, self._scored]
        residuals = np.abs((self._at_points[target] - y) / sizes)[:, self._scored]
        noise = (left_out * np.minimum(residuals, left_out)) @ near
        # A few small errors may be luck, so no place is taken to be better than the typical one.
        typical = _MEAN_OVER_MEDIAN * np.median(left_out**2, axis=1, keepdims=True)
        total = np.maximum(left_out**2 @ near, typical) + 1e-300
        points, at = self._places(self._x), self._places(x)
        spacings = np.sort(cdist(points[self._scored], points), axis=1)[:, 1] @ near + 1e-9
        growth = np.maximum(cdist(at, points).min(axis=1) / spacings, noise / total)
        return np.array([(total - noise) * growth, noise]) * size**2


def _mixed(mean: Floats, shares: Floats, variances: Floats, noises: Floats) -> Floats:
    """[3, rows]: the parts of a Prediction, from the members' shares and variances."""
    return np.array([mean, *np.sqrt(np.vecdot(shares, [variances, noises], axis=-2))])


def _near(steps: Floats) -> Floats:
    """[rows, points]: the weights of a local average, given the distances in points."""
    return softmax(-np.square(steps / _ERROR_REACH), axis=1)


def _direction(y: Floats) -> int:
    """1 if the values never fall, −1 if they never rise, and otherwise 0."""
    return int((np.diff(y) >= 0).all()) - int((np.diff(y) <= 0).all())


def _repeats(rows: Rows) -> tuple[Floats, Floats, Floats]:
    """For each x that was read more than once: x, the targets' variances and their freedom."""
    labels, weights = exact_repeats(rows.x), rows.weights / rows.weights.mean()
    x, y, counts = *(averaged(v, labels, weights) for v in (rows.x, rows.y)), np.bincount(labels)
    squares = averaged((rows.y - y[labels]) ** 2 * weights[:, None], labels, np.ones(len(labels)))
    kept = sampled(np.flatnonzero(counts > 1), MOST_POINTS)
    return x[kept], (squares.T * counts / np.maximum(counts - 1, 1)).T[kept], counts[kept] - 1.0


def _wide(columns: Floats, ratio: float = _LOG_RATIO) -> Flags:
    low, high = columns.min(axis=0), columns.max(axis=0)
    return (low > 0) & (high > ratio * low)


def _on_log_axes(
    smoothing: Smoothing, x: Floats, y: Floats, weights: Floats, log_x: Flags, log_y: bool
) -> Smoother:
    """Fitted to the logarithms of these columns, and answering in plain units."""
    least, most = x.min(axis=0) / _LOG_RATIO, np.log(y.max() * _LOG_RATIO) if log_y else np.inf

    def warped(rows: Floats) -> Floats:
        return np.log(np.maximum(rows, least), out=rows.astype(float), where=log_x)

    def plain(values: Floats) -> Floats:
        return np.exp(np.minimum(values, most)) if log_y else values

    t = np.log(y) if log_y else y
    fitted = smoothing(warped(x), t, weights)
    return Smoother(lambda rows: plain(fitted.at(warped(rows))), y - plain(t - fitted.left_out))
