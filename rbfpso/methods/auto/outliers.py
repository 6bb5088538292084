"""Finding the rows that are not measurements: glitches, typing errors, slipped decimal points.

Every cell is judged by the one likelihood of `rbfpso.model.likelihood`, which needs to be told what
the other rows predict for it, and how surely:

- for an input, the range of the others; its repeats, where the target was held and read again; or
  the target, if the input's decimal point may have slipped;
- for a target, a pilot polynomial, corrected by the residuals of the nearest rows.

Mistakes fall on rows at random. So if the rows that look wrong crowd into a band of one input, they
are a peak or a rare mode, and they stay. Inputs x are [rows, inputs], and y is one target, [rows].
"""

from dataclasses import replace

import numpy as np
from scipy.special import bdtrc

from rbfpso.fit.held_targets import repeated_readings
from rbfpso.fit.pilot import Pilot, pilot
from rbfpso.fit.spread import skewed, wide
from rbfpso.fit.training_set import TrainingSet
from rbfpso.model import Flags, Floats, Input, Ints
from rbfpso.model.likelihood import DECIMAL_SLIPS, fitting_weights, mistaken, soundness

_LEAST_ROWS = 5  # with fewer, those that are left could not check one another
_LEAST_NOISE = 1e-4  # of a column's spread: to follow a smaller error would do no harm
_EXTREMES = 0.01  # of the rows at each end of a column: so many may be stray
_SUSPECT = 3.0  # standard deviations: nearer rows are sound, so their neighbours are not sought
_NEIGHBOURS = 8  # on a grid of two inputs, the ring around a row
_LEAP = 4.0  # the scale of a step beyond the last row, over the range of the rows before it
_SPARSE_ROWS = 30  # for each input: with fewer, a real bend may show in only a row or two
_CHANCE = 0.01  # that mistakes would crowd as closely as the rows that stay
_BAND_SIZES = 12  # that are tried, evenly in their logarithms; every size would only take longer
_TREE_INPUTS = 4  # in more, a k-d tree is hardly quicker than comparing every pair
_MOST_COMPARED = 2e9  # suspects x rows x inputs, past which neighbours come from a sample


def without_outliers(data: TrainingSet) -> tuple[TrainingSet, Ints]:
    """The rows to fit, and the places of the others. Only a wrong input leaves the ranges."""
    x, y = data.rows.x[:, data.varying], data.rows.y
    aside = stray_rows(x)
    aside[~aside] = _spikes_among_repeats(x[~aside], y[~aside])
    for target in y.T:
        aside[~aside] = _slipped_inputs(x[~aside], target[~aside])
    if aside.any():
        kept, names = data.rows.x[~aside], [column.name for column in data.inputs]
        inputs = map(Input.spanning, names, kept.min(axis=0).tolist(), kept.max(axis=0).tolist())
        data = replace(data, inputs=tuple(inputs))
    rest = np.flatnonzero(~aside)
    for target in y[rest].T:
        # A target that mostly rests at one value shows its errors only where it leaves it.
        moving = target != np.median(target)
        judged = np.flatnonzero(moving | (moving.mean() > 0.5))
        if len(judged) >= _LEAST_ROWS and np.ptp(target[judged]):
            aside[rest[judged[_wrong_targets(x[rest[judged]], target[judged])]]] = True
    return data.take(~aside) if aside.any() else data, np.flatnonzero(aside)


def stray_rows(x: Floats, leap: float = _LEAP) -> Flags:
    """[rows]: those with an input so far off that it would squeeze all the others into a point.

    `leap` is the scale of a sound row's distance from the middle of the others, in their spans.
    """
    stray = np.zeros(len(x), bool)
    for offsets in _from_the_bulk(x).T if len(x) >= _LEAST_ROWS else ():
        if np.abs(offsets).max() > _SUSPECT * leap:
            stray |= mistaken(soundness(offsets, leap))
    return stray


