"""The validation error: the one measure by which every candidate for a table is scored.

A run has one set of checks. Check i has inputs xᵢ, a weight wᵢ, the value yᵢ to expect there, and
the standard deviation σᵢ of a new reading about that value. A candidate f has

    validation RMSE = √( Σ wᵢ ((f(xᵢ) − yᵢ)² + σᵢ²) / Σ wᵢ ).

Only the source of the checks differs between runs, and the report records it. A measured row is a
new reading itself, so its σ is 0. A made-up row has the mean and the deviation of the predictive
distribution. Unless the checks are the user's own, the error is never put below the RMSE on the
training rows, and the report adds what may lie between an input's levels (`between_levels.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from typing import Self

import numpy as np

from rbfpso.fit.splits import Fold
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.model import Floats, Model


class Source(Enum):
    """Where the checks come from. The report has its value, as the setting `validated_on`."""

    GIVEN = "validation rows"
    HELD_OUT = "held-out rows"
    STRETCHES = "held-out stretches"
    PREDICTIVE = "predictive distribution"
    UNITS = "left-out units"

    @classmethod
    def of_rows(cls, data: TrainingSet) -> "Source":
        """That of measured rows which a fit to `data` has not seen."""
        if data.given_validation is not None:
            return cls.GIVEN
        return cls.STRETCHES if data.rows.time_series else cls.HELD_OUT


@dataclass(frozen=True, eq=False)
class Validation:
    """`data` is what the candidates are fitted to. Answers at the checks are [checks, targets]."""

    data: TrainingSet
    source: Source
    checks: Rows
    std: Floats | float = 0.0  # σ, [checks, targets]

    @classmethod
    def on_folds(cls, data: TrainingSet, folds: Sequence[Fold]) -> Self:
        """The folds' scored rows in turn. Each must be answered by a fit that has not seen it."""
        return cls(data, Source.of_rows(data), reduce(Rows.joined, (f.scored for f in folds)))

    @classmethod
    def on_labels(cls, data: TrainingSet, labels: Rows, std: Floats) -> Self:
        """Made-up rows, unless the user has given rows to check on."""
        if data.given_validation is not None:
            return cls(data, Source.GIVEN, data.given_validation)
        return cls(data, Source.PREDICTIVE, labels, std)

    def rmse(self, answers: Floats, training: Floats | float = 0.0) -> Floats:
        """[targets]: the validation error of a candidate that has this `training` RMSE."""
        rmse = self.checks.rms(self._errors(answers))
        return rmse if self.source is Source.GIVEN else np.maximum(rmse, training)

    def relative_rmse(self, answers: Floats) -> Floats:
        """[targets]: the same, with each error as a share of its reading."""
        return self.checks.rms(self._errors(answers) / (np.abs(self.checks.y) + 1e-300))

    def rmse_of(self, model: Model, held_out_answers: Floats | None = None) -> Floats:
        """[targets]: the validation error of a model that was fitted on every row.

        It has seen any checks that were held out of those rows. They take `held_out_answers`, from
        models of its kind that have not.
        """
        if (given := self.data.given_validation) is not None:
            return given.rmse(model)  # all of them, where the folds may have only a sample
        answers = model.forward(self.checks.x)[0] if held_out_answers is None else held_out_answers
        return self.rmse(answers, self.data.rows.rmse(model))

    def _errors(self, answers: Floats) -> Floats:
        return np.hypot(answers - self.checks.y, self.std)
