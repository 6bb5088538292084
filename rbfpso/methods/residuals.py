"""The predictive distribution of any design, built round its model where it has none of its own.

The mean is then the model. The log of the noise is regressed on the model's residuals, which are
first scaled up to the held-out error. The model's own variance grows with the distance from the
rows. Either kind of distribution is widened by what may lie between an input's levels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from rbfpso.fit.repeats import correlations
from rbfpso.fit.selection import ForwardSelection
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.between_levels import variance_between_levels
from rbfpso.methods.contract import Design, rms
from rbfpso.methods.predictive import Prediction
from rbfpso.model import Flags, Floats, InputStage, Model, Network

_ROWS, _NEIGHBOURS, _PROBES = 1200, 300, 400  # enough for so small a network, and quick
_FEW_ROWS = 150  # a design's own distribution is slower to ask
_TYPICAL = 0.9  # the quantile of the rows' own ignorance that the held-out error already covers
_TWINS = 0.9  # a correlation
_DRIFT = 0.5  # of a slope's swing over the rows: how wrong it may be away from them
_THIN = 0.35  # of the widest spread: along such a direction, the rows leave the box empty
_NOISE_TERMS = 6  # at most, since the bars run on the chip too
_SIGNIFICANT = 9.0  # the z² that a term of the noise needs, being the best of many
WALL = 6  # z to this power is flat among the rows and steep beyond them
_LEAST_SUPPORT = 3.0  # rows: a bell that covers so few tells nothing of the noise
_SMALL_ERROR = 0.2  # deviations: added under a log, which would magnify the lucky errors
_RESOLUTION = 1e-7  # of a target's range: no error is finer than float32


class Distribution:
    """Called with inputs, [rows, inputs], it gives their Prediction.

    `data` is what the design was made from. `points`, [inputs, points], are scaled inputs at which
    it is worth knowing: the first `rows` are measured, and the rest are in and around their box.
    `pool` has the bells and powers that a deviation's logarithm may be made of.
    """

    def __init__(self, design: Design, data: TrainingSet) -> None:
        model, rng = design.model, np.random.default_rng(0)
        self._design, self._data = design, replace(data, rows=design.kept(data.rows))
        most = _FEW_ROWS if design.predictive else _ROWS
        sample = self._data.rows.take(rng.permutation(len(self._data))[:most])
        self.inputs = tuple(column.for_degree(1) for column in model.inputs)
        self.scaling, self.rows = InputStage(self.inputs), len(sample.x)
        self._z = z = self.scaling.forward(sample.x.T)
        # A fit may have read either of two inputs that move together. Lags always do.
        twins = np.eye(len(z), dtype=bool) if model.dynamics else correlations(sample.x) > _TWINS
        self._read = read = twins @ model.network.used_inputs
        read[0] |= not read.any()
        self.points = np.hstack([z, probes(z, read, _PROBES, rng)])
        self.pool = _pool(z, self.points[:, self.rows :], read, rng)
        self.errors = None  # [rows, outputs]: the size of error that each would have if held out
        if design.predictive is None:
            y = model.forward(sample.x)[0]
            misses = np.abs(model.errors(y, sample.y)) + _RESOLUTION * model.spans_at(y)
            self.errors = misses * _optimism(design, self._data)
            self._noise = _noise(self.pool, z, self.errors / target_units(model, y))
            # A fit shows how far its slopes swing, but not which of two twins they belong to.
            self._swings = (model.network.jacobian(z).std(axis=2)[:, None] * twins).max(axis=2)

    def __call__(self, x: Floats) -> Prediction:
        mean, model_std, noise = (self._design.predictive or self._from_residuals)(x)
        between = variance_between_levels(self._design, self._data, x)
        finest = _RESOLUTION * self._design.model.spans_at(np.abs(mean))
        return Prediction(mean, np.sqrt(model_std**2 + between), noise + finest)

    def _from_residuals(self, x: Floats) -> Prediction:
        model, read = self._design.model, self._read
        y, points = model.forward(x)[0], np.hstack([self._z, self.scaling.forward(x.T)])
        noise, units = self._noise(points), target_units(model, y)
        ignorance = map(
            partial(_ignorance, points[read], self.rows), self._swings[:, read], noise.T
        )
        model_std = np.sqrt(np.transpose(list(ignorance)))
        return Prediction(y, units * model_std[self.rows :], units * noise[self.rows :])


def _optimism(design: Design, data: TrainingSet) -> Floats:
    """[outputs]: how many times the training error a new row's is."""
    model, rows = design.model, data.rows
    held_out = np.fmin(design.errors.get("one_step", design.validation_rmse), model.spans)
    measured = np.maximum(held_out / (rows.rmse(model) + _RESOLUTION * model.spans), 1)
    if data.given_validation is not None or data.dynamics or data.rows.time_series:
        return measured
    # Folds are fitted on fewer rows and with less care, so they overstate it. Akaike's final
    # prediction error forgets how the parameters were chosen, so it understates it.
    share = min(model.parameters / rows.y.size, 0.9)
    return np.sqrt(measured * np.minimum(np.sqrt((1 + share) / (1 - share)), measured))


