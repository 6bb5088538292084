"""Error bars: a second, tiny network that predicts the standard deviation of a new measurement.

Its variance has two parts. The noise is regressed on the residuals, which are first scaled to the
held-out error. The ignorance grows with the distance from the rows. On a table of few points, the
teacher gives both. The log of their sum is then fitted by forward selection among bells and powers.
"""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from rbfpso.fit.repeats import correlations
from rbfpso.fit.selection import ForwardSelection
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.between_levels import variance_between_levels
from rbfpso.methods.contract import Design, rms
from rbfpso.model import Flags, Floats, InputStage, Model, Network, Output

_ROWS, _NEIGHBOURS, _PROBES = 1200, 300, 400  # enough for so small a network, and quick
_TAUGHT_ROWS = 150  # a teacher is slower to ask
_TYPICAL = 0.9  # the quantile of the rows' own ignorance that the held-out error already covers
_TWINS = 0.9  # a correlation
_DRIFT = 0.5  # of a slope's swing over the rows: how wrong it may be away from them
_THIN = 0.35  # of the widest spread: along such a direction, the rows leave the box empty
_NOISE_TERMS, _TERMS = 6, 12  # at most, since the bars run on the chip too
_SIGNIFICANT = 9.0  # the z² that a term of the noise needs, being the best of many
_WORTHWHILE = 0.003  # the mean square of ln σ that each number stored must explain
_WALL, _WALL_HEIGHT = 6, 0.25  # z to this power in ln σ is flat among the rows and steep beyond
_LEAST_SUPPORT = 3.0  # rows: a bell that covers so few tells nothing of the noise
_SMALL_ERROR = 0.2  # deviations: added under a log, which would magnify the lucky errors
_RIDGE = 1e-4  # for each row: the candidates overlap, and their weights would cancel
_RESOLUTION = 1e-7  # of a target's range: no bar is finer than float32


def with_error_bars(design: Design, data: TrainingSet) -> Model:
    """The design's model with its bars. `data` is what the design was made from."""
    model, rng = design.model, np.random.default_rng(0)
    data = replace(data, rows=design.kept(data.rows))
    sample = data.rows.take(rng.permutation(len(data))[: _TAUGHT_ROWS if design.belief else _ROWS])
    inputs = tuple(column.for_degree(1) for column in model.inputs)
    scaling, rows = InputStage(inputs), len(sample.x)
    z = scaling.forward(sample.x.T)
    # A fit may have read either of two inputs that move together. Lags always do.
    twins = np.eye(len(z), dtype=bool) if model.dynamics else correlations(sample.x) > _TWINS
    read = twins @ model.network.used_inputs
    read[0] |= not read.any()
    points = np.hstack([z, probes(z, read, _PROBES, rng)])  # the rows come first
    pool = _pool(z, points[:, rows:], read, rng)
    columns, x = pool.basis(points), scaling.unscaled(points).T
    y = model.forward(x)[0]
    finest = _RESOLUTION * model.spans_at(y)

    if design.belief:
        mean, std = design.belief(x)
        noise = sigma = np.hypot(std, y - mean) + finest
    else:
        errors = (np.abs(sample.y - y[:rows]) + finest[:rows]) * _optimism(design, data)
        units = target_units(model, y)
        noise = _noise(columns, errors / units[:rows])
        # A fit shows how far its slopes swing, but not which of two twins they belong to.
        swings = (model.network.jacobian(z).std(axis=2)[:, None] * twins).max(axis=2)
        ignorance = map(partial(_ignorance, points[read], rows), swings[:, read], noise.T)
        variance = units**2 * (noise**2 + np.transpose(list(ignorance)))
        variance[rows:] += variance_between_levels(data, model, x[rows:])
        noise, sigma = units * noise, np.sqrt(variance)
    least = noise.min(axis=0)
    weights = _distilled(pool, columns, np.log(sigma / least))
    fitted = least * np.exp(np.maximum(columns[:, :rows].T @ weights, 0))
    factor = 1.0 if design.belief else _calibration(errors / fitted)
    most = np.maximum(model.spans, 20 * factor * fitted.max(axis=0))
    outputs = tuple(map(_output, model.output_names, factor * least, most))
    return replace(model, error_bars=Model(inputs, outputs, _pruned(pool, weights.round(3))))


