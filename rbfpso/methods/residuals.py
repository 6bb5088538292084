"""The predictive distribution of any design, built round its model where it has none of its own.

The mean is then the model. With r its residuals, scaled up to the validation error, and φ a few
terms chosen by forward selection, the noise σ follows Harvey's model of a variance ("Estimating
regression models with multiplicative heteroscedasticity", 1976):

    ln σ(z) = w·φ(z),    fitted by least squares to ln(|r| + σ / 5).

The model's own variance at scaled inputs z grows with the distance from the nearest row zⱼ:

    Σᵢ (sᵢ (zᵢ − zⱼᵢ) / 2)²  +  σ² · the leverage of z  −  what that comes to at a typical row,

where sᵢ is the standard deviation, over the rows, of the model's slope with input i. Either kind of
distribution is widened by what may lie between an input's levels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, product

import numpy as np

from rbfpso.fit.repeats import correlations
from rbfpso.fit.selection import ForwardSelection
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.between_levels import variance_between_levels
from rbfpso.methods.contract import Design, rms
from rbfpso.methods.predictive import RESOLUTION, Prediction
from rbfpso.model import Flags, Floats, Input, InputStage, Model, Network

_ROWS, _PROBES = 1200, 400  # enough for so small a network, and quick
_FEW_ROWS = 150  # a design's own distribution is slower to ask
_TYPICAL = 0.9  # the quantile of the rows' own ignorance that the held-out error already covers
_TWINS = 0.9  # a correlation
_DRIFT = 0.5  # of a slope's swing over the rows: how wrong it may be away from them
_THIN = 0.35  # of the widest spread: along such a direction, the rows leave the box empty
MOST_TERMS = 12  # of a deviation, since the bars run on the chip too
_WIDTHS = (0.1, 0.25, 0.6)  # of the candidate bells, in half-ranges: from a spike to a trend
_NARROWEST = 0.001  # a width: the bars store theirs to three decimals
_ROUND_BELLS = 120  # candidates, each of up to three inputs
_CENTRES = 27  # of the ridges, shared out among the inputs
_REACH = 1.2  # half-ranges from the middle: the bars must also be right just outside the range
_SIGNIFICANT = 9.0  # the z² that a term of the noise needs, being the best of many
WALL = 6  # z to this power is flat among the rows and steep beyond them
_LEAST_SUPPORT = 3.0  # rows: a bell that covers so few tells nothing of the noise
_FEW_ERRORS = 50  # with so many, their quantile and their RMS are trusted alike
_COVERED = 0.95  # of the errors, by two deviations
_SMALL_ERROR = 0.2  # deviations: added under a logarithm, which would magnify the lucky errors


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
        self.inputs = tuple(map(_centred, model.inputs))
        self.scaling, self.rows = InputStage(self.inputs), len(sample.x)
        self._z = z = self.scaling.forward(sample.x.T)
        # A fit may have read either of two inputs that move together. Lags always do.
        twins = np.eye(len(z), dtype=bool) if model.dynamics else correlations(sample.x) > _TWINS
        self._read = read = twins @ model.network.used_inputs
        read[0] |= not read.any()
        self.points = np.hstack([z, probes(z, read, _PROBES, rng)])
        self.pool = _pool(z, self.points[:, self.rows :][:, :_ROUND_BELLS], read, rng)
        self.errors = None  # [rows, outputs]: the size of error that each would have if held out
        if design.predictive is None:
            y = model.forward(sample.x)[0]
            misses = np.abs(model.errors(y, sample.y)) + RESOLUTION * model.spans_at(y)
            self.errors = misses * _optimism(design, self._data)
            self._noise = _noise(self.pool, z, self.errors / target_units(model, y))
            # A fit shows how far its slopes swing, but not which of two twins they belong to.
            self._swings = (model.network.jacobian(z).std(axis=2)[:, None] * twins).max(axis=2)

    def __call__(self, x: Floats) -> Prediction:
        mean, model_std, noise = (self._design.predictive or self._from_residuals)(x)
        between = variance_between_levels(self._design, self._data, x)
        finest = RESOLUTION * self._design.model.spans_at(np.abs(mean))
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


def _centred(column: Input) -> Input:
    """With the widest limits, and a range of ±1 even if the model measures it from its zero."""
    if column.offset == column.range[0] == 0 and not column.period:
        return Input.spanning(column.name, *column.range)
    return column.for_degree(1)


def _optimism(design: Design, data: TrainingSet) -> Floats:
    """[outputs]: how many times the training error a new row's is."""
    model, rows = design.model, data.rows
    held_out = np.fmin(design.errors.get("one_step", design.validation_rmse), model.spans)
    measured = np.maximum(held_out / (rows.rmse(model) + RESOLUTION * model.spans), 1)
    if data.given_validation is not None or data.dynamics or data.rows.time_series:
        return measured
    # Folds are fitted on fewer rows and with less care, so they overstate it. Akaike's final
    # prediction error forgets how the parameters were chosen, so it understates it.
    share = min(model.parameters, rows.y.size - 1) / rows.y.size
    return np.sqrt(measured * np.minimum(np.sqrt((1 + share) / (1 - share)), measured))


