"""The curve between the few set points that all units share, where no left-out unit can check it.

The mean unit is a small table, and a sensor's law is fitted to it (`posterior/sensor_law.py`). If
the shared basis strays from that law, or the law is itself unsure, each unit is given made-up rows
between its set points:

    target = the law + the unit's own departure from it, interpolated + a reading's noise.

The basis is then found again on those too. The law's standard deviation joins every printed error.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import RBFInterpolator

from rbfpso.fit.training_set import Rows
from rbfpso.methods.auto.few_points import has_few_points
from rbfpso.methods.between_levels import joined_levels
from rbfpso.methods.contract import rms
from rbfpso.methods.posterior.prior import Prior
from rbfpso.methods.posterior.sensor_law import LawSettings, SensorLaw
from rbfpso.methods.production.run import ProductionRun, SetPoints, places, rows_by_unit
from rbfpso.model import Floats, Model
from rbfpso.model.calibration import Update
from rbfpso.model.columns import has_angles
from rbfpso.model.population import MAX_SET_POINTS

_LAW = LawSettings(Prior(noise=(-11.0, 1.5)))  # a mean of many units has little noise
_PROBES = 256  # places between the set points at which the model is compared with the law
_MADE_UP_ROWS = 24  # for each unit, beyond as many as it has
_DEPARTURE = {"kernel": "inverse_multiquadric", "epsilon": 0.25}  # so wide, it is nearly polynomial
_TRUE_NOISE = 0.3  # of what looks like noise: with no rows to spare, most of it may be the curve


def between_set_points(run: ProductionRun, model: Model, seed: int) -> tuple[Rows | None, Floats]:
    """The rows with made-up ones, if any are needed; and the RMSE that the gaps may hide."""
    (inputs, _, outputs), points, calibrator = model.stages, run.set_points, model.calibrator
    rng, one_unit = np.random.default_rng(seed), np.zeros(len(points.shares), np.intp)
    _, off_levels, hidden = joined_levels(run.data, model)
    means = Rows(inputs.unscaled(points.z).T, outputs.unscaled(points.t).T, one_unit)
    are_shared = len(one_unit) <= min(run.real.shape[1], MAX_SET_POINTS - 1)
    # A law does not go round, but harmonics are as smooth between set points as at them.
    if has_angles(model) or not (are_shared and has_few_points(replace(run.data, rows=means))):
        return None, np.hypot(off_levels, hidden)

    law, x = SensorLaw(means, _LAW, rng), inputs.unscaled(points.between(_PROBES, rng)).T
    expected, mean_unit = law.predict(x), calibrator.calibrate(means.x, means.y, one_unit, 1)
    astray = rms(expected.mean - calibrator.predict(x, mean_unit.weights.repeat(len(x), axis=0)))
    uncertainty = np.hypot(rms(expected.model_std), hidden)
    at_best = calibrator.expected_rmse(
        Update.of(*calibrator.whitened(means.x[None], means.y[None]))
    )
    if (np.hypot(astray, uncertainty) < at_best).all():
        return None, np.hypot(off_levels, hidden)
    rows = run.data.rows.take(run.index[run.real])
    for unit in [rows.take(each) for each in rows_by_unit(rows) if 2 * len(each) > len(one_unit)]:
        rows = rows.joined(_made_up(unit, model, law, points, rng))
    return rows, uncertainty


def _made_up(
    unit: Rows, model: Model, law: SensorLaw, points: SetPoints, rng: np.random.Generator
) -> Rows:
    """Rows between this unit's own. Their origin is −1."""
    (inputs, _, outputs), measured = model.stages, len(unit.x)
    z = inputs.forward(unit.x.T)
    z = np.hstack([z, replace(points, z=z).between(measured + _MADE_UP_ROWS, rng)])
    x, noise = inputs.unscaled(z).T, model.calibrator.population.noise(model.network.basis(z))
    by_law = outputs.scaled(law.predict(x).mean.T)
    at, departures = places(z, by_law, points.read), outputs.scaled(unit.y.T) - by_law[:, :measured]
    if measured <= len(model.calibrator.typical):
        noise = _TRUE_NOISE * noise
    ridge = np.mean(noise**2) / np.mean(departures**2)
    departure = RBFInterpolator(at[:measured], departures.T, smoothing=ridge, **_DEPARTURE)
    y = outputs.forward(rng.normal(by_law + departure(at).T, noise)).T
    blank = unit.take(np.zeros(len(x) - measured, np.intp))
    return replace(blank, x=x[measured:], y=y[measured:], origin=np.full(len(blank.x), -1))