def _optimism(design: Design, data: TrainingSet) -> Floats:
    """[outputs]: how many times the training error a new row's is."""
    model, rows = design.model, data.rows
    held_out = np.fmin(design.errors.get("one_step", design.validation_rmse), model.spans)
    measured = np.maximum(held_out / (rows.rmse(model) + _RESOLUTION * model.spans), 1)
    if data.given_validation is not None or data.dynamics or data.rows.is_log:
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
    monomials = tuple((i,) * n for n in (1, 2, 3, _WALL) for i in np.flatnonzero(read).tolist())
    tail = np.zeros(1), monomials, np.zeros(len(monomials))
    return Network(centres, widths, np.zeros((len(nodes), 1)), *tail, features, "compact")


def _noise(columns: Floats, errors: Floats) -> Floats:
    """[points, outputs]: σ, from the columns that its log needs. The first points have `errors`."""
    rows, sigma = len(errors), errors.mean(axis=0, keepdims=True)
    for _ in range(2):  # the first round shows which errors are small for where they are
        logs = np.log(errors + _SMALL_ERROR * sigma[:rows])
        selection = ForwardSelection(
            columns[:, :rows].astype(np.float32), logs, _LEAST_SUPPORT, _NOISE_TERMS
        )
        selection.extend(_significance, 0, _NOISE_TERMS)
        sigma = np.exp(columns[[0, *selection.chosen]].T @ selection.weights())
    sigma = np.clip(sigma, sigma[:rows].min(axis=0), sigma[:rows].max(axis=0))
    return sigma * _calibration(errors / sigma[:rows])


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


def _distilled(pool: Network, columns: Floats, labels: Floats) -> Floats:
    """[columns, outputs]: weights for the walls, and for others that are worth storing."""
    weights = np.zeros((len(columns), labels.shape[1]))
    walls = [1 + k for k, monomial in enumerate(pool.monomials) if len(monomial) == _WALL]
    weights[walls] = _WALL_HEIGHT
    terms = pool.terms @ np.count_nonzero(pool.feature_map, axis=1)
    prices = np.append(np.ones(1 + len(pool.monomials)), 1 + terms) * _WORTHWHILE * labels.size
    prices[walls] = np.inf
    left = labels - columns.T @ weights
    selection = ForwardSelection(columns.astype(np.float32), left, _RIDGE * len(labels), _TERMS)
    selection.extend(lambda so_far: so_far.gains() / prices - 1, 0, _TERMS)
    weights[[0, *selection.chosen]] = selection.weights()
    return weights


def _calibration(ratios: Floats) -> Floats:
    """[outputs]: the factor that puts 95% of errors within 2σ. Few rows tell only their RMS."""
    share = len(ratios) / (len(ratios) + 50)
    return share * np.quantile(ratios, 0.95, axis=0) / 2 + (1 - share) * rms(ratios)


def _output(name: str, least: float, most: float) -> Output:
    low, high = np.array([least, most], np.float32).tolist()
    return Output(f"{name}_std", (low, high), low, 1.0, log=True, bounds=(low, high))


def _pruned(pool: Network, weights: Floats) -> Network:
    """The candidates that have a weight, and the features that they read."""
    bias, coefficients, heights = np.split(weights, [1, 1 + len(pool.monomials)])
    powers, nodes = np.flatnonzero(coefficients.any(axis=1)), heights.any(axis=1)
    features = pool.terms[nodes].any(axis=0)
    places, projection = np.ix_(nodes, features), pool.feature_map[features]
    layer = pool.centres[places], pool.widths[places], heights[nodes]
    tail = bias[0], tuple(pool.monomials[k] for k in powers), coefficients[powers]
    if not nodes.any():
        return Network.polynomial(pool.n_inputs, tail[1], np.vstack([bias, tail[2]]))
    return Network(*layer, *tail, projection, "compact")
