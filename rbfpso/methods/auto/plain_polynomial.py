"""The plane and the plain polynomial that the summary shows beside a model of many rows.

They are what a user would fit by hand: least squares on every monomial up to some degree, on the
columns as they are. They are scored on the same folds as the networks, and can win the contest.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import sampled
from rbfpso.fit.splits import Fold
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.auto.warp import warped
from rbfpso.methods.contract import rms
from rbfpso.model import Flags, Floats, Model, Network

_FITTED_ROWS = 20_000  # more would only take longer


class PlainPolynomial:
    """Each target has the degree whose validation error is least."""

    def __init__(self, data: TrainingSet, folds: Sequence[Fold]) -> None:
        self._data, picks = data, np.sort(sampled(np.arange(len(data)), _FITTED_ROWS))
        rows = data.rows.take(picks) if len(picks) < len(data) else data.rows
        self._basis = Basis.of(rows.x, int(rows.set_points.max()) - 1, data.rows.levels)
        self._mean = rows.y.mean(axis=0)
        monomials, y = self._basis(rows.x), rows.y - self._mean

        def normal_equations(part: Flags | slice) -> tuple[Floats, Floats]:
            weighted = monomials[:, part] * rows.weights[part]
            return weighted @ monomials[:, part].T, weighted @ y[part]

        gram, moments = normal_equations(slice(None))
        predictions = []  # [degrees, scored rows, targets] for each fold
        for fold in folds:
            held_gram, held_moments = normal_equations(~fold.fitted[picks])
            weights = self._basis.solved(gram - held_gram, moments - held_moments)
            predictions.append(self._basis(fold.scored.x).T @ weights + self._mean)
        by_degree = np.concatenate(predictions, axis=1)
        scored = reduce(Rows.joined, (fold.scored for fold in folds))
        self._rmse = np.array([scored.rms(each - scored.y) for each in by_degree])
        best, targets = self._rmse.argmin(axis=0), np.arange(len(self._mean))
        self.degrees: list[int] = (best + 1).tolist()
        self.predictions: Floats = by_degree[best, :, targets].T  # [scored rows, targets]
        self._weights = self._basis.solved(gram, moments)[best, :, targets].T

    @property
    def rmse(self) -> Floats:
        """[targets]: its validation error."""
        return self._rmse.min(axis=0)

    def errors(self) -> dict[str, Floats]:
        """For the report."""
        rows = self._data.rows
        misses = self._basis.evaluated(self._weights, rows.x) + self._mean - rows.y
        return {
            "straight_line": self._rmse[0],
            "polynomial": self.rmse,
            "polynomial_training": rms(misses),
            "polynomial_worst": np.abs(misses).max(axis=0),
        }

    def model(self) -> Model:
        """Its inputs are scaled to ±1 over the rows, as a model's are over their ranges."""
        data = self._data
        data = warped(data, np.zeros(len(data.inputs) + len(data.outputs), bool))
        used = np.flatnonzero(self._weights.any(axis=1) | (np.arange(len(self._weights)) == 0))
        monomials = tuple(self._basis.monomials[k] for k in used.tolist())
        weights = self._weights[used].copy()
        weights[0] += self._mean - [column.offset for column in data.outputs]
        weights /= [column.scale for column in data.outputs]
        scaling = zip(data.inputs, self._basis.middle, self._basis.half, strict=True)
        inputs = tuple(
            replace(column, offset=float(np.float32(middle)), scale=float(half))
            for column, middle, half in scaling
        )
        network = Network.polynomial(len(inputs), monomials[1:], weights)
        return replace(data, inputs=inputs).model(network)
