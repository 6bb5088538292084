"""Made-up rows all over the inputs' box, labelled by a small table's predictive distribution.

A compact model is fitted to these labels in place of the few measured rows, and they are the checks
of its validation error. With μ a label's mean and s the uncertainty of μ, a model f has

    gap = max(RMS, a third of the largest) of |f − μ| / tolerance,    tolerance = s / 10.

It follows the labels if its gap is 1 or less. Its misses then add next to nothing to its error.
"""

from dataclasses import replace

import numpy as np

from rbfpso.fit.spread import spans_decades
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.contract import FINEST, rms
from rbfpso.methods.posterior.ensemble import Ensemble
from rbfpso.methods.validation import Validation
from rbfpso.model import Flags, Floats, Model

_LABELS = 160  # times the inputs to the power 1.5
_LABELS_PER_POINT = 6  # along a curve, so that each piece between two points has its own
_TOLERANCE = 0.1  # of the mean's uncertainty: 0.15 costs 2% of the error on measured tables
_WORST_MISS = 3.0  # tolerances
_LEAST_SHARE = 0.2  # of the median tolerance: at a precise point it would otherwise vanish
_MOST = 0.01  # of a target's spread: the most leeway beyond the noise, however unsure the mean
_MET = 1e-3  # of a target's spread: the leeway at a point that the model must pass through
_LEVERAGE = 1.5  # times the greatest of a set point: further out, a label is off the data
_MARGIN = 0.005  # of a target's range: likewise
_MISSED = 6.0  # set points: a part of the box that should hold so many is not empty by chance
_SPARSE = 0.95  # of the error: so large a share for the mean's uncertainty is worth a note


def places_for_labels(data: TrainingSet) -> Floats:
    """[labels, inputs]: a Latin hypercube, even over the ranges and over the levels' gaps."""
    varying, points = np.flatnonzero(data.varying), len(data.rows.levels[data.varying.argmax()])
    along_a_curve = _LABELS_PER_POINT * points if len(varying) == 1 else 0
    half = max(int(_LABELS * len(varying) ** 1.5), along_a_curve) // 2
    rng, x = np.random.default_rng(0), np.tile(data.rows.x[0], (2 * half, 1))
    for i in varying:
        low, high = data.inputs[i].range
        levels = np.r_[low, data.rows.levels[i][1:-1], high]
        # A curve is often steepest at an end, so these crowd there as Chebyshev's nodes do.
        shares = np.sin(np.pi / 2 * (np.arange(half) + 1 / 2) / half) ** 2
        by_gap = np.interp(shares, np.linspace(0, 1, len(levels)), levels)
        x[:, i] = rng.permutation(np.append(np.linspace(low, high, half), by_gap))
    return x


