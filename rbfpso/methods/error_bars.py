"""Error bars: a second, tiny network that predicts the standard deviation of a new measurement.

That deviation σ comes from the design's predictive distribution, and includes the model's own
distance from that distribution's mean. ln σ is fitted by forward selection among bells and powers:

    ln(σ(z) / its least) ≈ w·φ(z) + Σᵢ zᵢ⁶ / 4,

at the rows and at probes in and around their box. The last term is a wall at each end of a range.
"""

from dataclasses import replace

import numpy as np

from rbfpso.fit.selection import ForwardSelection
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.contract import Design, rms
from rbfpso.methods.residuals import MOST_TERMS, WALL, Distribution, calibration
from rbfpso.model import Floats, Model, Network, Output

_WORTHWHILE = 0.003  # the mean square of ln σ that each number stored must explain
_WALL_HEIGHT = 0.25  # in ln σ at the ends of a range, from where it rises steeply
_RIDGE = 1e-4  # for each row: the candidates overlap, and their weights would cancel
_CEILING = 20.0  # times the widest bar at a row: far outside, a bar stops there or at the range
_MOST_WIDENING = 2.0  # for the peaks of σ that so few terms miss; more would blur all the rest


def with_error_bars(design: Design, data: TrainingSet) -> Model:
    """The design's model with its bars. `data` is what the design was made from."""
    model, distribution = design.model, Distribution(design, data)
    pool, points, rows = distribution.pool, distribution.points, distribution.rows
    columns, x = pool.basis(points), distribution.scaling.unscaled(points).T
    prediction = distribution(x)
    sigma = prediction.errors(model, x)
    least = (sigma if design.predictive else prediction.noise).min(axis=0)
    weights = _distilled(pool, columns, np.log(sigma / least))
    fitted = least * np.exp(np.maximum(columns.T @ weights, 0))
    # A fit to logarithms gives a geometric mean, so it is scaled to cover the errors again.
    if distribution.errors is None:
        inside = (np.abs(points) <= 1).all(axis=0) | (np.arange(len(x)) < rows)
        factor = rms((sigma / fitted)[inside]).clip(1, _MOST_WIDENING)
    else:
        factor = calibration(distribution.errors / fitted[:rows])
    most = np.maximum(model.spans, _CEILING * factor * fitted[:rows].max(axis=0))
    outputs = tuple(map(_output, model.output_names, factor * least, most))
    bars = Model(distribution.inputs, outputs, _pruned(pool, weights.round(3)))
    return replace(model, error_bars=bars)


def _distilled(pool: Network, columns: Floats, labels: Floats) -> Floats:
    """[columns, outputs]: weights for the walls, and for others that are worth storing."""
    weights = np.zeros((len(columns), labels.shape[1]))
    walls = [1 + k for k, monomial in enumerate(pool.monomials) if len(monomial) == WALL]
    weights[walls] = _WALL_HEIGHT
    terms = pool.terms @ np.count_nonzero(pool.feature_map, axis=1)
    prices = np.append(np.ones(1 + len(pool.monomials)), 1 + terms) * _WORTHWHILE * labels.size
    prices[walls] = np.inf
    left = labels - columns.T @ weights
    selection = ForwardSelection(columns.astype(np.float32), left, _RIDGE * len(labels), MOST_TERMS)
    selection.extend(lambda so_far: so_far.gains() / prices - 1, 0, MOST_TERMS)
    weights[[0, *selection.chosen]] = selection.weights()
    return weights


def _output(name: str, least: float, most: float) -> Output:
    return Output.exponential(f"{name}_std", least, most)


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
