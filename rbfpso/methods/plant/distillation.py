"""Made-up runs: what the starts' models agree on, under inputs that the record does not hold.

A short record leaves much of a plant open, and models from different starts fill that in
differently; a few run away. Their median is better than any one of them.
"""

from collections.abc import Sequence

import numpy as np

from rbfpso.fit.runs import run_ages, unfed
from rbfpso.fit.training_set import Rows
from rbfpso.methods.plant.record import Record
from rbfpso.model import Model
from rbfpso.model.state import feed_back

_MADE_UP_ROWS = 6144
_LEAST_RUN, _RUN_TIME_SCALES = 256, 8
_BOLDEST = 1.5  # made-up runs swing up to this much wider than the record
_MARGIN = 0.25  # of an output's range: how far beyond it a made-up run is followed


def made_up_runs(record: Record, teachers: Sequence[Model], weight: float) -> Rows:
    """Runs driven by mixtures of two stretches of the record, with the teachers' median as output.

    cos(a) · one + sin(a) · another, about the mean, keeps the record's spectrum and spread. In all,
    they weigh `weight` times as much as the record's measurements.
    """
    data, ages, rng = record.data, run_ages(record.data.rows), record.rng
    wanted = record.horizon or max(_LEAST_RUN, _RUN_TIME_SCALES * record.time_scale)
    length = min(wanted, int(ages.max()) // 2 + 1)
    count = max(_MADE_UP_ROWS // length, 4)
    ends = rng.choice(np.flatnonzero(ages >= length - 1), (2, count, 1))
    mean = data.rows.x.mean(axis=0)
    first, second = data.rows.x[ends + np.arange(1 - length, 1)] - mean
    angles = rng.uniform(0, 2 * np.pi, (count, 1, 1))
    gains = rng.uniform(1, _BOLDEST, angles.shape)
    x = (mean + gains * (np.cos(angles) * first + np.sin(angles) * second)).reshape(-1, len(mean))
    x = np.clip(x, *np.array([column.range for column in data.inputs]).T)
    origin = np.arange(len(x)) + np.arange(len(x)) // length
    blank = unfed(data, Rows(x, x[:, :0], origin), None)
    y = np.median([feed_back(model, blank.copy()) for model in teachers], axis=0)

    # A run ends where it leaves the record's range, since nothing is known of the plant there.
    low, high = np.array([column.range for column in data.outputs]).T
    margin = _MARGIN * (high - low)
    inside = ((y >= low - margin) & (y <= high + margin)).all(axis=1).reshape(count, length)
    inside[:, 0] = True
    kept = np.logical_and.accumulate(inside, axis=1).ravel()
    each = weight * np.isfinite(data.rows.y).sum() / y[kept].size
    return Rows(x[kept], y[kept], origin[kept], np.full(kept.sum(), each))
