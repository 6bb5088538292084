"""What is made of a log before it is fitted: spikes are set aside, steady starts drawn out."""

from dataclasses import replace

import numpy as np
from scipy.special import betainc

from rbfpso.data.dataset import Dataset, Recording
from rbfpso.fit.lags import interpolated, spacing
from rbfpso.model import Flags, Floats, Ints
from rbfpso.model.dynamics import held
from rbfpso.names import listing

_JUMP = 6.0  # times a large ordinary step
_LEAST_STEP = 0.01  # of the span: in a coarse or resting signal, most steps are zero
_RETURN = 0.25  # of the jump: how near the signal comes back to where it was
_MOST_SPIKES = 0.01  # of the samples: more are how the signal behaves
_LEAST_SAMPLES = 50
_LONGEST_CAUSE, _CHANCE = 64, 0.02  # samples from a move to its spike; the odds of a coincidence
_MOVE, _MOST_MOVES = 0.05, 12  # of a column's range; and how many steps a step test has
_FLAT = 0.1  # of a move: a smaller drift is still steady
_LEAST_STEADY, _STEADY_SHARE = 3, 0.5  # in samples; and how long it is drawn out, of the recording


def without_spikes(dataset: Dataset) -> tuple[Dataset, tuple[str, ...]]:
    """The data with its targets' glitches made missing, and a note that lists them."""
    values = np.concatenate([recording.values for recording in dataset.recordings])
    is_target = np.isin(dataset.columns, dataset.targets)
    spikes = np.zeros(values.shape, bool)
    for k in np.flatnonzero(is_target):
        measured = np.flatnonzero(np.isfinite(values[:, k]))
        found = measured[_spikes(values[measured, k])]
        rare = 0 < len(found) <= _MOST_SPIKES * len(measured)
        if rare and spacing(np.isfinite(values[:, k])) == 1:
            spikes[found[~_caused(found, values[:, ~is_target])], k] = True
    if not spikes.any():
        return dataset, ()
    values[spikes] = np.nan
    ends = np.cumsum([len(recording.values) for recording in dataset.recordings])
    parts = zip(dataset.recordings, np.split(values, ends[:-1]), strict=True)
    recordings = tuple(replace(recording, values=part) for recording, part in parts)
    marked = zip(recordings, np.split(spikes.any(axis=1), ends[:-1]), strict=True)
    rows = [int(row) + 1 for r, found in marked for row in r.source_rows(np.flatnonzero(found))]
    note = f"lone spikes taken as missing, {len(rows):,} in all: data rows {listing(rows)}"
    return replace(dataset, recordings=recordings), (note,)


def _spikes(signal: Floats) -> Flags:
    """[samples]: those that jump far from the sample before, with the next one jumping back."""
    steps, spikes = np.diff(signal), np.zeros(len(signal), bool)
    if len(steps) >= _LEAST_SAMPLES:
        span = np.ptp(np.quantile(signal, [0.02, 0.98]))
        ordinary = max(np.quantile(np.abs(steps), 0.95), _LEAST_STEP * span)
        jump = np.abs(steps[:-1])
        spikes[1:-1] = (jump > _JUMP * ordinary) & (np.abs(steps[:-1] + steps[1:]) < _RETURN * jump)
    return spikes


def _caused(spikes: Ints, drivers: Floats) -> Flags:
    """[spikes]: those that follow large moves of a driver, at one delay, more than chance allows.

    By chance, the share of moves that are as large as the one before a spike is uniform, so the
    j-th smallest of n such shares has a Beta(j, n − j + 1) distribution.
    """
    delays, ranks = np.arange(_LONGEST_CAUSE)[:, None], np.arange(1, len(spikes) + 1)
    caused = np.zeros(len(spikes), bool)
    for moves in np.nan_to_num(np.abs(np.diff(held(drivers), axis=0, prepend=np.nan))).T:
        before = moves[np.maximum(spikes - delays, 0)]
        shares = 1 - np.searchsorted(np.sort(moves), before) / len(moves)
        ordered = np.sort(shares, axis=1)
        odds = betainc(ranks, ranks[::-1], ordered) * (1 + delays)  # a short delay is likelier
        delay, last = np.unravel_index(odds.argmin(), odds.shape)
        if odds[delay, last] * len(spikes) < _CHANCE:
            caused |= shares[delay] <= ordered[delay, last]
    return caused


def with_steady_starts(dataset: Dataset) -> tuple[Dataset, Flags]:
    """With the steady start of each step test drawn out, and the rows that this adds.

    A test starts from a plant that has settled. That is often all that is known of its level with
    the drivers there, and the few rows that were logged of it would count for almost nothing.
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
    steps = np.flatnonzero((np.abs(np.diff(values, axis=0)) > move)[:, is_driver].any(axis=1)) + 1
    if not (0 < len(steps) <= _MOST_MOVES * is_driver.sum() and steps[0] >= _LEAST_STEADY):
        return None
    steady = values[: steps[0]]
    # Noise is told from a drift by von Neumann's ratio: its steps are larger than its spread.
    drifts = (
        steady.var(axis=0) > np.mean(np.diff(steady, axis=0) ** 2, axis=0) + (_FLAT * move) ** 2
    )
    measured = np.isfinite(recording.values[: steps[0]]).sum(axis=0) >= _LEAST_STEADY
    return steady.mean(axis=0) if measured.all() and not drifts.any() else None
