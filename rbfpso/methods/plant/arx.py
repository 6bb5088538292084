"""Dense linear models of delayed samples, by least squares one step ahead.

    y[t] = a₁ y[t−1] + ... + aₙ y[t−n] + b₀ u[t] + ... + bₙ u[t−n] + c

This is the ARX model (Ljung, System Identification, 1999). It has no local minima, and a high order
n follows sharp resonances that a search for a few lags can miss.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rbfpso.fit.lags import half_octaves
from rbfpso.fit.training_set import TrainingSet
from rbfpso.limits import MAX_INPUTS, MAX_STATES
from rbfpso.methods.plant.checks import FOLDS
from rbfpso.methods.plant.family import Candidate, Family, Search
from rbfpso.methods.plant.record import Record
from rbfpso.model import Lag, Model, Network

_ROWS_PER_LAG = 5  # with fewer, least squares fits the noise
_CUTOFF = 1e-7  # of the largest singular value: float32 could not follow a weaker direction


@dataclass(frozen=True, eq=False)
class ArxFamily(Family):
    """One candidate for each of these sets of lags. With `constant`, it is the mean."""

    record: Record
    orders: Sequence[Sequence[Lag]]
    constant: bool = False

    def searches(self) -> list[Search]:
        return [self._candidates]

    def _candidates(self) -> list[Candidate]:
        record, found = self.record, []
        for lags in self.orders:
            data = record.rows_for(record.timeline, lags)
            for fold in range(FOLDS):
                seen = np.isin(data.rows.origin, record.sample.rows.origin[~record.held(fold)])
                found.append(self._fitted(data.take(seen), fold))
        return found

    def refitted(self, rivals: Sequence[Candidate]) -> list[Candidate]:
        fit = partial(self.record.rows_for, self.record.timeline)
        return [self._fitted(fit(lags), None) for lags in dict.fromkeys(r.form for r in rivals)]

    def _fitted(self, data: TrainingSet, fold: int | None) -> Candidate:
        assert data.dynamics is not None
        model = least_squares(data, self.constant)
        return Candidate(model, self.record.checks.of_lags(model), data.dynamics.lags, fold)


def dense_lags(record: Record) -> list[tuple[Lag, ...]]:
    """Every lag of the record's columns, for each order that its rows and its lags allow."""
    dataset, drivers = record.timeline.dataset, record.varying_drivers
    measured = np.isfinite(record.sample.rows.y).sum(axis=0).min()
    most = min(MAX_INPUTS, measured // _ROWS_PER_LAG)
    longest = max(lag.delay for lag in record.lags)
    columns = [name for name in dataset.columns if name in (*drivers, *dataset.targets)]
    orders = (
        tuple(Lag(name, d) for name in columns for d in range(name not in drivers, order + 1))
        for order in half_octaves(min(longest, MAX_STATES))
    )
    smallest = tuple(Lag(name, 1) for name in columns)  # for the tightest of budgets
    return [lags for lags in (smallest, *orders) if len(lags) <= most]


def least_squares(data: TrainingSet, constant: bool = False) -> Model:
    """The linear model on the same lags that is best one step ahead, or the mean."""
    weights = np.zeros((1 + len(data.inputs), len(data.outputs)))
    for output, t in enumerate(data.t.T):
        if (known := np.isfinite(t)).any():
            z, t, weight = data.z[known], t[known], data.rows.weights[known]
            centre, mean = (np.average(each, axis=0, weights=weight) for each in (z, t))
            root = np.sqrt(weight) * (not constant)
            slopes = np.linalg.lstsq((z - centre) * root[:, None], (t - mean) * root, _CUTOFF)[0]
            weights[:, output] = mean - centre @ slopes, *(slopes * data.varying)
    return data.model(
        Network.polynomial(len(data.inputs), (), weights[:1]).with_linear(weights[1:])
    )
