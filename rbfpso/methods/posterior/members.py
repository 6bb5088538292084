"""The simple members of the ensemble: each kind of smoother, on each choice of axes."""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import product

import numpy as np

from rbfpso.fit.repeats import FEW_LEVELS
from rbfpso.fit.spread import WIDE_RATIO, skewed, wide
from rbfpso.methods.posterior import interpolants
from rbfpso.methods.posterior.adaptive_spline import adaptive_spline
from rbfpso.methods.posterior.matern import matern_process
from rbfpso.methods.posterior.set_points import SMOOTHED_POINTS, SetPoints
from rbfpso.methods.posterior.smoother import Smoother, Smoothing
from rbfpso.model import Flags, Floats

KINDS = ("matern", "spline", "segments", "cubic", "rational")


def fitted_members(points: SetPoints, y: Floats, wanted: Collection[str]) -> Iterator[Smoother]:
    """Those of the wanted kinds that the points allow, fitted to one target."""
    if len(y) < 3 or not np.ptp(y):
        return
    x, weights = points.x, points.weights
    # An input such as 0, 1, 10, 100 has a logarithmic axis too, once its first step is added to it.
    shifts = np.array([levels[1:2].sum() * (levels[0] == 0) for levels in points.levels])
    shifts *= skewed(x + shifts)
    wide_x, wide_y = wide(x + shifts), bool(wide(y[:, None])[0])
    for name, smoothing in _kinds(points, y).items():
        if name in wanted:
            yield smoothing(x, y, weights)
            for log_x, log_y in product(
                (False, True)[: 1 + wide_x.any()], (False, True)[: 1 + wide_y]
            ):
                # The adaptive spline can bend as sharply as a logarithm without one.
                if (log_x or log_y) and name != "spline":
                    yield _on_log_axes(smoothing, points, y, shifts, wide_x & log_x, log_y)


def _kinds(points: SetPoints, y: Floats) -> dict[str, Smoothing]:
    kinds: dict[str, Smoothing] = {}
    if len(y) >= SMOOTHED_POINTS and min(map(len, points.levels)) > FEW_LEVELS:
        kinds["matern"] = matern_process
    if points.has_one_input:
        through = partial(partial, interpolants.interpolated)
        kinds["segments"] = through(interpolants.straight_segments)
        kinds["cubic"] = through(interpolants.monotone_cubic)
        if abs(np.sign(np.diff(y)).sum()) == len(y) - 1:
            kinds["rational"] = through(interpolants.rational_quadratic)
        if len(y) >= SMOOTHED_POINTS:
            kinds["spline"] = adaptive_spline
    return kinds


def _on_log_axes(
    smoothing: Smoothing, points: SetPoints, y: Floats, shifts: Floats, log_x: Flags, log_y: bool
) -> Smoother:
    """Fitted to the logarithms of these columns, and answering in plain units."""
    # Far beyond the points, a logarithm or its inverse would run away.
    least = (points.x + shifts).min(axis=0) / WIDE_RATIO
    most = np.log(y.max() * WIDE_RATIO) if log_y else np.inf

    def on_axes(rows: Floats) -> Floats:
        return np.log(np.maximum(rows + shifts, least), out=rows.astype(float), where=log_x)

    def plain(values: Floats) -> Floats:
        return np.exp(np.minimum(values, most)) if log_y else values

    t = np.log(y) if log_y else y
    fitted = smoothing(on_axes(points.x), t, points.weights)

    def at(rows: Floats) -> Floats:
        return plain(fitted.at(on_axes(rows)))

    def std(rows: Floats) -> Floats:
        assert fitted.std
        return fitted.std(on_axes(rows)) * (at(rows) if log_y else 1)

    return Smoother(at, y - plain(t - fitted.left_out), std if fitted.std else None)
