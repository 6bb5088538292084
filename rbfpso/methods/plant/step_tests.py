"""Step tests, in which a driver is held at a few levels in turn.

Such a test starts from rest, which is drawn out so that it counts as the steady state that it is.
And it shows so few levels that `spread.py` must try the models at others.
"""

from dataclasses import replace

import numpy as np

from rbfpso.data.dataset import Dataset, Recording
from rbfpso.fit.lags import interpolated
from rbfpso.model import Flags, Floats, Ints

_MOVE, _MOST_MOVES = 0.05, 12  # of a column's range; and how many steps a step test has
_FLAT = 0.1  # of a move: a smaller drift is still steady
_LEAST_STEADY, _STEADY_SHARE = 3, 0.5  # in samples; and how long it is drawn out, of the recording


def is_stepped(driver: Floats) -> bool:
    """Whether it makes only a few moves, and holds still between them. No value may be missing."""
    steps = _steps(driver[:, None])
    if not 0 < len(steps) <= _MOST_MOVES:
        return False
    return all(hold.std() < _MOVE * np.ptp(driver) for hold in np.split(driver, steps))


def _steps(drivers: Floats) -> Ints:
    """The samples at which any of these drivers, [samples, drivers], has just made a move."""
    moved = np.abs(np.diff(drivers, axis=0)) > _MOVE * np.ptp(drivers, axis=0)
    return np.flatnonzero(moved.any(axis=1)) + 1


def with_steady_starts(dataset: Dataset) -> tuple[Dataset, Flags]:
    """With the steady start of each step test drawn out, and the rows that this adds.

    A test starts from a plant that has settled. That is often all that is known of its level with
    the drivers there, and the few rows that were recorded of it would count for almost nothing.
    """
    recordings, assumed = [], []
    for recording in dataset.recordings:
        steady = _steady_start(recording, np.isin(dataset.columns, dataset.inputs))
        added = 0 if steady is None else int(_STEADY_SHARE * len(recording.values))
        assumed.append(np.arange(added + len(recording.values)) < added)
        if steady is not None:
            weight = recording.weight
            recording = replace(
                recording,
                values=np.vstack([np.tile(steady, (added, 1)), recording.values]),
                weight=None if weight is None else np.pad(weight, (added, 0), "mean"),
            )
        recordings.append(recording)
    return replace(dataset, recordings=tuple(recordings)), np.concatenate(assumed)


def _steady_start(recording: Recording, is_driver: Flags) -> Floats | None:
    """[columns]: the level of a recording of a few steps that is flat until the first of them."""
    values = interpolated(recording.values)
    if np.isnan(values).any():
        return None
    move = _MOVE * np.ptp(values, axis=0)
    steps = _steps(values[:, is_driver])
    if not (0 < len(steps) <= _MOST_MOVES * is_driver.sum() and steps[0] >= _LEAST_STEADY):
        return None
    steady = values[: steps[0]]
    # Noise is told from a drift by von Neumann's ratio: its steps are larger than its spread.
    drifts = (
        steady.var(axis=0) > np.mean(np.diff(steady, axis=0) ** 2, axis=0) + (_FLAT * move) ** 2
    )
    measured = np.isfinite(recording.values[: steps[0]]).sum(axis=0) >= _LEAST_STEADY
    return steady.mean(axis=0) if measured.all() and not drifts.any() else None
