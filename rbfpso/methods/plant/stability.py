"""Finding that a plant is unstable without the controller that it was recorded under.

The free run of such a plant grows without end, whatever the model, so a fit on free runs gives a
stable model that is wrong. Least squares one step ahead has no such bias, even in a closed loop
(Forssell and Ljung, Closed-loop identification revisited, 1999). So its poles are asked first.
"""

import numpy as np

from rbfpso.fit.runs import feedback
from rbfpso.methods.plant.arx import dense_lags, least_squares
from rbfpso.methods.plant.checks import FOLDS
from rbfpso.methods.plant.record import Record
from rbfpso.model import Floats, Model
from rbfpso.model.dynamics import lagged

_ORDER = 8  # at most: enough for the noise's own dynamics, which would else move the poles
_LEAST_GROWTH = 10.0  # e-folds over the record: a slower growth is an integrator's rounding
_STANDARD_ERRORS = 3.0  # by which the growth must be above 0, as a false alarm is costly
_LEAST_HORIZON = 4  # steps: over fewer, the measurement's noise is most of the error
_SLOPE_ROWS = 500  # enough for the mean of a slope


def unstable_horizon(record: Record) -> int | None:
    """If the plant looks unstable, the steps in which an error grows e times; else None."""
    orders = [lags for lags in dense_lags(record) if max(lag.delay for lag in lags) <= _ORDER]
    if not orders or record.timeline.spacing > 1:
        return None
    data = record.rows_for(record.timeline, orders[-1])
    data = data.take(~record.assumed[data.rows.origin])
    parts = map(data.take, np.array_split(np.arange(len(data)), FOLDS))
    growths = np.log(
        [_largest_pole(least_squares(part), part.rows.x) for part in parts if len(part)]
    )
    surely = growths.mean() - _STANDARD_ERRORS * growths.std(ddof=1) / np.sqrt(FOLDS)
    if not surely * len(data) > _LEAST_GROWTH:
        return None
    return max(round(1 / growths.mean()), _LEAST_HORIZON)


def unstable_pole(model: Model, record: Record) -> float | None:
    """The magnitude of the model's largest pole along the record, if it is unstable."""
    assert model.dynamics is not None
    timeline, origins = record.timeline, record.origins
    x = lagged(timeline.complete, timeline.dataset.columns, model.dynamics.lags, origins)
    pole = _largest_pole(model, x)
    return pole if np.log(pole) * len(origins) > _LEAST_GROWTH else None


def _largest_pole(model: Model, x: Floats) -> float:
    """Of the companion matrix, with the model's slopes averaged over the rows x."""
    slopes = model.jacobian(x[:: len(x) // _SLOPE_ROWS + 1]).mean(axis=0)
    sources, delays = feedback(model)
    outputs, depth = len(slopes), delays[sources >= 0].max(initial=1)
    companion = np.eye(outputs * depth, k=-outputs)
    for i in np.flatnonzero(sources >= 0):
        companion[:outputs, (delays[i] - 1) * outputs + sources[i]] = slopes[:, i]
    return float(np.abs(np.linalg.eigvals(companion)).max(initial=1e-9))
