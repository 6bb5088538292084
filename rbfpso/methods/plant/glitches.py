"""Glitches in a record's inputs and bursts in its targets, told from the plant's own sharp moves.

A suspect is a short excursion from its column's running median that the heavy-tailed likelihood of
`rbfpso.model.likelihood` takes for a mistake, on the scale of that column's large ordinary steps.
One of its own steps must be such a mistake too, since a real pulse is reached by degrees. A suspect
is convicted if, by the same likelihood, a linear one-step model of the plant finds the rows
around it far more probable once it is repaired. So an input's pulse that the plant responded to
stays, and so does a target's spike that the inputs explain. A convicted sample is taken as missing.

A linear model cannot explain all that a real plant does, so two more kinds of suspect stay: a
target's spikes that follow large moves of an input at one delay, and an input's pulse whose rows
still hold a gross error after the repair.
"""

from dataclasses import replace

import numpy as np
from scipy.ndimage import find_objects, label, median_filter
from scipy.special import betainc, expit

from rbfpso.data.dataset import Dataset
from rbfpso.fit.lags import Timeline, spacing
from rbfpso.methods.plant.candidates import candidate_lags
from rbfpso.model import Flags, Floats, Ints
from rbfpso.model.dynamics import held, lagged
from rbfpso.model.likelihood import fitting_weights, log_density, mistaken, robust_scale, soundness
from rbfpso.names import listing

_LONGEST_BURST = 5  # samples
_LARGE_STEP = 0.95  # the quantile of a column's steps that is its scale
_LEAST_STEP = 0.01  # of the span: in a coarse or resting signal, most steps are zero
_LEAST_SAMPLES = 50  # with fewer, the quantile of the steps is itself a glitch
_LONGEST_CAUSE = 64  # samples from a driver's move to the spike that it causes
_CHANCE = 0.02  # at most, that any of a target's glitches passes for the effect of a driver
_FITTED_ROWS, _ROUNDS = 8192, 3  # of the reweighted one-step fit


def without_glitches(dataset: Dataset) -> tuple[Dataset, tuple[str, ...]]:
    """The data with its glitches made missing, and a note for each column that had some."""
    notes = []
    for names in (dataset.inputs, dataset.targets):  # a glitch of an input would excuse a target's
        values, suspects = dataset.values, np.zeros(dataset.values.shape, bool)
        smooth = values.copy()
        drivers = values[:, np.isin(dataset.columns, dataset.inputs)]
        for k in map(dataset.columns.index, names):
            smooth[:, k], found = _suspects(values[:, k], dataset)
            if found.any() and dataset.columns[k] in dataset.targets:
                excursions = label(found)[0]
                firsts = np.flatnonzero(np.diff(excursions, prepend=0) > 0)
                caused_labels = 1 + np.flatnonzero(caused(firsts, drivers))
                found &= ~np.isin(excursions, caused_labels)
            suspects[:, k] = found
        if suspects.any():
            glitches = _convicted(dataset, np.where(suspects, smooth, values), suspects)
            notes += [
                _note(dataset, k, glitches[:, k])
                for k in np.flatnonzero(glitches.any(axis=0)).tolist()
            ]
            dataset = _with_values(dataset, np.where(glitches, np.nan, values))
    return dataset, tuple(notes)


def _suspects(signal: Floats, dataset: Dataset) -> tuple[Floats, Flags]:
    """[samples] twice: each recording's running median, and the samples that leap off it."""
    known, smooth = np.isfinite(signal), signal.copy()
    if known.sum() < _LEAST_SAMPLES or spacing(known) > 1:
        return smooth, np.zeros(len(signal), bool)
    for part in np.split(smooth, _ends(dataset)):
        own = np.isfinite(part)
        part[own] = median_filter(part[own], 2 * _LONGEST_BURST + 1, mode="mirror")
    span = np.ptp(np.quantile(signal[known], [0.02, 0.98])) or np.ptp(signal[known]) or 1.0
    scale = max(np.quantile(np.abs(np.diff(signal[known])), _LARGE_STEP), _LEAST_STEP * span)
    excursions = label(mistaken(soundness((signal - smooth)[known], scale)))[0]
    jumps = mistaken(soundness(np.diff(signal[known]), scale))
    abrupt = np.union1d(excursions[:-1][jumps], excursions[1:][jumps])
    found = np.zeros(len(signal), bool)
    found[known] = np.isin(excursions, abrupt[abrupt > 0])
    return smooth, found


