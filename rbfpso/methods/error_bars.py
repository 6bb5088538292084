"""Error bars: a second, tiny network that predicts the standard deviation of a new measurement.

Its variance has two parts. The noise is regressed on the residuals, which are first scaled to the
held-out error. The ignorance is how much less a Gaussian process knows at a point than at the rows.
On a table of few points, its teacher gives both. The log of their sum is then fitted by forward
selection among bells and powers.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from rbfpso.fit.repeats import farthest_first
from rbfpso.fit.selection import ForwardSelection
from rbfpso.fit.splits import is_log
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.contract import Design
from rbfpso.model import Flags, Floats, InputStage, Model, Network, Output

_ROWS, _LANDMARKS, _PROBES = 1500, 128, 500  # enough for so small a network, and quick
_TAUGHT_ROWS = 150  # a teacher is slower to ask
_TYPICAL = 0.9  # the quantile of the rows' own ignorance that the held-out error already covers
_LENGTHS = 0.1, 2.0  # of the process, in half-ranges
_CAUTION = 2.0  # on its amplitude, as a fit shows only the bends that the rows happened to cross
_THIN = 0.35  # of the widest spread: along such a direction, the rows leave the box empty
_NOISE_TERMS, _IGNORANCE_TERMS = 6, 8  # at most, since the bars run on the chip too
_SIGNIFICANT = 9.0  # the z² that a term of the noise needs, being the best of many
_WORTHWHILE = 0.003  # the mean square of ln σ that each number stored must explain
_WALL = 6  # z to this power is flat among the rows and steep beyond them
_WALL_HEIGHTS = 0.05, 0.4  # however the rows lie, the bars at a limit are e³ times those inside
_LEAST_SUPPORT = 3.0  # rows: a bell that covers so few tells nothing of the noise
_POWER_BONUS = 1.5  # over a bell, which was also picked for its centre and width
_SMALL_ERROR = 0.2  # mean errors: added under a log, which would magnify the lucky ones
_OUTLIER = 6.0  # mean errors: a larger one counts as this
_RIDGE = 1e-4  # for each row: the candidates overlap, and their weights would cancel
_RESOLUTION = 1e-7  # of a target's range: no bar is finer than float32


def with_error_bars(design: Design, data: TrainingSet) -> Model:
    """The design's model with its bars. `data` is what the design was made from."""
    model, rows, rng = design.model, design.kept(data.rows), np.random.default_rng(0)
    sample = rng.permutation(len(rows.x))[: _TAUGHT_ROWS if design.belief else _ROWS]
    inputs = tuple(column.for_degree(1) for column in model.inputs)
    scaling, at_rows = InputStage(inputs), np.s_[:, : len(sample)]
    z = scaling.forward(rows.x[sample].T)
    read = _inputs_to_read(model, z)
    points = np.hstack([z, _probes(z, read, rng)])
    pool = _pool(z, points[:, len(sample) :], read, rng)
    columns, x = pool.basis(points), scaling.unscaled(points).T
    y = model.forward(x)[0]
    finest = _RESOLUTION * model.spans_at(y).T

    if design.belief:
        mean, std = design.belief(x)
        chosen, errors = [0], None
        noise = sigma = np.hypot(std, y - mean).T + finest
    else:
        errors = np.abs(rows.y[sample].T - y.T[at_rows]) + finest[at_rows]
        errors *= _optimism(design, data)[:, None]
        units = target_units(model, y).T
        chosen, noise = _noise(columns, 1 + len(pool.monomials), errors / units[at_rows])
        t, slopes = model.network.forward(z), model.network.jacobian(z)[:, read]
        ignorance = list(map(_ignorance, [points[read]] * len(t), t, slopes, noise[at_rows]))
        noise, sigma = units * noise, units * np.sqrt(noise**2 + ignorance)
    weights, least = _distilled(pool, columns, np.log(sigma), chosen), noise.min(axis=1)

    fitted = np.maximum(np.exp(weights.T @ columns[at_rows]), least[:, None])
    factor = 1.0 if errors is None else _calibration(errors / fitted)
    weights[0] -= np.log(least)
    most = np.maximum(model.spans, 20 * factor * fitted.max(axis=1))
    outputs = tuple(map(_output, model.output_names, factor * least, most))
    return replace(model, error_bars=Model(inputs, outputs, _pruned(pool, weights.round(3))))