def _slipped_inputs(x: Floats, y: Floats) -> Flags:
    """[rows]: those far out in an input that fit the others exactly once its point is moved.

    If such a row is sound, its target is near that at the edge of the others, or leaps from it.
    """
    beyond = np.abs(_from_the_bulk(x)) > 1 if len(x) > _LEAST_ROWS else np.zeros(x.shape, bool)
    far = np.count_nonzero(beyond, axis=1) > 0
    others = x[~far]
    if not far.any() or len(others) < _LEAST_ROWS or not np.ptp(y[~far]):
        return np.zeros(len(y), bool)
    fit, low, high = _pilot(others, y[~far]), others.min(axis=0), others.max(axis=0)
    residuals, scales = np.empty(len(y)), np.full(len(y), fit.noise)
    residuals[~far] = fit.residuals / fit.inflation
    residuals[far] = y[far] - fit(x[far].clip(low, high))
    slipped = np.full((len(DECIMAL_SLIPS), len(y)), np.inf)
    for repair, factor in zip(slipped, DECIMAL_SLIPS, strict=True):
        moved = np.where(beyond[far], factor * x[far], x[far])
        inside = (moved == moved.clip(low, high)).all(axis=1)
        repair[far] = np.where(inside, y[far] - fit(moved.clip(low, high)), np.inf)
    # The more rows there are, the less likely it is that a sound one would stand alone out there.
    leaps = far * len(y) * np.abs(residuals)
    weights = soundness(residuals, scales, freedom=fit.freedom, leaps=leaps, slipped=slipped)
    return far & mistaken(weights)


def _from_the_bulk(x: Floats) -> Floats:
    """[rows, inputs]: the distance from the middle of the bulk of each column, in its spans.

    A column whose bulk spans decades is taken by its logarithm.
    """
    offsets = np.zeros(x.shape)
    for i, column in enumerate(x.T):
        usual = _within_the_bulk(column)
        if skewed(column[usual, None])[0] and column.min() > 0:
            column = np.log(column)
        low, high = column[usual].min(), column[usual].max()
        if high > low:
            offsets[:, i] = (column - (low + high) / 2) / (high - low)
    return offsets


