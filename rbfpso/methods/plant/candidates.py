"""The lags that `--lags auto` chooses from, placed by the data's time scale and dead times.

A target's lags begin at 1, and a driver's at its dead time. From there they thin out, as an old
sample tells little that its neighbours do not. A driver's stay two samples apart for long: with
half octaves, the error on the Wiener-Hammerstein benchmark, whose filters ring, was three times as
large. Far lags need a long warm-up, so they are offered only where noise hides a slow plant's rate.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from rbfpso.fit.lags import Timeline, named_lags, own_correlation, time_scale
from rbfpso.fit.runs import mean_square
from rbfpso.limits import MAX_INPUTS, check_limit
from rbfpso.model import Floats, Lag
from rbfpso.model.dynamics import held, lagged

# Each list has the most useful first, since many columns have to share the inputs.
_TARGET_DELAYS = (1, 2, 3, 5, 4, 9, 6, 17, 7, 13)
_FAR_DELAYS = (33, 65)  # for a slow plant, whose rate of change noise would hide in fewer samples
_BLUR = 0.05  # noise, as a share of the change over the near delays, that hides a rate
_SERIES_DELAYS = range(1, 25)  # the hours of a day, or two years of months
_AROUND_DEAD_TIME = (
    *(0, 1, -1, 2, -2, 3, 4, -4, -3, 6, 8, -6, 5, 10, -8, 7),
    *(12, -12, 14, 16, -16, 18, 20, -24, *range(22, 38, 2)),
)
_LONGEST_DEAD_TIME = 512  # samples that the scan for a dead time covers
_ONSET = 2  # samples by which a driver's effect may begin before it is strongest
_SAMPLES_PER_DELAY = 8  # a stretch of data must be this many times as long as a lag
_MOVES_LOST = 0.25  # of a driver's squared changes
_CLEAR = 18.0  # in noise variances: more than the best of hundreds of delays explains by chance
_SCAN_ROWS = 8192  # that it reads, which bounds its time


def candidate_lags(timeline: Timeline) -> tuple[Lag, ...]:
    dataset, y, reach = timeline.dataset, timeline.y, _reach(timeline)
    check_limit(len(dataset.columns), MAX_INPUTS, "columns to lag")
    share = MAX_INPUTS // len(dataset.columns)
    if not dataset.inputs:
        delays = _first(
            [*_SERIES_DELAYS[:3], *_around_season(y, reach), *_SERIES_DELAYS], share, 1, reach
        )
        return named_lags(dataset, dict.fromkeys(dataset.targets, delays))

    scale, gap = time_scale(y), timeline.spacing
    memory = 8 + 4 * scale  # how long an input can go on acting
    far = [delay for delay in _FAR_DELAYS if 2 * delay <= scale and (gap > 1 or _noisy(y))]
    # What happens between two measurements is not seen, so lags that close would be guesses.
    delays = [d for d in (*_TARGET_DELAYS, *far) if d == 1 or d > min(gap // 4, 16)]
    wanted = dict.fromkeys(dataset.targets, _first(delays, share, 1, min(reach, memory)))
    share = (MAX_INPUTS - sum(map(len, wanted.values()))) // len(dataset.inputs)
    for driver in dataset.inputs:
        peaks = _strongest_delays(timeline, driver, min(reach, _LONGEST_DEAD_TIME))
        near = [peak + step for step in _AROUND_DEAD_TIME if abs(step) <= memory for peak in peaks]
        near += [
            peak + step for delay in far for step in (delay * 3 // 2, delay * 2) for peak in peaks
        ]
        wanted[driver] = _first(near, share, 0, max(reach, *peaks))
    return named_lags(dataset, wanted)


def state_lags(
    timeline: Timeline, drivers: Sequence[str], most: int
) -> tuple[list[Lag], list[Lag]]:
    """The drivers' lags for a model with hidden states, and the one of each that a fit starts from.

    The states hold the past, so only the present and the samples around a dead time are needed.
    """
    reach, lags, leading = _reach(timeline), [], []
    for driver in drivers[:most]:
        peaks = _strongest_delays(timeline, driver, min(reach, _LONGEST_DEAD_TIME))
        first = max(min(peaks) - _ONSET, 0)
        near = [first, 0, *(peak + step for step in _AROUND_DEAD_TIME[:5] for peak in peaks)]
        delays = _first(near, max(most // len(drivers), 1), 0, max(reach, *peaks))
        lags += [Lag(driver, delay) for delay in sorted(delays)]
        leading.append(Lag(driver, first))
    return lags, leading


def _reach(timeline: Timeline) -> int:
    """The longest lag that the data can afford: a lag costs the first rows of each recording."""
    history = timeline.ages
    stretch = 2 * int(history.mean())  # the typical length
    reach = stretch // _SAMPLES_PER_DELAY
    for driver in timeline.dataset.inputs:  # a step test has all that it tells in one early row
        moves = np.diff(timeline.column(driver), prepend=np.nan) ** 2
        moved = (history > 0) & (moves > 0)
        if moved.any():
            by_history = np.bincount(history[moved], moves[moved]).cumsum()
            reach = min(reach, int((by_history > _MOVES_LOST * by_history[-1]).argmax()))
    return max(reach, min(stretch // 2, 3), 1)


def _noisy(y: Floats) -> bool:
    """Whether noise blurs an output's change over the longest of its near lags."""
    longest = max(_TARGET_DELAYS)
    noise = mean_square(np.diff(y, 2, axis=0) ** 2) / 6  # a second difference has 6 variances
    change = mean_square((y[longest:] - y[:-longest]) ** 2)
    return bool((noise > _BLUR**2 * change).any())


