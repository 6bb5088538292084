"""The plane and the plain polynomial that the summary shows beside a model.

They are what a user would fit by hand: least squares on every monomial up to some degree, on the
columns as they are. They are scored on the same checks as every other candidate of the run.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import sampled
from rbfpso.fit.splits import Fold, held_out_folds
from rbfpso.fit.training_set import TrainingSet
from rbfpso.methods.contract import rms
from rbfpso.methods.transform_choice import transformed
from rbfpso.methods.validation import Validation
from rbfpso.model import IDENTITY, Flags, Floats, Model, Network

_FITTED_ROWS = 20_000  # more would only take longer


class PlainPolynomial:
    """Each target has the degree whose validation error is least.

    If the checks are held-out rows, `folds` says which rows may be fitted to answer each.
    """

    def __init__(self, validation: Validation, folds: Sequence[Fold] = ()) -> None:
        self._validation, self._data = validation, (data := validation.data)
        picks = np.sort(sampled(np.arange(len(data)), _FITTED_ROWS))
        rows = data.rows.take(picks) if len(picks) < len(data) else data.rows
        self._basis = Basis.of(rows.x, int(rows.set_points.max()) - 1, data.rows.levels)
        self._mean = rows.y.mean(axis=0)
        monomials, y = self._basis(rows.x), rows.y - self._mean

        def normal_equations(part: Flags | slice) -> tuple[Floats, Floats]:
            weighted = monomials[:, part] * rows.weights[part]
            return weighted @ monomials[:, part].T, weighted @ y[part]

        gram, moments = normal_equations(slice(None))
        weights = self._basis.solved(gram, moments)  # [degrees, monomials, targets]
        answers = [] if folds else [self._basis(validation.checks.x).T @ weights]
        for fold in folds:
            held_gram, held_moments = normal_equations(~fold.fitted[picks])
            without_fold = self._basis.solved(gram - held_gram, moments - held_moments)
            answers.append(self._basis(fold.scored.x).T @ without_fold)
        by_degree = np.concatenate(answers, axis=1) + self._mean  # [degrees, checks, targets]
        rmse_by_degree = np.array([validation.rmse(each) for each in by_degree])
        best, targets = rmse_by_degree.argmin(axis=0), np.arange(len(self._mean))
        self.degrees: list[int] = (best + 1).tolist()
        self.answers: Floats = by_degree[best, :, targets].T  # [checks, targets]
        self.rmse: Floats = rmse_by_degree.min(axis=0)  # [targets]
        self._plane_rmse, self._weights = rmse_by_degree[0], weights[best, :, targets].T

    @classmethod
    def cross_validated(cls, data: TrainingSet, seed: int) -> Self:
        folds = held_out_folds(data, seed)
        return cls(Validation.on_folds(data, folds), folds)

    def errors(self) -> dict[str, Floats]:
        """For the report."""
        rows = self._data.rows
        misses = self._basis.evaluated(self._weights, rows.x) + self._mean - rows.y
        return {
            "straight_line": self._plane_rmse,
            "polynomial": self._validation.rmse(self.answers, rows.rms(misses)),
            "polynomial_training": rms(misses),
            "polynomial_worst": np.abs(misses).max(axis=0),
        }

    def model(self) -> Model:
        """Its inputs are scaled to ±1 over the rows, as a model's are over their ranges."""
        data = self._data
        data = transformed(data, (IDENTITY,) * (len(data.inputs) + len(data.outputs)))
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
