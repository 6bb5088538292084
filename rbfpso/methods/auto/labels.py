"""Made-up rows all over the inputs' box, labelled by a small table's predictive distribution.

A compact model is fitted to these labels in place of the few measured rows, and is scored on them.
With μ and σ a label's mean and the deviation of a new measurement there, a model f has

    expected RMSE = √ mean((f − μ)² + σ²)

which is the error that training prints. The model follows the labels if its misses f − μ are so
small, against the uncertainty of μ at each place, that they add only a few percent to its error.
"""

from dataclasses import replace

import numpy as np

from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.warp import spans_decades
from rbfpso.methods.contract import FINEST, rms
from rbfpso.methods.posterior.ensemble import Ensemble
from rbfpso.model import Floats, Model

_LABELS = 160  # times the inputs to the power 1.5
_LABELS_PER_POINT = 6  # along a curve, so that each piece between two points has its own
_END_SHARES = np.resize([0.3, 0.05, 0], 64)  # of the labels' spacing, from an end of the range
_TOLERANCE = 0.25  # of the mean's uncertainty: an RMS miss of this size adds 3% to the error
_WORST_MISS = 3.0  # tolerances
_LEAST_SHARE = 0.2  # of the median tolerance: at a precise point it would otherwise vanish
_MOST = 0.01  # of a target's spread: the most leeway beyond the noise, however unsure the mean
_MET = 1e-3  # of a target's spread: the leeway at a point that the model must pass through
_OFF_THE_DATA = 4.0  # times the tolerance, where no measurement would fall
_MARGIN = 0.005  # of a target's range: further out, a label is off the data
_MISSED = 6.0  # set points: a part of the box that should hold so many is not empty by chance
_OVERSHOOT = 0.12  # of a label's excess over the target's range: the most that it counts as wrong
_SPARSE = 0.95  # of the error: so large a share for the mean's uncertainty is worth a note