def _optimism(design: Design, data: TrainingSet) -> Floats:
    """[outputs]: how many times the training error a new row's is."""
    model, rows = design.model, design.kept(data.rows)
    held_out = np.fmin(design.errors.get("one_step", design.validation_rmse), model.spans)
    measured = np.maximum(held_out / (rows.rmse(model) + _RESOLUTION * model.spans), 1)
    if data.given_validation is not None or data.dynamics or is_log(data):
        return measured
    # Folds are fitted on fewer rows and with less care, so they overstate it. Akaike's final
    # prediction error forgets how the parameters were chosen, so it understates it.
    share = min(model.parameters / rows.y.size, 0.9)
    return np.sqrt(measured * np.minimum(np.sqrt((1 + share) / (1 - share)), measured))


def target_units(model: Model, y: Floats) -> Floats:
    """[rows, outputs]: ∂y/∂t at these values, as if there were no bounds."""
    return model.spans_at(y) * [column.scale / column.warped_span for column in model.outputs]


def _inputs_to_read(model: Model, z: Floats) -> Flags:
    """Those in use and, without lags, any that the fit could ignore for moving with one in use."""
    used = model.network.used_inputs
    centred = z - z.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12
    twins = (np.abs(centred @ centred[used].T) > 0.9).any(axis=1)
    read = used if model.dynamics else used | twins
    return read if read.any() else np.arange(len(z)) == 0


def _probes(z: Floats, read: Flags, rng: np.random.Generator) -> Floats:
    """[inputs, probes]: rows moved some of the way to a random place in or just past the box."""
    rows = z[:, rng.integers(z.shape[1], size=_PROBES)]
    moved = read[:, None] & (rng.random(rows.shape) < rng.uniform(0.3, 2, _PROBES))
    way = np.minimum(rng.uniform(0, 2, _PROBES), 1)
    return rows + moved * way * (rng.uniform(-1.2, 1.2, rows.shape) - rows)


