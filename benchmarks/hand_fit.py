"""What an engineer fits to a calibration table by hand: the yardstick for calibration.py and
measured_tables.py. Each figure is that of the best of several fits, picked in hindsight.
"""

from functools import partial
from itertools import product

import numpy as np
from scipy.cluster.hierarchy import fclusterdata
from scipy.interpolate import CubicSpline, PchipInterpolator, make_interp_spline
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel


def averaged(x, y):
    """One row for each set point: readings within 1% of one another on every input are repeats."""
    labels = fclusterdata(x / np.ptp(x, axis=0), 0.01, "distance", "chebyshev")
    return _means(x, y, labels)


def _means(x, y, labels):
    table = np.column_stack([x, y])
    means = np.array([table[labels == label].mean(axis=0) for label in np.unique(labels)])
    return means[:, :-1], means[:, -1]


def polynomial(x, y, between):
    """Least squares, with the degrees, and the cap on their sum, that leave-one-out prefers."""
    u, v = ((a - x.mean(axis=0)) / np.ptp(x, axis=0) * 2 for a in (x, between))
    levels = 1 + (np.diff(np.sort(u, axis=0), axis=0) > 0.04).sum(axis=0)
    levels = np.where(levels > 1, levels, len(u))  # an input with no gaps has a level in every row
    points = len(np.unique(u.round(1), axis=0))
    fits = []
    for degrees in product(*(range(1, min(n, 10 if len(levels) < 3 else 5)) for n in levels)):
        every = np.array(list(product(*(range(degree + 1) for degree in degrees))))
        for cap in range(max(degrees), sum(degrees) + 1):
            powers = every[every.sum(axis=1) <= cap]
            if len(powers) < points:
                q, r = np.linalg.qr((u[:, None] ** powers).prod(axis=2))
                left_out = (y - q @ (q.T @ y)) / np.maximum(1 - (q * q).sum(axis=1), 1e-9)
                fits.append((np.mean(left_out**2), powers, np.linalg.lstsq(r, q.T @ y)[0]))
    _, powers, weights = min(fits, key=lambda fit: fit[0])
    return (v[:, None] ** powers).prod(axis=2) @ weights


def worst_error(x, y, between, truth):
    """That of the best, in hindsight, of a polynomial and, for one input, two splines."""
    x, y = averaged(x, y)
    answers = [polynomial(x, y, between)]
    if x.shape[1] == 1:
        order = np.argsort(x[:, 0])
        splines = (kind(x[order, 0], y[order]) for kind in (CubicSpline, PchipInterpolator))
        answers += [spline(between[:, 0]) for spline in splines]
    return min(np.abs(answer - truth).max() for answer in answers)


def gaussian_process(x, y, between):
    """Matérn 5/2 with a length for each input, and white noise, by maximum likelihood."""
    u, v = ((a - x.mean(axis=0)) / x.std(axis=0) for a in (x, between))
    kernel = ConstantKernel() * Matern(np.ones(len(x.T)), nu=2.5) + WhiteKernel(1e-3, (1e-10, 1))
    process = GaussianProcessRegressor(
        kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0
    )
    return process.fit(u, y).predict(v)


def curves(x, y, between):
    """A spline, PCHIP and straight segments, each also on logarithmic axes where those exist."""
    x, y = _means(x, y, x[:, 0])
    plain, log = (np.asarray, np.asarray), (np.log, np.exp)
    axes = ([plain, log] if values.min() > 0 else [plain] for values in (x, y))
    for (to_x, _), (to_y, from_y) in product(*axes):
        for kind in (CubicSpline, PchipInterpolator, partial(make_interp_spline, k=1)):
            yield from_y(kind(to_x(x[:, 0]), to_y(y))(to_x(between[:, 0])))


def best_rmse(x, y, between, truth):
    """That of the best of a polynomial, a Gaussian process and, for one input, all the curves."""
    target_was_set = len(np.unique(y)) <= len(y) / 3
    means = _means(x, y, y) if target_was_set else averaged(x, y)
    answers = [gaussian_process(x, y, between)]
    if (wide := (x.max(axis=0) > 10 * x.min(axis=0)) & (x.min(axis=0) > 0)).any():
        logs, logs_between = (np.log(a, out=a.copy(), where=wide) for a in (x, between))
        answers.append(gaussian_process(logs, y, logs_between))
    if len(means[1]) > len(x.T) + 1:
        answers.append(polynomial(*means, between))
    if x.shape[1] == 1:
        answers += [*curves(x, y, between), *curves(*means, between)]
    return np.nanmin([np.sqrt(np.mean((answer - truth) ** 2)) for answer in answers])
