"""How close a model's predictions come to measurements."""

from dataclasses import dataclass

import numpy as np

from rbfpso.data.dataset import Dataset
from rbfpso.errors import RbfpsoError
from rbfpso.evaluate.streaming import joined, predict_recordings
from rbfpso.evaluate.units import Records
from rbfpso.model import OUT_OF_RANGE, Flags, Floats, Model, Statuses


@dataclass(frozen=True)
class Score:
    """In the user's units. R² is None where the measurements do not vary."""

    rmse: float
    max_error: float
    r2: float | None


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every row of a file: what went in, what came out and what was measured."""

    x: Floats  # [rows, inputs], or with lags [rows, drivers]
    predicted: Floats  # [rows, outputs]
    measured: Floats  # [rows, outputs]
    status: Statuses
    errors: Floats  # [rows, outputs]: predicted − measured, the short way round; else NaN

    @property
    def scored(self) -> Flags:
        return np.asarray(np.isfinite(self.errors).any(axis=1))

    @property
    def out_of_range(self) -> int:
        return int(np.count_nonzero(self.status[self.scored] == OUT_OF_RANGE))

    def scores(self) -> dict[int, Score]:
        """By the output's place. One that was never both predicted and measured has none."""
        known = np.isfinite(self.errors).T
        if not known.any():
            raise RbfpsoError("no row has both a prediction and a measurement to compare it with")
        return {
            k: _score(self.errors[rows, k], self.measured[rows, k])
            for k, rows in enumerate(known)
            if rows.any()
        }


def compare(
    model: Model,
    dataset: Dataset,
    simulate: bool = False,
    warmup: int | None = None,
    records: Records | None = None,
    whole_rows: bool = True,
) -> Comparison:
    """`dataset` has the columns that `read_for_model` gives.

    With `whole_rows`, as in training, a table's row counts only if every target was measured.
    """
    x, measured = np.hsplit(dataset.values, [-len(model.outputs)])
    if whole_rows and model.dynamics is None and len(model.outputs) > 1:
        measured = np.where(np.isfinite(measured).all(axis=1, keepdims=True), measured, np.nan)
    if records:
        predicted, status = joined(records.answers(dataset.recordings))
    else:
        predicted, status = predict_recordings(model, dataset.recordings, simulate, warmup)
    measured = np.where(np.isfinite(measured), measured, np.nan)
    return Comparison(x, predicted, measured, status, model.errors(predicted, measured))


def _score(errors: Floats, measured: Floats) -> Score:
    error = np.abs(errors)
    mean_square = float(np.mean(error**2))
    r2 = 1 - mean_square / float(measured.var()) if np.ptp(measured) else None
    return Score(mean_square**0.5, float(error.max()), r2)