def target_units(model: Model, y: Floats) -> Floats:
    """[rows, outputs]: ∂y/∂t at these values, as if there were no bounds."""
    return model.spans_at(y) * [column.scale / column.warped_span for column in model.outputs]


def probes(z: Floats, moving: Flags, count: int, rng: np.random.Generator) -> Floats:
    """[inputs, count]: rows moved some of the way to a random place in or just past the box."""
    rows = z[:, rng.integers(z.shape[1], size=count)]
    moved = moving[:, None] & (rng.random(rows.shape) < rng.uniform(0, 2, count))
    way = np.minimum(rng.uniform(0, 2, count), 1)
    return rows + moved * way * (rng.uniform(-_REACH, _REACH, rows.shape) - rows)


def _pool(z: Floats, places: Floats, read: Flags, rng: np.random.Generator) -> Network:
    """The candidates: powers, ridges across each input and thin direction, and round bells."""
    axes = np.eye(len(z))[read]
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z[read])))
    thin = directions.T[variances < _THIN**2 * variances[-1]]
    features = np.vstack([axes, thin.round(3) @ axes])
    alone = np.eye(len(features), dtype=bool)
    nodes = []  # each is the features that it reads, its centre and its width
    for k in range(len(axes)):
        steps = np.linspace(-1, 1, 2 + _CENTRES // len(axes))
        nodes += [(alone[k], centre, width) for centre, width in product(steps, _WIDTHS)]
    for k, values in enumerate(features @ z):
        # The rows' own spread, and its doublings up to the size of the box.
        narrowest = max(values.std(), _NARROWEST)
        widths = narrowest * 2.0 ** np.arange(2 - np.log2(narrowest))
        nodes += [(alone[k], values.mean(), width) for width in widths]
    if len(axes) > 1:
        for centre, width in zip((features @ places).T, cycle(_WIDTHS), strict=False):
            read_by_it = rng.permutation(len(axes))[:3]
            nodes.append((alone[read_by_it].any(axis=0), centre, width))
    centres = np.array([terms * centre for terms, centre, _ in nodes]).round(3)
    widths = np.array([np.where(terms, width, np.inf) for terms, _, width in nodes]).round(3)
    monomials = tuple((i,) * n for n in (1, 2, WALL) for i in np.flatnonzero(read).tolist())
    tail = np.zeros(1), monomials, np.zeros(len(monomials))
    return Network(centres, widths, np.zeros((len(nodes), 1)), *tail, features, "compact")


def _noise(pool: Network, z: Floats, errors: Floats) -> Callable[[Floats], Floats]:
    """σ, [points, outputs], as a function of scaled inputs, from the errors at the rows z."""
    columns, sigma = pool.basis(z), errors.mean(axis=0, keepdims=True)
    for _ in range(2):  # the first round shows which errors are small for where they are
        logs = np.log(errors + _SMALL_ERROR * sigma)
        selection = ForwardSelection(columns.astype(np.float32), logs, _LEAST_SUPPORT, MOST_TERMS)
        selection.extend(_significance, 0, MOST_TERMS)
        chosen, weights = [0, *selection.chosen], selection.weights()
        sigma = np.exp(columns[chosen].T @ weights)
    factor, ends = calibration(errors / sigma), np.log([sigma.min(axis=0), sigma.max(axis=0)])
    return lambda points: factor * np.exp(np.clip(pool.basis(points)[chosen].T @ weights, *ends))


def _significance(selection: ForwardSelection) -> Floats:
    variance = selection.residuals(len(selection)).var(axis=1).sum()
    return selection.gains() - _SIGNIFICANT * variance


def _ignorance(points: Floats, rows: int, swings: Floats, noise: Floats) -> Floats:
    """[points]: the variance beyond that at a typical row. The first points are the rows.

    On the way from the nearest row, each slope may be wrong by a share of its swing. Even a
    plane, whose slopes have none, errs by the noise times the root of a point's leverage.
    """
    scaled = points * _DRIFT * swings[:, None]
    known = scaled[:, : min(rows, _PROBES)]
    squares = np.vecdot(known.T, known.T) - 2 * scaled.T @ known
    np.fill_diagonal(squares, np.inf)  # a row is not its own neighbour
    centred = points - points[:, :rows].mean(axis=1, keepdims=True)
    scatter = centred[:, :rows] @ centred[:, :rows].T + noise.min() ** 2 * np.eye(len(points))
    leverage = (centred * (np.linalg.pinv(scatter, hermitian=True) @ centred)).sum(axis=0)
    variance = squares.min(axis=1) + np.vecdot(scaled.T, scaled.T) + noise**2 * leverage
    return np.maximum(variance - np.quantile(variance[:rows], _TYPICAL), 0)


def calibration(ratios: Floats) -> Floats:
    """[outputs]: the factor that puts 95% of errors within 2σ. Few rows tell only their RMS."""
    share = len(ratios) / (len(ratios) + _FEW_ERRORS)
    return share * np.quantile(ratios, _COVERED, axis=0) / 2 + (1 - share) * rms(ratios)