class Labels:
    """The last rows of `x` are the set points. `tolerance` is [labels, targets]."""

    def __init__(self, ensemble: Ensemble, data: TrainingSet) -> None:
        self._ensemble, self._rows = ensemble, data.rows
        self._has_one_input = len(ensemble.varying) == 1
        self.x = np.vstack([places_for_labels(data), ensemble.x])
        self._set_points = slice(-len(ensemble.x), None)
        self.prediction = ensemble(self.x)
        self.decades = spans_decades(data.rows.y)  # [targets]: whose errors go with their size

        mean, y = self.prediction.mean, data.rows.y
        self._excess = np.abs(mean - mean.clip(y.min(axis=0), y.max(axis=0)))
        self._likely, counted = self._where_measurements_fall()
        self.tolerance = self._tolerance() + self._allowance_at_the_ends()
        # Beyond a target's range the uncertainty can run away, so it is held to that excess.
        std = self.prediction.std
        std = np.where(self._likely[:, None], std, np.minimum(std, self._excess))
        checks = Rows(self.x[counted], mean[counted], np.flatnonzero(counted))
        self.validation = Validation.on_labels(data, checks, std[counted])

    def gap(self, model: Model) -> float:
        """How far the model is from following the labels, which it does at 1 or less."""
        gaps = np.abs(model.forward(self.x)[0] - self.prediction.mean) / self.tolerance
        return float(max(rms(gaps).max(), gaps.max() / _WORST_MISS))

    def advice(self, model: Model) -> tuple[str, ...]:
        """Where to measure, if the error is mostly the uncertainty between the rows."""
        model_std = self.prediction.model_std[self._likely]
        shares = rms(model_std) / self.validation.rmse_of(model)
        if shares.max() < _SPARSE:
            return ()
        # Beyond the outermost set points lies a rail, where a reading would say nothing new.
        places, points = self.x[self._likely], self._ensemble.x
        inside = ((points.min(axis=0) <= places) & (places <= points.max(axis=0))).all(axis=1)
        x = places[(model_std[:, shares.argmax()] * inside).argmax()]
        place = ", ".join(map("{} = {:.4g}".format, model.input_names, x))
        return (
            "the error is mostly uncertainty about what lies between the rows, and not their "
            f"noise. Measure near {place} too",
        )

    def covering(self, data: TrainingSet) -> TrainingSet:
        """With ranges of the targets that take in the labels beyond the outermost set points.

        A lone input reaches past those where its repeats scatter, and on the way to a rail.
        """
        points = self._ensemble.x
        past = np.abs(self.x - self.x.clip(points.min(axis=0), points.max(axis=0)))
        beyond = (past > FINEST * np.ptp(self.x, axis=0)).any(axis=1)
        if not (self._has_one_input and beyond.any()):
            return data
        mean, outputs = self.prediction.mean[beyond], []
        for column, least, most in zip(data.outputs, mean.min(0), mean.max(0), strict=True):
            # The range may go half of the way to the edge of its transform's domain.
            low = max(least, (column.range[0] + column.transform.edge) / 2)
            ends = min(column.range[0], float(low)), max(column.range[1], float(most))
            outputs.append(replace(column, range=ends))
        return replace(data, outputs=tuple(outputs))

    def scaled(self, data: TrainingSet) -> tuple[TrainingSet, Floats]:
        """As rows in the scaling of `data`, and their tolerances in it."""
        floors = [-np.inf if c.transform.linear else c.bounds[0] or 0 for c in data.outputs]
        y = np.maximum(self.prediction.mean, floors)
        rows = Rows(self.x, y, np.arange(len(y)))
        scales = [column.scale for column in data.outputs]
        slopes = [c.transform.inverse_slope(y[:, k]) for k, c in enumerate(data.outputs)]
        return replace(data, rows=rows), self.tolerance / scales / np.column_stack(slopes)

    def _where_measurements_fall(self) -> tuple[Flags, Flags]:
        """[labels] twice: where one is likely, and where one may fall, so that the error counts.

        Inputs that move together leave corners of the box where none would. Nor would one fall
        beyond a target's range, unless scattered rows have missed that part of the box by chance.
        """
        if self._has_one_input:  # every value of a lone input is some measurement's
            return np.ones(len(self.x), bool), np.ones(len(self.x), bool)
        varying, points = self._ensemble.varying, len(self._ensemble.x)
        centred = (self.x - self._ensemble.x.mean(axis=0))[:, varying]
        centred /= np.ptp(centred, axis=0)
        leverage = np.square(centred @ np.linalg.pinv(centred[self._set_points])).sum(axis=1)
        among_rows = leverage <= _LEVERAGE * leverage[self._set_points].max()
        likely = among_rows & (self._excess <= _MARGIN * np.ptp(self._rows.y, axis=0)).all(axis=1)
        likely[self._set_points] = True
        scattered = all(2 * len(self._rows.levels[i]) > points for i in varying)
        missed = (1 - likely.sum() / among_rows.sum()) * points
        return likely, among_rows if scattered and missed < _MISSED else likely

    def _tolerance(self) -> Floats:
        (mean, model_std, noise), likely, y = self.prediction, self._likely, self._rows.y
        spread = np.where(self.decades, np.abs(mean), y.std(axis=0)) + 1e-100
        # The floor is a share of the usual uncertainty, or of the usual relative one if less.
        sizes = np.where(y.min(axis=0) > 0, np.abs(mean), spread) + 1e-300
        usual = np.median(model_std[likely], axis=0)
        usual_share = np.median((model_std / sizes)[likely], axis=0)
        floor = _LEAST_SHARE * np.minimum(usual, usual_share * sizes)
        leeway = np.maximum(model_std, floor)
        leeway[likely] = np.minimum(leeway, np.hypot(noise, _MOST * spread))[likely]
        if self._ensemble.interpolates:
            leeway[self._set_points] = np.minimum(leeway, _MET * spread)[self._set_points]
        return np.hypot(_TOLERANCE * leeway, FINEST * spread)

    def _allowance_at_the_ends(self) -> Floats | float:
        """Noise can carry the mean past the last reading, where a monotone curve is held back."""
        if not self._has_one_input:
            return 0.0
        x = self.x[:, self._ensemble.varying]
        second, last_but_one = np.sort(x[self._set_points], axis=0)[[1, -2]]
        overshoot = self._excess[self._set_points].max(axis=0)
        return overshoot / _WORST_MISS * ((x < second) | (x > last_but_one))