def _pool(z: Floats, probes: Floats, read: Flags, rng: np.random.Generator) -> Network:
    """The candidates: powers, ridges across each input and thin direction, and round bells."""
    axes = np.eye(len(z))[read]
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z[read])))
    thin = directions.T[variances < _THIN**2 * variances[-1]][:8]
    features = np.vstack([axes, (thin * (np.abs(thin) > 0.02)).round(3) @ axes])
    alone = np.eye(len(features), dtype=bool)
    nodes = []
    for k, values in enumerate(features @ z):
        places = np.linspace(-1, 1, (3 + 2 * (12 // len(axes))) * (k < len(axes)))
        nodes += [(alone[k], c, w) for c, w in product(places, (0.1, 0.25, 0.6))]
        nodes += [(alone[k], values.mean(), w) for w in values.std() * 2.0 ** np.arange(6) + 1e-3]
    if len(axes) > 1:
        for centre, width in zip((features @ probes).T, [0.2, 0.35, 0.6] * 40, strict=False):
            nodes.append((alone[rng.permutation(len(axes))[:3]].any(axis=0), centre, width))
    centres = np.array([terms * centre for terms, centre, _ in nodes]).round(3)
    widths = np.array([np.where(terms, width, np.inf) for terms, _, width in nodes]).round(3)
    monomials = tuple((i,) * n for n in (1, 2, 3, _WALL) for i in np.flatnonzero(read).tolist())
    tail = np.zeros(1), monomials, np.zeros(len(monomials))
    return Network(centres, widths, np.zeros((len(nodes), 1)), *tail, features, "compact")


def _least_squares(columns: Floats, labels: Floats) -> Floats:
    """[columns, outputs]. The first column is the bias. A ridge keeps the others small."""
    ridge = np.diag(np.arange(len(columns)) > 0) * _RIDGE * columns.shape[1]
    return np.linalg.solve(columns @ columns.T + ridge, columns @ labels.T)


def _noise(columns: Floats, powers: int, errors: Floats) -> tuple[list[int], Floats]:
    """The columns that ln σ needs, and σ at every point, by Fisher scoring on absolute errors."""
    pool = columns[:, : errors.shape[1]]
    lengths = np.vecdot(pool, pool) + _LEAST_SUPPORT
    chosen, weights = [0], np.log(errors.mean(axis=1))[None]
    for _ in range(_NOISE_TERMS):
        scores = np.log(errors / np.exp(weights.T @ pool[chosen]) + _SMALL_ERROR).T
        basis = np.linalg.qr(pool[chosen].T)[0]
        scores = (scores - basis @ (basis.T @ scores)) / np.maximum(scores.std(axis=0), 0.5)
        gains = ((pool @ scores) ** 2).mean(axis=1) / (lengths - ((pool @ basis) ** 2).sum(axis=1))
        if gains.max() < _SIGNIFICANT:
            break
        gains[:powers] *= _POWER_BONUS
        chosen.append(int(gains.argmax()))
        weights = np.vstack([weights, np.zeros(len(errors))])
        for _ in range(4):
            logs = weights.T @ pool[chosen]
            scores = np.minimum(errors / np.exp(logs), _OUTLIER)
            weights = _least_squares(pool[chosen], logs + scores - 1)
    sigma = np.exp(weights.T @ columns[chosen])
    seen = sigma[:, : errors.shape[1]]
    sigma = np.clip(sigma.T, seen.min(axis=1), seen.max(axis=1))
    return chosen, (sigma * _calibration(errors / seen)).T


def _ignorance(points: Floats, t: Floats, slopes: Floats, noise: Floats) -> Floats:
    """[points]: the variance beyond that at a typical row. The first points are the rows.

    The process has a linear kernel and a Matérn 5/2, whose amplitude and lengths are those of the
    fit's departure from a plane. It is conditioned on landmarks that stand for the nearest rows.
    """
    z = points[:, : len(t)]
    plane = np.vstack([np.ones(len(t)), z])
    bend = np.std(t - _least_squares(plane, t[None]).T @ plane) + np.median(noise)
    lengths = np.clip(bend * (5 / 3) ** 0.5 / (slopes.std(axis=1) + 1e-12), *_LENGTHS)
    scaled = points * (5**0.5 / lengths[:, None])
    norms = np.vecdot(scaled.T, scaled.T)

    def squares(row: int) -> Floats:
        return norms + norms[row] - 2 * scaled[:, row] @ scaled

    landmarks, nearest = farthest_first(
        lambda row: squares(row)[: len(t)], np.full(len(t), np.inf), _LANDMARKS, 1e-4
    )
    r = np.sqrt(np.maximum(list(map(squares, landmarks)), 0))
    counts = np.bincount(nearest, minlength=len(landmarks))
    amplitude = (_CAUTION * bend) ** 2
    kernel = amplitude * (1 + r + r * r / 3) * np.exp(-r) + 1 + z[:, landmarks].T @ points
    nugget = noise[landmarks] ** 2 / np.maximum(counts, 1) + 1e-11
    root = dtrtri(dpotrf(kernel[:, landmarks] + np.diag(nugget), lower=True)[0], lower=True)[0]
    explained = root @ kernel
    variance = amplitude + 1 + (points**2).sum(axis=0) - (explained**2).sum(axis=0)
    held_out = variance[: len(t)].copy()
    left_out = 1 / (root**2).sum(axis=0) - nugget
    held_out[landmarks] = np.where(counts > 1, held_out[landmarks], left_out)
    return np.maximum(variance - np.quantile(held_out, _TYPICAL), 0)


def _distilled(pool: Network, columns: Floats, labels: Floats, chosen: list[int]) -> Floats:
    """[columns, outputs]: weights for the chosen, the walls, and others that are worth storing."""
    walls = [1 + k for k, monomial in enumerate(pool.monomials) if len(monomial) == _WALL]
    given = np.isin(np.arange(len(columns)), [*chosen[1:], *walls])
    terms = pool.terms @ np.count_nonzero(pool.feature_map, axis=1)
    prices = np.append(np.ones(1 + len(pool.monomials)), 1 + terms) * _WORTHWHILE * labels.size
    most = given.sum() + _IGNORANCE_TERMS
    selection = ForwardSelection(
        columns.astype(np.float32), labels.T, _RIDGE * labels.shape[1], most
    )
    selection.extend(lambda _: given.astype(float), 0, most)
    selection.extend(lambda so_far: so_far.gains() / prices - 1, 0, most)
    chosen, weights = [0, *selection.chosen], np.zeros((len(columns), len(labels)))
    weights[chosen] = _least_squares(columns[chosen], labels)
    weights[walls] = np.clip(weights[walls], *_WALL_HEIGHTS)
    others = [k for k in chosen if k not in walls]
    weights[others] = _least_squares(columns[others], labels - weights[walls].T @ columns[walls])
    return weights


def _calibration(ratios: Floats) -> Floats:
    """[outputs]: the factor that puts 95% of errors within 2σ. Few rows tell only their RMS."""
    share = ratios.shape[1] / (ratios.shape[1] + 50)
    rms = np.sqrt(np.mean(ratios**2, axis=1))
    return share * np.quantile(ratios, 0.95, axis=1) / 2 + (1 - share) * rms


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