def _convicted(dataset: Dataset, repaired: Floats, suspects: Flags) -> Flags:
    """[samples, columns]. `repaired` has the running median in place of each suspect."""
    timeline, recorded = Timeline.of(_with_values(dataset, repaired)), Timeline.of(dataset)
    lags = candidate_lags(timeline)
    origins = np.flatnonzero(timeline.reachable(lags, timeline.filled))
    reach, targets = (
        max(lag.delay for lag in lags),
        list(map(dataset.columns.index, dataset.targets)),
    )
    convicted = np.zeros(suspects.shape, bool)

    def regressors(values: Floats, rows: Ints) -> Floats:
        return np.column_stack([lagged(values, dataset.columns, lags, rows), np.ones(len(rows))])

    fitted = origins[:: len(origins) // _FITTED_ROWS + 1]
    if np.isfinite(timeline.y[fitted]).sum(axis=0).min() < 2 * len(lags):
        return convicted
    fits = [_robust_fit(regressors(timeline.filled, fitted), y) for y in timeline.y[fitted].T]
    weights, scales = (np.transpose(each) for each in zip(*fits, strict=True))

    values = timeline.filled.copy()

    def deviations(rows: Ints) -> Floats:
        """The one-step errors of `values` on these rows' measurements, over their scales."""
        errors = values[rows][:, targets] - regressors(values, rows) @ weights
        return np.asarray(errors / scales)[np.isfinite(timeline.y[rows])]

    for k in np.flatnonzero(suspects.any(axis=0)):
        for (excursion,) in find_objects(label(suspects[:, k])[0]):
            rows = origins[
                slice(*np.searchsorted(origins, [excursion.start, excursion.stop + reach]))
            ]
            values[excursion, k] = recorded.filled[excursion, k]
            as_recorded = deviations(rows)
            values[excursion, k] = timeline.filled[excursion, k]
            as_repaired = deviations(rows)

            # The probability that the recorded values are the true ones, from even odds.
            sound = expit(np.sum(log_density(as_recorded, 1.0) - log_density(as_repaired, 1.0)))
            # A saturating plant responds to a pulse by less than the linear model expects.
            responded = mistaken(soundness(as_repaired, 1.0)).any()
            is_input = dataset.columns[k] in dataset.inputs
            convicted[excursion, k] = mistaken(sound) and not (is_input and responded)
    return convicted


def _robust_fit(x: Floats, y: Floats) -> tuple[Floats, float]:
    """The weights of reweighted least squares on the measured rows, and the residuals' scale."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    sizes, roots = np.abs(x).max(axis=0) + 1e-300, np.ones(len(y))
    for _ in range(_ROUNDS):
        weights = np.linalg.lstsq(x / sizes * roots[:, None], y * roots, 1e-9)[0] / sizes
        errors = y - x @ weights
        scale = max(robust_scale(errors), _LEAST_STEP**2 * y.std(), 1e-300)
        roots = np.sqrt(fitting_weights(errors, scale))
    return weights, scale


def _note(dataset: Dataset, column: int, glitches: Flags) -> str:
    marked = zip(dataset.recordings, np.split(glitches, _ends(dataset)), strict=True)
    rows = [int(row) + 1 for r, found in marked for row in r.source_rows(np.flatnonzero(found))]
    return (
        f"spikes of {dataset.columns[column]} were taken as missing, {len(rows):,} in all: "
        f"data rows {listing(rows)}"
    )


def _with_values(dataset: Dataset, values: Floats) -> Dataset:
    parts = zip(dataset.recordings, np.split(values, _ends(dataset)), strict=True)
    return replace(dataset, recordings=tuple(replace(r, values=part) for r, part in parts))


def _ends(dataset: Dataset) -> Ints:
    """Where each recording but the last ends."""
    return np.cumsum([len(recording.values) for recording in dataset.recordings])[:-1]


def caused(spikes: Ints, drivers: Floats) -> Flags:
    """[spikes]: those that follow large moves of a driver, at one delay, more than chance allows.

    They are the plant's own, such as an inrush, which no linear model would explain.
    By chance, the share of moves that are as large as the one before a spike is uniform, so the
    j-th smallest of n such shares has a Beta(j, n − j + 1) distribution. That gives a p-value for
    each driver, delay and j. `_CHANCE` is divided among all these tests (Bonferroni), with more of
    it for the short delays, which are likelier.
    """
    delays, ranks = np.arange(_LONGEST_CAUSE)[:, None], np.arange(1, len(spikes) + 1)
    weights = 1 / (1 + delays)
    weights /= weights.sum() * drivers.shape[1] * len(spikes) or 1
    found = np.zeros(len(spikes), bool)
    for moves in np.nan_to_num(np.abs(np.diff(held(drivers), axis=0, prepend=np.nan))).T:
        before = moves[np.maximum(spikes - delays, 0)]
        shares = 1 - np.searchsorted(np.sort(moves), before) / len(moves)
        ordered = np.sort(shares, axis=1)
        p_values = betainc(ranks, ranks[::-1], ordered) / weights
        delay, last = np.unravel_index(p_values.argmin(), p_values.shape)
        if p_values[delay, last] < _CHANCE:
            found |= shares[delay] <= ordered[delay, last]
    return found
