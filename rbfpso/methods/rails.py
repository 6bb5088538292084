"""Finding where a lone input has saturated, as a converter does at the ends of its range.

On a rail the reading stands still while the target goes on. Such rows say only that the target was
beyond the end of the curve. Averaging them would bend the curve that leads up to the rail.

The rows at an end reading are on a rail if the other rows form one orderly sweep, and their targets
lie beyond that sweep and spread over more than one of its steps and over three times its noise.
"""

from dataclasses import replace

import numpy as np

from rbfpso.fit.repeats import ranks
from rbfpso.fit.training_set import TrainingSet
from rbfpso.model import Flags, Floats, Input

_LEAST_INNER = 4  # readings between the rails, to show the size of the sweep's steps
_ORDERLY = 0.99  # the least rank correlation of a sweep, which noise hardly reorders
_FULL_STEP = 0.9  # of the sweep's usual step: the target must go on at least this far on a rail
_BEYOND_NOISE = 3.0  # times the widest spread of the target at any one inner reading
_MARGIN = 1e-4  # of the span: how far inside a rail the range ends, for a reading that is not whole


def without_rails(data: TrainingSet) -> tuple[TrainingSet, tuple[str, ...]]:
    """The other rows, with a range that stops just short of each rail; and a note for each."""
    if data.varying.sum() != 1:
        return data, ()
    source = int(data.varying.argmax())
    x, name = data.rows.x[:, source], data.inputs[source].name
    ends = [float(x.min()), float(x.max())]
    margin = 1.0 if (x == x.round()).all() else _MARGIN * np.ptp(x)
    inner, on_rails, notes = ~np.isin(x, ends), np.zeros(len(x), bool), []
    for side, inward in enumerate((1, -1)):
        at_end = x == ends[side]
        if all(_saturated(x, y, inner, at_end) for y in data.rows.y.T):
            y = data.rows.y[at_end, 0]
            notes.append(
                f"{name} is on a rail at {ends[side]:g} while {data.outputs[0].name} runs from "
                f"{y.min():g} to {y.max():g}, so those {len(y):,} rows were left out. That reading "
                "is out of range, and gives the end of the curve"
            )
            on_rails |= at_end
            ends[side] += inward * margin
    if not notes:
        return data, ()
    inputs = list(data.inputs)
    inputs[source] = Input.spanning(name, ends[0], ends[1])
    given = data.given_validation
    if given is not None and (kept := ~np.isin(given.x[:, source], x[on_rails])).any():
        given = given.take(kept)
    rows = data.rows.take(~on_rails)
    return replace(data, inputs=tuple(inputs), rows=rows, given_validation=given), tuple(notes)


def _saturated(x: Floats, y: Floats, inner: Flags, at_end: Flags) -> bool:
    """Whether the rows at one end carry on the inner rows' sweep, with no change in the reading."""
    if not np.ptp(y[at_end]):
        return False
    readings, labels = np.unique(x[inner], return_inverse=True)
    values = np.unique(y[inner])
    if min(len(readings), len(values)) < _LEAST_INNER:
        return False
    lows, highs = np.full(len(readings), np.inf), np.full(len(readings), -np.inf)
    np.minimum.at(lows, labels, y[inner])
    np.maximum.at(highs, labels, y[inner])
    # The steps that count are those next to this end, since a curve's may grow along it.
    rising = y[at_end].mean() > values.mean()
    step = np.median(np.diff(values[-_LEAST_INNER:] if rising else values[:_LEAST_INNER]))
    beyond = y[at_end].min() > values[-1] if rising else y[at_end].max() < values[0]
    travel = np.ptp(y[at_end]) > max(_FULL_STEP * step, _BEYOND_NOISE * (highs - lows).max())
    order = np.min(np.corrcoef(ranks(np.array([x[inner], y[inner]]))))
    return bool(beyond and travel and abs(order) > _ORDERLY)