def _around_season(y: Floats, reach: int) -> list[int]:
    """The delay at which a series best repeats itself, with its neighbours."""
    correlation = own_correlation(y)[: min(reach, _LONGEST_DEAD_TIME)]
    season = int((correlation - np.minimum.accumulate(correlation)).argmax())
    return [season, season + 1, season - 1]


def _strongest_delays(timeline: Timeline, driver: str, reach: int) -> list[int]:
    """For each target, the delay at which the driver says most that the targets' past does not.

    A driver with no clear linear effect is taken to act at once. Where measurements are far apart,
    the past is the last few of them, and the driver is averaged over part of the time between.
    """
    columns, targets = timeline.dataset.columns, timeline.dataset.targets
    measured = np.isfinite(timeline.y).any(axis=1)
    gap, values = timeline.spacing, held(timeline.values)
    own = [
        Lag(name, gap * d)
        for name in targets
        for d in _TARGET_DELAYS
        if gap * d <= min(reach, 17 + 2 * gap)
    ]
    scanned = [Lag(driver, delay) for delay in range(reach + 1)]
    now = [Lag(target, 0) for target in targets]
    rows = np.flatnonzero(timeline.reachable([*own, *scanned, *now], values) & measured)
    if not len(rows):
        return [1]
    signal = values[:, columns.index(driver)]
    signal[:] = uniform_filter1d(np.nan_to_num(signal), gap // 2 + 1, origin=gap // 4)
    rows = rows[:: -(-len(rows) // _SCAN_ROWS)]
    past, u, y = (lagged(values, columns, lags, rows) for lags in (own, scanned, now))
    basis = np.linalg.qr(past - past.mean(axis=0))[0]
    for part in (u, y):
        part -= part.mean(axis=0)
        part -= basis @ (basis.T @ part)
    explained = (y.T @ u) ** 2 / np.maximum(np.einsum("ij,ij->j", u, u), 1e-300)
    clear = len(rows) * explained.max(axis=1) > _CLEAR * np.einsum("ij,ij->j", y, y)
    return explained.argmax(axis=1)[clear].tolist() or [1]


def _first(delays: Iterable[int], count: int, least: int, most: int) -> list[int]:
    return [delay for delay in dict.fromkeys(delays) if least <= delay <= most][:count]