def _within_the_bulk(values: Floats) -> Flags:
    """[rows]: all but the extremes, which are a hundredth of the rows at each end."""
    extremes = max(min(2, len(values) // _LEAST_ROWS), int(_EXTREMES * len(values)))
    low, high = np.partition(values, [extremes, -1 - extremes])[[extremes, -1 - extremes]]
    return (values >= low) & (values <= high)


def _spikes_among_repeats(x: Floats, y: Floats) -> Flags:
    """[rows]: those whose input is far from its other readings at the same set point.

    A bench holds the targets, [rows, targets], and reads a sensor again and again. A spike in that
    reading may land between two set points, where no other row could contradict its target.
    """
    spikes = np.zeros(len(x), bool)
    for repeats in repeated_readings(x, y):
        # A large offset cannot be a bend in the curve here. So a reading is set aside once the
        # heavy tail would give it almost no weight in their mean, however common spikes are.
        offsets = (x[:, repeats.column] - repeats.medians)[repeats.repeated]
        weights = soundness(offsets, repeats.noise) * fitting_weights(offsets, repeats.noise)
        spikes[repeats.repeated] |= mistaken(weights)
    return spikes


def _wrong_targets(x: Floats, y: Floats) -> Ints:
    """The rows whose target is a mistake, judged on a plain or a logarithmic axis."""
    x = x[:, np.ptp(x, axis=0) > 0]
    if not x.size:
        return np.arange(0)
    np.log(x, out=x, where=skewed(x))
    fit, values, repaired = _pilot(x, y), y, DECIMAL_SLIPS[:, None] * y
    rounding = np.zeros(len(y))
    if wide(y[:, None])[0]:
        on_logs = _pilot(x, np.log(y))
        if on_logs.log_likelihood - np.log(y).mean() > fit.log_likelihood:  # both as densities of y
            fit, values, repaired = on_logs, np.log(y), np.log(repaired)
            rounding = np.diff(np.unique(y)).min() / y / 2  # a logarithm magnifies that of 0.01
    suspects = np.flatnonzero(np.abs(fit.residuals) > _SUSPECT * fit.noise * fit.inflation)
    found = np.arange(0)
    for _ in range(2 * bool(len(suspects))):  # the second time, mistakes vouch for no other row
        residuals, scales, leaps = _against_neighbours(x, values, fit, suspects, ignored=found)
        scales = np.hypot(scales, rounding)
        slipped = residuals + (repaired - values)
        weights = soundness(residuals, scales, freedom=fit.freedom, leaps=leaps, slipped=slipped)
        found = np.flatnonzero(mistaken(weights))
        if not 0 < len(found) <= len(y) - _LEAST_ROWS + 1:
            return np.arange(0)
    # A crowd of small errors cannot excuse a far larger one, so each decade is taken on its own.
    sizes, scattered = np.abs(fit.residuals), [found[:0]]
    decades = np.floor(np.log10(sizes[found] / sizes[found].min(initial=np.inf)))
    for rows in (found[decades == decade] for decade in np.unique(decades)):
        alike = np.flatnonzero(sizes > sizes[rows].min() / 2)
        scattered.append(np.intersect1d(rows, _scattered(x, alike)))
    return np.concatenate(scattered)


def _pilot(x: Floats, y: Floats) -> Pilot:
    spread = np.ptp(y[_within_the_bulk(y)]) or np.ptp(y)
    return pilot(x, y, _LEAST_NOISE * spread)


def _against_neighbours(
    x: Floats, y: Floats, fit: Pilot, suspects: Ints, ignored: Ints
) -> tuple[Floats, Floats, Floats]:
    """Each row's residual, its scale, and its scale if it ends a curve.

    Where the polynomial cannot follow a knee or a step, the rows nearby miss it too. So a suspect's
    residual is taken from the median of theirs, and its scale is at least their scatter.
    """
    around = _nearest(x, suspects, ignored)
    nearby = (fit.residuals / fit.inflation)[around]
    usual = np.median(nearby, axis=1)
    # The second largest, since one neighbour may be a mistake too.
    scatter = np.sort(np.abs(nearby - usual[:, None]), axis=1)[:, -2]
    residuals, scales, leaps = fit.residuals.copy(), fit.noise * fit.inflation, np.zeros(len(y))
    residuals[suspects] -= usual
    scales[suspects] = np.maximum(fit.noise, scatter) * fit.inflation[suspects]
    # Nothing lies beyond the end of a curve, so it may leap by more than its neighbours rise.
    own = x[suspects]
    extreme = (own == x.min(axis=0)) | (own == x.max(axis=0))
    alone = (x[around] != own[:, None]).all(axis=1)
    is_end = extreme.all(axis=1) | (extreme & alone).any(axis=1)
    leaps[suspects] = is_end * _LEAP * np.ptp(y[around], axis=1)
    # A narrow peak shows in the rows on both sides of it. Few rows may catch a sharp bend with only
    # its last row, or with two side by side.
    beside = nearby[:, :2] * np.sign(residuals[suspects, None]) > _SUSPECT * fit.noise
    vouched = beside.all(axis=1)
    if len(y) < _SPARSE_ROWS * x.shape[1]:
        vouched = is_end | beside.any(axis=1)
    leaps[suspects[vouched]] = _LEAP * np.abs(residuals[suspects[vouched]])
    return residuals, scales, leaps


def _nearest(x: Floats, rows: Ints, ignored: Ints) -> Ints:
    """[rows, neighbours]: the nearest other rows, apart from those that are `ignored`."""
    from scipy.spatial import KDTree  # slow to import, and most tables have no suspect

    u = x / x.std(axis=0)
    stride = 1 + int(len(rows) * x.size / _MOST_COMPARED) * (x.shape[1] > _TREE_INPUTS)
    pool = np.setdiff1d(np.arange(0, len(x), stride), ignored, assume_unique=True)
    tree = KDTree(u[pool], balanced_tree=False)
    around = pool[tree.query(u[rows], min(_NEIGHBOURS + 1, len(pool)), eps=stride - 1)[1]]
    itself_last = np.argsort(around == rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(around, itself_last, axis=1)[:, :-1]


def _scattered(x: Floats, rows: Ints) -> Ints:
    """Those of `rows` that are left once each crowded band of one input has been taken out.

    If n rows fell at random, the chance that a band which starts at one of them, and covers the
    share w of the table, holds k more is the tail of a binomial (n − 1, w): a scan statistic.
    """
    ordered = np.sort(x, axis=0) if len(rows) > 2 else x
    while len(rows) > 2:
        bands = []
        lengths = np.unique(np.geomspace(2, len(rows) - 1, _BAND_SIZES).round().astype(int))
        for values, every in zip(x[rows].T, ordered.T, strict=True):
            order = np.argsort(values)
            starts, stops = (np.searchsorted(every, values[order], s) for s in ("left", "right"))
            for more in lengths:
                widths = (stops[more:] - starts[:-more]) / len(x)
                first = widths.argmin()
                chance = len(widths) * bdtrc(more - 1, len(rows) - 1, widths[first])
                bands.append((chance, -more, order[first : first + more + 1]))
        chance, _, band = min(bands, key=lambda band: band[:2])
        if chance * x.shape[1] > _CHANCE:
            break
        rows = np.delete(rows, band)
    return rows
