"""What a control engineer tries first on a log: linear models and polynomial NARX.

`train` and `test` are evenly sampled arrays with the target last. Each kind picks its own orders on
the last 30% of `train`, and is then fitted to all of it.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter, lfiltic

Run = Callable[[np.ndarray, int], np.ndarray]  # a log and its warm-up -> the free run

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16)
MOST_OUTPUT_ERROR_ORDERS = 6
NARX_SHAPES = tuple(product((1, 2, 3, 5), (2, 3), (8, 15, 30)))  # order, degree and terms
MOST_NARX_CANDIDATES = 2000
FITTED_SHARE = 0.7
ROWS_PER_WEIGHT = 5


def regressors(log: np.ndarray, order: int) -> np.ndarray:
    """Past outputs, then present and past inputs, then a constant."""
    rows = np.arange(len(log))
    outputs = [log[np.maximum(rows - lag, 0), -1] for lag in range(1, order + 1)]
    inputs = [u[np.maximum(rows - lag, 0)] for u in log[:, :-1].T for lag in range(order + 1)]
    return np.column_stack([*outputs, *inputs, np.ones(len(log))])


def linear_run(weights: np.ndarray, order: int, log: np.ndarray, warmup: int) -> np.ndarray:
    denominator, y = np.r_[1, -weights[:order]], log[:, -1]
    rows = regressors(log, order)[warmup:]
    start = lfiltic([1], denominator, rows[0, :order])
    run = lfilter([1], denominator, rows[:, order:] @ weights[order:], zi=start)[0]
    return np.r_[y[:warmup], np.nan_to_num(run, nan=1e3).clip(-1e3, 1e3)]


def arx(log: np.ndarray, warmup: int, order: int, output_error: bool = False) -> Run:
    """By least squares one step ahead; with `output_error`, then on its free run."""

    def errors(weights: np.ndarray) -> np.ndarray:
        return (linear_run(weights, order, log, warmup) - log[:, -1])[warmup:]

    def slopes(weights: np.ndarray) -> np.ndarray:
        own = np.c_[log[:, :-1], linear_run(weights, order, log, warmup)]
        found = lfilter([1], np.r_[1, -weights[:order]], regressors(own, order)[warmup:], axis=0)
        return np.nan_to_num(found).clip(-1e9, 1e9)

    weights = np.linalg.lstsq(regressors(log, order)[warmup:], log[warmup:, -1])[0]
    if output_error:
        weights = least_squares(errors, weights, slopes, x_scale="jac", max_nfev=40).x
    return lambda other, warmup: linear_run(weights, order, other, warmup)


def narx(log: np.ndarray, warmup: int, order: int, degree: int, size: int) -> Run:
    """`size` monomials by forward orthogonal least squares, fitted one step ahead."""
    columns, y = regressors(log, order)[warmup:], log[warmup:, -1]
    terms = np.array(list(combinations_with_replacement(range(columns.shape[1]), degree)))
    pool, chosen = np.column_stack([columns[:, term].prod(axis=1) for term in terms]), []
    for _ in range(min(size, len(terms))):
        chosen.append(np.argmax((y @ pool) ** 2 / ((pool * pool).sum(axis=0) + 1e-9)))
        new = pool[:, chosen[-1]] / np.linalg.norm(pool[:, chosen[-1]])
        pool -= np.outer(new, new @ pool)
    terms = terms[chosen]
    weights = np.linalg.lstsq(columns[:, terms].prod(axis=2), y)[0]

    def run(other: np.ndarray, warmup: int) -> np.ndarray:
        rows, outputs = regressors(other, order), other[:, -1].copy()
        for t in range(warmup, len(outputs)):
            rows[t, :order] = outputs[np.maximum(t - 1 - np.arange(order), 0)]
            outputs[t] = np.clip(rows[t, terms].prod(axis=1) @ weights, -10, 10)
        return outputs

    return run


def rivals(train: np.ndarray, test: np.ndarray, warmup: int) -> dict[str, float]:
    """Each kind's free-run RMSE on `test`, after the warm-up."""

    def rmse(run: Run, log: np.ndarray, start: int) -> float:
        error = np.sqrt(np.mean((run(log, warmup) - log[:, -1])[start:] ** 2))
        return float(np.nan_to_num(error, nan=np.inf))

    mean, scale, cut = train.mean(axis=0), train.std(axis=0), int(FITTED_SHARE * len(train))
    train, test, columns = (train - mean) / scale, (test - mean) / scale, train.shape[1]
    orders = [order for order in ORDERS if ROWS_PER_WEIGHT * order * columns < cut]
    shapes = [s for s in NARX_SHAPES if (s[0] * columns) ** s[1] < MOST_NARX_CANDIDATES]
    kinds = {
        "ARX": (arx, [(order,) for order in orders]),
        "output error": (arx, [(order, True) for order in orders[:MOST_OUTPUT_ERROR_ORDERS]]),
        "polynomial NARX": (narx, shapes),
    }
    found = {}
    with np.errstate(all="ignore"):
        for name, (fit, settings) in kinds.items():
            held_out = [rmse(fit(train[:cut], warmup, *each), train, cut) for each in settings]
            best = settings[np.argmin(held_out)]
            found[name] = rmse(fit(train, warmup, *best), test, warmup) * float(scale[-1])
    return found