def target_units(model: Model, y: Floats) -> Floats:
    """[rows, outputs]: ∂y/∂t at these values, as if there were no bounds."""
    return model.spans_at(y) * [column.scale / column.warped_span for column in model.outputs]


def probes(z: Floats, moving: Flags, count: int, rng: np.random.Generator) -> Floats:
    """[inputs, count]: rows moved some of the way to a random place in or just past the box."""
    rows = z[:, rng.integers(z.shape[1], size=count)]
    moved = moving[:, None] & (rng.random(rows.shape) < rng.uniform(0.3, 2, count))
    way = np.minimum(rng.uniform(0, 2, count), 1)
    return rows + moved * way * (rng.uniform(-1.2, 1.2, rows.shape) - rows)


def _pool(z: Floats, places: Floats, read: Flags, rng: np.random.Generator) -> Network:
    """The candidates: powers, ridges across each input and thin direction, and round bells."""
    axes = np.eye(len(z))[read]
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z[read])))
    thin = directions.T[variances < _THIN**2 * variances[-1]][:8]
    features = np.vstack([axes, (thin * (np.abs(thin) > 0.02)).round(3) @ axes])
    alone = np.eye(len(features), dtype=bool)
    nodes = []
    for k, values in enumerate(features @ z):
        steps = np.linspace(-1, 1, (3 + 2 * (12 // len(axes))) * (k < len(axes)))
        nodes += [(alone[k], c, w) for c, w in product(steps, (0.1, 0.25, 0.6))]
        nodes += [(alone[k], values.mean(), w) for w in values.std() * 2.0 ** np.arange(6) + 1e-3]
    if len(axes) > 1:
        for centre, width in zip((features @ places).T, [0.2, 0.35, 0.6] * 40, strict=False):
            nodes.append((alone[rng.permutation(len(axes))[:3]].any(axis=0), centre, width))
    centres = np.array([terms * centre for terms, centre, _ in nodes]).round(3)
    widths = np.array([np.where(terms, width, np.inf) for terms, _, width in nodes]).round(3)
    monomials = tuple((i,) * n for n in (1, 2, 3, WALL) for i in np.flatnonzero(read).tolist())
    tail = np.zeros(1), monomials, np.zeros(len(monomials))
    return Network(centres, widths, np.zeros((len(nodes), 1)), *tail, features, "compact")


def _noise(pool: Network, z: Floats, errors: Floats) -> Callable[[Floats], Floats]:
    """σ, [points, outputs], as a function of scaled inputs, from the errors at the rows z."""
    columns, sigma = pool.basis(z), errors.mean(axis=0, keepdims=True)
    for _ in range(2):  # the first round shows which errors are small for where they are
        logs = np.log(errors + _SMALL_ERROR * sigma)
        selection = ForwardSelection(columns.astype(np.float32), logs, _LEAST_SUPPORT, _NOISE_TERMS)
        selection.extend(_significance, 0, _NOISE_TERMS)
        chosen, weights = [0, *selection.chosen], selection.weights()
        sigma = np.exp(columns[chosen].T @ weights)
    factor, ends = calibration(errors / sigma), np.log([sigma.min(axis=0), sigma.max(axis=0)])
    return lambda points: factor * np.exp(np.clip(pool.basis(points)[chosen].T @ weights, *ends))


def _significance(selection: ForwardSelection) -> Floats:
    variance = selection.residuals(len(selection)).var(axis=1).sum()
    return selection.gains() - _SIGNIFICANT * max(variance, 0.25)


def _ignorance(points: Floats, rows: int, swings: Floats, noise: Floats) -> Floats:
    """[points]: the variance beyond that at a typical row. The first points are the rows.

    On the way from the nearest row, each slope may be wrong by a share of its swing. Even a
    plane, whose slopes have none, errs by the noise times the root of a point's leverage.
    """
    scaled = points * _DRIFT * swings[:, None]
    known = scaled[:, : min(rows, _NEIGHBOURS)]
    squares = np.vecdot(known.T, known.T) - 2 * scaled.T @ known
    np.fill_diagonal(squares, np.inf)  # a row is not its own neighbour
    centred = points - points[:, :rows].mean(axis=1, keepdims=True)
    scatter = centred[:, :rows] @ centred[:, :rows].T + noise.min() ** 2 * np.eye(len(points))
    leverage = (centred * (np.linalg.pinv(scatter, hermitian=True) @ centred)).sum(axis=0)
    variance = squares.min(axis=1) + np.vecdot(scaled.T, scaled.T) + noise**2 * leverage
    return np.maximum(variance - np.quantile(variance[:rows], _TYPICAL), 0)


def calibration(ratios: Floats) -> Floats:
    """[outputs]: the factor that puts 95% of errors within 2σ. Few rows tell only their RMS."""
    share = len(ratios) / (len(ratios) + 50)
    return share * np.quantile(ratios, 0.95, axis=0) / 2 + (1 - share) * rms(ratios)