class Labels:
    """The last rows of `x` are the set points. `tolerance` is [labels, targets]."""

    def __init__(self, ensemble: Ensemble, data: TrainingSet) -> None:
        rows, varying, points = data.rows, ensemble.varying, len(ensemble.x)
        count = max(
            int(_LABELS * len(varying) ** 1.5), _LABELS_PER_POINT * points * (len(varying) == 1)
        )
        rng, self.x = np.random.default_rng(0), np.tile(rows.x[0], (count // 2 * 2 + points, 1))
        for i in varying:
            low, high = data.inputs[i].range
            steps = np.r_[low, rows.levels[i][1:-1], high]
            self.x[:-points, i] = rng.permutation(_spread_over(steps, count // 2))
        self.x[-points:] = ensemble.x
        (mean, model_std, noise), self.prediction = ensemble.predictions(self.x)
        past = np.abs(self.x - self.x.clip(ensemble.x.min(axis=0), ensemble.x.max(axis=0)))
        self._beyond = (past > FINEST * np.ptp(self.x, axis=0)).any(axis=1) & (len(varying) == 1)
        self.decades = spans_decades(rows.y)  # [targets]: those whose errors go with their size

        # Inputs that move together leave corners of the box where no measurement would fall.
        centred = (self.x - ensemble.x.mean(axis=0))[:, varying]
        centred /= np.ptp(centred, axis=0)
        leverage = np.square(centred @ np.linalg.pinv(centred[-points:])).sum(axis=1)
        within = (leverage <= 1.5 * leverage[-points:].max()) | (len(varying) == 1)
        excess = np.abs(mean - mean.clip(rows.y.min(axis=0), rows.y.max(axis=0)))
        likely = within & (excess <= _MARGIN * np.ptp(rows.y, axis=0)).all(axis=1)
        likely[-points:] = True
        likely |= len(varying) == 1  # every value of a lone input is some measurement's
        # Nor would one fall beyond a target's range, unless scattered rows missed that by chance.
        scattered = all(2 * len(rows.levels[i]) > points for i in varying)
        missed = (1 - likely.sum() / within.sum()) * points
        self._counted = within if scattered and missed < _MISSED else likely
        self._worst = np.where(likely[:, None], np.inf, _OVERSHOOT * excess)

        # An uncertainty far above the noise is often overstated, so it counts for less.
        tempered = np.sqrt(model_std * np.clip(noise, 0.1 * model_std, model_std))
        leeway = np.where(likely[:, None], tempered, _OFF_THE_DATA * model_std)
        size = np.where(self.decades, np.abs(mean), rows.y.std(axis=0)) + 1e-100
        values = np.where(rows.y.min(axis=0) > 0, np.abs(mean), size) + 1e-300
        usual, usual_share = (np.median(each[likely], axis=0) for each in (leeway, leeway / values))
        leeway = np.maximum(leeway, _LEAST_SHARE * np.minimum(usual, usual_share * values))
        leeway = np.where(
            likely[:, None], np.minimum(leeway, np.hypot(noise, _MOST * size)), leeway
        )
        if ensemble.interpolates:
            leeway[-points:] = np.minimum(leeway, _MET * size)[-points:]
        self.tolerance = _TOLERANCE * np.hypot(leeway, FINEST * size)
        if ensemble.monotone.any():
            # Noise can carry the mean past the last reading, where a monotone curve is held back.
            x = self.x[:, varying]
            inner = np.sort(ensemble.x[:, varying], axis=0)[[1, -2]]
            overshoot = excess[-points:].max(axis=0) * ensemble.monotone
            self.tolerance += overshoot / _WORST_MISS * ((x < inner[0]) | (x > inner[1]))

    def gap(self, model: Model) -> float:
        """How far the model is from following the labels, which it does at 1 or less."""
        gaps = np.abs(model.forward(self.x)[0] - self.prediction.mean) / self.tolerance
        return float(max(rms(gaps).max(), gaps.max() / _WORST_MISS))

    def errors(self, answers: Floats) -> Floats:
        """[labels that count, targets]: the expected errors of these answers at `x`."""
        errors = np.hypot(answers - self.prediction.mean, self.prediction.std)
        return np.minimum(errors, self._worst)[self._counted]

    def relative_errors(self, answers: Floats) -> Floats:
        """The same, as shares of the reading."""
        return self.errors(answers) / (np.abs(self.prediction.mean[self._counted]) + 1e-300)

    def advice(self, model: Model) -> tuple[str, ...]:
        """Where to measure, if the error is mostly the uncertainty between the rows."""
        model_std = np.minimum(self.prediction.model_std, self._worst)[self._counted]
        shares = rms(model_std) / rms(self.errors(model.forward(self.x)[0]))
        if shares.max() < _SPARSE:
            return ()
        x = self.x[self._counted][model_std[:, shares.argmax()].argmax()]
        place = ", ".join(map("{} = {:.4g}".format, model.input_names, x))
        return (
            "the error is mostly uncertainty about what lies between the rows, and not their "
            f"noise. Measure near {place} too",
        )

    def covering(self, data: TrainingSet) -> TrainingSet:
        """With ranges of the targets that take in the labels beyond the outermost set points.

        A lone input reaches past those where its repeats scatter, and on the way to a rail.
        """
        if not self._beyond.any():
            return data
        mean, outputs = self.prediction.mean[self._beyond], []
        for column, least, most in zip(data.outputs, mean.min(0), mean.max(0), strict=True):
            low = max(least, (column.range[0] + column.transform.edge) / 2)  # within the domain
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


def _spread_over(steps: Floats, count: int) -> Floats:
    """`count` values spread evenly over the range, and as many over the gaps between the steps."""
    # A curve is often steepest at an end, so the ends take a few more, ever closer to them.
    closer = _END_SHARES[: count // 32] / count
    places = np.r_[closer, np.linspace(0, 1, count - 2 * len(closer)), 1 - closer]
    by_gap = np.interp((np.arange(count) + 0.5) / count, np.linspace(0, 1, len(steps)), steps)
    return np.append(steps[0] + places * np.ptp(steps), by_gap)
