"""A sensor's smooth law, as an average of warped Gaussian processes over their hyperparameters.

A bench usually sets the target and reads the sensor. The simple law, and the noise, then belong to
that reading as a function of the target, so that is what is fitted, and then solved for the target.
Where the table does not show which was set, both directions are weighed by their evidence.

Each run of the sampler gives particles that follow the posterior (`sampler.py`), and each particle
is a Gaussian process (`gaussian_process.py`). With Z a run's evidence, the law's mean is

    Σ runs Z^(1/T) · the mean of its particles' answers / Σ runs Z^(1/T).

An inverse's evidence is a density of the readings, so it is multiplied by Π |∂reading/∂target|.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from rbfpso.fit.repeats import FEW_LEVELS, averaged, farthest_first, levels, ranks
from rbfpso.fit.training_set import Rows
from rbfpso.methods.posterior.gaussian_process import Points, Processes, Warp
from rbfpso.methods.posterior.prior import Prior
from rbfpso.methods.posterior.sampler import posterior
from rbfpso.methods.predictive import Prediction
from rbfpso.model import Floats, Ints

MOST_POINTS = 256  # more are averaged down to this many
_SEARCHED_POINTS = 128  # these settle the hyperparameters
_RUNS = 3  # of the sampler, each of which settles on one mode
_TEMPERATURE = 3.0  # divides their log evidences, which are themselves uncertain by about so much
_NOISIEST = 0.1  # of half a reading's range: so loose a law cannot be solved for the target
_LEAST_SHARE = 0.02  # of the evidence, for a run to be kept
_GRID, _STEP = np.linspace(-2, 2, 129, retstep=True)  # the warped targets that an inverse tries
_BLOCK_ROWS = 64  # bounds the memory
_LEVEL_SLOPE = 0.01  # of a reading's mean slope: it may go so far the wrong way, as a square does
_TIED_SHARE = 0.125  # of the points: so many equal responses at one end are no coincidence
_CLEARLY_MORE = 1.5  # times as many distinct values
_LEAST_SPAN = 0.1  # of the readings' span: set points whose means are closer differ only by noise


@dataclass(frozen=True)
class LawSettings:
    """The choices that shape the law. `benchmarks/ablation.py` measures them."""

    prior: Prior = field(default_factory=Prior)
    inverses: bool = True  # whether a reading may be fitted, and then solved for the target
    pooling: int = 5  # rounds of taking weight from the particles that are far from the rest


@dataclass(frozen=True, eq=False)
class Direct:
    """The target as a function of the inputs."""

    processes: Processes

    def predict(self, s: Floats) -> Floats:
        """[inputs, rows] -> [3, particles, rows]: the parts of a Prediction."""
        *warps, warp = self.processes.warps
        mean, variance = self.processes.predict(list(map(Warp.__call__, warps, s)))
        noise = self.processes.noise(np.clip(warp.undo(mean), 0, 1))
        return _unwarped(warp, mean, np.array([variance, noise]))

    def left_out(self) -> Floats:
        """[particles, points]: the errors in the target, when each point is left out in turn."""
        return self.processes.left_out()


@dataclass(frozen=True, eq=False)
class Inverse:
    """One input, the reading, as a function of the other inputs and of the target in its place."""

    processes: Processes
    reading: int

    def slopes(self) -> Floats:
        """[points]: ∂reading/∂target, which turns the density of one into that of the other."""
        p, j = self.processes, self.reading
        moved = ([w + h * (i == j) for i, w in enumerate(p.inputs)] for h in (_STEP, -_STEP))
        up, down = (p.kernel(p.effects(inputs)) @ p.dual for inputs in moved)
        unwarp = p.warps[j].slope(p.points.values[j]) / p.warps[-1].slope(p.points.values[-1])
        return np.median((up - down)[..., 0] / (2 * _STEP) * unwarp, axis=0)

    def left_out(self) -> Floats:
        """An error in the reading is one in the target, over the slope between them."""
        return (-self.processes.left_out() / self.slopes()).clip(-1, 1)

    def predict(self, s: Floats) -> Floats:
        p, j = self.processes, self.reading
        inputs, wanted = list(map(Warp.__call__, p.warps, s)), p.warps[-1](s[j])
        without, gain = p.gain(p.effects(inputs), j)
        grid = p.effect(j, p.inputs[j], np.tile(_GRID, (len(wanted), 1)))
        misses = gain @ (grid * p.dual) + (without @ p.dual - wanted[..., None])
        inputs[j], slope, bend = _root(misses)
        mean, variance = p.predict(inputs)
        variances = np.array([variance + (mean - wanted) ** 2, p.noise(np.clip(s[j], 0, 1))])
        steepness = slope**2 + np.abs(bend) * np.sqrt(variances.sum(axis=0)) + 1e-12
        return _unwarped(p.warps[j], inputs[j], variances / steepness)


def _root(misses: Floats) -> tuple[Floats, Floats, Floats]:
    """[..., grid] -> where it is nearest 0, and its first two derivatives there.

    Past a turning point, a curve is another branch, so it is held level from there on.
    """
    middle = len(_GRID) // 2
    rising = misses * np.sign(misses[..., [middle * 3 // 2]] - misses[..., [middle // 2]])
    np.maximum.accumulate(rising[..., middle:], axis=-1, out=rising[..., middle:])
    np.minimum.accumulate(rising[..., middle::-1], axis=-1, out=rising[..., middle::-1])
    nearest = 1 + (np.abs(rising) + 1e-9 * np.abs(_GRID))[..., 1:-1].argmin(axis=-1)
    before, miss, after = np.take_along_axis(misses, nearest[..., None] + [-1, 0, 1], axis=-1).T
    slope, bend = (after - before) / (2 * _STEP), (after - 2 * miss + before) / _STEP**2
    at_root = np.copysign(np.sqrt(np.maximum(slope**2 - 2 * bend * miss, 1e-24)), slope)
    move = np.clip(-2 * miss / (slope + at_root), -_STEP, _STEP)
    return _GRID[nearest] + move.T, at_root.T, bend.T


def _unwarped(warp: Warp, mean: Floats, variances: Floats) -> Floats:
    spreads = np.minimum(np.sqrt(variances), 2)  # at most the whole warped range
    return np.array([warp.undo(mean), *(warp.undo(mean + spreads) - warp.undo(mean - spreads)) / 2])


Laws = dict[Direct | Inverse, float]  # each with its share of the evidence


class SensorLaw:
    """`means` has the set points, the most spread out first: inputs that vary, then targets.

    `weights` has the number of ordinary readings that each of them is worth.
    """

    def __init__(self, rows: Rows, settings: LawSettings, rng: np.random.Generator) -> None:
        self.settings, self.varying = settings, np.flatnonzero(np.ptp(rows.x, axis=0))
        x, weight = rows.x[:, self.varying], rows.weights / rows.weights.mean()
        nearest = _spread_out(averaged(x, rows.set_points, weight) / np.ptp(x, axis=0))
        table, labels = np.hstack([x, rows.y]), nearest[rows.set_points]
        self.means = averaged(table, labels, weight)
        self.weights = np.bincount(labels, weight).astype(float)
        self._lows = self.means.min(axis=0)
        self._spans = np.maximum(np.ptp(self.means, axis=0), _LEAST_SPAN * np.ptp(table, axis=0))
        # The covariance of a reading about its set point, unless distinct points were averaged.
        offsets = (table - self.means[labels]) / self._spans * np.sqrt(weight)[:, None]
        repeats = len(table) - len(nearest) if len(nearest) <= MOST_POINTS else np.inf
        self._scatter = offsets.T @ offsets / max(repeats, 1)
        inputs, targets = range(len(x.T)), range(len(x.T), len(table.T))
        self._laws = [self._laws_of([*inputs, target], rng) for target in targets]

    def _points(self, columns: list[int]) -> Points:
        """With the last of these columns as the response."""
        means, lows, spans = self.means[:, columns], self._lows[columns], self._spans[columns]
        scatter = self._scatter[np.ix_(columns, columns)]
        followed = scatter[-1, :-1] @ np.linalg.lstsq(scatter[:-1, :-1], scatter[-1, :-1], 1e-9)[0]
        most = FEW_LEVELS if len(columns) > 2 else 2  # three points alone are best bent by a warp
        found = [(levels(means[:, i]) - lows[i]) / spans[i] for i in range(len(columns) - 1)]
        few = {i: values for i, values in enumerate(found) if 1 < len(values) <= most}
        unexplained = max(scatter[-1, -1] - followed, 0.0)
        values = ((means - lows) / spans).T
        response, prior = values[-1], self.settings.prior
        at_an_end = max((response == end).sum() for end in (response.min(), response.max()))
        tied = bool(at_an_end > 1 + _TIED_SHARE * len(response))
        return Points(values, -lows / spans, few, self.weights, unexplained, prior, tied)

    def _laws_of(self, columns: list[int], rng: np.random.Generator) -> Laws:
        """The sampler's runs, dealt out to the two directions."""
        found, (j, inverse_runs) = Laws(), _reading(self.means.T[columns])
        plain = self._points(columns)
        swapped = self._points([*columns[:j], columns[-1], *columns[j + 1 : -1], j])
        for _ in range(inverse_runs * self.settings.inverses):
            particles, evidence = posterior(swapped.first(_SEARCHED_POINTS), rng)
            slopes = (inverse := Inverse(Processes(particles, swapped), j)).slopes()
            noise = np.median(inverse.processes.noise(swapped.values[-1])) ** 0.5
            if noise < _NOISIEST and (slopes / slopes.mean() > -_LEVEL_SLOPE).all():
                found[inverse] = evidence + np.log(np.abs(slopes[:_SEARCHED_POINTS])).sum()
        while len(found) < _RUNS:
            particles, evidence = posterior(plain.first(_SEARCHED_POINTS), rng)
            found[Direct(Processes(particles, plain))] = evidence
        shares = zip(found, softmax(np.divide(list(found.values()), _TEMPERATURE)), strict=True)
        return {law: share for law, share in shares if share > _LEAST_SHARE}

    def predict(self, x: Floats) -> Prediction:
        low, offset = np.split(self._lows, [len(self.varying)])
        span, scale = np.split(self._spans, [len(self.varying)])
        blocks = np.array_split((x[:, self.varying] - low) / span, -(-len(x) // _BLOCK_ROWS))
        answers = [np.hstack([self._pooled(laws, s.T) for s in blocks]) for laws in self._laws]
        mean, *spreads = np.transpose(answers, (1, 2, 0)) * scale
        return Prediction(mean + offset, *spreads)

    def left_out(self, target: int) -> Floats:
        """[points]: the size of the error in this target when each is left out in turn."""
        laws = self._laws[target]
        errors = [np.abs(law.left_out()).mean(axis=0) for law in laws]
        return np.average(errors, 0, list(laws.values())) * self._spans[len(self.varying) + target]

    def _pooled(self, laws: Laws, s: Floats) -> Floats:
        """[3, rows]: what the particles say together."""
        answers = [law.predict(s) for law in laws]
        counts = [answer.shape[1] for answer in answers]
        shares = np.repeat(np.divide(list(laws.values()), counts), counts) / sum(laws.values())
        means, *spreads = np.concatenate(answers, axis=1)
        own_std, noise = (shares @ np.sqrt(spreads)) ** 2
        weights = np.broadcast_to(shares[:, None], means.shape)
        for _ in range(self.settings.pooling):  # reweighted, as for a Student's t
            mean = np.average(means, axis=0, weights=weights)
            variance = own_std**2 + np.average((means - mean) ** 2, axis=0, weights=weights) + 1e-30
            weights = shares[:, None] / (1 + (means - mean) ** 2 / variance / 2)
        return np.array([mean, np.sqrt(variance), noise])


def _spread_out(x: Floats) -> Ints:
    """[points]: the nearest of those that are each farthest from the ones before, in that order."""
    first = np.square(x - x.mean(axis=0)).sum(axis=1) + len(x.T)
    most = min(len(x), MOST_POINTS)
    return farthest_first(lambda row: np.square(x - x[row]).sum(axis=1), first, most)[1]


def _reading(columns: Floats) -> tuple[int, int]:
    """The input that the last column follows best, and how many runs should try its inverse."""
    places = ranks(columns)
    places -= places.mean(axis=1, keepdims=True)
    reading = int(np.abs(np.linalg.lstsq(places[:-1].T, places[-1])[0]).argmax())
    # What a bench sets takes fewer values than what it reads.
    for distinct in (np.unique, levels):
        read, target = (len(distinct(values)) for values in columns[[reading, -1]])
        if max(read, target) > _CLEARLY_MORE * min(read, target):
            return reading, _RUNS if read > target else 0
    return reading, _RUNS - 1
